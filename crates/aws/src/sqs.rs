//! The SQS source: continuous long polls and batched deletes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_config::{SdkConfig, timeout::TimeoutConfig};
use aws_sdk_sqs::{
    Client,
    types::{DeleteMessageBatchRequestEntry, MessageSystemAttributeName},
};
use futures::{
    FutureExt, StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use lifeboat_core::util::time::Timestamp;
use lifeboat_provider::{
    Disposition, Error, Inbox, Source,
    clock::DatedReply,
    message::{Message, Signal, Target, plausible},
};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use crate::{
    Ec2,
    clock::{CLOCK, ReadDates},
    decode::{self, Decoded},
    describe,
};

/// Enough that a burst of 50 notices is taken in one round trip.
const POLLERS: usize = 6;
const BATCH: usize = 10;
const LONG_POLL_SECONDS: u8 = 20;
/// This is set when a message is received, since roles made for NTH cannot change a message's visibility.
const VISIBILITY_SECONDS: i32 = 10;
/// Beyond this, messages wait in the queue rather than in memory.
const MOST_IN_HAND: usize = 1000;

#[derive(Clone)]
pub struct Queue {
    client: Client,
    url: Arc<str>,
    ec2: Ec2,
}

#[async_trait]
impl Source for Queue {
    fn name(&self) -> &'static str {
        decode::SOURCE
    }

    // A queue is named by its account and its name, since it can be reached under several host names.
    fn queue(&self) -> Option<String> {
        let mut path = self.url.trim_end_matches('/').rsplit('/');
        let (name, account) = (path.next()?, path.next()?);
        Some(format!("{account}/{name}"))
    }

    fn latest_reply(&self) -> Option<DatedReply> {
        CLOCK.latest()
    }

    async fn run(&self, inbox: Arc<dyn Inbox>) {
        let (done, mut to_delete) = mpsc::channel(MOST_IN_HAND);
        let room = Arc::new(Semaphore::new(MOST_IN_HAND));
        let pollers = join_all((0..POLLERS).map(|_| self.poll(&inbox, &room, &done)));
        let handles: BoxStream<String> = stream::poll_fn(move |context| to_delete.poll_recv(context)).boxed();
        let deleter =
            handles.ready_chunks(BATCH).for_each_concurrent(POLLERS, |batch| self.delete(batch, &*inbox)).boxed();
        tokio::join!(pollers, deleter);
    }
}

impl Queue {
    pub(crate) fn new(config: &SdkConfig, url: &str, ec2: Ec2) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(2))
            .operation_timeout(Duration::from_secs(u64::from(LONG_POLL_SECONDS) + 5));
        let config = aws_sdk_sqs::config::Builder::from(config).timeout_config(timeouts.build()).interceptor(ReadDates);
        Self { client: Client::from_conf(config.build()), url: url.into(), ec2 }
    }

    pub async fn send(&self, body: &str) -> Result<(), Error> {
        let sent = self.client.send_message().queue_url(&*self.url).message_body(body).send().await;
        sent.map(drop).map_err(|error| describe("sqs:SendMessage", &error))
    }

    async fn poll(&self, inbox: &Arc<dyn Inbox>, room: &Arc<Semaphore>, done: &mpsc::Sender<String>) {
        let mut in_hand = JoinSet::new();
        // The first poll is short, so that the queue's health and its clock are known at once.
        let mut wait = 0;
        loop {
            let received = self.receive(wait).await;
            inbox.polled(received.as_ref().map(drop).map_err(Clone::clone));
            wait = if received.is_ok() { LONG_POLL_SECONDS } else { 0 };
            let Ok(messages) = received else {
                tokio::time::sleep(Duration::from_secs(2)).await;
                continue;
            };
            for message in messages {
                let Ok(permit) = room.clone().acquire_owned().await else { return };
                let (queue, inbox, done) = (self.clone(), inbox.clone(), done.clone());
                in_hand.spawn(async move {
                    let sent = sent_at(&message).unwrap_or_else(|| CLOCK.now());
                    let disposition = queue.handle(message.body.unwrap_or_default(), sent, &*inbox).await;
                    if let (Disposition::Acknowledge, Some(handle)) = (disposition, message.receipt_handle) {
                        let _ = done.send(handle).await;
                    }
                    drop(permit);
                });
            }
            while in_hand.try_join_next().is_some() {}
        }
    }

    async fn receive(&self, wait_seconds: u8) -> Result<Vec<aws_sdk_sqs::types::Message>, Error> {
        let request = self.client.receive_message().queue_url(&*self.url).max_number_of_messages(BATCH as i32);
        let request = request.message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        match request.wait_time_seconds(wait_seconds.into()).visibility_timeout(VISIBILITY_SECONDS).send().await {
            Ok(output) => Ok(output.messages.unwrap_or_default()),
            Err(error) if error.as_service_error().is_some_and(|error| error.is_queue_does_not_exist()) => {
                Err(Error::failed(format!("the queue {} does not exist: check --sqs-queue-url", self.url)))
            }
            Err(error) => Err(describe("sqs:ReceiveMessage", &error)),
        }
    }

    async fn handle(&self, body: String, sent: Timestamp, inbox: &dyn Inbox) -> Disposition {
        let decoded = decode::decode_sent_at(body.as_bytes(), sent);
        drop(body);
        let message = match decoded {
            Ok(Decoded::Message(message)) => Ok(message),
            Ok(Decoded::Reservation { id, notice }) => match Box::pin(self.ec2.in_reservation(&id)).await {
                Ok(instances) => {
                    let signal = |(id, kind): (String, String)| {
                        Signal::new(Target::Machine(id), decode::for_instance_type(&notice, &kind))
                    };
                    Ok(Message::Signals(instances.into_iter().map(signal).collect()))
                }
                Err(error) => {
                    tracing::warn!(reservation = id, %error, "cannot list a reservation's instances; will try again");
                    return Disposition::Keep;
                }
            },
            Err(error) => Err(error),
        };
        inbox.deliver(message).await
    }

    // A message that cannot be deleted comes back, and is then known as a duplicate.
    async fn delete(&self, handles: Vec<String>, inbox: &dyn Inbox) {
        let entries = handles.into_iter().enumerate().filter_map(|(index, handle)| {
            DeleteMessageBatchRequestEntry::builder().id(index.to_string()).receipt_handle(handle).build().ok()
        });
        let request = self.client.delete_message_batch().queue_url(&*self.url).set_entries(Some(entries.collect()));
        match request.send().await {
            Ok(output) => {
                for failure in output.failed {
                    tracing::warn!(code = failure.code, "SQS did not delete a message");
                }
            }
            Err(error) => inbox.polled(Err(describe("sqs:DeleteMessage", &error))),
        }
    }
}

/// Unlike the time of its receipt, this stays the same when a message is delivered again.
fn sent_at(message: &aws_sdk_sqs::types::Message) -> Option<Timestamp> {
    let milliseconds = message.attributes()?.get(&MessageSystemAttributeName::SentTimestamp)?.parse().ok()?;
    plausible(Timestamp::from_millisecond(milliseconds).ok()?).ok()
}
