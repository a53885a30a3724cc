//! When a BMC's reading may be used for a Node.

use lifeboat_core::{
    model::{
        heartbeat::{Candidate, Liveness},
        node::{Machine, NodeView},
    },
    proof::{
        PowerState::{self, On, Stopped},
        binding::{Bindings, FoundBy},
    },
};

use crate::example::ready_node;

const OWN: &str = "00112233-4455-6677-8899-aabbccddeeff";
const OWN_AS_OTHER_FIRMWARE_WRITES_IT: &str = "33221100-5544-7766-8899-AABBCCDDEEFF";
const OTHER: &str = "99999999-4455-6677-8899-aabbccddeeff";
const SILENT: bool = true;
const HEARD: bool = false;

fn node(name: &str, uid: &str, uuid: &str) -> NodeView {
    let machine = Machine { node_uid: Some(uid.into()), ..Machine::default() };
    NodeView { machine, system_uuid: Some(uuid.into()), ..ready_node(name) }
}

fn admits(bindings: &mut Bindings, view: &NodeView, found_by: FoundBy, (silent, state): (bool, PowerState)) -> bool {
    let liveness = Liveness { silent, watch_live: true, ..Liveness::default() };
    bindings.admit(&Candidate::new(view, true, liveness, None), found_by, state, [view]).is_ok()
}

#[test]
fn off_counts_only_for_the_uuid_that_read_as_on_while_the_node_heartbeated() {
    let bound = ("a", OWN, HEARD, On);
    for (readings, counts) in [
        (&[bound, ("a", OWN, SILENT, Stopped)][..], true),
        (&[bound, ("a", OWN_AS_OTHER_FIRMWARE_WRITES_IT, SILENT, Stopped)], true),
        (&[("a", OWN, SILENT, Stopped)], false),
        (&[("a", OWN, SILENT, On), ("a", OWN, SILENT, Stopped)], false),
        (&[("a", OWN, HEARD, Stopped), ("a", OWN, SILENT, Stopped)], false),
        // A changed UUID breaks the binding for good, and does not move it.
        (&[bound, ("a", OTHER, HEARD, On), ("a", OTHER, SILENT, Stopped)], false),
        (&[bound, ("a", OTHER, HEARD, On), bound, ("a", OWN, SILENT, Stopped)], false),
        // A new Node of that name is bound afresh.
        (&[bound, ("b", OWN, SILENT, Stopped)], false),
        (&[bound, ("b", OTHER, HEARD, On), ("b", OTHER, SILENT, Stopped)], true),
    ] {
        let (mut bindings, mut last) = (Bindings::default(), false);
        for &(uid, uuid, silent, state) in readings {
            last = admits(&mut bindings, &node("worker", uid, uuid), FoundBy::Uuid, (silent, state));
        }
        assert_eq!(last, counts, "{readings:?}");
    }
}

#[test]
fn a_node_that_the_inventory_names_needs_no_binding_but_does_need_a_real_uuid() {
    let (zeros, ones) = ("00000000-0000-0000-0000-000000000000", "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF");
    for (uuid, counts) in [(OWN, true), (zeros, false), (ones, false), ("", false), ("Not Settable", false)] {
        let node = node("worker", "a", uuid);
        assert_eq!(admits(&mut Bindings::default(), &node, FoundBy::NameAndUuid, (SILENT, Stopped)), counts, "{uuid}");
    }
}

#[test]
fn a_uuid_that_two_nodes_report_counts_for_neither() {
    let nodes = [node("one", "a", OWN), node("two", "b", OWN_AS_OTHER_FIRMWARE_WRITES_IT)];
    let candidate = Candidate::new(&nodes[0], true, Liveness::default(), None);
    let verdict = Bindings::default().admit(&candidate, FoundBy::NameAndUuid, Stopped, &nodes);
    assert_eq!(verdict, Err("node two reports the same system UUID".to_owned()));
}
