//! What the containers themselves say happened. It comes over a serial line, and is timed by the testbed's one clock.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Truth(Arc<Mutex<Vec<Run>>>);

/// One run of one container.
#[derive(Clone, Debug)]
pub struct Run {
    pub pod_uid: String,
    pub pod: String,
    pub container: String,
    pub started_at: Instant,
    /// When it got SIGTERM.
    pub told_at: Option<Instant>,
    /// When it found content in the file that it watches, and that content.
    pub read: Option<(Instant, String)>,
    /// It began to take all the memory that it could.
    pub allocated: bool,
    /// `None` if it still runs, or was killed.
    pub exit_code: Option<i64>,
    /// It speaks once a second for as long as it runs.
    pub last_heard: Instant,
}

impl Truth {
    pub(super) fn hear(&self, line: &str) {
        let (now, words, mut runs) = (Instant::now(), line.split(' ').collect::<Vec<_>>(), self.0.lock());
        // A power cut can leave half a line.
        let [uid, pod, container, event, ref detail @ ..] = words[..] else { return };
        if event == "start" {
            let (pod_uid, pod, container) = (uid.to_owned(), pod.to_owned(), container.to_owned());
            let (told_at, read, allocated, exit_code) = Default::default();
            runs.push(Run {
                pod_uid,
                pod,
                container,
                started_at: now,
                told_at,
                read,
                allocated,
                exit_code,
                last_heard: now,
            });
        }
        let Some(run) = runs.iter_mut().rfind(|run| run.pod_uid == uid && run.container == container) else { return };
        run.last_heard = now;
        match event {
            "term" => run.told_at = Some(now),
            "read" => run.read = Some((now, detail.join(" "))),
            "allocate" => run.allocated = true,
            "exit" => run.exit_code = detail.first().and_then(|code| code.parse().ok()),
            _ => {}
        }
    }

    /// Oldest first.
    pub fn runs(&self, matches: impl Fn(&Run) -> bool) -> Vec<Run> {
        self.0.lock().iter().filter(|run| matches(run)).cloned().collect()
    }

    /// The last run of each of a pod's containers.
    pub fn last_runs(&self, pod_uid: &str) -> Vec<Run> {
        let runs = self.runs(|run| run.pod_uid == pod_uid).into_iter().map(|run| (run.container.clone(), run));
        runs.collect::<std::collections::BTreeMap<_, _>>().into_values().collect()
    }
}
