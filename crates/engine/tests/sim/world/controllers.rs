//! The controllers of ReplicaSets, StatefulSets, Jobs and budgets, and the admission of the pods that they make.

use lifeboat_judge::history::{self, Actor, End, Obstacle, WorkloadKind};

use super::{Change, DeletionKind, Pod, PodObject, World};
use crate::story::{Admission, Kind, Placement, SECOND, Time, WorkloadSpec, is_troubled};

pub struct Controller {
    pub replicas: usize,
    /// The Deployment has been deleted, and its ReplicaSet goes on.
    pub is_orphaned: bool,
    /// What its budget asks for now, if it has one.
    pub min_available: Option<usize>,
    /// The host to which its next pods are bound whatever its state, and for how many pods that holds.
    pub(super) blind_bindings: (usize, usize),
    /// How many more pods its budget's status has as healthy than it asks for, and that status's version.
    pub budget: Option<(i32, u64)>,
    /// What its `ReplicaFailure` condition says.
    pub refused_for: Option<Obstacle>,
    /// When its requests for a new pod began to be refused.
    failing_since: Option<Time>,
    /// It makes no request before then, unless one of its own pods changes.
    next_try: Time,
    /// What has held its pods up in this second, each with whether one of its detached pods is the reason.
    pub(super) obstacles: Vec<(Obstacle, bool)>,
    pub truth: history::Workload,
}

impl Controller {
    pub(super) fn new((index, spec): (usize, &WorkloadSpec)) -> Self {
        let kind = match spec.kind {
            Kind::Deployment | Kind::Rollout => WorkloadKind::Replicated,
            Kind::StatefulSet | Kind::Unknown => WorkloadKind::Other,
            Kind::Job { .. } => WorkloadKind::Job,
        };
        let wants_zones = matches!(spec.placement, Placement::SpreadOverZones | Placement::OnePerZone);
        let (name, is_tied) = (format!("w{index}"), matches!(spec.placement, Placement::OnlyOn(_)));
        Self {
            replicas: spec.replicas,
            is_orphaned: false,
            min_available: spec.min_available,
            blind_bindings: (0, 0),
            budget: None,
            refused_for: None,
            failing_since: None,
            next_try: Time::MIN,
            obstacles: Vec::new(),
            truth: history::Workload {
                name,
                kind,
                min_ready: spec.min_ready,
                wants_zones,
                is_tied,
                finish_first: spec.finish_first,
                ..Default::default()
            },
        }
    }

    pub(super) fn wake(&mut self) {
        self.next_try = Time::MIN;
    }

    pub(super) fn note_obstacle(&mut self, obstacle: Obstacle, is_detached_pod: bool) {
        self.obstacles.push((obstacle, is_detached_pod));
    }
}

pub fn tick(world: &mut World) {
    for workload in 0..world.controllers.len() {
        match world.story.workloads[workload].kind {
            Kind::Deployment | Kind::Rollout => scale(world, workload, |it| it.is_active() && it.detached_at.is_none()),
            Kind::StatefulSet => {
                // It needs the name of a pod that has finished.
                for pod in world.pods_where(|pod| pod.workload == workload && pod.is_finished) {
                    world.ask_to_stop(pod, 0, DeletionKind::Plain, Actor::Controller);
                }
                scale(world, workload, |pod| !pod.is_finished);
            }
            Kind::Job { backoff_limit, .. } => run_job(world, workload, backoff_limit),
            Kind::Unknown if world.now < 0 => scale(world, workload, PodObject::is_active),
            Kind::Unknown => {}
        }
        update_budget(world, workload);
    }
}

impl Pod {
    /// It is a Job's, and its kubelet has reported that it finished its work.
    pub fn has_completed(&self) -> bool {
        self.object.report.is_some() && self.truth.runs.iter().any(|run| matches!(run.end, Some((_, End::Completed))))
    }
}

fn run_job(world: &mut World, workload: usize, backoff_limit: usize) {
    let pods = || world.pods.iter().filter(|pod| pod.object.workload == workload);
    if pods().any(Pod::has_completed) {
        return;
    }
    if pods().filter(|pod| !pod.object.is_active()).count() > backoff_limit {
        world.controllers[workload].truth.has_failed = true;
    } else {
        scale(world, workload, PodObject::is_active);
    }
}

fn scale(world: &mut World, workload: usize, counts: fn(&PodObject) -> bool) {
    let is_counted = |pod: &PodObject| pod.workload == workload && counts(pod);
    let (have, want) = (world.objects().filter(|pod| is_counted(pod)).count(), world.controllers[workload].replicas);
    if have > want {
        let usefulness = |pod: &usize| {
            let object = &world.pods[*pod].object;
            (object.host.is_some(), object.is_ready(), usize::MAX - pod)
        };
        let surplus = world.pods_where(is_counted).into_iter().min_by_key(usefulness).expect("it has pods");
        world.delete(surplus, DeletionKind::Plain, Actor::Controller);
    }
    for _ in have..want {
        if !try_to_create(world, workload) {
            return;
        }
    }
    world.controllers[workload].failing_since = None;
    set_refusal(world, workload, None);
}

fn set_refusal(world: &mut World, workload: usize, refused_for: Option<Obstacle>) {
    if std::mem::replace(&mut world.controllers[workload].refused_for, refused_for) != refused_for {
        world.changes.push(Change::Workload(workload));
    }
}

/// After a refusal the controller waits twice as long each time, as its work queue does.
fn try_to_create(world: &mut World, workload: usize) -> bool {
    let (now, spec) = (world.now, &world.story.workloads[workload]);
    let refusal = if spec.admission == Admission::Refuses && is_troubled(now) {
        Some((Obstacle::Admission, false))
    } else if world.is_quota_full(workload) {
        let is_detached = |pod: &PodObject| pod.workload == workload && pod.is_active() && pod.detached_at.is_some();
        Some((Obstacle::Quota, world.objects().any(is_detached)))
    } else {
        None
    };
    let controller = &mut world.controllers[workload];
    let is_waiting = now < controller.next_try;
    if refusal.is_none() && !is_waiting {
        create(world, workload);
        return true;
    }
    let (obstacle, is_detached_pod) = refusal.unwrap_or((Obstacle::BackOff, false));
    controller.note_obstacle(obstacle, is_detached_pod);
    if !is_waiting {
        controller.next_try = now + (now - *controller.failing_since.get_or_insert(now)).max(SECOND);
        set_refusal(world, workload, Some(obstacle));
    }
    false
}

fn create(world: &mut World, workload: usize) {
    let (spec, uid, created) = (&world.story.workloads[workload], world.pods.len(), world.now);
    let first = if spec.kind == Kind::StatefulSet { 0 } else { uid };
    let mut names = (first..).map(|number| format!("w{workload}-{number}"));
    let name = names.find(|name| !world.objects().any(|pod| pod.name == *name)).expect("names do not run out");
    let truth = history::Pod {
        name: name.clone(),
        uid: uid.to_string(),
        workload,
        grace: spec.grace,
        created_at: created,
        ..Default::default()
    };
    let object = PodObject { exists: true, name, workload, created, ..PodObject::default() };
    world.changes.push(Change::Pod { index: uid, object: object.clone(), was_guarded: false });
    world.pods.push(Pod { object, truth });
}

fn update_budget(world: &mut World, workload: usize) {
    let Some(spare) = world.spare_pods(workload) else { return };
    if world.controllers[workload].budget.is_none_or(|(stored, _)| stored != spare) {
        world.controllers[workload].budget = Some((spare, world.next_version()));
        world.changes.push(Change::Budget(workload));
    }
}
