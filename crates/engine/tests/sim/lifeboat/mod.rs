//! The real engine, and all that stands between it and the simulated world. Only this folder uses the product's types.

mod api;
mod check;
mod cloud;
mod driver;
mod objects;
mod reads;
mod records;
mod review;
mod trace;

pub use driver::Run;

/// What the API server stores for Lifeboat without reading it.
pub mod stored {
    pub use lifeboat_core::model::{marks::Marks, news::NodeNews, node::Taint, pod::GuardMark, pod_notice::PodNotice};
}
