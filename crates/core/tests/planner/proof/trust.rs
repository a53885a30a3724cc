//! Whether a reading is proof, given what its witness has said before.

use lifeboat_core::{
    model::{
        heartbeat::{Candidate, Liveness},
        node::{Machine, NodeView},
        notice::{Cause, Notice},
        status::{Status, Witness},
    },
    proof::{
        self, Evidence, FailedReadings, FenceVerdict, PowerReport, PowerState, Reading,
        trust::{Coverage, RatedReading, Trust},
    },
    util::time::Timestamp,
};

use self::{Event::*, Said::*};
use crate::at;

/// One node, its witness's record, and a clock.
struct Story {
    trust: Trust,
    node: NodeView,
    heartbeat: i64,
    rebooted_at: Option<Timestamp>,
    now: i64,
    notices: Vec<Notice>,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Says(Said),
    /// The witness reads another healthy node, in this zone.
    KnowsPeerIn(&'static str),
    Heartbeat,
    /// A heartbeat that was stamped just after the last one arrives only now.
    LateHeartbeat,
    Silence,
    NewBoot,
    Told(Cause),
    Hibernating,
    InheritsDistrust,
}

#[derive(Clone, Copy, Debug)]
pub enum Said {
    On,
    /// Running since a moment ago.
    Restarted,
    Off,
    Reclaimed,
    Absent,
    Another,
}

pub fn node(name: &str, zone: &str) -> NodeView {
    let provider_id = Some(format!("gce://project/{zone}/{name}"));
    let machine = Machine { provider_id, boot_id: Some("first".into()), ..Machine::default() };
    NodeView { name: name.into(), machine, ..NodeView::default() }
}

pub fn testify(trust: &mut Trust, node: &Candidate, report: PowerReport, second: i64) -> RatedReading {
    let heartbeat = node.liveness.heartbeat;
    trust.note(node, Reading { report, witness: Witness::Cloud, asked_at: at(second), heartbeat }, at(second))
}

pub fn observation(said: Said, now: i64) -> PowerReport {
    let report = |state, started| PowerReport { state, started_at: Some(at(started)), ..PowerReport::default() };
    match said {
        Said::On => report(PowerState::On, -9000),
        Said::Restarted => report(PowerState::On, now - 1),
        Said::Off => report(PowerState::Stopped, -9000),
        Said::Reclaimed => PowerReport { may_be_frozen: true, ..report(PowerState::Stopped, -9000) },
        Said::Absent => PowerReport::absent(PowerState::Destroyed),
        Said::Another => PowerReport { instance_id: Some("2".into()), ..report(PowerState::On, now - 1) },
    }
}

impl Story {
    fn of(events: &[Event]) -> Self {
        let mut node = node("victim", "a");
        node.machine.instance_id = Some("1".into());
        let mut story =
            Self { trust: Trust::default(), node, heartbeat: -1, rebooted_at: None, now: 0, notices: vec![] };
        events.iter().for_each(|event| story.play(*event));
        story
    }

    fn liveness(&self) -> Liveness {
        let silent = self.now - self.heartbeat >= 15;
        Liveness {
            heartbeat: Some(at(self.heartbeat)),
            watch_live: true,
            overdue: silent,
            silent,
            ..Liveness::default()
        }
    }

    fn candidate(&self) -> Candidate<'_> {
        Candidate::new(&self.node, true, self.liveness(), self.rebooted_at)
    }

    fn ask(&mut self, said: Said) -> RatedReading {
        let node = Candidate::new(&self.node, true, self.liveness(), self.rebooted_at);
        testify(&mut self.trust, &node, observation(said, self.now), self.now)
    }

    fn play(&mut self, event: Event) {
        self.now += 1;
        let notice = |cause| Notice::new("notice", cause, "queue", at(self.now), "");
        match event {
            Event::Says(said) => drop(self.ask(said)),
            Event::KnowsPeerIn(zone) => {
                let (peer, liveness) = (node("peer", zone), self.liveness());
                testify(
                    &mut self.trust,
                    &Candidate::new(&peer, true, liveness, None),
                    observation(Said::On, 0),
                    self.now,
                );
            }
            Event::Heartbeat => (self.now, self.heartbeat) = (self.now + 3, self.now + 3),
            Event::LateHeartbeat => self.heartbeat += 1,
            Event::Silence => self.now += 20,
            Event::NewBoot => {
                (self.node.machine.boot_id, self.rebooted_at) = (Some("second".into()), Some(at(self.now)));
                self.heartbeat = self.now;
            }
            Event::Told(Cause::Shutdown) => self.notices.push(notice(Cause::Shutdown).probably_by(at(self.now))),
            Event::Told(cause) => self.notices.push(notice(cause).by(at(self.now + 120))),
            Event::Hibernating => self.notices.push(Notice { resumable: true, ..notice(Cause::Interruption) }),
            Event::InheritsDistrust => self.trust.inherit(["victim".to_owned()]),
        }
    }

    fn is_proof(&mut self, said: Said) -> bool {
        self.now += 1;
        let (reading, _) = self.ask(said).weigh(&self.notices, self.liveness());
        let evidence = Evidence {
            machine: &self.node.machine,
            notices: &self.notices,
            status: &Status::default(),
            liveness: self.liveness(),
            reading: Some(&reading),
            fence: None,
        };
        evidence.proof(at(self.now)).is_some()
    }
}

#[track_caller]
fn check(table: &[(&[Event], Said, bool)]) {
    for (events, said, expected) in table {
        assert_eq!(Story::of(events).is_proof(*said), *expected, "{said:?} after {events:?}");
    }
}

