//! Whether the replacements of the pods that leave would find room on the nodes that stay.
//!
//! The scheduler's choices are not known. So one way of placing them all is tried, which can show that there is no room.
//! A pod counts as sure of its room only if no way of placing the others could take it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    candidates::{Candidates, ROUNDING, RuledOut, WhyUnschedulable},
    index::opposite,
    scenario::Scenario,
    spread::SpreadChanges,
};
use crate::util::text::count;

const DOUBT: &str = "whether a replacement finds room";

#[derive(Clone)]
pub(super) enum Room {
    Sure,
    /// It has room in some outcomes, or has needs that are not modelled. This says which.
    Unsure(String),
    /// The scheduler would make room for it by deleting pods of a lower priority.
    ByPreemption,
    /// With what is wrong with the nodes.
    None(String),
}

/// The replacements that have been placed so far.
#[derive(Clone)]
struct Trial<'s, 'a> {
    scenario: &'s Scenario<'a>,
    candidates: &'s Candidates<'a>,
    taken: HashMap<usize, HashMap<&'a str, f64>>,
    /// Pairs of a group and a value of its topology key.
    joined: HashSet<(usize, &'a str)>,
    spreads: SpreadChanges<'a>,
    /// By list of candidates, how many at its start are of no more use.
    used_up: HashMap<usize, usize>,
}

/// The pods that look for room at the same time.
#[derive(Default)]
struct Competitors<'a> {
    /// For each resource, the sums of the largest one, two, three… requests.
    largest: BTreeMap<&'a str, Vec<f64>>,
    /// For each group of anti-affinity and of spread, the workloads that have such a pod in it.
    groups: HashMap<usize, HashSet<usize>>,
    spreads: HashMap<usize, HashSet<usize>>,
    total: usize,
}

/// For each pod that a controller would replace.
pub(super) fn place<'a>(scenario: &Scenario<'a>, candidates: &Candidates<'a>) -> HashMap<usize, Room> {
    let (index, pods) = (scenario.index, &scenario.index.cluster.pods);
    let mut displaced: Vec<_> =
        scenario.leaving.keys().copied().filter(|pod| pods[*pod].view.workload.is_some()).collect();
    if index.cluster.is_one_namespace {
        let doubt = Room::Unsure(format!("{DOUBT}: you may not read the nodes and what runs on them"));
        return displaced.into_iter().map(|pod| (pod, doubt.clone())).collect();
    }
    // The scheduler serves a higher priority first. Within one, the choosiest and the largest go first, which wastes the
    // least room.
    displaced.sort_by_cached_key(|pod| {
        let needs = &pods[*pod].needs;
        let size = |name| needs.requests.get(name).map_or(0, |amount| (amount * 1000.0) as u64);
        let rules = needs.nodes.len() + needs.volumes.len() + needs.anti_affinity.len() + needs.spreads.len();
        std::cmp::Reverse((pods[*pod].priority, rules, size("cpu"), size("memory")))
    });
    let (competitors, empty) = (Competitors::new(scenario, &displaced), Trial::new(scenario, candidates));
    // Pods that ask for the same get the same answer to these two questions.
    let (mut trial, mut is_sure, mut why_none) = (empty.clone(), HashMap::new(), HashMap::new());
    let room = |pod: usize| {
        let asks = (candidates.list_of[pod], index.spreads.stated_by(pod));
        let Some(host) = trial.find_host(pod) else {
            if let Some(host) = trial.find_host_by_preempting(pod) {
                trial.take(pod, host);
                return (pod, Room::ByPreemption);
            }
            return (pod, Room::None(why_none.entry(asks).or_insert_with(|| describe(trial.ruled_out(pod))).clone()));
        };
        trial.take(pod, host);
        let mut has_room = || *is_sure.entry(asks).or_insert_with(|| competitors.leave_room_for(&empty, pod));
        let room = match pods[pod].needs.unknown.as_slice() {
            [] if !competitors.can_shut_out(scenario, pod) && has_room() => Room::Sure,
            [] => Room::Unsure(format!("{DOUBT}: that depends on where the scheduler puts the other pods")),
            unknown => Room::Unsure(format!("{DOUBT}: it has {}", unknown.join(" and "))),
        };
        (pod, room)
    };
    displaced.into_iter().map(room).collect()
}

