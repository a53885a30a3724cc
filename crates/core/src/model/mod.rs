//! The data that the other folders decide on: views of Kubernetes's objects, and what Lifeboat stores in the cluster.
//!
//! A view holds only the fields that some rule reads. A stored type derives `Serialize`, and its format is public.
//!
//! It imports only `util`.

pub mod agent;
pub mod containers;
pub mod grace;
pub mod heartbeat;
pub mod labels;
pub mod marking;
pub mod marks;
pub mod news;
pub mod node;
pub mod notice;
pub mod pause;
pub mod pod;
pub mod pod_entry;
pub mod pod_notice;
pub mod provider_id;
pub mod reads;
pub mod reason;
pub mod receipts;
pub mod roll;
pub mod selector;
pub mod status;
pub mod turn;
pub mod workload;
pub mod workload_entry;
