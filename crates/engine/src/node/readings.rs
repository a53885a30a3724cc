//! Keeps asking about the power of a machine that may be off.

use std::time::Duration;

use lifeboat_core::{
    model::notice::Notice,
    proof::{
        FailedReadings, Reading,
        trust::{Doubt, RatedReading},
    },
    util::time::{Shift, SignedDuration, Timestamp, secs},
};

use super::snapshot::NodeSnapshot;
use crate::{cache::CachedNode, context::Context, io::Now, power::Ticket};

/// After this many readings, which take two minutes, they are spaced out.
const EAGER_READINGS: u32 = 60;
/// The same for a witness that allows a machine only a few reads a minute.
const EAGER_WITH_FEW_READS: u32 = 12;
const INSISTENT_PAUSE: SignedDuration = secs(1);

#[derive(Default)]
pub struct Readings {
    latest: Option<RatedReading>,
    /// The machine that `latest` is about.
    provider_id: Option<Option<String>>,
    ticket: Option<Ticket>,
    due: Duration,
    asked: u32,
    asked_at: Timestamp,
    pub failed: FailedReadings,
    has_few_reads: bool,
}

impl Readings {
    pub fn latest(&self) -> Option<&RatedReading> {
        self.latest.as_ref()
    }

    /// The latest reading as far as it can be believed, and the reason where that is less than the witness said.
    pub fn weighed(&self, notices: &[Notice], snapshot: &NodeSnapshot) -> (Option<Reading>, Option<Doubt>) {
        let weigh = |latest: &RatedReading| latest.weigh(notices, snapshot.liveness);
        let (reading, doubt) = self.latest().map(weigh).unzip();
        (reading, doubt.flatten())
    }

    /// A notice has come, perhaps with a reading: look closely again.
    pub fn prompt(&mut self, notice: &Notice, rated: Option<RatedReading>, now: Now) {
        self.asked = 0;
        if self.latest().is_some_and(|latest| latest.is_outdated_by(notice)) {
            self.forget();
        }
        match rated {
            Some(rated) => self.take(Some(rated), now),
            None => self.hurry(),
        }
    }

    pub fn hurry(&mut self) {
        if self.failed.count == 0 {
            self.due = Duration::ZERO;
        }
    }

    /// Someone waits for the answer, so even a witness that keeps failing is asked again soon.
    pub fn insist(&mut self, now: Now) {
        self.due = match self.failed.count {
            0 => Duration::ZERO,
            _ => self.due.min(now.steady_at(self.failed.failed_at.plus(INSISTENT_PAUSE))),
        };
    }

    pub fn answered(&mut self, ticket: Ticket, rated: Option<RatedReading>, now: Now) {
        if self.ticket.take_if(|own| *own == ticket).is_some() {
            self.take(rated, now);
        }
    }

    /// Asks about `subject` if a reading is due. `None` means that the machine is not in question.
    pub fn keep_up(&mut self, subject: Option<&CachedNode>, snapshot: &NodeSnapshot, cx: &mut Context) {
        let Some(subject) = subject else {
            self.asked = 0;
            return;
        };
        // What was read of one machine says nothing of another that takes its Node.
        let provider_id = &subject.view.machine.provider_id;
        if self.provider_id.replace(provider_id.clone()).is_some_and(|before| before != *provider_id) {
            self.forget();
            cx.effects.wake_now(&snapshot.part);
        }
        if self.ticket.is_none() && cx.effects.reached(&snapshot.part, self.due) {
            self.has_few_reads = cx.config.abilities_for(&subject.view).has_few_reads;
            self.ticket = cx.ask_power(subject, snapshot.part.clone());
            self.asked = self.asked.saturating_add(1);
            self.asked_at = snapshot.now;
        }
    }

    /// Drops the latest reading, and the answer to a question that is under way.
    fn forget(&mut self) {
        self.latest = None;
        self.ticket = None;
    }

    fn take(&mut self, answer: Option<RatedReading>, now: Now) {
        self.failed = match answer {
            Some(_) => FailedReadings::default(),
            None => FailedReadings { count: self.failed.count + 1, asked_at: self.asked_at, failed_at: now.wall },
        };
        let is_newer =
            |new: &RatedReading| self.latest().is_none_or(|known| known.reading.asked_at < new.reading.asked_at);
        self.latest = answer.filter(is_newer).or(self.latest.take());
        // Always within a reading's life, unless calls fail.
        let seconds = match self.failed.count {
            0 if self.has_few_reads && self.asked >= EAGER_WITH_FEW_READS => 8,
            0 if self.asked < EAGER_READINGS => 2,
            0 => 6,
            failures => 1 << failures.min(5),
        };
        // On even seconds, so that machines share calls.
        let second = now.wall.as_second();
        self.due = now.steady_at(Timestamp::UNIX_EPOCH.plus(secs(second - second % 2 + seconds)));
    }
}
