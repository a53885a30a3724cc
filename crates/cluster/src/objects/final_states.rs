//! The outcomes of pods as a real kubelet left them. `tests/fixtures/kubelet` holds what the real-node tests saw.

use lifeboat_core::{
    ledger::{self, Departure},
    model::{
        pod_entry::{Outcome, PodEntry},
        status::Status,
    },
    util::time::{Shift, secs},
};
use serde_json::{Value, json};

use super::Pod;

fn fixture(name: &str) -> Value {
    let path = format!("{}/../../tests/fixtures/kubelet/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).expect(name)).expect(name)
}

/// The entry of a pod that is seen in these states, and then removed.
fn entry_after(states: &[Value], machine_gone: bool) -> PodEntry {
    let views: Vec<_> =
        states.iter().map(|state| serde_json::from_value::<Pod>(state.clone()).unwrap().view()).collect();
    let (first, last) = (&views[0], &views[views.len() - 1]);
    let entry = PodEntry { uid: first.uid.clone(), grace_wanted: first.grace, ..PodEntry::default() };
    let mut status = Status { pods: vec![entry], started_at: Some(first.created), ..Status::default() };
    views.iter().for_each(|view| ledger::record_sighting(&mut status, view));
    let departure = Departure { at: last.created.plus(secs(600)), witnessed: true, runs_once: false, machine_gone };
    ledger::record_departure(&mut status, &first.uid, departure).unwrap().clone()
}

#[test]
fn each_kind_of_pod_gets_its_true_outcome() {
    use Outcome::{Overran, Stopped};
    let killed = |name| format!("container {name} ended on SIGKILL (exit code 137)");
    let full_grace = |name| format!("killed after its full 5 s of grace; {}", killed(name));
    let limit = "killed when the kubelet's shutdownGracePeriod ran out, as the node was shutting down";
    let table = [
        ("clean", Stopped, String::new()),
        ("code-3", Stopped, "container app exited with code 3".into()),
        ("hungry", Stopped, "container app was killed for lack of memory (exit code 137)".into()),
        ("sidecar", Overran, full_grace("proxy")),
        ("init", Overran, full_grace("setup")),
        ("no-image", Stopped, "none of its containers had started".into()),
        (
            "crash-loop",
            Stopped,
            "it was not running when it was asked to stop; container app exited with code 1".into(),
        ),
        ("shutdown-deaf", Overran, format!("{limit}; {}", killed("app"))),
        ("shutdown-clean", Stopped, "the kubelet stopped it, because the node was shutting down".into()),
    ];
    for (name, outcome, reason) in table {
        let entry = entry_after(&[fixture(name)], false);
        assert_eq!((entry.outcome, entry.reason), (Some(outcome), reason), "{name}");
    }
}

/// A pod as its kubelet's last delete leaves it, a minute after it was evicted at 04:35:20.
fn last_version(name: &str) -> Value {
    let mut pod = fixture(name);
    pod["metadata"]["deletionTimestamp"] = json!("2026-12-28T04:36:20Z");
    pod["metadata"]["deletionGracePeriodSeconds"] = json!(0);
    let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
    let disruption = conditions.iter_mut().find(|condition| condition["type"] == "DisruptionTarget").unwrap();
    disruption["lastTransitionTime"] = json!("2026-12-28T04:35:20Z");
    pod
}

#[test]
fn an_evicted_pods_last_version_alone_gives_the_same_outcome() {
    for name in ["clean", "code-3", "hungry", "sidecar", "init", "no-image", "crash-loop"] {
        let [whole, last] = [fixture(name), last_version(name)].map(|pod| entry_after(&[pod], false));
        assert_eq!((last.outcome, last.reason, last.asked_at), (whole.outcome, whole.reason, whole.asked_at), "{name}");
    }
}

#[test]
fn a_grace_that_was_cut_unseen_is_told_by_the_time_of_the_kill() {
    let mut pod = last_version("sidecar");
    pod["spec"]["terminationGracePeriodSeconds"] = json!(60);

    let entry = entry_after(&[pod], false);
    assert_eq!((entry.outcome, entry.grace_given), (Some(Outcome::Overran), None));
    assert!(entry.reason.starts_with("needs more than the 11 s it can get (it asks for 60 s)"), "{}", entry.reason);
}

#[test]
fn a_deleted_pods_last_version_alone_says_that_its_time_is_not_known() {
    let mut pod = last_version("sidecar");
    pod["status"]["conditions"] = json!([]);

    assert_eq!(entry_after(&[pod], false).reason_code, "RequestNotSeen");
}

#[test]
fn a_shutdown_is_remembered_after_the_taint_manager_overwrites_the_condition() {
    let mut later = fixture("shutdown-deaf");
    later["status"]["conditions"] =
        json!([{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]);

    assert_eq!(entry_after(&[fixture("shutdown-deaf"), later], true).reason_code, "ShutdownGraceUsedUp");
}

#[test]
fn a_container_that_is_found_dead_after_a_reboot_has_no_final_state() {
    assert_eq!(entry_after(&[fixture("after-reboot")], true).outcome, Some(Outcome::Lost));
}

#[test]
fn the_pod_collector_marking_a_starting_pod_as_failed_is_no_final_state() {
    let mut pod = fixture("no-image");
    pod["status"]["containerStatuses"][0]["state"] = json!({"waiting": {"reason": "ContainerCreating"}});

    assert_eq!(entry_after(&[pod], true).outcome, Some(Outcome::Lost));
}