fn describe(ruled_out: RuledOut) -> String {
    let part = |(why_unschedulable, nodes)| {
        let why = match why_unschedulable {
            WhyUnschedulable::Closed => "cordoned or not Ready".to_owned(),
            WhyUnschedulable::Selector => "outside its node selector or affinity".to_owned(),
            WhyUnschedulable::Taint => "with a taint that it does not tolerate".to_owned(),
            WhyUnschedulable::Volume => "out of its volume's reach".to_owned(),
            WhyUnschedulable::AntiAffinity => "ruled out by anti-affinity".to_owned(),
            WhyUnschedulable::Spread => "ruled out by its topology spread".to_owned(),
            WhyUnschedulable::Lacks("pods") => "at the limit of pods".to_owned(),
            WhyUnschedulable::Lacks(resource) => format!("with too little {resource}"),
        };
        format!("{} {why}", count(nodes, "node"))
    };
    let parts: Vec<_> = ruled_out.into_iter().filter(|(_, nodes)| *nodes > 0).map(part).collect();
    if parts.is_empty() { "no node stays".to_owned() } else { format!("that leaves {}", parts.join(", ")) }
}

impl<'s, 'a> Trial<'s, 'a> {
    fn new(scenario: &'s Scenario<'a>, candidates: &'s Candidates<'a>) -> Self {
        let (index, (taken, joined, mut spreads, used_up)) = (scenario.index, Default::default());
        for pod in scenario.leaving.keys().filter(|pod| !scenario.remains(**pod)) {
            index.spreads.change(&mut spreads, *pod, &index.cluster.hosts[index.cluster.pods[*pod].host], -1);
        }
        Self { scenario, candidates, taken, joined, spreads, used_up }
    }

    /// The nodes that stay, and that could take the pod before any other was placed.
    fn staying_candidates(&self, pod: usize) -> impl Iterator<Item = usize> {
        self.candidates.of(pod, 0).map(|(_, host)| host).filter(|host| !self.scenario.going.contains(host))
    }

    fn find_host(&mut self, pod: usize) -> Option<usize> {
        let (candidates, list) = (self.candidates, self.candidates.list_of[pod]);
        let mut used_up = self.used_up.get(&list).copied().unwrap_or(0);
        let found = candidates.of(pod, used_up).find(|(place, host)| {
            let why = if self.scenario.going.contains(host) {
                Some(WhyUnschedulable::Closed)
            } else {
                self.why_not(pod, *host, &[])
            };
            // Only a spread can come to allow a node that it has ruled out.
            used_up += usize::from(*place == used_up && why.is_some_and(|why| why != WhyUnschedulable::Spread));
            why.is_none()
        });
        self.used_up.insert(list, used_up);
        found.map(|(_, host)| host)
    }

    fn find_host_by_preempting(&self, pod: usize) -> Option<usize> {
        let (index, placed) = (self.scenario.index, &self.scenario.index.cluster.pods[pod]);
        if placed.needs.never_preempts || placed.priority <= index.lowest_priority {
            return None;
        }
        let mut staying =
            self.candidates.by_preempting(pod).iter().copied().filter(|host| !self.scenario.going.contains(host));
        staying.find(|host| self.why_not(pod, *host, &self.candidates.preempted(pod, *host)).is_none())
    }

