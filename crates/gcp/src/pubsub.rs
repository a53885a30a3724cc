//! The Pub/Sub source: a streaming pull, and a probe for the failures that the client keeps to itself.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use async_trait::async_trait;
use google_cloud_gax::error::rpc::Code;
use google_cloud_pubsub::{
    client::{Publisher, Subscriber},
    model::Message,
};
use lifeboat_core::util::time::Timestamp;
use lifeboat_provider::{Disposition, Error, Inbox, Source, clock::DatedReply};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    clock::{self, CLOCK},
    credentials::credentials_for,
    decode,
    probe::Probe,
};

/// The shortest that Pub/Sub allows.
const LEASE: Duration = Duration::from_secs(10);
/// Beyond this, messages wait in the subscription rather than in memory.
const MOST_BYTES_IN_HAND: i64 = 16 * 1024 * 1024;
const PAUSE: Duration = Duration::from_secs(2);

pub struct Subscription {
    client: Subscriber,
    name: String,
    probe: Probe,
}

// The client ignores PUBSUB_EMULATOR_HOST, so the caller passes it in.
fn url_of(emulator: Option<&str>) -> String {
    emulator.map_or("https://pubsub.googleapis.com".to_owned(), |address| format!("http://{address}"))
}

#[async_trait]
impl Source for Subscription {
    fn name(&self) -> &'static str {
        decode::SOURCE
    }

    fn queue(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn latest_reply(&self) -> Option<DatedReply> {
        CLOCK.latest()
    }

    async fn run(&self, inbox: Arc<dyn Inbox>) {
        // The stream's messages come with no date, and the first of them may be waiting already.
        let _ = timeout(clock::TIMEOUT, self.probe.ask(&self.name)).await;
        let mut in_hand = JoinSet::new();
        loop {
            let error = tokio::select! {
                error = self.pull(&inbox, &mut in_hand) => error,
                error = self.probe(&*inbox) => error,
            };
            inbox.polled(Err(error));
            sleep(PAUSE).await;
        }
    }
}

impl Subscription {
    pub async fn new(name: &str, emulator: Option<&str>) -> anyhow::Result<Self> {
        ensure!(
            is_full_name(name, "subscriptions"),
            "--pubsub-subscription {name:?} is not of the form projects/PROJECT/subscriptions/NAME"
        );
        let url = url_of(emulator);
        let credentials = credentials_for(&url)?;
        let client = Subscriber::builder().with_endpoint(&url).with_credentials(credentials.clone()).build().await?;
        Ok(Self { client, name: name.to_owned(), probe: Probe::new(&url, credentials)? })
    }

    async fn pull(&self, inbox: &Arc<dyn Inbox>, in_hand: &mut JoinSet<()>) -> Error {
        let subscribe = self.client.subscribe(&self.name).set_max_outstanding_bytes(MOST_BYTES_IN_HAND);
        let mut stream = subscribe.set_max_lease_extension(LEASE).build();
        loop {
            let (message, handler) = match stream.next().await {
                Some(Ok(delivery)) => delivery,
                Some(Err(error)) => return self.describe(&error),
                None => return Error::failed("Pub/Sub ended the stream"),
            };
            let inbox = inbox.clone();
            in_hand.spawn(async move {
                let published = message.publish_time.and_then(|time| Timestamp::from_second(time.seconds()).ok());
                let decoded = decode::decode_sent_at(&message.data, published.unwrap_or_else(|| CLOCK.now()));
                match inbox.deliver(decoded).await {
                    Disposition::Acknowledge => handler.ack(),
                    Disposition::Keep => {
                        // A rejected message comes straight back.
                        sleep(PAUSE).await;
                        handler.nack();
                    }
                }
            });
            while in_hand.try_join_next().is_some() {}
        }
    }

    /// Reports health while the stream has not failed and Pub/Sub answers.
    async fn probe(&self, inbox: &dyn Inbox) -> Error {
        loop {
            sleep(PAUSE).await;
            match self.probe.ask(&self.name).await {
                Ok(()) => inbox.polled(Ok(())),
                Err(error) => return error,
            }
            sleep(PAUSE * 4).await;
        }
    }

    fn describe(&self, error: &google_cloud_pubsub::Error) -> Error {
        match error.status().map(|status| status.code) {
            Some(Code::NotFound) => {
                Error::failed(format!("the subscription {} does not exist: check --pubsub-subscription", self.name))
            }
            Some(Code::PermissionDenied) => {
                Error::Denied(format!("Google refused the pull: grant roles/pubsub.subscriber on {}", self.name))
            }
            _ => Error::from_chain(error),
        }
    }
}

pub async fn publish(topic: &str, emulator: Option<&str>, body: &str) -> anyhow::Result<()> {
    ensure!(is_full_name(topic, "topics"), "--pubsub-topic {topic:?} is not of the form projects/PROJECT/topics/NAME");
    let url = url_of(emulator);
    let publisher =
        Publisher::builder(topic).with_credentials(credentials_for(&url)?).with_endpoint(url).build().await?;
    timeout(LEASE, publisher.publish(Message::new().set_data(body.to_owned()))).await??;
    Ok(())
}

fn is_full_name(name: &str, collection: &str) -> bool {
    let parts: Vec<_> = name.split('/').collect();
    matches!(parts[..], ["projects", project, kind, id] if kind == collection && !project.is_empty() && !id.is_empty())
}
