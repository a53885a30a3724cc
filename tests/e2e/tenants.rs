//! What the commands show to a namespace's `admin`, who may read nothing else.

use crate::prelude::*;

const OTHER: &str = "kube-public";

/// `db` is in the admin's own namespace, and the pod `secret` is in another. Returns their `--kubeconfig` flag too.
async fn with_a_tenant() -> Result<(Testbed, Replica, String)> {
    let bed = Testbed::with_nodes(&["a", "spare"]).await?;
    bed.fleet.place(&["a"], 1, [stateful_set("db").annotated(START_SECONDS, 2)]).await?;
    run_pods(&bed, [pod("secret", "a").with(json!({"metadata": {"namespace": OTHER}}))]).await?;
    bed.apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "team", "namespace": "default"}}),
    )
    .await?;
    // A controller that does not run here puts `admin` together from these.
    for part in ["admin", "edit", "view"] {
        let role = format!("--clusterrole=system:aggregate-to-{part}");
        let create = ["create", "rolebinding", part, &role, "--serviceaccount=default:team", "-n=default"];
        bed.plane.run("kubectl", &create).await?.success()?;
    }
    let flag = format!("--kubeconfig={}", bed.plane.kubeconfig_for("default", "team", bed.plane.port).await?.display());
    let lifeboat = bed.lifeboat().leading().await?;
    Ok((bed, lifeboat, flag))
}

#[tokio::test]
async fn check_judges_their_own_workloads() -> Result<()> {
    let (bed, _lifeboat, tenant) = with_a_tenant().await?;
    let output = bed.cli(&["check", "-n=default", &tenant]).await?;
    assert_eq!(output.code, Some(3), "{}", output.stderr);
    assert!(output.stdout.contains("default/StatefulSet/db") && !output.stdout.contains("secret"), "{}", output.stdout);
    Ok(())
}

#[tokio::test]
async fn another_namespace_is_an_error_and_no_clean_bill() -> Result<()> {
    let (bed, _lifeboat, tenant) = with_a_tenant().await?;
    for command in [&["check"][..], &["report"], &["explain", "secret"]] {
        let output = bed.cli(&[command, &["-n", OTHER, &tenant]].concat()).await?;
        assert!(
            output.code == Some(1) && output.stderr.contains("name your own with --namespace"),
            "{}",
            output.stderr
        );
    }
    Ok(())
}

#[tokio::test]
async fn report_and_explain_tell_of_their_own_outage() -> Result<()> {
    let (bed, _lifeboat, tenant) = with_a_tenant().await?;
    bed.warn("a", 120);
    bed.event("db-0", "WorkloadHarmed").await?;
    for command in [&["report"][..], &["explain", "db-0"], &["explain", "a"]] {
        let screen = words(&bed.cli(&[command, &["-n=default", &tenant]].concat()).await?.success()?);
        assert!(screen.contains("default/StatefulSet/db was down for") && !screen.contains("secret"), "{screen}");
    }
    Ok(())
}

#[tokio::test]
async fn check_fails_for_a_node_that_has_none_of_their_pods() -> Result<()> {
    let (bed, _lifeboat, tenant) = with_a_tenant().await?;
    assert_has(&bed.cli(&["check", "typo", "-n=default", &tenant]).await?.stderr, "is on a node \"typo\"");
    Ok(())
}

#[tokio::test]
async fn someone_who_may_list_the_nodes_is_not_taken_for_a_tenant() -> Result<()> {
    let (bed, _lifeboat, tenant) = with_a_tenant().await?;
    let binding =
        ["create", "clusterrolebinding", "team", "--clusterrole=lifeboat-view", "--serviceaccount=default:team"];
    bed.plane.run("kubectl", &binding).await?.success()?;
    let fails = async || {
        bed.cli(&["check", "-n=default", &tenant])
            .await
            .is_ok_and(|it| it.code == Some(1) && it.stderr.contains("forbidden"))
    };
    until("it names the right that is missing", fails).await
}

#[tokio::test]
async fn explain_sends_them_to_report_for_a_workload() -> Result<()> {
    let (bed, _lifeboat, tenant) = with_a_tenant().await?;
    for name in ["db", "statefulset/db"] {
        let output = bed.cli(&["explain", name, "-n=default", &tenant]).await?;
        assert_has(&words(&(output.stdout + &output.stderr)), "run `lifeboat report --namespace default`");
    }
    Ok(())
}
