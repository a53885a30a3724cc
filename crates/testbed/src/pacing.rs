//! Decides when the next test may start its testbed.
//!
//! Some tests wait for a minute and use little CPU, and others keep a core busy for three seconds. No fixed number of
//! threads suits both: too few leave the cores idle, and too many starve the replicas until they miss their deadlines.
//! So the harness is given many threads, and each waits here until the machine has time to spare.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::Mutex;

/// This many tests may always run, so that the tests also get on where another program keeps the cores busy.
const ALWAYS_RUNNING: usize = 4;
/// Long enough to show the load of the test that was let in last.
const SAMPLE: Duration = Duration::from_millis(400);
/// How much of the cores' time must have been spare during the sample.
const SPARE_PERCENT: u64 = 25;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Counts a test as running until it is dropped.
pub(crate) struct Permit(());

/// Runs `start` once the tests that came earlier have started and there is room for another.
///
/// The queue waits for `start` too, since starting a control plane takes a whole core.
pub(crate) async fn in_turn<T>(start: impl Future<Output = Result<T>>) -> Result<(T, Permit)> {
    static QUEUE: Mutex<()> = Mutex::const_new(());
    let _first_in_the_queue = QUEUE.lock().await;
    while RUNNING.load(Ordering::Relaxed) >= ALWAYS_RUNNING && !cores_have_time_to_spare().await? {}
    let started = start.await?;
    RUNNING.fetch_add(1, Ordering::Relaxed);
    Ok((started, Permit(())))
}

impl Drop for Permit {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}

async fn cores_have_time_to_spare() -> Result<bool> {
    let before = Ticks::read()?;
    tokio::time::sleep(SAMPLE).await;
    let after = Ticks::read()?;
    Ok(after.spare.saturating_sub(before.spare) * 100 >= after.all.saturating_sub(before.all) * SPARE_PERCENT)
}

/// The time of all cores since the machine started.
struct Ticks {
    /// Idle, or spent on programs of low priority, which give way to the tests.
    spare: u64,
    all: u64,
}

impl Ticks {
    fn read() -> Result<Self> {
        let stat = std::fs::read_to_string("/proc/stat")?;
        let ticks: Vec<u64> = stat.split_whitespace().skip(1).map_while(|field| field.parse().ok()).collect();
        let [user, nice, system, idle, io_wait, interrupts, soft_interrupts, stolen] =
            *ticks.first_chunk().context("/proc/stat has too few fields")?;
        let spare = nice + idle + io_wait;
        Ok(Self { spare, all: spare + user + system + interrupts + soft_interrupts + stolen })
    }
}
