//! What a pod is told of its node's departure.

use super::notice::Cause;
use crate::util::time::{Timestamp, to_second};

/// The values of a pod's annotations `lifeboat.sh/cause` and `lifeboat.sh/deadline`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNotice {
    pub cause: String,
    pub deadline: Option<String>,
}

impl PodNotice {
    pub fn new(cause: Cause, deadline: Option<Timestamp>) -> Self {
        Self { cause: cause.to_string(), deadline: deadline.map(to_second) }
    }

    /// For the pod's Event.
    pub fn describe(&self, node: &str) -> String {
        let Self { cause, deadline } = self;
        match deadline {
            Some(at) => format!("this pod has to leave node {node} by {at}. The cause is {cause}"),
            None if *cause == Cause::Rebalance.to_string() => {
                format!(
                    "the cloud may take node {node} soon, and this pod would have to leave it. The cause is {cause}"
                )
            }
            None => format!("this pod will have to leave node {node}, and no deadline is stated. The cause is {cause}"),
        }
    }
}
