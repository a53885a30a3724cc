//! Tables that are worked out once, so that judging a node does not go through every pod of the cluster.

use std::collections::{BTreeMap, HashMap};

use super::{
    cluster::{AntiAffinityTerm, Cluster, Host, PlacedPod},
    spread::Spreads,
};
use crate::{
    model::{
        heartbeat::Liveness,
        reads::{Answer, Read, Value},
        selector::Selector,
        workload::ReadyPod,
    },
    policy::Policy,
    schedule::Outlook,
    util::time::Timestamp,
};

/// Pods, hosts and budgets are named by their index in the cluster.
pub(super) struct Index<'a> {
    pub cluster: &'a Cluster,
    /// The cluster's answers, with each workload's Ready pods filled in.
    pub answers: BTreeMap<Read, Answer<Value>>,
    pub host_named: HashMap<&'a str, usize>,
    /// By host, as things stand.
    pub outlooks: Vec<Outlook>,
    pub on_host: Vec<Vec<usize>>,
    /// By host, what its pods have not asked for.
    free: Vec<BTreeMap<&'a str, f64>>,
    /// Of all the pods that take room. Most pods have this one, and so have nobody to preempt.
    pub lowest_priority: i32,
    /// By pod.
    pub budgets_of: Vec<Vec<usize>>,
    /// By pod, the number of its workload. A bare pod is a workload of its own.
    pub workload_of: Vec<usize>,
    members: Vec<Vec<usize>>,
    /// They come in pairs, whose numbers differ in the last bit.
    pub groups: Vec<AntiAffinityGroup<'a>>,
    /// By pod.
    pub groups_of: Vec<Vec<usize>>,
    pub spreads: Spreads<'a>,
}

/// The pods that state one term of anti-affinity, or those that it selects. Neither may join the other.
pub(super) struct AntiAffinityGroup<'a> {
    pub topology_key: &'a str,
    /// By that label's value on their node.
    pub pods: HashMap<&'a str, Vec<usize>>,
}

pub(super) fn opposite(group: usize) -> usize {
    group ^ 1
}

impl<'a> Index<'a> {
    pub fn new(cluster: &'a Cluster, policy: &Policy, now: Timestamp) -> Self {
        let outlook = |host: &Host| Outlook::of(Some(&host.view), Liveness::default(), [], policy, now);
        let per_pod = || vec![Vec::new(); cluster.pods.len()];
        let amounts = |host: &'a Host| host.allocatable.iter().map(|(name, all)| (name.as_str(), *all)).collect();
        let priorities = cluster.pods.iter().filter(|pod| !pod.view.is_placeholder).map(|pod| pod.priority);
        let mut index = Self {
            cluster,
            answers: with_ready_pods(cluster),
            host_named: cluster.hosts.iter().map(|host| host.view.name.as_str()).zip(0..).collect(),
            outlooks: cluster.hosts.iter().map(outlook).collect(),
            on_host: vec![Vec::new(); cluster.hosts.len()],
            free: cluster.hosts.iter().map(amounts).collect(),
            lowest_priority: priorities.min().unwrap_or(0),
            budgets_of: per_pod(),
            workload_of: Vec::new(),
            members: Vec::new(),
            groups: Vec::new(),
            groups_of: per_pod(),
            spreads: Spreads::default(),
        };
        let (mut workloads, mut terms) = (HashMap::new(), HashMap::<&AntiAffinityTerm, Vec<usize>>::new());
        for (number, pod) in cluster.pods.iter().enumerate() {
            index.on_host[pod.host].push(number);
            // Any ordinary pod pushes a placeholder aside.
            for (name, amount) in pod.needs.requests.iter().filter(|_| !pod.view.is_placeholder) {
                *index.free[pod.host].entry(name).or_default() -= amount;
            }
            let key = (&pod.view.namespace, pod.view.workload_label().ok_or(number));
            let workload = *workloads.entry(key).or_insert_with(|| {
                index.members.push(Vec::new());
                index.members.len() - 1
            });
            index.members[workload].push(number);
            index.workload_of.push(workload);
            pod.needs.anti_affinity.iter().for_each(|term| terms.entry(term).or_default().push(number));
        }
        let labelled = Labelled::new(&cluster.pods);
        for (number, budget) in cluster.budgets.iter().enumerate() {
            let Some(selector) = &budget.selector else { continue };
            for pod in labelled.select(std::slice::from_ref(&budget.namespace), selector) {
                index.budgets_of[pod].push(number);
            }
        }
        index.spreads =
            Spreads::new(cluster, |namespace, selector| labelled.select(std::slice::from_ref(namespace), selector));
        for (term, stating) in terms {
            index.add_group(&term.topology_key, stating);
            index.add_group(&term.topology_key, labelled.select(&term.namespaces, &term.selector));
        }
        index
    }

