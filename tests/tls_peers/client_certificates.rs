//! Client certificates, keys and revocation lists get the same verdict from both brokers.

use crate::lab::{CERTIFICATE, Lab, check_all};

/// Each way for a client to come in. In culex the first and the third lead to OpenSSL.
const WAYS: [&str; 4] = [
    "-tls1_2",
    "-tls1_3",
    "-tls1_3 -maxfraglen 512",
    "-tls1_2 -sigalgs ECDSA+SHA256:RSA-PSS+SHA256 \
     -client_sigalgs ECDSA+SHA256:RSA+SHA256:ed25519",
];

const IN: bool = true;
const OUT: bool = false;

/// A name, the verdict, and a script that makes `client.crt`. It may also make `chain.crt` for the
/// client to send, `crl.pem` and `roots`, change `cafile.crt`, and write further `lines`.
type Row = (&'static str, bool, &'static str);

/// Whether each way lets the client in, at Mosquitto and then at culex, and culex's log.
fn verdicts(script: &str) -> ([[bool; 4]; 2], String) {
    let lab = Lab::new(&format!("cp ca.crt cafile.crt; touch lines; {script}"));
    let has = |name| lab.0.path(name).exists();
    let mut lines = format!("{CERTIFICATE}cafile cafile.crt\nrequire_certificate true\n");
    lines += if has("crl.pem") { "crlfile crl.pem\n" } else { "" };
    lines += if has("roots") { "capath roots\n" } else { "" };
    lines += &lab.sh("cat lines");
    let mut flags = String::from("-cipher DEFAULT@SECLEVEL=0 -cert client.crt -key client.key");
    flags += if has("chain.crt") { " -cert_chain chain.crt" } else { "" };
    let brokers = [lab.mosquitto(&lines), lab.culex(&lines)];
    let ways = |broker| WAYS.map(|way| lab.gets_in(broker, &format!("{way} {flags}")));
    let verdicts = brokers.each_ref().map(ways);
    let [_, culex] = brokers;
    (verdicts, culex.process.stop(rustix::process::Signal::TERM))
}

