//! The parts of a leader. A reply or a wake-up goes to the part that asked for it.

/// Parts that are due at the same moment run in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Node(String),
    /// One notice on its way from a message to a record.
    Job(u64),
    Withdrawals,
    Power,
    Reads,
    Instances,
    Turns,
    Guard,
    GuardRecords,
    Costs,
    Retention,
    WitnessChecks,
    Strays,
    Ec2Status,
    Bindings,
    FleetReview,
    Notes,
    Events,
}
