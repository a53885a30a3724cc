//! Whose a hook is, and what is known of its limit. When it is let go is tested with the planner.

use lifeboat_core::{
    hook::{self, HeldHook, HookAnswer, HookCall, HookKind, HookTimeout, Instance, NodeState, Ownership},
    model::{
        node::{Condition, NodeView, Truth},
        notice::{Hook, Notice},
    },
    policy::Policy,
    util::time::secs,
};

use crate::{
    at,
    example::{hook_notice, hook_state},
};

#[test]
fn a_hook_is_ours_only_by_the_rules() {
    use HookKind::{Launch, LaunchIntoWarmPool, Terminate};
    use NodeState::{Missing, NotReady, Ready};
    const LISTED: &str = "hooks: {names: [drain, Terminate-LC-Hook]}";
    const OWN_TAG: &str = "hooks: {managedTag: aws-node-termination-handler/managed}";
    // The instance's marks: `t` for the managed tag, `c` for our cluster's tag, and `g` for one of our groups.
    for (policy, name, kind, node, marks, expected) in [
        ("", "lifeboat", Terminate, Ready, "", "Ours"),
        ("", "drain", Terminate, NotReady, "t", "Ours"),
        ("", "ship-logs", Terminate, Ready, "cg", "Theirs"),
        ("", "Terminate-LC-Hook", Terminate, Ready, "tcg", "Theirs"),
        (LISTED, "drain", Terminate, Ready, "", "Ours"),
        (LISTED, "Terminate-LC-Hook", Terminate, Ready, "", "Ours"),
        (LISTED, "lifeboat", Terminate, Ready, "tcg", "Theirs"),
        ("", "boot", Launch, Ready, "t", "Ours"),
        ("", "lifeboat", Launch, Ready, "cg", "Theirs"),
        ("", "Launch-LC-Hook", Launch, Ready, "tcg", "Theirs"),
        ("", "boot", Launch, NotReady, "t", "NeedsReadyNode"),
        (LISTED, "drain", Launch, Missing, "tcg", "NeedsReadyNode"),
        ("", "boot", LaunchIntoWarmPool, Missing, "tcg", "Theirs"),
        (LISTED, "drain", LaunchIntoWarmPool, Missing, "g", "Ours"),
        ("", "lifeboat", Terminate, Missing, "t", "Theirs"),
        ("", "lifeboat", Terminate, Missing, "c", "Ours"),
        ("", "drain", Terminate, Missing, "tg", "Ours"),
        ("", "drain", Terminate, Missing, "cg", "Theirs"),
        (LISTED, "drain", Terminate, Missing, "t", "Theirs"),
        (OWN_TAG, "drain", Terminate, Missing, "t", "Ours"),
        (OWN_TAG, "lifeboat", Terminate, Missing, "", "Theirs"),
    ] {
        let group = if marks.contains('g') { "ours" } else { "theirs" };
        let hook = Hook { group: group.into(), ..hook_notice(name).hook.unwrap() };
        let cluster = if marks.contains('c') { "cluster/ours" } else { "cluster/theirs" };
        let instance = Instance {
            has_managed_tag: marks.contains('t'),
            affiliations: [cluster.into()].into(),
            ..Instance::default()
        };
        let ours = ["cluster/ours".into(), hook::group_affiliation("ours")].into();
        let parsed = Policy::read(policy.as_bytes()).unwrap();
        let found = hook::ownership(&parsed, &hook, kind, node, Some(&instance), Some(&ours));
        assert!(format!("{found:?}").starts_with(expected), "{policy} {name} {kind:?} {node:?} {marks}: {found:?}");
    }
}

#[test]
fn what_has_not_been_read_is_asked_for_and_not_assumed() {
    let ask = |name, node, instance| {
        let hook = hook_notice(name).hook.unwrap();
        hook::ownership(&Policy::default(), &hook, HookKind::Terminate, node, instance, None)
    };
    let instance = Instance::default();
    assert_eq!(ask("lifeboat", NodeState::Ready, None), Ownership::Ours);
    assert_eq!(ask("drain", NodeState::Ready, None), Ownership::NeedsInstance);
    assert_eq!(ask("lifeboat", NodeState::Missing, Some(&instance)), Ownership::NeedsAffiliations);
}

fn hold(ours: Option<bool>, timeout: HookTimeout, answers: &[(HookCall, HookAnswer)]) -> HeldHook {
    let mut hold = HeldHook::new(&hook_notice("lifeboat"), None);
    hold.ours = ours;
    hold.timeout = timeout;
    answers.iter().for_each(|(call, answer)| hold.answered(*call, *answer, at(10)));
    hold
}

const KNOWN: HookTimeout = HookTimeout::Known(secs(300), secs(30_000));

