//! Giving up root once the ports are open.

use std::ffi::CString;
use std::io;

use nix::errno::Errno;
use nix::unistd::{self, User};

const DEFAULT_USER: &str = "mosquitto";
const FALLBACK_USER: &str = "nobody";

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("there is no user {0:?} to run as; name another with `user NAME` in the configuration")]
    NoSuchUser(String),
    #[error("cannot become user {0:?}: {1}; `user root` in the configuration stays root")]
    System(String, io::Error),
}

/// Becomes that user, or by default Mosquitto's, for good. Does nothing unless we are root.
pub(super) fn drop_to(name: Option<&str>) -> Result<(), Error> {
    let name = name.unwrap_or(DEFAULT_USER);
    if !unistd::geteuid().is_root() || name == "root" {
        return Ok(());
    }
    let system = |error| Error::System(name.into(), error);
    match User::from_name(name).map_err(|errno| system(errno.into()))? {
        Some(user) => switch(&user).map_err(system),
        None if name == DEFAULT_USER => {
            log::warn!("There is no user {DEFAULT_USER:?}, so culex runs as {FALLBACK_USER:?}.");
            drop_to(Some(FALLBACK_USER))
        }
        None => Err(Error::NoSuchUser(name.into())),
    }
}

/// The groups go first, since only root may change them. The C library's calls, unlike Linux's
/// own, change every thread.
#[allow(unsafe_code)]
fn switch(user: &User) -> io::Result<()> {
    let name = CString::new(user.name.as_str())?;
    // SAFETY: `name` ends in NUL and outlives the call. nix has no wrapper for it on macOS.
    Errno::result(unsafe { libc::initgroups(name.as_ptr(), user.gid.as_raw() as _) })?;
    unistd::setgid(user.gid)?;
    Ok(unistd::setuid(user.uid)?)
}
