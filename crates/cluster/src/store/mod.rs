//! What Lifeboat keeps in the cluster: the NodeDrain records, and the annotations on its Leases.
//!
//! It may import `config`, `kube` and `objects`.

pub mod leases;
pub(crate) mod policy;
pub mod records;
