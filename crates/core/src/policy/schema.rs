//! The JSON schema of the policy file, by which Helm refuses a bad policy before it is installed.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};

use super::{Policy, limit::MaxUnavailable, parse::Span};
use crate::model::node::Truth;

/// The part of the chart's `values.schema.json` that `make generate` writes.
pub fn schema() -> impl serde::Serialize {
    let mut settings = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(keep_only_constraints))
        .with_transform(RecursiveTransform(admit_any_case));
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    settings.into_generator().into_root_schema_for::<Policy>()
}

/// A key may be left out, but not left blank, so an `Option` does not admit `null` here.
fn keep_only_constraints(schema: &mut Schema) {
    ["title", "description", "default", "format"].into_iter().for_each(|key| _ = schema.remove(key));
    for key in ["type", "enum"] {
        if let Some(choices) = schema.get_mut(key).and_then(|choices| choices.as_array_mut()) {
            choices.retain(|choice| !choice.is_null() && choice != "null");
        }
    }
}

/// The words as they are documented stay in the schema, so that Helm's error lists them.
fn admit_any_case(schema: &mut Schema) {
    let Some(words) = schema.remove("enum") else { return };
    let either = |c: char| format!("[{}{}]", c.to_ascii_uppercase(), c.to_ascii_lowercase());
    let spellings = words.as_array().into_iter().flatten().filter_map(|word| word.as_str());
    let spellings: Vec<String> = spellings.map(|word| word.chars().map(either).collect()).collect();
    let pattern = format!("^({})$", spellings.join("|"));
    // Each word is a `const`, since this transform goes on to the schemas that it adds.
    let mut choices: Vec<_> = words.as_array().into_iter().flatten().map(|it| json_schema!({"const": it})).collect();
    choices.push(json_schema!({"type": "string", "pattern": pattern}));
    schema.insert("anyOf".to_owned(), choices.into_iter().map(Schema::to_value).collect());
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"], "minimum": 0, "pattern": r"^([0-9]+|([0-9]+d ?|[0-9]+(\.[0-9]+)?(h|m|s|ms) ?)+)$"})
    }
}

impl JsonSchema for MaxUnavailable {
    fn schema_name() -> Cow<'static, str> {
        "MaxUnavailable".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"], "minimum": 1, "pattern": "^([1-9][0-9]*|([1-9][0-9]?|100) ?%)$"})
    }
}

impl JsonSchema for Truth {
    fn schema_name() -> Cow<'static, str> {
        "Truth".into()
    }

    // Helm reads an unquoted True as a boolean.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"enum": ["True", "False", "Unknown", true, false]})
    }
}
