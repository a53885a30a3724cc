//! An SQS queue that stays fast when it is deep, which moto's does not.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::api::{items, text};

#[derive(Default)]
pub struct Queue {
    messages: Mutex<Messages>,
    arrived: Notify,
}

#[derive(Default)]
struct Messages {
    visible: VecDeque<String>,
    /// By receipt handle, with when each becomes visible again.
    hidden: HashMap<String, (Instant, String)>,
    receipts: u64,
    /// When each body was first deleted.
    deleted: HashMap<String, Timestamp>,
}

impl Queue {
    pub fn send(&self, body: &str) {
        self.messages.lock().visible.push_back(body.to_owned());
        self.arrived.notify_waiters();
    }

    pub fn depth(&self) -> usize {
        let messages = self.messages.lock();
        messages.visible.len() + messages.hidden.len()
    }

    pub fn deleted_at(&self, body: &str) -> Option<Timestamp> {
        self.messages.lock().deleted.get(body).copied()
    }

    pub fn purge(&self) {
        *self.messages.lock() = Messages::default();
    }

    /// The server drops this future when its client goes, so an abandoned long poll takes no message.
    pub async fn answer(&self, action: &str, request: &Value) -> Value {
        match action {
            "ReceiveMessage" => {
                let end = Instant::now() + Duration::from_secs(request["WaitTimeSeconds"].as_u64().unwrap_or(0));
                loop {
                    let arrived = self.arrived.notified();
                    let taken = self.take(request);
                    if !taken.is_empty() || Instant::now() >= end {
                        return json!({"Messages": taken});
                    }
                    let _ = tokio::time::timeout(Duration::from_millis(250), arrived).await;
                }
            }
            "SendMessage" => {
                self.send(text(&request["MessageBody"]));
                json!({"MessageId": "sent"})
            }
            _ => {
                let entries = items(&request["Entries"]);
                for entry in entries.iter().chain([request]) {
                    let mut messages = self.messages.lock();
                    if let Some((_, body)) = messages.hidden.remove(text(&entry["ReceiptHandle"])) {
                        messages.deleted.entry(body).or_insert_with(Timestamp::now);
                    }
                }
                json!({"Successful": entries.iter().map(|entry| json!({"Id": entry["Id"]})).collect::<Vec<_>>(), "Failed": []})
            }
        }
    }

    fn take(&self, request: &Value) -> Vec<Value> {
        let (Messages { visible, hidden, receipts, .. }, now) = (&mut *self.messages.lock(), Instant::now());
        visible.extend(hidden.extract_if(|_, (until, _)| *until <= now).map(|(_, (_, body))| body));
        let count = visible.len().min(request["MaxNumberOfMessages"].as_u64().unwrap_or(1) as usize);
        let until = now + Duration::from_secs(request["VisibilityTimeout"].as_u64().unwrap_or(30));
        let hand_out = |body: String| {
            *receipts += 1;
            let (handle, digest) = (receipts.to_string(), format!("{:x}", md5::compute(&body)));
            let message = json!({"MessageId": handle, "ReceiptHandle": handle, "MD5OfBody": digest, "Body": body});
            hidden.insert(handle, (until, body));
            message
        };
        visible.drain(..count).map(hand_out).collect()
    }
}
