//! What a client has put off until a COMMIT.

use std::collections::{BTreeMap, VecDeque};

use super::fault::Fault;
use super::headers::Publication;
use super::subscriptions::Acknowledgement;

/// The most transactions that one connection may have open.
const MAX_OPEN: usize = 100;

#[derive(Default)]
struct Transaction {
    messages: VecDeque<Publication<'static>>,
    acknowledgements: Vec<Acknowledgement>,
    bytes: usize,
}

/// The next thing to do for a COMMIT.
pub(super) enum Step {
    Publish(Publication<'static>),
    /// All the messages have gone to the broker. This is the rest, with the COMMIT's receipt.
    Finish(Vec<Acknowledgement>, Option<String>),
}

/// One connection's transactions, which share one limit on their size.
pub(super) struct Transactions {
    open: BTreeMap<String, Transaction>,
    /// The transaction whose messages are going to the broker, as fast as it takes them.
    committed: Option<Box<(Transaction, Option<String>)>>,
    bytes: usize,
    max_bytes: usize,
}

impl Transactions {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { open: BTreeMap::new(), committed: None, bytes: 0, max_bytes }
    }

    pub(super) fn begin(&mut self, name: &str) -> Result<(), Fault> {
        if self.open.len() == MAX_OPEN {
            return Err(Fault::with("too many transactions are open", MAX_OPEN));
        } else if self.open.insert(name.into(), Transaction::default()).is_some() {
            return Err(Fault::with("a transaction of that name is open already", name));
        }
        self.grow(name, name.len()).map(drop)
    }

    pub(super) fn add_message(
        &mut self,
        name: &str,
        message: Publication<'_>,
    ) -> Result<(), Fault> {
        self.grow(name, message.size())?.messages.push_back(message.into_owned());
        Ok(())
    }

    pub(super) fn add_acknowledgement(
        &mut self,
        name: &str,
        acknowledgement: Acknowledgement,
    ) -> Result<(), Fault> {
        self.grow(name, size_of::<Acknowledgement>())?.acknowledgements.push(acknowledgement);
        Ok(())
    }

    pub(super) fn abort(&mut self, name: &str) -> Result<(), Fault> {
        self.bytes -= self.open.remove(name).ok_or_else(|| unknown(name))?.bytes;
        Ok(())
    }

    /// No other frame may be acted on until [`next_step`](Self::next_step) has no more.
    pub(super) fn commit(&mut self, name: &str, receipt: Option<&str>) -> Result<(), Fault> {
        let transaction = self.open.remove(name).ok_or_else(|| unknown(name))?;
        self.committed = Some(Box::new((transaction, receipt.map(Into::into))));
        Ok(())
    }

    pub(super) fn is_committing(&self) -> bool {
        self.committed.is_some()
    }

    pub(super) fn next_step(&mut self) -> Option<Step> {
        if let Some(message) = self.committed.as_mut()?.0.messages.pop_front() {
            return Some(Step::Publish(message));
        }
        let (transaction, receipt) = *self.committed.take()?;
        self.bytes -= transaction.bytes;
        Some(Step::Finish(transaction.acknowledgements, receipt))
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes
    }

    fn grow(&mut self, name: &str, bytes: usize) -> Result<&mut Transaction, Fault> {
        let transaction = self.open.get_mut(name).ok_or_else(|| unknown(name))?;
        if self.bytes + bytes > self.max_bytes {
            let summary = "the open transactions are larger than max_packet_size";
            return Err(Fault::over(summary, self.max_bytes));
        }
        (transaction.bytes, self.bytes) = (transaction.bytes + bytes, self.bytes + bytes);
        Ok(transaction)
    }
}

fn unknown(name: &str) -> Fault {
    Fault::with("no transaction of that name is open", name)
}
