//! The JSON Schema of a policy file, for editors.

use serde_json::{Value, json};

use super::keys::{KEYS, Shape, TOOLS, VERSION};
use super::mount::MODES;

/// Builds the JSON Schema that `hotcell policy schema` prints, from the table of keys.
pub fn schema() -> Value {
    let table = || json!({ "type": "object", "additionalProperties": false, "properties": {} });
    let mut top = table();
    top["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    top["title"] = json!("hotcell policy");
    for key in KEYS {
        let slot = key.name.split('.').fold(&mut top, |parent, name| {
            if parent.is_null() {
                *parent = table();
            }
            &mut parent["properties"][name]
        });
        *slot = of(&key.shape);
        slot["description"] = json!(key.about);
    }
    top
}

/// Tables that the user names, each with these keys.
fn named_tables(keys: &[(&str, Shape, &str)]) -> Value {
    json!({ "type": "object", "additionalProperties": table_of(keys) })
}

fn table_of(keys: &[(&str, Shape, &str)]) -> Value {
    let mut table = json!({ "type": "object", "additionalProperties": false });
    for (name, shape, about) in keys {
        table["properties"][name] = of(shape);
        table["properties"][name]["description"] = json!(about);
    }
    table
}

fn of(shape: &Shape) -> Value {
    match shape {
        Shape::Version => json!({ "type": "integer", "const": VERSION }),
        Shape::Words(words) => json!({ "type": "string", "enum": words }),
        Shape::Text => json!({ "type": "string" }),
        Shape::Strings => json!({ "type": "array", "items": { "type": "string" } }),
        Shape::StringTable => json!({
            "type": "object",
            "additionalProperties": { "type": ["string", "number", "boolean"] },
        }),
        Shape::ListTable => {
            json!({ "type": "object", "additionalProperties": of(&Shape::Strings) })
        }
        Shape::Size | Shape::Duration => json!({ "type": ["string", "integer"] }),
        Shape::Count => json!({ "type": "integer", "minimum": 1 }),
        Shape::Number => json!({ "type": "number", "exclusiveMinimum": 0 }),
        Shape::Tools => json!({ "type": "array", "items": { "type": "string", "enum": TOOLS } }),
        Shape::Truth => json!({ "type": "boolean" }),
        Shape::Ports => json!({
            "type": "array",
            "items": { "type": "integer", "minimum": 1, "maximum": u16::MAX },
        }),
        Shape::Secrets => named_tables(&[
            ("from_env", Shape::Text, "The host's variable that holds the value."),
            ("from_file", Shape::Text, "The file that holds the value. It becomes private."),
            ("from_command", Shape::Strings, "A program of the host that prints the value."),
            ("hosts", Shape::Strings, "Where the value goes. The cell sees a placeholder."),
            (
                "rules",
                Shape::Strings,
                "The only requests that get it, such as \"GET /repos/me/*\".",
            ),
            ("expose", Shape::Truth, "In place of hosts: the cell gets the value itself."),
        ]),
        Shape::Agents => named_tables(&[
            (
                "command",
                Shape::Strings,
                "The program, and the arguments that turn its own sandbox off.",
            ),
            ("headless", Shape::Strings, "The arguments that carry out {prompt} and exit."),
            (
                "after_init",
                Shape::Strings,
                "Arguments that undo what `hotcell init` set up for it.",
            ),
            ("acp", Shape::Strings, "The command that serves the Agent Client Protocol on stdio."),
            ("acp_program_env", Shape::Text, "The variable that tells acp the agent's program."),
            ("install", Shape::Text, "The shell command that installs it beneath $PREFIX."),
            ("install_hosts", Shape::Strings, "What that command must reach."),
            ("image", Shape::Text, "The Dockerfile fragment that installs it."),
            ("hosts", Shape::Strings, "What it must reach, besides its keys' hosts."),
            ("base_url", Shape::Text, "Its model's API, where a key with no hosts goes."),
            ("base_url_env", Shape::Text, "The variable that overrides base_url."),
            ("secrets", Shape::Secrets, "Its keys. One of them must be at hand."),
            ("keyless", Shape::Truth, "Whether it may start with no key."),
            ("folder", Shape::Text, "Its own folder beneath ~/, with its login and set-up."),
            ("folder_env", Shape::Text, "The host's variable that moves that folder."),
            ("login", Shape::Login, "The subscription login that is lent if it has no key."),
            ("setup", Shape::Setup, "What comes along of the person's own set-up."),
            ("persist", Shape::Strings, "Its state, beneath ~/."),
            ("env", Shape::StringTable, "Variables with fixed values."),
            ("prepare", Shape::Text, "A shell script that runs in the cell first."),
        ]),
        Shape::Login => table_of(&[
            ("kind", Shape::Words(&super::login::KINDS), "The format of the login's file."),
            ("hosts", Shape::Strings, "Where its access token goes."),
            ("rules", Shape::Strings, "The only requests that get that token."),
            ("token_url", Shape::Text, "The endpoint at which hotcell renews the tokens."),
            ("arguments", Shape::Strings, "Arguments that the agent gets with a login."),
            ("prepare", Shape::Text, "A script that puts the placeholder in place, or removes it."),
        ]),
        Shape::Setup => table_of(&[
            ("files", Shape::Strings, "Files and folders of which the cell gets read-only copies."),
            ("settings", Shape::Strings, "JSON or TOML files from which named keys are taken."),
            ("project_settings", Shape::Strings, "A project's files whose keys go first."),
            ("env", Shape::StringTable, "Variables that name such keys, as in {model}."),
            ("arguments", Shape::Strings, "Arguments that name such keys."),
        ]),
        Shape::Roles => named_tables(&[
            ("read_only", Shape::Truth, "Whether the kernel keeps the role from writing any file."),
            ("commands", Shape::Strings, "The words that a command must start with. Default: any."),
        ]),
        Shape::Mounts => json!({
            "type": "array",
            "items": {
                "type": "object",
                "additionalProperties": false,
                "required": ["host"],
                "properties": {
                    "host": { "type": "string", "description": "The path on the host." },
                    "guest": {
                        "type": "string",
                        "description": "The path in the cell. Default: the same path.",
                    },
                    "mode": {
                        "type": "string",
                        "enum": MODES.map(|(name, _)| name),
                        "description": "Read-only (the default), copy-on-write or writable.",
                    },
                },
            },
        }),
    }
}
