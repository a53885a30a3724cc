//! The API server's answers to Lifeboat's writes. `lifeboat-cluster` turns the same requests into HTTP, and the
//! end-to-end tests hold it to a real API server.

use lifeboat_core::{
    model::{news::NodeNews, node::NodeView, notice, pod_entry::PodAction, receipts::Digest},
    plan::PodStep,
    replace::PodChange,
    util::time::SignedDuration,
};
use lifeboat_engine::{Fault, FaultKind, PodRef, RecordRef, RecordView, Reply, Request, StatusChange};
use lifeboat_judge::history::{Action, Actor, Stop};

use super::{
    cloud,
    objects::{self, AUTOSCALERS_TAINT, GKES_TAINT, host_named, pod_with, stamp},
    reads,
    records::{self, Records, closed},
    trace::{Trace, name_of},
};
use crate::{
    story::{SECOND, Time},
    world::{DeletionKind, OUT_OF_SERVICE, PodObject, World},
};

type Answer = Result<Reply, Fault>;

/// One request as the server sees it.
pub struct Call<'a, 'story> {
    pub world: &'a mut World<'story>,
    pub records: &'a mut Records,
    pub trace: &'a mut Trace,
    pub sent_at: Time,
    /// The leader dies when this reaches 0, even in the middle of a request that takes several writes.
    pub writes_left: &'a mut usize,
}

impl Call<'_, '_> {
    pub fn answer(&mut self, request: &Request) -> Answer {
        match request {
            Request::CreateRecord { name, node, machine, notice } => {
                let record = self.create(name, node, |new| {
                    new.machine = Some(*machine.clone());
                    new.notices = vec![*notice.clone()];
                })?;
                Ok(Reply::Record(Some(Box::new(record))))
            }
            Request::CreateClosedRecord { name, machine, notice, digest } => {
                let record = self.create(name, &digest.node, |new| {
                    new.machine = Some(*machine.clone());
                    new.notices = vec![*notice.clone()];
                    new.digest = Some(digest.clone());
                    new.labelled_finished = true;
                })?;
                Ok(Reply::Record(Some(Box::new(record))))
            }
            Request::WriteWorkloads { record, workloads } => {
                self.update(record, |it| it.status.workloads.clone_from(workloads))
            }
            Request::AddNotice { record, notice } => {
                let is_open = |it: &&RecordView| it.uid == record.uid && !it.labelled_finished && !it.status.is_final();
                if self.records.by_name.get(&record.name).filter(is_open).is_none() {
                    return Ok(Reply::Record(None));
                }
                self.update(record, |open| _ = notice::merge(&mut open.notices, *notice.clone()))?;
                self.answer(&Request::GetRecord { name: record.name.clone() })
            }
            Request::GetRecord { name } => Ok(Reply::Record(self.records.by_name.get(name).cloned().map(Box::new))),
            Request::WriteStatus { record, change } => self.write_status(record, change),
            Request::CloseRecord { record, change, digest } => self.close(record, change, digest),
            Request::LeaveTombstone { name, machine, notices, status, digest } => {
                let is_new = !self.records.by_name.contains_key(name);
                let record = self.create(name, &digest.node, |new| {
                    new.machine = machine.as_deref().cloned();
                    new.notices = notices.clone();
                    new.digest = Some(digest.clone());
                })?;
                self.records.tombstones.extend(is_new.then(|| record.uid.clone()));
                let change = StatusChange { from: vec![record.status.clone().into()], to: status.clone() };
                self.close(&RecordRef::from(&record), &change, digest)?;
                Ok(Reply::Closed(Box::new(closed(&record))))
            }
            Request::AmendDigest { record, digest } => self.update(record, |it| it.digest = Some(digest.clone())),
            Request::EndTurn { record, at } => self.update(record, |it| {
                if let Some(turn) = &mut it.status.turn {
                    turn.ended_at = Some(*at);
                }
            }),
            Request::PatchMarks { from, to } => self.mark(from, to),
            Request::PatchNews { from, to } => self.publish(from, to),
            Request::ListPods { node, .. } => Ok(Reply::Pods(reads::all_pods_on(self.world, node))),
            Request::TellPod { pod, notice } => {
                let pod = self.pod(&pod.uid)?;
                let action = if notice.is_some() { Action::Tell { pod } } else { Action::Untell { pod } };
                self.update_pod(pod, action, |pod| pod.told.clone_from(notice))
            }
            Request::Restore { pod } => {
                let pod = self.pod(&pod.uid)?;
                if self.world.pods[pod].object.is_active() && self.world.pods[pod].object.withdrawn_at.is_some() {
                    self.write()?;
                    self.world.change_pod(pod, |pod| pod.withdrawn_at = None);
                }
                Ok(Reply::Done)
            }
            Request::Step { pod, step, version } => self.step(pod, step, version.as_ref()),
            Request::HandBack { pod } => self.hand_back(pod_with(&pod.uid)),
            Request::DeleteHolder(holder) => self.delete_holder(pod_with(&holder.pod_uid)),
            Request::SetGuard { pod, version, mark } => {
                let pod = self.pod(&pod.uid)?;
                self.check_version(pod, version.as_ref())?;
                self.update_pod(pod, Action::Patch { pod }, |pod| pod.guarded = mark.clone())
            }
            Request::SetPlaceholders { node, pods, .. } => {
                self.write()?;
                match pods.is_empty() {
                    true => self.world.placeholders.remove(&host_named(node)),
                    false => self.world.placeholders.insert(host_named(node)),
                };
                Ok(Reply::Done)
            }
            Request::StoreNotes(notes) => {
                self.write()?;
                self.records.notes.clone_from(notes);
                Ok(Reply::Done)
            }
            Request::Event { about, reason, message, .. } => {
                self.world.log(format_args!("Event {reason} on {}: {message}", name_of(about)));
                self.trace.add_to_hash(self.world.now, &format!("{reason}: {message}"));
                Ok(Reply::Done)
            }
            Request::Provider(request) => Ok(cloud::answer(self.world, self.trace, request)),
            Request::Read(read) => Ok(Reply::Read(reads::read(self.world, read, self.sent_at).into())),
            Request::ListLeaving { node, .. } => Ok(Reply::Pods(reads::pods_on(self.world, node))),
            Request::ListDetached { node } => Ok(Reply::Pods(reads::detached_pods(self.world, node.as_deref()))),
            Request::GetPod { pod } => Ok(reads::pod_version(self.world, pod_with(&pod.uid))),
            Request::ListHolders => Ok(Reply::Holders(reads::holders(self.world))),
            Request::ListPlaceholders => {
                Ok(Reply::Nodes(self.world.placeholders.iter().copied().map(objects::node_name).collect()))
            }
            Request::Watch(_) | Request::DeleteRecord { .. } | Request::StoreBindings(_) => {
                panic!("nothing in a story has the server answer {request:?}")
            }
        }
    }

