//! What a kubelet reports of one container.

use lifeboat_core::{model::containers::ContainerEnd, util::time::Timestamp};
use serde::{Deserialize, de::IgnoredAny};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    container_id: Option<IgnoredAny>,
    pub state: ContainerState,
    last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<ContainerStateDetails>,
    pub running: Option<ContainerStateDetails>,
    terminated: Option<ContainerStateDetails>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStateDetails {
    #[serde(deserialize_with = "super::lenient_time")]
    pub started_at: Option<Timestamp>,
    #[serde(deserialize_with = "super::lenient_time")]
    finished_at: Option<Timestamp>,
    exit_code: i32,
    pub reason: String,
}

pub enum ContainerOutcome {
    Ended(ContainerEnd),
    NeverStarted,
    /// It runs, or nobody saw it end.
    Unknown,
}

impl ContainerStatus {
    pub fn has_run(&self) -> bool {
        self.container_id.is_some()
    }

    /// How the container has ended, supposing that it is never started again.
    pub fn outcome(&self) -> ContainerOutcome {
        let ends = || [&self.state, &self.last_state].into_iter().filter_map(|states| states.terminated.as_ref());
        // A container that was waiting to be restarted has its end in the last state.
        let last_run = ends().find(|end| !end.is_a_placeholder());
        let is_lost = self.last_state.terminated.as_ref().is_some_and(ContainerStateDetails::is_a_placeholder);
        match last_run {
            _ if self.state.running.is_some() => ContainerOutcome::Unknown,
            // The runtime found it dead after a reboot, and made up the code 255.
            Some(end) if end.reason == "Unknown" => ContainerOutcome::Unknown,
            Some(end) => {
                ContainerOutcome::Ended(ContainerEnd::new(&self.name, end.exit_code, &end.reason, end.finished_at))
            }
            None if is_lost || self.has_run() => ContainerOutcome::Unknown,
            None => ContainerOutcome::NeverStarted,
        }
    }
}

impl ContainerStateDetails {
    /// The kubelet writes this, with the code 137, for a container that the runtime does not have.
    fn is_a_placeholder(&self) -> bool {
        self.reason == "ContainerStatusUnknown"
    }
}
