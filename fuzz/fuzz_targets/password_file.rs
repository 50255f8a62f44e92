//! Any bytes as a password file. Each hash that is read must survive a round trip, and be usable.

#![no_main]

use culex::access::{PasswordHash, Passwords, Scheme};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((passwords, _)) = Passwords::parse(bytes) else { return };
    for line in String::from_utf8_lossy(bytes).lines().take(8) {
        let (name, hash) = line.split_once(':').unwrap_or((line, line));
        if let Ok(hash) = hash.parse::<PasswordHash>() {
            assert_eq!(hash.encode().parse(), Ok(hash));
        }
        let entry = passwords.entry(name);
        assert_eq!(entry, passwords.entry(name));
        let is_quick = matches!(
            entry.scheme(),
            Scheme::Sha512
                | Scheme::Pbkdf2 { rounds: ..=101 }
                | Scheme::Argon2id { kib: ..=64, passes: ..=2, .. }
        );
        assert!(!(is_quick && entry.verify(b"not the password")));
    }
});
