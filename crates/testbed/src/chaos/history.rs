//! Makes the judge's history of a round, from the API server's audit log and from what the simulated machines know.

use std::{collections::BTreeMap, time::Instant};

use jiff::Timestamp;
use lifeboat_judge::{
    FOREVER, History, SECOND, Span, Spans, Time,
    history::{
        Action, Actor, End, Hindrance, HindranceKind, Hook, Message, Node, NoticeKind, Observed, Pod, Record, Roll,
        Run, Scope, Stop, Workload, WorkloadKind, Write,
    },
};
use serde_json::Value;

use crate::{
    NAMESPACE,
    api::text,
    audit,
    fleet::{self, PodLife},
};

pub struct Evidence {
    pub began_at: Time,
    /// From the start of the trouble until Lifeboat has had time to recover from it.
    pub trouble: Span,
    /// The guard was up and answered in time throughout.
    pub is_guarded: bool,
    pub roll_reboots: bool,
    pub nodes: BTreeMap<String, Node>,
    /// The node that was scaled in, and when its hook was completed.
    pub completed_hook: Option<(String, Time)>,
    /// Every pod that the testbed has known, those of earlier rounds too.
    pub pods: Vec<PodLife>,
    /// Only this round's pods have this in their names.
    pub round: String,
    pub forced_alive: Vec<String>,
    pub writes: Vec<audit::Write>,
    pub warnings: Vec<Warning>,
    /// Each has the time of its deletion, if it was deleted.
    pub records: Vec<(Value, Option<Time>)>,
}

#[derive(Clone)]
pub struct Warning {
    pub node: String,
    pub sent_at: Time,
    pub acknowledged_at: Option<Time>,
}

pub fn now() -> Time {
    Timestamp::now().as_millisecond()
}

pub fn time_of(instant: Instant) -> Time {
    now() - instant.elapsed().as_millis() as Time
}

impl Evidence {
    pub fn history(&self) -> History {
        let mut history = History {
            span: Span::new(self.began_at, now()),
            // The storm itself waits for the final state.
            observed: Observed { power: true, ..Observed::default() },
            nodes: self.nodes.iter().map(|(name, node)| Node { name: name.clone(), ..node.clone() }).collect(),
            hindrances: vec![Hindrance {
                span: self.trouble,
                kind: HindranceKind::SlowRequest,
                scope: Scope::Everything,
            }],
            guarded: if self.is_guarded { Span::since(self.began_at).into() } else { Spans::default() },
            ..History::default()
        };
        // The agent's pod stays with its machine, as a DaemonSet's does.
        for life in self.pods.iter().filter(|pod| pod.name.contains(&self.round) && pod.namespace != NAMESPACE) {
            let pod = self.pod(life, workload_of(&mut history, life));
            history.pods.push(pod);
        }
        for write in &self.writes {
            let action = self.action(&history, write);
            history.writes.extend(action.map(|action| Write { at: write.received_at.as_millisecond(), action }));
        }
        note_effects(&mut history);
        self.note_uncordons(&mut history);
        if let Some((node, at)) = &self.completed_hook {
            history.hooks.push(Hook { node: self.node(node), timeout_at: FOREVER, ended_at: Some(*at) });
            history.writes.push(Write { at: *at, action: Action::CompleteHook { hook: 0 } });
        }
        history.messages = self.warnings.iter().map(|warning| self.message(warning)).collect();
        for (record, deleted_at) in &self.records {
            let Some(node) = self.node(text(&record["spec"]["nodeName"])) else { continue };
            let time = |text: &str| Some(text.parse::<Timestamp>().ok()?.as_millisecond());
            history.records.push(Record { deleted_at: *deleted_at, ..Record::read(record, node, time) });
        }
        history.roll = Some(Roll { reboots: self.roll_reboots, ..roll(&history) });
        history
    }

    fn node(&self, name: &str) -> Option<usize> {
        self.nodes.keys().position(|it| it == name)
    }

