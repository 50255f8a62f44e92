//! The user database and the backends, as a [`Net`] has them.

use std::sync::mpsc;

use culex::access::users::{Edit, UserUpdate, Users};
use culex::access::{Authenticator, Backend, Decision, Grant, Inquiry};
use culex::broker::{BackendQuestion, Question};
use culex::users::run_commands;
use serde_json::{Value, json};

use super::Net;

/// A backend that answers before it returns.
pub(super) struct Immediate<A>(pub(super) A);

impl<A: Authenticator> Backend for Immediate<A> {
    fn ask(&self, inquiry: Inquiry) {
        let request = inquiry.request().expect("the question is still wanted");
        let decision = inquiry.next().unwrap_or(&self.0).authenticate(&request);
        inquiry.answer(decision);
    }
}

pub(super) fn answer(question: Question) -> Decision {
    match question {
        Question::Password(check) if check.hash.verify(&check.password) => {
            Decision::Accept(Grant::default())
        }
        Question::Password(_) => Decision::Refuse(String::new()),
        Question::Backend(BackendQuestion { backend, request, next }) => {
            let (reply, decision) = mpsc::channel();
            backend.ask(Inquiry::new(&request, next, move |it| reply.send(it).unwrap()));
            decision.try_recv().unwrap()
        }
    }
}

/// Carries out the commands in a payload, and gives the update and the response.
pub(super) fn run(users: &mut Option<Users>, payload: &[u8]) -> (UserUpdate, Vec<u8>) {
    let mut edit = Edit::new(users.take().unwrap_or_default());
    let responses = run_commands(&mut edit, payload, "test", &|_| Vec::new());
    let update = edit.finish();
    *users = Some(update.users.clone());
    (update, responses.finish(None))
}

impl Net {
    /// Changes the user database as the admin API would.
    pub(crate) fn change_users(&self, change: impl FnOnce(&mut Edit)) {
        let driver = &mut *self.0.borrow_mut();
        let mut edit = Edit::new(driver.users.take().unwrap_or_default());
        change(&mut edit);
        driver.users = Some(Users::clone(&edit));
        driver.broker.update_users(edit.finish(), Vec::new());
        driver.settle();
    }

    /// Changes the user database as an administrator would. Every command must succeed.
    #[track_caller]
    pub(crate) fn administer(&self, commands: Value) {
        let response = self.run_commands(&json!({ "commands": commands }).to_string());
        assert!(!response.contains("\"error\""), "{response}");
    }

    /// Carries out the commands in a payload, and gives the response.
    pub(crate) fn run_commands(&self, payload: &str) -> String {
        let driver = &mut *self.0.borrow_mut();
        let (update, response) = run(&mut driver.users, payload.as_bytes());
        driver.broker.update_users(update, Vec::new());
        driver.settle();
        String::from_utf8(response).unwrap()
    }

    pub(crate) fn users(&self) -> Users {
        self.0.borrow().users.clone().unwrap_or_default()
    }
}
