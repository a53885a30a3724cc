use lifeboat_core::model::{grace::Grace, pod::PodView, reads::Read};

use super::*;
use crate::io::request::{PodRef, Watched};

const START: Duration = Duration::from_secs(100);
const MOMENT: Duration = Duration::from_millis(1);

fn live() -> Outbox {
    Outbox::new(Mode::Live, 0)
}

fn eviction(budget: Option<&str>) -> Request {
    let step = PodStep::Evict { grace: Grace::own(30), budget: budget.map(str::to_owned) };
    Request::Step { pod: PodRef::from(&PodView::default()), step, version: None }
}

fn evict(outbox: &mut Outbox, node: &str, budget: Option<&str>, count: usize) -> Vec<RequestId> {
    let submit = |_| outbox.submit(Part::Node(node.to_owned()), eviction(budget), Class::Pod, None, START);
    (0..count).filter_map(submit).collect()
}

fn ask(outbox: &mut Outbox, class: Class, count: usize) -> Vec<RequestId> {
    (0..count)
        .filter_map(|_| outbox.submit(Part::Reads, Request::Read(Read::HasBalancers(())), class, None, START))
        .collect()
}

fn sent(outbox: &mut Outbox, now: Duration) -> Vec<RequestId> {
    std::iter::from_fn(|| outbox.release(now, |_| true)).map(|(id, _)| id).collect()
}

fn fail(outbox: &mut Outbox, id: RequestId, kind: FaultKind, now: Duration) {
    outbox.answered(id, Some(&Fault::new(kind, "")), now);
}

#[test]
fn cordons_go_first_and_then_the_nearest_deadline() {
    let mut outbox = live();
    let at = |second| Timestamp::from_second(second).ok();
    let ids = [(Class::Pod, None), (Class::Pod, at(9)), (Class::Pod, at(5)), (Class::Cordon, None)]
        .map(|(class, deadline)| outbox.submit(Part::Reads, eviction(None), class, deadline, START).expect("allowed"));
    assert_eq!(sent(&mut outbox, START), [ids[3], ids[2], ids[1], ids[0]]);
}

#[test]
fn new_entries_go_ahead_of_evictions_and_leave_room_for_them() {
    let mut outbox = live();
    let (evictions, entries) = (evict(&mut outbox, "a", None, 2), ask(&mut outbox, Class::NewEntries, 500));
    assert_eq!(sent(&mut outbox, START), [&entries[..MOST_BACKGROUND], &evictions].concat());
}

#[test]
fn a_busy_budget_holds_up_no_other_pod() {
    let mut outbox = live();
    let (held, other) = (evict(&mut outbox, "a", Some("web"), 10), evict(&mut outbox, "a", None, 1));
    assert_eq!(sent(&mut outbox, START), [&held[..PER_BUDGET], &other].concat());
}

#[test]
fn evictions_that_hang_give_up_their_budgets_lane() {
    let mut outbox = live();
    let ids = evict(&mut outbox, "a", Some("web"), PER_BUDGET + 1);
    sent(&mut outbox, START);
    assert!(sent(&mut outbox, START + LANE_PATIENCE - MOMENT).is_empty());
    assert_eq!(outbox.next_wake(START + SLOW), Some(START + LANE_PATIENCE));
    assert_eq!(sent(&mut outbox, START + LANE_PATIENCE), ids[PER_BUDGET..]);
}

#[test]
fn only_later_evictions_wait_for_another_nodes_cordon() {
    let mut outbox = live();
    let earlier = evict(&mut outbox, "a", None, 1);
    outbox.hold_for("b", Part::Job(1), START);
    let later = evict(&mut outbox, "a", None, 1);
    assert_eq!((sent(&mut outbox, START), outbox.is_held_for("b"), outbox.is_held_for("a")), (earlier, true, false));
    outbox.end_hold("b", Part::Job(1));
    assert_eq!((sent(&mut outbox, START), outbox.is_held_for("b")), (later, false));
}

