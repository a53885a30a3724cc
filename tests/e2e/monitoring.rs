//! The metrics, and what reads them.

use std::collections::BTreeSet;

use lifeboat_testbed::repository;

use crate::prelude::*;

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("lifeboat_")).collect()
}

#[tokio::test]
async fn the_dashboard_the_alerts_and_the_docs_use_the_metrics_that_are_served() -> Result<()> {
    let bed = Testbed::with_nodes(&["secret-node"]).await?;
    run_pods(&bed, [pod("secret-pod", "secret-node").grace(1).stops_in(60)]).await?;
    let lifeboat = bed.lifeboat().leading().await?;
    bed.warn("secret-node", 120);
    bed.record_in("secret-node", "Drained").await?;

    let metrics = lifeboat.get("/metrics").await?;
    assert!(!metrics.contains("secret"), "no node or pod is a label");
    let samples: String = metrics.lines().filter(|line| !line.starts_with('#')).flat_map(|line| [line, "\n"]).collect();
    let (served, read) = (metric_names(&samples), |path| std::fs::read_to_string(repository().join(path)));
    let (dashboard, alerts) =
        (read("charts/lifeboat/files/dashboard.json")?, read("charts/lifeboat/files/alerts.yaml")?);
    for queries in [&dashboard, &alerts] {
        assert!(metric_names(queries).len() > 5);
        assert_eq!(metric_names(queries).difference(&served).collect::<Vec<_>>(), Vec::<&&str>::new());
    }
    // Grafana puts the chosen period in place of its variable.
    let queries: Vec<_> = items(&serde_json::from_str::<Value>(&dashboard.replace("$__range", "1h"))?["panels"])
        .iter()
        .map(|p| p["targets"][0]["expr"].clone())
        .collect();
    for query in queries.iter().map(text) {
        let metric = metric_names(query).pop_first().expect("a metric");
        let grouping =
            query.split(" by (").skip(1).flat_map(|rest| rest.split(')').next().unwrap_or_default().split(", "));
        for label in grouping {
            assert!(
                samples.lines().any(|line| line.starts_with(metric) && line.contains(&format!("{label}="))),
                "{query}"
            );
        }
    }
    let rules: Vec<_> = queries.iter().map(|query| json!({"record": "panel", "expr": query})).collect();
    let rules = bed.plane.write("panels.json", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string())?;
    bed.plane.run("promtool", &["check", "rules", "--lint=none", &rules]).await?.success()?;
    let families = served.iter().filter(|name| !name.ends_with("_sum") && !name.ends_with("_count"));
    let families: BTreeSet<_> = families.map(|name| name.trim_end_matches("_bucket")).collect();
    assert_eq!(metric_names(&read("docs/reference/metrics.md")?), families);
    Ok(())
}
