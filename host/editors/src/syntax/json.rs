//! JSON with comments and trailing commas.

use anyhow::{Context, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::{Value, json};

use super::Syntax;

pub struct Json;

/// No client reads more than this, so a file that needs more has a mistake in it.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

impl Syntax for Json {
    fn parse(&self, text: &str) -> Result<Value> {
        let root = CstRootNode::parse(text, &OPTIONS)?;
        let value = root.to_serde_value().unwrap_or_else(|| json!({}));
        ensure!(value.is_object(), "it does not hold an object");
        Ok(value)
    }

    fn source(&self, text: &str, key: &[String]) -> Result<String> {
        Ok(node(&CstRootNode::parse(text, &OPTIONS)?, key)?.to_string())
    }

    fn set(&self, text: &str, key: &[String], value: &Value) -> Result<String> {
        changed(text, |root| {
            let (name, above) = key.split_last().context("the key is empty")?;
            let table = table(root, above)?;
            match last_named(&table, name) {
                Some(property) => property.set_value(input(value)),
                None => drop(table.append(name, input(value))),
            }
            Ok(())
        })
    }

    fn restore(&self, text: &str, key: &[String], source: &str) -> Result<String> {
        // Only a literal takes raw text, and that may hold comments.
        changed(text, |root| {
            property(root, key)?.set_value("".into());
            node(root, key)?.as_string_lit().context("no string")?.set_raw_value(source.into());
            Ok(())
        })
    }

    fn remove(&self, text: &str, key: &[String]) -> Result<String> {
        changed(text, |root| property(root, key).map(CstObjectProp::remove))
    }

    fn push(&self, text: &str, key: &[String], item: &Value) -> Result<String> {
        changed(text, |root| list(root, key).map(|list| drop(list.append(input(item)))))
    }

    fn pull(&self, text: &str, key: &[String], index: usize) -> Result<String> {
        changed(text, |root| {
            let item = list(root, key)?.elements().into_iter().nth(index);
            item.map(CstNode::remove).context("the list is too short")
        })
    }
}

pub fn keys_in_order(text: &str, key: &[String]) -> Result<Vec<String>> {
    let root = CstRootNode::parse(text, &OPTIONS)?;
    Ok(table(&root, key)?.properties().iter().filter_map(CstObjectProp::decoded_name).collect())
}

fn changed(text: &str, change: impl FnOnce(&CstRootNode) -> Result<()>) -> Result<String> {
    let root = CstRootNode::parse(text, &OPTIONS)?;
    change(&root)?;
    Ok(root.to_string())
}

/// Of two properties with one name, clients obey the last.
fn last_named(table: &CstObject, name: &str) -> Option<CstObjectProp> {
    table.properties().into_iter().rfind(|found| found.decoded_name().as_deref() == Some(name))
}

fn property(root: &CstRootNode, key: &[String]) -> Result<CstObjectProp> {
    let (name, above) = key.split_last().context("the key is empty")?;
    last_named(&table(root, above)?, name).context("the key is missing")
}

fn node(root: &CstRootNode, key: &[String]) -> Result<CstNode> {
    property(root, key)?.value().context("the value is missing")
}

/// Makes the objects that are missing on the way.
fn table(root: &CstRootNode, key: &[String]) -> Result<CstObject> {
    let found = key.iter().fold(root.object_value_or_create(), |table, name| {
        let table = table?;
        let made = || table.append(name, CstInputValue::Object(Vec::new()));
        last_named(&table, name).unwrap_or_else(made).object_value()
    });
    found.context("the value is not an object")
}

fn list(root: &CstRootNode, key: &[String]) -> Result<CstArray> {
    node(root, key)?.as_array().context("the value is not a list")
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(table) => CstInputValue::Object(
            table.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
        ),
    }
}
