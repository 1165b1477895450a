//! OpenCode's rules for its own tools: which tools they leave on, and what turns those off.
//!
//! The last rule that matches wins, so a denial holds only if nothing that is read later undoes it.
//! Version 2 joins the rules of all files, in each `tools`, then `permission`, then `permissions`.
//! Version 1 merges the `permission` tables, where a key keeps the place that it had first, and
//! refuses a file with `permissions`. In both, an agent's own rules come after all the others.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_text::{escaped, escaped_path, read_lossy};
use serde_json::{Value, json};

use super::edit::{Edit, Goal, Key, at};
use super::file::SettingsFile;
use super::syntax::keys_in_order;

/// The file that OpenCode reads last.
pub const INNER_FILE: &str = ".opencode/opencode.json";
const NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
/// Each tool's name in version 1, and in version 2.
const TOOLS: [(&str, &str); 8] = [
    ("bash", "shell"),
    ("edit", "edit"),
    ("read", "read"),
    ("grep", "grep"),
    ("glob", "glob"),
    ("list", "list"),
    ("webfetch", "webfetch"),
    ("websearch", "websearch"),
];
const AGENT_TABLES: [&str; 3] = ["agent", "mode", "agents"];

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Tools,
    Table,
    List,
}

#[derive(Clone)]
struct Rule {
    /// Empty, or the key of the agent that the rule is for.
    scope: Key,
    form: Form,
    /// A tool's name, or a pattern of names.
    action: String,
    /// Whether it denies every use. If not, it allows or asks about some.
    denies: bool,
}

struct Document {
    path: PathBuf,
    /// Whether it is in a folder `.opencode`, which outranks every file that is not.
    is_inner: bool,
    value: Value,
    rules: Vec<Rule>,
}

/// All the files that OpenCode reads when it starts in the workspace, in the order of reading.
pub struct Rules<'a> {
    places: &'a Places,
    documents: Vec<Document>,
    /// The folders that may define agents in Markdown.
    folders: Vec<PathBuf>,
}

impl<'a> Rules<'a> {
    pub fn read(places: &'a Places) -> Result<Self> {
        let global = SettingsFile::named("$XDG_CONFIG_HOME/opencode", places).path;
        let mut outer: Vec<_> = places.workspace.ancestors().map(Path::to_owned).collect();
        outer.reverse();
        let inner: Vec<_> = outer.iter().map(|folder| folder.join(".opencode")).collect();
        let mut documents = Vec::new();
        for folder in [&global].into_iter().chain(&outer).chain(&inner) {
            for path in NAMES.map(|name| folder.join(name)) {
                let in_workspace = path.starts_with(&places.workspace) && *folder != global;
                let file = SettingsFile::at(path, in_workspace, places);
                // Above the workspace, a folder may be closed to the user and so to OpenCode.
                if file.path.symlink_metadata().is_ok() {
                    documents.extend(Document::read(&file, inner.contains(folder))?);
                }
            }
        }
        Ok(Self { places, documents, folders: [vec![global], inner].concat() })
    }

    pub fn tools_left_on(&self) -> BTreeSet<String> {
        let agents: BTreeSet<_> = self.rules().filter_map(|rule| rule.scope.get(1)).collect();
        let mut on = BTreeSet::new();
        for tool in TOOLS {
            if self.verdict(None, tool) != Some(true) {
                on.insert(tool.0.to_owned());
            }
            let agents = agents.iter().filter(|it| self.verdict(Some(it), tool) == Some(false));
            on.extend(agents.map(|agent| format!("{} of the agent {}", tool.0, escaped(agent))));
        }
        let folders = self.folders.iter();
        let folders =
            folders.flat_map(|it| ["agent", "agents", "mode", "modes"].map(|name| it.join(name)));
        let files = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let files = files.filter(|file| file.is_file() && allows_in_front_matter(file));
        on.extend(files.map(|file| format!("what {} allows", escaped_path(&file))));
        on
    }

