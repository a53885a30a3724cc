//! Keeps the reference, the chart's CRD and its schema true to the code.

use std::{collections::BTreeSet, process::Command};

use lifeboat_core::policy::Policy;
use lifeboat_testbed::{replica::binary, repository};

use crate::prelude::*;

type Names = BTreeSet<String>;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).expect(path)
}

fn output(arguments: &[&str]) -> Result<String> {
    Ok(String::from_utf8(Command::new(binary()).args(arguments).env_clear().output()?.stdout)?)
}

/// The names in the first column of the table under a heading.
fn documented(page: &str, heading: &str) -> Names {
    let page = read(page);
    let section = page.split("\n## ").find(|it| it.trim_start_matches("# ").starts_with(heading)).expect(heading);
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

fn keys(object: &Value) -> Names {
    object.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

#[test]
fn the_charts_crd_is_the_binarys() -> Result<()> {
    assert!(output(&["crd"])? == read("charts/lifeboat/files/crd.yaml"), "run `make generate`");
    Ok(())
}

#[test]
fn the_charts_policy_schema_is_the_codes() -> Result<()> {
    let values: Value = serde_json::from_str(&read("charts/lifeboat/values.schema.json"))?;
    assert!(values["properties"]["policy"] == json!(lifeboat_core::policy::schema()), "run `make generate`");
    Ok(())
}

#[test]
fn every_reason_code_is_documented() {
    let codes = <lifeboat_core::model::reason::Code as strum::VariantNames>::VARIANTS;
    assert_eq!(documented("docs/reference/record.md", "Reason codes"), codes.iter().map(ToString::to_string).collect());
}

#[test]
fn the_page_of_commands_is_their_help() -> Result<()> {
    let rendered = Command::new(repository().join("tools/render-commands.sh")).arg(binary()).output()?.stdout;
    assert!(String::from_utf8(rendered)? == read("docs/reference/commands.md"), "run `make generate`");
    Ok(())
}

#[test]
fn each_flag_of_run_has_a_variable() -> Result<()> {
    let help = output(&["run", "--help"])?;
    let flags = help.lines().filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
    let variables = flags.map(|flag| format!("LIFEBOAT_{}", flag[2..].to_uppercase().replace('-', "_")));
    assert_eq!(Vec::from_iter(variables.filter(|variable| !help.contains(variable))), ["LIFEBOAT_HELP"]);
    Ok(())
}

#[test]
fn the_policy_page_and_the_schema_have_the_keys_that_the_binary_takes() -> Result<()> {
    let allowed = |policy: &str| -> Names {
        let error = Policy::read(policy.as_bytes()).expect_err("an unknown key").to_string();
        let listed = error.split("one of ").nth(1).and_then(|rest| rest.split(" at line").next()).expect("a list");
        listed.split(", ").map(|key| key.trim_matches('`').to_owned()).collect()
    };
    let schema: Value = serde_json::from_str(&read("charts/lifeboat/values.schema.json"))?;
    let top = &schema["properties"]["policy"]["properties"];
    for (heading, policy, schema) in [
        ("Top level", "x: 1", top),
        ("Rules", "rules: [{x: 1}]", &top["rules"]["items"]["properties"]),
        ("Workloads", "workloads: [{x: 1}]", &top["workloads"]["items"]["properties"]),
    ] {
        assert_eq!(documented("docs/reference/policy.md", heading), allowed(policy));
        assert_eq!(keys(schema), allowed(policy));
    }
    Ok(())
}

#[test]
fn every_value_event_and_alert_is_documented() -> Result<()> {
    assert_eq!(
        documented("docs/reference/chart.md", "Chart values"),
        keys(&serde_saphyr::from_str(&read("charts/lifeboat/values.yaml"))?)
    );
    let reasons = <lifeboat_engine::EventReason as strum::VariantNames>::VARIANTS;
    assert_eq!(documented("docs/reference/events.md", "Events"), reasons.iter().map(ToString::to_string).collect());
    let named = |path, prefix| -> Names {
        read(path).lines().filter_map(|line| line.trim().strip_prefix(prefix)).map(str::to_owned).collect()
    };
    let alerts = named("charts/lifeboat/files/alerts.yaml", "- alert: ");
    assert_eq!(named("docs/runbook.md", "## "), alerts);
    assert_eq!(named("tests/deploy/alerts.yaml", "- alertname: "), alerts);
    Ok(())
}

#[test]
fn the_notifications_page_and_the_chart_have_the_events_that_the_binary_posts() -> Result<()> {
    let events: Names =
        <lifeboat_engine::Occasion as strum::VariantArray>::VARIANTS.iter().map(ToString::to_string).collect();
    let schema: Value = serde_json::from_str(&read("charts/lifeboat/values.schema.json"))?;
    let in_chart = items(&schema["properties"]["webhook"]["properties"]["events"]["items"]["enum"]);
    assert_eq!(in_chart.iter().map(|event| text(event).to_owned()).collect::<Names>(), events);
    assert_eq!(documented("docs/reference/notifications.md", "Events"), events);
    Ok(())
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() -> Result<()> {
    let anchor = |heading: &str| {
        heading.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let folders = ["docs", "docs/reference", "docs/internals"].map(|it| std::fs::read_dir(repository().join(it)));
    let pages = folders.into_iter().flat_map(|folder| folder.expect("a folder")).map(|it| anyhow::Ok(it?.path()));
    for page in pages.chain(
        ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "charts/lifeboat/README.md"]
            .map(|name| Ok(repository().join(name))),
    ) {
        let page = page?;
        let content =
            if page.extension().is_some_and(|it| it == "md") { std::fs::read_to_string(&page)? } else { continue };
        for link in
            content.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|it| it.starts_with('#') && anchor(it.trim_start_matches('#')) == wanted)
            };
            assert!(
                target.exists() && (wanted.is_empty() || has_heading(std::fs::read_to_string(&target)?)),
                "{link} in {page:?}"
            );
        }
    }
    Ok(())
}
