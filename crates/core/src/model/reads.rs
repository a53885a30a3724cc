//! Everything that a rule can ask of the cluster, beyond what the watches show.
//!
//! A rule calls a method of [`Answers`], such as `answers.workload(key)`. That gives what is known so far, and notes the
//! [`Read`]. The caller makes the reads that were noted, and runs the rule again when an answer comes.
//!
//! To add a read, add a line to the table below and say how fresh it must be. The compiler then points to the two places
//! that have to carry it out: the executor in `lifeboat-cluster`, and the simulated API server.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    node::NodeView,
    pod::{BudgetView, Key, PodView, ServiceView},
    selector::Selector,
    workload::{MOST_LISTED_REPLICAS, Owner, ReadyPod, Resources, WorkloadRef, WorkloadState},
};

use crate::util::time::Timestamp;

macro_rules! reads {
    ($($(#[$doc:meta])* $method:ident: $name:ident($key:ty) -> $value:ty;)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Read {
            $($(#[$doc])* $name($key),)*
        }

        /// The answer to the [`Read`] of the same name.
        #[derive(Clone, Debug, PartialEq)]
        #[expect(clippy::large_enum_variant, reason = "most answers are workloads, so a box would save nothing")]
        pub enum Value {
            $($name($value),)*
        }

        impl<'a> Answers<'a> {
            $($(#[$doc])* pub fn $method(&self, key: $key) -> Answer<&'a $value> {
                match self.ask(Read::$name(key)) {
                    Answer::Known(Value::$name(value)) => Answer::Known(value),
                    Answer::Known(_) => Answer::Failed("the answer is that of another read".into()),
                    Answer::Failed(problem) => Answer::Failed(problem),
                    Answer::NotYet => Answer::NotYet,
                }
            })*
        }
    };
}

reads! {
    /// A workload, and where its pods are.
    workload: Workload(WorkloadRef) -> WorkloadState;
    /// The same for every workload that keeps a pod running on this node.
    workloads_on: WorkloadsOn(String) -> Vec<(WorkloadRef, WorkloadState)>;
    /// A Job, unless there is none of this name.
    job: Job(Key) -> Option<JobView>;
    /// A PersistentVolumeClaim, unless there is none of this name.
    claim: Claim(Key) -> Option<ClaimView>;
    /// What the quotas of this namespace have left.
    quota_left: QuotaLeft(String) -> QuotaView;
    /// What admission control says of a new pod of this ReplicaSet.
    admission_of_new_pods: AdmissionOfNewPods(Key) -> AdmissionView;
    /// Why admission control would refuse this pod's eviction. What its budget would say does not count.
    refusal_of_eviction: RefusalOfEviction(Key) -> Option<String>;
    /// Whether any Service takes traffic through the nodes' own ports.
    has_balancers: HasBalancers(()) -> bool;
    /// The Services of this namespace that select pods.
    services: Services(String) -> Vec<ServiceView>;
    /// The Services with `externalTrafficPolicy: Local`.
    local_services: LocalServices(()) -> Vec<ServiceView>;
    /// The Ready pods behind a budget or a Service, or beside a pod.
    ready_pods: ReadyPods(PodQuery) -> Vec<ReadyPod>;
    /// The pods that a drain of this node would move. An empty name gives the pods that have no node.
    pods_on: PodsOn(String) -> Vec<PodView>;
    /// Pairs of a node and a volume that is attached to it.
    attachments: Attachments(()) -> BTreeSet<(String, String)>;
    /// One pod, from the API server's cache.
    pod: Pod(Key) -> Option<Box<PodView>>;
    /// One Node, from etcd, for a caller that may be ahead of Lifeboat's watch.
    node: Node(String) -> Option<Box<NodeView>>;
}

/// Nodes that are drained together share an answer that is this fresh.
const SHARED_FOR: Duration = Duration::from_millis(900);
/// Services seldom change, and every drain asks for them.
const SERVICES_LAST: Duration = Duration::from_secs(30);

impl Read {
    pub fn freshness(&self) -> Freshness {
        let lasting = |shared_for, refresh_after| Freshness { shared_for, refresh_after, is_followed: false };
        let refreshed_after = |millis| lasting(SHARED_FOR, Duration::from_millis(millis));
        match self {
            Self::Workload(_)
            | Self::WorkloadsOn(_)
            | Self::Job(_)
            | Self::ReadyPods(_)
            | Self::QuotaLeft(_)
            | Self::PodsOn(_)
            | Self::Pod(_)
            | Self::Node(_) => refreshed_after(5000),
            // Neither a claim's access modes nor its volume can change once it is bound.
            Self::Claim(_) => refreshed_after(30_000),
            Self::AdmissionOfNewPods(_) | Self::RefusalOfEviction(_) => refreshed_after(15_000),
            // A hook is completed for good on the word that there is no load balancer, so that word must be newer than it.
            Self::HasBalancers(()) => lasting(Duration::ZERO, SERVICES_LAST),
            Self::Services(_) => lasting(SHARED_FOR, SERVICES_LAST),
            Self::LocalServices(()) => lasting(SERVICES_LAST, SERVICES_LAST),
            Self::Attachments(()) => refreshed_after(1500),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Freshness {
    /// A rule that asks for the first time can use an answer that someone else asked for this long before.
    pub shared_for: Duration,
    /// An older answer is still used, and is read again meanwhile.
    pub refresh_after: Duration,
    /// A watch keeps the answer up to date for as long as a rule asks for that. Only a workload can be followed.
    pub is_followed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodQuery {
    pub namespace: String,
    pub selector: Selector,
    /// Only the pods of this workload count, less those that are detached from it.
    pub workload: Option<Owner>,
    /// There may be very many, so one page of them has to do. Unlike a whole list, that page is never stale.
    pub may_be_many: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JobView {
    /// It has failed for good, and not for its `activeDeadlineSeconds`.
    pub has_failed: bool,
    pub is_complete: bool,
    /// It has counted a pod as failed.
    pub has_lost_a_pod: bool,
    /// How many more pods it can lose to a drain before it fails. It is `None` if it does not count those.
    pub spare_pods: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimView {
    /// Only one node can write to it.
    pub is_single_writer: bool,
    pub volume: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuotaView {
    /// When the reading began.
    pub read_at: Timestamp,
    /// By the names of [`WorkloadState::pod_size`].
    pub left: Resources,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionView {
    /// When the reading began.
    pub read_at: Timestamp,
    /// It is `None` if the pod would be admitted, or if that cannot be asked.
    pub refusal: Option<String>,
}

/// A slow or failed read means "not known yet". No rule may take it for "there is none".
#[derive(Clone, Debug, PartialEq)]
pub enum Answer<T> {
    NotYet,
    /// With the error. The read is made again.
    Failed(Arc<str>),
    Known(T),
}

/// Where the answers are kept.
pub trait AnswerStore {
    fn answer(&self, read: &Read) -> Answer<&Value>;
}

/// The answers as one run of a rule sees them, with a note of each read that the rule has asked for.
pub struct Answers<'a> {
    store: &'a dyn AnswerStore,
    asked: RefCell<BTreeMap<Read, Freshness>>,
}

impl<'a> Answers<'a> {
    pub fn new(store: &'a dyn AnswerStore) -> Self {
        Self { store, asked: RefCell::default() }
    }

    /// Has a read made again more often than it usually is, because a pod waits for its answer to change.
    pub fn refresh_every(&self, read: Read, period: Duration) {
        let usual = read.freshness();
        let mut asked = self.asked.borrow_mut();
        let freshness = asked.entry(read).or_insert(usual);
        freshness.refresh_after = freshness.refresh_after.min(period);
    }

    /// Has every change of a workload reported as it happens, because a pod waits for one.
    pub fn follow(&self, workload: WorkloadRef) {
        self.asked.borrow_mut().entry(Read::Workload(workload)).or_insert_with_key(Read::freshness).is_followed = true;
    }

    /// The reads that have been asked for, whether or not they had an answer.
    pub fn take_asked(&self) -> BTreeMap<Read, Freshness> {
        self.asked.take()
    }

    fn ask(&self, read: Read) -> Answer<&'a Value> {
        let answer = self.store.answer(&read);
        self.asked.borrow_mut().entry(read).or_insert_with_key(Read::freshness);
        answer
    }
}

impl AnswerStore for BTreeMap<Read, Answer<Value>> {
    fn answer(&self, read: &Read) -> Answer<&Value> {
        self.get(read).map_or(Answer::NotYet, Answer::as_ref)
    }
}

impl<T> Answer<T> {
    pub fn known(self) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::NotYet | Self::Failed(_) => None,
        }
    }

    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Answer<U> {
        match self {
            Self::Known(value) => Answer::Known(convert(value)),
            Self::Failed(problem) => Answer::Failed(problem),
            Self::NotYet => Answer::NotYet,
        }
    }

    pub fn as_ref(&self) -> Answer<&T> {
        match self {
            Self::Known(value) => Answer::Known(value),
            Self::Failed(problem) => Answer::Failed(problem.clone()),
            Self::NotYet => Answer::NotYet,
        }
    }
}

impl PodQuery {
    pub fn of_budget(budget: &BudgetView) -> Self {
        Self {
            namespace: budget.namespace.clone(),
            selector: budget.selector.clone().unwrap_or_default(),
            workload: None,
            may_be_many: usize::try_from(budget.expected).is_ok_and(|pods| pods > MOST_LISTED_REPLICAS),
        }
    }

    /// A Service may have a pod on every node.
    pub fn of_service(service: &ServiceView) -> Self {
        let selector = Selector { match_labels: service.selector.clone(), ..Selector::default() };
        Self { namespace: service.namespace.clone(), selector, workload: None, may_be_many: true }
    }

    /// One page of the pods of its workload that have all its labels. That misses the pods of another revision.
    pub fn like(pod: &PodView) -> Self {
        let selector = Selector { match_labels: pod.labels.clone(), ..Selector::default() };
        Self { namespace: pod.namespace.clone(), selector, workload: pod.workload.clone(), may_be_many: true }
    }
}
