//! `lifeboat report`: what the drains of a period did, from the records that are kept.

use kube::{api::ListParams, core::DeserializeGuard};
use lifeboat_api::NodeDrain;
use lifeboat_cluster::kube::Kube;
use lifeboat_core::{
    ledger::report::{KEEP_FOR, MOST_KEPT, Report, ReportedRecord, Tally, WorkloadReport},
    util::{
        text::{self, count, span},
        time::{Shift, SignedDuration, Timestamp, to_second},
    },
};
use serde_json::json;

use crate::{
    cli::{self, Format},
    terminal::{Exit, STRONG, paint, plain, say, say_json, wrap},
};

const ROWS_SHOWN: usize = 10;
const NAME_WIDTH: usize = 26;

pub async fn report(kube: &Kube, args: cli::ReportArgs) -> anyhow::Result<Exit> {
    let record = |listed: DeserializeGuard<NodeDrain>| {
        let record = listed.0.ok().filter(|record| !record.spec.dry_run)?;
        let (created, is_managed) = (record.created(), record.is_managed());
        Some(ReportedRecord::new(record.spec.node_name, created, is_managed, record.status?))
    };
    let records = kube.list_quickly(&kube.all(), ListParams::default(), record).await.map_err(super::about_records)?;
    let now = Kube::now();
    let report = Report::of(&records, now.minus(args.since), now);
    match args.output.output {
        Format::Json => say_json(&json!(report)),
        Format::Text => say(draw(&report, args.since, if args.all { usize::MAX } else { ROWS_SHOWN }, now).join("\n")),
    }
    Ok(Exit::Fine)
}

fn draw(report: &Report, period: SignedDuration, most: usize, now: Timestamp) -> Vec<String> {
    let Tally { drains, pods, harmed, unknown, .. } = report.total;
    let unseen =
        if unknown > 0 { format!(" Lifeboat did not see how {unknown} of them ended.") } else { String::new() };
    let (drains, pods) = (count(drains, "drain"), count(pods, "pod"));
    let mut lines = vec![
        wrap(0, &format!("In the last {}: {drains}, {pods}, {harmed} of them harmed.{unseen}", span(period))),
        wrap(0, &reach(report, now)),
    ];
    if report.total.drains == 0 {
        return lines;
    }
    let mut pools: Vec<_> = report.pools.iter().collect();
    pools.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.harmed, tally.drains)));
    let pool = |(name, tally): (&String, &Tally)| row(if name.is_empty() { "(no pool)" } else { name }, tally);
    let causes = report.causes.iter().map(|(cause, tally)| row(&cause.to_string(), tally));
    let harmed = report.workloads.iter().filter(|workload| workload.tally.harmed > 0).map(suffering);
    let mut timed: Vec<_> = report.workloads.iter().filter(|workload| workload.stop_seconds.is_some()).collect();
    timed.sort_by_key(|workload| std::cmp::Reverse((workload.was_killed, workload.stop_seconds)));
    let columns = |first: &str| format!("{first:NAME_WIDTH$} Drains   Pods Stopped Overran  Lost Stuck Overridden");
    for (heading, rows) in [
        (columns("Cause"), causes.collect::<Vec<_>>()),
        (columns("Node pool"), pools.into_iter().map(pool).collect()),
        ("Workloads that suffered most".to_owned(), harmed.collect()),
        (
            format!("{:58} {:>10} {:>10}", "Longest time to stop", "Needs", "Asks for"),
            timed.into_iter().map(timing).collect(),
        ),
    ] {
        lines.extend((!rows.is_empty()).then(|| format!("\n{}", paint(STRONG, heading))));
        let more = (rows.len() > most).then(|| format!("and {} more, which --all shows", rows.len() - most));
        lines.extend(rows.into_iter().take(most).chain(more));
    }
    lines
}

fn reach(report: &Report, now: Timestamp) -> String {
    let Some(oldest) = report.oldest_record else { return "There are no records.".to_owned() };
    let gap = report.complete_since.map(|at| {
        let (at, age) = (to_second(at), span(KEEP_FOR));
        format!(" Drains before {at} may be missing, since Lifeboat keeps its own records for {age}, and {MOST_KEPT} at most.")
    });
    format!("The oldest record is {} old.{}", span(now.duration_since(oldest)), gap.unwrap_or_default())
}

fn row(name: &str, Tally { drains, pods, stopped, overran, lost, stuck, overridden, .. }: &Tally) -> String {
    let name = text::line(name, NAME_WIDTH);
    format!("{name:NAME_WIDTH$} {drains:6} {pods:6} {stopped:7} {overran:7} {lost:5} {stuck:5} {overridden:10}")
}

fn name(workload: &WorkloadReport) -> String {
    plain(&format!("{}/{}", workload.namespace, workload.workload))
}

fn suffering(workload: &WorkloadReport) -> String {
    let Tally { pods, harmed, overran, lost, stuck, overridden, not_replaced, .. } = workload.tally;
    let harms = [
        (overran, "overran"),
        (lost, "lost"),
        (stuck, "stuck"),
        (overridden, "overridden"),
        (not_replaced, "left before a replacement was Ready"),
    ];
    let harms: String =
        harms.iter().filter(|(pods, _)| *pods > 0).map(|(pods, how)| format!("; {pods} {how}")).collect();
    let headline = wrap(0, &format!("{}: {harmed} of {} harmed{harms}", name(workload), count(pods, "pod")));
    let fixes = workload.fixes.iter().take(3).map(|fix| wrap(4, &format!("fix: {}", plain(fix))));
    [headline].into_iter().chain(fixes).collect::<Vec<_>>().join("\n")
}

fn timing(workload: &WorkloadReport) -> String {
    let needs =
        format!("{}{} s", if workload.was_killed { "> " } else { "" }, workload.stop_seconds.unwrap_or_default());
    format!("{:58} {needs:>10} {:>10}", text::line(&name(workload), 58), format!("{} s", workload.grace_seconds))
}