#[track_caller]
fn both_agree(rows: &[Row]) {
    check_all(rows, |&(name, expected, script)| {
        let (verdicts, log) = verdicts(script);
        (verdicts != [[expected; 4]; 2]).then(|| format!("{name}: {verdicts:?}\n{log}"))
    });
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
#[rustfmt::skip]
fn keys_and_signatures() {
    both_agree(&[
        ("P-256", IN, "sign client /CN=ann ca"),
        ("P-384", IN, "curve client P-384; sign client /CN=ann ca"),
        ("P-521", IN, "curve client P-521; sign client /CN=ann ca"),
        ("secp256k1", OUT, "curve client secp256k1; sign client /CN=ann ca"),
        ("Ed25519", IN, "key client -algorithm ed25519; sign client /CN=ann ca"),
        ("RSA", IN, "rsa client 2048; sign client /CN=ann ca"),
        ("RSA of 1024 bits", OUT, "rsa client 1024; sign client /CN=ann ca"),
        ("RSA of 1024 bits at level 1", IN,
         "rsa client 1024; sign client /CN=ann ca; echo ciphers DEFAULT@SECLEVEL=1 >lines"),
        ("ECDSA with SHA-512", IN, "sign client /CN=ann ca '' -sha512"),
        ("SHA-1", OUT, "sign client /CN=ann ca '' -sha1"),
        ("SHA-1 at level 0", IN,
         "sign client /CN=ann ca '' -sha1; echo ciphers DEFAULT@SECLEVEL=0 >lines"),
        ("a CA on P-521", IN, "curve site P-521; sub site; sign client /CN=ann site"),
        ("a CA that signs with PSS", IN,
         "rsa site 2048; sub site; sign client /CN=ann site '' '-sigopt rsa_padding_mode:pss'"),
        ("a CA of 1024 bits", OUT, "rsa site 1024; sub site; sign client /CN=ann site"),
    ]);
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
#[rustfmt::skip]
fn chains_and_dates() {
    both_agree(&[
        ("an intermediate CA that is sent", IN, "sub site; sign client /CN=ann site"),
        ("one that is in cafile", IN,
         "sub site; sign client /CN=ann site; cat chain.crt >>cafile.crt; rm chain.crt"),
        ("one that is nowhere", OUT, "sub site; sign client /CN=ann site; rm chain.crt"),
        ("cafile without a root", OUT, "sub site; sign client /CN=ann site; cp site.crt cafile.crt"),
        ("a namesake of the root", OUT, "sign fake /CN=ca fake $IS_CA; sign client /CN=ann fake"),
        ("a self-signed certificate in cafile", IN,
         "sign client /CN=ann client; cat client.crt >>cafile.crt"),
        ("a root in capath", IN,
         "sign other /CN=other other $IS_CA; sign client /CN=ann other
          mkdir roots; cp other.crt roots; openssl rehash roots"),
        ("an issuer that is no CA", OUT,
         "sign bob /CN=bob ca; sign client /CN=ann bob; cp bob.crt chain.crt"),
        ("a path that is too long", OUT,
         "sign site /CN=site ca $IS_CA,pathlen:0; sign hall /CN=hall site $IS_CA
          sign client /CN=ann hall; cat hall.crt site.crt >chain.crt"),
        ("mixed string types", IN,
         "MASK=nombstr sub site; cp site.key twin.key; MASK=utf8only sign twin /CN=Site ca $IS_CA
          sign client /CN=ann twin"),
        ("a TRUSTED CERTIFICATE", IN,
         "sign client /CN=ann ca; openssl x509 -in ca.crt -addtrust clientAuth -out cafile.crt"),
        ("one that is an intermediate CA", IN,
         "sub site; sign client /CN=ann site
          openssl x509 -in site.crt -addtrust clientAuth -out cafile.crt"),
        ("one that is rejected for clients", OUT,
         "sign client /CN=ann ca; openssl x509 -in ca.crt -addreject clientAuth -out cafile.crt"),
        ("expired", OUT, "sign client /CN=ann ca '' '-days -1'"),
        ("an expired CA", OUT,
         "sign site /CN=site ca $IS_CA '-days -1'; cp site.crt chain.crt; sign client /CN=ann site"),
    ]);
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
#[rustfmt::skip]
fn extensions_and_constraints() {
    both_agree(&[
        ("for clients", IN, "sign client /CN=ann ca extendedKeyUsage=clientAuth"),
        ("for servers only", OUT, "sign client /CN=ann ca extendedKeyUsage=serverAuth"),
        ("a key that may not sign", OUT, "sign client /CN=ann ca keyUsage=keyEncipherment"),
        ("an unknown critical extension", OUT, "sign client /CN=ann ca 1.2.3=critical,DER:05:00"),
        ("policy constraints", IN,
         r"sub site 'policyConstraints=critical,requireExplicitPolicy:5\ninhibitAnyPolicy=critical,1'
          sign client /CN=ann site"),
        ("a common name within the constraint", IN,
         "sub site 'nameConstraints=critical,permitted;DNS:.a.example'
          sign client /CN=ann.a.example site"),
        ("a common name outside it", OUT,
         "sub site 'nameConstraints=critical,permitted;DNS:.a.example'
          sign client /CN=admin.b.example site keyUsage=digitalSignature"),
        ("one outside it, beside an email address", OUT,
         "sub site 'nameConstraints=critical,permitted;DNS:.a.example'
          sign client /CN=admin.b.example site subjectAltName=email:ann@a.example"),
        ("an alternative name outside it", OUT,
         "sub site 'nameConstraints=critical,permitted;DNS:.a.example'
          sign client /CN=ann site subjectAltName=DNS:ann.b.example"),
        ("a subject within a directory name", IN,
         r"sub site 'nameConstraints=critical,permitted;dirName:n\n[n]\nO=Acme'
          sign client /O=Acme/CN=ann site"),
        ("a subject outside it", OUT,
         r"sub site 'nameConstraints=critical,permitted;dirName:n\n[n]\nO=Acme'
          sign client /O=Other/CN=ann site"),
    ]);
}

#[test]
#[ignore = "needs openssl and Mosquitto"]
#[rustfmt::skip]
fn revocation_lists() {
    both_agree(&[
        ("not revoked", IN, "sign client /CN=ann ca; revoke ca server; crl ca"),
        ("revoked", OUT, "sign client /CN=ann ca; revoke ca client; crl ca"),
        ("a revoked CA, since only the client is looked up", IN,
         "sub site; sign client /CN=ann site; revoke ca site; crl ca; crl site"),
        ("no list of the client's CA", OUT, "sub site; sign client /CN=ann site; crl ca"),
        ("its list in cafile", IN,
         "sub site; sign client /CN=ann site; crl site; cat crl.pem >>cafile.crt; rm crl.pem; crl ca"),
        ("its list in capath", IN,
         "sub site; sign client /CN=ann site; crl site
          mkdir roots; mv crl.pem roots; openssl rehash roots; crl ca"),
        ("a namesake's list", OUT, "sign client /CN=ann ca; sign fake /CN=ca fake $IS_CA; crl fake"),
        ("an expired list", OUT,
         "sign client /CN=ann ca
          crl ca '' '-crl_lastupdate 20000101000000Z -crl_nextupdate 20010101000000Z'"),
        ("a future list", OUT,
         "sign client /CN=ann ca
          crl ca '' '-crl_lastupdate 20980101000000Z -crl_nextupdate 20990101000000Z'"),
        ("a list for CAs only", OUT,
         r"sign client /CN=ann ca; crl ca 'issuingDistributionPoint=critical,@p\n[p]\nonlyCA=TRUE'"),
        ("the list of its partition", IN,
         r"sign client /CN=ann ca crlDistributionPoints=URI:http://ca.example/1
          crl ca 'issuingDistributionPoint=critical,@p\n[p]\nfullname=URI:http://ca.example/1'"),
        ("the list of another partition", OUT,
         r"sign client /CN=ann ca crlDistributionPoints=URI:http://ca.example/1
          crl ca 'issuingDistributionPoint=critical,@p\n[p]\nfullname=URI:http://ca.example/2'"),
        ("a list with an unknown critical extension", OUT,
         "sign client /CN=ann ca; crl ca 1.2.3=critical,DER:05:00"),
    ]);
}

/// Mosquitto passes over a delta list, and so lets this client in.
#[test]
#[ignore = "needs openssl and Mosquitto"]
fn a_delta_list_beside_its_base_revokes() {
    let base = "sign client /CN=ann ca; crl ca freshestCRL=URI:http://ca.example/delta";
    let delta = "NUMBER=03 crl ca 2.5.29.27=critical,DER:02:01:02";
    for (revoked, expected) in [("server", IN), ("client", OUT)] {
        let ([_, culex], log) = verdicts(&format!("{base}; revoke ca {revoked}; {delta}"));
        assert_eq!(culex, [expected; 4], "{log}");
    }
}

/// What Mosquitto does here depends on the version of the system's OpenSSL.
#[test]
#[ignore = "needs openssl and Mosquitto"]
fn a_delta_list_does_not_stand_for_its_base() {
    let delta = "NUMBER=03 crl ca 2.5.29.27=critical,DER:02:01:02";
    let older_base = "revoke ca client
        crl ca freshestCRL=URI:http://ca.example/delta '-crl_lastupdate 20200101000000Z'
        : >ca.index";
    for base in ["true", older_base] {
        let ([_, culex], log) = verdicts(&format!("sign client /CN=ann ca; {base}; {delta}"));
        assert_eq!(culex, [OUT; 4], "{base}: {log}");
    }
}

/// A client with such a key names it in its hello, which the last of the ways does not.
#[test]
#[ignore = "needs openssl and Mosquitto"]
fn an_rsa_pss_key_passes() {
    let (verdicts, log) = verdicts("rsa client 2048 rsa-pss; sign client /CN=ann ca");
    assert!(verdicts.iter().all(|ways| ways[..3] == [IN; 3]), "{verdicts:?} {log}");
}