    /// The kubelet's own times are exact, and the watch's are late. So the earlier of the two counts.
    fn pod(&self, life: &PodLife, workload: usize) -> Pod {
        let end = life.end.map(|(at, how)| {
            let how = match how {
                fleet::End::Clean => End::Exited,
                fleet::End::Killed => End::Killed,
                fleet::End::WithItsMachine => End::WithItsMachine,
            };
            (at.as_millisecond(), how)
        });
        let stopped_at = end.filter(|(_, how)| *how != End::WithItsMachine).map(|(at, _)| at);
        let asked_at = life.asked_at.map(|at| time_of(at).min(stopped_at.unwrap_or(FOREVER)));
        let gone_at = life.gone_at.map(|at| stopped_at.unwrap_or_else(|| time_of(at)));
        let told_at = asked_at.filter(|asked| end.is_none_or(|(at, _)| *asked <= at));
        let end = end.filter(|_| !self.forced_alive.contains(&life.name));
        let run = life.started_at.map(|at| Run { started_at: at.as_millisecond(), told_at, end });
        let until = asked_at.into_iter().chain(end.map(|(at, _)| at)).min().unwrap_or(FOREVER);
        let serving: Spans = run.iter().map(|run| Span::new(run.started_at, until)).collect();
        let created_at = life.created_at.map_or(self.began_at, time_of);
        Pod {
            name: life.name.clone(),
            uid: life.uid.clone(),
            workload,
            node: self.node(&life.node),
            grace: life.own_grace as Time * SECOND,
            created_at,
            placed_at: Some(created_at),
            stop: asked_at.map(|at| Stop { at, by: Actor::Controller }),
            gone_at,
            runs: Vec::from_iter(run),
            ready: serving.clone(),
            serving,
            ..Pod::default()
        }
    }

    /// Every patch of a Node's marks states its cordon, so a later one, such as for the load balancers, only repeats it.
    fn was_cordoned_before(&self, write: &audit::Write) -> bool {
        let is_earlier =
            |it: &&audit::Write| it.resource == "nodes" && it.name == write.name && it.received_at < write.received_at;
        let last = self.writes.iter().filter(is_earlier).max_by_key(|it| it.received_at);
        last.is_some_and(|it| it.body["spec"]["unschedulable"] == true)
    }

    /// An earlier patch may have failed, so a node is Lifeboat's until the last one, if that lifts the cordon.
    fn note_uncordons(&self, history: &mut History) {
        for node in &mut history.nodes {
            let patches = self.writes.iter().filter(|it| it.resource == "nodes" && it.name == node.name);
            let last = patches.max_by_key(|it| it.received_at).filter(|it| it.body["spec"]["unschedulable"] != true);
            last.into_iter().for_each(|it| node.drained_by_lifeboat.set(it.received_at.as_millisecond(), false));
        }
    }

    /// It is `None` for a write to a record, or to something of an earlier round.
    fn action(&self, history: &History, write: &audit::Write) -> Option<Action> {
        match write.resource.as_str() {
            "nodes" => {
                let (node, spec) = (self.node(&write.name)?, &write.body["spec"]);
                Some(if spec["taints"].to_string().contains("out-of-service") {
                    Action::TaintOutOfService { node }
                } else if spec["unschedulable"] == true && !self.was_cordoned_before(write) {
                    Action::Cordon { node }
                } else {
                    Action::PatchNode { node }
                })
            }
            "nodedrains" => None,
            _ => self.pod_action(history, write),
        }
    }

