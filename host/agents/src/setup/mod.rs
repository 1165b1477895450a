//! Brings the person's own set-up of an agent into its cell.
//!
//! The cell never sees the host's files. `copy` makes a copy without symlinks or credentials in
//! hotcell's state, which is mounted read-only, and `choices` takes single keys from settings.

mod choices;
mod copy;
mod masked;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use hotcell_backend::{Features, Programs};
use hotcell_places::Places;
use hotcell_policy::{Agent, Policy, SetupPath, StateMount};

use self::choices::Choices;
use self::copy::Copier;
use crate::shelf::{Held, Shelf};
use crate::variable;

const SKILLS: &str = "skills";
/// The shipped agents that `hotcell init` knows by the same names.
const WITH_SKILLS: [&str; 4] = ["claude", "codex", "gemini", "opencode"];

/// Each agent's set-up is taken once by a process and held until that ends, so a reload finds what
/// the start found.
static TAKEN: Mutex<BTreeMap<String, (Brought, Option<Held>)>> = Mutex::new(BTreeMap::new());

/// What an agent's launch gets from the person's set-up.
#[derive(Clone, Default)]
pub struct Brought {
    pub mounts: Vec<StateMount>,
    pub env: Vec<(String, String)>,
    pub arguments: Vec<String>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// `policy` is that of the agent's cell, in which the sources of its keys are private.
pub fn bring(agent: &Agent, policy: &Policy, places: &Places) -> Result<Brought> {
    once(agent, || take(agent, policy, places))
}

/// Gives `policy` with the person's own skills of an agent that stays on the host, and notes on what
/// was left out. Such an agent names a skill to its model by the host's path, and leaves the
/// reading to a command.
pub fn with_skills(name: &str, places: &Places, policy: Policy) -> Result<(Policy, Vec<String>)> {
    let agent = policy.agent(places, name)?;
    let Brought { mounts, notes, .. } = once(&agent, || {
        let named = agent.setup(places, &variable)?.files;
        let mut skills: Vec<_> = named.iter().flat_map(SetupPath::matches).collect();
        skills.retain(|it| it.in_home.iter().any(|name| name == SKILLS));
        // Those that Codex ships with.
        let shipped = agent.folder(places, &variable)?.map(|it| it.join(SKILLS).join(".system"));
        let paths = skills.into_iter().map(|it| it.host).chain(shipped.filter(|it| it.exists()));
        let found = paths.map(|host| SetupPath { in_home: host.clone(), host }).collect();
        copy_all(found, &agent, &policy, places, Brought::default())
    })?;
    Ok((policy.with_state_mounts(mounts), notes))
}

/// As [`with_skills`], for each agent whose tools `hotcell init` has sent to this workspace's cell.
/// The tools work without the skills, so a failure is only a note.
pub fn with_editors_skills(places: &Places, mut policy: Policy) -> (Policy, Vec<String>) {
    let mut notes = Vec::new();
    for name in WITH_SKILLS.into_iter().filter(|name| hotcell_editors::is_set_up(name, places)) {
        match with_skills(name, places, policy.clone()) {
            Ok((wider, more)) => (policy, notes) = (wider, [notes, more].concat()),
            Err(why) => notes.push(format!("{why:#}.")),
        }
    }
    (policy, notes)
}

fn once(agent: &Agent, take: impl FnOnce() -> Result<(Brought, Option<Held>)>) -> Result<Brought> {
    let mut taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((brought, _)) = taken.get(&agent.name) {
        return Ok(brought.clone());
    }
    let (brought, held) = take()
        .with_context(|| format!("cannot bring your set-up of {} into the cell", agent.name))?;
    taken.insert(agent.name.clone(), (brought.clone(), held));
    Ok(brought)
}

fn take(agent: &Agent, policy: &Policy, places: &Places) -> Result<(Brought, Option<Held>)> {
    let setup = agent.setup(places, &variable)?;
    let mut brought = Brought::default();
    let choices = Choices::read(&setup, policy, places, &mut brought.notes);
    let filled = |(name, text): &(String, String)| Some((name.clone(), choices.fill(text)?));
    brought.env = setup.env.iter().filter_map(filled).collect();
    brought.arguments = setup.arguments.iter().filter_map(|word| choices.fill(word)).collect();

    let found = setup.files.iter().flat_map(SetupPath::matches).collect();
    copy_all(found, agent, policy, places, brought)
}

/// Adds a mount of a copy of each of `found` to `brought`.
fn copy_all(
    found: Vec<SetupPath>,
    agent: &Agent,
    policy: &Policy,
    places: &Places,
    mut brought: Brought,
) -> Result<(Brought, Option<Held>)> {
    if found.is_empty() {
        return Ok((brought, None));
    }
    if Features::of(policy).programs == Programs::OtherMachine {
        brought.notes.push("your own instructions and skills do not reach a remote cell.".into());
        return Ok((brought, None));
    }
    let shelf = Shelf::open(&Shelf::path(places, "setup"))?;
    shelf.sweep();
    let held = shelf.add()?;
    drop(shelf);
    let mut copier = Copier::new(policy, places, agent.folder(places, &variable)?);
    for (index, SetupPath { host, in_home }) in found.into_iter().enumerate() {
        let copy = held.path.join(index.to_string());
        if brought.mounts.iter().all(|it| !in_home.starts_with(&it.guest))
            && copier.copy(&host, &copy)?
        {
            brought.mounts.push(StateMount { host: copy, guest: in_home, writable: false });
        }
    }
    brought.notes.extend(copier.into_notes());
    Ok((brought, Some(held)))
}
