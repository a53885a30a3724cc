//! How other tasks reach the engine.

use async_trait::async_trait;
use lifeboat_engine::{Input, Notes, Review, ReviewStep};
use lifeboat_provider::{
    Disposition, Error, Inbox,
    message::{Message, Undecodable},
};
use tokio::sync::{mpsc, oneshot};

use crate::telemetry::Telemetry;

pub enum DriverCommand {
    Input(Input),
    Deliver(&'static str, Box<Result<Message, Undecodable>>, oneshot::Sender<Disposition>),
    Review(Box<Review>, oneshot::Sender<(Box<Review>, ReviewStep)>),
    Lead(Notes),
    /// Answered once status and Events are written.
    Leave(oneshot::Sender<()>),
    StandBy,
}

#[derive(Clone)]
pub struct Handle {
    pub commands: mpsc::Sender<DriverCommand>,
}

/// Where one source delivers.
pub struct SourceInbox {
    pub name: &'static str,
    pub engine: Handle,
    pub telemetry: Telemetry,
}

impl Handle {
    /// Waits while the engine is behind, which bounds the memory that a flood of changes can take.
    pub async fn send(&self, command: DriverCommand) {
        let _ = self.commands.send(command).await;
    }

    pub async fn tell(&self, input: Input) {
        self.send(DriverCommand::Input(input)).await;
    }
}

#[async_trait]
impl Inbox for SourceInbox {
    async fn deliver(&self, message: Result<Message, Undecodable>) -> Disposition {
        let (settle, settled) = oneshot::channel();
        self.engine.send(DriverCommand::Deliver(self.name, Box::new(message), settle)).await;
        settled.await.unwrap_or(Disposition::Keep)
    }

    fn polled(&self, result: Result<(), Error>) {
        self.telemetry.metrics.polled(self.name, result.is_ok());
        self.telemetry.health.provider(self.name, result);
    }
}
