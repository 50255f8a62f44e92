//! TLS, WebSocket, PROXY and Unix sockets, against the server over real sockets.

mod certificates;
mod client;
mod listeners;
mod openssl;
mod pki;
mod proxy;
mod rig;
mod streams;
mod tls;
mod websocket;
