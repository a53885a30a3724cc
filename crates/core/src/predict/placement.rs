//! Whether the replacements of the pods that leave would find room on the nodes that stay.
//!
//! The scheduler's choices are not known. So one way of placing them all is tried, which can show that there is no room.
//! A pod counts as sure of its room only if no way of placing the others could take it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{cluster::PodNeeds, index::opposite, scenario::Scenario};
use crate::{
    model::{
        node::{Taint, Truth},
        selector::Selector,
    },
    util::text::count,
};

/// Sums of decimal fractions are not exact.
const ROUNDING: f64 = 1e-6;
const DOUBT: &str = "whether a replacement finds room";

pub(super) enum Room {
    Sure,
    /// It has room in some outcomes, or has needs that are not modelled. This says which.
    Unsure(String),
    /// The scheduler would make room for it by deleting pods of a lower priority.
    ByPreemption,
    /// With what is wrong with the nodes.
    None(String),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WhyUnschedulable<'a> {
    Closed,
    Selector,
    Taint,
    Volume,
    AntiAffinity,
    Lacks(&'a str),
}

/// The replacements that have been placed so far.
#[derive(Default)]
struct Trial<'a> {
    taken: HashMap<usize, HashMap<&'a str, f64>>,
    /// Pairs of a group and a value of its topology key.
    joined: HashSet<(usize, &'a str)>,
}

/// The pods that look for room at the same time.
struct Competitors<'a> {
    /// For each resource, the sums of the largest one, two, three… requests.
    largest: BTreeMap<&'a str, Vec<f64>>,
    /// For each group, the workloads that have such a pod in it.
    groups: HashMap<usize, HashSet<usize>>,
    total: usize,
}

/// For each pod that a controller would replace.
pub(super) fn place(scenario: &Scenario) -> HashMap<usize, Room> {
    let pods = &scenario.index.cluster.pods;
    let mut displaced: Vec<_> =
        scenario.leaving.keys().copied().filter(|pod| pods[*pod].view.workload.is_some()).collect();
    // The scheduler serves a higher priority first. Within one, the choosiest and the largest go first, which wastes the
    // least room.
    displaced.sort_by_cached_key(|pod| {
        let needs = &pods[*pod].needs;
        let size = |name| needs.requests.get(name).map_or(0, |amount| (amount * 1000.0) as u64);
        std::cmp::Reverse((
            pods[*pod].priority,
            needs.nodes.len() + needs.volumes.len() + needs.anti_affinity.len(),
            size("cpu"),
            size("memory"),
        ))
    });
    let (competitors, mut trial) = (Competitors::new(scenario, &displaced), Trial::default());
    let staying: Vec<_> = (0..scenario.index.cluster.hosts.len()).filter(|it| !scenario.going.contains(it)).collect();
    let room = |pod: usize| {
        let Some(host) = staying.iter().copied().find(|host| trial.why_unschedulable(scenario, pod, *host).is_none())
        else {
            if let Some(host) = staying.iter().copied().find(|host| trial.fits_by_preempting(scenario, pod, *host)) {
                trial.take(scenario, pod, host);
                return (pod, Room::ByPreemption);
            }
            return (
                pod,
                Room::None(describe(staying.iter().filter_map(|host| trial.why_unschedulable(scenario, pod, *host)))),
            );
        };
        trial.take(scenario, pod, host);
        let room = match pods[pod].needs.unknown.as_slice() {
            [] if competitors.leave_room_for(scenario, pod, &staying) => Room::Sure,
            [] => Room::Unsure(format!("{DOUBT}: that depends on where the scheduler puts the other pods")),
            unknown => Room::Unsure(format!("{DOUBT}: it has {}", unknown.join(" and "))),
        };
        (pod, room)
    };
    displaced.into_iter().map(room).collect()
}

fn describe<'a>(reasons: impl Iterator<Item = WhyUnschedulable<'a>>) -> String {
    let mut tally = BTreeMap::<_, usize>::new();
    reasons.for_each(|why_unschedulable| *tally.entry(why_unschedulable).or_default() += 1);
    let part = |(why_unschedulable, nodes)| {
        let why = match why_unschedulable {
            WhyUnschedulable::Closed => "cordoned or not Ready".to_owned(),
            WhyUnschedulable::Selector => "outside its node selector or affinity".to_owned(),
            WhyUnschedulable::Taint => "with a taint that it does not tolerate".to_owned(),
            WhyUnschedulable::Volume => "out of its volume's reach".to_owned(),
            WhyUnschedulable::AntiAffinity => "ruled out by anti-affinity".to_owned(),
            WhyUnschedulable::Lacks("pods") => "at the limit of pods".to_owned(),
            WhyUnschedulable::Lacks(resource) => format!("with too little {resource}"),
        };
        format!("{} {why}", count(nodes, "node"))
    };
    let parts: Vec<_> = tally.into_iter().map(part).collect();
    if parts.is_empty() { "no node stays".to_owned() } else { format!("that leaves {}", parts.join(", ")) }
}

fn requests(needs: &PodNeeds) -> impl Iterator<Item = (&str, f64)> {
    needs.requests.iter().filter(|(_, amount)| **amount > 0.0).map(|(name, amount)| (name.as_str(), *amount))
}

