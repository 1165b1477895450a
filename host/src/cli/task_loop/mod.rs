//! `hotcell loop` and `hotcell resume`

mod board;
mod view;
mod wording;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use hotcell_policy::{absolute_policy_file, parse_duration};
use hotcell_session::control::Kind;
use hotcell_tasks::{
    BudgetOverrides, Budgets, CellChoice, Cells, Crew, Driver, Journal, Lock, RecordedLoop,
    Settings, State, TasksFile,
};
use hotcell_text::escaped_path;
use tokio_util::sync::CancellationToken;

use self::view::View;
use super::options::CellOptions;
use super::signals::Signals;
use super::{block_on, output};

/// The status after `hotcell down`, as after SIGTERM.
const TAKEN_DOWN: u8 = 128 + 15;

#[derive(clap::Args)]
pub struct LoopArgs {
    /// What is to be achieved. The agent splits it into tasks, unless a file gives them
    #[arg(required_unless_present = "tasks")]
    outcome: Option<String>,

    /// A TOML file of tasks, budgets and a delivery
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,

    /// The agent that does the work [default: the file's, else the only one that is ready]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,

    /// The most tasks [default: 20]
    #[arg(long, value_name = "N")]
    max_tasks: Option<u32>,

    /// The most revisions of a task [default: 2]
    #[arg(long, value_name = "N")]
    max_revisions: Option<u32>,

    /// The most new plans for a task [default: 1]
    #[arg(long, value_name = "N")]
    max_replans: Option<u32>,

    /// The longest that one step may take [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    step_time: Option<Duration>,

    /// The longest that the loop may work, counted across resumes [default: 2h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    run_time: Option<Duration>,

    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    cell: CellOptions,

    /// Further arguments for the agent
    #[arg(value_name = "ARGS", last = true)]
    arguments: Vec<String>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The id of any run of the loop, or the start of it [default: the workspace's latest loop]
    run: Option<String>,

    /// The folder whose latest loop is meant [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,

    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
}

pub fn start(args: LoopArgs) -> Result<u8> {
    let places = args.cell.places()?;
    let file = args.tasks.as_deref().map(TasksFile::read).transpose()?.unwrap_or_default();
    let flags = BudgetOverrides {
        tasks: args.max_tasks,
        revisions: args.max_revisions,
        replans: args.max_replans,
        step_time: args.step_time,
        run_time: args.run_time,
    };
    let CellOptions { policy, backend, image, .. } = args.cell;
    let settings = Settings {
        outcome: args.outcome.or(file.outcome),
        agent: String::new(),
        arguments: args.arguments,
        cell: CellChoice {
            policy: policy.as_deref().map(absolute_policy_file).transpose()?,
            backend,
            image,
        },
        budgets: Budgets::default().with(file.budgets).with(flags),
        tasks: file.tasks,
        deliver: file.deliver,
    };
    settings.check().context("cannot start the loop")?;
    let mut crew = Crew { places, settings };
    crew.settings.agent = args.agent.or(file.agent).map_or_else(|| crew.only_agent(), Ok)?;
    let cells = Cells::new(crew.clone())?;
    work(&Lock::take(&crew.places)?, crew, &cells, State::default(), args.json)
}

pub fn resume(args: ResumeArgs) -> Result<u8> {
    let past = RecordedLoop::find(&Places::find(args.workspace.as_deref())?, args.run.as_deref())?;
    let lock = Lock::take(&past.places)?;
    let (state, places) = (past.state()?, past.places);
    if let Some(status) = state.status {
        output::note(&format!(
            "the loop has finished, in run {}, so nothing is resumed.",
            state.run
        ));
        return wording::conclude(&places, &state, args.json).map(|()| status);
    }
    let name = escaped_path(&places.workspace);
    ensure!(places.workspace.is_dir(), "the loop's workspace {name} is gone");
    // A cell with the folder above it could have put a symlink in its place.
    let found = Places::find(Some(&places.workspace))?.workspace;
    ensure!(found == places.workspace, "the loop's workspace {name} now leads to another folder");
    let crew = Crew { places, settings: state.settings.clone() };
    work(&lock, crew.clone(), &Cells::new(crew)?, state, args.json)
}

fn work(lock: &Lock, crew: Crew, cells: &Cells, state: State, as_json: bool) -> Result<u8> {
    let Crew { places, settings } = crew;
    let (cell, recorder) = (cells.own(), cells.own().recorder());
    lock.sign(recorder.run_id());
    block_on(async {
        let mut signals = Signals::catch()?;
        let journal = Journal::open(recorder.clone(), &places, state);
        cell.register_later(Kind::Run);
        let (view, stop, mut signalled) = (View::new(as_json), CancellationToken::new(), None);
        let mut driver = Driver::new(journal, cells, &view, stop.clone());
        let watching = async {
            signalled = Some(tokio::select! {
                status = signals.fatal() => status,
                () = cell.asked_to_stop() => TAKEN_DOWN,
            });
            stop.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            never = watching => never,
            outcome = driver.run(settings) => outcome,
            never = view.animate() => never,
        };
        view.clear().await;
        output::notes(&cell.close().await.notes);
        let state = driver.state();
        if state.count == 0 {
            return outcome.or_else(|error| signalled.ok_or(error));
        }
        let concluded = wording::conclude(&places, state, as_json);
        if state.status.is_none() {
            output::note(&format!("to carry on, run `hotcell resume {}`.", state.run));
        }
        match outcome {
            Ok(status) => concluded.map(|()| status),
            Err(error) => signalled.ok_or(error),
        }
    })
}
