//! What the judge finds, and what it lets pass.

use std::{collections::BTreeMap, fmt};

use crate::time::{Time, seconds};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    /// How often each excuse kept something from being a finding.
    pub excuses: BTreeMap<Excuse, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub subject: Subject,
    pub at: Time,
    pub text: String,
}

/// What a finding is about, by its index in the history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Cluster,
    Node(usize),
    Workload(usize),
    Pod(usize),
    Record(usize),
}

/// Each way to break an invariant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    RemovedWhileRunning,
    ForceWithoutProof,
    PowerCutWithoutCause,
    AcknowledgedUnstored,
    NeverAcknowledged,
    DrainNotFinished,
    WriteWithoutUid,
    WriteWithoutCause,
    BudgetOverridden,
    WithdrawnPastBudget,
    WorkCutShort,
    PodKeptWaiting,
    MarkLeft,
    CordonChanged,
    CancelledDrainRevived,
    GraceCut,
    ForeignHookTouched,
    HookCompletedEarly,
    HookHeldForNothing,
    EvictionHeldTooLong,
    LastReadyPodTaken,
    ReplacementNotAvailable,
    ReplicasOverriddenTogether,
    ActedDuringPause,
    BeganOutsideWindow,
    TooManyNodesOut,
    BeganBeforeRecovery,
    MoreDowntime,
    WorsePlacement,
    LessTimeToStop,
    MoreJobsLost,
    MorePodsMoved,
    MoreNodesBought,
    EntryMissing,
    EntryUntrue,
    CostUntrue,
    CostMissing,
    UnseenWithoutCause,
    WaitForWhatCannotCome,
    NobodyTold,
}

impl Rule {
    /// Its number in `docs/internals/reliability.md`.
    pub fn invariant(self) -> u8 {
        use Rule::*;
        match self {
            RemovedWhileRunning | ForceWithoutProof | PowerCutWithoutCause => 1,
            AcknowledgedUnstored | NeverAcknowledged => 2,
            DrainNotFinished => 3,
            WriteWithoutUid | WriteWithoutCause => 4,
            BudgetOverridden | WithdrawnPastBudget => 5,
            PodKeptWaiting => 6,
            MarkLeft | CordonChanged | CancelledDrainRevived => 7,
            GraceCut | ForeignHookTouched | HookCompletedEarly | HookHeldForNothing | EvictionHeldTooLong => 8,
            LastReadyPodTaken | ReplacementNotAvailable | ReplicasOverriddenTogether | WorkCutShort => 8,
            ActedDuringPause | BeganOutsideWindow | TooManyNodesOut | BeganBeforeRecovery => 8,
            MoreDowntime | WorsePlacement | LessTimeToStop | MoreJobsLost | MorePodsMoved | MoreNodesBought => 8,
            EntryMissing | EntryUntrue | CostUntrue | CostMissing | UnseenWithoutCause => 9,
            WaitForWhatCannotCome | NobodyTold => 10,
        }
    }
}

/// Every reason for which the judge lets a breach of a rule pass. A fault of Lifeboat's never belongs here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// Lifeboat was late only by the time in which it had no leader, or in which a request or a watch that concerns
    /// this very node or pod was slow or failed.
    Hindered,
    /// It acted on something that had just ceased to be true, and the news cannot have reached it yet.
    NewsHadNotArrived,
    /// The machine was proven off, had been started again, and had not sent a heartbeat yet.
    MachineWasBooting,
    /// The machine was off or asleep at some time after the message was sent, so what it warned of was over.
    MachineHadAlreadyGone,
    /// The cloud that sent the notice also said that the machine was off or unknown, while the node sent heartbeats.
    CloudContradictedItself,
    /// At least three nodes were silent at once, so the brake held the hook in case the network was at fault.
    BrakeHeldTheHook,
    /// A person paused the drain or deleted its record, so its pods stayed. A deleted record's hook runs out by itself.
    DrainWasPausedOrCancelled,
    /// The record admits that Lifeboat did not see a pod's end, and it could not have.
    EndWasNotVisible,
    /// The time or the grace was given up so that the pod would have stopped by a stated deadline.
    MarginBeforeDeadline,
    /// The pod was moved for a notice, and the machine was not taken within the run after all.
    NoticeDidNotComeTrue,
    /// The pod was kept for its replacement when its machine went, of which no deadline had warned.
    MachineWentUnannounced,
    /// Kubernetes had given the node up, or its machine hibernated, so the pod was replaced to end an outage.
    NodeWasUnreachable,
    /// The drain was paused, cancelled or withdrawn, so a replacement that had been started was stopped again.
    ReplacementWasCalledOff,
    /// A person asked for the node to be drained or repaired, and the twin did not get that done. Or the pod asked to finish
    /// first, and its node failed meanwhile.
    PersonAskedForIt,
    /// The scheduler put the pod on a node that had trouble only later, and the twin's pod happened to be elsewhere.
    LandedOnNodeThatWentLater,
    /// The cluster or the quota was full, and another workload got the room that this one got in the twin.
    RoomWentToAnotherWorkload,
    /// The cluster was full but for a node with a notice, which Lifeboat had cordoned and the twin still used.
    OnlyRoomWasOnDrainedNode,
}

impl Verdict {
    pub(crate) fn find(&mut self, rule: Rule, subject: Subject, at: Time, text: String) {
        self.findings.push(Finding { rule, subject, at, text });
    }

    pub(crate) fn excuse(&mut self, excuse: Excuse) {
        *self.excuses.entry(excuse).or_default() += 1;
    }

    pub(crate) fn excuse_if(&mut self, excuse: Option<Excuse>) {
        if let Some(excuse) = excuse {
            self.excuse(excuse);
        }
    }

    /// Counts the excuse if there is one, and otherwise makes a finding.
    pub(crate) fn find_unless(&mut self, excuse: Option<Excuse>, rule: Rule, subject: Subject, at: Time, text: String) {
        match excuse {
            Some(excuse) => self.excuse(excuse),
            None => self.find(rule, subject, at, text),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.findings.extend(other.findings);
        for (excuse, count) in other.excuses {
            *self.excuses.entry(excuse).or_default() += count;
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invariant {}, {:?}, at {}: {}", self.rule.invariant(), self.rule, seconds(self.at), self.text)
    }
}

/// One line for each finding.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))
    }
}
