//! Lays the overview out in 80 columns.

use lifeboat_core::util::{
    text::{count, span},
    time::{Timestamp, to_second},
};
use lifeboat_engine::{FinishingPod, Roll, SilentNode};

use super::{DrainRow, Overview, Provider, Replica};
use crate::{
    commands::NO_CONTROLLER,
    terminal::{BAD, DOUBTFUL, GOOD, STRONG, paint, plain, wrap},
};

const NODES_SHOWN: usize = 8;
const PODS_SHOWN: usize = 2;

pub fn draw(overview: &Overview, now: Timestamp) -> String {
    let dry_run = if overview.dry_run { "; it is a dry run, and changes nothing" } else { "" };
    let leader = overview.leader.as_ref().map(|it| format!("{}{dry_run}", replica(it)));
    let if_led = |text: String| overview.leader.as_ref().map(|_| text);
    let distrusted = overview.distrusted.first().map(|first| {
        format!("the power readings of {}, such as {}", count(overview.distrusted.len(), "node"), plain(first))
    });
    let sources = match (overview.expects_agents, &overview.sources) {
        (true, sources) if sources.is_empty() => "the agents, which `lifeboat doctor` tests".to_owned(),
        (true, sources) => format!("{}, and the agents", providers(sources, "")),
        (false, sources) => providers(sources, "none but the Nodes themselves"),
    };
    let facts = [
        ("Leader", Some(leader.unwrap_or_else(|| paint(BAD, NO_CONTROLLER)))),
        ("Standby", if_led(overview.standby.as_ref().map_or_else(|| paint(DOUBTFUL, "none"), replica))),
        ("Sources", if_led(sources)),
        ("Power", if_led(providers(&overview.witnesses, "none, so a dead node needs `lifeboat fence`"))),
        ("Distrusted", distrusted.map(|it| paint(DOUBTFUL, it))),
        ("Policy", overview.policy_problem.as_ref().map(|it| paint(BAD, format!("refused: {}", plain(it))))),
        ("Webhook", overview.webhook_problem.as_ref().map(|it| paint(BAD, plain(it)))),
        ("Pause", overview.pause.as_ref().map(|it| paint(DOUBTFUL, plain(&it.to_string())))),
        ("Brake", overview.brake.as_ref().map(|it| paint(BAD, plain(it)))),
    ];
    let fact = |(name, text): (&str, Option<String>)| {
        Some(wrap(0, &format!("{} {}", paint(STRONG, format!("{:10}", format!("{name}:"))), text?)))
    };
    let mut lines: Vec<_> = facts.into_iter().filter_map(fact).collect();
    if !overview.stalls.is_empty() {
        lines.push(format!("\n{}", paint(BAD, "Planned work needs you")));
        lines.extend(overview.stalls.iter().map(|stall| wrap(2, &plain(stall))));
    }
    lines.extend(silent(overview, now));
    lines.extend(overview.rolls.iter().flat_map(roll));
    lines.extend(finishing(overview));
    let lists = [("Under way", &overview.drains), ("Waiting for a turn", &overview.queue), ("Ahead", &overview.ahead)];
    if lists.iter().all(|(_, drains)| drains.is_empty()) && overview.silent.is_empty() && overview.finishing.is_empty()
    {
        lines.push("\nNo node is being drained, and none is due to be.".to_owned());
    }
    for (heading, drains) in lists.into_iter().filter(|(_, drains)| !drains.is_empty()) {
        lines.push(format!("\n{}", paint(STRONG, format!("{heading}: {}", count(drains.len(), "node")))));
        let mut said = "";
        for it in drains.iter().take(NODES_SHOWN) {
            lines.push(wrap(2, &headline(it, now)));
            // The nodes of a queue mostly wait for the same thing.
            if !it.message.is_empty() && (it.needs_a_person || std::mem::replace(&mut said, &it.message) != it.message)
            {
                lines.push(wrap(4, &plain(&it.message)));
            }
            let pods = it.waiting.iter().take(PODS_SHOWN);
            lines.extend(pods.map(|waiting| wrap(4, &plain(&format!("{}: {}", waiting.pod, waiting.reason)))));
            if it.waiting.len() > PODS_SHOWN {
                let more = count(it.waiting.len() - PODS_SHOWN, "more pod");
                lines.push(wrap(4, &format!("and {more}: lifeboat explain {}", plain(&it.node))));
            }
        }
        if drains.len() > NODES_SHOWN {
            lines.push(format!("  and {} more, which `-o json` lists", drains.len() - NODES_SHOWN));
        }
    }
    lines.join("\n")
}

