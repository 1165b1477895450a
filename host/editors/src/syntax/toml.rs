//! TOML, whether its tables have headers, dotted keys or braces.

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table};

use super::Syntax;

pub struct Toml;

impl Syntax for Toml {
    fn parse(&self, text: &str) -> Result<Value> {
        // The library's own message quotes the line, which may hold a token.
        ::toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            anyhow!("{} on line {line}", error.message())
        })
    }

    fn source(&self, text: &str, key: &[String]) -> Result<String> {
        let mut document: DocumentMut = text.parse()?;
        let value = item(&mut document, key)?.as_value().context("a table is in the way")?;
        Ok(value.clone().decorated("", "").to_string())
    }

    fn set(&self, text: &str, key: &[String], value: &Value) -> Result<String> {
        changed(text, |document| {
            let (name, above) = key.split_last().context("the key is empty")?;
            let parent = item(document, above)?.as_table_like_mut();
            let parent = parent.context("the value is not a table")?;
            let new = written(value)?;
            match parent.get_mut(name) {
                Some(old) => replace(old, new)?,
                // A person can add another `[[table]]` to such a list, but not to one in brackets.
                None if above.is_empty() => {
                    let tables = Item::Value(new).into_array_of_tables();
                    parent.insert(name, tables.map_or_else(|it| it, Item::ArrayOfTables));
                }
                None => drop(parent.insert(name, Item::Value(new))),
            }
            Ok(())
        })
    }

    fn restore(&self, text: &str, key: &[String], source: &str) -> Result<String> {
        changed(text, |document| replace(item(document, key)?, source.parse()?))
    }

    fn remove(&self, text: &str, key: &[String]) -> Result<String> {
        changed(text, |document| {
            let (name, above) = key.split_last().context("the key is empty")?;
            let parent = item(document, above)?.as_table_like_mut();
            parent.and_then(|parent| parent.remove(name)).map(drop).context("the key is missing")
        })
    }

    fn push(&self, text: &str, key: &[String], item: &Value) -> Result<String> {
        let new = written(item)?;
        changed(text, |document| {
            match self::item(document, key)? {
                Item::ArrayOfTables(tables) => tables.push(with_header(new)?),
                other => list(other)?.push(new),
            }
            Ok(())
        })
    }

    fn pull(&self, text: &str, key: &[String], index: usize) -> Result<String> {
        changed(text, |document| {
            match item(document, key)? {
                Item::ArrayOfTables(tables) => drop(tables.remove(index)),
                other => drop(list(other)?.remove(index)),
            }
            Ok(())
        })
    }
}

fn changed(text: &str, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    change(&mut document)?;
    Ok(document.to_string())
}

/// Makes the tables that are missing on the way, in the style of the one above.
fn item<'a>(document: &'a mut DocumentMut, key: &[String]) -> Result<&'a mut Item> {
    key.iter().try_fold(document.as_item_mut(), |item, name| {
        let in_braces = item.is_inline_table();
        let table = item.as_table_like_mut().context("the value is not a table")?;
        let mut missing = Table::new();
        missing.set_implicit(true);
        missing.set_dotted(table.is_dotted());
        let missing = if in_braces { InlineTable::new().into() } else { Item::Table(missing) };
        Ok(table.entry(name).or_insert(missing))
    })
}

fn list(item: &mut Item) -> Result<&mut Array> {
    item.as_array_mut().context("the value is not a list")
}

fn with_header(value: toml_edit::Value) -> Result<Table> {
    Item::Value(value).into_table().ok().context("the list holds only tables")
}

/// Keeps the spaces and the comment around the value.
fn replace(old: &mut Item, mut new: toml_edit::Value) -> Result<()> {
    let old = old.as_value_mut().context("a table is in the way")?;
    *new.decor_mut() = old.decor().clone();
    *old = new;
    Ok(())
}

fn written(value: &Value) -> Result<toml_edit::Value> {
    Ok(::toml::Value::try_from(value)?.to_string().parse()?)
}
