//! Cipher lists. OpenSSL reads them, and rustls gets those of the selected suites that it has.

use log::info;
use openssl::error::ErrorStack;
use openssl::ssl::{SslContext, SslContextBuilder, SslContextRef, SslMethod};
use rustls::SupportedCipherSuite;

use super::error::LoadError;
use super::ffi;

/// What a listener with a certificate serves unless `ciphers` says otherwise: no CBC, and no RSA
/// key exchange.
pub(super) const WITH_CERTIFICATE: &str = "ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:DHE+CHACHA20";
/// What a listener with pre-shared keys serves unless `ciphers` says otherwise.
pub(super) const WITH_PSK: &str = "kECDHEPSK+CHACHA20:PSK+AESGCM:PSK+CHACHA20:!kRSAPSK";
const TLS13: &str = "TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256";

/// Sets the suites for TLS 1.2, and for TLS 1.3 if there is a list for it.
pub(super) fn select(
    builder: &mut SslContextBuilder,
    tls12: &str,
    tls13: Option<&str>,
) -> Result<(), LoadError> {
    let none =
        |keyword, available: &str| LoadError::NoSuite { keyword, available: available.into() };
    // The crate panics at a NUL.
    if tls12.contains('\0') || builder.set_cipher_list(tls12).is_err() {
        return Err(none("ciphers", "those that `openssl ciphers` prints"));
    }
    let tls13 = tls13.unwrap_or(TLS13).replace([',', ' '], ":");
    if tls13.is_empty() || tls13.contains('\0') || builder.set_ciphersuites(&tls13).is_err() {
        return Err(none("ciphers_tls1.3", TLS13));
    }
    Ok(())
}

/// Names the items of a TLS 1.2 list that select nothing, which OpenSSL passes over in silence.
pub(super) fn log_unknown(list: &str) -> Result<(), ErrorStack> {
    let mut trial = SslContext::builder(SslMethod::tls())?;
    let items = list.split([':', ',', ' ']).filter(|it| it.starts_with(char::is_alphanumeric));
    let unknown: Vec<_> = items.filter(|item| trial.set_cipher_list(item).is_err()).collect();
    if !unknown.is_empty() {
        info!("These ciphers are not available, and are left out: {}.", unknown.join(":"));
    }
    Ok(())
}

/// The suites in `available` that `context` has, in the context's order.
pub(super) fn for_rustls(
    context: &SslContextRef,
    available: &[SupportedCipherSuite],
) -> Vec<SupportedCipherSuite> {
    let own = |id| available.iter().find(|it| it.suite().to_array() == id).copied();
    ffi::suites(context).iter().filter_map(|suite| own(suite.protocol_id())).collect()
}

/// The suites that a listener could serve and does not, for the log line of a refused client.
pub(super) struct UnusedSuites {
    /// The listener's list, unless it comes from a `ciphers` line.
    default: Option<String>,
    /// Each unused suite with its code, the strongest first.
    suites: Vec<([u8; 2], &'static str)>,
}

impl UnusedSuites {
    /// `kinds` are the words for the suites that the listener has keys for, such as `aRSA`.
    pub(super) fn new(
        context: &SslContextRef,
        kinds: &[&str],
        default: Option<String>,
    ) -> Result<Self, ErrorStack> {
        let mut possible = SslContext::builder(SslMethod::tls())?;
        let list: String = kinds.iter().map(|kind| format!("HIGH+{kind}:")).collect();
        let no_psk = if kinds.contains(&"PSK") { "" } else { ":!PSK" };
        possible.set_cipher_list(&format!("{list}!SRP:!kRSAPSK{no_psk}"))?;
        let (possible, used) = (possible.build(), ffi::suites(context));
        let unused = ffi::suites(&possible).iter().filter(|suite| {
            suite.version() != "TLSv1.3" && used.iter().all(|it| it.name() != suite.name())
        });
        Ok(Self { default, suites: unused.map(|it| (it.protocol_id(), it.name())).collect() })
    }

    /// What the operator can do for a client that offers these suites.
    pub(super) fn advice(&self, offered: &[[u8; 2]]) -> Option<String> {
        let (_, name) = self.suites.iter().find(|(code, _)| offered.contains(code))?;
        Some(match &self.default {
            Some(list) => format!("add the line `ciphers {list}:{name}`"),
            None => format!("add {name} to the `ciphers` line"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::tls::connector;

    #[test]
    fn every_item_of_the_default_lists_selects_a_suite() {
        let mut trial = SslContext::builder(SslMethod::tls()).unwrap();
        // Some systems take DHE out of their OpenSSL.
        let has_dhe = trial.set_cipher_list("kDHE").is_ok();
        for item in [WITH_CERTIFICATE, WITH_PSK, connector::WITH_PSK]
            .iter()
            .flat_map(|list| list.split(':'))
        {
            let selects = trial.set_cipher_list(item.trim_start_matches('!')).is_ok();
            assert_eq!(selects, has_dhe || !item.starts_with("DHE+"), "{item}");
        }
    }
}
