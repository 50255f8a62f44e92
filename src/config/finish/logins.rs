//! The rules between the lines about JWTs, and between those about an HTTP service.

use crate::config::draft::{Draft, Security};
use crate::config::error::{Positions, Remarks};
use crate::login::Jwt;

impl Draft {
    pub(super) fn check_logins(&mut self) {
        check(&self.security, &self.positions, &mut self.remarks);
        for draft in &self.listeners {
            check(&draft.security, &draft.positions, &mut self.remarks);
        }
    }
}

/// Lines that lack their source are a fault, since whoever wrote them counts on logins being checked.
fn check(layer: &Security, positions: &Positions, remarks: &mut Remarks) {
    let mut blame = |main: &str, others: &[&str], fault: Option<&str>| {
        let position = [main].iter().chain(others).find_map(|name| positions.get(name));
        if let Some((position, fault)) = position.zip(fault) {
            remarks.fault(position, fault);
        }
    };
    let fault = Some(&layer.jwt).filter(|&jwt| *jwt != Jwt::default()).and_then(Jwt::fault);
    let others =
        ["jwt_issuer", "jwt_audience", "jwt_username_claim", "jwt_keys_cafile", "jwt_keys_refresh"];
    blame("jwt_keys", &others, fault);

    let fault = match layer.service.finish() {
        Some(service) => service.fault(),
        None => (layer.service != Default::default()).then_some("this line needs an `auth_url`"),
    };
    let others = [
        "auth_header_file",
        "auth_cafile",
        "auth_timeout",
        "auth_max_requests",
        "auth_allow_plain_http",
    ];
    blame("auth_url", &others, fault);
}
