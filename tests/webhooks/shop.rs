//! A broker whose webhook `orders` posts to a service that the test controls.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use culex::QoS;
use culex::client::Message;
use serde_json::Value;

use crate::support::admin::{AdminBroker, LISTENERS};
use crate::support::library::{numbered, send};
use crate::support::program::Site;
use crate::support::wait::{eventually, holds_in_time};
use crate::support::web::{Web, WebRequest, status};

pub(crate) struct Shop {
    pub(crate) broker: AdminBroker,
    pub(crate) service: Service,
}

/// Keeps the messages of each request that it has answered with a 2xx.
pub(crate) struct Service {
    pub(crate) web: Web,
    taken: Arc<Mutex<Vec<Value>>>,
}

impl Shop {
    /// The lines follow the webhook's own, and may be about anything.
    pub(crate) fn new(lines: &str) -> Self {
        let service = Service::new();
        let site = Site::new(&format!("{LISTENERS}{}{lines}", service.block()));
        Self { broker: AdminBroker::on(site), service }
    }

    pub(crate) fn send(&self, messages: impl IntoIterator<Item = Message>) {
        send(&self.broker.client("till"), messages);
    }

    pub(crate) fn publish(&self, numbers: Range<usize>, qos: QoS) {
        self.send(numbers.map(|number| numbered("orders/new", number, qos)));
    }

    pub(crate) fn report(&self) -> Value {
        self.broker.get("/webhooks")["items"][0].clone()
    }

    #[track_caller]
    pub(crate) fn await_report(&self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        assert!(holds_in_time(|| self.report()[field] == value), "{field} in {}", self.report());
    }

    #[track_caller]
    pub(crate) fn act(&self, method: &str, path: &str) -> Value {
        let (status, answer) = self.broker.call(method, path, Value::Null);
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// Replaces all but the listeners.
    #[track_caller]
    pub(crate) fn reload(&self, lines: &str) {
        self.broker.site.write("FILE", &format!("{LISTENERS}{lines}"));
        self.act("POST", "/reload");
    }
}

impl Service {
    pub(crate) fn new() -> Self {
        let this = Self { web: Web::new(status(500)), taken: Arc::default() };
        this.take_all();
        this
    }

    pub(crate) fn block(&self) -> String {
        format!(
            "webhook orders\nwebhook_url http://{}/hook?a=b\ntopic orders/#\n",
            self.web.address
        )
    }

    pub(crate) fn take_all(&self) {
        self.answer_by(|_| status(204));
    }

    pub(crate) fn fail(&self) {
        self.answer_by(|_| status(503));
    }

    pub(crate) fn answer_by(
        &self,
        respond: impl Fn(&WebRequest) -> String + Send + Sync + 'static,
    ) {
        let taken = Arc::clone(&self.taken);
        self.web.answer_by(move |request| {
            let response = respond(request);
            if response.starts_with("HTTP/1.1 2") {
                taken.lock().unwrap().extend(request.lines());
            }
            response
        });
    }

    pub(crate) fn taken(&self) -> Vec<Value> {
        self.taken.lock().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn await_taken(&self, count: usize) -> Vec<Value> {
        eventually(|| self.taken.lock().unwrap().len() >= count);
        self.taken()
    }

    #[track_caller]
    pub(crate) fn await_numbers(&self, count: usize) -> Vec<usize> {
        self.await_taken(count).iter().map(number).collect()
    }
}

pub(crate) fn number(message: &Value) -> usize {
    crate::support::library::number(message["payload"].as_str().unwrap().as_bytes())
}

/// Whether a request has a message with one of these numbers.
pub(crate) fn has(request: &WebRequest, numbers: &[usize]) -> bool {
    request.lines().iter().any(|message| numbers.contains(&number(message)))
}

/// How long a [`fleeting`] message lasts.
const LIFETIME: Duration = Duration::from_secs(2);

/// A numbered message that soon expires.
pub(crate) fn fleeting(number: usize) -> Message {
    let mut message = numbered("orders/new", number, QoS::AtLeastOnce);
    message.properties.expiry = Some(LIFETIME);
    message
}

/// Waits until the [`fleeting`] messages that have been sent have expired.
pub(crate) fn outlast_fleeting() {
    std::thread::sleep(LIFETIME + Duration::from_millis(100));
}
