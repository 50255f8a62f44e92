//! The one thread that changes the user database.
//!
//! A change is saved, then put into effect by the broker, and only then confirmed. Whatever arrives
//! during one sync is saved together by the next.

use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arcstr::ArcStr;
use log::{error, info};

use super::commands::{Responses, run_commands};
use super::file::OpenFile;
use super::settings::{FileError, UsersFile};
use super::storage::Storage;
use crate::access::users::{Edit, UserUpdate, Users};
use crate::broker::{Command, CommandId, CommandReply};

/// How much may wait for the thread. Each job counts as at least [`JOB_BYTES`].
const MAX_QUEUED_BYTES: usize = 64 << 20;
const JOB_BYTES: usize = 4096;
/// How long jobs are taken on before those so far are saved.
const BATCH_TIME: Duration = Duration::from_millis(50);

/// The broker, as the thread needs it. Both calls block, and return at once if it has stopped.
pub(crate) trait Host: Send + 'static {
    /// Puts a new version into effect, and then sends the replies.
    fn update(&self, update: UserUpdate, replies: Vec<CommandReply>);

    /// See [`Connections`](super::Connections).
    fn connections(&self, usernames: Vec<ArcStr>) -> Vec<Vec<IpAddr>>;
}

/// Why a change that was valid did not come about.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ChangeError {
    #[error("more than {MAX_QUEUED_BYTES} bytes of changes to the users are waiting")]
    Busy,
    #[error("the user database has been closed")]
    Closed,
    #[error("nothing was changed: {0}")]
    NotSaved(Arc<FileError>),
    #[error("{}", FileError::Unconfirmed)]
    Unconfirmed,
    #[cfg(feature = "cluster")]
    #[error("nothing was changed, as {0}")]
    NoOwner(String),
}

/// A handle on the thread.
#[derive(Clone, Debug)]
pub(crate) struct UserService(Arc<ServiceState>);

#[derive(Debug)]
struct ServiceState {
    settings: UsersFile,
    jobs: Sender<Job>,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Debug)]
struct Shared {
    /// The last version that was saved.
    users: Mutex<Users>,
    queued_bytes: AtomicUsize,
}

enum Job {
    /// Commands, after who has sent them.
    Commands(String, Vec<u8>, ReplyTo, Queued),
    #[cfg_attr(not(feature = "admin"), expect(dead_code))]
    Change(Box<dyn FnOnce(&mut Edit) -> Confirm + Send>, Queued),
    Reread(Sender<Result<(), FileError>>),
    Stop,
}

enum ReplyTo {
    /// A client of this process, whose broker gets the reply together with the change.
    Client(CommandId),
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Node(Box<dyn FnOnce(Vec<u8>) + Send>),
}

type Confirm = Box<dyn FnOnce(Result<(), ChangeError>)>;

/// A job's place in the queue, which is free again when this is dropped.
struct Queued(Arc<Shared>, usize);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.queued_bytes.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl UserService {
    /// Reads the file, or makes it, and starts the thread.
    pub(crate) fn open(settings: &UsersFile, host: impl Host) -> Result<Self, FileError> {
        let (file, users) = OpenFile::open(settings)?;
        Self::start(settings, Box::new(file), users, host)
    }

    /// Starts the thread, with the `users` that `file` has.
    pub(crate) fn start(
        settings: &UsersFile,
        file: Box<dyn Storage>,
        users: Users,
        host: impl Host,
    ) -> Result<Self, FileError> {
        let (jobs, inbox) = mpsc::channel();
        let shared =
            Arc::new(Shared { users: Mutex::new(users), queued_bytes: AtomicUsize::new(0) });
        let worker = Worker { file, shared: Arc::clone(&shared), host: Box::new(host) };
        let thread = thread::Builder::new().name("culex-users".into()).spawn(|| worker.run(inbox));
        let thread =
            thread.map_err(|source| FileError::Read { path: settings.path().into(), source })?;
        let (settings, thread) = (settings.clone(), Mutex::new(Some(thread)));
        Ok(Self(Arc::new(ServiceState { settings, jobs, shared, thread })))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.settings.path()
    }

