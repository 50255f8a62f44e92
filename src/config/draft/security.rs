//! The options that decide who may do what, which come in layers.

use std::path::PathBuf;

use super::service::ServiceDraft;
use crate::login::{Jwt, Source};
use crate::server::Listener;

/// `None` leaves the choice to the layer below.
#[derive(Clone, Default, PartialEq)]
pub(in crate::config) struct Security {
    pub(in crate::config) allow_anonymous: Option<bool>,
    pub(in crate::config) allow_zero_length_clientid: Option<bool>,
    pub(in crate::config) auto_id_prefix: Option<String>,
    pub(in crate::config) password_file: Option<PathBuf>,
    pub(in crate::config) users_file: Option<PathBuf>,
    pub(in crate::config) jwt: Jwt,
    pub(in crate::config) service: ServiceDraft,
    pub(in crate::config) login_order: Option<Vec<Source>>,
    pub(in crate::config) acl_file: Option<PathBuf>,
    pub(in crate::config) psk_file: Option<PathBuf>,
    /// Indexes into the draft's plugins.
    pub(in crate::config) plugins: Vec<usize>,
}

impl Security {
    /// Applies all but the files, for which the first layer wins and not the last.
    pub(in crate::config) fn apply(&self, listener: &mut Listener) {
        let policy = &mut listener.policy;
        if let Some(allow) = self.allow_anonymous {
            policy.allow_anonymous = allow;
        }
        if let Some(allow) = self.allow_zero_length_clientid {
            policy.allow_zero_length_clientid = allow;
        }
        if let Some(prefix) = &self.auto_id_prefix {
            policy.auto_id_prefix.clone_from(prefix);
        }
        if self.jwt != Jwt::default() {
            listener.jwt = Some(self.jwt.clone());
        }
        if let Some(service) = self.service.finish() {
            listener.login_service = Some(service);
        }
        if let Some(order) = &self.login_order {
            listener.login_order.clone_from(order);
        }
    }

    /// Whether this layer changes nothing from what a listener starts with.
    pub(in crate::config) fn is_blank(&self) -> bool {
        self.allow_anonymous != Some(true)
            && self.allow_zero_length_clientid != Some(false)
            && self.auto_id_prefix.is_none()
            && self.password_file.is_none()
            && self.users_file.is_none()
            && self.jwt == Jwt::default()
            && self.service == ServiceDraft::default()
            && self.login_order.is_none()
            && self.acl_file.is_none()
            && self.psk_file.is_none()
    }
}
