//! A decoded queue message, and the parts of decoding that every source shares.

use lifeboat_core::{
    model::notice::{Cause, Hook, Notice},
    util::{text, time::Timestamp},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// SQS's own limit. Real notices are a few kilobytes.
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
/// A parsed value can take a hundred times the memory of its text. The largest real notices have about a thousand.
const MOST_VALUES: usize = 20_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Signals(Vec<Signal>),
    /// A machine is starting, and waits for this hook.
    Launch {
        hook: Hook,
        time: Timestamp,
        joins_cluster: bool,
    },
    /// Understood, and of no consequence.
    Ignored(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub target: Target,
    pub notice: Notice,
    /// The deadline if the machine turns out to be a spot machine.
    pub spot_deadline: Option<Timestamp>,
    /// The notice is void if the machine can be migrated live.
    pub unless_it_migrates: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// As `lifeboat_core::model::node::provider_key` gives it.
    Machine(String),
    Node(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Undecodable(String);

impl Undecodable {
    pub fn new(reason: impl std::fmt::Display) -> Self {
        Self(text::line(&reason.to_string(), 300))
    }
}

impl Signal {
    pub fn new(target: Target, notice: Notice) -> Self {
        Self { target, notice, spot_deadline: None, unless_it_migrates: false }
    }
}

/// Parses a body within the limits on its size and its number of values, and serde_json's limit of 128 levels.
pub fn parse(body: &[u8]) -> Result<Value, Undecodable> {
    if body.len() > MAX_MESSAGE_BYTES {
        return Err(Undecodable::new(format!("larger than {MAX_MESSAGE_BYTES} bytes")));
    }
    // Every value but the outermost follows one of these. Those inside strings only make the count more cautious.
    if body.iter().filter(|byte| b",[{".contains(byte)).count() > MOST_VALUES {
        return Err(Undecodable::new(format!("it holds more than {MOST_VALUES} values")));
    }
    serde_json::from_slice(body).map_err(|error| Undecodable::new(format!("not usable JSON: {error}")))
}

pub fn shaped<T: DeserializeOwned>(value: &Value, what: &str) -> Result<T, Undecodable> {
    T::deserialize(value).map_err(|error| Undecodable::new(format!("not a valid {what}: {error}")))
}

/// Reads a time that Kubernetes can store.
pub fn timestamp(text: &str) -> Result<Timestamp, Undecodable> {
    plausible(text.parse().map_err(|error| Undecodable::new(format!("bad time {text:?}: {error}")))?)
}

/// Reads a time that a notice can do without: a warning with a damaged time is still a warning.
pub fn optional_time(value: &Value) -> Option<Timestamp> {
    timestamp(value.as_str()?).ok()
}

pub fn plausible(time: Timestamp) -> Result<Timestamp, Undecodable> {
    const YEAR_3000: i64 = 32_503_680_000;
    let in_range = (0..YEAR_3000).contains(&time.as_second());
    in_range.then_some(time).ok_or_else(|| Undecodable::new(format!("implausible time {time}")))
}

/// Checks an identifier that is stored in a record as it is.
pub fn identifier(text: &str, limit: usize) -> Result<String, Undecodable> {
    let fits = !text.is_empty() && text.len() <= limit && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or_else(|| Undecodable::new(format!("bad identifier {text:?}")))
}

/// The body of the harmless test notice that `lifeboat doctor --drill` sends.
pub fn drill_body(id: &str, node: &str, time: Timestamp) -> String {
    json!({"lifeboatDrill": {"id": id, "node": node, "time": time}}).to_string()
}

pub fn drill(body: &Value, source: &str) -> Option<Result<Message, Undecodable>> {
    #[derive(serde::Deserialize)]
    struct Drill {
        id: String,
        node: String,
        time: String,
    }
    let decode = |Drill { id, node, time }| {
        let notice = Notice::new(&id, Cause::Manual, source, timestamp(&time)?, "a drill: nothing is drained");
        let notice = Notice { id: identifier(&id, 256)?, drill: true, ..notice };
        Ok(Message::Signals(vec![Signal::new(Target::Node(identifier(&node, 253)?), notice)]))
    };
    body.get("lifeboatDrill").map(|drill| shaped(drill, "drill").and_then(decode))
}
