//! The nodes that could take a pod as the cluster stands. Pods that ask for the same share one list, which is worked out
//! only as far as it is needed. So to judge every node in turn does not go through all the others for each of them.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
};

use super::index::{Index, opposite};
use crate::model::{
    node::Truth,
    selector::{Operator, Selector},
};

/// Sums of decimal fractions are not exact.
pub(super) const ROUNDING: f64 = 1e-6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WhyUnschedulable<'a> {
    Closed,
    Selector,
    Taint,
    Volume,
    AntiAffinity,
    Spread,
    Lacks(&'a str),
}

/// How many nodes each reason rules out.
pub(super) type RuledOut<'a> = BTreeMap<WhyUnschedulable<'a>, usize>;

pub(super) struct Candidates<'a> {
    index: &'a Index<'a>,
    /// By pod, the number of its list.
    pub list_of: Vec<usize>,
    lists: Vec<CandidateList<'a>>,
    hosts_by_label: HashMap<(&'a str, &'a str), Vec<usize>>,
    closed: usize,
}

#[derive(Default)]
struct CandidateList<'a> {
    /// The only nodes that its selectors can match, where they name some, and what is wrong with the rest.
    named: OnceCell<Option<(Vec<usize>, WhyUnschedulable<'a>)>>,
    search: RefCell<CandidateSearch<'a>>,
    by_preempting: OnceCell<Vec<usize>>,
}

#[derive(Default)]
struct CandidateSearch<'a> {
    tried: usize,
    found: Vec<usize>,
    ruled_out: RuledOut<'a>,
}

