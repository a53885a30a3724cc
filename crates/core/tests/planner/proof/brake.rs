//! The limits that keep Lifeboat from making a wide failure worse.

use lifeboat_core::{
    policy::{Brake, RepairCap},
    proof::brake,
};

use crate::at;

#[test]
fn the_brake_engages_above_two_nodes_and_a_fifth_of_the_cluster() {
    let engages = |(silent, total)| brake::engages(Brake::default(), silent, total);
    assert_eq!([(2, 3), (3, 15), (3, 14), (20, 100), (21, 100)].map(engages), [false, false, true, false, true]);
}

#[test]
fn a_repair_counts_against_the_cap_for_an_hour() {
    assert_eq!([3599, 3600].map(|second| brake::may_repair(RepairCap(2), [at(0), at(1)], at(second))), [false, true]);
}