impl<'a> Trial<'a> {
    fn why_unschedulable(&self, scenario: &Scenario<'a>, pod: usize, host: usize) -> Option<WhyUnschedulable<'a>> {
        self.why_unschedulable_without(scenario, pod, host, &[])
    }

    fn fits_by_preempting(&self, scenario: &Scenario<'a>, pod: usize, host: usize) -> bool {
        let (index, pods) = (scenario.index, &scenario.index.cluster.pods);
        if pods[pod].needs.never_preempts || pods[pod].priority <= index.lowest_priority {
            return false;
        }
        // A placeholder's room counts as free already.
        let gives_way = |other: &usize| pods[*other].priority < pods[pod].priority && !pods[*other].view.is_placeholder;
        let preempted: Vec<_> = index.on_host[host].iter().copied().filter(gives_way).collect();
        self.why_unschedulable_without(scenario, pod, host, &preempted).is_none()
    }

    /// What would be wrong with a node once its `preempted` pods had gone.
    fn why_unschedulable_without(
        &self,
        scenario: &Scenario<'a>,
        pod: usize,
        number: usize,
        preempted: &[usize],
    ) -> Option<WhyUnschedulable<'a>> {
        let (index, cluster) = (scenario.index, scenario.index.cluster);
        let (needs, host) = (&cluster.pods[pod].needs, &cluster.hosts[number]);
        let meets = |all: &[Vec<Selector>]| all.iter().all(|any| any.iter().any(|it| it.matches(&host.labels)));
        let bars =
            |taint: &Taint| taint.effect != "PreferNoSchedule" && !needs.tolerations.iter().any(|it| it.covers(taint));
        // A pod that is replaced first is still there when its replacement is placed.
        let remains = |other: &usize| {
            !preempted.contains(other)
                && scenario.leaving.get(other).is_none_or(|it| it.as_ref().is_none_or(|it| it.is_replaced_first()))
        };
        let free = |resource: &str| {
            let freed = preempted.iter().filter_map(|other| cluster.pods[*other].needs.requests.get(resource));
            self.free(scenario, number, resource) + freed.sum::<f64>()
        };
        let is_repelled = |group: &usize| {
            let (group, other) = (opposite(*group), &index.groups[opposite(*group)]);
            host.labels.get(other.topology_key).is_some_and(|domain| {
                self.joined.contains(&(group, domain.as_str()))
                    || other.pods.get(domain.as_str()).is_some_and(|pods| pods.iter().any(remains))
            })
        };
        if host.view.unschedulable || host.view.ready.status != Truth::True || !index.outlooks[number].keeps_serving() {
            Some(WhyUnschedulable::Closed)
        } else if !meets(&needs.nodes) {
            Some(WhyUnschedulable::Selector)
        } else if host.view.taints.iter().any(bars) {
            Some(WhyUnschedulable::Taint)
        } else if !meets(&needs.volumes) {
            Some(WhyUnschedulable::Volume)
        } else if let Some((name, _)) = requests(needs).find(|(name, it)| free(name) + ROUNDING < *it) {
            Some(WhyUnschedulable::Lacks(name))
        } else {
            index.groups_of[pod].iter().any(is_repelled).then_some(WhyUnschedulable::AntiAffinity)
        }
    }

    fn free(&self, scenario: &Scenario, host: usize, resource: &str) -> f64 {
        let taken = self.taken.get(&host).and_then(|taken| taken.get(resource));
        scenario.index.free[host].get(resource).unwrap_or(&0.0) - taken.unwrap_or(&0.0)
    }

    fn take(&mut self, scenario: &Scenario<'a>, pod: usize, host: usize) {
        let (index, cluster) = (scenario.index, scenario.index.cluster);
        for (name, amount) in requests(&cluster.pods[pod].needs) {
            *self.taken.entry(host).or_default().entry(name).or_default() += amount;
        }
        let domain =
            |group: &usize| Some((*group, cluster.hosts[host].labels.get(index.groups[*group].topology_key)?.as_str()));
        self.joined.extend(index.groups_of[pod].iter().filter_map(domain));
    }
}

impl<'a> Competitors<'a> {
    fn new(scenario: &Scenario<'a>, displaced: &[usize]) -> Self {
        let (index, mut competitors) =
            (scenario.index, Self { largest: BTreeMap::new(), groups: HashMap::new(), total: displaced.len() });
        for pod in displaced {
            for (name, amount) in requests(&index.cluster.pods[*pod].needs) {
                competitors.largest.entry(name).or_default().push(amount);
            }
            for group in &index.groups_of[*pod] {
                competitors.groups.entry(*group).or_default().insert(index.workload_of[*pod]);
            }
        }
        for amounts in competitors.largest.values_mut() {
            amounts.sort_by(|one, other| other.total_cmp(one));
            (1..amounts.len()).for_each(|at| amounts[at] += amounts[at - 1]);
        }
        competitors
    }

    /// To shut a pod out, its competitors have to crowd every node that suits it, and each of them lands on only one. A pod
    /// of the same workload that repels it does no harm, since one replacement keeps a workload up.
    fn leave_room_for(&self, scenario: &Scenario<'a>, pod: usize, staying: &[usize]) -> bool {
        let (index, empty) = (scenario.index, Trial::default());
        let mut repelling =
            index.groups_of[pod].iter().filter_map(|group| self.groups.get(&opposite(*group))).flatten();
        if repelling.any(|workload| *workload != index.workload_of[pod]) {
            return false;
        }
        let fewest_to_crowd = |host: &usize| {
            let by_resource = requests(&index.cluster.pods[pod].needs).map(|(name, amount)| {
                let (spare, sums) = (empty.free(scenario, *host, name) - amount + ROUNDING, &self.largest[name]);
                let fitting = sums.partition_point(|sum| *sum <= spare);
                // The last sum has the pod's own request in it.
                if sums[sums.len() - 1] - amount <= spare { self.total } else { fitting + 1 }
            });
            by_resource.min().unwrap_or(self.total)
        };
        let mut needed = 0;
        staying.iter().filter(|host| empty.why_unschedulable(scenario, pod, **host).is_none()).map(fewest_to_crowd).any(
            |competitors| {
                needed += competitors;
                needed >= self.total
            },
        )
    }
}
