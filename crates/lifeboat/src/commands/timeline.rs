//! Draws a record as a timeline: one bar per pod, against the deadline.

use kube::ResourceExt;
use lifeboat_api::NodeDrain;
use lifeboat_core::{
    ledger::{advice::fix_for, harm},
    model::{
        pod_entry::{Outcome, PodEntry},
        reason::Code,
        status::Status,
        workload_entry::{WorkloadEntry, WorkloadOutcome},
    },
    util::time::{Shift, Timestamp, to_second},
};

use crate::terminal::{STRONG, paint, plain, style_of};

const WIDTH: usize = 40;
/// Pods that gave no trouble are cut to this many.
const QUIET_PODS_SHOWN: usize = 5;

struct Axis {
    start: Timestamp,
    end: Timestamp,
    deadline: Option<Timestamp>,
    /// Where the bar of a pod that has not left ends.
    present: Timestamp,
    /// The last heartbeat of a machine that was then proven off.
    last_heard: Option<Timestamp>,
}

pub fn draw(record: &NodeDrain, all: bool, now: Timestamp) -> String {
    let status = record.status.clone().unwrap_or_default();
    let phase = status.phase.map_or("not yet seen by a controller".to_owned(), |phase| format!("{phase:?}"));
    let mut lines = vec![format!("{}: {phase} (record {})", paint(STRONG, &record.spec.node_name), record.name_any())];
    lines.extend(
        record.machine().and_then(|machine| machine.provider_id.as_ref()).map(|id| format!("  machine {}", plain(id))),
    );
    let mut notices = record.notices();
    notices.sort_by_key(|notice| notice.time);
    for notice in notices {
        // A hook's notice has a deadline only in an old record, where it was assumed.
        let kind = if notice.inferred { "expected by" } else { "deadline" };
        let deadline = notice.deadline.filter(|_| notice.hook.is_none());
        let deadline = deadline.map(|at| format!(", {kind} {}", to_second(at))).unwrap_or_default();
        let withdrawn = if notice.withdrawn { " (withdrawn)" } else { "" };
        lines.push(format!(
            "  {} {}: {}{deadline}{withdrawn}",
            to_second(notice.time),
            notice.cause,
            plain(&notice.summary)
        ));
    }
    if let Some(turn) = &status.turn {
        let anyway = turn.started_anyway.as_ref().map(|why| format!(": {}", plain(why))).unwrap_or_default();
        lines.push(format!("  {} its turn began{anyway}", to_second(turn.taken_at)));
        lines.extend(turn.ended_at.map(|at| format!("  {} its turn ended", to_second(at))));
    }
    if let Some(proof) = &status.proof {
        lines.push(format!("  {} {proof}", to_second(proof.at)));
    }
    if !status.message.is_empty() {
        lines.push(format!("  {}", plain(&status.message)));
    }
    let Some(start) = status.started_at.filter(|_| !status.pods.is_empty()) else { return lines.join("\n") };
    lines.extend(costs(&status, all));
    let present = status.finished_at.unwrap_or(now);
    let last = status.pods.iter().map(|pod| pod.gone_at.unwrap_or(present)).max().unwrap_or(start);
    // A deadline far beyond the last pod would squeeze every bar into one cell.
    let deadline = status.deadline.filter(|at| *at > start && *at <= last.plus(last.duration_since(start) * 9));
    let last_heard = status.proof.as_ref().and_then(|proof| proof.heartbeat);
    let axis = Axis { start, end: deadline.map_or(last, |at| at.max(last)), deadline, present, last_heard };

    let mut pods: Vec<_> = status.pods.iter().collect();
    let served_for = |pod: &PodEntry| Some(pod.asked_at?.duration_since(pod.detached_at?));
    pods.sort_by_key(|pod| (is_quiet(pod), pod.outcome, std::cmp::Reverse((served_for(pod), pod.gone_at))));
    let shown = if all { pods.len() } else { pods.iter().filter(|pod| !is_quiet(pod)).count() + QUIET_PODS_SHOWN };
    let names = pods.iter().take(shown).map(|pod| pod.full_name().len()).max().unwrap_or_default();
    let span = format!("{:.0} s", axis.end.duration_since(start).as_secs_f64());
    lines.push(format!("\n{:names$}  0{span:>rest$}", "", rest = WIDTH - 1));
    for pod in pods.iter().take(shown) {
        let outcome = pod.outcome.map_or("-".to_owned(), |outcome| format!("{outcome:?}"));
        let bar = paint(style_of(pod.outcome), format!("{} {outcome}", axis.bar(pod)));
        lines.push(format!("{:names$}  {bar}", plain(&pod.full_name())));
        lines.extend(remarks(pod).into_iter().map(|remark| format!("    {remark}")));
    }
    if pods.len() > shown {
        lines.push(format!("and {} more that stopped in time", pods.len() - shown));
    }
    let unheard = if pods.iter().any(|pod| axis.bar(pod).contains('?')) { "   ? no word from the node" } else { "" };
    lines.push(format!("\n. waiting   + serving until replaced   # stopping   | deadline{unheard}"));
    lines.join("\n")
}