#[test]
fn a_hooks_limit_is_what_is_known_and_never_a_default() {
    use HookAnswer::{Accepted, Denied, Failed, Over};
    use HookCall::{Complete, Renew};
    // The answers come at second 10. The result is the limit, and whether the hook is done with.
    let table: [(_, _, &[(HookCall, HookAnswer)], _, _); 12] = [
        (None, KNOWN, &[], 10, None),
        (Some(true), HookTimeout::NotReadYet, &[(Renew, Accepted)], 10, None),
        (Some(true), HookTimeout::Denied, &[(Renew, Denied)], 9000, None),
        (Some(true), KNOWN, &[(Renew, Accepted)], 10, Some((30_000, false))),
        (Some(true), KNOWN, &[(Renew, Failed)], 10, Some((30_000, false))),
        (Some(true), KNOWN, &[(Renew, Accepted)], 210, Some((310, false))),
        (Some(true), KNOWN, &[(Renew, Failed)], 9000, None),
        (Some(true), KNOWN, &[(Renew, Denied)], 10, Some((300, false))),
        (Some(true), KNOWN, &[(Renew, Denied)], 300, Some((300, true))),
        (Some(true), KNOWN, &[(Renew, Over)], 20, Some((10, true))),
        (Some(true), HookTimeout::Denied, &[(Complete, Accepted)], 20, Some((10, true))),
        (Some(false), KNOWN, &[], 10, Some((300, true))),
    ];
    for (row, (ours, timeout, answers, second, expected)) in table.into_iter().enumerate() {
        let state = hold(ours, timeout, answers).state(at(second));
        let expected = expected.map(|(limit, done)| (at(limit), done));
        assert_eq!(state.map(|state| (state.held_until, state.done)), expected, "row {row}");
    }
}

#[test]
fn only_our_own_hook_is_renewed_or_completed() {
    let renewed = [(HookCall::Renew, HookAnswer::Accepted)];
    let table: [(_, _, &[(HookCall, HookAnswer)], _, _, _); 9] = [
        (None, KNOWN, &[], true, 10, None),
        (Some(false), KNOWN, &[], true, 10, None),
        (Some(true), KNOWN, &[], false, 10, Some(HookCall::Renew)),
        (Some(true), KNOWN, &renewed, false, 109, None),
        (Some(true), KNOWN, &renewed, false, 110, Some(HookCall::Renew)),
        (Some(true), HookTimeout::Denied, &renewed, false, 20, Some(HookCall::Renew)),
        (Some(true), KNOWN, &[(HookCall::Renew, HookAnswer::Denied)], false, 110, None),
        (Some(true), KNOWN, &[(HookCall::Complete, HookAnswer::Failed)], true, 11, Some(HookCall::Complete)),
        (Some(true), KNOWN, &[(HookCall::Complete, HookAnswer::Accepted)], true, 11, None),
    ];
    for (row, (ours, timeout, answers, release, second, expected)) in table.into_iter().enumerate() {
        assert_eq!(hold(ours, timeout, answers).due(release, at(second)), expected, "row {row}");
    }
}

#[test]
fn a_hook_is_pending_until_its_own_state_says_that_it_is_done() {
    let withdrawn = Notice { withdrawn: true, ..hook_notice("withdrawn") };
    let no_hook = Notice { hook: None, ..hook_notice("no hook") };
    let notices = [hook_notice("new"), hook_notice("held"), hook_notice("done"), withdrawn, no_hook];
    let states = [hook_state("held", 0, false), hook_state("done", 0, true)];
    assert_eq!(hook::pending(&notices, &states).map(|notice| notice.id.as_str()).collect::<Vec<_>>(), ["new", "held"]);
}

#[test]
fn a_hook_of_ours_asks_to_be_looked_at_after_each_third_of_its_timeout() {
    let changes = |hold: HeldHook| [0, 100, 200, 300].map(|second| hold.next_change(at(second)));
    assert_eq!(changes(hold(Some(true), KNOWN, &[])), [Some(at(100)), Some(at(200)), Some(at(300)), None]);
    assert_eq!(changes(hold(Some(false), KNOWN, &[])), [None; 4]);
    assert_eq!(changes(hold(Some(true), KNOWN, &[(HookCall::Complete, HookAnswer::Accepted)])), [None; 4]);
}

#[test]
fn an_instance_is_ready_if_any_of_its_nodes_is() {
    let node = |status| NodeView { ready: Condition { status, ..Condition::default() }, ..NodeView::default() };
    let nodes = [node(Truth::Unknown), node(Truth::True)];
    let states = [0, 1, 2].map(|count| NodeState::of(nodes[..count].iter()));
    assert_eq!(states, [NodeState::Missing, NodeState::NotReady, NodeState::Ready]);
}
