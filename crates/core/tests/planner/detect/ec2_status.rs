//! The notices that come from asking EC2 for a machine's status.

use lifeboat_core::{
    detect::ec2_status::MachineStatus,
    model::{labels::Labels, notice::Notice, receipts},
    policy::Policy,
};

use crate::at;

/// What is seen at this second of a check that has been failing `since` an earlier one.
fn failing_check(since: i64, second: i64) -> Notice {
    let status = MachineStatus { failed_checks: vec![("system".into(), at(since))], ..MachineStatus::default() };
    status.notices(&Policy::default(), &Labels::default(), at(second)).remove(0)
}

#[test]
fn a_cancelled_notice_stays_cancelled_at_any_later_sighting() {
    let cancelled = receipts::of(&[failing_check(0, 200)]);
    for second in [200, 201, 30 * 86_400] {
        assert!(receipts::cover(&cancelled, &failing_check(0, second)), "at {second} s");
    }
}

#[test]
fn a_check_that_fails_anew_is_not_covered_by_an_earlier_cancellation() {
    assert!(!receipts::cover(&receipts::of(&[failing_check(0, 200)]), &failing_check(1000, 1200)));
}
