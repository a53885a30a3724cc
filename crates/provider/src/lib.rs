//! What Lifeboat needs from a cloud or a fence device: a [`Source`] of notices, [`Power`] and lifecycle [`Hooks`].
//!
//! Providers supply facts and decide nothing. Every call must end by itself within a few seconds.

pub mod message;

use std::sync::Arc;

use async_trait::async_trait;
use lifeboat_core::{
    notice::Hook,
    proof::{PowerReport, Witness},
    text,
    time::SignedDuration,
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
}

#[async_trait]
pub trait Power: Send + Sync {
    fn name(&self) -> &'static str;

    fn witness(&self) -> Witness;

    /// Machines of one batch are read in one call, and fail together. `None` if the machine is not this provider's.
    fn batch(&self, subject: &Subject) -> Option<String>;

    /// One report for each subject, in order.
    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error>;

    /// Asks for the power to be cut. Only a later reading proves that it was.
    async fn turn_off(&self, subject: &Subject) -> Result<(), Error>;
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

    /// The time assumed when the timeout cannot be read.
    fn assumed_timeout(&self) -> SignedDuration;

    /// How long heartbeats can hold a hook with this timeout.
    fn ceiling(&self, timeout: SignedDuration) -> SignedDuration;

    async fn heartbeat(&self, hook: &Hook) -> Result<HookAction, Error>;

    async fn complete(&self, hook: &Hook) -> Result<HookAction, Error>;

    /// Whether the hook's machine carries the tag that makes it this cluster's.
    async fn is_tagged(&self, hook: &Hook, tag: &str) -> Result<bool, Error>;
}
