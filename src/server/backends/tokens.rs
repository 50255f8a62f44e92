//! Checking JWTs on threads of their own.

use std::sync::Arc;
use std::time::SystemTime;

use super::loading::{Fingerprint, InUse, KeywordFile};
#[cfg(feature = "http-client")]
use super::remote_keys::{KeyServers, RemoteKeys};
use crate::access::jwt::{self, Claims, Expectations, KeySet, Token, TokenFault};
use crate::access::{Backend, Decision, Inquiry};
use crate::login::{Jwt, JwtKeys};
use crate::server::StartError;
use crate::server::inquiry_pool::InquiryPool;
use crate::server::workers::Workers;

/// The backends for JWTs that are in use.
#[derive(Default)]
pub(super) struct TokenBackends {
    /// By their settings, their files, and the rotations of the keys at their URL. The last makes a
    /// reload disconnect the clients whose key has been withdrawn there.
    in_use: InUse<(Jwt, [Fingerprint; 3], Option<u64>), TokenBackend>,
    #[cfg(feature = "http-client")]
    servers: KeyServers,
    /// These workers are not those for passwords, behind whose hashes a token could wait for minutes.
    pool: Option<InquiryPool>,
}

struct TokenBackend(Arc<Verifier>);

struct Verifier {
    expected: Expectations,
    secret: KeySet,
    /// The keys of a file.
    keys: KeySet,
    #[cfg(feature = "http-client")]
    remote: Option<Arc<RemoteKeys>>,
    pool: InquiryPool,
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    First,
    /// The keys have been fetched for this token's sake.
    #[cfg(feature = "http-client")]
    AfterFetch,
}

impl TokenBackends {
    #[cfg_attr(feature = "http-client", expect(unused_variables))]
    pub(super) fn load(&mut self, jwt: &Jwt, port: u16) -> Result<Arc<dyn Backend>, StartError> {
        let (path, url) = match &jwt.keys {
            Some(JwtKeys::File(path)) => (Some(&**path), None),
            Some(JwtKeys::Url(url)) => (None, Some(url)),
            None => (None, None),
        };
        #[cfg(not(feature = "http-client"))]
        if url.is_some() {
            return Err(StartError::NotBuilt { port, feature: "http-client" });
        }
        let keys = KeywordFile::read("jwt_keys", path)?;
        let secret = KeywordFile::read("jwt_secret_file", jwt.secret_file.as_deref())?;
        let cafile = KeywordFile::read("jwt_keys_cafile", jwt.keys_cafile.as_deref())?;
        #[cfg(feature = "http-client")]
        let remote =
            url.map(|url| self.servers.load(url, &cafile, jwt.keys_refresh)).transpose()?;
        let rotations = cfg_select! {
            feature = "http-client" => remote.as_deref().map(RemoteKeys::rotations),
            _ => None,
        };
        let files = [&keys, &secret, &cafile].map(KeywordFile::fingerprint);
        let origin = (jwt.clone(), files, rotations);
        let backend = self.in_use.get_or_make(origin, || {
            let Jwt { issuer, audience, username_claim, .. } = jwt.clone();
            Ok(TokenBackend(Arc::new(Verifier {
                expected: Expectations { issuer, audience, username_claim },
                secret: secret.parse(KeySet::parse_secret)?,
                keys: keys.parse(KeySet::parse)?,
                #[cfg(feature = "http-client")]
                remote,
                pool: self.pool.get_or_insert_with(|| InquiryPool::new(Workers::new())).clone(),
            })))
        })?;
        Ok(backend)
    }
}

impl Backend for TokenBackend {
    #[cfg(feature = "http-client")]
    fn start(&self) {
        self.0.remote.iter().for_each(RemoteKeys::start);
    }

    fn ask(&self, inquiry: Inquiry) {
        match inquiry.request().is_some_and(|request| jwt::presented(&request).is_some()) {
            true => Arc::clone(&self.0).submit(inquiry, Attempt::First),
            false => inquiry.answer(Decision::Pass),
        }
    }

    #[cfg(feature = "http-client")]
    fn trouble(&self) -> Option<String> {
        self.0.remote.as_ref()?.trouble()
    }
}

impl Verifier {
    fn submit(self: Arc<Self>, inquiry: Inquiry, attempt: Attempt) {
        self.pool.clone().submit(inquiry, move |inquiry| self.judge(inquiry, attempt));
    }

    #[cfg_attr(not(feature = "http-client"), expect(unused_variables))]
    fn judge(self: Arc<Self>, inquiry: Inquiry, attempt: Attempt) {
        let Some(request) = inquiry.request() else { return };
        let token = match Token::parse(jwt::presented(&request).unwrap_or_default()) {
            Ok(token) => token,
            // A password may have the shape of a token by chance.
            Err(TokenFault::NotJwt) if request.method.is_none() => {
                return inquiry.answer(Decision::Pass);
            }
            Err(fault) => return inquiry.answer(self.decide(Err(fault))),
        };
        #[cfg(feature = "http-client")]
        if let Some(remote) = self.remote.as_ref().filter(|_| !token.needs_secret()) {
            return self.judge_by(remote, &token, inquiry, attempt);
        }
        let keys = if token.needs_secret() { &self.secret } else { &self.keys };
        inquiry.answer(self.decide(token.verify(keys)));
    }

    /// A token that none of the known keys accounts for waits for one fetch.
    #[cfg(feature = "http-client")]
    fn judge_by(
        self: &Arc<Self>,
        remote: &RemoteKeys,
        token: &Token<'_>,
        inquiry: Inquiry,
        attempt: Attempt,
    ) {
        let known = remote.known();
        let claims = token.verify(known.keys());
        if claims.is_ok() || token.names_key_in(known.keys()) {
            inquiry.answer(self.decide(claims));
        } else if let Some(failure) = known.failure() {
            inquiry.answer(Decision::Unavailable(format!("jwt_keys cannot be fetched: {failure}")));
        } else if attempt == Attempt::AfterFetch {
            inquiry.answer(self.decide(claims));
        } else {
            let verifier = Arc::clone(self);
            remote.after_fetch(&known, inquiry, |it| verifier.submit(it, Attempt::AfterFetch));
        }
    }

    fn decide(&self, claims: Result<Claims, TokenFault>) -> Decision {
        match claims.and_then(|claims| claims.grant(&self.expected, SystemTime::now())) {
            Ok(grant) => Decision::Accept(grant),
            Err(fault) => Decision::Refuse(fault.to_string()),
        }
    }
}
