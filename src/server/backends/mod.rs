//! What the broker asks off its loop: JWTs and HTTP services for logins, and webhooks' endpoints.

#[cfg(any(feature = "jwt", feature = "http-client"))]
mod loading;
#[cfg(all(feature = "jwt", feature = "http-client"))]
mod remote_keys;
#[cfg(feature = "http-client")]
mod service;
#[cfg(feature = "http-client")]
mod service_protocol;
#[cfg(feature = "http-client")]
mod service_queue;
#[cfg(feature = "jwt")]
mod tokens;
#[cfg(feature = "http-client")]
mod webhooks;

use std::fmt;

use super::{Listener, StartError};
use crate::broker::{AuthMethod, LoginSource, Settings};
use crate::webhook::{PreparedWebhook, Webhook};

/// Makes the backends that listeners ask for, and remembers those that are in use.
///
/// The same settings and the same bytes in their files give the same backend, to another listener
/// or after a reload. So connections and fetched keys are kept, and the core checks the tokens of
/// connected clients again only if something has changed.
#[derive(Default)]
pub(super) struct Backends {
    #[cfg(feature = "jwt")]
    tokens: tokens::TokenBackends,
    #[cfg(feature = "http-client")]
    services: service::ServiceBackends,
    #[cfg(feature = "http-client")]
    endpoints: webhooks::Endpoints,
}

impl Backends {
    /// The listener's source for JWTs, if it has one. This reads files, and starts nothing.
    pub(super) fn jwt(&mut self, listener: &Listener) -> Result<Option<LoginSource>, StartError> {
        let Some(jwt) = &listener.jwt else { return Ok(None) };
        refuse(jwt.fault(), listener)?;
        let backend = cfg_select! {
            feature = "jwt" => self.tokens.load(jwt, listener.port),
            _ => Err(StartError::NotBuilt { port: listener.port, feature: "jwt" }),
        };
        Ok(Some(LoginSource::Backend(AuthMethod::Jwt, backend?)))
    }

    /// Likewise, the listener's HTTP service.
    #[cfg_attr(not(feature = "http-client"), expect(unused_variables))]
    pub(super) fn service(
        &mut self,
        listener: &Listener,
        settings: &Settings,
    ) -> Result<Option<LoginSource>, StartError> {
        let Some(service) = &listener.login_service else { return Ok(None) };
        refuse(service.fault(), listener)?;
        let backend = cfg_select! {
            feature = "http-client" => self.services.load(service, settings.max_pending_connections),
            _ => Err(StartError::NotBuilt { port: listener.port, feature: "http-client" }),
        };
        Ok(Some(LoginSource::Backend(AuthMethod::Service, backend?)))
    }

    /// Likewise, each webhook's endpoint.
    pub(super) fn webhooks(&mut self, all: &[Webhook]) -> Result<Vec<PreparedWebhook>, StartError> {
        let prepare = |webhook: &Webhook| {
            cfg_select! {
                feature = "http-client" => self.endpoints.load(webhook),
                _ => Err(StartError::Invalid { faults: vec![format!(
                    "webhook {} needs a culex that is built with the feature `http-client`",
                    webhook.name
                )] }),
            }
        };
        all.iter().map(prepare).collect()
    }
}

impl fmt::Debug for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backends").finish_non_exhaustive()
    }
}

fn refuse(fault: Option<&str>, listener: &Listener) -> Result<(), StartError> {
    let Some(fault) = fault else { return Ok(()) };
    let faults = vec![format!("the listener on port {}: {fault}", listener.port)];
    Err(StartError::Invalid { faults })
}