    fn hand_back(&mut self, pod: usize) -> Answer {
        let object = &self.world.pods[pod].object;
        if object.exists && (object.detached_at.is_some() || object.protected_until.is_some()) {
            self.update_pod(pod, Action::Patch { pod }, |pod| (pod.detached_at, pod.protected_until) = (None, None))?;
        }
        self.delete_holder(pod)
    }

    /// A pod that still has it goes back to its ReplicaSet.
    fn delete_holder(&mut self, pod: usize) -> Answer {
        if self.world.holders.contains_key(&pod) {
            self.write()?;
            self.world.holders.remove(&pod);
            if self.world.pods[pod].object.is_active() && self.world.pods[pod].object.detached_at.is_some() {
                self.world.change_pod(pod, |pod| pod.detached_at = None);
            }
        }
        Ok(Reply::Done)
    }

    fn write(&mut self) -> Result<(), Fault> {
        *self.writes_left =
            self.writes_left.checked_sub(1).ok_or_else(|| Fault::new(FaultKind::Other, "the leader is dead"))?;
        Ok(())
    }

    fn create(&mut self, name: &str, node: &str, fill: impl FnOnce(&mut RecordView)) -> Result<RecordView, Fault> {
        if let Some(existing) = self.records.by_name.get(name) {
            return Ok(existing.clone());
        }
        self.write()?;
        let mut record = self.records.new_record(self.world, name, node);
        record.managed = true;
        record.dry_run = self.world.story.is_dry_run;
        fill(&mut record);
        Ok(self.records.put(self.world, record))
    }

