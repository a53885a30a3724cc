//! Which conditions make a node unhealthy, and after how long.

use lifeboat_core::{
    detect::signals,
    model::{
        node::{Condition, NodeView, Truth},
        receipts,
    },
    policy::{ConditionEffect, Policy},
    util::time::secs,
};

use crate::{at, example::read_policy};

fn effect(policy: &str, kind: &str, status: Truth, reason: &str) -> Option<ConditionEffect> {
    read_policy(policy).effect_of(&Condition { kind: kind.into(), status, reason: reason.into(), since: None })
}

fn minutes(minutes: i64) -> Option<ConditionEffect> {
    Some(ConditionEffect::After(secs(60 * minutes)))
}

#[test]
fn a_preset_knows_only_its_own_conditions_and_which_status_is_bad() {
    for (preset, kind, status, reason, expected) in [
        ("", "KernelDeadlock", Truth::True, "", None),
        ("node-problem-detector", "KernelDeadlock", Truth::True, "", minutes(1)),
        ("node-problem-detector", "KernelDeadlock", Truth::Unknown, "", None),
        ("node-problem-detector", "KubeletUnhealthy", Truth::True, "", minutes(10)),
        ("node-problem-detector", "FrequentKubeletRestart", Truth::True, "", Some(ConditionEffect::Reported)),
        ("node-problem-detector", "KernelReady", Truth::False, "", None),
        ("eks-node-agent", "KernelReady", Truth::False, "", minutes(30)),
        ("eks-node-agent", "KernelReady", Truth::True, "", None),
        ("eks-node-agent", "AcceleratedHardwareReady", Truth::False, "", minutes(10)),
        (
            "eks-node-agent",
            "ContainerRuntimeReady",
            Truth::False,
            "PodStuckTerminating",
            Some(ConditionEffect::Reported),
        ),
        ("aks-gpu", "XIDErrors", Truth::True, "", minutes(10)),
    ] {
        assert_eq!(effect(&format!("healthPresets: [{preset}]"), kind, status, reason), expected, "{preset} {kind}");
    }
}

#[test]
fn a_gpu_that_eks_only_failed_to_look_at_gets_an_event_and_no_drain() {
    let judge = |reason| effect("healthPresets: [eks-node-agent]", "AcceleratedHardwareReady", Truth::False, reason);
    for reason in ["DCGMError", "DCGMFieldError150", "DCGMHealthCode27", "DCGMHealthCode67"] {
        assert_eq!(judge(reason), Some(ConditionEffect::Reported), "{reason}");
    }
    for reason in ["DCGMDiagnosticFailure", "DCGMHealthCode4", "DCGMHealthCode110", "NvidiaXID79Error"] {
        assert_eq!(judge(reason), minutes(10), "{reason}");
    }
}

#[test]
fn an_entry_takes_a_presets_place_for_the_reasons_that_it_names() {
    let policy = "healthPresets: [eks-node-agent]\n\
                  unhealthyConditions: [{type: NetworkingReady, status: 'False', for: 2h, reasons: [IPAMDNotRunning]}]";
    let found =
        ["IPAMDNotRunning", "InterfaceNotUp"].map(|reason| effect(policy, "NetworkingReady", Truth::False, reason));
    assert_eq!(found, [minutes(120), minutes(30)]);
}

#[test]
fn an_empty_list_of_reasons_and_an_unknown_preset_are_refused() {
    for (policy, problem) in [
        ("unhealthyConditions: [{type: A, status: 'True', for: 1m, reasons: []}]", "`reasons` is empty"),
        ("healthPresets: [npd]", "node-problem-detector"),
    ] {
        let error = Policy::read(policy.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_cancelled_condition_stays_cancelled_when_its_agent_renews_its_time() {
    let policy = Policy::read(&b"unhealthyConditions: [{type: Gpu, status: 'False', for: 0}]"[..]).unwrap();
    let notice_of = |since| {
        let unhealthy_conditions = vec![Condition {
            kind: "Gpu".into(),
            status: Truth::False,
            since: Some(at(since)),
            ..Condition::default()
        }];
        signals::announced(&NodeView { unhealthy_conditions, ..NodeView::default() }, &policy, at(100)).remove(0)
    };
    assert!(receipts::cover(&receipts::of(&[notice_of(0)]), &notice_of(50)));
}
