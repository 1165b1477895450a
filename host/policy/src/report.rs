//! A loaded policy written out: as JSON, whose hash is the digest, and as TOML for people.

use std::fmt::Write;

use hotcell_text::{escaped, hex};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::git::GitKeys;
use super::keys::VERSION;
use super::layer::{Layer, Listing, Setting, entries};
use super::network::NetworkKeys;
use super::oversight::OversightKeys;
use super::paths::Rules;
use super::pattern::Pattern;
use super::units::{format_duration, format_size};
use super::wording::{literal, spelled};
use super::{Policy, http};

/// What is in force for one key.
enum Shown<'a> {
    /// The value and its origin, unless the key is left to its default.
    One(Option<(Value, &'a str)>),
    /// Entries in an order that means nothing.
    Bag(Vec<(Value, &'a str)>),
    Sequence(Vec<(Value, &'a str)>),
    Table(Vec<(String, Value, &'a str)>),
    Paths(&'a Rules),
}

impl Policy {
    /// Gives the SHA-256 of [`Self::to_json`], written with sorted keys and no spaces.
    pub fn digest(&self) -> String {
        hex(&Sha256::digest(self.to_json().to_string()))
    }

    /// Writes out what the policy means, whichever files said it and however they spelled it.
    pub fn to_json(&self) -> Value {
        let mut top = json!({ "version": VERSION });
        let usual = oversight_keys(&self.bounds.usual);
        for (key, shown) in self.shown() {
            if is_unused(&key, &shown, &usual) {
                continue;
            }
            let values = |all: Vec<(Value, _)>| all.into_iter().map(|(value, _)| value).collect();
            *key.split('.').fold(&mut top, |parent, name| &mut parent[name]) = match shown {
                Shown::One(set) => set.map_or(Value::Null, |(value, _)| value),
                Shown::Bag(all) => Value::Array(sorted(values(all))),
                Shown::Sequence(all) => Value::Array(values(all)),
                Shown::Table(all) => {
                    all.into_iter().map(|(name, value, _)| (name, value)).collect()
                }
                Shown::Paths(rules) => json!({
                    "layers": patterns(&rules.layered.patterns),
                    "ceiling": patterns(&rules.ceiling.patterns),
                }),
            };
        }
        top.sort_all_objects();
        top
    }

    /// Writes the policy out as a policy file, with each value's origin beside it. The text is safe
    /// to show.
    pub fn to_toml(&self) -> String {
        let mut text = format!("version = {VERSION}\n");
        let mut section = String::new();
        for (key, shown) in self.shown() {
            let (heading, name) = key.rsplit_once('.').unwrap_or(("", &key));
            if heading != section {
                heading.clone_into(&mut section);
                let _ = writeln!(text, "\n[{heading}]");
            }
            text += &match shown {
                Shown::One(None) => format!("# {name} is left to its default\n"),
                Shown::One(Some((value, origin))) => {
                    noted(&format!("{name} = {}", toml(&value)), origin)
                }
                Shown::Bag(all) | Shown::Sequence(all) => list(name, all),
                Shown::Table(all) => all
                    .iter()
                    .map(|(entry, value, origin)| {
                        noted(&format!("{name}.{} = {value}", literal(entry)), origin)
                    })
                    .collect(),
                Shown::Paths(rules) => {
                    let all = rules.layered.patterns.iter().chain(&rules.ceiling.patterns);
                    list(name, all.map(|p| (json!(p.rule.pattern), &*p.rule.origin)).collect())
                }
            };
        }
        text.trim_end().to_owned()
    }

    /// Keys at the top of a file come first, and those of a section stay together.
    fn shown(&self) -> Vec<(String, Shown<'_>)> {
        // Taken apart, so that a new field cannot be left out of the digest.
        let Layer {
            extends: _,
            private: _,
            protected: _,
            choices,
            landlock_optional,
            workspace_writable,
            mounts,
            devices,
            persist,
            env_pass,
            env_files,
            env_set,
            memory,
            pids,
            millicpus,
            tmp,
            disk,
            kernel_only,
            idle,
            start_hooks,
            stop_hooks,
            roles,
            hidden_tools,
            network,
            secrets,
            git,
            oversight,
            agents,
        } = &self.settings;
        let either = |yes, no| move |&which: &bool| json!(if which { yes } else { no });
        let size = |&bytes: &u64| json!(format_size(bytes));
        let mounts = each(mounts, |mount| {
            let (host, guest) = (spelled(&mount.host), spelled(&mount.guest));
            json!({ "host": host, "guest": guest, "mode": mount.mode.name() })
        });
        let persist = each(persist, |path| json!(format!("~/{}", spelled(path))));
        let set = env_set.iter().map(|(name, set)| (name.clone(), json!(set.value), &*set.origin));
        let [backend, image, hands, user, base, remote_command] =
            choices.singles().map(|(key, set)| (key, Shown::One(set)));
        let fixed = vec![
            backend,
            ("landlock", one(landlock_optional, either("optional", "required"))),
            ("mount", Shown::Bag(mounts)),
            ("devices", Shown::Bag(each(devices, text))),
            ("workspace.mode", one(workspace_writable, either("rw", "ro"))),
            ("limits.memory", one(memory, size)),
            ("limits.pids", one(pids, |count| json!(count))),
            ("limits.cpus", one(millicpus, |&milli| json!(f64::from(milli) / 1000.0))),
            ("limits.tmp", one(tmp, size)),
            ("limits.disk", one(disk, |reserve| size(&reserve.least))),
            ("limits.enforce", one(kernel_only, either("kernel", "any"))),
            ("limits.idle", one(idle, |&time| json!(format_duration(time)))),
            ("hooks.start", Shown::Sequence(each(start_hooks, |line| json!(line)))),
            ("hooks.stop", Shown::Sequence(each(stop_hooks, |line| json!(line)))),
            ("env.pass", Shown::Bag(each(env_pass, |name| json!(name)))),
            ("env.files", Shown::Sequence(each(env_files, |file| json!(spelled(&file.path))))),
            ("env.set", Shown::Table(set.collect())),
            ("paths.persist", Shown::Bag(persist)),
            ("paths.private", Shown::Paths(&self.paths.private)),
            ("paths.protected", Shown::Paths(&self.paths.protected)),
            image,
            hands,
            user,
            base,
            ("container.setup", Shown::Sequence(each(&choices.setup, |step| json!(step)))),
            remote_command,
            ("tools.hide", Shown::Bag(each(hidden_tools, |name| json!(name)))),
        ];
        let fixed = fixed.into_iter().chain(network_keys(network)).chain(git_keys(git));
        let fixed = fixed.chain(oversight_keys(oversight));
        let mut all: Vec<_> = fixed.map(|(key, it)| (key.to_owned(), it)).collect();
        for (name, role) in roles.iter() {
            let commands = match role.commands {
                Some(_) => Shown::Bag(each(&role.commands, |prefix| json!(prefix.to_string()))),
                None => Shown::One(None),
            };
            all.push((format!("roles.{name}.read_only"), one(&role.read_only, |is| json!(is))));
            all.push((format!("roles.{name}.commands"), commands));
        }
        for (name, secret) in secrets.iter() {
            if let Some(source) = &secret.source {
                let (key, value) = source.value.shown();
                all.push((
                    format!("secrets.{name}.{key}"),
                    Shown::One(Some((value, &source.origin))),
                ));
            }
            all.push(match secret.is_exposed() {
                true => (format!("secrets.{name}.expose"), one(&secret.expose, |is| json!(is))),
                false => (format!("secrets.{name}.hosts"), Shown::Bag(each(&secret.hosts, text))),
            });
            if secret.rules.is_some() {
                all.push((
                    format!("secrets.{name}.rules"),
                    one(&secret.rules, |it| http::shown(it)),
                ));
            }
        }
        for (name, table) in &agents.0 {
            for (key, value, origin) in table.shown() {
                all.push((format!("agents.{name}.{key}"), Shown::One(Some((value, origin)))));
            }
        }
        all
    }
}

fn network_keys(network: &NetworkKeys) -> [(&'static str, Shown<'_>); 7] {
    let NetworkKeys { allow, deny, publish, pin, ca_files, rules } = network;
    let pins = pin.iter().map(|(name, at)| (name.clone(), text(&at.value), &*at.origin));
    let lists = rules.hosts.iter();
    let lists = lists.map(|(host, it)| (host.to_string(), http::shown(&it.value), &*it.origin));
    [
        ("network.allow", Shown::Bag(each(allow, text))),
        ("network.deny", Shown::Bag(each(deny, text))),
        ("network.publish", Shown::Bag(each(publish, |port| json!(port)))),
        ("network.pin", Shown::Table(pins.collect())),
        ("network.ca_files", Shown::Bag(each(ca_files, |file| json!(spelled(&file.path))))),
        ("network.rules", Shown::Table(lists.collect())),
        ("network.exceptions", Shown::Bag(each(&rules.exceptions, text))),
    ]
}

fn git_keys(git: &GitKeys) -> [(&'static str, Shown<'_>); 5] {
    let GitKeys { sign, fetch, push, force, remotes } = git;
    [
        ("git.sign", one(sign, |is| json!(is))),
        ("git.fetch", one(fetch, |is| json!(is))),
        ("git.push", Shown::Bag(each(push, text))),
        ("git.force", Shown::Bag(each(force, text))),
        ("git.remotes", Shown::Bag(each(remotes, text))),
    ]
}

fn oversight_keys(oversight: &OversightKeys) -> [(&'static str, Shown<'_>); 5] {
    let OversightKeys { notify, elicit, auto, include, max_file } = oversight;
    [
        ("grants.notify", one(notify, |is| json!(is))),
        ("grants.elicit", one(elicit, |is| json!(is))),
        ("checkpoint.auto", one(auto, |is| json!(is))),
        ("checkpoint.include", Shown::Sequence(each(include, text))),
        ("checkpoint.max_file", one(max_file, |&bytes| json!(format_size(bytes)))),
    ]
}

/// Keys that came after the first release are in the JSON only where they differ from the default,
/// so that a policy without them keeps its digest.
fn is_unused(key: &str, shown: &Shown, usual: &[(&str, Shown)]) -> bool {
    let default = usual.iter().find(|(name, _)| *name == key).map(|(_, shown)| shown);
    let came_later = default.is_some()
        || key.starts_with("network.")
        || key.starts_with("git.")
        || key == "devices";
    match (shown, default) {
        (Shown::One(Some((value, _))), Some(Shown::One(Some((usual, _))))) => value == usual,
        (Shown::One(None), _) => came_later || key == "limits.disk",
        (Shown::Bag(all) | Shown::Sequence(all), _) => came_later && all.is_empty(),
        (Shown::Table(all), _) => came_later && all.is_empty(),
        _ => false,
    }
}

fn text(value: &impl ToString) -> Value {
    json!(value.to_string())
}

fn one<T>(setting: &Setting<T>, show: impl Fn(&T) -> Value) -> Shown<'_> {
    Shown::One(setting.as_ref().map(|set| (show(&set.value), &*set.origin)))
}

fn each<T>(listing: &Listing<T>, show: impl Fn(&T) -> Value) -> Vec<(Value, &str)> {
    entries(listing).iter().map(|set| (show(&set.value), &*set.origin)).collect()
}

/// Order matters only between a rule and a lift, so each run of one kind is sorted.
fn patterns(all: &[Pattern]) -> Vec<Value> {
    let show = |p: &Pattern| json!({ "pattern": p.rule.pattern, "shipped": p.rule.shipped });
    let runs = all.chunk_by(|a, b| a.lifts == b.lifts);
    runs.flat_map(|run| sorted(run.iter().map(show).collect())).collect()
}

fn sorted(mut values: Vec<Value>) -> Vec<Value> {
    values.iter_mut().for_each(Value::sort_all_objects);
    values.sort_by_cached_key(Value::to_string);
    values.dedup();
    values
}

fn toml(value: &Value) -> String {
    let Value::Object(table) = value else { return value.to_string() };
    let pairs: Vec<_> = table.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    format!("{{ {} }}", pairs.join(", "))
}

fn list(name: &str, all: Vec<(Value, &str)>) -> String {
    if all.is_empty() {
        return format!("{name} = []\n");
    }
    let lines = all.iter().map(|(value, origin)| noted(&format!("  {},", toml(value)), origin));
    format!("{name} = [\n{}]\n", lines.collect::<String>())
}

fn noted(line: &str, origin: &str) -> String {
    format!("{:<44}  # {origin}\n", escaped(line))
}
