//! What Lifeboat has stored in the cluster, as the engine sees it: records, and the leader's notes.

use lifeboat_core::{
    model::{
        node::Machine, notice::Notice, pause::Author, receipts::Digest, roll::RollProgress, status::Status, turn::Turn,
    },
    policy::MaxUnavailable,
    util::time::{SignedDuration, Timestamp, secs},
};
use serde::{Deserialize, Serialize};

/// How long a drain waits for the other records of its command to be written, and their nodes marked.
pub const BATCH_PATIENCE: SignedDuration = secs(30);

/// A NodeDrain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordView {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Timestamp,
    pub node: String,
    /// `spec.machine`, which a person may leave out.
    pub machine: Option<Machine>,
    pub notices: Vec<Notice>,
    /// The notice that a person gave by writing the record.
    pub implied: Option<Notice>,
    pub dry_run: bool,
    /// Lifeboat made it, and may add to it.
    pub managed: bool,
    pub labelled_finished: bool,
    /// Set on a closed record, and from its creation on one that stands in for a deleted record.
    pub digest: Option<Digest>,
    /// The id and the number of the records that one command made together with this one.
    pub batch: Option<(String, usize)>,
    /// The limit that came with a manual drain, or why it cannot be read.
    pub max_unavailable: Option<Result<MaxUnavailable, String>>,
    /// Whether its node is not coming back, if the record says.
    pub retires: Option<bool>,
    /// It does not wait for a window.
    pub ignores_windows: bool,
    /// Who made it with a command.
    pub author: Option<Author>,
    /// Its fence holds even if the machine's witness reads it as on.
    pub overrules_witness: bool,
    pub status: Status,
}

/// A closed record, of which only the metadata is kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClosedRecord {
    pub name: String,
    pub uid: String,
    /// Lifeboat made it and knows its age, so it may remove it.
    pub removable: bool,
    pub digest: Digest,
    pub batch: Option<(String, usize)>,
    /// Its turn, while that goes on.
    pub turn: Option<Turn>,
}

/// What a leader has learnt that no record holds. It is kept on a Lease, for the next leader and for the commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    /// The nodes whose witness is distrusted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub distrusted: Vec<String>,
    /// Names the healthy nodes of which their witness gives no state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncovered: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub early_notices: Vec<EarlyNotice>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks_left_alone: Vec<HookLeftAlone>,
    /// Why the brake is on, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brake: Option<String>,
    /// The waits of planned work that need a person, each with what to do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stalls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rolls: Vec<Roll>,
    /// The first of the nodes that send no heartbeats and that nothing has proven off, and how many there are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub silent: Vec<SilentNode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_count: Option<usize>,
    /// The first of the pods whose evictions the guard holds so that they can finish their work, and how many there are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finishing: Vec<FinishingPod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finishing_count: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FinishingPod {
    pub until: Timestamp,
    /// As `namespace/name`.
    pub pod: String,
    pub node: String,
    /// The user who asked for its eviction.
    pub evicted_by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SilentNode {
    pub node: String,
    /// Its last heartbeat.
    pub since: Option<Timestamp>,
}

impl Notes {
    /// Adds what an earlier leader noted for its successors, and the leader of these notes never read.
    pub fn with_earlier(mut self, earlier: Self) -> Self {
        self.distrusted.extend(earlier.distrusted);
        self.distrusted.sort();
        self.distrusted.dedup();
        // Either list may be as long as a Lease allows.
        if self.early_notices.is_empty() {
            self.early_notices = earlier.early_notices;
        }
        self
    }
}

/// How far the drains of one command have got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Roll {
    /// The id in the `lifeboat.sh/batch` annotation of its records.
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<Author>,
    #[serde(flatten)]
    pub progress: RollProgress,
    /// The first few nodes that Lifeboat gave up on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub given_up_nodes: Vec<String>,
}

/// A notice for a machine whose Node may be about to register.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlyNotice {
    pub machine: String,
    pub notice: Notice,
    pub received: Timestamp,
    #[serde(default)]
    pub unless_it_migrates: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookLeftAlone {
    pub group: String,
    pub name: String,
    pub why: String,
}

impl RecordView {
    pub fn is_open(&self) -> bool {
        !self.labelled_finished && self.digest.is_none() && !self.status.is_final()
    }

    /// The boot that it concerns, if that has been settled.
    pub(crate) fn boot(&self) -> Option<&Machine> {
        self.machine.as_ref().or(self.status.machine.as_ref())
    }
}

impl ClosedRecord {
    pub fn new(name: String, uid: String, managed: bool, digest: Option<Digest>) -> Self {
        let removable = managed && digest.is_some();
        Self { name, uid, removable, digest: digest.unwrap_or_default(), ..Self::default() }
    }

    pub(crate) fn of(record: &RecordView, status: &Status, digest: Option<Digest>) -> Self {
        let (batch, turn) = (record.batch.clone(), status.turn.clone().filter(Turn::is_running));
        Self { batch, turn, ..Self::new(record.name.clone(), record.uid.clone(), record.managed, digest) }
    }
}
