//! The rules that belong to what is known of a node.

mod heartbeats;
mod marking;
mod notices;
