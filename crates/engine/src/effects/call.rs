//! One request at a time, with a pause before the next.

use std::time::Duration;

use super::{Effects, part::Part};
use crate::io::RequestId;

/// A request that is made again and again, one at a time, with a pause between.
#[derive(Default)]
pub struct Call {
    id: Option<RequestId>,
    not_before: Duration,
}

impl Call {
    pub fn id(&self) -> Option<RequestId> {
        self.id
    }

    pub fn is_busy(&self) -> bool {
        self.id.is_some()
    }

    /// Whether the request may be made now. If only the pause is in the way, `part` is woken at its end.
    pub fn is_ready(&self, part: &Part, effects: &mut Effects) -> bool {
        self.id.is_none() && effects.reached(part, self.not_before)
    }

    pub fn begin(&mut self, id: Option<RequestId>) {
        self.id = id;
    }

    /// Returns whether the reply with this id is this call's. If so, the next request follows no sooner than `pause`.
    pub fn end(&mut self, id: RequestId, pause: Duration, effects: &Effects) -> bool {
        let is_own = self.id.take_if(|own| *own == id).is_some();
        if is_own {
            self.not_before = effects.now.steady + pause;
        }
        is_own
    }

    /// Ends the pause.
    pub fn hurry(&mut self) {
        self.not_before = Duration::ZERO;
    }

    /// Takes the request back if it has not left yet.
    pub fn withdraw(&mut self, effects: &mut Effects) {
        self.id.take_if(|id| effects.outbox.withdraw(*id).is_some());
    }
}
