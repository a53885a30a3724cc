//! Invariant 9: the record tells the truth, and leaves out no pod.

use crate::{
    history::{End, Entry, FailedContainer, History, Pod, Record, Run},
    time::{Span, Spans, TOLERANCE, Time},
    verdict::{Excuse, Rule, Subject, Verdict},
};

/// The codes by which a record says that Lifeboat did not see a pod's end.
const END_UNSEEN: [&str; 3] = ["EndNotReported", "EndNotSeen", "LeftUnseen"];
const SIGKILL: i64 = 137;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    // A tombstone only copies what a deleted record said.
    for record in history.records.iter().filter(|record| !record.is_tombstone) {
        let until = record.ended_at.or(record.deleted_at).unwrap_or(history.span.to);
        check_completeness(history, record, until, verdict);
        for entry in &record.entries {
            let Some(index) = history.pods.iter().position(|pod| pod.uid == entry.uid) else {
                let text = format!("{} has an entry for a pod that never existed: {entry:?}", record.name);
                verdict.find(Rule::EntryUntrue, Subject::Node(record.node), until, text);
                continue;
            };
            let pod = &history.pods[index];
            match check_entry(history, record, entry, index, until) {
                Ok(excuse) => verdict.excuse_if(excuse),
                Err(why) => {
                    let (name, run) = (&pod.name, pod.run_at(until));
                    let text = format!("{why}: {} says of {name} {entry:?}, and the truth is {run:?}", record.name);
                    verdict.find(Rule::EntryUntrue, Subject::Pod(index), until, text);
                }
            }
        }
    }
}

/// A pod needs an entry if the drain moved it, or if it was on the node for long enough to be seen.
fn check_completeness(history: &History, record: &Record, until: Time, verdict: &mut Verdict) {
    let Some(started_at) = record.started_at.filter(|_| !record.is_the_guards) else { return };
    let drain = Span::new(started_at, until);
    for (index, pod) in history.pods.iter().enumerate().filter(|(_, pod)| pod.node == Some(record.node)) {
        // The status of an open record follows the moves, so it may not have the latest yet.
        let is_due = |at: Time| record.ended_at.is_some() || !history.is_news(at, until, pod.node, None);
        let was_moved = history.first_moved_at(index).is_some_and(|at| drain.contains(at) && is_due(at));
        let present = Spans::from(pod.on_node()).within(drain);
        // Several records of one node share its drain.
        let mut entries = history.records.iter().filter(|it| it.node == record.node).flat_map(|it| &it.entries);
        if (!was_moved && present.total() <= TOLERANCE) || entries.any(|entry| entry.uid == pod.uid) {
            continue;
        }
        let visible = present.without(&history.hindered(pod.node, None));
        let excuse = (!was_moved && visible.total() <= TOLERANCE).then_some(Excuse::Hindered);
        let text = format!("{} has no entry for {}", record.name, pod.name);
        verdict.find_unless(excuse, Rule::EntryMissing, Subject::Pod(index), until, text);
    }
}

