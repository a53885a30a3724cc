//! What Lifeboat needs from a cloud or a fence device: a [`Source`] of notices, [`Power`] and lifecycle [`Hooks`].
//!
//! Providers supply facts and decide nothing. Every call must end by itself within a few seconds.
//!
//! They pass times on as the cloud stated them, and never compare one with the system's clock. The controller corrects
//! them, by the date of the cloud's latest reply.

pub mod clock;
pub mod device;
pub mod files;
pub mod http;
pub mod message;
pub mod rate;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use clock::DatedReply;
use lifeboat_core::{
    detect::ec2_status::MachineStatus,
    hook::Instance,
    model::{notice::Hook, status::Witness},
    proof::PowerReport,
    util::{text, time::SignedDuration},
};
use message::{Message, Undecodable};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Trying again will not help until a permission is granted.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn failed(problem: impl std::fmt::Display) -> Self {
        Self::Failed(text::line(&problem.to_string(), 400))
    }

    /// From an error and all of its causes.
    pub fn from_chain(error: &dyn std::error::Error) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        Self::failed(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

#[async_trait]
pub trait Source: Send + Sync {
    /// A metric label, and the `source` of its notices.
    fn name(&self) -> &'static str;

    /// Names the queue that it reads, and holds no secret. A dry run leaves alone a queue that a live controller names.
    fn queue(&self) -> Option<String> {
        None
    }

    /// Tells the clock on which its times are stated. Without one, they are taken to be on Lifeboat's.
    fn latest_reply(&self) -> Option<DatedReply> {
        None
    }

    /// Delivers messages until the future is dropped. A message is leased for 10 s at most.
    async fn run(&self, inbox: Arc<dyn Inbox>);
}

/// Where a source delivers.
#[async_trait]
pub trait Inbox: Send + Sync {
    async fn deliver(&self, message: Result<Message, Undecodable>) -> Disposition;

    /// Reports whether the queue can be read.
    fn polled(&self, result: Result<(), Error>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Acknowledge,
    /// Leave the message to be delivered again.
    Keep,
}

/// A machine to ask about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub node: String,
    pub provider_id: Option<String>,
    pub boot_id: Option<String>,
    /// This lets a device check that it is wired to this machine.
    pub system_uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Abilities {
    pub can_power_on: bool,
    /// Each machine may be read only a few times a minute.
    pub has_few_reads: bool,
    /// The most calls to read that it may get in any minute, where it shares a quota with others.
    pub reads_per_minute: Option<std::num::NonZeroU32>,
}

#[async_trait]
pub trait Power: Send + Sync {
    fn name(&self) -> &'static str;

    fn witness(&self) -> Witness;

    /// Machines of one batch are read in one call, and fail together. `None` if the machine is not this provider's.
    /// It must not block.
    fn batch(&self, subject: &Subject) -> Option<String>;

    /// One report for each subject, in order.
    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error>;

    /// Asks for the power to be cut. Only a later reading proves that it was.
    async fn cut_power(&self, subject: &Subject) -> Result<(), Error>;

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    /// Asks for a machine that is off to be started. It must be safe to repeat.
    async fn restore_power(&self, _subject: &Subject) -> Result<(), Error> {
        Err(Error::failed(format!("{} cannot start a machine", self.name())))
    }

    /// The machines that fail a check or have maintenance ahead, by [`lifeboat_core::model::node::provider_key`].
    async fn statuses(&self) -> Result<BTreeMap<String, MachineStatus>, Error> {
        Ok(BTreeMap::new())
    }

    /// Tells the clock on which its times are stated. Without one, they are taken to be on Lifeboat's.
    fn latest_reply(&self) -> Option<DatedReply> {
        None
    }

    /// Work of its own, which runs while this replica leads.
    async fn run(&self) {}

    /// What it knows of its devices, for `lifeboat doctor`.
    fn inventory(&self) -> Option<device::Inventory> {
        None
    }
}

/// Whether a lifecycle action was still waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookAction {
    Waiting,
    Over,
}

#[async_trait]
pub trait Hooks: Send + Sync {
    /// The time that one heartbeat buys.
    async fn timeout(&self, hook: &Hook) -> Result<SignedDuration, Error>;

    /// How long heartbeats can hold a hook with this timeout.
    fn ceiling(&self, timeout: SignedDuration) -> SignedDuration;

    async fn heartbeat(&self, hook: &Hook) -> Result<HookAction, Error>;

    async fn complete(&self, hook: &Hook) -> Result<HookAction, Error>;

    /// One description for each instance id, in order.
    async fn instances(&self, ids: &[String], managed_tag: &str) -> Result<Vec<Instance>, Error>;
}
