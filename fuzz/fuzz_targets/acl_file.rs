//! Any bytes as an ACL file, after lines that give a client id, a username and a topic.
//! Whatever the other rules are, their order must not matter, and a further `deny` must hold.

#![no_main]

use culex::access::Acl;
use culex::topic::TopicName;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parts: Vec<_> = bytes.splitn(4, |&byte| byte == b'\n').collect();
    let [id, user, topic, file] = parts[..] else { return };
    let Ok((acl, _)) = Acl::parse(file) else { return };
    let (Ok(id), Ok(user), Ok(topic)) =
        (str::from_utf8(id), str::from_utf8(user), TopicName::new(topic))
    else {
        return;
    };
    let decide = |acl: &Acl, user| {
        let permissions = acl.permissions(id, user);
        (permissions.may_read(topic), permissions.may_write(topic))
    };
    decide(&acl, Some(user));

    if !file.to_ascii_lowercase().windows(4).any(|word| word == b"user") {
        let lines: Vec<_> = file.rsplit(|&byte| byte == b'\n').collect();
        let (reversed, _) = Acl::parse(&lines.join(&b'\n')).unwrap();
        for user in [None, Some(user)] {
            assert_eq!(decide(&reversed, user), decide(&acl, user));
        }
    }
    if topic.as_bytes().trim_ascii() == topic.as_bytes() {
        let (denying, _) =
            Acl::parse(&[b"topic deny ", topic.as_bytes(), b"\n", file].concat()).unwrap();
        assert_eq!(decide(&denying, None), (false, false));
    }
});
