//! A notice that has no Node to be stored with yet is kept on the leader's Lease.

use crate::prelude::*;

#[tokio::test]
async fn a_warning_that_comes_before_its_node_outlasts_its_leader() -> Result<()> {
    let bed = Testbed::with_nodes(&["other"]).await?;
    let (leader, _standby) = (bed.lifeboat().leading().await?, bed.lifeboat().ready().await?);
    let machine = Machine::new(Platform::Ec2);
    bed.aws.send(&notices::spot_warning(&machine.instance_id, 120));
    queue_is_empty(&bed).await?;

    drop(leader);
    bed.fleet.add("newcomer", machine).await?;

    bed.record_in("newcomer", "Drained").await.map(drop)
}
