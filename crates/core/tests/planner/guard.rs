//! The guard's verdict on one eviction, and the leader's next step for a pod that it holds.

use std::collections::BTreeMap;

use lifeboat_core::{
    guard::{self, Case, Eviction, GuardStep, Site, Verdict, WhyEvicted, judge, next_step},
    model::{
        grace::Grace,
        heartbeat::Liveness,
        node::NodeView,
        notice::Notice,
        pod::{BudgetView, GuardMark, PodView, ServiceView},
        reads::{Answer, Answers, Freshness, PodQuery, Read, Value},
        workload::{ReadyPod, Size, WorkloadState},
    },
    policy::Policy,
    replace::{QuotaLoans, Tries},
    schedule::Outlook,
    util::time::Timestamp,
};

use crate::{
    at,
    example::{pod_of, read_policy, ready_node, warning, workload, workload_read},
};

fn pod() -> PodView {
    PodView { name: "old".into(), node: "drained".into(), ..pod_of("Deployment", "web") }
}

fn mark(second: i64) -> GuardMark {
    GuardMark { since: at(second), ..GuardMark::default() }
}

/// Each node is named after its outlook.
fn outlook_of(node: &str) -> Outlook {
    match node {
        "staying" => Outlook::Stays,
        "urgent" => Outlook::Urgent,
        _ => Outlook::MayBeDrained,
    }
}

fn node(name: &str) -> NodeView {
    let outlook = outlook_of(name);
    NodeView { unschedulable: !outlook.stays(), shutting_down: outlook == Outlook::Urgent, ..ready_node(name) }
}

fn site(node: &NodeView) -> Site<'_> {
    Site {
        node,
        liveness: Liveness::default(),
        notices: Vec::new(),
        drained_since: None,
        heard_clouds: &[],
        has_agent: false,
    }
}

/// Someone's eviction of a single replica, on a node that they drain.
struct Review {
    policy: &'static str,
    eviction: Eviction,
    has_leader: bool,
    is_paused: bool,
    pod: PodView,
    size: Size,
    /// The node of a Ready peer.
    peer_on: Option<&'static str>,
    /// The API server has a cordon on the pod's node, which the watch has yet to show.
    is_just_cordoned: bool,
    budget: Option<BudgetView>,
    notice: Option<Notice>,
    refused_uid: Option<&'static str>,
}

impl Review {
    fn new() -> Self {
        Self {
            policy: "",
            eviction: Eviction::default(),
            has_leader: true,
            is_paused: false,
            pod: pod(),
            size: Size::Replicas(1),
            peer_on: None,
            is_just_cordoned: false,
            budget: None,
            notice: None,
            refused_uid: None,
        }
    }

    fn of_eviction(eviction: Eviction) -> Self {
        Self { eviction, ..Self::new() }
    }

    fn of_pod(pod: PodView) -> Self {
        Self { pod, ..Self::new() }
    }

    fn is_held(&self) -> bool {
        matches!(self.verdict(), Verdict::Hold { .. })
    }

    /// At second 100.
    fn verdict(&self) -> Verdict {
        let (pod, nodes) = (&self.pod, ["staying", "cordoned", "urgent", "drained"].map(node));
        let ready: Vec<_> = self.peer_on.map(|node| ("peer", node)).into_iter().chain([("old", &*pod.node)]).collect();
        let state = WorkloadState { size: self.size, ..workload(1, &ready) };
        let fresh_node = NodeView { unschedulable: self.is_just_cordoned, ..node(&pod.node) };
        let values = [
            (Read::QuotaLeft(pod.namespace.clone()), Value::QuotaLeft(Default::default())),
            (Read::Services(pod.namespace.clone()), Value::Services(Vec::new())),
            (Read::Pod(pod.key()), Value::Pod(Some(Box::new(pod.clone())))),
            (Read::Node(pod.node.clone()), Value::Node(Some(Box::new(fresh_node)))),
            (Read::ReadyPods(PodQuery::like(pod)), Value::ReadyPods(state.ready.clone())),
        ];
        let of_workload = pod.replicator().map(|key| (Read::Workload(key), Value::Workload(state)));
        let case = Case {
            now: at(100),
            policy: &read_policy(self.policy),
            eviction: &Eviction { namespace: pod.namespace.clone(), name: pod.name.clone(), ..self.eviction.clone() },
            leader_guards: self.has_leader,
            is_paused: self.is_paused,
            has_marked_it_passing: true,
            cannot_be_marked: false,
            may_have_loans: false,
            refused_uid: self.refused_uid,
            site_of: &|name| {
                let site = site(nodes.iter().find(|node| node.name == name)?);
                Some(Site { notices: self.notice.iter().filter(|_| name == pod.node).collect(), ..site })
            },
            budgets_of: &|_| self.budget.iter().collect(),
        };
        let verdict = judge(&case, &Answers::new(&known(values.into_iter().chain(of_workload))));
        assert_ne!(verdict, Verdict::NeedsAnswer);
        verdict
    }
}

