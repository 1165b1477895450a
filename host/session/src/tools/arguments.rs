//! Brings arguments into the shape of their schema, where their meaning is plain.
//!
//! Models and clients send `"5000"` for 5000, null for what they leave out, and
//! JSON inside a string. Anything doubtful is an error that names the argument.

use anyhow::{Result, bail, ensure};
use hotcell_text::escaped;
use serde_json::{Map, Value};

type Schema = Map<String, Value>;

/// Gives a model's arguments the types that `schema` asks for, or says what is wrong with them.
pub fn conform(arguments: Value, schema: &Schema) -> Result<Value> {
    let arguments = if arguments.is_null() { Map::new().into() } else { arguments };
    value(arguments, schema, "")
}

/// A call's arguments, and its `scope`, which every tool takes alike.
pub fn split(arguments: Value) -> Result<(Map<String, Value>, Option<String>)> {
    let of_type = |name: &str| Schema::from_iter([("type".to_owned(), name.into())]);
    let mut fields = match arguments {
        Value::Object(fields) => fields,
        other => serde_json::from_value(conform(other, &of_type("object"))?)?,
    };
    let scope = fields.remove("scope").filter(|scope| !scope.is_null() && scope != "");
    let scope = scope.map(|scope| value(scope, &of_type("string"), "scope")).transpose()?;
    Ok((fields, scope.map(serde_json::from_value).transpose()?))
}

/// A caller's word, short and safe enough to repeat in a message.
pub fn quoted(word: &str) -> String {
    format!("`{}`", escaped(&word.chars().take(60).collect::<String>()))
}

fn value(given: Value, schema: &Schema, name: &str) -> Result<Value> {
    let wanted = schema.get("type").and_then(Value::as_str).unwrap_or_default();
    let given = match given {
        Value::String(text) if !matches!(wanted, "string" | "") => {
            let json = if wanted == "boolean" { &text.to_lowercase() } else { &text };
            serde_json::from_str(json).unwrap_or(Value::String(text))
        }
        given => given,
    };
    let (kind, given) = match (wanted, given) {
        ("string", Value::String(text)) => return choice(text, schema, name),
        ("string", Value::Number(number)) => return choice(number.to_string(), schema, name),
        ("boolean", given @ Value::Bool(_)) => return Ok(given),
        ("object", Value::Object(fields)) => return object(fields, schema, name),
        ("array", Value::Array(items)) => {
            let Some(Value::Object(each)) = schema.get("items") else { return Ok(items.into()) };
            return items.into_iter().map(|item| value(item, each, name)).collect();
        }
        ("integer", given) => match whole_number(&given) {
            Some(number) => return Ok(number.into()),
            None => ("a whole number that is not negative", given),
        },
        ("string", given) => ("a string", given),
        ("boolean", given) => ("true or false", given),
        ("object", given) => ("an object", given),
        ("array", given) => ("a list", given),
        (_, given) => return Ok(given),
    };
    let name = if name.is_empty() { "they".to_owned() } else { quoted(name) };
    bail!("{name} must be {kind}, not {}", quoted(&given.to_string()))
}

fn whole_number(given: &Value) -> Option<u64> {
    let whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
    given.as_u64().or_else(|| given.as_f64().filter(whole).map(|number| number as u64))
}

fn choice(text: String, schema: &Schema, name: &str) -> Result<Value> {
    let Some(Value::Array(choices)) = schema.get("enum") else { return Ok(text.into()) };
    let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
    match choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim())) {
        Some(&choice) => Ok(choice.into()),
        None => bail!("`{name}` must be one of {}, not {}", choices.join(", "), quoted(&text)),
    }
}

fn object(given: Map<String, Value>, schema: &Schema, name: &str) -> Result<Value> {
    let known = schema.get("properties").and_then(Value::as_object);
    let others = schema.get("additionalProperties").and_then(Value::as_object);
    let mut fields = Map::new();
    for (key, field) in given.into_iter().filter(|(_, field)| !field.is_null()) {
        let path = if name.is_empty() { key.clone() } else { format!("{name}.{key}") };
        let field = match (known.and_then(|known| known.get(&key)), others, known) {
            (Some(Value::Object(schema)), ..) => value(field, schema, &path)?,
            // A variable may well be "true", where an argument such as `stdin` would be a mistake.
            (None, Some(each), _) if field.is_boolean() => {
                value(field.to_string().into(), each, &path)?
            }
            (None, Some(each), _) => value(field, each, &path)?,
            (None, None, Some(known)) => bail!(unknown(&path, &key, known)),
            _ => field,
        };
        fields.insert(key, field);
    }
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    for key in required.filter_map(Value::as_str) {
        ensure!(fields.contains_key(key), "`{key}` is missing");
    }
    Ok(fields.into())
}

fn unknown(path: &str, key: &str, known: &Schema) -> String {
    let names: Vec<_> = known.keys().map(String::as_str).collect();
    let key: String = key.chars().take(60).collect();
    let likeness = |name: &str| strsim::jaro(name, &key) + f64::from(u8::from(key.contains(name)));
    let nearest = names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let guess = nearest.filter(|name| likeness(name) > 0.75);
    let guess = guess.map(|name| format!("Did you mean `{name}`? ")).unwrap_or_default();
    format!("unknown argument {}\n{guess}The arguments are {}.", quoted(path), names.join(", "))
}