    fn update(&mut self, record: &RecordRef, change: impl FnOnce(&mut RecordView)) -> Answer {
        let live = self.records.by_name.get(&record.name).filter(|live| live.uid == record.uid);
        let mut live = live.cloned().ok_or_else(gone)?;
        self.write()?;
        change(&mut live);
        self.records.put(self.world, live);
        Ok(Reply::Done)
    }

    fn write_status(&mut self, record: &RecordRef, change: &StatusChange) -> Answer {
        let patch = records::status_patch(change);
        if patch.is_empty() {
            return Ok(Reply::Done);
        }
        self.trace.add_to_hash(self.world.now, &serde_json::to_string(&patch).expect("it is JSON"));
        self.update(record, |it| it.status = records::patched(&it.status, patch))
    }

    fn close(&mut self, record: &RecordRef, change: &StatusChange, digest: &Digest) -> Answer {
        self.write_status(record, change)?;
        self.update(record, |it| {
            it.labelled_finished = true;
            it.digest = Some(digest.clone());
        })
    }

    fn mark(&mut self, from: &NodeView, to: &NodeView) -> Answer {
        let node = Some(host_named(&from.name)).filter(|host| self.world.hosts[*host].node.exists).ok_or_else(gone)?;
        let patched = self.world.hosts[node].node.version.to_string() == from.version;
        if patched {
            self.write()?;
            if to.is_victim() && !from.is_victim() {
                self.trace.wrote(self.world.now, Action::Cordon { node });
            }
            if to.has_taint(OUT_OF_SERVICE) && !from.has_taint(OUT_OF_SERVICE) {
                self.trace.wrote(self.world.now, Action::TaintOutOfService { node });
            }
            self.world.change_node(node, |node| {
                node.is_cordoned = to.unschedulable;
                node.is_excluded_from_balancers = to.excluded_from_load_balancers;
                node.has_autoscalers_taint = to.has_taint(AUTOSCALERS_TAINT);
                node.has_gkes_taint = to.has_taint(GKES_TAINT);
                let is_own = |key: &str| ![AUTOSCALERS_TAINT, GKES_TAINT].contains(&key);
                node.taints = to.taints.iter().filter(|taint| is_own(&taint.key)).cloned().collect();
                node.marks = to.marks.clone();
            });
        }
        Ok(Reply::Marked { node: Box::new(objects::node_now(self.world, node)), patched })
    }

    fn publish(&mut self, from: &NodeView, to: &NodeNews) -> Answer {
        let node = Some(host_named(&from.name)).filter(|host| self.world.hosts[*host].node.exists).ok_or_else(gone)?;
        let patched = self.world.hosts[node].node.version.to_string() == from.version;
        if patched {
            self.write()?;
            let conditions = to.conditions.iter().filter(|it| it.own_message.is_some()).cloned().collect();
            self.world.change_node(node, |node| node.news = NodeNews { conditions, ..to.clone() });
        }
        Ok(Reply::Marked { node: Box::new(objects::node_now(self.world, node)), patched })
    }

    fn withdraw(&mut self, pod: usize) -> Answer {
        if self.world.pods[pod].object.is_active() && !self.world.passes_a_dry_run(pod) {
            return Err(Fault::new(FaultKind::Budget, "it would violate the budget"));
        }
        self.write()?;
        let now = self.world.now;
        self.trace.wrote(now, Action::Withdraw { pod });
        self.world.change_pod(pod, |pod| pod.withdrawn_at = Some(now));
        Ok(Reply::Withdrawn { version: self.world.pods[pod].object.version.to_string() })
    }

