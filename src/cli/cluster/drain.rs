//! `culex cluster drain`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::EngineFlags;
use crate::cluster::NodeAddress;
use crate::cluster::nats::Nats;
use crate::cluster::node::{NodeState, NodeStatus, Observer, Status};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The node's cluster_listener, as `culex cluster status` shows it
    #[arg(value_parser = |text: &str| NodeAddress::try_from(text.to_owned()))]
    node: NodeAddress,

    #[command(flatten)]
    engine: EngineFlags,

    /// Have the node take shards and clients again, as it does after a restart
    #[arg(long)]
    cancel: bool,

    /// Fail if it is not done in this time. The node goes on draining
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum Error {
    #[error("no node {0} is running; `culex cluster status` lists the nodes")]
    NoNode(NodeAddress),
    #[error("no other node could take the shards of {0}")]
    NoOther(NodeAddress),
    #[error("{0} is not done after {1} s; `culex cluster status` shows how far it is")]
    TimedOut(NodeAddress, u32),
}

impl Args {
    pub(super) fn run(&self) -> Result<(), super::Error> {
        let nats = Nats::connect(&self.engine.settings()?.0, false)?;
        nats.runtime().block_on(self.ask_and_wait(&nats))?;
        let outcome = match self.cancel {
            true => "takes shards again",
            false => "has no shard, and can be stopped",
        };
        Ok(writeln!(io::stdout(), "The node {} {outcome}.", self.node)?)
    }

    async fn ask_and_wait(&self, nats: &Nats) -> Result<(), super::Error> {
        let deadline = Instant::now() + Duration::from_secs(self.timeout.into());
        let mut observer = Observer::new(nats).await?;
        let mut status = observer.status(Observer::HEARING).await;
        let is_other = |it: &NodeStatus| it.address != self.node && it.state == NodeState::Running;
        if !self.is_done(&status)? && !self.cancel && !status.nodes.iter().any(is_other) {
            return Err(Error::NoOther(self.node.clone()).into());
        }
        while !self.is_done(&status)? {
            if Instant::now() > deadline {
                return Err(Error::TimedOut(self.node.clone(), self.timeout).into());
            }
            observer.ask_to_drain(&self.node, !self.cancel).await?;
            status = observer.status(POLL).await;
        }
        Ok(())
    }

    /// A node is drained once other nodes serve every shard, and not just once it has let go.
    fn is_done(&self, status: &Status) -> Result<bool, Error> {
        let node = status.nodes.iter().find(|it| it.address == self.node);
        let node = node.filter(|it| it.state != NodeState::Silent);
        let is_draining =
            node.ok_or_else(|| Error::NoNode(self.node.clone()))?.state == NodeState::Draining;
        let mut owners = status.shards.iter().map(|it| it.owner.as_ref());
        Ok(match self.cancel {
            true => !is_draining,
            false => is_draining && owners.all(|it| it.is_some_and(|owner| *owner != self.node)),
        })
    }
}
