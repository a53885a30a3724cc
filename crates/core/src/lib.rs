//! Everything that Lifeboat decides, with no I/O and no clock.
//!
//! The folders are listed in the order in which to read them. Each imports only those above it, and a test holds that.
//!
//! | Folder | Answers |
//! |---|---|
//! | [`util`] | How are text and time handled safely? |
//! | [`model`] | What is known of nodes, pods and workloads, and what does a record store? |
//! | [`policy`] | What has the operator asked for? |
//! | [`proof`] | Is this machine off? |
//! | [`hook`] | Whose is this lifecycle hook, and how long is it held? |
//! | [`detect`] | Which notices are there, and which boot is each about? |
//! | [`schedule`] | May planned work begin, and which nodes stay? |
//! | [`replace`] | Can this pod be replaced before it leaves, and is its replacement done? |
//! | [`withdraw`] | Is this pod taken out of its Services before it is evicted? |
//! | [`plan`] | What should happen to this node and its pods now? |
//! | [`guard`] | Should someone else's eviction wait? |
//! | [`ledger`] | What happened to each pod? |
//! | [`predict`] | What would a drain break? |

pub mod detect;
pub mod guard;
pub mod hook;
pub mod ledger;
pub mod model;
pub mod plan;
pub mod policy;
pub mod predict;
pub mod proof;
pub mod replace;
pub mod schedule;
pub mod util;
pub mod withdraw;