    /// The database as it was last saved.
    pub(crate) fn users(&self) -> Users {
        lock(&self.0.shared.users).clone()
    }

    /// Queues a client's commands without blocking. If they cannot wait, the error is their reply.
    pub(crate) fn submit(&self, command: Command) -> Result<(), CommandReply> {
        let (id, actor, payload) = (command.id, command.actor(), command.payload);
        self.send(payload.len(), |queued| {
            Job::Commands(actor, payload, ReplyTo::Client(id), queued)
        })
        .map_err(|error| error.to_reply(id))
    }

    /// Queues the commands of another node's client. `done` is dropped if they cannot wait.
    #[cfg(feature = "cluster")]
    pub(crate) fn submit_relayed(
        &self,
        (actor, payload): (String, Vec<u8>),
        done: Box<dyn FnOnce(Vec<u8>) + Send>,
    ) {
        _ = self.send(payload.len(), |queued| {
            Job::Commands(actor, payload, ReplyTo::Node(done), queued)
        });
    }

    /// Queues a change that holds about `bytes`, without blocking. It comes about whole if `work`
    /// succeeds, and not at all otherwise. `done` is called on the service's thread once the change
    /// is saved and in effect, or has failed. It is dropped if the broker stops first.
    #[cfg(feature = "admin")]
    pub(crate) fn change<T: 'static, E: From<ChangeError> + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&mut Edit) -> Result<T, E> + Send + 'static,
        done: impl FnOnce(Result<T, E>) + Send + 'static,
    ) -> Result<(), ChangeError> {
        let job = move |edit: &mut Edit| -> Confirm {
            let outcome = edit.attempt(work);
            Box::new(move |saved| done(outcome.and_then(|value| Ok(saved.map(|()| value)?))))
        };
        self.send(bytes, |queued| Job::Change(Box::new(job), queued))
    }

    /// Reads the file again if another program has written it, and waits until that is in effect.
    pub(crate) fn reread(&self) -> Result<(), FileError> {
        let (done, outcome) = mpsc::channel();
        _ = self.0.jobs.send(Job::Reread(done));
        outcome.recv().unwrap_or(Ok(()))
    }

    /// Finishes what is queued, brings the file up to date, and ends the thread.
    pub(crate) fn close(&self) {
        _ = self.0.jobs.send(Job::Stop);
        if let Some(thread) = lock(&self.0.thread).take() {
            _ = thread.join();
        }
    }

    fn send(&self, bytes: usize, job: impl FnOnce(Queued) -> Job) -> Result<(), ChangeError> {
        let queued = Queued(Arc::clone(&self.0.shared), bytes.max(JOB_BYTES));
        if self.0.shared.queued_bytes.fetch_add(queued.1, Ordering::Relaxed) >= MAX_QUEUED_BYTES {
            return Err(ChangeError::Busy);
        }
        self.0.jobs.send(job(queued)).or(Err(ChangeError::Closed))
    }
}

impl ChangeError {
    /// The reply to commands that were not even read.
    pub(crate) fn to_reply(&self, id: CommandId) -> CommandReply {
        CommandReply { id, payload: Responses::of_fault(&self.to_string()).finish(None) }
    }
}

struct Worker {
    file: Box<dyn Storage>,
    shared: Arc<Shared>,
    host: Box<dyn Host>,
}

/// Jobs that have been carried out, and are to be saved together.
struct Batch {
    edit: Edit,
    /// Why the file cannot be read, in which case it must not be overwritten.
    fault: Option<FileError>,
    responses: Vec<(ReplyTo, Responses)>,
    confirms: Vec<Confirm>,
    began: Instant,
}

