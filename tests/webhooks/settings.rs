//! The lines of a `webhook` block.

use culex::Config;

const BLOCK: &str = "webhook a\nwebhook_url https://shop.example/\ntopic orders/#\n";

#[track_caller]
fn fault(lines: &str) -> String {
    lines.parse::<Config>().unwrap_err().to_string()
}

#[test]
fn a_block_reads_the_same_however_it_was_saved() {
    let saved = "\u{FEFF}webhook\ta # the shop\r\n  webhook_url  https://shop.example/ \r\n\
                 topic \"orders/#\" # all\r\ntopic orders/#\r\nwebhook_allow_plain_http False\r\n";
    assert_eq!(saved.parse::<Config>().unwrap(), BLOCK.parse().unwrap());
}

#[test]
fn a_topic_line_belongs_to_the_nearest_bridge_or_webhook() {
    let bridge = "connection b\naddress hub.example\ntopic up/# out 1\n";
    let parse = |lines: [&str; 2]| lines.concat().parse::<Config>().unwrap();
    assert_eq!(parse([BLOCK, bridge]), parse([bridge, BLOCK]));
    assert!(fault(&format!("{BLOCK}{bridge}webhook_batch 2")).contains("below a `webhook` line"));
    assert!(fault(&format!("{bridge}{BLOCK}cleansession true")).contains("below a `connection`"));
}

#[test]
fn each_fault_has_its_line_and_its_cause() {
    for (line, cause) in [
        ("topic orders/new out 1", "one topic filter"),
        ("topic $share/g/orders", "without `$share`"),
        ("topic a/#/b", "one topic filter"),
        ("webhook_batch 0", "from 1 to 10000"),
        ("webhook_url shop.example?key=hunter2", "an `https://` or `http://` URL"),
        ("webhook my orders", "letters, digits"),
        ("webhook a/b", "letters, digits"),
        ("webhook a", r#"is called "a" too"#),
        ("webhook b\ntopic t", "no `webhook_url` line"),
        ("webhook b\nwebhook_url https://b", "no `topic` line"),
    ] {
        let text = fault(&format!("{BLOCK}{line}"));
        assert!(text.contains("text:4") && text.contains(cause), "{line}: {text}");
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn secrets_cross_a_network_unencrypted_only_when_that_is_asked_for() {
    let block = |url: &str, more: &str| format!("webhook a\nwebhook_url {url}\ntopic t\n{more}");
    for (url, more) in [("http://u:p@app/", ""), ("http://app/", "webhook_header_file h\n")] {
        assert!(fault(&block(url, more)).contains("webhook_allow_plain_http"));
        assert!(
            block(url, &format!("{more}webhook_allow_plain_http true")).parse::<Config>().is_ok()
        );
        assert!(block(&url.replace("app", "localhost"), more).parse::<Config>().is_ok());
    }
    assert!(block("http://app:3000/", "webhook_secret_file s").parse::<Config>().is_ok());
}
