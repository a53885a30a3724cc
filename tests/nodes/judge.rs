//! Makes the judge's history of one record, from the containers' own log.

use std::time::Instant;

use lifeboat_core::util::time::Timestamp;
use lifeboat_judge::{
    History, SECOND, Span, Time,
    history::{Actor, End, FailedContainer, Node, Pod, Record, Run, Stop, Workload},
};
use lifeboat_testbed::{fleet::PodLife, nodes::truth};

use crate::prelude::*;

/// How often a container speaks.
const BEAT: Time = SECOND;
/// How late a line may come out of an emulated serial port.
const SERIAL_DELAY: Time = SECOND;
/// The tests give this name to their DaemonSet, whose pods are no business of a drain.
const DAEMON_SET: &str = "agent";

#[track_caller]
pub fn assert_agrees_with_the_log(cluster: &Cluster, record: &Value) {
    let name = text(&record["spec"]["nodeName"]).to_owned();
    let mut read = Record::read(record, 0, |text| Some(text.parse::<Timestamp>().ok()?.as_millisecond()));
    // Lifeboat's own pods write no such log.
    let others = cluster.fleet.history(|pod| pod.namespace != "default");
    read.entries.retain(|entry| others.iter().all(|pod| pod.uid != entry.uid));
    assert!(!read.entries.is_empty(), "no pod to judge in {record:#}");
    let lives = cluster.fleet.history(|pod| pod.namespace == "default" && pod.node == name);
    let history = History {
        span: Span::new(read.created_at, time_of(Instant::now())),
        nodes: vec![Node { name, ..Node::default() }],
        workloads: vec![Workload::default()],
        pods: lives.iter().map(|life| pod(life, &cluster.truth.last_runs(&life.uid))).collect(),
        records: vec![read],
        ..History::default()
    };
    let verdict = lifeboat_judge::judge(&history);
    assert!(
        verdict.findings.is_empty(),
        "{verdict}The record: {record:#}\nThe log: {:#?}",
        cluster.truth.runs(|_| true)
    );
}

fn time_of(instant: Instant) -> Time {
    Timestamp::now().as_millisecond() - instant.elapsed().as_millis() as Time
}

/// `containers` has the last run of each of them.
fn pod(life: &PodLife, containers: &[truth::Run]) -> Pod {
    let failed = |run: &truth::Run| FailedContainer {
        name: run.container.clone(),
        exit_code: run.exit_code,
        ran_out_of_memory: run.allocated,
    };
    let (created_at, run) = (life.created_at.map_or(0, time_of), run(life, containers));
    Pod {
        name: life.name.clone(),
        uid: life.uid.clone(),
        node: (life.app != DAEMON_SET).then_some(0),
        grace: life.own_grace as Time * SECOND,
        created_at,
        // The watch does not note when a pod got its node, and one may have been Pending for the whole drain.
        placed_at: Some(run.map_or(created_at, |run| run.started_at.max(created_at))),
        stop: life.asked_at.map(|at| Stop { at: time_of(at), by: Actor::Controller }),
        gone_at: life.gone_at.map(time_of),
        runs: Vec::from_iter(run),
        failed_containers: Some(containers.iter().filter(|run| run.exit_code != Some(0)).map(failed).collect()),
        ..Pod::default()
    }
}

/// A container that falls silent without an exit was killed if it had had SIGTERM, and otherwise went with its machine.
fn run(life: &PodLife, containers: &[truth::Run]) -> Option<Run> {
    let started_at = containers.iter().map(|run| time_of(run.started_at)).min()? - SERIAL_DELAY;
    let last_heard = containers.iter().map(|run| time_of(run.last_heard)).max()?;
    let told_at = containers.iter().filter_map(|run| run.told_at).min().map(time_of);
    let is_silenced = containers.iter().any(|run| run.exit_code.is_none() && !run.allocated);
    let is_still_heard = time_of(Instant::now()) <= last_heard + BEAT + SERIAL_DELAY;
    let end = match (is_silenced, told_at) {
        (true, _) if is_still_heard && life.gone_at.is_none() => None,
        (true, Some(_)) => Some(End::Killed),
        (true, None) => Some(End::WithItsMachine),
        (false, _) => Some(End::Exited),
    };
    Some(Run { started_at, told_at, end: end.map(|how| (last_heard - SERIAL_DELAY, how)) })
}
