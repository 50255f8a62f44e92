//! The keywords for logins with a JWT, and by an HTTP service.

use crate::config::forms::*;
use crate::config::keyword::{Section, sections};

pub(super) const SECTIONS: &[Section] = sections! {
    Works "JWT" {
        /// The public keys for [tokens in place of passwords](logins.md#jwt), as PEM or a JWKS.
        Security jwt_keys: JWT_KEYS = "none",
            |security, keys| security.jwt.keys = Some(keys);
        /// The CAs for a URL in `jwt_keys`.
        Security jwt_keys_cafile: PATH = "the system's",
            |security, path| security.jwt.keys_cafile = Some(path);
        /// How often a URL in `jwt_keys` is fetched. A token with an unknown key brings that
        /// forward.
        Security jwt_keys_refresh: DURATION = "`5m`",
            |security, every| security.jwt.keys_refresh = every;
        /// The file with the shared secret for HS256, HS384 and HS512, of at least 32 bytes.
        Security jwt_secret_file: PATH = "none",
            |security, path| security.jwt.secret_file = Some(path);
        /// What a token's `iss` must be.
        Security jwt_issuer: TEXT = "anything",
            |security, issuer| security.jwt.issuer = Some(issuer);
        /// What a token's `aud` must include.
        Security jwt_audience: TEXT = "a token with an `aud` is refused",
            |security, audience| security.jwt.audience = Some(audience);
        /// The claim that holds the user name.
        Security jwt_username_claim: NAME = "`sub`",
            |security, claim| security.jwt.username_claim = claim;
    }

    Works "A service for logins" {
        /// The [HTTP service](logins.md#an-http-service) that is asked about each login.
        Security auth_url: URL = "none",
            |security, url| security.service.url = Some(url);
        /// How long a request may take, and how long a login may wait for its turn.
        Security auth_timeout: DURATION = "`5s`",
            |security, timeout| security.service.timeout = timeout;
        /// How many requests may be under way at once.
        Security auth_max_requests: COUNT = "`32`",
            |security, count| security.service.max_requests = count;
        /// A file of `Name: value` lines, which each request has as headers.
        Security auth_header_file: PATH = "none",
            |security, path| security.service.header_file = Some(path);
        /// The CAs for the service's certificate.
        Security auth_cafile: PATH = "the system's",
            |security, path| security.service.cafile = Some(path);
        /// Whether an `http://` URL may name another host than loopback, which sends passwords
        /// across the network unencrypted.
        Security auth_allow_plain_http: BOOLEAN = "`false`",
            |security, allow| security.service.allow_plain_http = allow;
    }
};
