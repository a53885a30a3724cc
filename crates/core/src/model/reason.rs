//! Why a pod waits, or why it ended as it did. A record stores the sentence for people, and the [`Code`] for programs.

use std::fmt;

use super::containers::ContainerEnd;
use crate::util::time::{Timestamp, to_second};

/// The names of the variants are the codes. They are public, so they never change.
#[derive(Clone, Debug, PartialEq, strum::EnumDiscriminants)]
#[strum_discriminants(name(Code), derive(strum::Display, strum::EnumString, strum::VariantNames))]
pub enum Reason {
    HeldByBudget { by: String, until: Option<Timestamp> },
    HeldByAnnotation { by: String, until: Option<Timestamp> },
    HeldByAdmission { by: String, until: Option<Timestamp> },
    HeldByFinalizer { names: String },
    AwaitingReplacement { waits_for: Option<String> },
    AwaitingBalancers { until: Timestamp },
    NowhereElseToRun { until: Timestamp },
    AwaitingWaking,
    MayFinish { until: Timestamp },
    Withdrawn { until: Timestamp },
    AfterOtherPods,
    LastReadyReplica,
    Paused,
    ReadFailed { what: &'static str },
    Retrying { error: String },
    NodeSilent,
    NoProof { and: &'static str },
    KubeletSilent,
    NotRemoved { grace_ended: Timestamp },
    ToleratesCordon,
    KeepsComingBack,
    LeftToCollector,
    WentWithMachine { removed: &'static str },
    EndNotReported { removed: &'static str },
    EndedByItself,
    NeverStarted,
    NotRunning,
    NonZeroExit(ContainerEnd),
    OutOfMemory(ContainerEnd),
    StoppedByShutdown,
    ShutdownGraceUsedUp,
    LeftUnseen,
    EndNotSeen,
    GraceCut { given: i64, wanted: i64 },
    GraceUsedUp { given: i64 },
    Overridden { by: String },
    NotReplaced,
    StillStopping,
    Stayed,
    RequestNotSeen,
}

impl Code {
    /// The pod cannot move until something outside Lifeboat changes.
    pub(crate) fn blocks(self) -> bool {
        matches!(
            self,
            Self::HeldByBudget
                | Self::HeldByAnnotation
                | Self::HeldByAdmission
                | Self::HeldByFinalizer
                | Self::AwaitingReplacement
                | Self::LastReadyReplica
                | Self::ReadFailed
                | Self::Retrying
                | Self::NodeSilent
                | Self::NotRemoved
                | Self::ToleratesCordon
                | Self::KeepsComingBack
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HeldByBudget { by, until }
            | Self::HeldByAnnotation { by, until }
            | Self::HeldByAdmission { by, until } => {
                write!(f, "held by {by}")?;
                until.map_or(Ok(()), |at| write!(f, " until {}", to_second(at)))
            }
            Self::HeldByFinalizer { names } => write!(f, "held by finalizer {names}"),
            Self::AwaitingReplacement { waits_for } => {
                f.write_str("serving until its replacement is Ready")?;
                waits_for.as_ref().map_or(Ok(()), |what| write!(f, "; {what}"))
            }
            Self::AwaitingBalancers { until } => {
                write!(
                    f,
                    "serving until {}, so that load balancers can begin to use its replacement",
                    to_second(*until)
                )
            }
            Self::NowhereElseToRun { until } => {
                write!(f, "serving until {}, since its workload can run on no other node", to_second(*until))
            }
            Self::AwaitingWaking => {
                f.write_str("its machine only hibernates, so it stays, and goes on when that wakes")
            }
            Self::MayFinish { until } => write!(f, "left until {} to finish its work", to_second(*until)),
            Self::Withdrawn { until } => {
                write!(f, "marked as not Ready, so that its Services stop sending to it by {}", to_second(*until))
            }
            Self::AfterOtherPods => f.write_str("goes after the other pods"),
            Self::LastReadyReplica => f.write_str("it stays until another pod of its workload is Ready elsewhere"),
            Self::Paused => f.write_str("held by a pause"),
            Self::ReadFailed { what } => write!(f, "{what} could not be read; trying again"),
            Self::Retrying { error } => write!(f, "retrying: {error}"),
            Self::NodeSilent => f.write_str("its node is silent, and nothing proves it off"),
            Self::NoProof { and } => write!(f, "no proof that the machine is off, and {and}"),
            Self::KubeletSilent => f.write_str("asked to stop, but its kubelet is silent and there is no proof"),
            Self::NotRemoved { grace_ended } => {
                write!(f, "its grace ended at {}, and its kubelet has not removed it", to_second(*grace_ended))
            }
            Self::ToleratesCordon => {
                f.write_str("it tolerates the cordon, so its replacement was placed on this node again")
            }
            Self::KeepsComingBack => {
                f.write_str("its workload keeps placing pods on this node; evicting them at a slower pace")
            }
            Self::LeftToCollector => f.write_str("it has ended, and Kubernetes is about to remove it"),
            Self::WentWithMachine { removed } => write!(f, "still there when the machine went; {removed}"),
            Self::EndedByItself => f.write_str("it ended by itself"),
            Self::EndNotReported { removed } => write!(
                f,
                "its end was not seen: it had stopped without its kubelet saying so, or was still there when the \
                 machine went; {removed}"
            ),
            Self::NeverStarted => f.write_str("none of its containers had started"),
            Self::NotRunning => f.write_str("it was not running when it was asked to stop"),
            Self::NonZeroExit(container) | Self::OutOfMemory(container) => container.fmt(f),
            Self::StoppedByShutdown => f.write_str("the kubelet stopped it, because the node was shutting down"),
            Self::ShutdownGraceUsedUp => {
                f.write_str("killed when the kubelet's shutdownGracePeriod ran out, as the node was shutting down")
            }
            Self::LeftUnseen => f.write_str("it left while no leader was watching"),
            Self::EndNotSeen => f.write_str("it was removed with no report of how its containers ended"),
            Self::RequestNotSeen => {
                f.write_str("Lifeboat did not see when it was told to stop, so the time that it got is not known")
            }
            Self::GraceCut { given, wanted } => {
                write!(f, "needs more than the {given} s it can get (it asks for {wanted} s)")
            }
            Self::GraceUsedUp { given } => write!(f, "killed after its full {given} s of grace"),
            Self::Overridden { by } => write!(f, "held by {by} until the machine was about to go, and then deleted"),
            Self::NotReplaced => f.write_str("no replacement was seen Ready on another node before it left"),
            Self::StillStopping => f.write_str("it was still stopping when the drain ended"),
            Self::Stayed => f.write_str("it stayed on the node"),
        }
    }
}
