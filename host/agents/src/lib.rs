//! Prepares a whole command-line agent, such as Claude Code or Codex, to run inside a cell.
//!
//! An agent is data: an `[agents.NAME]` table of the policy. [`Launch::plan`] turns that table into
//! the cell's policy, with the agent's hosts, keys and state, and into a command line. Where the
//! cell runs the host's programs, it also [finds](find) the agent's own and has its package
//! mounted, and `setup` brings the person's instructions and skills along. An [`Install`] plans the
//! cell that fetches a missing agent. `hotcell agent` and the task loop then start those cells.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod adapter;
mod install;
mod installed;
mod program;
mod setup;
mod shelf;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hotcell_backend::{Features, Programs};
use hotcell_places::Places;
use hotcell_policy::{Agent, PROMPT, Policy};
use hotcell_text::escaped;

pub use self::install::Install;
use self::installed::Installed;
use self::setup::Brought;
pub use self::setup::{with_editors_skills, with_skills};

/// What a command has in place of the address of the model's API.
const BASE_URL: &str = "{base_url}";

/// Which of a table's commands starts the agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `command`: the agent as a person runs it.
    Own,
    /// `acp`: a server of the Agent Client Protocol on stdio.
    Acp,
}

/// All that starting an agent takes.
pub struct Launch {
    /// The agent's table.
    pub agent: Agent,
    /// The policy of the agent's cell.
    pub policy: Policy,
    /// What the person should be told before the agent starts.
    pub notes: Vec<String>,
    command: Vec<OsString>,
    /// The program that is started, as the table names it.
    program: String,
}

/// Looks up a variable of this process, for the policy's methods that take the host's variables.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name)
}

/// Finds the agent's program on the host: the copy that was installed for cells, or else the
/// person's own.
pub fn find(agent: &Agent, places: &Places) -> Result<Option<PathBuf>> {
    let program = &agent.command[0];
    let installed = Installed::find(agent, places)?.and_then(|copy| copy.on_host(program));
    Ok(installed.or_else(|| program::find(program, places)))
}

impl Launch {
    /// Works out the launch of the agent's own command.
    pub fn plan(places: &Places, policy: &Policy, name: &str) -> Result<Self> {
        Self::plan_as(Form::Own, places, policy, name)
    }

    /// Works out the launch, and refuses an agent that is unknown, not installed or without a key.
    pub fn plan_as(form: Form, places: &Places, policy: &Policy, name: &str) -> Result<Self> {
        let agent = policy.agent(places, name)?;
        let url = agent.base_url(&variable)?.map(|url| url.value.text);
        let fill = |word: &String| match &url {
            Some(url) => word.replace(BASE_URL, url).into(),
            None => OsString::from(word),
        };
        let (first, adapted) = match form {
            Form::Own => (&agent.command, None),
            Form::Acp => (acp_command(&agent)?, agent.acp_program_env.as_ref()),
        };

        // Any other cell has its own programs.
        let has_host_programs = Features::of(policy).has_host_programs();
        let installed = Installed::find(&agent, places)?.filter(|_| has_host_programs);
        let mut folders = Vec::new();
        let mut placed = |words: &[String]| -> Result<Vec<OsString>> {
            let mut command: Vec<_> = words.iter().map(fill).collect();
            if let Some(path) = installed.as_ref().and_then(|copy| copy.in_cell(&words[0])) {
                command[0] = path.into();
            } else if has_host_programs {
                let found = program::find(&words[0], places);
                let found = found.with_context(|| missing(&agent, &words[0], policy))?;
                let placement = program::placement(&found, places, policy)?;
                command[0] = placement.program.into();
                folders.extend(placement.folder);
            }
            Ok(command)
        };
        let adapter = adapted.map(|_| placed(first)).transpose()?;
        let mut command = placed(if adapter.is_some() { &agent.command } else { first })?;
        let has_login = agent.login(policy, places, &variable).is_some();
        let mut policy = policy.with_agent(places, &agent, &variable)?;
        for folder in folders {
            policy = policy
                .with_program(places, folder)
                .with_context(|| format!("cannot bring the program of {name} into the cell"))?;
        }

        let Brought { mounts, env, arguments, mut notes } = setup::bring(&agent, &policy, places)?;
        let policy = policy
            .with_default_env(places, env, "your set-up of the agent")?
            .with_state_mounts(installed.map(|copy| copy.mount(false)).into_iter().chain(mounts));
        command.extend(arguments.into_iter().map(OsString::from));
        if has_login {
            command.extend(agent.login_arguments().iter().map(fill));
        }
        if hotcell_editors::is_set_up(name, places) {
            match &agent.after_init {
                Some(words) => command.extend(words.iter().map(fill)),
                None => notes.push(format!(
                    "this workspace's settings send {name} to `hotcell mcp`, which cannot start in \
                     a cell. If it has no tools, run `hotcell init --remove --editor {name}`."
                )),
            }
        }
        if let Some((variable, adapter)) = adapted.zip(adapter) {
            command = [adapter::prefix(variable, &command), adapter].concat();
        }
        Ok(Self { program: first[0].clone(), agent, policy, notes, command })
    }

    /// Says that the program is not where the cell looks, and how to get it.
    pub fn missing(&self) -> String {
        missing(&self.agent, &self.program, &self.policy)
    }

    /// Gives the command line that starts the agent with these further arguments.
    pub fn argv(&self, arguments: &[OsString]) -> Vec<OsString> {
        [&self.command, arguments].concat()
    }

    /// Gives the command line that carries out one prompt and exits. The prompt stays within one
    /// argument.
    pub fn headless_argv(&self, arguments: &[OsString], prompt: &str) -> Result<Vec<OsString>> {
        let name = &self.agent.name;
        let words = self.agent.headless.as_ref().with_context(|| {
            format!("the agent {name} takes no prompt\nSet agents.{name}.headless in the policy.")
        })?;
        let mut argv = self.argv(arguments);
        argv.extend(words.iter().map(|word| word.replace(PROMPT, prompt).into()));
        Ok(argv)
    }
}

fn acp_command(agent: &Agent) -> Result<&Vec<String>> {
    let name = &agent.name;
    agent.acp.as_ref().with_context(|| {
        format!(
            "the agent {name} has no command for the Agent Client Protocol\n\
             Set agents.{name}.acp in the policy."
        )
    })
}

fn missing(agent: &Agent, program: &str, policy: &Policy) -> String {
    let key = if program == agent.command[0] { "command" } else { "acp" };
    let (name, program) = (&agent.name, escaped(program));
    let install = match &agent.install {
        Some(line) => format!("Install it with: {}", escaped(line)),
        None => format!("Install it, or correct agents.{name}.{key}."),
    };
    match Features::of(policy).programs {
        Programs::Host => {
            let in_cells = match agent.install.is_some() && !program.contains('/') {
                true => format!("\nOr install it for cells alone: hotcell agent {name} --install"),
                false => String::new(),
            };
            format!("the program {program} is not installed, or not on PATH\n{install}{in_cells}")
        }
        Programs::OtherMachine => {
            format!("the other machine seems to lack the program {program}\n{install}")
        }
        Programs::Image => format!(
            "the image seems to lack the program {program}\n\
             Add \"{name}\" to container.agents in the policy, and run `hotcell image build`."
        ),
    }
}
