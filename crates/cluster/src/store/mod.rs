//! What Lifeboat keeps in the cluster: the NodeDrain records, the agents' reports, and the annotations on its Leases.
//!
//! It may import `config`, `kube` and `objects`.

pub mod agent_reports;
pub mod leases;
pub(crate) mod policy;
pub mod records;
