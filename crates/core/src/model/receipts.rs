//! A compact memory of which notices a record has dealt with, so that redelivery revives nothing.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{
    notice::{Cause, Notice, Origin, StaysCancelled},
    roll::RollStage,
    status::Status,
};
use crate::util::{is_false, time::Timestamp};

/// The revision of a signal that was still on the Node when its record closed. It covers every later sighting.
const STANDING: i64 = i64::MAX;

/// In milliseconds, how far apart the agent and the cloud's other channels may put the time of one event.
const SAME_EVENT_WITHIN: i64 = 10_000;

/// What is remembered of a closed record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Digest {
    pub node: String,
    pub receipts: String,
    pub finished_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_false")]
    pub dry_run: bool,
    /// How its drain ended, unless the node was drained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<RollStage>,
}

impl Digest {
    pub fn new(node: &str, receipts: String, status: &Status, dry_run: bool, now: Timestamp) -> Self {
        Self {
            node: node.to_owned(),
            receipts,
            finished_at: status.finished_at.unwrap_or(now),
            repaired_at: status.repaired_at,
            dry_run,
            stage: Some(RollStage::of(status))
                .filter(|stage| matches!(stage, RollStage::GivenUp | RollStage::Cancelled)),
        }
    }
}

/// Space-separated `hash of the id:revision` pairs. A revision is the notice's time in milliseconds.
pub fn of<'a>(notices: impl IntoIterator<Item = &'a Notice>) -> String {
    let receipt = |notice: &Notice| {
        // A signal on the Node has no time of its own: until it is withdrawn, every sighting is the same one.
        let standing = notice.origin().stays_cancelled() == StaysCancelled::WhileItStands && !notice.withdrawn;
        let revision = if standing { STANDING } else { notice.source_time().as_millisecond() };
        hashes(notice).map(move |hash| format!("{hash}:{revision}"))
    };
    notices
        .into_iter()
        .filter(|notice| notice.cause != Cause::Manual || notice.drill)
        .flat_map(receipt)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The same for a drain that a person has cancelled. The agent and the cloud give one event different ids, and the second
/// of them may still be on its way, so these cover that one too.
pub fn of_cancelled(notices: &[Notice]) -> String {
    let standing = notices.iter().filter(|notice| !notice.withdrawn);
    let twins = standing.flat_map(|notice| twin_hashes(notice, notice.origin() != Origin::Agent));
    let twins = twins.map(|(hash, revision)| format!("{hash}:{revision}"));
    Some(of(notices)).filter(|own| !own.is_empty()).into_iter().chain(twins).collect::<Vec<_>>().join(" ")
}

/// Whether this notice, or a later revision of it, has been dealt with.
pub fn cover(receipts: &str, notice: &Notice) -> bool {
    // A withdrawal must still reach an open record that took the notice over at a reboot.
    let is_for_good = notice.origin().stays_cancelled() == StaysCancelled::ForGood && !notice.withdrawn;
    let time = notice.source_time().as_millisecond();
    let own = hashes(notice).map(|hash| (hash, if is_for_good { i64::MIN } else { time }));
    let twins = twin_hashes(notice, notice.origin() == Origin::Agent).filter(|_| !notice.withdrawn);
    let wanted: Vec<_> = own.chain(twins.map(|(hash, _)| (hash, time))).collect();
    let mut pairs = receipts.split(' ').filter_map(|receipt| receipt.split_once(':'));
    pairs.any(|(id, revision)| {
        wanted.iter().any(|(hash, time)| hash == id && revision.parse().is_ok_and(|at: i64| at >= *time))
    })
}

/// Whether they keep a signal cancelled that was on the Node when it was last looked at.
pub fn has_standing(receipts: &str) -> bool {
    receipts.split(' ').filter_map(|receipt| receipt.split_once(':')).any(|(_, at)| at.parse() == Ok(STANDING))
}

/// The receipts once the Node's signals whose ids are not among `present` have ceased, so that a signal which comes again
/// starts a new drain. `None` if that changes nothing.
pub fn lapse(receipts: &str, present: &[String], now: Timestamp) -> Option<String> {
    let is_present = |id: &str| present.iter().any(|present| format!("{:016x}", digest(present)) == id);
    let lapsed = receipts.split(' ').map(|receipt| match receipt.split_once(':') {
        Some((id, revision)) if revision.parse() == Ok(STANDING) && !is_present(id) => {
            format!("{id}:{}", now.as_millisecond())
        }
        _ => receipt.to_owned(),
    });
    Some(lapsed.collect::<Vec<_>>().join(" ")).filter(|lapsed| lapsed != receipts)
}

/// The node's name, cut to fit, and a suffix made from `seed`.
pub fn record_name(node: &str, seed: &str) -> String {
    let stem = node.get(..200).unwrap_or(node).trim_end_matches(['.', '-']);
    format!("{stem}-{:08x}", digest(seed) >> 32)
}

fn hashes(notice: &Notice) -> impl Iterator<Item = String> + use<> {
    [Some(notice.id.clone()), notice.condition_id()].into_iter().flatten().map(|id| format!("{:016x}", digest(&id)))
}

/// What the agent's notice of this event and the cloud's have in common, each with the latest time that the other can have.
/// A hash stands for the agent's notice if it is `for_the_agent`, and otherwise for the cloud's.
fn twin_hashes(notice: &Notice, for_the_agent: bool) -> impl Iterator<Item = (String, i64)> + use<> {
    let is_announced =
        matches!(notice.cause, Cause::Interruption | Cause::Maintenance | Cause::Rebalance | Cause::Shutdown);
    let has_twins = is_announced && !notice.drill && !notice.informational && notice.origin() != Origin::Operator;
    let deadline = notice.source_deadline().filter(|_| !notice.inferred);
    let by_deadline = deadline.map(|at| (at.as_second().to_string(), at.as_millisecond()));
    let by_time = matches!(notice.cause, Cause::Interruption | Cause::Rebalance)
        .then(|| ("issued".to_owned(), notice.source_time().as_millisecond() + SAME_EVENT_WITHIN));
    let prefix = format!("twin/{for_the_agent}/{}", notice.cause);
    let both = by_deadline.into_iter().chain(by_time).filter(move |_| has_twins);
    both.map(move |(what, latest)| (format!("{:016x}", digest(&format!("{prefix}/{what}"))), latest))
}

fn digest(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::notice::NODE_SOURCE;

    #[test]
    fn stored_receipts_keep_their_format_and_cover_only_earlier_revisions() {
        let at = |second| Notice::new("abc", Cause::Maintenance, "sqs", Timestamp::from_second(second).unwrap(), "");
        assert_eq!(of(&[at(20)]), "ba7816bf8f01cfea:20000");
        assert!(cover("ba7816bf8f01cfea:20000", &at(10)));
        assert!(cover("ba7816bf8f01cfea:20000", &at(20)));
        assert!(!cover("ba7816bf8f01cfea:20000", &at(21)));
    }

    #[test]
    fn a_nodes_signal_is_covered_until_it_has_ceased() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let seen = |second| Notice::new("abc", Cause::Shutdown, NODE_SOURCE, at(second), "");
        let standing = of(&[seen(0)]);
        assert_eq!(lapse(&standing, &[seen(10).id], at(10)), None);
        let lapsed = lapse(&standing, &[], at(10)).unwrap();
        assert_eq!([cover(&standing, &seen(11)), cover(&lapsed, &seen(11))], [true, false]);
    }
}
