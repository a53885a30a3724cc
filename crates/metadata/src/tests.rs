use lifeboat_core::{
    model::agent::{LONGEST_WORD, MachineEvent},
    util::time::Timestamp,
};
use lifeboat_provider::Error;
use reqwest::StatusCode;

use crate::{azure, ec2, fuzz, gce, service::Reply};

const SPOT: &str = r#"{"action": "terminate", "time": "2027-01-05T12:02:00Z"}"#;
const REBALANCE: &str = r#"{"noticeTime": "2027-01-05T12:00:00Z"}"#;
const MAINTENANCE: &str = r#"[
    {"Code": "system-reboot", "State": "active", "EventId": "instance-event-1", "Description": "scheduled reboot",
     "NotBefore": "5 Jan 2027 09:00:43 GMT", "NotAfter": "5 Jan 2027 09:17:23 GMT"},
    {"Code": "instance-stop", "State": "canceled", "EventId": "instance-event-2", "NotBefore": "7 Jan 2027 09:00:00 GMT"}]"#;
const UPCOMING: &str = r#"{"maintenanceType": "SCHEDULED", "canReschedule": "true", "maintenanceStatus": "PENDING",
    "windowStartTime": "2027-01-05T09:00:00Z", "windowEndTime": "2027-01-05T13:00:00Z"}"#;
const AZURE: &str = r#"{"DocumentIncarnation": 2, "Events": [
    {"EventId": "A1", "EventType": "Preempt", "ResourceType": "VirtualMachine", "Resources": ["aks-spot-vmss_3"],
     "EventStatus": "Scheduled", "NotBefore": "Tue, 05 Jan 2027 12:00:30 GMT", "EventSource": "Platform"},
    {"EventId": "B2", "EventType": "Reboot", "ResourceType": "VirtualMachine", "Resources": ["aks-spot-vmss_30"],
     "EventStatus": "Started", "NotBefore": "", "EventSource": "User"}]}"#;

type Parser = fn(&Reply) -> Result<Vec<MachineEvent>, Error>;

const PARSERS: [(Parser, &str); 8] = [
    (ec2::spot, SPOT),
    (ec2::rebalance, REBALANCE),
    (ec2::maintenance, MAINTENANCE),
    (ec2::lifecycle, "Warmed:Stopped\n"),
    (|reply| gce::preempted(reply, 30), "TRUE          \n"),
    (gce::maintenance_event, "TERMINATE_ON_HOST_MAINTENANCE                              \n"),
    (|reply| gce::upcoming(reply).map(Vec::from_iter), UPCOMING),
    (|reply| azure::events(reply, "AKS-spot-vmss_3"), AZURE),
];

fn reply(status: u16, body: &str) -> Reply {
    Reply { path: "/key".to_owned(), status: StatusCode::from_u16(status).unwrap(), body: body.into(), date: None }
}

fn time(text: &str) -> Option<Timestamp> {
    Some(text.parse().unwrap())
}

#[test]
fn each_sample_gives_one_event_with_the_clouds_word_and_time() {
    let read = PARSERS.map(|(parse, sample)| {
        let [event] = &parse(&reply(200, sample)).unwrap()[..] else { panic!("{sample}") };
        (event.action.clone(), event.at)
    });
    let expected = [
        ("terminate", time("2027-01-05T12:02:00Z")),
        ("", time("2027-01-05T12:00:00Z")),
        ("system-reboot", time("2027-01-05T09:00:43Z")),
        ("Warmed:Stopped", None),
        ("", None),
        ("TERMINATE_ON_HOST_MAINTENANCE", None),
        ("", time("2027-01-05T09:00:00Z")),
        ("Preempt", time("2027-01-05T12:00:30Z")),
    ];
    assert_eq!(read, expected.map(|(action, at)| (action.to_owned(), at)));
}

#[test]
fn the_quiet_answers_give_no_event() {
    let none_yet = r#"{"error": "no notifications have been received yet, try again later"}"#;
    let quiet = [
        (0, 404, "<html>404 - Not Found</html>"),
        (1, 404, ""),
        (2, 200, "[]"),
        (3, 404, ""),
        (3, 200, "InService"),
        (3, 200, "Standby"),
        (4, 200, "FALSE"),
        (5, 200, "NONE"),
        (5, 200, "MIGRATE_ON_HOST_MAINTENANCE"),
        (6, 200, "NONE"),
        (6, 200, "\"NONE\""),
        (6, 200, none_yet),
        (6, 503, none_yet),
        (7, 200, r#"{"DocumentIncarnation": 1, "Events": []}"#),
    ];
    for (parser, status, body) in quiet {
        assert_eq!(PARSERS[parser].0(&reply(status, body)), Ok(Vec::new()), "{status} {body}");
    }
}

#[test]
fn a_reply_that_is_not_understood_is_an_error_and_never_quiet() {
    let deep = "[".repeat(10_000);
    let broken = [(200, ""), (200, "{}"), (200, "null"), (200, "<html>hello</html>"), (200, "[1]"), (200, &deep)];
    for (parse, sample) in PARSERS {
        let cut_short = (200, &sample[..sample.trim().len() / 2 - 1]);
        for (status, body) in broken.into_iter().chain([cut_short, (500, sample), (503, ""), (429, ""), (302, "")]) {
            let result = parse(&reply(status, body));
            assert!(result.is_err_and(|error| error.to_string().starts_with("/key: ")), "{sample}: {status} {body}");
        }
    }
}

#[test]
fn a_warning_whose_time_is_damaged_is_still_a_warning() {
    let events = ec2::spot(&reply(200, r#"{"action": "stop", "time": "soon"}"#)).unwrap();
    assert_eq!(Vec::from_iter(events.iter().map(|it| (&*it.action, it.at))), [("stop", None)]);
}

#[test]
fn a_window_in_snake_case_is_the_same_window() {
    let snake =
        UPCOMING.replace("StartTime", "_start_time").replace("EndTime", "_end_time").replace("Status", "_status");
    assert_eq!(gce::upcoming(&reply(200, &snake)), gce::upcoming(&reply(200, UPCOMING)));
}

#[test]
fn a_broken_entry_of_azures_does_not_hide_a_good_one() {
    let beside = AZURE.replace(r#""Events": ["#, r#""Events": [{"EventId": 7},"#);
    assert_eq!(PARSERS[7].0(&reply(200, &beside)), PARSERS[7].0(&reply(200, AZURE)));
}

#[test]
fn no_edit_of_a_sample_gives_an_event_that_could_not_be_stored() {
    for (parse, sample) in PARSERS {
        fuzz::edits_of(&[sample], |text| {
            let Ok(events) = parse(&reply(200, text)) else { return false };
            for event in events {
                let is_plain = |word: &String| word.len() <= LONGEST_WORD && !word.contains(char::is_control);
                assert!(is_plain(&event.action) && is_plain(&event.status));
                assert_eq!(serde_json::from_value::<MachineEvent>(serde_json::json!(event)).unwrap(), event);
            }
            true
        });
    }
}