#[test]
fn only_a_nodes_first_hold_and_the_end_of_its_last_are_news() {
    let mut outbox = live();
    let news = [(true, 1), (true, 2), (false, 1), (false, 2), (false, 2)].map(|(begins, job)| {
        match begins {
            true => outbox.hold_for("a", Part::Job(job), START),
            false => outbox.end_hold("a", Part::Job(job)),
        }
        std::mem::take(&mut outbox.held_nodes_changed)
    });
    assert_eq!(news, [true, false, false, true, false]);
}

#[test]
fn a_cordon_that_does_not_come_holds_evictions_for_two_seconds_whoever_waits_for_it() {
    let mut outbox = live();
    outbox.hold_for("b", Part::Job(1), START);
    outbox.hold_for("b", Part::Job(2), START + SLOW);
    let ids = evict(&mut outbox, "a", None, 1);
    assert_eq!(
        (sent(&mut outbox, START + HOLD_LIMIT - MOMENT), outbox.next_wake(START)),
        (vec![], Some(START + HOLD_LIMIT))
    );
    assert_eq!(sent(&mut outbox, START + HOLD_LIMIT), ids);
}

#[test]
fn pressure_halves_the_window_once_a_second() {
    let mut outbox = live();
    ask(&mut outbox, Class::Read, 400);
    let mut sizes = Vec::new();
    for now in [
        START,
        START + SLOW - MOMENT,
        START + SLOW,
        START + SLOW * 2,
        START + SLOW * 3,
        START + SLOW * 4,
        START + SLOW * 5,
        START + SLOW * 6,
    ] {
        let ids = sent(&mut outbox, now);
        sizes.push(ids.len());
        ids.into_iter().for_each(|id| fail(&mut outbox, id, FaultKind::TimedOut, now));
    }
    assert_eq!(sizes, [128, 64, 64, 32, 16, 8, 4, 4]);
}

/// An outbox in which a request failed like this in each of five seconds, and the time of the last.
fn narrowed_by(kind: FaultKind) -> (Outbox, Duration) {
    let mut outbox = live();
    for second in 0..5 {
        let id = ask(&mut outbox, Class::Read, 1)[0];
        sent(&mut outbox, START + SLOW * second);
        fail(&mut outbox, id, kind, START + SLOW * second);
    }
    (outbox, START + SLOW * 4)
}

#[test]
fn the_window_is_whole_six_seconds_after_the_last_trouble_though_nothing_was_sent() {
    for kind in [FaultKind::TimedOut, FaultKind::Overloaded] {
        let windows = [1, 2, 3, 4, 5, 6, 86_400].map(|seconds| {
            let (mut outbox, last) = narrowed_by(kind);
            ask(&mut outbox, Class::Read, 200);
            sent(&mut outbox, last + SLOW * seconds).len()
        });
        assert_eq!(windows, [4, 8, 16, 32, 64, 128, 128], "{kind:?}");
    }
}

#[test]
fn waiting_requests_are_woken_when_the_window_widens() {
    let (mut outbox, last) = narrowed_by(FaultKind::TimedOut);
    ask(&mut outbox, Class::Read, 200);
    let now = last + WIDENS_AFTER - MOMENT;
    assert_eq!((sent(&mut outbox, now).len(), outbox.next_wake(now)), (4, Some(now + MOMENT)));
    assert_eq!(sent(&mut outbox, now + MOMENT).len(), 4);
}

#[test]
fn a_nodes_evictions_fill_the_window_only_once_one_has_been_answered() {
    let mut outbox = live();
    let ids = evict(&mut outbox, "a", None, 200);
    assert_eq!(sent(&mut outbox, START).len(), 64);
    outbox.answered(ids[0], None, START);
    assert_eq!(sent(&mut outbox, START).len(), 65);
}