#[test]
fn off_is_proof_only_after_silence_however_well_the_witness_knows_the_machine() {
    check(&[
        (&[Says(On)], Off, false),
        (&[Says(On), Told(Cause::Shutdown)], Off, false),
        (&[], Off, false),
        (&[Silence], Off, true),
        (&[Says(On), NewBoot, Says(Restarted)], Off, false),
        (&[Says(On), NewBoot, Says(On), Silence], Off, true),
    ]);
}

#[test]
fn absence_is_proof_only_from_a_witness_that_knew_the_machine_or_its_peers() {
    check(&[
        (&[Silence], Absent, false),
        (&[KnowsPeerIn("b"), Silence], Absent, false),
        (&[KnowsPeerIn("a"), Silence], Absent, true),
        (&[Says(On), Silence], Absent, true),
        (&[Silence], Another, false),
        (&[KnowsPeerIn("a"), Silence], Another, true),
    ]);
}

#[test]
fn absence_is_no_proof_without_silence_even_where_a_notice_explains_it() {
    check(&[
        (&[Says(On)], Absent, false),
        (&[Says(On), Told(Cause::Maintenance)], Absent, false),
        (&[Says(On), Told(Cause::Interruption)], Absent, false),
        (&[KnowsPeerIn("a"), Told(Cause::Interruption)], Absent, false),
        (&[Says(On)], Another, false),
    ]);
}

#[test]
fn after_a_heartbeat_since_the_machine_was_said_to_be_gone_proof_needs_new_silence() {
    check(&[
        (&[Says(On), Told(Cause::Shutdown), Heartbeat], Off, false),
        (&[Says(On), Told(Cause::Shutdown), Heartbeat, Silence], Off, true),
        (&[Says(On), Says(Off), LateHeartbeat], Off, false),
        (&[Says(On), Says(Off), LateHeartbeat, Silence], Off, true),
    ]);
}

#[test]
fn a_witness_that_denied_a_heartbeating_machine_is_distrusted_until_it_reads_it_as_on() {
    check(&[
        (&[Says(Off), Heartbeat, Silence], Off, false),
        (&[KnowsPeerIn("a"), Says(Absent), Heartbeat, Silence], Absent, false),
        (&[Says(Off), Heartbeat, Says(Off), NewBoot, Silence], Off, false),
        (&[InheritsDistrust, Silence], Off, false),
        (&[Says(Off), Heartbeat, Says(Off), Says(On), Silence], Off, true),
        // The machine really was off, and has started again.
        (&[Says(Off), Heartbeat, Says(Restarted), Silence], Off, true),
        (&[Says(Off), NewBoot, Silence], Off, true),
    ]);
}

#[test]
fn a_machine_that_may_be_hibernated_is_never_proven_off() {
    check(&[
        (&[Silence], Reclaimed, false),
        (&[Hibernating, Silence], Reclaimed, false),
        (&[Hibernating, Silence], Off, false),
        (&[Told(Cause::Interruption), Silence], Reclaimed, true),
        (&[Hibernating, Told(Cause::Interruption), Silence], Reclaimed, true),
    ]);
}

#[test]
fn a_healthy_nodes_readings_show_whether_its_witness_covers_it() {
    let table: [(&[Event], _); 6] = [
        (&[], Coverage::NotReadYet),
        (&[Says(On)], Coverage::Covered),
        (&[Says(Absent)], Coverage::NotFound),
        (&[Says(Another)], Coverage::NotFound),
        (&[Says(On), Says(Absent)], Coverage::Covered),
        (&[Says(Off), Heartbeat, Says(Off)], Coverage::WronglyOff),
    ];
    for (events, expected) in table {
        let story = Story::of(events);
        assert_eq!(story.trust.coverage(&story.candidate()), expected, "{events:?}");
    }
}

#[test]
fn healthy_nodes_are_read_at_two_a_second_at_most_unless_something_is_unsettled() {
    let table: [(&[Event], _, _); 5] = [
        (&[], 10, Timestamp::MIN),
        (&[Says(On)], 10, at(31)),
        (&[Says(On)], 5000, at(2501)),
        (&[Says(On), NewBoot], 5000, Timestamp::MIN),
        (&[Says(Off), Heartbeat], 5000, Timestamp::MIN),
    ];
    for (events, nodes, expected) in table {
        let story = Story::of(events);
        assert_eq!(story.trust.due_at(&story.candidate(), nodes), expected, "{events:?}");
    }
}

#[test]
fn a_fence_is_refused_only_on_a_later_reading_of_this_very_machine_as_on() {
    let mut view = node("a", "zone");
    view.machine.instance_id = Some("1".into());
    let node = Candidate::new(&view, true, Liveness::default(), None);
    for (said, second, expected) in [
        (On, 10, FenceVerdict::Refused),
        (Off, 10, FenceVerdict::Accepted),
        (Another, 10, FenceVerdict::Accepted),
        (On, 9, FenceVerdict::AwaitsReading),
    ] {
        let latest = testify(&mut Trust::default(), &node, observation(said, second), second);
        let verdict = proof::check_fence(at(10), Some(&latest), FailedReadings::default());
        assert_eq!(verdict, expected, "{said:?} at {second}");
    }
}

#[test]
fn a_fence_holds_without_a_reading_only_if_the_witness_keeps_failing() {
    for (count, asked, failed, expected) in [
        (10, 10, 26, FenceVerdict::Accepted),
        (9, 100, 115, FenceVerdict::AwaitsReading),
        (19, 24, 25, FenceVerdict::AwaitsReading),
        (19, 9, 30, FenceVerdict::AwaitsReading),
    ] {
        let failed = FailedReadings { count, asked_at: at(asked), failed_at: at(failed) };
        assert_eq!(proof::check_fence(at(10), None, failed), expected, "{failed:?}");
    }
}
