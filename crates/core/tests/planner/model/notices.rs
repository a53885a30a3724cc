//! How a record's list of notices takes in revisions.

use lifeboat_core::model::notice::{self, Cause, MAX_NOTICES, Notice};
use proptest::{collection::vec, prelude::*};

use crate::{at, seeded};

fn merged(arrivals: &[Notice]) -> Vec<Notice> {
    let mut list = Vec::new();
    arrivals.iter().for_each(|arrival| _ = notice::merge(&mut list, arrival.clone()));
    list
}

fn maintenance(id: usize, time: i64) -> Notice {
    Notice::new(&id.to_string(), Cause::Maintenance, "sqs", at(time), "")
}

#[test]
fn revisions_merge_to_the_same_list_in_any_order_and_however_often_they_come() {
    let revision = (0..4_usize, 0..3_i64, 0..3_i64, any::<bool>())
        .prop_map(|(id, time, deadline, withdrawn)| Notice { withdrawn, ..maintenance(id, time).by(at(deadline)) });
    let and_again = |once: Vec<Notice>| (Just([&once[..], &once].concat()).prop_shuffle(), Just(once));
    proptest!(seeded(), |((shuffled, once) in vec(revision, 1..9).prop_flat_map(and_again))| {
        prop_assert_eq!(merged(&shuffled), merged(&once));
    });
}

#[test]
fn a_full_list_keeps_the_nearest_deadlines_in_any_order() {
    let notices: Vec<_> = (0..60).map(|id| maintenance(id, 0).by(at(id as i64))).collect();
    proptest!(ProptestConfig { cases: 40, ..seeded() }, |(shuffled in Just(notices.clone()).prop_shuffle())| {
        prop_assert_eq!(&merged(&shuffled)[..], &notices[..MAX_NOTICES]);
    });
}