fn known(values: impl IntoIterator<Item = (Read, Value)>) -> BTreeMap<Read, Answer<Value>> {
    values.into_iter().map(|(read, value)| (read, Answer::Known(value))).collect()
}

#[test]
fn a_last_ready_pod_is_held_unless_one_of_these_applies() {
    assert!(Review::new().is_held());
    let exceptions = [
        Review::of_eviction(Eviction { is_lifeboats: true, ..Eviction::default() }),
        Review::of_eviction(Eviction { is_dry_run: true, ..Eviction::default() }),
        Review::of_eviction(Eviction { grace: Some(0), ..Eviction::default() }),
        Review::of_eviction(Eviction { uid: Some("another".into()), ..Eviction::default() }),
        Review { has_leader: false, ..Review::new() },
        Review { is_paused: true, ..Review::new() },
        Review { size: Size::Deleted, ..Review::new() },
        Review::of_pod(PodView { ready: false, ..pod() }),
        Review::of_pod(PodView { namespace: "kube-system".into(), ..pod() }),
        Review::of_pod(PodView { replace_first: Some(false), ..pod() }),
        Review::of_pod(PodView { inline_disk: true, ..pod() }),
        Review::of_pod(PodView { can_be_detached: false, ..pod() }),
        Review::of_pod(PodView { node: "urgent".into(), ..pod() }),
    ];
    for (index, review) in exceptions.into_iter().enumerate() {
        assert!(!review.is_held(), "exception {index}");
    }
}

#[test]
fn the_policy_can_exempt_a_node() {
    for policy in ["rules: [{action: ignore}]", "rules: [{replaceFirst: false}]"] {
        assert!(!Review { policy, ..Review::new() }.is_held(), "{policy}");
    }
}

#[test]
fn the_policy_can_include_kube_system() {
    let policy = "workloads: [{namespaces: [kube-system], replaceFirst: true}]";
    assert!(Review { policy, ..Review::of_pod(PodView { namespace: "kube-system".into(), ..pod() }) }.is_held());
}

#[test]
fn a_peer_counts_only_on_a_node_that_stays() {
    let with_peer = |node| Review { peer_on: Some(node), ..Review::new() }.is_held();
    assert_eq!(["staying", "cordoned", "urgent", "drained"].map(with_peer), [false, true, true, true]);
}

#[test]
fn a_peer_on_its_own_node_counts_only_if_the_api_server_says_that_the_node_stays() {
    let held = [false, true].map(|is_just_cordoned| {
        let pod = PodView { node: "staying".into(), ..pod() };
        Review { pod, peer_on: Some("staying"), is_just_cordoned, ..Review::new() }.is_held()
    });
    assert_eq!(held, [false, true]);
}

#[test]
fn a_budget_holds_a_pod_with_peers_only_if_one_more_replica_is_what_it_lacks() {
    let held = [(0, 3), (0, 2), (1, 2), (0, 4)].map(|(allowed, desired_healthy)| {
        let budget = Some(BudgetView { allowed, desired_healthy, expected: 3, ..BudgetView::default() });
        Review { peer_on: Some("staying"), budget, size: Size::Replicas(3), ..Review::new() }.is_held()
    });
    assert_eq!(held, [true, false, false, false]);
}

#[test]
fn only_on_a_node_that_stays_is_the_caller_told_of_a_success() {
    let is_refused = |node: &str| {
        let verdict = Review::of_pod(PodView { node: node.into(), ..pod() }).verdict();
        let Verdict::Hold { refusal, .. } = verdict else { panic!("{verdict:?}") };
        refusal.is_some()
    };
    assert_eq!(["staying", "drained"].map(is_refused), [false, true]);
}

#[test]
fn under_a_stated_deadline_a_pod_is_held_only_while_it_can_still_have_its_grace() {
    let held = [(14, false), (15, false), (14, true)].map(|(grace, inferred)| {
        let notice = Some(Notice { inferred, ..warning() });
        Review { notice, ..Review::of_pod(PodView { grace, ..pod() }) }.is_held()
    });
    assert_eq!(held, [true, false, false]);
}

#[test]
fn a_mark_holds_until_the_timeout_and_never_longer() {
    let held = [41, 40, 9000].map(|since| {
        let pod = PodView { guarded: Some(mark(since)), ..pod() };
        Review { policy: "guardTimeout: 1m", pod, ..Review::new() }.is_held()
    });
    assert_eq!(held, [true, false, false]);
}

/// A pod that was marked at second 0 and detached at second 1, and whose replacement was Ready at second 10.
struct HeldPod {
    replicas: usize,
    /// The name of its workload's only Ready pod.
    ready: Option<&'static str>,
    balanced: Vec<ServiceView>,
    is_paused: bool,
    has_drain: bool,
    cannot_evict: Option<&'static str>,
}