    fn add_group(&mut self, topology_key: &'a str, members: Vec<usize>) {
        let (cluster, mut group) = (self.cluster, AntiAffinityGroup { topology_key, pods: HashMap::new() });
        for pod in members {
            self.groups_of[pod].push(self.groups.len());
            if let Some(domain) = cluster.hosts[cluster.pods[pod].host].labels.get(topology_key) {
                group.pods.entry(domain).or_default().push(pod);
            }
        }
        self.groups.push(group);
    }

    /// How much of a resource the node would have left once its `preempted` pods had gone.
    pub fn free(&self, host: usize, resource: &str, preempted: &[usize]) -> f64 {
        let freed = preempted.iter().filter_map(|pod| self.cluster.pods[*pod].needs.requests.get(resource));
        self.free[host].get(resource).unwrap_or(&0.0) + freed.sum::<f64>()
    }

    /// The pods of this pod's workload that serve, itself included.
    pub fn serving_peers(&self, pod: usize) -> impl Iterator<Item = (usize, &'a PlacedPod)> + Clone {
        let peers = self.members[self.workload_of[pod]].iter().map(|peer| (*peer, &self.cluster.pods[*peer]));
        peers.filter(|(_, peer)| peer.view.ready && peer.view.termination.is_none())
    }
}

fn with_ready_pods(cluster: &Cluster) -> BTreeMap<Read, Answer<Value>> {
    let mut ready = BTreeMap::<_, Vec<_>>::new();
    for PlacedPod { view, host, .. } in &cluster.pods {
        if view.ready
            && view.termination.is_none()
            && view.detached_at.is_none()
            && let Some(key) = view.replicator()
        {
            let node = cluster.hosts[*host].view.name.clone();
            ready.entry(Read::Workload(key)).or_default().push(ReadyPod {
                name: view.name.clone(),
                node,
                ..ReadyPod::default()
            });
        }
    }
    let mut answers = cluster.answers.clone();
    for (read, answer) in &mut answers {
        if let Answer::Known(Value::Workload(workload)) = answer {
            workload.ready = ready.remove(read).unwrap_or_default();
            workload.unlisted = 0;
            workload.detached.clear();
        }
    }
    answers
}

/// Finds pods by their labels.
struct Labelled<'a> {
    pods: &'a [PlacedPod],
    by_namespace: HashMap<&'a String, Vec<usize>>,
    by_label: HashMap<(&'a str, &'a str), Vec<usize>>,
}

impl<'a> Labelled<'a> {
    fn new(pods: &'a [PlacedPod]) -> Self {
        let mut labelled = Self { pods, by_namespace: HashMap::new(), by_label: HashMap::new() };
        for (number, pod) in pods.iter().enumerate() {
            labelled.by_namespace.entry(&pod.view.namespace).or_default().push(number);
            pod.view.labels.iter().for_each(|label| labelled.by_label.entry(label).or_default().push(number));
        }
        labelled
    }

    /// No namespace means any.
    fn select(&self, namespaces: &[String], selector: &Selector) -> Vec<usize> {
        let mut lists: Vec<_> = selector.match_labels.iter().map(|label| self.by_label.get(&label)).collect();
        if let [namespace] = namespaces {
            lists.push(self.by_namespace.get(namespace));
        }
        let shortest = lists.into_iter().map(|list| list.map_or(&[][..], Vec::as_slice)).min_by_key(|list| list.len());
        let mut selected = shortest.map_or_else(|| (0..self.pods.len()).collect(), <[usize]>::to_vec);
        selected.retain(|pod| {
            let view = &self.pods[*pod].view;
            (namespaces.is_empty() || namespaces.contains(&view.namespace)) && selector.matches(&view.labels)
        });
        selected
    }
}
