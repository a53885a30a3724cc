//! Kubernetes label selectors, for budgets and policy rules.

use schemars::JsonSchema;
use serde::Deserialize;

use super::labels::Labels;
use crate::util::any_case::deserialize_in_any_case;

/// An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, strum::VariantNames, strum::VariantArray,
)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

deserialize_in_any_case!(Operator);

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.has_all(&self.match_labels)
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn reads(&self, key: &str) -> bool {
        self.match_labels.contains_key(key) || self.match_expressions.iter().any(|requirement| requirement.key == key)
    }

    /// The form that a `labelSelector` query takes.
    pub fn to_query(&self) -> String {
        let equalities = self.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.match_expressions.iter().map(|Requirement { key, operator, values }| match operator {
            Operator::In => format!("{key} in ({})", values.join(",")),
            Operator::NotIn => format!("{key} notin ({})", values.join(",")),
            Operator::Exists => key.clone(),
            Operator::DoesNotExist => format!("!{key}"),
        });
        equalities.chain(expressions).collect::<Vec<_>>().join(",")
    }
}

impl Requirement {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}
