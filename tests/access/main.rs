//! Password and ACL files as pure decisions.
//!
//! The password fixtures were written by `mosquitto_passwd` 2.0 and 2.1, and by libargon2.
//! `acl-expected.tsv` records what both brokers did with `acl`.

mod acl;
mod passwords;
mod rules;
mod topic_rules;

use culex::access::LineError;

fn fixture(name: &str) -> String {
    let path = format!("{}/tests/access/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

/// The same file as editors and people leave it.
fn as_saved(file: &str) -> Vec<Vec<u8>> {
    vec![
        file.replace('\n', "\r\n").into(),
        file.replace('\n', "\r").into(),
        format!("\u{FEFF}{file}").into(),
        format!("# first\n\u{FEFF}{file}").into(),
        file.replace('\n', " \t\n\n \t").into(),
        file.replace('\n', "\n  # note: indented\n").into(),
        file.trim_end().into(),
        [b"# J\xF6rg: Latin-1\n", file.as_bytes()].concat(),
    ]
}

fn utf16(file: &str) -> Vec<u8> {
    format!("\u{FEFF}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn assert_faults(faults: &[LineError], expected: &[(usize, &str)]) {
    assert_eq!(faults.len(), expected.len(), "{faults:?}");
    for (fault, &(line, words)) in faults.iter().zip(expected) {
        assert!(
            fault.line == line && fault.cause.contains(words),
            "{fault} is not {line}: {words}"
        );
    }
}
