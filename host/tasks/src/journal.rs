//! A loop's transitions on the record. Each `resume` is a run of its own, which names the one before.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use hotcell_record::{Archive, Recorder, Run};
use hotcell_text::{escaped, escaped_path};

use super::transition::VERSION;
use super::{Entry, State, Transition};

/// The kind of a loop's runs, and of all their events but the last.
const KIND: &str = "loop";
/// The record keeps a run for `resume` until it has an event of this kind.
const LAST: &str = "finished";

/// Writes a loop's transitions to the record, and keeps the state that follows from them.
pub struct Journal {
    recorder: Recorder,
    state: State,
    /// What earlier runs used.
    earlier_ms: u64,
    opened: Instant,
}

/// A loop that is on the record.
pub struct RecordedLoop {
    /// The places of the workspace that the loop worked on.
    pub places: Places,
    first: String,
}

impl Journal {
    /// Opens the recorder's run, as the next of the loop that `state` is of.
    pub fn open(recorder: Recorder, places: &Places, state: State) -> Self {
        recorder.open_resumable(places, KIND, (state.count > 0).then_some(&state.run));
        Self { recorder, earlier_ms: state.used_ms, state, opened: Instant::now() }
    }

    /// Gives the state after the last transition.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Gives the time that all the loop's runs have used, up to this moment.
    pub fn used_ms(&self) -> u64 {
        self.earlier_ms.saturating_add(self.opened.elapsed().as_millis() as u64)
    }

    /// The state changes only once the transition is on the disk. It must not be cancelled.
    pub(super) async fn record(&mut self, transition: Transition, redacted: bool) -> Result<Entry> {
        let kind = if matches!(transition, Transition::Finished { .. }) { LAST } else { KIND };
        let (n, used_ms) = (self.state.count + 1, self.used_ms());
        let entry = Entry { version: VERSION, n, used_ms, redacted, transition };
        let fields = serde_json::to_value(&entry).context("cannot record the loop")?;
        self.recorder.durable(kind, fields).await?;
        self.state.apply(&entry)?;
        Ok(entry)
    }
}

impl RecordedLoop {
    /// Finds a loop by a prefix of the id of any of its runs. Without one, it finds the workspace's
    /// latest loop.
    pub fn find(places: &Places, prefix: Option<&str>) -> Result<Self> {
        let mut archive = Archive::open(places)?;
        let runs = archive.runs()?;
        let is_ours = |run: &&Run| run.kind == KIND && run.workspace() == places.workspace;
        let mut run =
            match prefix {
                Some(_) => archive.find(prefix, &places.workspace)?,
                None => runs.iter().find(is_ours).cloned().with_context(|| {
                    format!("{} has had no loop", escaped_path(&places.workspace))
                })?,
            };
        ensure!(
            run.kind == KIND,
            "run {} is no loop, so it cannot be resumed\n`hotcell runs` shows the kind of each.",
            escaped(&run.id)
        );
        // Bounded, for a record that was edited into a circle.
        for _ in &runs {
            let Some(id) = &run.resumes else { break };
            run = runs.iter().find(|it| it.id == *id).cloned().with_context(|| {
                format!("the loop began in run {}, which is no longer on the record", escaped(id))
            })?;
        }
        Ok(Self { places: places.at(&run.workspace()), first: run.id })
    }

    /// Replays the loop's transitions. The caller must hold the workspace's [`crate::Lock`], since
    /// until then the loop may go on.
    pub fn state(&self) -> Result<State> {
        let mut archive = Archive::open(&self.places)?;
        let (mut others, mut family) = (archive.runs()?, vec![self.first.clone()]);
        let mut entries = Vec::new();
        while let Some(id) = family.pop() {
            let chain = archive.whole_chain(&id)?;
            for event in chain.events().filter(|event| [KIND, LAST].contains(&&*event.kind)) {
                entries.push(read(event.fields).with_context(|| self.unresumable())?);
            }
            let later = others.extract_if(.., |run| run.resumes.as_ref() == Some(&id));
            family.extend(later.map(|run| run.id));
        }
        ensure!(
            !entries.is_empty(),
            "{}: it ended before it had begun\nStart the loop again.",
            self.unresumable()
        );
        entries.sort_by_key(|entry| entry.n);
        let mut state = State::default();
        for entry in &entries {
            let damage = || format!("{}: transition {}", self.unresumable(), entry.n);
            state.apply(entry).with_context(damage)?;
        }
        ensure!(
            state.status.is_some() || !entries.iter().any(|entry| entry.redacted),
            "{}: a command or an argument held the value of a secret, which is never recorded\n\
             Start the loop again. In a command, write the secret's variable instead.",
            self.unresumable()
        );
        Ok(state)
    }

    fn unresumable(&self) -> String {
        format!("cannot resume the loop of run {}", escaped(&self.first))
    }
}

pub(super) fn read(fields: serde_json::Value) -> Result<Entry> {
    let version = fields["version"].as_u64().unwrap_or_default();
    ensure!(version <= VERSION.into(), "a newer hotcell recorded it (version {version})");
    Ok(serde_json::from_value(fields)?)
}
