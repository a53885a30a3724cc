//! Plays the random stories, and sums up what the judge says of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    thread,
};

use lifeboat_judge::{Excuse, History, history::WorkloadKind};

use crate::{
    known_faults, random, setting,
    story::{SECOND, THE_END, Time},
};

const USUAL_SEEDS: u64 = 2000;

/// What is kept of one seed's run.
struct Summary {
    seed: u64,
    /// The findings that no known fault explains.
    failures: Vec<String>,
    known_faults: BTreeSet<&'static str>,
    excuses: BTreeMap<Excuse, usize>,
    /// The first is with Lifeboat, and the second without.
    measures: [Measures; 2],
}

struct Measures {
    downtime: Time,
    pods_moved: usize,
    nodes_bought: usize,
    jobs_failed: usize,
}

impl Measures {
    fn of(history: &History) -> Self {
        let services = (0..history.workloads.len()).filter(|it| history.workloads[*it].kind != WorkloadKind::Job);
        Self {
            downtime: services.map(|workload| history.downtime(workload).total()).sum(),
            pods_moved: history.moved_pods().count(),
            nodes_bought: history.nodes_bought(),
            jobs_failed: history.workloads.iter().filter(|workload| workload.has_failed).count(),
        }
    }
}

fn play(seed: u64) -> Summary {
    let played = random::story(seed).judge(THE_END, false);
    let unexplained = played.findings().filter(|(_, fault)| fault.is_none()).map(|(finding, _)| finding.to_string());
    let unasked = played.unasked_writes.iter().map(|it| format!("only a plan that nothing asked for led to: {it}"));
    Summary {
        seed,
        failures: unexplained.chain(unasked).collect(),
        known_faults: played.findings().filter_map(|(_, fault)| Some(fault?.name)).collect(),
        measures: [&played.history, &played.twin].map(Measures::of),
        excuses: played.verdict.excuses,
    }
}

fn play_all(seeds: Range<u64>) -> Vec<Summary> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = setting("THREADS").map_or(cores, |threads| threads as usize);
    let share = |thread| seeds.clone().skip(thread).step_by(threads).map(play).collect::<Vec<_>>();
    let mut summaries: Vec<_> = thread::scope(|scope| {
        let shares: Vec<_> = (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        shares.into_iter().flat_map(|share| share.join().expect("no run panics")).collect()
    });
    summaries.sort_by_key(|summary| summary.seed);
    summaries
}

fn seeds_with(summaries: &[Summary], fault: &str) -> Vec<u64> {
    summaries.iter().filter(|it| it.known_faults.contains(fault)).map(|it| it.seed).collect()
}

fn print_totals(summaries: &[Summary]) {
    println!("{} stories{:>24}{:>12}", summaries.len(), "with Lifeboat", "without");
    let row = |name: &str, measure: fn(&Measures) -> usize| {
        let [with, without] = [0, 1].map(|run| summaries.iter().map(|it| measure(&it.measures[run])).sum::<usize>());
        println!("  {name:<22}{with:>12}{without:>12}");
    };
    row("seconds of downtime", |it| (it.downtime / SECOND) as usize);
    row("pods moved", |it| it.pods_moved);
    row("nodes bought", |it| it.nodes_bought);
    row("Jobs failed", |it| it.jobs_failed);
    println!("Excuses, with their uses and the stories that used them:");
    for excuse in summaries.iter().flat_map(|it| it.excuses.keys()).collect::<BTreeSet<_>>() {
        let uses: Vec<_> = summaries.iter().filter_map(|it| it.excuses.get(excuse).copied()).collect();
        println!("  {:<30}{:>8}{:>8}", format!("{excuse:?}"), uses.iter().sum::<usize>(), uses.len());
    }
    println!("Known faults, with the stories that show them and the first seeds:");
    for fault in known_faults::all() {
        let seeds = seeds_with(summaries, fault.name);
        println!("  {:<44}{:>6}  {:?}", fault.name, seeds.len(), &seeds[..seeds.len().min(3)]);
    }
}

#[test]
fn the_invariants_hold_in_random_stories() {
    if let Some(seed) = setting("SEED") {
        let story = random::story(seed);
        println!("{story:?}\n{}", story.judge(THE_END, setting("TRACE").is_some()).report());
        return assert_eq!(play(seed).failures, Vec::<String>::new());
    }
    let (first, seeds) = (setting("FIRST").unwrap_or(0), setting("SEEDS").unwrap_or(USUAL_SEEDS));
    let summaries = play_all(first..first + seeds);
    print_totals(&summaries);
    let failed: Vec<_> = summaries.iter().filter(|summary| !summary.failures.is_empty()).collect();
    for summary in &failed {
        for failure in &summary.failures {
            println!("seed {}: {failure}", summary.seed);
        }
    }
    if let Some(first) = failed.first() {
        panic!("{} seeds fail. Replay the first with: make simulate SEED={}", failed.len(), first.seed);
    }
    for fault in known_faults::all().filter(|_| first == 0 && seeds >= USUAL_SEEDS) {
        let is_found = !seeds_with(&summaries, fault.name).is_empty();
        assert!(is_found, "no story shows {} any more. If it is mended, take it out of known_faults", fault.name);
    }
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for seed in 0..30 {
        let [first, second] = [(); 2].map(|()| random::story(seed).judge(THE_END, true));
        assert!(first.report() == second.report() && first.hash_of_writes == second.hash_of_writes, "seed {seed}");
    }
}

#[test]
fn the_stories_reach_every_kind_of_write() {
    let lines: Vec<_> = (0..400).flat_map(|seed| random::story(seed).judge(THE_END, false).log).collect();
    for write in [
        "evict", "override", "detach", "force", "hand", "renew", "complete", "leave", "add", "close", "end", "guard",
        "unguard", "reserve", "hold", "give", "cut", "restore", "withdraw", "readmit", "tell", "untell", "publish",
    ] {
        let count = lines.iter().filter(|line| line.contains(&format!("Lifeboat: {write} "))).count();
        assert!(count >= 3, "the stories are too tame: {write} happens {count} times");
    }
}
