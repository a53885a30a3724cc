//! What EC2 says of an instance when it is asked.

use crate::prelude::*;

/// Each node runs one pod of its name.
async fn with_pods(nodes: &[&str]) -> Result<Testbed> {
    let bed = Testbed::with_nodes(nodes).await?;
    run_pods(&bed, nodes.iter().map(|node| pod(node, node))).await.map(|()| bed)
}

#[tokio::test]
async fn a_failing_ec2_check_drains_its_node_unless_it_concerns_a_volume() -> Result<()> {
    let bed = with_pods(&["impaired", "volume", "a", "b", "c"]).await?;
    bed.aws.fail_check(&bed.fleet.instance_id("impaired"), "systemStatus", from_now(-300));
    bed.aws.fail_check(&bed.fleet.instance_id("volume"), "attachedEbsStatus", from_now(-300));

    let _lifeboat = bed.lifeboat().policy("healthPresets: [ec2-status]")?.leading().await?;

    assert_eq!(bed.record_in("impaired", "Drained").await?["status"]["cause"], "Unhealthy");
    assert_has(&bed.event("volume", "NoticeReported").await?, "attached EBS");
    assert_eq!(bed.fleet.asked_on("volume"), 0);
    Ok(())
}

#[tokio::test]
async fn maintenance_that_was_announced_before_the_install_is_found_unless_it_is_over() -> Result<()> {
    let bed = with_pods(&["retiring", "done"]).await?;
    bed.aws.schedule_retirement(&bed.fleet.instance_id("retiring"), "degraded hardware", from_now(3600));
    bed.aws.schedule_retirement(&bed.fleet.instance_id("done"), "[Completed] degraded hardware", from_now(3600));

    let _lifeboat = bed.lifeboat().policy("healthPresets: [ec2-status]")?.leading().await?;

    assert_eq!(bed.record_in("retiring", "Drained").await?["status"]["cause"], "Maintenance");
    assert!(bed.records("done").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_instance_that_auto_mode_manages_is_not_hidden_from_the_checks() -> Result<()> {
    let bed = with_pods(&["a", "b", "c"]).await?;
    bed.fleet.add("managed", ec2_machine(|machine| machine.service_managed = true)).await?;
    bed.aws.fail_check(&bed.fleet.instance_id("managed"), "systemStatus", from_now(-300));

    let _lifeboat = bed.lifeboat().policy("healthPresets: [ec2-status]")?.leading().await?;

    bed.record_in("managed", "Drained").await.map(drop)
}