    /// The edits to `file`, as the catalogue names it, after which no rule leaves a tool on. They
    /// depend on nothing that they change, so a second run wants the same.
    pub fn denials(&self, file: &str) -> Vec<Edit> {
        let [top, inner] =
            [NAMES[0], INNER_FILE].map(|name| SettingsFile::named(name, self.places).path);
        let needs_inner = self.documents.iter().any(|document| {
            document.path == inner || document.is_inner && document.rules.iter().any(Rule::opens)
        });
        let is_inner = file == INNER_FILE;
        if is_inner && !needs_inner {
            return Vec::new();
        }
        let path = if is_inner { &inner } else { &top };
        let own = self.documents.iter().find(|document| document.path == *path);
        let value = own.map_or(&Value::Null, |document| &document.value);
        let mut scopes = BTreeSet::from([Key::new()]);
        scopes.extend(own.iter().flat_map(|it| &it.rules).map(|rule| rule.scope.clone()));
        if is_inner == needs_inner {
            let others = self.documents.iter().filter(|it| it.path != top && it.path != inner);
            let opening = others.flat_map(|it| &it.rules).filter(|rule| rule.opens());
            scopes.extend(opening.map(|rule| rule.scope.clone()));
        }
        let in_scope = |scope: &Key| {
            // The caller has made a table of the rule at the top of the server's file.
            let as_table = rule_as_table(value, scope).filter(|_| is_inner || !scope.is_empty());
            as_table.into_iter().chain(self.denials_in(scope, value, is_inner)).collect::<Vec<_>>()
        };
        scopes.iter().flat_map(in_scope).collect()
    }

    fn denials_in(&self, scope: &Key, document: &Value, is_inner: bool) -> Vec<Edit> {
        let key = |more: &[&str]| {
            scope
                .iter()
                .map(String::as_str)
                .chain(more.iter().copied())
                .map(String::from)
                .collect::<Key>()
        };
        let mut edits = Vec::new();
        let is_new_agent = scope.first().is_some_and(|table| table == "agents");
        if !is_new_agent {
            let mut names = TOOLS.map(|tool| tool.0.to_owned()).to_vec();
            // A key that is there keeps its place, which may be ahead of a pattern that undoes it.
            // A new key comes last, so each of the two files has a spelling of its own.
            let any = if is_inner { "**" } else { "*" };
            let in_tables = self.rules().filter(|it| it.form == Form::Table && it.scope == *scope);
            let patterns: Vec<_> =
                in_tables.filter(|it| !it.denies && !names.contains(&it.action)).collect();
            let undone =
                TOOLS.into_iter().filter(|&tool| patterns.iter().any(|it| it.matches(tool)));
            let spellings: BTreeSet<_> = undone.flat_map(|(old, new)| [old, new]).collect();
            names.extend(spellings.into_iter().map(|name| format!("{name}{any}")));
            let deny = |name: &String| Edit {
                key: key(&["permission", name]),
                goal: Goal::Set("deny".into()),
            };
            edits.extend(names.iter().map(deny));
        }
        if is_new_agent || at(document, &key(&["permissions"])).is_some() {
            let deny = |(_, action)| json!({"action": action, "resource": "*", "effect": "deny"});
            edits.push(Edit {
                key: key(&["permissions"]),
                goal: Goal::EndWith(TOOLS.map(deny).into()),
            });
        }
        edits
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.documents.iter().flat_map(|document| &document.rules)
    }

    /// Whether the rules of an agent, or those for all agents, deny `tool` in both versions. None
    /// if no rule matches.
    fn verdict(&self, agent: Option<&String>, tool: (&str, &str)) -> Option<bool> {
        let joined: Vec<_> = self.rules().filter(|rule| rule.scope.get(1) == agent).collect();
        let last = |rules: &[&Rule]| rules.iter().rfind(|it| it.matches(tool)).map(|it| it.denies);
        if self.rules().any(|rule| rule.form == Form::List) {
            return last(&joined);
        }
        let mut merged: Vec<&Rule> = Vec::new();
        let of = |form| joined.iter().copied().filter(move |rule| rule.form == form);
        for rule in of(Form::Tools).chain(of(Form::Table)) {
            match merged.iter_mut().find(|earlier| earlier.action == rule.action) {
                Some(earlier) => *earlier = rule,
                None => merged.push(rule),
            }
        }
        last(&joined).min(last(&merged))
    }
}

