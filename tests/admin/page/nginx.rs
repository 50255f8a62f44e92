//! Debian's nginx in front of a broker's admin listener.

use std::net::SocketAddr;
use std::process::{Child, Command};

use crate::support::admin::AdminBroker;
use crate::support::socket::free_address;
use crate::support::wait::eventually;

pub(super) struct Nginx {
    child: Child,
    pub(super) address: SocketAddr,
}

impl Nginx {
    /// Serves the page under `path`, with the lines that `docs/page.md` gives and otherwise with
    /// nginx's defaults. With `has_tls`, it uses the site's `server.crt`.
    pub(super) fn start(broker: &AdminBroker, path: &str, has_tls: bool) -> Self {
        let (site, admin) = (&broker.site, broker.admin);
        let tls = " ssl; ssl_certificate server.crt; ssl_certificate_key server.key";
        let tls = if has_tls { tls } else { "" };
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|it| format!("{it}_temp_path {it};")).concat();
        // Another test may take the port meanwhile.
        for _ in 0..5 {
            let address = free_address();
            let file = format!(
                "daemon off; master_process off; pid nginx.pid; events {{}}
                http {{
                    access_log off; {folders}
                    server {{
                        listen {address}{tls};
                        location {path} {{
                            proxy_pass http://{admin}/;
                            proxy_set_header Host $http_host;
                            client_max_body_size 16m;
                        }}
                    }}
                }}"
            );
            site.write("nginx.conf", &file);
            let mut command = Command::new("/usr/sbin/nginx");
            command.arg("-p").arg(site.path("")).args(["-c", "nginx.conf", "-e", "stderr"]);
            let mut nginx = Self { child: command.spawn().unwrap(), address };
            // It writes this file once it listens.
            let is_listening = || site.path("nginx.pid").exists();
            eventually(|| is_listening() || nginx.child.try_wait().unwrap().is_some());
            if is_listening() {
                return nginx;
            }
        }
        panic!("nginx does not start");
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
