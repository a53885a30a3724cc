//! Which notices there are, and which boot each is about.

mod agent;
mod aks;
mod ec2_status;
mod identity;
