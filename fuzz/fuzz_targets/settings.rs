//! What people and models write: the settings of editors and package managers, an image's accounts,
//! skills, tools' arguments and agents' replies. The first byte of an input chooses the parser.
#![no_main]

mod scratch;

use hotcell_backend::parsers::{Account, ImageContents, SettingsSyntax, redacted_settings};
use hotcell_credentials::{Suspicion, Verdict};
use hotcell_editors::parsers::{as_edited, as_saved, syntax_of};
use hotcell_hands::parsers::{MemoryQuery, find_skills};
use hotcell_policy::Destination;
use hotcell_session::parsers::{conform_arguments, split_arguments};
use hotcell_tasks::parsers::{judgement, plan, tasks};
use serde_json::{Value, json};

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
    if hotcell_text::decode(saved.as_bytes()).is_err() {
        return;
    }
    let (syntax, text) = (syntax_of(file.as_ref()).unwrap(), as_edited(saved));
    assert_eq!(as_saved(&text, saved), saved);
    let Ok(mut expected) = syntax.parse(&text) else { return };
    let (key, server) = (["servers", "hotcell"].map(String::from), json!({"args": ["mcp"]}));
    let Ok(changed) = syntax.set(&text, &key, &server) else { return };
    expected["servers"]["hotcell"] = server;
    let changed = as_edited(&as_saved(&changed, saved));
    assert_eq!(syntax.parse(&changed).unwrap(), expected, "{changed}");
}

/// Wherever a file has a login, what the cell sees of it lacks the password.
fn credentials(text: &str) {
    const PASSWORD: &str = "\u{1f511}";
    let text = text.replace(PASSWORD, "");
    let text = text.replacen("URL", &format!(" https://user:{PASSWORD}@server.test/ "), 1);
    for syntax in [SettingsSyntax::Lines, SettingsSyntax::Maven] {
        let shown = redacted_settings(&text, syntax).unwrap_or_default();
        assert!(!shown.contains(PASSWORD), "{shown}");
    }
    if let Some(shown) = redacted_settings(&text, SettingsSyntax::Toml) {
        shown.parse::<toml::Table>().unwrap();
    }
}

/// A project's settings that are shown without their credentials are never longer for it, and a
/// token on a line of its own is in none of them.
fn project_file(content: &[u8]) {
    let token = ["ghp", &"a1B2".repeat(9)].join("_");
    let content = [token.as_bytes(), b"\n", content].concat();
    for name in [".npmrc", ".mcp.json", "uv.toml", "key.pem", "notes"] {
        let suspicion = Suspicion::at(name.as_ref()).unwrap();
        match suspicion.examine(&Ok(content.clone()), &[]) {
            Verdict::Cleaned(shown) => {
                assert!(shown.len() < content.len() && !shown.starts_with(token.as_bytes()));
            }
            Verdict::Open => assert!(name == "notes" && content.contains(&0)),
            Verdict::Withheld(_) => {}
        }
    }
}

/// Each is offered to a person as a rule, so it must be one.
fn registry(text: &str) {
    scratch::write("home/.npmrc", text);
    for rule in hotcell_net::registries(&scratch::FOLDER.join("home")) {
        assert_eq!(rule.to_string().parse::<Destination>().unwrap(), rule);
    }
}

/// Whatever the image says, work's number has one line, and that has the cell's home.
fn account(text: &str) {
    let image = ImageContents {
        has_hands: false,
        protocol: None,
        passwd: text.to_owned(),
        group: text.to_owned(),
    };
    let Account { name, passwd, .. } = Account::new(&image, (1000, 100), "/home/a");
    let own: Vec<_> = passwd.lines().filter(|it| it.split(':').nth(2) == Some("1000")).collect();
    assert_eq!(own, [format!("{name}:x:1000:100::/home/a:/bin/sh")]);
}

fn skill(text: &str) {
    scratch::write("project/skills/one/SKILL.md", "");
    let found = find_skills(&[&scratch::FOLDER.join("project")], |_, _| Some(text.into()));
    let [skill] = &found[..] else { panic!("{found:?}") };
    assert!((1..=100).contains(&skill.name.len()) && skill.description.len() <= 1024);
}

/// A memory is found by its own words.
fn query(text: &str) {
    if let Some(query) = MemoryQuery::new(text) {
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
    #[expect(dead_code, reason = "only the types of most fields matter")]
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
    match split_arguments(given).and_then(|(it, _)| conform_arguments(it.into(), schema)) {
        Ok(conformed) => {
            let Typed { action, .. } = serde_json::from_value(conformed).unwrap();
            assert!(["read", "wait"].contains(&&*action));
        }
        Err(error) => assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n')),
    }
}

/// Nothing that a judge quotes before its verdict turns a failure into a pass.
fn reply(text: &str) {
    let _ = (tasks(text, 20), plan(text));
    let failed = format!("{text}\n{}", json!({"verdict": "fail", "reason": "no"}));
    assert!(!matches!(judgement(&failed), Ok((true, _))));
}
