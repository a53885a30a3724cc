//! A compact memory of which notices a record has dealt with, so that redelivery revives nothing.

use lifeboat_core::{
    notice::{Cause, NODE_SOURCE, Notice},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// What is remembered of a closed record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Digest {
    pub node: String,
    pub receipts: String,
    pub finished_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "lifeboat_core::notice::is_false")]
    pub dry_run: bool,
}

/// Space-separated `hash of the id:revision` pairs. A revision is the notice's time in milliseconds.
pub fn of(notices: &[Notice]) -> String {
    let receipt = |notice: &Notice| {
        // A signal on the Node has no time of its own: until it is withdrawn, every sighting is the same one.
        let standing = notice.source == NODE_SOURCE && !notice.withdrawn;
        let revision = if standing { i64::MAX } else { notice.time.as_millisecond() };
        format!("{:016x}:{revision}", digest(&notice.id))
    };
    notices
        .iter()
        .filter(|notice| notice.cause != Cause::Manual || notice.drill)
        .map(receipt)
        .collect::<Vec<_>>()
        .join(" ")
}

/// Whether this notice, or a later revision of it, has been dealt with.
pub fn cover(receipts: &str, notice: &Notice) -> bool {
    let wanted = format!("{:016x}", digest(&notice.id));
    let mut pairs = receipts.split(' ').filter_map(|receipt| receipt.split_once(':'));
    pairs.any(|(id, revision)| id == wanted && revision.parse().is_ok_and(|at: i64| at >= notice.time.as_millisecond()))
}

pub(crate) fn digest(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_receipts_keep_their_format_and_cover_only_earlier_revisions() {
        let at = |second| Notice::new("abc", Cause::Maintenance, "sqs", Timestamp::from_second(second).unwrap(), "");
        assert_eq!(of(&[at(20)]), "ba7816bf8f01cfea:20000");
        assert!(cover("ba7816bf8f01cfea:20000", &at(10)));
        assert!(cover("ba7816bf8f01cfea:20000", &at(20)));
        assert!(!cover("ba7816bf8f01cfea:20000", &at(21)));
    }
}