impl Worker {
    fn run(mut self, inbox: Receiver<Job>) {
        let mut batch = None::<Batch>;
        loop {
            let wait = match (&batch, self.file.fold_due()) {
                (Some(_), _) => Duration::ZERO,
                (None, Some(due)) => due.saturating_duration_since(Instant::now()),
                (None, None) => Duration::MAX,
            };
            let job = inbox.recv_timeout(wait);
            let has_more = matches!(job, Ok(Job::Commands(..) | Job::Change(..)));
            if let Some(batch) = batch.take_if(|it| !has_more || it.began.elapsed() > BATCH_TIME) {
                self.commit(batch);
            }
            match job {
                Ok(Job::Commands(actor, payload, reply_to, _queued)) => {
                    let batch = batch.get_or_insert_with(|| self.begin());
                    let connections = |names| self.host.connections(names);
                    let responses = run_commands(&mut batch.edit, &payload, &actor, &connections);
                    batch.responses.push((reply_to, responses));
                }
                Ok(Job::Change(work, _queued)) => {
                    let batch = batch.get_or_insert_with(|| self.begin());
                    batch.confirms.push(work(&mut batch.edit));
                }
                Ok(Job::Reread(done)) => _ = done.send(self.take_edits()),
                Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(inbox),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if batch.is_none() && self.file.fold_due().is_some_and(|due| due <= Instant::now()) {
                self.fold();
            }
        }
    }

    /// A broker that goes on with another file has clients that wait for their replies.
    fn stop(&mut self, inbox: Receiver<Job>) {
        self.fold();
        let reply = |job| match job {
            Job::Commands(_, _, ReplyTo::Client(id), _) => Some(ChangeError::Closed.to_reply(id)),
            _ => None,
        };
        let replies = inbox.try_iter().filter_map(reply).collect();
        drop(inbox);
        self.host.update(Edit::new(self.users()).finish(), replies);
    }

    fn users(&self) -> Users {
        lock(&self.shared.users).clone()
    }

    fn begin(&mut self) -> Batch {
        let (fault, began) = (self.take_edits().err(), Instant::now());
        let edit = Edit::new(self.users());
        Batch { edit, fault, responses: Vec::new(), confirms: Vec::new(), began }
    }

    fn commit(&mut self, Batch { edit, fault, responses, confirms, .. }: Batch) {
        let fault = fault.filter(|_| !edit.changes().is_empty());
        let saved = fault.map_or_else(|| self.file.save(&edit), Err);
        let saved = saved.map_err(|error| match error {
            FileError::Unconfirmed => ChangeError::Unconfirmed,
            error => ChangeError::NotSaved(error.into()),
        });
        let update = match &saved {
            Ok(()) => {
                edit.notes().for_each(|sentence| info!("{sentence}"));
                edit.finish()
            }
            Err(error) => {
                error!("A change to the users has failed, and {error}.");
                Edit::new(self.users()).finish()
            }
        };
        let failure = saved.as_ref().err().map(ChangeError::to_string);
        let (mut replies, mut relayed) = (Vec::new(), Vec::new());
        for (reply_to, responses) in responses {
            let payload = responses.finish(failure.as_deref());
            match reply_to {
                ReplyTo::Client(id) => replies.push(CommandReply { id, payload }),
                ReplyTo::Node(done) => relayed.push((done, payload)),
            }
        }
        self.publish(update, replies);
        relayed.into_iter().for_each(|(done, payload)| done(payload));
        confirms.into_iter().for_each(|confirm| confirm(saved.clone()));
    }

    /// Takes on what another program has written to the file, so that no change overwrites that.
    fn take_edits(&mut self) -> Result<(), FileError> {
        if self.file.was_edited() {
            let update = self.file.reread(self.users())?;
            self.publish(update, Vec::new());
        }
        Ok(())
    }

    fn publish(&self, update: UserUpdate, replies: Vec<CommandReply>) {
        // The old version is kept until the loop has let go of it, so that the loop does not have
        // to free it.
        let _old = std::mem::replace(&mut *lock(&self.shared.users), update.users.clone());
        self.host.update(update, replies);
    }

    fn fold(&mut self) {
        if self.file.fold_due().is_some() {
            if let Err(error) = self.take_edits() {
                error!("The file of users cannot be brought up to date: {error}.");
            }
            self.file.fold(&self.users());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
