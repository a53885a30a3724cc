//! How a policy file is read, and what is said of its mistakes.

use lifeboat_core::{
    model::{
        labels::Labels,
        node::{Condition, Truth},
        notice::Cause,
    },
    policy::{Action, ConditionEffect, MAX_POLICY_BYTES, Policy, window},
    util::time::secs,
};

const SAMPLE: &str = "\
unreachableDelay: 90
brake: {percent: 30%}
unhealthyConditions:
  - {type: KernelDeadlock, status: True, for: 1m30s}
rules:
  - maxGrace: 90s
  - causes: [Rebalance]
    nodeSelector: {matchLabels: {spot: true}}
    action: drain
    maxGrace: 10
";

fn read(text: impl AsRef<[u8]>) -> Result<Policy, String> {
    Policy::read(text.as_ref()).map_err(|error| error.to_string())
}

#[test]
fn later_rules_override_the_keys_that_they_set() {
    let policy = read(SAMPLE).unwrap();
    let spot = Labels::from([("spot".into(), "true".into())]);
    let settings = |cause, labels| {
        let settings = policy.settings(cause, labels);
        (settings.action, settings.max_grace)
    };
    assert_eq!(settings(Cause::Rebalance, &spot), (Action::Drain, Some(secs(10))));
    assert_eq!(settings(Cause::Interruption, &spot), (Action::Drain, Some(secs(90))));
    assert_eq!(policy.settings(Cause::Rebalance, &Labels::default()).action, Action::Report);
    assert_eq!((policy.unreachable_delay.0, policy.brake.percent, policy.brake.nodes), (secs(90), 30, 2));
    let deadlock = Condition { kind: "KernelDeadlock".into(), status: Truth::True, ..Condition::default() };
    assert_eq!(policy.effect_of(&deadlock), Some(ConditionEffect::After(secs(90))));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(SAMPLE.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in [SAMPLE.replace('\n', "\r\n").into_bytes(), format!("\u{feff}---\n{SAMPLE}\n\n").into_bytes(), utf16] {
        assert_eq!(read(saved), read(SAMPLE));
    }
    for empty in ["", "# nothing yet\n", "{}\n", "---\n"] {
        assert_eq!(read(empty), Ok(Policy::default()), "{empty:?}");
    }
}

#[test]
fn mistakes_are_refused_with_their_line_and_what_is_allowed() {
    for (from, to, line, allowed) in [
        ("action: drain", "action: evict", 9, "ignore, report, cordon, drain"),
        ("action: drain", "acton: drain", 9, "action"),
        ("[Rebalance]", "[Spot]", 7, "Interruption"),
        ("[Rebalance]", "[]", 7, "leave the key out"),
        ("maxGrace: 10", "maxGrace: 2mo", 10, "1m30s"),
        ("maxGrace: 10", "maxGrace: -1", 10, "1m30s"),
        ("maxGrace: 10", "maxGrace:", 10, ""),
        ("maxGrace: 10", "action: drain", 10, "duplicate"),
        ("30%", "130", 2, "0 to 100"),
        ("{matchLabels: {spot: true}}", "{spot: true}", 8, "matchLabels"),
        ("{matchLabels: {spot: true}}", "{matchExpressions: [{key: a, operator: In}]}", 8, "need `values`"),
        ("{matchLabels: {spot: true}}", "", 8, "mapping"),
        ("{matchLabels: {spot: true}}", "{}", 8, "leave the key out"),
        (" [Rebalance]", "", 7, ""),
    ] {
        let error = read(SAMPLE.replace(from, to)).expect_err(to);
        assert!(error.contains(&format!("line {line}")) && error.contains(allowed), "{to}: {error}");
    }
}

#[test]
fn oversized_deep_and_doubled_files_are_refused() {
    assert!(read(format!("{SAMPLE}#{}", "x".repeat(MAX_POLICY_BYTES))).is_err());
    assert!(read(format!("rules: {}", "[".repeat(10_000))).is_err());
    assert!(read(format!("{SAMPLE}---\n{SAMPLE}")).is_err());
}

const PLANNED: &str = "\
rules:
  - maxUnavailable: 10%
    windows:
      - schedule: 0 22 * * 1-5
        duration: 4h
        timeZone: Europe/Berlin
workloads:
  - namespaces: [shop]
    podSelector: {matchLabels: {app: db}}
    order: 10
";

#[test]
fn a_bad_limit_window_or_workload_rule_is_refused_with_its_line() {
    read(PLANNED).unwrap();
    for (from, to, line, hint) in [
        ("10%", "0", 2, "from 1"),
        ("10%", "0%", 2, "from 1%"),
        ("10%", "101%", 2, "to 100%"),
        ("10%", "2.5%", 2, "whole percentage"),
        ("10%", "-1", 2, "from 1"),
        ("10%", "ten", 2, "`ten`"),
        ("0 22 * * 1-5", "0 22 * *", 4, "five fields"),
        ("0 22 * * 1-5", "0 0 22 * * 1-5", 4, "five fields"),
        ("0 22 * * 1-5", "0 22 * * 1-5 UTC", 4, "five fields"),
        ("0 22 * * 1-5", "0 25 * * 1-5", 4, "23"),
        ("0 22 * * 1-5", "0 22 * * mondays", 4, "not a cron schedule"),
        ("0 22 * * 1-5", "0 22 * * é", 4, "not a cron schedule"),
        ("0 22 * * 1-5", "0 22 30 2 *", 4, "never comes"),
        ("4h", "4", 5, "in seconds"),
        ("4h", "2mo", 5, "1m30s"),
        ("Europe/Berlin", "Europe/Bonn", 6, "not a time zone"),
        ("Europe/Berlin", "Etc/Unknown", 6, "not a time zone"),
        ("Europe/Berlin", "+02:00", 6, "such as Europe/Berlin"),
        ("timeZone", "timezone", 6, "timeZone"),
        ("[shop]", "[shop-*]", 8, "whole name"),
        ("[shop]", "[]", 8, "leave the key out"),
        ("{matchLabels: {app: db}}", "{}", 9, "`podSelector` is empty"),
        ("order: 10", "order: last", 10, ""),
    ] {
        let error = read(PLANNED.replace(from, to)).expect_err(to);
        assert!(error.contains(&format!("line {line}")) && error.contains(hint), "{to}: {error}");
    }
    assert!(read("rules:\n  - windows:\n").expect_err("blank").contains("write []"));
}

#[test]
fn letter_case_does_not_matter_in_a_word_from_a_fixed_list() {
    let usual = "healthPresets: [ec2-status]\nunhealthyConditions: [{type: A, status: Unknown, for: 1}]\nrules:\n\
        - {causes: [ScaleIn], action: drain, nodeSelector: {matchExpressions: [{key: a, operator: Exists}]}}";
    let expected = read(usual).unwrap();
    for word in ["ec2-status", "Unknown", "ScaleIn", "drain", "Exists"] {
        for spelling in [word.to_uppercase(), word.to_lowercase()] {
            assert_eq!(read(usual.replace(word, &spelling)).as_ref(), Ok(&expected), "{spelling}");
        }
    }
}

#[test]
fn any_edit_of_a_policy_is_refused_with_a_reason_or_can_be_applied() {
    let planned = "rules:\n  - maxUnavailable: 20%\n    lead: 2h\n    windows:\n      \
                   - {schedule: \"0 22 * * Mon-Fri\", duration: 6h, timeZone: Europe/Berlin}\n";
    crate::fuzz::edits_of(&[SAMPLE, planned], |text| {
        let Ok(policy) = read(text).inspect_err(|why| assert!(!why.is_empty())) else { return false };
        let (cause, labels, now) = (Cause::Maintenance, Labels::default(), crate::at(0));
        assert!(!policy.settings(cause, &labels).margin.is_negative());
        assert!(policy.limit(cause, &labels).is_none_or(|limit| limit.max.of(7) >= 1));
        assert!(window::next_open(policy.windows(cause, &labels), now).is_none_or(|at| at >= now));
        true
    });
}
