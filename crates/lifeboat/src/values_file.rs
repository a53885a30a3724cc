//! Finds the policy in a file of the chart's values.

use std::collections::BTreeMap;

use anyhow::bail;
use lifeboat_core::{
    policy::{self, MAX_POLICY_BYTES, Policy},
    util::yaml,
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

const CHARTS_VALUES: &str = include_str!("../../../charts/lifeboat/values.yaml");

type Keys = BTreeMap<String, IgnoredAny>;

#[derive(Deserialize)]
struct Values {
    /// It is `None` for `null`, which the chart hands on as a blank file.
    #[serde(default = "the_defaults")]
    policy: Option<Policy>,
}

fn the_defaults() -> Option<Policy> {
    Some(Policy::default())
}

/// The values of a chart that has Lifeboat's as a subchart.
#[derive(Deserialize)]
struct Parent<T> {
    lifeboat: T,
}

/// `None` if the file has none of the chart's keys, and so is no values file. No policy key is one of the chart's.
pub fn policy(file: &[u8]) -> anyhow::Result<Option<Policy>> {
    let charts: Keys = parse(CHARTS_VALUES.as_bytes())?.unwrap_or_default();
    let outermost: Keys = parse(file)?.unwrap_or_default();
    let is_a_parents = outermost.contains_key("lifeboat");
    if !is_a_parents && !outermost.keys().any(|key| charts.contains_key(key)) {
        return Ok(None);
    }
    let keys: BTreeMap<String, Value> = ours(file, is_a_parents)?.unwrap_or_default();
    if let Some(stray) = keys.keys().find(|key| !charts.contains_key(*key)) {
        let schema = serde_json::to_value(policy::schema())?;
        match schema["properties"][stray] {
            Value::Null => bail!("the chart has no value `{stray}`"),
            _ => bail!("in a values file, `{stray}` belongs under `policy`"),
        }
    }
    if let Some((key, _)) =
        keys.iter().find(|(key, value)| !["policy", "global"].contains(&key.as_str()) && value["policy"].is_object())
    {
        bail!("`policy` is indented under `{key}`, and belongs beside it");
    }
    match ours(file, is_a_parents)? {
        Some(Values { policy: None }) => bail!("its `policy` states nothing; for the defaults, write {{}}"),
        Some(Values { policy }) => Ok(policy),
        None => Ok(the_defaults()),
    }
}

/// The part of the file that is for Lifeboat's chart.
fn ours<T: DeserializeOwned>(file: &[u8], is_a_parents: bool) -> anyhow::Result<Option<T>> {
    if is_a_parents { Ok(parse::<Parent<Option<T>>>(file)?.and_then(|parent| parent.lifeboat)) } else { parse(file) }
}

fn parse<T: DeserializeOwned>(file: &[u8]) -> anyhow::Result<Option<T>> {
    yaml::read(file, MAX_POLICY_BYTES).map_err(anyhow::Error::msg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_is_that_of_the_key_or_else_the_default() {
        for (file, rules) in [
            ("replicas: 3\npolicy:\n  rules: [{action: ignore}]", Some(1)),
            ("agent: {enabled: true}", Some(0)),
            ("policy:\n  rules: [{action: ignore}]\n---\n", Some(1)),
            ("redis: {}\nlifeboat:\n  policy:\n    rules: [{action: ignore}]", Some(1)),
            ("lifeboat:\n", Some(0)),
            (CHARTS_VALUES, Some(0)),
            ("rules: [{action: ignore}]", None),
            ("", None),
        ] {
            assert_eq!(policy(file.as_bytes()).unwrap().map(|it| it.rules.len()), rules, "{file}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        for (file, words) in [
            ("replicas: 3\n\npolicy:\n  rule: []", "line 4"),
            ("replicas: 3\nrules: []", "`rules` belongs under `policy`"),
            ("replicas: 3\npolicies: {}", "no value `policies`"),
            ("agent:\n  enabled: true\n  policy: {rules: []}", "indented under `agent`"),
            ("lifeboat:\n  rules: []", "`rules` belongs under `policy`"),
            ("replicas: 3\n---\npolicy: {}", "a second document"),
            ("policy:\n", "states nothing"),
            ("policy:\n\trules: []", "tabs disallowed"),
            (&format!("replicas: {}{}", "[".repeat(16), "]".repeat(16)), "epth"),
        ] {
            let error = policy(file.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
