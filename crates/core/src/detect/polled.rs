//! A signal that Lifeboat polls has no message to say that it began or ended. Both are found by comparing what is there
//! now with what the record holds.

use crate::{
    model::notice::Notice,
    util::time::{Shift, SignedDuration, Timestamp},
};

/// The changes that bring the `recorded` notices up to date: a withdrawal for each that `has_ceased`, and each of the
/// `current` ones that `is_news`.
pub(super) fn changes(
    current: &[Notice],
    recorded: &[Notice],
    has_ceased: impl Fn(&Notice) -> bool,
    is_news: impl Fn(&Notice) -> bool,
    now: Timestamp,
) -> Vec<Notice> {
    // Of two notices with one id the later counts, so a withdrawal must be later than its notice.
    let withdrawal = |notice: &Notice| Notice {
        withdrawn: true,
        time: now.max(notice.time.plus(SignedDuration::from_millis(1))),
        ..notice.clone()
    };
    let ceased = recorded.iter().filter(|notice| !notice.withdrawn && has_ceased(notice));
    ceased.map(withdrawal).chain(current.iter().filter(|notice| is_news(notice)).cloned()).collect()
}
