//! OpenSSL's cipher lists, applied to the suites that rustls has.

use rustls::SupportedCipherSuite;
use rustls::crypto::ring::cipher_suite::*;

/// A suite, and the words that select it: first its own name.
type Entry = (&'static SupportedCipherSuite, &'static str);

pub(super) static TLS13: &[Entry] = &[
    (&TLS13_AES_256_GCM_SHA384, "TLS_AES_256_GCM_SHA384"),
    (&TLS13_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256"),
    (&TLS13_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256"),
];

#[rustfmt::skip]
pub(super) static TLS12: &[Entry] = &[
    (&TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 aECDSA ECDSA AES AESGCM AES256"),
    (&TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AESGCM AES256"),
    (&TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 aECDSA ECDSA CHACHA20"),
    (&TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"),
    (&TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 aECDSA ECDSA AES AESGCM AES128"),
    (&TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AESGCM AES128"),
];

/// The words that select every suite.
const EVERY: &str = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";

/// The suites of `table` that `list` selects, in its order, and the items that selected none.
pub(super) fn select<'a>(
    table: &[Entry],
    list: &'a str,
) -> (Vec<SupportedCipherSuite>, Vec<&'a str>) {
    let (mut chosen, mut banned, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    // `@` brings in a sort order or a security level, and neither selects anything.
    for item in list.split([':', ',', ' ']).filter_map(|item| item.split('@').next()) {
        let words = item.trim_start_matches(['!', '-', '+']);
        let selects = |names: &str| {
            words
                .split('+')
                .all(|word| names.split(' ').chain(EVERY.split(' ')).any(|it| it == word))
        };
        let mut suites: Vec<_> = table.iter().filter(|it| selects(it.1)).map(|it| *it.0).collect();
        match item.chars().next() {
            None => {}
            Some(sign @ ('!' | '-')) => {
                chosen.retain(|suite| !suites.contains(suite));
                banned.extend(suites.into_iter().filter(|_| sign == '!'));
            }
            Some('+') => chosen.sort_by_key(|suite| suites.contains(suite)),
            Some(_) if suites.is_empty() => unknown.push(item),
            Some(_) => {
                suites.retain(|suite| !chosen.contains(suite) && !banned.contains(suite));
                chosen.append(&mut suites);
            }
        }
    }
    (chosen, unknown)
}

/// The names of the suites in `table`.
pub(super) fn names(table: &[Entry]) -> String {
    table.iter().filter_map(|it| it.1.split(' ').next()).collect::<Vec<_>>().join(":")
}

#[cfg(test)]
mod tests {
    use super::{TLS12, select};

    /// Each answer is that of `openssl ciphers`, less the suites that rustls lacks.
    #[test]
    fn lists_mean_what_they_mean_to_openssl() {
        for (list, rows, unknown) in [
            ("HIGH:!aNULL:!MD5:!RSA", &[0, 1, 2, 3, 4, 5][..], &[][..]),
            ("DEFAULT@SECLEVEL=1", &[0, 1, 2, 3, 4, 5], &[]),
            ("ECDHE-RSA-AES128-GCM-SHA256:AES128-SHA,ECDHE+CHACHA20", &[5, 2, 3], &["AES128-SHA"]),
            ("EECDH+AESGCM:!AES128:ALL", &[0, 1, 2, 3], &[]),
            ("ALL:-aRSA:+AES256:AES128", &[2, 4, 0, 5], &[]),
            ("RC4", &[], &["RC4"]),
        ] {
            let suites = rows.iter().map(|&row: &usize| *TLS12[row].0).collect();
            assert_eq!(select(TLS12, list), (suites, unknown.to_vec()), "{list}");
        }
    }
}
