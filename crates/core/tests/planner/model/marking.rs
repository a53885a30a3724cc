//! Setting and undoing Lifeboat's marks on a Node.

use lifeboat_core::model::{
    marking::{self, MarkRequest, WantedMarks},
    marks::{OUT_OF_SERVICE, ProvenOff},
    node::{NodeView, Taint},
};
use proptest::{collection::vec, prelude::*};

use crate::seeded;

#[test]
fn releasing_restores_exactly_what_was_there_before() {
    proptest!(seeded(), |(found in any::<[bool; 4]>(), wishes in vec(any::<(bool, bool)>(), 1..4))| {
        let taint = |key: &str| Taint { key: key.into(), value: None, effect: "NoExecute".into(), time_added: None };
        let taints = ["theirs", OUT_OF_SERVICE].into_iter().zip(found).filter(|(_, has)| *has).map(|(key, _)| taint(key));
        let (unschedulable, excluded_from_load_balancers, taints) = (found[2], found[3], taints.collect());
        let before = NodeView { unschedulable, excluded_from_load_balancers, taints, ..Default::default() };
        let mut node = before.clone();
        for (exclusion, is_off) in wishes {
            let wanted = WantedMarks { exclusion, out_of_service: is_off.then_some(ProvenOff { heartbeat: None }) };
            let request = MarkRequest { record: "record".into(), receipts: String::new(), wanted };
            node = marking::with_marks(&node, Some(&request));
            prop_assert!(node.unschedulable && marking::with_marks(&node, Some(&request)) == node);
        }
        prop_assert_eq!(marking::with_marks(&node, None), before);
    });
}