impl HeldPod {
    fn new() -> Self {
        Self {
            replicas: 1,
            ready: Some("new"),
            balanced: Vec::new(),
            is_paused: false,
            has_drain: false,
            cannot_evict: None,
        }
    }

    fn step(&self, second: i64) -> GuardStep {
        self.step_and_reads(second).0.0
    }

    fn step_and_reads(&self, second: i64) -> ((GuardStep, Option<Timestamp>), BTreeMap<Read, Freshness>) {
        let pod = PodView { detached_at: Some(at(1)), awaits_ready: Some(1), renewed_at: Some(at(second)), ..pod() };
        let ready = self.ready.map(|name| ReadyPod {
            name: name.into(),
            node: "staying".into(),
            since: Some(at(10)),
            ..ReadyPod::default()
        });
        let state = WorkloadState { ready: ready.into_iter().collect(), ..workload(self.replicas, &[]) };
        let store = known([
            (workload_read(&pod), Value::Workload(state)),
            (Read::Services(String::new()), Value::Services(self.balanced.clone())),
        ]);
        let node = node(&pod.node);
        let held = guard::HeldPod {
            withdrawal: &Default::default(),
            shares: Default::default(),
            now: at(second),
            policy: &Policy::default(),
            pod: &pod,
            mark: &mark(0),
            site: Some(&site(&node)),
            is_paused: self.is_paused,
            has_drain: self.has_drain,
            budget: None,
            tries: &Tries::default(),
            loans: &|_| QuotaLoans::default(),
            cannot_evict: self.cannot_evict,
            outlook_of: &outlook_of,
        };
        let answers = Answers::new(&store);
        (next_step(&held, &answers), answers.take_asked())
    }
}

fn evict() -> GuardStep {
    GuardStep::Evict(Grace::own(30), WhyEvicted::Replaced)
}

#[test]
fn a_replaced_pod_is_evicted_however_many_replicas_an_autoscaler_has_added() {
    assert_eq!(HeldPod { replicas: 9, ..HeldPod::new() }.step(10), evict());
}

#[test]
fn a_pod_is_not_its_own_replacement() {
    assert_eq!(HeldPod { ready: Some("old"), ..HeldPod::new() }.step(10), GuardStep::Wait);
}

#[test]
fn behind_a_load_balancer_it_outlasts_its_replacements_readiness() {
    let balanced = vec![ServiceView {
        selector: pod().labels,
        balancer: Some(lifeboat_core::model::pod::Balancer::ThroughEndpoints),
        ..ServiceView::default()
    }];
    let held = HeldPod { balanced, ..HeldPod::new() };
    assert_eq!(
        [25, 26].map(|second| held.step(second)),
        [GuardStep::Wait, GuardStep::Withdraw(lifeboat_core::util::time::secs(3))]
    );
}

#[test]
fn at_the_timeout_the_guard_gives_up_unless_the_pod_can_go_now() {
    assert_eq!(HeldPod::new().step(300), evict());
    for held in
        [HeldPod { cannot_evict: Some("a budget"), ..HeldPod::new() }, HeldPod { ready: None, ..HeldPod::new() }]
    {
        assert!(matches!(held.step(300), GuardStep::GiveUp(..)));
    }
}

#[test]
fn a_drain_of_lifeboats_own_is_left_to_move_the_pod() {
    let step = |is_paused| HeldPod { has_drain: true, is_paused, ..HeldPod::new() }.step(10);
    assert_eq!([false, true].map(step), [GuardStep::Wait, GuardStep::Unmark]);
}

#[test]
fn the_guard_follows_a_workload_closely_only_while_no_drain_does() {
    let follows = |has_drain| {
        let (_, reads) = HeldPod { has_drain, ready: None, ..HeldPod::new() }.step_and_reads(10);
        reads.get(&workload_read(&pod())).is_some_and(|it| it.is_followed)
    };
    assert_eq!([false, true].map(follows), [true, false]);
}

#[test]
fn a_repeated_eviction_spares_a_new_pod_of_the_same_name_unless_its_node_is_drained_too() {
    let on = |node: &str| Review {
        refused_uid: Some("earlier"),
        ..Review::of_pod(PodView { node: node.into(), ..pod_of("StatefulSet", "db") })
    };
    let by_uid = Eviction { uid: Some("db".into()), ..Eviction::default() };
    for (case, review, is_spared) in [
        ("it runs elsewhere", on("staying"), true),
        ("it has no node yet", on(""), true),
        ("its node is drained", on("drained"), false),
        ("its node has just been cordoned", Review { is_just_cordoned: true, ..on("staying") }, false),
        ("it is the same pod", Review { refused_uid: Some("db"), ..on("staying") }, false),
        ("the caller names its UID", Review { eviction: by_uid, ..on("staying") }, false),
    ] {
        assert_eq!(matches!(review.verdict(), Verdict::Gone(_)), is_spared, "{case}");
    }
}
