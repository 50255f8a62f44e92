//! Certificates, keys and revocation lists from PEM files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::certificate::Certificate;
use super::revocation::RevocationList;

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("its PEM is damaged or cut short")]
    Damaged,
    #[error("it has no \"-----BEGIN {0}-----\" section; a DER file must be converted to PEM")]
    Lacks(&'static str),
    #[error("its section number {0} is not well formed")]
    Malformed(usize),
    #[error(
        "the key is encrypted. Write a copy without the passphrase, readable by the broker's user \
         alone: openssl pkey -in KEYFILE -out NEW_KEYFILE"
    )]
    Encrypted,
    #[error("the key is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")]
    UnsupportedKey,
    #[error("it is not the key of the first certificate in certfile")]
    WrongKey,
}

/// At least one certificate, each well formed.
pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Problem> {
    sections(&read(path)?, "CERTIFICATE", |der: CertificateDer<'static>| {
        Certificate::parse(&der).is_some().then_some(der)
    })
}

/// At least one list.
pub(super) fn revocation_lists(path: &Path) -> Result<Vec<RevocationList>, Problem> {
    sections(&read(path)?, "X509 CRL", RevocationList::parse)
}

/// The first key, in PKCS#1, SEC1 or PKCS#8.
pub(super) fn key(path: &Path) -> Result<PrivateKeyDer<'static>, Problem> {
    let text = read(path)?;
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(Problem::Encrypted);
    }
    Ok(sections(&text, "PRIVATE KEY", Some)?.swap_remove(0))
}

/// The files of a folder that OpenSSL trusts: those named like `9d66eef0.0` by `openssl rehash`.
pub(super) fn hashed_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let is_hashed = |(hash, index): (&str, &str)| {
        hash.len() == 8
            && hash.bytes().all(|it| it.is_ascii_hexdigit())
            && index.parse::<u32>().is_ok()
    };
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        // A link that leads nowhere is what a removed CA leaves behind.
        if name.to_string_lossy().split_once('.').is_some_and(is_hashed) && entry.path().exists() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// The text, without what an editor or a paste may have added around its lines.
fn read(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    let is_padding = |c: char| c.is_whitespace() || c == '\u{FEFF}';
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .flat_map(|it| [it.trim_matches(is_padding), "\n"])
        .collect())
}

fn sections<P: PemObject, T>(
    text: &str,
    label: &'static str,
    parse: impl Fn(P) -> Option<T>,
) -> Result<Vec<T>, Problem> {
    let items: Vec<_> = P::pem_slice_iter(text.as_bytes())
        .zip(1..)
        .map(|(der, number)| {
            parse(der.map_err(|_| Problem::Damaged)?).ok_or(Problem::Malformed(number))
        })
        .collect::<Result<_, _>>()?;
    if items.is_empty() { Err(Problem::Lacks(label)) } else { Ok(items) }
}