impl<'a> Candidates<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let (cluster, mut numbers) = (index.cluster, HashMap::new());
        let list_of = |(pod, groups): (&'a super::PlacedPod, &'a Vec<usize>)| {
            let needs = &pod.needs;
            let amounts: Vec<_> = needs.amounts().map(|(name, amount)| (name, amount.to_bits())).collect();
            let (key, next) =
                ((amounts, &needs.nodes, &needs.volumes, &needs.tolerations, groups, pod.priority), numbers.len());
            *numbers.entry(key).or_insert(next)
        };
        let list_of = cluster.pods.iter().zip(&index.groups_of).map(list_of).collect();
        let mut hosts_by_label = HashMap::<_, Vec<_>>::new();
        for (number, host) in cluster.hosts.iter().enumerate() {
            host.labels.iter().for_each(|label| hosts_by_label.entry(label).or_default().push(number));
        }
        let lists = std::iter::repeat_with(CandidateList::default).take(numbers.len()).collect();
        let closed = (0..cluster.hosts.len()).filter(|host| is_closed(index, *host)).count();
        Self { index, list_of, lists, hosts_by_label, closed }
    }

    /// The nodes that could take the pod, each with its place in the list, from the place `first` on.
    pub fn of(&self, pod: usize, first: usize) -> impl Iterator<Item = (usize, usize)> {
        (first..).map_while(move |place| Some((place, self.at(pod, place)?)))
    }

    fn at(&self, pod: usize, place: usize) -> Option<usize> {
        let mut search = self.lists[self.list_of[pod]].search.borrow_mut();
        while search.found.len() <= place {
            let host = self.worth_trying(pod, search.tried)?;
            search.tried += 1;
            match self.why_not(pod, host, &[]) {
                Some(why) => *search.ruled_out.entry(why).or_default() += 1,
                None => search.found.push(host),
            }
        }
        Some(search.found[place])
    }

    /// Those that could take it once their pods of a lower priority had gone.
    pub fn by_preempting(&self, pod: usize) -> &[usize] {
        self.lists[self.list_of[pod]].by_preempting.get_or_init(|| {
            let hosts = (0..).map_while(|place| self.worth_trying(pod, place));
            hosts.filter(|host| self.why_not(pod, *host, &self.preempted(pod, *host)).is_none()).collect()
        })
    }

    pub fn preempted(&self, pod: usize, host: usize) -> Vec<usize> {
        let pods = &self.index.cluster.pods;
        // A placeholder's room counts as free already.
        let gives_way = |other: &usize| pods[*other].priority < pods[pod].priority && !pods[*other].view.is_placeholder;
        self.index.on_host[host].iter().copied().filter(gives_way).collect()
    }

    /// What is wrong with the nodes that are not in the pod's list, apart from those that are `going`.
    pub fn ruled_out(&self, pod: usize, going: &BTreeSet<usize>) -> RuledOut<'a> {
        self.at(pod, usize::MAX - 1);
        let mut ruled_out = self.lists[self.list_of[pod]].search.borrow().ruled_out.clone();
        let named = self.named(pod);
        if let Some((hosts, why)) = named {
            let closed = self.closed - ruled_out.insert(WhyUnschedulable::Closed, self.closed).unwrap_or(0);
            *ruled_out.entry(*why).or_default() += self.index.cluster.hosts.len() - hosts.len() - closed;
        }
        for host in going {
            let why = match named {
                Some((hosts, why)) if hosts.binary_search(host).is_err() && !is_closed(self.index, *host) => Some(*why),
                _ => self.why_not(pod, *host, &[]),
            };
            if let Some(nodes) = why.and_then(|why| ruled_out.get_mut(&why)) {
                *nodes -= 1;
            }
        }
        ruled_out
    }

    fn worth_trying(&self, pod: usize, place: usize) -> Option<usize> {
        match self.named(pod) {
            Some((hosts, _)) => hosts.get(place).copied(),
            None => (place < self.index.cluster.hosts.len()).then_some(place),
        }
    }

    /// A pod that is tied to one node has a list of its own, which must not cost a look at every node.
    fn named(&self, pod: usize) -> Option<&(Vec<usize>, WhyUnschedulable<'a>)> {
        let needs = &self.index.cluster.pods[pod].needs;
        let named = self.lists[self.list_of[pod]].named.get_or_init(|| {
            let by_selectors = needs.nodes.iter().map(|any| (any, WhyUnschedulable::Selector));
            let all = by_selectors.chain(needs.volumes.iter().map(|any| (any, WhyUnschedulable::Volume)));
            let lists = all.filter_map(|(any, why)| {
                Some((any.iter().map(|it| self.named_by(it)).collect::<Option<Vec<_>>>()?.concat(), why))
            });
            let (lists, why) = lists.min_by_key(|(lists, _)| total(lists))?;
            // To gather a long list costs more than to try the nodes until one fits.
            let hosts =
                (total(&lists) <= FEW_NODES).then(|| lists.into_iter().flatten().copied().collect::<BTreeSet<_>>())?;
            Some((hosts.into_iter().collect(), why))
        });
        named.as_ref()
    }

    /// Lists that together have every node which the selector matches. It is `None` if that names no label's value.
    fn named_by(&self, selector: &'a Selector) -> Option<Vec<&[usize]>> {
        let with = |key, value| self.hosts_by_label.get(&(key, value)).map_or(&[][..], Vec::as_slice);
        let equal = selector.match_labels.iter().map(|(key, value)| vec![with(key, value)]);
        let among = selector.match_expressions.iter().filter(|it| it.operator == Operator::In);
        equal
            .chain(among.map(|it| it.values.iter().map(|value| with(&it.key, value)).collect()))
            .min_by_key(|lists| total(lists))
    }

    /// What is wrong with a node whichever others go, once its `preempted` pods have gone.
    fn why_not(&self, pod: usize, number: usize, preempted: &[usize]) -> Option<WhyUnschedulable<'a>> {
        let (index, cluster) = (self.index, self.index.cluster);
        let (needs, host) = (&cluster.pods[pod].needs, &cluster.hosts[number]);
        let repels = |other: &usize| {
            let is_opposed = |group: &usize| index.groups_of[*other].contains(&opposite(*group));
            let has_domain = |group: &&usize| host.labels.contains_key(index.groups[**group].topology_key);
            !preempted.contains(other) && index.groups_of[pod].iter().filter(has_domain).any(is_opposed)
        };
        if is_closed(index, number) {
            Some(WhyUnschedulable::Closed)
        } else if !host.meets(&needs.nodes) {
            Some(WhyUnschedulable::Selector)
        } else if !host.is_tolerated_by(&needs.tolerations) {
            Some(WhyUnschedulable::Taint)
        } else if !host.meets(&needs.volumes) {
            Some(WhyUnschedulable::Volume)
        } else if let Some((name, _)) =
            needs.amounts().find(|(name, it)| index.free(number, name, preempted) + ROUNDING < *it)
        {
            Some(WhyUnschedulable::Lacks(name))
        } else {
            (!index.groups_of[pod].is_empty() && index.on_host[number].iter().any(repels))
                .then_some(WhyUnschedulable::AntiAffinity)
        }
    }
}

const FEW_NODES: usize = 100;

fn total(lists: &[&[usize]]) -> usize {
    lists.iter().map(|list| list.len()).sum()
}

fn is_closed(index: &Index, host: usize) -> bool {
    let view = &index.cluster.hosts[host].view;
    view.unschedulable || view.ready.status != Truth::True || !index.outlooks[host].keeps_serving()
}
