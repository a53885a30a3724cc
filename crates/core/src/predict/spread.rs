//! Strict topology spreads, counted as the scheduler counts them.
//!
//! A node that is being drained is still a domain. So once its pods have gone it is the emptiest one, and can keep new pods
//! out of every other.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::cluster::{Cluster, Host, PodNeeds, Spread, Toleration};
use crate::model::selector::Selector;

#[derive(Default)]
pub(super) struct Spreads<'a> {
    groups: Vec<SpreadGroup<'a>>,
    /// By pod, the groups whose constraint it states, and those that count it.
    stated_by: HashMap<usize, Vec<usize>>,
    counting: HashMap<usize, Vec<usize>>,
}

/// The pods that one constraint counts.
struct SpreadGroup<'a> {
    spread: &'a Spread,
    domains: usize,
    /// By domain. A domain that has no pod is left out.
    pods: HashMap<&'a str, usize>,
    /// How many domains have so many pods.
    sizes: BTreeMap<usize, usize>,
}

/// What decides which nodes count for a constraint.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CountedNodes<'a> {
    topology_key: &'a str,
    /// A node counts only if it has the keys of all of the pod's constraints.
    all_keys: Vec<&'a str>,
    selectors: &'a [Vec<Selector>],
    tolerations: Option<&'a [Toleration]>,
}

/// How the counts have changed in one scenario, by group.
#[derive(Clone, Default)]
pub(super) struct SpreadChanges<'a>(HashMap<usize, ChangedGroup<'a>>);

#[derive(Clone)]
struct ChangedGroup<'a> {
    pods: HashMap<&'a str, usize>,
    sizes: BTreeMap<usize, usize>,
}

impl<'a> CountedNodes<'a> {
    fn new(spread: &'a Spread, needs: &'a PodNeeds) -> Self {
        Self {
            topology_key: &spread.topology_key,
            all_keys: needs.spreads.iter().map(|it| &*it.topology_key).collect(),
            selectors: if spread.honours_selectors { &needs.nodes } else { &[] },
            tolerations: spread.honours_taints.then_some(&needs.tolerations),
        }
    }

    fn domain_of<'h>(&self, host: &'h Host) -> Option<&'h str> {
        let counts = self.all_keys.iter().all(|key| host.labels.contains_key(key))
            && host.meets(self.selectors)
            && self.tolerations.is_none_or(|tolerations| host.is_tolerated_by(tolerations));
        host.labels.get(self.topology_key).filter(|_| counts)
    }
}

impl<'a> Spreads<'a> {
    /// `select` finds the pods of a namespace that match a selector.
    pub fn new(cluster: &'a Cluster, select: impl Fn(&String, &Selector) -> Vec<usize>) -> Self {
        let (mut spreads, mut numbers, mut domains) = (Self::default(), HashMap::new(), HashMap::new());
        for (number, pod) in cluster.pods.iter().enumerate() {
            for spread in &pod.needs.spreads {
                let nodes = CountedNodes::new(spread, &pod.needs);
                let group = *numbers.entry((&pod.view.namespace, spread, nodes.clone())).or_insert_with(|| {
                    let all =
                        || cluster.hosts.iter().filter_map(|host| nodes.domain_of(host)).collect::<HashSet<_>>().len();
                    let domains = *domains.entry(nodes.clone()).or_insert_with(all);
                    let selected = select(&pod.view.namespace, &spread.selector).into_iter();
                    let staying = selected.filter(|pod| cluster.pods[*pod].view.termination.is_none());
                    let placed =
                        staying.filter_map(|pod| Some((pod, nodes.domain_of(&cluster.hosts[cluster.pods[pod].host])?)));
                    spreads.add_group(spread, domains, placed)
                });
                spreads.stated_by.entry(number).or_default().push(group);
            }
        }
        spreads
    }

    fn add_group(
        &mut self,
        spread: &'a Spread,
        domains: usize,
        placed: impl Iterator<Item = (usize, &'a str)>,
    ) -> usize {
        let mut group = SpreadGroup { spread, domains, pods: HashMap::new(), sizes: BTreeMap::new() };
        for (pod, domain) in placed {
            self.counting.entry(pod).or_default().push(self.groups.len());
            *group.pods.entry(domain).or_default() += 1;
        }
        group.pods.values().for_each(|pods| *group.sizes.entry(*pods).or_default() += 1);
        group.sizes.insert(0, domains - group.pods.len());
        self.groups.push(group);
        self.groups.len() - 1
    }

    pub fn stated_by(&self, pod: usize) -> &[usize] {
        self.stated_by.get(&pod).map_or(&[], Vec::as_slice)
    }

    pub fn counting(&self, pod: usize) -> &[usize] {
        self.counting.get(&pod).map_or(&[], Vec::as_slice)
    }

    /// Whether a copy of this pod may be added to the node.
    pub fn allow(&self, changes: &SpreadChanges, pod: usize, host: &Host) -> bool {
        self.stated_by(pod).iter().all(|number| {
            let (group, changed) = (&self.groups[*number], changes.0.get(number));
            let Some(domain) = host.labels.get(&group.spread.topology_key) else { return false };
            let pods = changed.and_then(|it| it.pods.get(domain)).or(group.pods.get(domain)).unwrap_or(&0);
            let sizes = changed.map_or(&group.sizes, |it| &it.sizes);
            let fewest = sizes.iter().find(|(_, domains)| **domains > 0).map_or(0, |(pods, _)| *pods);
            let fewest = if group.domains < group.spread.min_domains { 0 } else { fewest };
            pods + usize::from(self.counting(pod).contains(number)) <= fewest + group.spread.max_skew
        })
    }

    /// Notes that the pod leaves this node, or with a `step` of 1 that a copy of it comes.
    pub fn change(&self, changes: &mut SpreadChanges<'a>, pod: usize, host: &'a Host, step: isize) {
        for number in self.counting(pod).iter().collect::<BTreeSet<_>>() {
            let group = &self.groups[*number];
            let Some(domain) = host.labels.get(&group.spread.topology_key) else { continue };
            let changed = changes
                .0
                .entry(*number)
                .or_insert_with(|| ChangedGroup { pods: HashMap::new(), sizes: group.sizes.clone() });
            let pods = changed.pods.entry(domain).or_insert_with(|| group.pods.get(domain).copied().unwrap_or(0));
            changed.sizes.entry(*pods).and_modify(|domains| *domains = domains.saturating_sub(1));
            *pods = pods.saturating_add_signed(step);
            *changed.sizes.entry(*pods).or_default() += 1;
        }
    }
}
