//! The grace that a pod is given. It is worked out at the moment of sending, since a request can wait in a queue while
//! the deadline comes nearer.

use crate::util::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grace {
    /// What the pod gets if there is time, in seconds.
    pub(crate) own: i64,
    /// It is never cut to less than this.
    pub(crate) floor: i64,
    pub(crate) stop_by: Option<Timestamp>,
}

impl Grace {
    pub fn own(own: i64) -> Self {
        Self { own, floor: 0, stop_by: None }
    }

    /// It is never 0, since that would remove the pod without waiting for its kubelet.
    pub fn at(self, now: Timestamp) -> i64 {
        let left = self.stop_by.map_or(i64::MAX, |by| by.duration_since(now).as_secs());
        self.own.min(left.max(self.floor)).max(1)
    }
}
