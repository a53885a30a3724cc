//! Remembers answers, and who waits for them, so that each read is made once for all who want it at about the same time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    effects::{Effects, part::Part},
    io::reply::Fault,
};

/// A failed read means "not known yet", and pods may be waiting for it.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// This is longer than any answer is used for without being read again, so nobody loses one that they still want.
const FORGET_AFTER: Duration = Duration::from_secs(40);

/// A workload that has pods on many nodes changes many times a second in a storm, and each change would have all those
/// nodes planned. So the more parts share a watch, the longer its changes are gathered.
const GATHERED_FOR_EACH_OTHER: Duration = Duration::from_millis(10);
const LONGEST_GATHERING: Duration = Duration::from_millis(500);

pub struct Lookups<K, V>(BTreeMap<K, Lookup<V>>);

struct Lookup<V> {
    /// The last good answer, and when it was asked for. One failed refresh does not undo what is known.
    answer: Option<(Duration, V)>,
    fault: Option<Fault>,
    /// A watch keeps the answer up to date, so it is new enough for anyone.
    is_live: bool,
    /// This is set while the read is under way.
    asked_at: Option<Duration>,
    answered_at: Duration,
    waiting: BTreeSet<Part>,
}

/// How fresh an answer has to be for one asker.
#[derive(Clone, Copy)]
pub struct MaxAge {
    /// An answer that was asked for before this is of no use.
    pub asked_since: Duration,
    /// An older one is used, and is read again meanwhile.
    pub refresh_after: Duration,
}

impl<K, V> Default for Lookups<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Clone + Ord, V> Lookups<K, V> {
    /// `None` until there is an answer or a fault that is new enough.
    pub fn get(&self, key: &K, asked_since: Duration) -> Option<Result<&V, &Fault>> {
        let lookup = self.0.get(key)?;
        let answer = lookup.answer.as_ref().filter(|(asked_at, _)| lookup.is_live || *asked_at >= asked_since);
        let fault = lookup.fault.as_ref().filter(|_| lookup.answered_at >= asked_since);
        answer.map(|(_, value)| Ok(value)).or(fault.map(Err))
    }

    /// The value, if a watch keeps it up to date.
    pub fn live(&self, key: &K) -> Option<&V> {
        self.0.get(key).filter(|lookup| lookup.is_live)?.answer.as_ref().map(|(_, value)| value)
    }

    pub fn answered_at(&self, key: &K) -> Duration {
        self.0.get(key).map_or(Duration::ZERO, |lookup| lookup.answered_at)
    }

    /// Has `part` woken when there is news of this key. Returns true if the caller must now make the read.
    pub fn want(&mut self, key: &K, max_age: MaxAge, part: &Part, effects: &mut Effects) -> bool {
        let is_first = self.get(key, max_age.asked_since).is_none();
        let lookup = self.entry(key);
        lookup.waiting.insert(part.clone());
        let pause = if lookup.fault.is_some() { RETRY_AFTER } else { max_age.refresh_after };
        let may_ask = lookup.asked_at.is_none() && !lookup.is_live;
        let is_due = may_ask && (is_first || effects.reached(part, lookup.answered_at + pause));
        if is_due {
            lookup.asked_at = Some(effects.now.steady);
        }
        is_due
    }

    pub fn answered(&mut self, key: &K, result: Result<V, Fault>, effects: &mut Effects) {
        let Some(lookup) = self.0.get_mut(key) else { return };
        let asked_at = lookup.asked_at.take().unwrap_or_default();
        if !lookup.is_live {
            lookup.take(asked_at, result, Duration::ZERO, effects);
        }
    }

    /// Takes in a value from a watch. The key is not read again until that has ended.
    pub fn watched(&mut self, key: &K, value: V, effects: &mut Effects) {
        let lookup = self.entry(key);
        let was_live = std::mem::replace(&mut lookup.is_live, true);
        let others = if was_live { lookup.waiting.len().saturating_sub(1) } else { 0 };
        let pause = GATHERED_FOR_EACH_OTHER.saturating_mul(others.try_into().unwrap_or(u32::MAX));
        lookup.take(effects.now.steady, Ok(value), pause.min(LONGEST_GATHERING), effects);
    }

    pub fn unwatched(&mut self, key: &K, effects: &mut Effects) {
        let Some(lookup) = self.0.get_mut(key).filter(|lookup| lookup.is_live) else { return };
        lookup.is_live = false;
        // Whoever still wants it has to ask for a refresh from now on.
        if let Some((_, value)) = lookup.answer.take() {
            lookup.take(effects.now.steady, Ok(value), Duration::ZERO, effects);
        }
    }

    pub fn forget_the_old(&mut self, now: Duration) {
        self.0.retain(|_, it| it.is_live || it.asked_at.is_some() || now < it.answered_at + FORGET_AFTER);
    }

    fn entry(&mut self, key: &K) -> &mut Lookup<V> {
        self.0.entry(key.clone()).or_insert_with(|| Lookup {
            answer: None,
            fault: None,
            is_live: false,
            asked_at: None,
            answered_at: Duration::ZERO,
            waiting: BTreeSet::new(),
        })
    }
}

impl<V> Lookup<V> {
    fn take(&mut self, asked_at: Duration, result: Result<V, Fault>, wakes_in: Duration, effects: &mut Effects) {
        self.fault = result.map(|value| self.answer = Some((asked_at, value))).err();
        self.answered_at = effects.now.steady;
        for part in std::mem::take(&mut self.waiting) {
            effects.wake_in(&part, wakes_in);
        }
    }
}