fn costs(status: &Status, all: bool) -> Vec<String> {
    let harms = harm::sum(harm::of(status));
    let mut lines = super::harm::lines(&harms, all);
    let with_fewest = |entry: &WorkloadEntry| match entry
        .fewest_ready
        .zip(entry.ready_before)
        .filter(|(fewest, before)| fewest < before)
    {
        Some((fewest, before)) => format!("{} ({fewest} of {before} Ready at worst)", entry.full_name()),
        None => entry.full_name(),
    };
    for (outcome, heading) in [
        (WorkloadOutcome::Unknown, "Not seen throughout"),
        (WorkloadOutcome::OutageAvoided, "Outages avoided"),
        (WorkloadOutcome::Unharmed, "Stayed up"),
    ] {
        let names: Vec<_> = status.workloads.iter().filter(|entry| entry.outcome == outcome).map(with_fewest).collect();
        lines.extend(
            (!names.is_empty()).then(|| format!("\n{}\n{}", paint(STRONG, heading), super::harm::names(&names, all))),
        );
    }
    if status.workloads.iter().any(|entry| !entry.done) {
        lines.push(
            "\nLifeboat has not seen all of these workloads whole again, so the figures can still grow.".to_owned(),
        );
    }
    lines
}

fn is_quiet(pod: &PodEntry) -> bool {
    let has_stopped_well = pod.outcome == Some(Outcome::Stopped) && pod.code() != Some(Code::OutOfMemory);
    has_stopped_well && pod.blocked_by.is_none() && !pod.unreplaced && pod.not_replaced_because.is_none()
}

fn remarks(pod: &PodEntry) -> Vec<String> {
    let what = match (&pod.blocked_by, pod.detached_at) {
        _ if !pod.reason.is_empty() => Some(plain(&pod.reason)),
        (None, _) if pod.not_replaced_because.is_some() => None,
        (_, Some(_)) if pod.unreplaced => Some("no replacement has been seen Ready on another node".to_owned()),
        (_, Some(_)) => Some("replaced first".to_owned()),
        (Some(by), None) => Some(format!("waited for {}", plain(by))),
        (None, None) => None,
    };
    let why_not = pod
        .not_replaced_because
        .as_ref()
        .map(|why| format!("it had to go without a replacement, because {}", plain(why)));
    what.into_iter().chain(why_not).chain(fix_for(pod).map(|fix| format!("fix: {fix}"))).collect()
}

impl Axis {
    fn cell(&self, at: Timestamp) -> usize {
        let span = self.end.duration_since(self.start).as_secs_f64().max(0.001);
        ((at.duration_since(self.start).as_secs_f64() / span * WIDTH as f64) as usize).min(WIDTH - 1)
    }

    fn bar(&self, pod: &PodEntry) -> String {
        let since = |at: Option<Timestamp>, cell| at.is_some_and(|at| self.cell(at) <= cell);
        let end = pod.ended_at().unwrap_or(self.present);
        let mark = |cell| match cell {
            _ if self.deadline.is_some_and(|at| self.cell(at) == cell) => '|',
            _ if cell > self.cell(end) => ' ',
            _ if pod.outcome == Some(Outcome::Lost) && since(self.last_heard, cell) => '?',
            _ if since(pod.asked_at, cell) => '#',
            _ if since(pod.detached_at, cell) => '+',
            _ => '.',
        };
        (0..WIDTH).map(mark).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn notices_are_listed_as_they_were_issued() {
        let notices = json!([
            {"id": "b", "cause": "Shutdown", "source": "sqs", "time": "2026-01-01T00:02:00Z", "summary": "second"},
            {"id": "a", "cause": "Interruption", "source": "sqs", "time": "2026-01-01T00:00:00Z", "summary": "first"},
        ]);
        let spec = serde_json::from_value(json!({"nodeName": "a", "notices": notices})).unwrap();

        let page = draw(&NodeDrain::new("a-1", spec), false, Timestamp::UNIX_EPOCH);

        let lines: Vec<_> = page.lines().skip(1).take(2).collect();
        assert_eq!(lines, ["  2026-01-01T00:00:00Z Interruption: first", "  2026-01-01T00:02:00Z Shutdown: second"]);
    }
}