    fn ruled_out(&self, pod: usize) -> RuledOut<'a> {
        let mut ruled_out = self.candidates.ruled_out(pod, self.scenario.going);
        for why in self.staying_candidates(pod).filter_map(|host| self.why_not(pod, host, &[])) {
            *ruled_out.entry(why).or_default() += 1;
        }
        ruled_out
    }

    /// What is wrong with one of the pod's candidates in this trial, once its `preempted` pods have gone.
    fn why_not(&self, pod: usize, number: usize, preempted: &[usize]) -> Option<WhyUnschedulable<'a>> {
        let (index, cluster) = (self.scenario.index, self.scenario.index.cluster);
        let (needs, host) = (&cluster.pods[pod].needs, &cluster.hosts[number]);
        let remains = |other: &usize| !preempted.contains(other) && self.scenario.remains(*other);
        let is_repelled = |group: &usize| {
            let (group, other) = (opposite(*group), &index.groups[opposite(*group)]);
            host.labels.get(other.topology_key).is_some_and(|domain| {
                self.joined.contains(&(group, domain))
                    || other.pods.get(domain).is_some_and(|pods| pods.iter().any(remains))
            })
        };
        let taken = |resource| self.taken.get(&number).and_then(|taken| taken.get(resource)).unwrap_or(&0.0);
        if let Some((name, _)) =
            needs.amounts().find(|(name, it)| index.free(number, name, preempted) - taken(*name) + ROUNDING < *it)
        {
            Some(WhyUnschedulable::Lacks(name))
        } else if index.groups_of[pod].iter().any(is_repelled) {
            Some(WhyUnschedulable::AntiAffinity)
        } else {
            (!index.spreads.allow(&self.spreads, pod, host)).then_some(WhyUnschedulable::Spread)
        }
    }

    fn take(&mut self, pod: usize, host: usize) {
        let (index, cluster) = (self.scenario.index, self.scenario.index.cluster);
        for (name, amount) in cluster.pods[pod].needs.amounts() {
            *self.taken.entry(host).or_default().entry(name).or_default() += amount;
        }
        let domain = |group: &usize| Some((*group, cluster.hosts[host].labels.get(index.groups[*group].topology_key)?));
        self.joined.extend(index.groups_of[pod].iter().filter_map(domain));
        index.spreads.change(&mut self.spreads, pod, &cluster.hosts[host], 1);
    }
}

impl<'a> Competitors<'a> {
    fn new(scenario: &Scenario<'a>, displaced: &[usize]) -> Self {
        let (index, mut competitors) = (scenario.index, Self { total: displaced.len(), ..Self::default() });
        for pod in displaced {
            for (name, amount) in index.cluster.pods[*pod].needs.amounts() {
                competitors.largest.entry(name).or_default().push(amount);
            }
            for group in &index.groups_of[*pod] {
                competitors.groups.entry(*group).or_default().insert(index.workload_of[*pod]);
            }
            for group in index.spreads.counting(*pod) {
                competitors.spreads.entry(*group).or_default().insert(index.workload_of[*pod]);
            }
        }
        for amounts in competitors.largest.values_mut() {
            amounts.sort_by(|one, other| other.total_cmp(one));
            (1..amounts.len()).for_each(|at| amounts[at] += amounts[at - 1]);
        }
        competitors
    }

    /// Whether a rule can make another workload's pod keep it off a node. One of its own does no harm, since one
    /// replacement keeps a workload up.
    fn can_shut_out(&self, scenario: &Scenario, pod: usize) -> bool {
        let index = scenario.index;
        let repelling = index.groups_of[pod].iter().filter_map(|group| self.groups.get(&opposite(*group)));
        let counted = index.spreads.stated_by(pod).iter().filter_map(|group| self.spreads.get(group));
        repelling.chain(counted).flatten().any(|workload| *workload != index.workload_of[pod])
    }

    /// To leave a pod no room, its competitors have to crowd every node that suits it, and each of them lands on only one.
    fn leave_room_for(&self, empty: &Trial<'_, 'a>, pod: usize) -> bool {
        let index = empty.scenario.index;
        let fewest_to_crowd = |host: usize| {
            let by_resource = index.cluster.pods[pod].needs.amounts().map(|(name, amount)| {
                let (spare, sums) = (index.free(host, name, &[]) - amount + ROUNDING, &self.largest[name]);
                let fitting = sums.partition_point(|sum| *sum <= spare);
                // The last sum has the pod's own request in it.
                if sums[sums.len() - 1] - amount <= spare { self.total } else { fitting + 1 }
            });
            by_resource.min().unwrap_or(self.total)
        };
        let (mut needed, suitable) =
            (0, empty.staying_candidates(pod).filter(|host| empty.why_not(pod, *host, &[]).is_none()));
        suitable.map(fewest_to_crowd).any(|competitors| {
            needed += competitors;
            needed >= self.total
        })
    }
}
