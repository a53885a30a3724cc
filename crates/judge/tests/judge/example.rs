//! A lawful history to begin from, and the means to change it. Times here are in seconds.

use lifeboat_judge::{FOREVER, Rule, SECOND, Span, Spans, Verdict, history::*};

pub const OLD: usize = 0;
pub const NEW: usize = 1;

pub fn span(from: i64, to: i64) -> Span {
    Span::new(from * SECOND, to * SECOND)
}

pub fn during(from: i64, to: i64) -> Spans {
    span(from, to).into()
}

pub fn since(from: i64) -> Spans {
    Span::since(from * SECOND).into()
}

/// It starts at once, is Ready 5 s later, and has a grace of 30 s.
pub fn pod(name: &str, node: usize, created: i64) -> Pod {
    Pod {
        name: name.into(),
        uid: name.into(),
        node: Some(node),
        grace: 30 * SECOND,
        created_at: created * SECOND,
        placed_at: Some(created * SECOND),
        runs: vec![Run { started_at: created * SECOND, told_at: None, end: None }],
        ready: since(created + 5),
        serving: since(created + 5),
        ..Pod::default()
    }
}

/// The pod is asked to stop, exits 2 s later, and is removed a second after that.
pub fn stopped(mut pod: Pod, second: i64, by: Actor) -> Pod {
    let at = second * SECOND;
    pod.stop = Some(Stop { at, by });
    pod.runs[0].told_at = Some(at);
    pod.runs[0].end = Some((at + 2 * SECOND, End::Exited));
    pod.reported_at = Some(at + 3 * SECOND);
    pod.gone_at = pod.reported_at;
    pod.ready = pod.ready.within(Span::new(-FOREVER, at));
    pod.serving = pod.ready.clone();
    pod
}

pub fn write(history: &mut History, second: i64, action: Action) {
    history.writes.push(Write { at: second * SECOND, action });
}

pub fn notice(kind: NoticeKind, from: i64, deadline: Option<i64>) -> Notice {
    Notice { kind, stands: Span::since(from * SECOND), deadline: deadline.map(|it| it * SECOND) }
}

/// Two nodes in two zones, and a Deployment whose only pod is on the first. Nothing happens in its 500 s.
pub fn quiet() -> History {
    let node = |index: usize| Node { name: format!("node-{index}"), zone: Some(index), ..Node::default() };
    History {
        span: span(0, 500),
        observed: Observed { power: true, heartbeats: true, alerts: true, serving: false, final_state: true },
        nodes: vec![node(0), node(1)],
        workloads: vec![Workload { name: "web".into(), kind: WorkloadKind::Replicated, ..Workload::default() }],
        pods: vec![pod("old", 0, -100)],
        ..History::default()
    }
}

/// The first node is warned at 10 s, and goes at 130 s. Its pod is replaced first, and evicted at this second.
pub fn warned_and_evicted_at(second: i64) -> History {
    let mut history = quiet();
    let node = &mut history.nodes[0];
    node.notices.push(notice(NoticeKind::Interruption, 10, Some(130)));
    node.drained_by_lifeboat = since(10);
    node.off = since(130);
    node.silent = since(125);
    history.pods = vec![
        Pod { detached: during(10, second + 3), ..stopped(pod("old", 0, -100), second, Actor::Lifeboat) },
        pod("new", 1, 11),
    ];
    write(&mut history, 10, Action::Cordon { node: 0 });
    write(&mut history, 10, Action::Detach { pod: OLD });
    write(&mut history, second, Action::Evict { pod: OLD, grace: 30 * SECOND });
    let (sent_at, stored_at) = (10 * SECOND, Some(10 * SECOND));
    history.messages.push(Message {
        name: "spot".into(),
        node: Some(0),
        sent_at,
        stored_at,
        acknowledged_at: stored_at,
    });
    history.records.push(Record {
        name: "drain".into(),
        notices: vec!["spot".into()],
        created_at: sent_at,
        started_at: Some(sent_at),
        ended_at: Some(140 * SECOND),
        is_labelled_finished: true,
        entries: vec![Entry { uid: "old".into(), outcome: "Stopped".into(), ..Entry::default() }],
        ..Record::default()
    });
    history
}

pub fn warned() -> History {
    warned_and_evicted_at(17)
}

/// The same, but a person asked for the drain, and the machine stays.
pub fn drained_by_hand_at(second: i64) -> History {
    let mut history = warned_and_evicted_at(second);
    let notices = vec![notice(NoticeKind::Manual, 10, None)];
    history.nodes[0] = Node { notices, drained_by_lifeboat: since(10), ..quiet().nodes.remove(0) };
    history.records[0].ended_at = None;
    history.records[0].is_labelled_finished = false;
    history
}

pub fn rules(verdict: Verdict) -> Vec<Rule> {
    verdict.findings.iter().map(|finding| finding.rule).collect()
}

/// The rules that the history breaks once it has been spoilt. It must break none before.
#[track_caller]
pub fn broken_by(mut history: History, spoil: impl FnOnce(&mut History)) -> Vec<Rule> {
    assert_eq!(lifeboat_judge::judge(&history).findings, [], "the history must be lawful to begin with");
    spoil(&mut history);
    rules(lifeboat_judge::judge(&history))
}
