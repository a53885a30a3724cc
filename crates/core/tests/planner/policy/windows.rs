//! When a window is open, around the changes of daylight saving time too.

use lifeboat_core::{
    model::{labels::Labels, notice::Cause},
    policy::{Policy, window::next_open},
    util::time::{Timestamp, secs},
};

fn opens(schedule: &str, duration: &str, zone: &str, from: &str) -> String {
    let text = format!("rules: [{{windows: [{{schedule: '{schedule}', duration: {duration}, timeZone: {zone}}}]}}]");
    let policy = Policy::read(text.as_bytes()).expect(&text);
    let from: Timestamp = from.parse().expect(from);
    next_open(policy.windows(Cause::Manual, &Labels::default()), from).expect("it opens").to_string()
}

#[test]
fn a_window_is_open_from_its_start_until_just_before_its_end() {
    // 2027-01-02 is a Saturday.
    for (from, expected) in [
        ("2027-01-02T21:59:59Z", "2027-01-02T22:00:00Z"),
        ("2027-01-02T22:00:00Z", "2027-01-02T22:00:00Z"),
        ("2027-01-03T01:59:59Z", "2027-01-03T01:59:59Z"),
        ("2027-01-03T02:00:00Z", "2027-01-09T22:00:00Z"),
    ] {
        for schedule in ["0 22 * * 6", "0 22 * * SAT", "0  22 * * Sat "] {
            assert_eq!(opens(schedule, "4h", "UTC", from), expected, "{schedule} from {from}");
        }
    }
}

#[test]
fn sunday_is_both_0_and_7() {
    for schedule in ["0 0 * * 0", "0 0 * * 7"] {
        assert_eq!(opens(schedule, "1h", "UTC", "2027-01-01T00:00:00Z"), "2027-01-03T00:00:00Z");
    }
}

/// Its first 30 openings from the end of a year on.
fn openings(schedule: &str) -> Vec<String> {
    let after = |at: &String| (at.parse::<Timestamp>().expect(at) + secs(60)).to_string();
    let next = |at: &String| Some(opens(schedule, "1m", "UTC", &after(at)));
    std::iter::successors(Some("2026-12-30T12:00:00Z".to_owned()), next).take(31).collect()
}

#[test]
fn a_range_may_wrap_around_in_any_field() {
    for (written, meant) in [
        ("0 0 * * sat-sun", "0 0 * * 6,0"),
        ("0 0 * * SAT-Sun", "0 0 * * 6,0"),
        ("0 0 * * 6-0", "0 0 * * 6,0"),
        ("0 0 * * mon-sun", "0 0 * * *"),
        ("0 0 * * fri-mon", "0 0 * * 5,6,0,1"),
        ("0 0 * * 7-tue", "0 0 * * 0,1,2"),
        ("0 0 * * 7-0", "0 0 * * 0"),
        ("0 0 * * fri-tue/2", "0 0 * * 5,0,2"),
        ("0 0 * * sat-tue/2", "0 0 * * 6,1"),
        ("0 0 * * wed,sat-sun", "0 0 * * 3,6,0"),
        ("0 0 1 Nov-feb *", "0 0 1 11,12,1,2 *"),
        ("0 0 1 6,10-4/3 *", "0 0 1 6,10,1,4 *"),
        ("0 0 30-2 * *", "0 0 30,31,1,2 * *"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("45-15/15 * * * *", "45,0,15 * * * *"),
    ] {
        assert_eq!(openings(written), openings(meant), "{written}");
    }
}

#[test]
fn a_named_schedule_opens_when_cron_would_run_it() {
    for (name, first) in [
        ("@hourly", "2027-02-02T13:00:00Z"),
        ("@daily", "2027-02-03T00:00:00Z"),
        (" @Midnight ", "2027-02-03T00:00:00Z"),
        ("@weekly", "2027-02-07T00:00:00Z"),
        ("@monthly", "2027-03-01T00:00:00Z"),
        ("@yearly", "2028-01-01T00:00:00Z"),
        ("@ANNUALLY", "2028-01-01T00:00:00Z"),
    ] {
        assert_eq!(opens(name, "1m", "UTC", "2027-02-02T12:30:00Z"), first, "{name}");
    }
}

#[test]
fn a_schedule_that_has_no_plain_meaning_is_refused_with_the_cause() {
    for (schedule, cause) in [
        ("@reboot", "the names are @hourly, @daily"),
        ("@every 1h", "the names are"),
        ("0 0 * * sat-sun/0", "a step is a whole number"),
        ("0 0 28-3/2 * *", "months differ in length"),
        ("0 0 * * 8-1", "not a cron schedule"),
    ] {
        let policy = format!("rules: [{{windows: [{{schedule: '{schedule}', duration: 1h}}]}}]");
        let error = Policy::read(policy.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

// Berlin's clocks go from 02:00 to 03:00 on 2027-03-28, and from 03:00 back to 02:00 on 2027-10-31.
#[test]
fn a_window_keeps_its_local_time_across_a_change_of_the_clocks() {
    for (from, expected) in [
        ("2027-03-27T12:00:00Z", "2027-03-27T21:00:00Z"),
        ("2027-03-28T12:00:00Z", "2027-03-28T20:00:00Z"),
        ("2027-10-30T12:00:00Z", "2027-10-30T20:00:00Z"),
        ("2027-10-31T12:00:00Z", "2027-10-31T21:00:00Z"),
    ] {
        assert_eq!(opens("0 22 * * *", "1h", "Europe/Berlin", from), expected);
    }
}

#[test]
fn a_start_that_the_clocks_skip_comes_an_hour_later() {
    for from in ["2027-03-27T12:00:00Z", "2027-03-28T01:20:00Z"] {
        assert_eq!(opens("30 2 * * *", "10m", "Europe/Berlin", from), "2027-03-28T01:30:00Z", "from {from}");
    }
}

#[test]
fn a_start_that_the_clocks_repeat_counts_once() {
    assert_eq!(opens("30 2 * * *", "10m", "Europe/Berlin", "2027-10-30T12:00:00Z"), "2027-10-31T00:30:00Z");
    assert_eq!(opens("30 2 * * *", "10m", "Europe/Berlin", "2027-10-31T00:40:00Z"), "2027-11-01T01:30:00Z");
    assert_eq!(opens("30 2 * * *", "10m", "Europe/Berlin", "2027-10-31T01:20:00Z"), "2027-11-01T01:30:00Z");
}

#[test]
fn a_duration_is_time_that_passes_and_not_time_on_the_clock() {
    let from = |time| opens("0 0 * * *", "4h", "Europe/Berlin", time);
    assert_eq!(from("2027-03-28T02:59:00Z"), "2027-03-28T02:59:00Z", "04:59 on the clock");
    assert_eq!(from("2027-10-31T02:00:00Z"), "2027-10-31T23:00:00Z", "03:00 on the clock");
}
