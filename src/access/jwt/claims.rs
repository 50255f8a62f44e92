//! What a token must claim, and what it then grants.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{Claims, TokenFault};
use crate::access::{Grant, TopicRules, from_unix_seconds};

/// How far an issuer's clock may be ahead. Many set `nbf` to the moment of issue, and the client
/// connects at once. `exp` gets no such grace, so a connection ends when its token says.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// What a listener asks of a token's claims.
pub(crate) struct Expectations {
    pub(crate) issuer: Option<String>,
    pub(crate) audience: Option<String>,
    pub(crate) username_claim: String,
}

impl Claims {
    pub(crate) fn grant(
        &self,
        expected: &Expectations,
        now: SystemTime,
    ) -> Result<Grant, TokenFault> {
        let ends = self.time("exp")?.ok_or(TokenFault::NoExpiry)?;
        if let Ok(since) = now.duration_since(ends) {
            return Err(TokenFault::Expired(since.as_secs()));
        }
        let wait = self.time("nbf")?.and_then(|begins| begins.duration_since(now).ok());
        if let Some(wait) = wait.filter(|&wait| wait > CLOCK_SKEW) {
            return Err(TokenFault::NotYet(wait.as_secs()));
        }
        if expected.issuer.as_ref().is_some_and(|issuer| self.get("iss") != issuer) {
            return Err(TokenFault::Issuer(self.get("iss").clone()));
        }
        self.check_audience(expected.audience.as_deref())?;

        let grant =
            Grant::default().with_username(self.username(&expected.username_claim)?).until(ends);
        match self.0.get("acl") {
            Some(acl) => Ok(grant.with_rules(TopicRules::from_json(acl).map_err(TokenFault::Acl)?)),
            None => Ok(grant),
        }
    }

    /// A token that names its audience is for nobody else (RFC 7519, section 4.1.3). Otherwise a
    /// token for any of the issuer's applications would open the broker.
    fn check_audience(&self, own: Option<&str>) -> Result<(), TokenFault> {
        match (self.get("aud"), own) {
            (Value::Null, None) => Ok(()),
            (Value::String(one), Some(own)) if one == own => Ok(()),
            (Value::Array(all), Some(own)) if all.iter().any(|it| it == own) => Ok(()),
            (other, Some(_)) => Err(TokenFault::Audience(other.clone())),
            (other, None) => Err(TokenFault::UnexpectedAudience(other.clone())),
        }
    }

    fn username(&self, claim: &str) -> Result<String, TokenFault> {
        match self.get(claim) {
            Value::String(name) if !name.is_empty() => Ok(name.clone()),
            // Some issuers give a row's number as it is.
            Value::Number(number) if number.is_u64() => Ok(number.to_string()),
            _ => Err(TokenFault::NoUsername(claim.into())),
        }
    }

    fn time(&self, claim: &'static str) -> Result<Option<SystemTime>, TokenFault> {
        let parse = |value: &Value| value.as_f64().and_then(from_unix_seconds);
        self.0.get(claim).map(|value| parse(value).ok_or(TokenFault::BadTime(claim))).transpose()
    }

    fn get(&self, claim: &str) -> &Value {
        self.0.get(claim).unwrap_or(&Value::Null)
    }
}