/// `"permission": "ask"` is short for a table with the key `*`.
pub fn rule_as_table(document: &Value, scope: &[String]) -> Option<Edit> {
    let key = [scope, &["permission".to_owned()]].concat();
    let rule = at(document, &key)?.as_str()?;
    Some(Edit { goal: Goal::Set(json!({"*": rule})), key })
}

impl Document {
    fn read(file: &SettingsFile, is_inner: bool) -> Result<Option<Self>> {
        let Some(draft) = file.draft(file.read()?.as_deref())? else { return Ok(None) };
        let agents = AGENT_TABLES.into_iter().flat_map(|table| {
            let names = draft.value[table].as_object().into_iter().flatten();
            names.map(move |(name, _)| vec![table.to_owned(), name.clone()])
        });
        let mut rules = Vec::new();
        for scope in [Key::new()].into_iter().chain(agents) {
            let settings = at(&draft.value, &scope).unwrap_or(&Value::Null);
            let mut add = |form, action: &str, denies| {
                rules.push(Rule { scope: scope.clone(), form, action: action.into(), denies });
            };
            for (form, name) in [(Form::Tools, "tools"), (Form::Table, "permission")] {
                let table = &settings[name];
                if table.is_string() {
                    add(form, "*", table == "deny");
                } else if table.is_object() {
                    for action in
                        keys_in_order(&draft.text, &[&scope[..], &[name.into()]].concat())?
                    {
                        denies(&table[&action]).into_iter().for_each(|it| add(form, &action, it));
                    }
                }
            }
            for rule in settings["permissions"].as_array().into_iter().flatten() {
                let denies = rule["effect"] == "deny";
                // A denial of some uses leaves the others as they were.
                if let Some(action) = rule["action"].as_str()
                    && (!denies || rule["resource"] == "*")
                {
                    add(Form::List, action, denies);
                }
            }
        }
        Ok(Some(Self { path: file.path.clone(), is_inner, value: draft.value, rules }))
    }
}

/// Whether a table's value denies every use of a tool. None if it only denies some.
fn denies(value: &Value) -> Option<bool> {
    match value.as_object() {
        Some(uses) if uses.values().all(|it| it == "deny") => {
            uses.contains_key("*").then_some(true)
        }
        _ => Some(*value == "deny" || *value == false),
    }
}

impl Rule {
    fn matches(&self, (old, new): (&str, &str)) -> bool {
        let action = match self.action.as_str() {
            "write" | "patch" | "apply_patch" if !self.denies => "edit",
            other => other,
        };
        let mode = gix_glob::wildmatch::Mode::empty();
        let matches = |name: &str| gix_glob::wildmatch(action.into(), name.into(), mode);
        // A denial counts only under the name that its form is sure to be read by.
        match (self.denies, self.form) {
            (true, Form::List) => matches(new),
            (true, _) => matches(old),
            (false, _) => matches(old) || matches(new),
        }
    }

    fn opens(&self) -> bool {
        !self.denies && TOOLS.into_iter().any(|tool| self.matches(tool))
    }
}

/// Whether an agent's Markdown file has rules that allow anything. No settings file outranks those.
fn allows_in_front_matter(file: &Path) -> bool {
    let text = read_lossy(file).unwrap_or_default();
    let mut in_rules = false;
    text.lines().skip(1).take_while(|line| line.trim_end() != "---").any(|line| {
        if line.starts_with(char::is_alphabetic) {
            in_rules = line.starts_with("permission") || line.starts_with("tools");
        }
        let mut words = line.split(|character: char| !character.is_alphanumeric());
        in_rules && words.any(|word| ["allow", "ask", "true"].contains(&word))
    })
}
