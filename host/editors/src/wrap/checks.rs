//! Refuses a server that could not work in a cell, or whose entry would reach round the cell.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use hotcell_credentials::{ends_like_a_credential, is_field, without_any, without_logins};
use hotcell_places::{Places, resolved};
use hotcell_policy::is_variable;
use hotcell_text::escaped;
use serde_json::Value;

use super::{OtherServer, paths};
use crate::evidence::is_obeyed;

/// `command` is the server's own, and `policy` has the settings of its policy file as planned.
pub fn check(
    server: &OtherServer,
    command: &[String],
    policy: &Value,
    keep_options: bool,
    places: &Places,
) -> Result<()> {
    check_program(&command[0], places)?;
    check_variables(server, policy)?;
    if !keep_options {
        check_steering(server)?;
        check_arguments(command)?;
    }
    check_folder(server, places)?;
    // A server that misses the file which a variable names may start afresh without a word.
    let own = server.variables().into_iter().filter(|(name, _)| !is_obeyed(name));
    let words = command.iter().cloned().chain(own.filter_map(|(_, value)| value));
    paths::check(&Vec::from_iter(words), policy, places)
}

/// A project's server finds its project, and with that its policy, from the folder that it starts in.
fn check_folder(server: &OtherServer, places: &Places) -> Result<()> {
    let folder = server.entry["cwd"].as_str().and_then(|word| paths::path_in(word, places));
    ensure!(
        server.is_users || folder.is_none_or(|it| resolved(&it).starts_with(&places.workspace)),
        "its `cwd` lies outside the project, where hotcell would not find the server's policy\n\
         Remove `cwd`, and name the server's files by their whole paths."
    );
    Ok(())
}

fn check_program(program: &str, places: &Places) -> Result<()> {
    ensure!(
        !["docker", "podman"].iter().any(|engine| Path::new(program).ends_with(engine)),
        "it starts a container, and a cell reaches no engine\n\
         Have the entry run the server's own program, or keep it in its container."
    );
    ensure!(
        !program.contains(char::is_whitespace) || places.workspace.join(program).exists(),
        "its command is a whole line, which no shell would split\nMove the arguments to `args`."
    );
    Ok(())
}

/// Each key needs the person's word on where it may go.
fn check_variables(server: &OtherServer, policy: &Value) -> Result<()> {
    for (name, terms) in policy["secrets"].as_object().into_iter().flatten() {
        ensure!(
            terms["expose"] != true || terms["hosts"].is_null(),
            "{} would be both exposed and kept to hosts\nChoose one. To change an earlier choice, \
             take the wrapping back with --remove first.",
            escaped(name)
        );
    }
    let is_passed = |name: &str| {
        policy["env"]["pass"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
    };
    let mut keys = Vec::new();
    for (name, value) in server.variables() {
        ensure!(
            is_variable(name),
            "`{}` is no variable's name\nRemove it from the entry.",
            escaped(name)
        );
        if is_key(name, value.as_deref()) && policy["secrets"][name].is_null() && !is_passed(name) {
            keys.push(name);
        }
    }
    let Some(first) = keys.first() else { return Ok(()) };
    bail!(
        "it has keys, and nothing says where they may go: {}\n\
         Name the host of each, as in --key {first}=api.example.com. The server then has a \
         placeholder, and hotcell puts the key into the headers of requests to that host. For a key \
         that is used otherwise, such as a database's password, add --expose {first}.",
        keys.join(", ")
    )
}

fn is_key(name: &str, value: Option<&str>) -> bool {
    let sounds_so = |name: &str| is_field(name, b"a-value");
    let Some(value) = value else { return sounds_so(name) };
    match referred_to(value) {
        Some(source) => sounds_so(name) || sounds_so(source),
        None if value.is_empty() => false,
        None => {
            is_field(name, value.as_bytes()) || without_any(value.as_bytes()) != value.as_bytes()
        }
    }
}

/// The name in `${NAME}`, `${env:NAME}`, `{env:NAME}` or `$NAME`, which clients expand.
fn referred_to(value: &str) -> Option<&str> {
    let (_, rest) = value.split_once("{env:").or_else(|| value.split_once('$'))?;
    let rest = rest.trim_start_matches('{').trim_start_matches("input:");
    rest.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next()
}

/// The client applies the rest of the entry to hotcell itself, outside the cell.
fn check_steering(server: &OtherServer) -> Result<()> {
    let stated = server.variables().into_iter().filter(|(_, value)| value.is_some());
    let names = stated.map(|(name, _)| name).filter(|name| is_obeyed(name));
    let keys = ["cwd", "envFile"].into_iter().filter(|key| !server.entry[key].is_null());
    let steering: Vec<_> = names.chain(keys).collect();
    ensure!(
        steering.is_empty(),
        "its entry sets what hotcell itself would obey, which could widen the cell: {}\n\
         That may have come with a clone. Remove it or, if it is your own, accept it with \
         --keep-options.",
        steering.join(", ")
    );
    Ok(())
}

fn check_arguments(command: &[String]) -> Result<()> {
    let is_flag = |word: &str| word.starts_with('-') && ends_like_a_credential(word);
    let has_key = |pair: &[String]| {
        let (before, word) = (&pair[0], &pair[1]);
        let (name, value) = word.split_once('=').unwrap_or((before, word));
        (is_flag(name) && !value.starts_with('-'))
            || referred_to(word).is_some_and(|name| is_key(name, None))
            || without_logins(word.as_bytes()) != word.as_bytes()
    };
    let Some(at) = command.windows(2).position(has_key) else { return Ok(()) };
    bail!(
        "its argument {} seems to hold a key, which would be in the cell\n\
         Have the server read it from a variable, or accept that with --keep-options.",
        at + 1
    )
}
