//! `lifeboat report`: what the drains of a period did, from the records that are kept.

use anyhow::ensure;
use kube::{api::ListParams, core::DeserializeGuard};
use lifeboat_api::NodeDrain;
use lifeboat_cluster::kube::Kube;
use lifeboat_core::{
    ledger::report::{KEEP_FOR, MOST_KEPT, Report, ReportScope, ReportedRecord, Tally, WorkloadReport},
    util::{
        periods::Period,
        text::{self, count, span},
        time::{Timestamp, secs, to_second},
    },
};
use lifeboat_engine::EventReason;
use serde_json::json;

use super::{harm, tenant};
use crate::{
    cli::{self, Format, Moment},
    terminal::{Exit, STRONG, paint, plain, say, say_json, wrap},
};

const ROWS_SHOWN: usize = 5;
const NAME_WIDTH: usize = 26;

pub async fn report(kube: &Kube, args: cli::ReportArgs) -> anyhow::Result<Exit> {
    let record = |listed: DeserializeGuard<NodeDrain>| {
        let record = listed.0.ok().filter(|record| !record.spec.dry_run)?;
        let (created, is_managed) = (record.created(), record.is_managed());
        Some(ReportedRecord::new(record.spec.node_name, created, is_managed, record.status?))
    };
    let listed = kube.list_quickly(&kube.all(), ListParams::default(), record).await;
    let now = Kube::now();
    let period = Period::new(args.since.at(now), args.until.map_or(now, |until| until.at(now)));
    ensure!(!period.is_empty(), "--since is {}, which is not before {}", to_second(period.from), to_second(period.to));
    let records = match listed {
        Err(failure) if failure.is_forbidden_by_rbac() => return from_events(kube, period, &args).await,
        result => result.map_err(super::about_records)?,
    };
    let report = Report::of(&records, ReportScope { period, namespace: args.scope.namespace.as_deref() }, now);
    match args.output.output {
        Format::Json => say_json(&json!(report)),
        Format::Text => {
            say([costs(&report, &args), tables(&report, args.all), vec![String::new(), wrap(0, &reach(&report, now))]]
                .concat()
                .join("\n"))
        }
    }
    Ok(Exit::Fine)
}

async fn from_events(kube: &Kube, period: Period, args: &cli::ReportArgs) -> anyhow::Result<Exit> {
    let namespace = tenant::namespace(kube, &args.scope);
    let reasons = [EventReason::WorkloadHarmed, EventReason::OutageAvoided].map(|reason| reason.to_string());
    let is_a_cost =
        |event: &tenant::EventRow| reasons.contains(&event.reason) && (period.from..=period.to).contains(&event.time);
    let mut events = tenant::events(kube, &namespace, is_a_cost).await?;
    events.sort_by_key(|event| event.reason != reasons[0]);
    tenant::show(&namespace, &events, "No Event tells of harm.", args.output.output);
    Ok(Exit::Fine)
}

/// Who was harmed, who was spared, and of whom that is not known.
fn costs(report: &Report, args: &cli::ReportArgs) -> Vec<String> {
    let when = match (args.since, args.until) {
        (Moment::Ago(length), None) => format!("In the last {}", span(length)),
        _ => format!("From {} to {}", to_second(report.since), to_second(report.until)),
    };
    let place = args.scope.namespace.as_ref().map(|namespace| format!(" in {}", plain(namespace))).unwrap_or_default();
    let harmed: std::collections::HashSet<_> =
        report.harm.iter().map(|harm| (&harm.namespace, &harm.workload)).collect();
    let (drains, pods) = (count(report.total.drains, "drain"), count(report.total.pods, "pod"));
    let (harmed, avoided) = (count(harmed.len(), "workload"), count(report.outages_avoided, "outage"));
    let down = span(secs(report.down_seconds));
    let mut lines = vec![wrap(
        0,
        &format!("{when}{place}: {drains}, {pods}. {harmed} harmed, {down} of downtime, {avoided} avoided."),
    )];
    lines.extend(harm::lines(&report.harm, args.all));
    let those =
        |has: fn(&WorkloadReport) -> bool| report.workloads.iter().filter(|it| has(it)).map(name).collect::<Vec<_>>();
    for (heading, names) in [
        ("Outages avoided, because the last Ready pod was replaced first", those(|it| it.outages_avoided > 0)),
        (
            "Not seen throughout, so these may have been harmed too",
            those(|it| it.partly_unseen && it.tally.harmed == 0),
        ),
    ] {
        lines.extend(
            (!names.is_empty()).then(|| format!("\n{}\n{}", paint(STRONG, heading), harm::names(&names, args.all))),
        );
    }
    lines
}

fn tables(report: &Report, all: bool) -> Vec<String> {
    let (mut lines, most) = (Vec::new(), if all { usize::MAX } else { ROWS_SHOWN });
    let mut pools: Vec<_> = report.pools.iter().collect();
    pools.sort_by_key(|(_, tally)| std::cmp::Reverse((tally.harmed, tally.drains)));
    let pool = |(name, tally): (&String, &Tally)| row(if name.is_empty() { "(no pool)" } else { name }, tally);
    let causes = report.causes.iter().map(|(cause, tally)| row(&cause.to_string(), tally));
    let mut timed: Vec<_> = report.workloads.iter().filter(|workload| workload.stop_seconds.is_some()).collect();
    timed.sort_by_key(|workload| std::cmp::Reverse((workload.was_killed, workload.stop_seconds)));
    let columns = |first: &str| format!("{first:NAME_WIDTH$} Drains   Pods Stopped Overran  Lost Stuck Overridden");
    for (heading, rows) in [
        (columns("Cause"), causes.collect::<Vec<_>>()),
        (
            columns("Node pool"),
            pools.into_iter().map(pool).filter(|_| report.pools.keys().any(|name| !name.is_empty())).collect(),
        ),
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
    let unknown = report.total.unknown;
    let unseen =
        if unknown > 0 { format!("Lifeboat did not see how {} ended. ", count(unknown, "pod")) } else { String::new() };
    format!("{unseen}The oldest record is {} old.{}", span(now.duration_since(oldest)), gap.unwrap_or_default())
}

fn row(name: &str, Tally { drains, pods, stopped, overran, lost, stuck, overridden, .. }: &Tally) -> String {
    let name = text::line(name, NAME_WIDTH);
    format!("{name:NAME_WIDTH$} {drains:6} {pods:6} {stopped:7} {overran:7} {lost:5} {stuck:5} {overridden:10}")
}

fn name(workload: &WorkloadReport) -> String {
    plain(&format!("{}/{}", workload.namespace, workload.workload))
}

fn timing(workload: &WorkloadReport) -> String {
    let needs =
        format!("{}{} s", if workload.was_killed { "> " } else { "" }, workload.stop_seconds.unwrap_or_default());
    format!("{:58} {needs:>10} {:>10}", text::line(&name(workload), 58), format!("{} s", workload.grace_seconds))
}
