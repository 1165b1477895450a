//! Schemas in the small part of JSON Schema that every client accepts.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value, json};

const KEPT: [&str; 7] =
    ["type", "description", "properties", "required", "items", "enum", "additionalProperties"];

pub fn of<T: JsonSchema>() -> Map<String, Value> {
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(simplify));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    // The server's instructions explain it, once for all tools.
    schema["properties"]["scope"] = json!({ "type": "string" });
    match schema {
        Value::Object(schema) => schema,
        _ => Map::new(),
    }
}

fn simplify(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, _| KEPT.contains(&key.as_str()));
    // An optional argument is one that is not required, and no union with null.
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(real) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".to_owned(), real);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}
