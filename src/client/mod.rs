//! An MQTT client that says what became of each message. It needs no async runtime.
//!
//! ```
//! use culex::client::{Client, Message};
//! # let broker = culex::Server::start(culex::Config::local(0))?;
//! # let url = &format!("mqtt://{}", broker.address());
//!
//! let client = Client::connect(url)?;
//! client.subscribe("kitchen/#").wait().ok()?;
//! client.publish(Message::new("kitchen/temperature", "21.5")).wait().ok()?;
//!
//! for message in client.messages().take(1) {
//!     assert_eq!(message.payload, b"21.5");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each request returns a [`Receipt`], which ends in one [`Outcome`] by the request's deadline.
//! A message that has not been sent by then never is, so an outage leaves no stale backlog.
//!
//! ```
//! use std::time::Duration;
//! use culex::client::{Client, Message, Options, Outcome, Unsent};
//!
//! let mut options = Options::new("unix:///no/broker/here")?;
//! options.deadline = Duration::from_millis(50);
//! let client = Client::start(options)?;
//!
//! let outcome = client.publish(Message::new("door", "open")).wait();
//! assert_eq!(outcome, Outcome::NeverSent(Unsent::Deadline));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod callback;
mod driver;
mod endpoint;
mod event;
mod handle;
pub(crate) mod link;
#[doc(hidden)]
pub mod machine;
mod message;
mod options;
mod outcome;
mod password;
mod receipt;
mod shared;
mod status;
mod stream;
mod token;
mod token_fetcher;

pub use self::endpoint::Endpoint;
pub(crate) use self::endpoint::{Authority, Url};
pub use self::event::{Event, Received};
pub use self::handle::{Client, NoResponse};
pub use self::message::{Message, Properties, Subscription};
pub(crate) use self::options::{ExtraProperties, Tap};
pub use self::options::{Options, Socks5};
pub use self::outcome::{Error, Outcome, Reason, Unsent};
pub use self::password::Password;
pub use self::receipt::Receipt;
pub use self::status::Status;
pub use self::stream::{EventStream, MessageStream};
pub use self::token::{Token, TokenSource};
pub use crate::codec::{ReasonCode, RetainHandling};
pub use crate::transport::{ClientTls as Tls, PreSharedKey, PskError};