fn check_entry(
    history: &History,
    record: &Record,
    entry: &Entry,
    index: usize,
    until: Time,
) -> Result<Option<Excuse>, &'static str> {
    let pod = &history.pods[index];
    let (outcome, code) = (entry.outcome.as_str(), entry.code.as_str());
    // A record is about one boot. A pod that was lost with it may have been started again by the next.
    let lost_by = next_boot(history, record, until).filter(|at| outcome == "Lost" && pod.on_node().from <= *at);
    let run = pod.run_at(lost_by.unwrap_or(until));
    let end = run.and_then(|run| run.end).map(|(_, end)| end);
    require(!END_UNSEEN.contains(&code) || entry.exit_codes.is_none(), "it stores a state that it did not see")?;
    match (outcome, code) {
        ("" | "Stuck", _) => {
            // Nobody can know of an end while the kubelet is out of reach.
            let out_of_reach = history.nodes[record.node].out_of_reach();
            let is_visible = |at: &Time| !out_of_reach.overlaps(Span::new(*at, until));
            let ended_at = run.and_then(|run| run.end).map(|(at, _)| at).filter(is_visible);
            let told_at = run.and_then(|run| run.told_at).filter(|_| code == "Stayed");
            let changed_at =
                [pod.gone_at, ended_at, told_at].into_iter().flatten().min().filter(|at| at + TOLERANCE < until);
            let Some(changed_at) = changed_at else { return Ok(None) };
            let excuse = history.excuse_if_news(changed_at, until, record.node, None);
            excuse.map(Some).ok_or("the pod did not stay")
        }
        ("Unknown", "LeftUnseen" | "EndNotSeen") => {
            require(pod.gone_at.is_some(), "the pod has not left")?;
            unseen_end(history, pod, run)
        }
        ("Unknown", "RequestNotSeen") => {
            require(end == Some(End::Killed), "a pod that was not killed has stopped, whenever it was asked")?;
            check_containers(pod, entry).map(|()| Some(Excuse::EndWasNotVisible))
        }
        ("Unknown", _) => Err("it does not say what was not seen"),
        ("Lost", "EndNotReported") => {
            let has_gone = |node: usize| history.nodes[node].off.iter().any(|off| off.from <= until);
            require(!history.observed.power || has_gone(record.node), "its machine never went")?;
            require(!pod.is_running(lost_by.unwrap_or(until + TOLERANCE)), "it still ran")?;
            if end == Some(End::WithItsMachine) || run.is_none() { Ok(None) } else { unseen_end(history, pod, run) }
        }
        // A guess is untrue even where it happens to be right.
        (_, "LeftUnseen" | "EndNotSeen" | "EndNotReported" | "RequestNotSeen") => Err("it states what it did not see"),
        ("Lost", _) => {
            let Some(run) = run else { return Ok(None) };
            require(end == Some(End::WithItsMachine), "it did not go with its machine")?;
            let claims_grace = entry.grace_given.is_some_and(|grace| grace > 0);
            require(run.told_at.is_some() || !claims_grace, "it got no SIGTERM, and so no grace").map(|()| None)
        }
        ("Stopped", _) => {
            require(run.is_none() == (code == "NeverStarted"), "whether it started is untrue")?;
            require(run.is_none() || matches!(end, Some(End::Exited | End::Completed)), "it did not stop by itself")?;
            check_containers(pod, entry).map(|()| None)
        }
        ("Overran", _) => {
            require(end == Some(End::Killed), "it was not killed")?;
            check_containers(pod, entry).map(|()| None)
        }
        _ => Err("there is no such outcome"),
    }
}

/// When the boot after the record's own began, if that was by `until`. A record that is made before a new boot's kubelet
/// is heard is about the boot before.
fn next_boot(history: &History, record: &Record, until: Time) -> Option<Time> {
    let node = &history.nodes[record.node];
    let since = node.out_of_reach().around(record.created_at).map_or(record.created_at, |span| span.from);
    node.boots.iter().copied().find(|at| (since..=until).contains(at))
}

/// An end may be called unseen only if the kubelet never reported it, or Lifeboat was kept from seeing the report.
fn unseen_end(history: &History, pod: &Pod, run: Option<&Run>) -> Result<Option<Excuse>, &'static str> {
    let hindered = history.hindered(pod.node, None);
    let could_be_missed = |at: Time| hindered.overlaps(Span::new(at - TOLERANCE, at + TOLERANCE));
    // A report tells only of the last run that had begun.
    let reported_at = pod.reported_at.filter(|at| pod.run_at(*at) == run);
    require(reported_at.is_none_or(could_be_missed), "its end was there to be seen")?;
    Ok(Some(Excuse::EndWasNotVisible))
}

fn check_containers(pod: &Pod, entry: &Entry) -> Result<(), &'static str> {
    let Some(failed) = &pod.failed_containers else { return Ok(()) };
    let is_named = |container: &FailedContainer| {
        let how = match container.exit_code {
            Some(code) => format!("exited with code {code}"),
            None if container.ran_out_of_memory => "was killed for lack of memory".to_owned(),
            None => "ended on SIGKILL".to_owned(),
        };
        entry.reason.contains(&format!("container {} {how}", container.name))
    };
    require(failed.iter().all(is_named), "the reason leaves out a container that failed")?;
    let mut true_codes: Vec<_> = failed.iter().map(|it| (it.name.clone(), it.exit_code.unwrap_or(SIGKILL))).collect();
    let mut stored = entry.exit_codes.clone().unwrap_or_default();
    true_codes.sort();
    stored.sort();
    require(stored == true_codes, "the exit codes are untrue")
}

fn require(holds: bool, why_not: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(why_not) }
}