    fn step(&mut self, named: &PodRef, step: &PodStep, version: Option<&String>) -> Answer {
        let (pod, at, now) = (self.pod(&named.uid)?, stamp(self.sent_at), self.world.now);
        let may_evict = self.world.may_evict(pod);
        let (action, kind, grace) = match step {
            PodStep::Change(PodChange::Detach { awaits_ready, protection, .. }) => {
                return self.detach(pod, *awaits_ready, protection.do_not_disrupt);
            }
            PodStep::Change(PodChange::Renew(protection)) => return self.renew(pod, protection.do_not_disrupt),
            PodStep::Change(PodChange::HandBack(_)) => return self.hand_back(pod),
            PodStep::Withdraw { .. } => return self.withdraw(pod),
            PodStep::Force { .. } => return self.force(pod, version),
            PodStep::Evict { .. } if !may_evict => {
                return Err(Fault::new(FaultKind::Budget, "it would violate the budget"));
            }
            PodStep::Evict { grace, .. } => (PodAction::Evicted, DeletionKind::Eviction, grace.at(at)),
            PodStep::Override { grace, ask_first: true } if may_evict => {
                (PodAction::Evicted, DeletionKind::Eviction, grace.at(at))
            }
            PodStep::Override { grace, .. } => (PodAction::Overridden, DeletionKind::Override, grace.at(at)),
            PodStep::Delete { grace } => (PodAction::Deleted, DeletionKind::Plain, grace.at(at)),
        };
        self.write()?;
        let is_past_budget = !may_evict || kind == DeletionKind::Override;
        let write = match kind {
            DeletionKind::Eviction => Action::Evict { pod, grace: grace * SECOND },
            _ => Action::Delete { pod, grace: grace * SECOND, is_past_budget },
        };
        self.trace.wrote(now, write);
        self.world.ask_to_stop(pod, grace * SECOND, kind, Actor::Lifeboat);
        Ok(Reply::Accepted { action, grace, at })
    }

    fn detach(&mut self, pod: usize, awaits_ready: usize, protected_for: Option<SignedDuration>) -> Answer {
        if !self.world.holders.contains_key(&pod) {
            self.write()?;
            self.world.holders.insert(pod, self.world.now);
        }
        let sent_at = self.sent_at;
        self.update_pod(pod, Action::Detach { pod }, |pod| {
            pod.detached_at = Some(sent_at);
            pod.awaits_ready = Some(awaits_ready);
            pod.renewed_at = None;
            protect(pod, protected_for);
        })?;
        Ok(Reply::Accepted { action: PodAction::Detached, grace: 0, at: stamp(sent_at) })
    }

    fn renew(&mut self, pod: usize, protected_for: Option<SignedDuration>) -> Answer {
        if self.world.pods[pod].object.detached_at.is_none() {
            return Ok(Reply::Done);
        }
        let sent_at = self.sent_at;
        self.update_pod(pod, Action::Patch { pod }, |pod| {
            pod.renewed_at = Some(sent_at);
            protect(pod, protected_for);
        })?;
        Ok(Reply::Accepted { action: PodAction::Detached, grace: 0, at: stamp(sent_at) })
    }

    fn force(&mut self, pod: usize, version: Option<&String>) -> Answer {
        self.check_version(pod, version)?;
        self.write()?;
        self.trace.wrote(self.world.now, Action::Delete { pod, grace: 0, is_past_budget: false });
        self.world.pods[pod].truth.stop.get_or_insert(Stop { at: self.world.now, by: Actor::Lifeboat });
        self.world.change_pod(pod, |pod| pod.exists = false);
        Ok(Reply::Accepted { action: PodAction::ForceDeleted, grace: 0, at: stamp(self.sent_at) })
    }

    fn update_pod(&mut self, pod: usize, action: Action, change: impl FnOnce(&mut PodObject)) -> Answer {
        let workload = &self.world.controllers[self.world.pods[pod].object.workload].truth;
        if workload.updates_refused.contains(self.world.now) {
            return Err(Fault::new(FaultKind::Refused, "an admission policy denied the request"));
        }
        if workload.updates_hang.contains(self.world.now) {
            return Err(Fault::new(FaultKind::TimedOut, "a webhook did not answer"));
        }
        self.write()?;
        self.trace.wrote(self.world.now, action);
        self.world.change_pod(pod, change);
        Ok(Reply::Done)
    }

    fn check_version(&self, pod: usize, version: Option<&String>) -> Result<(), Fault> {
        match version.is_none_or(|version| *version == self.world.pods[pod].object.version.to_string()) {
            true => Ok(()),
            false => Err(Fault::new(FaultKind::Other, "the pod has changed")),
        }
    }

    fn pod(&self, uid: &str) -> Result<usize, Fault> {
        Some(pod_with(uid)).filter(|index| self.world.pods[*index].object.exists).ok_or_else(gone)
    }
}

fn protect(pod: &mut PodObject, protected_for: Option<SignedDuration>) {
    pod.protected_until = protected_for.map(|duration| pod.created + duration.as_secs() * SECOND);
}

fn gone() -> Fault {
    Fault::new(FaultKind::Gone, "not found")
}
