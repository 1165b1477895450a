//! A run's calls in their order, from its record and from the checkpoints.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use hotcell_checkpoint::changes::Shown;
use hotcell_checkpoint::{VisibleHistory, choice, wording};
use hotcell_record::{Chain, command_line};
use hotcell_store::{Checkpoint, Objects, Store};
use hotcell_text::{escaped, escaped_path};

/// How many of its files a call's row names.
const NAMED: usize = 3;

/// One call or job. Its text is safe to show.
#[derive(Default)]
pub struct Call {
    pub began_ms: u64,
    pub what: String,
    /// How its command ended, unless that was with success.
    pub failure: Option<String>,
    /// Its changes, the oldest first.
    pub parts: Vec<Checkpoint>,
    /// How many paths they have, and the first few.
    pub files: String,
    pub is_undone: bool,
}

/// The commands of the run that changed nothing are among them.
pub fn of_run(chain: &Chain, store: &Store, objects: &Objects) -> Result<Vec<Call>> {
    let mut commands = commands(chain);
    let (history, mut by_work) = (VisibleHistory::whole(store), BTreeMap::<_, Call>::new());
    for checkpoint in choice::with_standing(&history)? {
        let Ok((checkpoint, stands)) = checkpoint else { continue };
        if checkpoint.time_ms < chain.run.started {
            break;
        }
        if checkpoint.changed > 0 && checkpoint.is_work_of(&chain.run.id) {
            let key = choice::work_of(&checkpoint).unwrap_or((checkpoint.time_ms * 1000, false));
            let call = by_work.entry(key).or_insert(Call { is_undone: true, ..Call::default() });
            (call.began_ms, call.is_undone) = (key.0 / 1000, call.is_undone && !stands);
            call.parts.insert(0, checkpoint);
        }
    }
    let mut calls = Vec::new();
    for mut call in by_work.into_values() {
        let Some(last) = call.parts.last() else { continue };
        let job = last.work.first().and_then(|work| work.job);
        call.failure = job.and_then(|job| commands.remove(&job)?.failure);
        call.what = wording::origin(last);
        call.files = match Shown::of_parts(store, objects, &call.parts, &[]) {
            Ok(shown) => files_in_short(&shown),
            Err(_) => "unreadable".into(),
        };
        calls.push(call);
    }
    calls.extend(commands.into_values());
    calls.sort_by_key(|call| call.began_ms);
    Ok(calls)
}

/// The run's commands, by the numbers of their jobs.
fn commands(chain: &Chain) -> HashMap<u64, Call> {
    let mut commands = HashMap::<_, Call>::new();
    for event in chain.events() {
        let Some(job) = event.fields["job"].as_u64() else { continue };
        if event.kind == "command" {
            let what = escaped(&format!("exec `{}` (job {job})", command_line(&event.fields)));
            commands.insert(job, Call { began_ms: event.time, what, ..Call::default() });
        } else if let Some(call) = commands.get_mut(&job).filter(|_| event.kind == "exit") {
            call.failure = match event.fields["exit_code"].as_u64() {
                Some(0) => None,
                Some(code) => Some(format!("exit {code}")),
                None => {
                    event.text("state").map(|state| escaped(&state.replace("exited", "signalled")))
                }
            };
        }
    }
    commands
}

fn files_in_short(shown: &Shown) -> String {
    let files = shown.differences.iter().filter(|it| !it.is_of_folders()).map(|it| &it.path);
    let folders = shown.differences.iter().filter(|it| it.is_of_folders()).map(|it| &it.path);
    let paths = shown.moves.iter().map(|it| &it.to).chain(files).chain(folders);
    let name = |path: &PathBuf| escaped_path(path.iter().next_back().unwrap_or_default().as_ref());
    let mut names = Vec::from_iter(paths.take(NAMED).map(name));
    names.extend((shown.git_paths > 0).then(|| ".git".into()));
    match shown.moves.len() + shown.differences.len() {
        0..=NAMED => names.join(" "),
        count => format!("{count}: {}", names.join(" ")),
    }
}
