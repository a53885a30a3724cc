//! A few rounds of chaos. Tests start in the order of their names, and this one takes five minutes, so its module's name
//! must stay early in the alphabet.

use crate::prelude::*;

/// `make chaos` plays two hundred. These kill the leader, pause it, shed load, stall connections and restart etcd.
#[tokio::test]
async fn a_few_rounds_of_chaos_lose_nothing() -> Result<()> {
    lifeboat_testbed::chaos::play([0, 1, 4, 5, 12]).await
}
