//! For each editor that is set up here, what still bypasses the cell.

use hotcell_editors::{Audit, audit};
use hotcell_places::Places;
use hotcell_text::{escaped, shell_word};

use super::finding::Finding;

pub fn examine(places: &Places) -> Vec<Finding> {
    // In the home folder, the same files are the user's settings for every project.
    if places.check_workspace().is_err() {
        return Vec::new();
    }
    let findings = audit(places).into_iter().flat_map(|(editor, audit)| match audit {
        Ok(audit) => judge(editor.name(), audit),
        Err(error) => {
            let remedy = "Until that is mended, assume that nothing goes through the cell.";
            vec![Finding::warning(editor.name(), format!("{error:#}"), Some(remedy.into()))]
        }
    });
    findings.collect()
}

fn judge(name: &'static str, audit: Audit) -> Vec<Finding> {
    let Audit { obstacles, lacks, tools, web, servers, is_native, environments, unchecked } = audit;
    let mut findings = Vec::new();
    if is_native {
        if obstacles.is_empty() && environments.is_empty() {
            findings.push(Finding::ok(name, "its own shell, patch and image tools work in a cell"));
        }
    } else if tools.is_empty() && obstacles.is_empty() && lacks.is_empty() {
        let kinds = if web.is_empty() { "shell, file and web" } else { "shell and file" };
        findings.push(Finding::ok(name, format!("has hotcell, and its {kinds} tools are set off")));
    }
    findings
        .extend(obstacles.into_iter().chain(lacks).map(|what| Finding::warning(name, what, None)));
    let mut bypass = |what: &str, names: Vec<String>, remedy: &str| {
        if !names.is_empty() {
            let detail = format!("{what} the cell: {}", names.join(", "));
            findings.push(Finding::warning(name, detail, Some(remedy.into())));
        }
    };
    let flag = if is_native { " --native" } else { "" };
    let init =
        format!("Run `hotcell init --editor {name}{flag}`, and remove any setting that undoes it.");
    bypass(
        "its other environments bypass",
        Vec::from_iter(environments),
        "The agent may work in them. Remove them from environments.toml, and set include_local = false.",
    );
    bypass("its own tools bypass", Vec::from_iter(tools), &init);
    bypass(
        "its web tools bypass",
        web,
        &format!("They can send out what the agent has read. {init}"),
    );
    let mut remedy =
        "They act with your rights. Remove those that you do not need here.".to_owned();
    for (server, _) in servers.iter().filter(|(_, is_command)| **is_command) {
        let word = escaped(&shell_word(server));
        remedy += &format!("\nTo put {word} in a cell: hotcell init --wrap {word}");
    }
    bypass("other MCP servers bypass", servers.into_keys().collect(), &remedy);
    bypass("this may bypass", Vec::from_iter(unchecked), "The settings cannot rule that out.");
    findings
}
