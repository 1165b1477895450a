//! The command line, with a module for each command.

mod access;
mod agent;
mod agent_acp;
mod agent_install;
mod attach;
mod backlog;
mod brain;
mod call;
mod claude_hook;
mod completions;
mod confirm;
mod doctor;
mod down;
mod escapes;
mod exec;
mod exec_server;
mod figures;
mod foreground;
mod full_screen;
mod guest;
mod image;
mod init;
mod job_control;
mod learn;
mod ls;
mod mcp;
mod options;
mod output;
mod pager;
mod paint;
mod policy;
mod quarantine;
mod record;
mod review;
mod run;
mod server;
mod session;
mod shell;
mod signals;
mod status;
mod streams;
mod suspend;
mod task_loop;
mod terminal;
mod top;
mod trust;
mod undo;
mod up;
mod wrapped;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

pub use self::foreground::TIMED_OUT;

/// The exit status that says that hotcell itself failed.
pub const FAILED: u8 = 125;

/// A sandbox for coding agents.
#[derive(Parser)]
#[command(name = "hotcell", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that a start builds the options of one command and not of all. A doc comment on a
// group of options would then replace its command's summary, so those have plain comments.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Open your shell in this workspace's cell
    Shell(shell::Args),
    /// Run one command in a new cell
    Run(run::Args),
    /// Run a command-line agent, such as Claude Code, in a new cell
    Agent(agent::Args),
    /// Have an agent work through a graph of tasks, each reviewed and verified
    Loop(task_loop::LoopArgs),
    /// Carry on with a loop that was stopped or killed
    Resume(task_loop::ResumeArgs),
    /// Serve the tools to an agent, over MCP on stdin and stdout
    Mcp(mcp::Args),
    /// Serve Codex's own tools from a cell, on stdin and stdout
    ExecServer(exec_server::Args),
    /// Call one tool, and print its result as JSON
    Call(call::Args),
    /// Start a cell that lasts, and print its name
    Up(up::Args),
    /// Run one command in a running cell
    Exec(exec::Args),
    /// Watch a job and type into it; Ctrl-] detaches
    Attach(attach::Args),
    /// Show a cell's policy, limits and jobs, and what waits for you
    Status(status::Args),
    /// List the running cells
    Ls(ls::Args),
    /// Watch cells and jobs, with their memory and processor time
    Top(top::Args),
    /// Stop a cell and all that runs in it
    Down(down::Args),
    #[command(name = hotcell_session::control::BRAIN_COMMAND, hide = true)]
    Brain(brain::Args),
    #[command(hide = true)]
    ClaudeHook(claude_hook::Args),
    #[command(hide = true)]
    Wrapped(wrapped::Args),
    #[command(flatten)]
    Access(access::Command),
    #[command(flatten)]
    Record(record::Command),
    #[command(flatten)]
    Undo(undo::Command),
    /// Write a hotcell.toml, and set an editor up to work through hotcell
    Init(init::Args),
    /// Start a cell, try each wall, and say how to mend what fails
    Doctor(doctor::Args),
    /// Build a container image with the hands in it
    #[command(subcommand)]
    Image(image::Args),
    /// Get the hands, to bake into an image of your own
    #[command(subcommand)]
    Guest(guest::Args),
    /// Review and accept what the workspace's hotcell.toml widens
    Trust(trust::Args),
    /// Check, show and explain the policy
    Policy(policy::Args),
    /// List, restore and drop what was set aside as a last resort, or by an earlier release
    Quarantine(quarantine::Args),
    /// Print the script that completes hotcell's commands in a shell
    Completions(completions::Args),
}

impl Command {
    /// Returns the exit status.
    fn run(self) -> Result<u8> {
        match self {
            Self::Shell(args) => shell::run(args),
            Self::Run(args) => run::run(args),
            Self::Agent(args) => agent::run(args),
            Self::Loop(args) => task_loop::start(args),
            Self::Resume(args) => task_loop::resume(args),
            Self::Mcp(args) => mcp::run(args),
            Self::ExecServer(args) => exec_server::run(args),
            Self::Call(args) => call::run(args),
            Self::Up(args) => up::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Attach(args) => attach::run(args),
            Self::Status(args) => status::run(args),
            Self::Ls(args) => ls::run(args),
            Self::Top(args) => top::run(args),
            Self::Down(args) => down::run(args),
            Self::Brain(args) => brain::run(args),
            Self::ClaudeHook(args) => claude_hook::run(args),
            Self::Wrapped(args) => wrapped::run(args),
            Self::Access(command) => command.run(),
            Self::Record(command) => command.run(),
            Self::Undo(command) => command.run(),
            Self::Init(args) => init::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Image(args) => image::run(args),
            Self::Guest(args) => guest::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Quarantine(args) => quarantine::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { FAILED } else { 0 });
        }
    };
    output::start_log();
    ExitCode::from(cli.command.run().unwrap_or_else(|error| {
        if output::is_broken_pipe(&error) {
            return 128 + 13;
        }
        output::error(&error);
        FAILED
    }))
}

/// Runs `work` on this thread, and does not wait for tasks that it left behind.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
