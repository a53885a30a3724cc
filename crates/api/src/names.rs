//! Labels, annotations and object names. Released clusters hold these, so they never change.

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "lifeboat";
/// Deployment label: it runs the controller, whatever it is called.
pub const CONTROLLER: &str = "lifeboat.sh/controller";
/// Label of the agents' DaemonSet and of its pods.
pub const AGENT: &str = "lifeboat.sh/agent";

/// Record label: the record is closed, and only its metadata is cached.
pub const FINISHED: &str = "lifeboat.sh/finished";
/// Record annotation: JSON with what must be remembered of a closed record.
pub const DIGEST: &str = "lifeboat.sh/digest";
/// Record annotation, `ID/N`: one command made N records, and none of their nodes is drained until all are cordoned.
pub const BATCH: &str = "lifeboat.sh/batch";
/// Record annotation: the drain takes turns under this limit, a number of nodes or a percentage.
pub const MAX_UNAVAILABLE: &str = "lifeboat.sh/max-unavailable";
/// Record annotation: `true` if the node is not coming back, so that its turn does not wait for it.
pub const RETIRE: &str = "lifeboat.sh/retire";
/// Record annotation: `true` if the drain does not wait for a window.
pub const NOW: &str = "lifeboat.sh/now";
/// Record annotations: who made it with a command, and why.
pub const REQUESTED_BY: &str = "lifeboat.sh/requested-by";
pub const REASON: &str = "lifeboat.sh/reason";
/// Record annotation: its fence holds even if the machine's witness reads it as on.
pub const OVERRULES_WITNESS: &str = "lifeboat.sh/overrules-witness";
/// Annotation of a closed record: JSON with its turn, for as long as that goes on.
pub const TURN: &str = "lifeboat.sh/turn";

/// Node annotation: JSON that says which marks are Lifeboat's.
pub const MARKS: &str = "lifeboat.sh/marks";
/// Node annotation: its pods may have the two annotations that follow. Its value is JSON.
pub const PODS_TOLD: &str = "lifeboat.sh/pods-told";
/// Pod annotations: why its node is going, and by when.
pub const CAUSE: &str = "lifeboat.sh/cause";
pub const DEADLINE: &str = "lifeboat.sh/deadline";
/// The reason on each Node condition that Lifeboat has set.
pub const CONDITION_REASON: &str = "LifeboatDrain";
/// The reason on the condition `Ready` of a pod that Lifeboat has withdrawn from its Services.
pub const WITHDRAWN_REASON: &str = "WithdrawnByLifeboat";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Pod label, and annotation with JSON that says how to hand the pod back.
pub const DETACHED: &str = "lifeboat.sh/detached";
/// Pod label, and annotation with JSON that says since when the guard holds the pod's eviction, and for whom.
pub const GUARDED: &str = "lifeboat.sh/guarded";
/// Pod label of a placeholder, and its annotation with the name of the node whose pod it keeps room for.
pub const PLACEHOLDER: &str = "lifeboat.sh/placeholder";
/// The resource that owns a detached pod.
pub const HOLDER_KIND: &str = "PodHolder";
/// Pod annotations that users set.
pub const REPLACE_FIRST: &str = "lifeboat.sh/replace-first";
pub const MOVE_WITHOUT_PROOF: &str = "lifeboat.sh/move-without-proof";
pub const MAX_GRACE: &str = "lifeboat.sh/max-grace";
pub const ORDER: &str = "lifeboat.sh/order";
pub const FINISH_FIRST: &str = "lifeboat.sh/finish-first";
pub const POD_SETTINGS: [&str; 5] = [REPLACE_FIRST, MOVE_WITHOUT_PROOF, MAX_GRACE, ORDER, FINISH_FIRST];
/// Annotation of a pod or of its workload, with the kinds of risk that `check` is not to fail on.
pub const ACCEPT: &str = "lifeboat.sh/accept";

pub const LEASE: &str = "lifeboat";
pub const DRY_RUN_LEASE: &str = "lifeboat-dry-run";
/// Added to a Lease's name for the one that a standby announces itself on.
pub const STANDBY_SUFFIX: &str = "-standby";
/// Lease annotation: JSON with the holder's node and the health of its providers.
pub const REPORT: &str = "lifeboat.sh/report";
/// Added to a Lease's name for the one that holds what a leader has learnt and no record holds, and its annotation with
/// that as JSON.
pub const NOTES_SUFFIX: &str = "-notes";
pub const NOTES: &str = "lifeboat.sh/notes";
/// The Lease that exists during a pause, beside the leader's, and its annotation with the pause as JSON.
pub const PAUSE_LEASE: &str = "lifeboat-pause";
pub const PAUSE: &str = "lifeboat.sh/pause";
/// Added to a Lease's name for the one that holds what the leader knows of BMCs, and its two annotations with JSON: which
/// system each Node is bound to, and what each BMC last said.
pub const MACHINES_SUFFIX: &str = "-machines";
pub const BINDINGS: &str = "lifeboat.sh/bindings";
pub const DEVICES: &str = "lifeboat.sh/devices";
/// Added to a Lease's name for the one on which the leader publishes its policy file, and that annotation, in Base64.
pub const POLICY_SUFFIX: &str = "-policy";
pub const POLICY: &str = "lifeboat.sh/policy";