#[test]
fn lists_of_pods_go_a_few_at_a_time_unless_they_hang() {
    let mut outbox = live();
    for _ in 0..100 {
        outbox.submit(Part::Reads, Request::Watch(Watched::Node(String::new())), Class::Read, None, START);
    }
    assert_eq!([START, START + SLOW].map(|now| sent(&mut outbox, now).len()), [MOST_LISTS; 2]);
}

#[test]
fn a_server_that_sheds_load_gets_a_pause() {
    let mut outbox = live();
    let first = evict(&mut outbox, "a", None, 1)[0];
    sent(&mut outbox, START);
    fail(&mut outbox, first, FaultKind::Overloaded, START);
    let next = evict(&mut outbox, "a", None, 1);
    assert_eq!((sent(&mut outbox, START), outbox.next_wake(START)), (vec![], Some(START + PAUSE_WHEN_SHED)));
    assert_eq!(sent(&mut outbox, START + PAUSE_WHEN_SHED), next);
}

#[test]
fn calls_to_a_provider_neither_wait_for_the_window_nor_narrow_it() {
    let mut outbox = live();
    let call = ask(&mut outbox, Class::Provider, 1)[0];
    sent(&mut outbox, START);
    fail(&mut outbox, call, FaultKind::Overloaded, START);
    ask(&mut outbox, Class::Read, 200);
    assert_eq!(sent(&mut outbox, START).len(), 128);
    assert_eq!(ask(&mut outbox, Class::Provider, 1), sent(&mut outbox, START));
}

#[test]
fn evictions_that_hang_on_one_node_leave_room_for_another_nodes() {
    let mut outbox = live();
    evict(&mut outbox, "a", None, 400);
    let hanging: usize = (0..20).map(|second| sent(&mut outbox, START + SLOW * second).len()).sum();
    assert_eq!(hanging, MANY_SLOW);
    assert_eq!(evict(&mut outbox, "b", None, 1), sent(&mut outbox, START + SLOW * 20));
}

#[test]
fn evictions_that_hang_on_ten_nodes_leave_room_for_another_nodes() {
    let mut outbox = live();
    (0..10).for_each(|node| _ = evict(&mut outbox, &node.to_string(), None, 100));
    let hanging: usize = (0..20).map(|second| sent(&mut outbox, START + SLOW * second).len()).sum();
    assert_eq!(hanging, MANY_SLOW + 9 * WHILE_MANY_ARE_SLOW);
    assert_eq!(evict(&mut outbox, "other", None, 1), sent(&mut outbox, START + SLOW * 20));
}

#[test]
fn whatever_hangs_the_requests_under_way_are_bounded() {
    for (class, most) in [(Class::Pod, 160), (Class::Refresh, 160), (Class::Background, 160), (Class::Read, 200)] {
        let mut outbox = live();
        ask(&mut outbox, class, 400);
        assert_eq!(
            (0..40).map(|round| sent(&mut outbox, START + LANE_PATIENCE * round).len()).sum::<usize>(),
            most,
            "{class:?}"
        );
    }
}

#[test]
fn polling_for_replacements_leaves_half_the_window_to_evictions() {
    let mut outbox = live();
    ask(&mut outbox, Class::Refresh, 110);
    assert_eq!(sent(&mut outbox, START + REFRESH_PATIENCE).len(), 64);
    assert_eq!(evict(&mut outbox, "b", None, 64), sent(&mut outbox, START + REFRESH_PATIENCE));
}

#[test]
fn a_refresh_that_has_waited_a_second_goes_ahead_of_evictions() {
    for (waited, is_first) in [(REFRESH_PATIENCE - MOMENT, false), (REFRESH_PATIENCE, true)] {
        let mut outbox = live();
        evict(&mut outbox, "a", None, 100);
        let refresh = ask(&mut outbox, Class::Refresh, 1)[0];
        assert_eq!(sent(&mut outbox, START + waited)[0] == refresh, is_first);
    }
}

#[test]
fn a_full_window_opens_when_its_requests_have_taken_a_second() {
    let mut outbox = live();
    ask(&mut outbox, Class::Read, 136);
    sent(&mut outbox, START);
    assert_eq!((outbox.next_wake(START), sent(&mut outbox, START + SLOW).len()), (Some(START + SLOW), 8));
}