fn silent(overview: &Overview, now: Timestamp) -> Option<String> {
    let describe = |SilentNode { node, since }: &SilentNode| match since {
        Some(at) => format!("{} (for {})", plain(node), span(now.duration_since(*at))),
        None => plain(node),
    };
    let named: Vec<_> = overview.silent.iter().take(NODES_SHOWN).map(describe).collect();
    let more =
        overview.silent_count.checked_sub(named.len()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let heading = format!(
        "Silent: {} with no heartbeat, and no proof that the machine is off",
        count(overview.silent_count, "node")
    );
    (!named.is_empty()).then(|| {
        format!("\n{}\n{}", paint(DOUBTFUL, heading), wrap(2, &(named.join(", ") + &more.unwrap_or_default())))
    })
}

fn finishing(overview: &Overview) -> Vec<String> {
    let describe = |FinishingPod { until, pod, node, evicted_by }: &FinishingPod| {
        wrap(2, &plain(&format!("{pod} on {node}: {evicted_by} waits until it ends, or until {}", to_second(*until))))
    };
    let mut lines: Vec<_> = overview.finishing.iter().take(NODES_SHOWN).map(describe).collect();
    if overview.finishing_count > lines.len() {
        lines.push(format!("  and {} more", overview.finishing_count - lines.len()));
    }
    let heading = format!("Left to finish in other people's drains: {}", count(overview.finishing_count, "pod"));
    (!lines.is_empty()).then(|| format!("\n{}", paint(STRONG, heading))).into_iter().chain(lines).collect()
}

fn roll(Roll { requested, progress, given_up_nodes, .. }: &Roll) -> Vec<String> {
    let by = requested.as_ref().map(|author| format!(", requested {}", plain(&author.to_string()))).unwrap_or_default();
    let heading = wrap(0, &paint(STRONG, format!("Roll of {}{by}", count(progress.nodes(), "node"))));
    let given_up = given_up_nodes.iter().map(|node| wrap(2, &plain(&format!("given up: lifeboat explain {node}"))));
    [format!("\n{heading}"), wrap(2, &progress.to_string())].into_iter().chain(given_up).collect()
}

fn replica(Replica { name, node, version }: &Replica) -> String {
    let node = node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    plain(&format!("{name}{node}, version {version}"))
}

fn providers(all: &[Provider], if_none: &str) -> String {
    let describe = |Provider { name, problem }: &Provider| match problem {
        None => format!("{} {}", plain(name), paint(GOOD, "works")),
        Some(problem) => format!("{} {} ({})", plain(name), paint(BAD, "fails"), plain(problem)),
    };
    if all.is_empty() { if_none.to_owned() } else { all.iter().map(describe).collect::<Vec<_>>().join(", ") }
}

fn headline(drain: &DrainRow, now: Timestamp) -> String {
    let phase = drain.phase.map_or("not yet seen by a leader", <&str>::from);
    let deadline = drain.deadline.map(|at| match at > now {
        true => format!("deadline in {}", span(at.duration_since(now))),
        false => format!("deadline {} ago", span(now.duration_since(at))),
    });
    let parts = [
        Some(if drain.needs_a_person { paint(BAD, phase) } else { phase.to_owned() }),
        drain.cause.map(|cause| cause.to_string()),
        drain.pods_left.filter(|left| *left > 0).map(|left| format!("{} left", count(left as usize, "pod"))),
        deadline,
    ];
    format!("{}: {}", paint(STRONG, plain(&drain.node)), parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
