//! What the other tests rely on the testbed for: that it starts clean, and that its checks can fail.

use lifeboat_testbed::rollouts::{self, ROLLOUTS};

use crate::prelude::*;

/// Runs `story` as a test of its own would run, in its own runtime. No other test takes the control plane, since none
/// asks for this `heap_growth_percent`.
fn as_a_test<T>(heap_growth_percent: u16, story: impl AsyncFnOnce(&Testbed) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime
        .block_on(async { story(&Testbed::start(Options { heap_growth_percent, ..Options::default() }).await?).await })
}

#[test]
fn the_next_test_gets_the_same_api_server_and_nothing_that_was_left_in_it() -> Result<()> {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lifeboat";
    let (port, file) = as_a_test(301, async |bed| {
        bed.fleet.add_all(&["a"], Platform::Ec2).await?;
        let held = pod("held", "a").with(json!({"metadata": {"finalizers": ["example.com/never"]}}));
        run_pods(bed, [held, shut_budget("held"), deployment("web", 2), service("web"), node_drain("a", "a")]).await?;
        bed.patch(ROLE, json!({"rules": []})).await?;
        Ok((bed.plane.port, bed.plane.write("left", "behind")?))
    })?;

    as_a_test(301, async |bed| {
        assert_eq!(bed.plane.port, port);
        for path in [NODES, PODS, BUDGETS, DEPLOYMENTS, RECORDS, "/api/v1/events"] {
            assert_eq!(bed.list(&format!("{path}?resourceVersion=0")).await?, Vec::<Value>::new(), "{path}");
        }
        assert!(!items(&bed.get(ROLE).await?["rules"]).is_empty() && !std::fs::exists(file)?);
        bed.fleet.add_all(&["a"], Platform::Ec2).await?;
        bed.fleet.place(&["a"], 1, [deployment("web", 1)]).await
    })
}

#[test]
fn a_control_plane_that_cannot_be_reset_is_not_used_again() -> Result<()> {
    const DEFAULT: &str = "/api/v1/namespaces/default";
    as_a_test(302, async |bed| rollouts::define(bed, "argoproj.io", "Rollout").await)?;

    as_a_test(302, async |bed| {
        assert!(bed.list(ROLLOUTS).await.is_err());
        bed.patch(DEFAULT, json!({"metadata": {"labels": {"left": "behind"}}})).await
    })?;

    as_a_test(302, async |bed| {
        assert_eq!(bed.get(DEFAULT).await?["metadata"]["labels"]["left"], Value::Null);
        Ok(())
    })
}

#[tokio::test]
#[should_panic(expected = r#"removed while their processes ran: ["db"]"#)]
async fn a_test_fails_if_a_pod_was_removed_while_it_ran() {
    let story = async {
        let bed = Testbed::with_nodes(&["a"]).await?;
        run_pods(&bed, [pod("db", "a").annotated(UNKILLABLE, true)]).await?;
        bed.send("DELETE", &format!("{PODS}/db"), "application/json", &json!({"gracePeriodSeconds": 0})).await?;
        until("it is gone", async || bed.fleet.first("db").gone_at.is_some()).await
    };
    story.await.unwrap();
}

async fn replica() -> Result<(Testbed, Replica)> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let replica = bed.lifeboat().ready().await?;
    assert_eq!(replica.metric("repairs_total").await, 0.0);
    Ok((bed, replica))
}

#[tokio::test]
#[should_panic(expected = "cannot read repairs: there is no such series")]
async fn a_metric_with_a_wrong_name_is_not_zero() {
    let (_bed, replica) = replica().await.unwrap();
    replica.metric("repairs").await;
}

#[tokio::test]
#[should_panic(expected = "cannot read leader")]
async fn a_metric_of_a_dead_replica_is_not_zero() {
    let (_bed, mut replica) = replica().await.unwrap();
    replica.signal("KILL").unwrap();
    eventually("it has exited", 120, async || replica.process.exit_code()).await.unwrap();
    replica.metric("leader").await;
}