#[test]
fn an_override_is_not_kept_back_by_its_neighbours_evictions_that_hang() {
    let mut outbox = live();
    evict(&mut outbox, "a", None, 400);
    (0..5).for_each(|second| _ = sent(&mut outbox, START + SLOW * second));
    let id = outbox.submit(Part::Node("a".into()), eviction(None), Class::Override, None, START);
    assert_eq!(sent(&mut outbox, START + SLOW * 5), Vec::from_iter(id));
}

#[test]
fn status_waits_behind_evictions_and_then_trickles_out() {
    let mut outbox = live();
    let status = ask(&mut outbox, Class::Background, 5);
    evict(&mut outbox, "a", Some("web"), 10);
    assert_eq!(sent(&mut outbox, START).len(), PER_BUDGET);
    assert_eq!(outbox.next_wake(START + SLOW), Some(START + BACKGROUND_PATIENCE));
    assert_eq!(sent(&mut outbox, START + BACKGROUND_PATIENCE), status[..1]);
}

#[test]
fn status_waits_for_a_brisk_eviction_and_not_for_one_that_hangs() {
    let mut outbox = live();
    ask(&mut outbox, Class::Background, 20);
    assert_eq!(evict(&mut outbox, "a", None, 1), sent(&mut outbox, START));
    assert_eq!(sent(&mut outbox, START + SLOW).len(), MOST_BACKGROUND);
}

#[test]
fn status_does_not_wait_for_a_refresh() {
    let mut outbox = live();
    let ids = [ask(&mut outbox, Class::Refresh, 1), ask(&mut outbox, Class::Background, 1)].concat();
    assert_eq!(sent(&mut outbox, START), ids);
}

#[test]
fn a_leader_that_is_leaving_sends_status_and_touches_no_pod() {
    let mut outbox = live();
    evict(&mut outbox, "a", None, 1);
    let status = ask(&mut outbox, Class::Background, 1);
    assert!(!outbox.is_leaving() && !outbox.is_quiet());
    outbox.prepare_to_leave();
    assert_eq!((sent(&mut outbox, START), outbox.is_leaving(), outbox.is_quiet()), (status.clone(), true, false));
    outbox.answered(status[0], None, START);
    assert!(outbox.is_quiet());
}

#[test]
fn a_dry_run_only_reads_and_keeps_books() {
    let mut outbox = Outbox::new(Mode::DryRun, 0);
    let hand_back = Request::HandBack { pod: PodRef::from(&PodView::default()) };
    let requests =
        [Request::Read(Read::HasBalancers(())), Request::GetRecord { name: String::new() }, hand_back, eviction(None)];
    let allowed = requests.map(|request| outbox.submit(Part::Reads, request, Class::Pod, None, START).is_some());
    assert_eq!(allowed, [true, true, false, false]);
}

#[test]
fn a_request_that_is_no_longer_valid_at_its_turn_is_not_sent() {
    let mut outbox = live();
    let id = evict(&mut outbox, "a", None, 1)[0];
    assert!(matches!(outbox.release(START, |_| false), Some((refused, Err(_))) if refused == id));
    assert!(outbox.answered(id, None, START).is_none());
}

#[test]
fn a_request_can_be_changed_or_taken_back_only_until_it_is_sent() {
    let mut outbox = live();
    let ids = ask(&mut outbox, Class::Read, 2);
    assert!(outbox.withdraw(ids[0]).is_some() && outbox.revise(ids[1], || Request::Read(Read::Attachments(()))));
    assert!(
        matches!(outbox.release(START, |_| true), Some((_, Ok(request))) if *request == Request::Read(Read::Attachments(())))
    );
    assert!(outbox.withdraw(ids[1]).is_none() && !outbox.revise(ids[1], || Request::Read(Read::HasBalancers(()))));
}
