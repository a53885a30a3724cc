//! Follows files that can change while Lifeboat runs, such as those of a mounted Secret or ConfigMap.
//!
//! The files are read again and again. The kubelet updates a mount by swapping links, which a watch on a file would
//! miss.

use std::time::Duration;

/// Calls `read` once in each `period` for as long as the process runs, and gives each change to `apply`.
///
/// `applied` is the reading that the caller already goes by. If there is none, the first reading is applied at once.
/// Both functions run on a thread of their own, since a read can block.
pub fn follow<T: Clone + PartialEq + Send + 'static>(
    period: Duration,
    applied: Option<T>,
    read: impl Fn() -> T + Send + 'static,
    mut apply: impl FnMut(&T) + Send + 'static,
) {
    std::thread::spawn(move || {
        let applied = applied.unwrap_or_else(|| {
            let first = read();
            apply(&first);
            first
        });
        let mut readings = Readings { previous: applied.clone(), applied };
        loop {
            std::thread::sleep(period);
            if let Some(changed) = readings.add(read()) {
                apply(changed);
            }
        }
    });
}

struct Readings<T> {
    applied: T,
    previous: T,
}

impl<T: Clone + PartialEq> Readings<T> {
    /// A change counts once two readings in a row agree on it. A file that is being written is empty or cut short for a
    /// moment, and may be valid even so.
    fn add(&mut self, reading: T) -> Option<&T> {
        if reading != self.previous {
            self.previous = reading;
            return None;
        }
        if reading == self.applied {
            return None;
        }
        self.applied = reading;
        Some(&self.applied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_applied_once_and_only_after_two_readings_agree() {
        let mut readings = Readings { applied: "old", previous: "old" };
        let applied = ["old", "", "old", "old", "ne", "new", "new", "new"].map(|file| readings.add(file).copied());
        assert_eq!(applied, [None, None, None, None, None, None, Some("new"), None]);
    }
}