    fn pod_action(&self, history: &History, write: &audit::Write) -> Option<Action> {
        let (is_eviction, is_delete) = (write.resource == "pods/eviction", write.verb == "delete");
        let options = if is_eviction { &write.body["deleteOptions"] } else { &write.body };
        let uid = text(&options[if is_eviction || is_delete { "preconditions" } else { "metadata" }]["uid"]);
        if !self.pods.iter().any(|pod| pod.uid == uid && pod.name == write.name) {
            return Some(Action::WithoutUid { name: write.name.clone() });
        }
        let pod = history.pods.iter().position(|pod| pod.uid == uid)?;
        let grace = options["gracePeriodSeconds"].as_i64().unwrap_or(0) * SECOND;
        Some(if is_eviction {
            Action::Evict { pod, grace }
        } else if is_delete {
            Action::Delete { pod, grace, is_past_budget: grace > 0 && write.name.starts_with("held") }
        } else if write.body["metadata"]["labels"]["lifeboat.sh/detached"] == "true" {
            Action::Detach { pod }
        } else if write.body["status"]["conditions"][0]["reason"] == "WithdrawnByLifeboat" {
            Action::Withdraw { pod }
        } else {
            Action::Patch { pod }
        })
    }

    fn message(&self, Warning { node, sent_at, acknowledged_at }: &Warning) -> Message {
        let has_it = |record: &Value| record["spec"]["notices"].to_string().contains("Interruption");
        let is_stored = self.records.iter().any(|(record, _)| record["spec"]["nodeName"] == **node && has_it(record));
        // A write can land though its answer says otherwise, so the first one that was sent counts.
        let stores = |it: &&audit::Write| it.resource == "nodedrains" && it.name.starts_with(node) && has_it(&it.body);
        let first = self.writes.iter().filter(stores).map(|write| write.received_at.as_millisecond()).min();
        Message {
            name: format!("the warning for {node}"),
            node: self.node(node),
            sent_at: *sent_at,
            stored_at: first.filter(|_| is_stored),
            acknowledged_at: *acknowledged_at,
        }
    }
}

/// A pod under a shut budget is named `held`, and the only replica of a Deployment `single`.
fn workload_of(history: &mut History, pod: &PodLife) -> usize {
    let is_single = pod.name.starts_with("single");
    let name = if is_single { &pod.app } else { &pod.name };
    history.workloads.iter().position(|workload| workload.name == *name).unwrap_or_else(|| {
        history.workloads.push(Workload {
            name: name.clone(),
            kind: if is_single { WorkloadKind::Replicated } else { WorkloadKind::Other },
            budget_shut: if name.starts_with("held") { Span::since(0).into() } else { Spans::default() },
            ..Workload::default()
        });
        history.workloads.len() - 1
    })
}

/// Notes who stopped each pod, and from when pods were detached and nodes cordoned.
fn note_effects(history: &mut History) {
    for pod in &mut history.pods {
        let notices = pod.node.into_iter().flat_map(|node| &history.nodes[node].notices);
        let has_other_drainer = notices.into_iter().any(|notice| notice.kind == NoticeKind::OtherDrainer);
        if let Some(stop) = pod.stop.as_mut().filter(|_| has_other_drainer) {
            stop.by = Actor::Drainer;
        }
    }
    for Write { at, action } in &history.writes {
        match *action {
            Action::Evict { pod, .. } | Action::Delete { pod, .. } => {
                if let Some(stop) = &mut history.pods[pod].stop {
                    stop.by = Actor::Lifeboat;
                }
            }
            Action::Detach { pod } => history.pods[pod].detached.set(*at, true),
            Action::Cordon { node } => history.nodes[node].drained_by_lifeboat.set(*at, true),
            _ => {}
        }
    }
}

fn roll(history: &History) -> Roll {
    let ordered_at = |node: &Node| node.notices.iter().find(|it| it.kind == NoticeKind::Roll).map(|it| it.stands.from);
    let nodes = (0..history.nodes.len()).filter(|node| ordered_at(&history.nodes[*node]).is_some()).collect();
    let span = Span::since(history.nodes.iter().filter_map(ordered_at).min().unwrap_or(FOREVER));
    Roll { nodes, limit: 1, is_alone: true, span, ..Roll::default() }
}
