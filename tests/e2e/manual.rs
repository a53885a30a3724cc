//! Each page of the manual opens with an example. This runs those of the pages that are no install pages.

use std::collections::BTreeSet;

use anyhow::Context;
use lifeboat_testbed::repository;

use crate::{
    pages::{blocks, commands, run_lines, without_the_chart},
    prelude::*,
};

const INSTALL: &str = "helm install lifeboat charts/lifeboat --namespace lifeboat";
const DRAINED: &str = "helm install lifeboat charts/lifeboat --namespace lifeboat\nlifeboat drain worker-7";
/// `install_pages` runs these whole.
const FOLLOWED_WHOLE: [&str; 6] =
    ["first-drain.md", "install-eks.md", "install-gke.md", "install-aks.md", "install-bare-metal.md", "gitops.md"];

/// The example runs after the commands `before`, where `shop/web` has its only pod on `worker-7`.
async fn opening_prints(page: &str, before: &str, expected: &str) -> Result<()> {
    let bed = without_the_chart(&["worker-7", "worker-8", "worker-9"], Platform::Ec2).await?;
    for (node, pool) in [("worker-7", "spot"), ("worker-8", "metal")] {
        bed.patch(&format!("{NODES}/{node}"), json!({"metadata": {"labels": {"pool": pool}}})).await?;
    }
    bed.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).await?;
    bed.fleet.place(&["worker-7"], 1, [deployment("web", 1).with(json!({"metadata": {"namespace": "shop"}}))]).await?;
    let example = blocks(page, "sh")?.into_iter().next().context("the page has no example")?;
    let variables = [
        ("GROUP", "spot"),
        ("TAG", "latest"),
        ("SLACK_WEBHOOK_URL", "http://127.0.0.1:9/slack"),
        ("SECOND_QUEUE_URL", "http://127.0.0.1:9/000000000000/second"),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();

    let printed = run_lines(&bed, page, commands(&format!("{before}\necho ==\n{example}")), variables).await?;

    assert_has(printed.split_once("==\n").context("the example did not begin")?.1, expected);
    Ok(())
}

macro_rules! openings {
    ($($test:ident: $page:literal, $before:expr, $expected:literal;)*) => {
        const OPENED: &[&str] = &[$($page),*];
        $(
            #[tokio::test]
            async fn $test() -> Result<()> {
                opening_prints($page, $before, $expected).await
            }
        )*
    };
}

openings! {
    agent: "agent.md", INSTALL, "agents: listening on 3 nodes";
    application_teams: "application-teams.md", DRAINED, "shop/Deployment/web";
    check: "check.md", INSTALL, "with 2m of notice";
    dead_nodes: "dead-nodes.md", INSTALL, "Power:";
    draining: "draining.md", INSTALL, "replaced first";
    eviction_guard: "eviction-guard.md", INSTALL, "answered a dry-run eviction";
    from_nth: "from-nth.md", "", "as a dry run";
    get_lifeboat: "get-lifeboat.md", "", "lifeboat 0.";
    hooks: "hooks.md", "", "the arguments are valid";
    index: "README.md", INSTALL, "Leader:";
    notifications: "notifications.md", INSTALL, "has been upgraded";
    other_drainers: "other-drainers.md", INSTALL, "answered a dry-run eviction";
    planned_work: "planned-work.md", INSTALL, "Step 1: worker-8";
    policy: "policy.md", "", "deadline: 30m";
    redfish: "redfish.md", INSTALL, "has been upgraded";
    runbook: "runbook.md", INSTALL, "ok    permissions";
    status_and_report: "status-and-report.md", DRAINED, "1 drain";
    upgrading: "upgrading.md", INSTALL, "ok    permissions";
    why_is_this_pod_still_here: "why-is-this-pod-still-here.md", DRAINED, "replaced first";
}

fn pages() -> Result<Vec<(String, String)>> {
    let mut pages = Vec::new();
    for entry in std::fs::read_dir(repository().join("docs"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            pages.push((entry.file_name().display().to_string(), std::fs::read_to_string(entry.path())?));
        }
    }
    Ok(pages)
}

#[test]
fn every_page_has_a_test() -> Result<()> {
    let tested = OPENED.iter().chain(&FOLLOWED_WHOLE).map(ToString::to_string);
    assert_eq!(BTreeSet::from_iter(pages()?.into_iter().map(|(name, _)| name)), tested.collect());
    Ok(())
}

#[test]
fn the_pages_fit_an_afternoon() -> Result<()> {
    let words: usize = pages()?.iter().map(|(_, page)| page.split_whitespace().count()).sum();
    assert!(words <= 18_000, "they have {words} words: move tables to docs/reference");
    Ok(())
}
