//! Prepares a whole command-line agent, such as Claude Code or Codex, to run inside a cell.
//!
//! An agent is data: an `[agents.NAME]` table of the policy. [`Launch::plan`] turns that table into
//! the cell's policy, with the agent's hosts, keys and state, and into a command line. Where the
//! cell runs the host's programs, it also [finds](find) the agent's own and has its package
//! mounted. `hotcell agent` and the task loop then start the cell; nothing here starts a process.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod program;

use std::env;
use std::ffi::OsString;

use anyhow::{Context, Result};
use hotcell_backend::{Features, Programs};
use hotcell_places::Places;
use hotcell_policy::{Agent, PROMPT, Policy};
use hotcell_text::escaped;

pub use self::program::find;

/// What a command has in place of the address of the model's API.
const BASE_URL: &str = "{base_url}";

/// All that starting an agent takes.
pub struct Launch {
    /// The agent's table.
    pub agent: Agent,
    /// The policy of the agent's cell.
    pub policy: Policy,
    /// What the person should be told before the agent starts.
    pub notes: Vec<String>,
    command: Vec<OsString>,
}

/// Looks up a variable of this process, for the policy's methods that take the host's variables.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name)
}

impl Launch {
    /// Works out the launch, and refuses an agent that is unknown, not installed or without a key.
    pub fn plan(places: &Places, policy: &Policy, name: &str) -> Result<Self> {
        let agent = policy.agent(places, name)?;
        let url = agent.base_url(&variable)?.map(|url| url.value.text);
        let fill = |word: &String| match &url {
            Some(url) => word.replace(BASE_URL, url).into(),
            None => OsString::from(word),
        };
        let mut command: Vec<_> = agent.command.iter().map(fill).collect();

        // Any other cell has its own programs.
        let mut folder = None;
        if Features::of(policy).has_host_programs() {
            let program = find(&agent, places).with_context(|| missing(&agent, policy))?;
            let placement = program::placement(&program, places, policy)?;
            (command[0], folder) = (placement.program.into(), placement.folder);
        }
        let mut policy = policy.with_agent(places, &agent, &variable)?;
        if let Some(folder) = folder {
            policy = policy
                .with_program(places, folder)
                .with_context(|| format!("cannot bring the program of {name} into the cell"))?;
        }

        let mut notes = Vec::new();
        if hotcell_editors::is_set_up(name, places) {
            match &agent.after_init {
                Some(words) => command.extend(words.iter().map(fill)),
                None => notes.push(format!(
                    "this workspace's settings send {name} to `hotcell mcp`, which cannot start in \
                     a cell. If it has no tools, run `hotcell init --remove --editor {name}`."
                )),
            }
        }
        Ok(Self { agent, policy, notes, command })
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

/// Says that the agent's program is not where a cell of this policy looks, and how to get it.
pub fn missing(agent: &Agent, policy: &Policy) -> String {
    let (name, program) = (&agent.name, escaped(&agent.command[0]));
    let install = match &agent.install {
        Some(line) => format!("Install it with: {}", escaped(line)),
        None => format!("Install it, or correct agents.{name}.command."),
    };
    match Features::of(policy).programs {
        Programs::Host => {
            format!("the program {program} is not installed, or not on PATH\n{install}")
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
