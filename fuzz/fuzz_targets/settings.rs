//! What people and models write: the settings of editors and package managers, an image's accounts,
//! skills, tools' arguments and agents' replies. The first byte of an input chooses the parser.
#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../host/src/backend/container"]
mod container {
    pub mod account;

    pub mod image {
        pub struct Contents {
            pub passwd: String,
            pub group: String,
        }
    }
}

#[path = "../../host/src/policy"]
mod policy {
    mod destination;
    mod wording;

    pub use self::destination::{Destination, WEB_PORTS};
}

#[path = "../../host/src/tasks"]
mod tasks {
    mod graph;
    pub mod reply;
}

#[path = "../../guest/src/workflow"]
mod workflow {
    pub mod ranking;
    pub mod skills;

    /// Stands in for a reader to which every file has this text.
    pub mod context {
        pub struct Reader(pub String);

        impl Reader {
            pub fn head(&mut self, _: &std::path::Path, _: usize) -> Option<String> {
                Some(self.0.clone())
            }
        }
    }
}

#[path = "../../host/src/tools/arguments.rs"]
mod arguments;
#[path = "../../host/src/credentials/mod.rs"]
mod credentials;
#[path = "../../host/src/backend/native/view/redact.rs"]
mod redact;
#[path = "../../host/src/net/registries.rs"]
mod registries;
mod scratch;
#[path = "../../host/src/editors/syntax/mod.rs"]
mod syntax;
#[path = "../../host/src/text.rs"]
mod text;

use container::account::Account;
use container::image::Contents;
use serde_json::{Value, json};
use workflow::context::Reader;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((parser, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match parser {
        b'j' => editor(&text, "settings.json"),
        b't' => editor(&text, "settings.toml"),
        b'c' => credentials(&text),
        b'f' => project_file(bytes),
        b'n' => registry(&text),
        b'p' => account(&text),
        b's' => skill(&text),
        b'q' => query(&text),
        b'a' => tool_arguments(&text),
        b'r' => reply(&text),
        _ => {}
    }
});

/// `init` changes one value, and leaves the others and the line ends as they were.
fn editor(saved: &str, file: &str) {
    let (syntax, text) = (syntax::of(file.as_ref()).unwrap(), syntax::as_edited(saved));
    assert_eq!(syntax::as_saved(&text, saved), saved);
    let Ok(mut expected) = syntax.parse(&text) else { return };
    let (key, server) = (["servers", "hotcell"].map(String::from), json!({"args": ["mcp"]}));
    let Ok(changed) = syntax.set(&text, &key, &server) else { return };
    expected["servers"]["hotcell"] = server;
    let changed = syntax::as_edited(&syntax::as_saved(&changed, saved));
    assert_eq!(syntax.parse(&changed).unwrap(), expected, "{changed}");
}

/// Wherever a file has a login, what the cell sees of it lacks the password.
fn credentials(text: &str) {
    const PASSWORD: &str = "\u{1f511}";
    let text = text.replace(PASSWORD, "");
    let text = text.replacen("URL", &format!(" https://user:{PASSWORD}@server.test/ "), 1);
    for syntax in [redact::Syntax::Lines, redact::Syntax::Maven] {
        let shown = redact::redacted(&text, syntax).unwrap_or_default();
        assert!(!shown.contains(PASSWORD), "{shown}");
    }
    if let Some(shown) = redact::redacted(&text, redact::Syntax::Toml) {
        shown.parse::<toml::Table>().unwrap();
    }
}

/// A project's settings that are shown without their credentials are never longer for it, and a
/// token on a line of its own is in none of them.
fn project_file(content: &[u8]) {
    let token = ["ghp", &"a1B2".repeat(9)].join("_");
    let content = [token.as_bytes(), b"\n", content].concat();
    for name in [".npmrc", ".mcp.json", "uv.toml", "key.pem", "notes"] {
        let suspicion = credentials::Suspicion::at(name.as_ref()).unwrap();
        match suspicion.examine(&Ok(content.clone()), &[]) {
            credentials::Verdict::Cleaned(shown) => {
                assert!(shown.len() < content.len() && !shown.starts_with(token.as_bytes()));
            }
            credentials::Verdict::Open => assert!(name == "notes" && content.contains(&0)),
            credentials::Verdict::Withheld(_) => {}
        }
    }
}

/// Each is offered to a person as a rule, so it must be one.
fn registry(text: &str) {
    scratch::write("home/.npmrc", text);
    for rule in registries::registries(&scratch::FOLDER.join("home")) {
        assert_eq!(rule.to_string().parse::<policy::Destination>().unwrap(), rule);
    }
}

/// Whatever the image says, work's number has one line, and that has the cell's home.
fn account(text: &str) {
    let image = Contents { passwd: text.to_owned(), group: text.to_owned() };
    let Account { name, passwd, .. } = Account::new(&image, (1000, 100), "/home/a");
    let own: Vec<_> = passwd.lines().filter(|it| it.split(':').nth(2) == Some("1000")).collect();
    assert_eq!(own, [format!("{name}:x:1000:100::/home/a:/bin/sh")]);
}

fn skill(text: &str) {
    scratch::write("project/skills/one/SKILL.md", "");
    let found =
        workflow::skills::find(&[&scratch::FOLDER.join("project")], &mut Reader(text.into()));
    let [skill] = &found[..] else { panic!("{found:?}") };
    assert!((1..=100).contains(&skill.name.len()) && skill.description.len() <= 1024);
}

/// A memory is found by its own words.
fn query(text: &str) {
    if let Some(query) = workflow::ranking::Query::new(text) {
        let scores = query.scores([text, ""].into_iter().map(|it| [(it, 1.0)].into_iter()));
        assert!(scores[0] > 0.0 && scores[0].is_finite() && scores[1] == 0.0, "{scores:?}");
    }
}

/// What comes out has the schema's types, and an error is fit for a terminal.
fn tool_arguments(text: &str) {
    let schema = json!({"type": "object", "required": ["action"], "properties": {
        "action": {"type": "string", "enum": ["read", "wait"]},
        "wait_ms": {"type": "integer"},
        "tty": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "env": {"type": "object", "additionalProperties": {"type": "string"}},
    }});
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Typed {
        action: String,
        wait_ms: Option<u64>,
        tty: Option<bool>,
        tags: Option<Vec<String>>,
        env: Option<std::collections::HashMap<String, String>>,
    }
    let given = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    let schema = schema.as_object().unwrap();
    match arguments::split(given).and_then(|(it, _)| arguments::conform(it.into(), schema)) {
        Ok(conformed) => {
            let Typed { action, .. } = serde_json::from_value(conformed).unwrap();
            assert!(["read", "wait"].contains(&&*action));
        }
        Err(error) => assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n')),
    }
}

/// Nothing that a judge quotes before its verdict turns a failure into a pass.
fn reply(text: &str) {
    let _ = (tasks::reply::tasks(text, 20), tasks::reply::plan(text));
    let failed = format!("{text}\n{}", json!({"verdict": "fail", "reason": "no"}));
    assert!(!matches!(tasks::reply::judgement(&failed), Ok((true, _))));
}
