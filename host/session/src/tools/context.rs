use anyhow::{Result, ensure};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{FileOp, FileReply, Guidance, Guide, Skill};
use hotcell_text::{escaped, escaped_path};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::definition::Tool;
use super::{Effect, Outcome, file_call, state_call};

#[derive(Deserialize, JsonSchema)]
pub struct Context {
    skill: Option<String>,
}

impl Tool for Context {
    const NAME: &str = "context";
    const DESCRIPTION: &str = "Get the project's guidance (AGENTS.md, CLAUDE.md) and list its \
        skills. Call it before you start; name a skill to load it.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(self, call: &Call) -> Result<Outcome> {
        let room = call.room(None);
        let op = FileOp::Context {
            top: WirePath::new(&call.cell.places().workspace),
            skill: self.skill.filter(|skill| !skill.is_empty()),
            max_bytes: room as u64,
        };
        let FileReply::Context(guidance) = file_call::perform(call, op).await? else {
            return Err(state_call::misfit());
        };
        let files = guidance.files.iter().map(|file| file.content.len());
        let skills = guidance.skills.iter().map(|skill| skill.name.len() + skill.description.len());
        let size: usize = files.chain(skills).sum();
        ensure!(size <= room, "the cell sent more than it was asked for");
        Ok(report(guidance))
    }
}

fn report(Guidance { files, skills, omitted_skills, notes }: Guidance) -> Outcome {
    let is_empty = files.is_empty() && skills.is_empty() && omitted_skills == 0;
    let mut outcome = Outcome::new(if is_empty { "no guidance files and no skills" } else { "" });
    let mut entries = Vec::new();
    for Guide { path, content, next_line } in files {
        outcome.say(&format!("==> {} <==", escaped_path(path.as_path())));
        outcome.say(&content);
        let mut entry = json!({ "path": path.to_string(), "content": content });
        if let Some(line) = next_line {
            outcome.say(&format!("[cut; read_file has the rest at offset={line}]"));
            entry["next_offset"] = line.into();
        }
        entries.push(entry);
    }
    outcome.set("files", entries);

    if !skills.is_empty() {
        outcome.say("==> skills <==");
    }
    let mut entries = Vec::new();
    for Skill { name, description, path } in skills {
        outcome.say(&escaped(&format!("{name}: {description} ({path})")));
        entries.push(json!({ "name": name, "description": description, "path": path.to_string() }));
    }
    outcome.set("skills", entries);
    if omitted_skills > 0 {
        outcome.set("omitted_skills", omitted_skills);
        outcome.say(&format!("[{omitted_skills} more skills did not fit]"));
    }
    outcome.add_notes(notes);
    outcome
}
