//! The descheduler, one pass at a time. `DESCHEDULER` is the path of its binary.

use std::{fmt, time::Duration};

use lifeboat_testbed::{fleet::Platform, process};

use crate::{comparison::*, prelude::*};

const PODS: usize = 20;
/// The descheduler has exited by then, so this only has to cover Lifeboat's own delay.
const QUIET: Duration = Duration::from_secs(8);

struct Passes {
    /// How many pods each pass moved.
    moved: Vec<usize>,
    outcome: Outcome,
}

impl fmt::Display for Passes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, by pass {:?}", self.outcome, self.moved)
    }
}

/// `LowNodeUtilization` with the thresholds of the descheduler's chart.
fn policy() -> Value {
    let percent = |value: u32| json!({"cpu": value, "memory": value, "pods": value});
    let arguments = json!({"thresholds": percent(20), "targetThresholds": percent(50)});
    let profile = json!({
        "name": "default",
        "pluginConfig": [{"name": "LowNodeUtilization", "args": arguments}],
        "plugins": {"balance": {"enabled": ["LowNodeUtilization"]}},
    });
    json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]})
}

/// Single replicas fill 94% of one node, and a second node is empty.
async fn balance(side: Side, policy: Value, passes: usize) -> Result<Passes> {
    let (binary, bed) = (given("DESCHEDULER")?, testbed_for_guard().await?);
    bed.fleet.add_all(&["full"], Platform::Ec2).await?;
    deploy(&bed, (0..PODS).flat_map(|number| single_replica(&format!("web-{number}"), 3))).await?;
    bed.fleet.add_all(&["empty"], Platform::Ec2).await?;
    let _lifeboat = side.guard(&bed).await?;
    let flags = [
        format!("--client-connection-kubeconfig={}", bed.plane.kubeconfig.display()),
        format!("--policy-config-file={}", bed.plane.write("descheduler.json", policy.to_string())?),
        "--secure-port=0".to_owned(),
    ];
    let (trial, mut moved, mut at_rest_after) = (Trial::begin(&bed).await?, Vec::new(), None);
    for _ in 0..passes {
        let (mut command, before) = (bed.plane.command(&binary), trial.pods_moved());
        command.args(&flags);
        let output = process::run(command).await?;
        output.stderr.lines().filter(|line| line.contains("totalEvicted")).for_each(|line| println!("{line}"));
        output.success()?;
        at_rest_after = trial.rest(QUIET).await?;
        moved.push(trial.pods_moved() - before);
    }
    Ok(Passes { moved, outcome: trial.outcome(at_rest_after).await? })
}

#[tokio::test]
async fn the_same_pods_move_as_without_lifeboat_and_later_passes_move_none() -> Result<()> {
    let (without, with) = compare(async |side| balance(side, policy(), 3).await).await?;
    assert_eq!([without.moved, with.moved], [[PODS / 2, 0, 0]; 2]);
    with.outcome.assert_spared_the_downtime_of(&without.outcome);
    Ok(())
}

#[tokio::test]
async fn a_limit_of_two_evictions_moves_two_pods() -> Result<()> {
    let limited = policy().with(json!({"maxNoOfPodsToEvictTotal": 2}));
    let (without, with) = compare(async |side| balance(side, limited.clone(), 1).await).await?;
    assert_eq!([without.moved, with.moved], [[2]; 2]);
    with.outcome.assert_spared_the_downtime_of(&without.outcome);
    Ok(())
}
