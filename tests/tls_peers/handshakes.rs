//! A server's keys, and what clients put in their hello, at both brokers.

use std::io::{self, Write};

use crate::lab::{CERTIFICATE, Lab, check_all};

const RSA: &str = "rsa server 2048; sign server /CN=localhost ca";

/// Each row is a script, a listener's further lines, and the flags of a client that must get in.
#[track_caller]
fn both_serve(rows: &[(&str, &str, &str)]) {
    check_all(rows, |&(script, lines, flags)| {
        let (lab, lines) = (Lab::new(script), format!("{CERTIFICATE}{lines}"));
        let brokers = [lab.mosquitto(&lines), lab.culex(&lines)];
        let served = brokers.each_ref().map(|broker| lab.gets_in(broker, flags));
        (served != [true; 2]).then(|| format!("{script} | {lines:?} | {flags}: {served:?}"))
    });
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
fn server_keys() {
    let keys = [
        "curve server P-521",
        "rsa server 2048 rsa-pss",
        "openssl ec -in server.key -no_public -out bare.key; mv bare.key server.key",
        "openssl ec -in server.key -conv_form compressed -out short.key; mv short.key server.key",
    ];
    let scripts = keys.map(|key| format!("{key}; sign server /CN=localhost ca"));
    let flags = "-CAfile ca.crt -verify_return_error";
    both_serve(&scripts.each_ref().map(|script| (&**script, "", flags)));
    both_serve(&scripts.each_ref().map(|script| (&**script, "", "-tls1_2"))[..3]);
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
fn server_names() {
    let names =
        ["hub.lan:8883", "pi.1", "[hub.lan]", "192.0.2.7", "mqtt_broker", "hub.lan.", "hüb"];
    let flags = names.map(|name| format!("-servername '{name}'"));
    both_serve(&flags.each_ref().map(|flags| ("", "", &**flags)));
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
#[rustfmt::skip]
fn suites_groups_and_versions() {
    both_serve(&[
        ("", "", "-groups P-521"),
        ("", "", "-tls1_2 -groups P-521:P-256 -sigalgs ECDSA+SHA512"),
        ("", "", "-tls1_3 -groups X448:P-256"),
        ("", "ciphers_tls1.3 TLS_AES_128_CCM_SHA256", "-ciphersuites TLS_AES_128_CCM_SHA256"),
        ("", "ciphers ECDHE-ECDSA-AES128-CCM8:@SECLEVEL=0", "-tls1_2 -cipher AESCCM8"),
        (RSA, "ciphers HIGH", "-tls1_2 -cipher AES128-SHA"),
        (RSA, "ciphers AES256-SHA256", "-tls1_2"),
        (RSA, "ciphers AES256-SHA256", "-tls1_3"),
        (RSA, "tls_version tlsv1.1\nciphers DEFAULT@SECLEVEL=0", "-tls1_1 -cipher DEFAULT@SECLEVEL=0"),
    ]);
}

/// Some systems take DHE out of their OpenSSL. There the client falls back on its next suite.
#[test]
#[ignore = "needs openssl and Mosquitto"]
fn a_client_that_prefers_dhe_gets_in() {
    const SUITE: &str = "DHE-RSA-AES128-GCM-SHA256";
    let has_dhe = Lab::new("").run(&format!("openssl ciphers {SUITE}")).status.success();
    let fallback = if has_dhe { "" } else { ":ECDHE-RSA-AES128-GCM-SHA256" };
    if !has_dhe {
        // The test harness would hide what `eprintln!` writes.
        writeln!(io::stderr(), "This system's OpenSSL has no DHE, so DHE is not tested.").unwrap();
    }
    both_serve(&[(RSA, "", &format!("-tls1_2 -cipher {SUITE}{fallback}"))]);
}

#[test]
#[ignore = "needs openssl"]
fn the_line_that_a_refusal_gives_lets_the_client_in() {
    for (script, suite) in
        [(RSA, "AES128-SHA"), (RSA, "AES128-GCM-SHA256"), ("", "ECDHE-ECDSA-AES128-SHA256")]
    {
        let (lab, flags) = (Lab::new(script), format!("-tls1_2 -cipher {suite}:PSK"));
        let mut strict = lab.culex(CERTIFICATE);
        assert!(!lab.gets_in(&strict, &flags));
        strict.process.await_line("to let it in, add the line `ciphers ");
        let line = strict.process.log.rsplit('`').nth(1).unwrap();
        assert!(line.ends_with(&format!(":{suite}")), "{line}");
        let lenient = lab.culex(&format!("{CERTIFICATE}{line}"));
        assert!(lab.gets_in(&lenient, &flags) && lab.gets_in(&lenient, "-tls1_2 -cipher AESGCM"));
    }
}
