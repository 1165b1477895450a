//! What a brain hands its events to. It only queues them: the `writer` thread does all the rest.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::hex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::bound::{HEAVIEST_QUEUED, lighten, weight};
use super::event::{now, set_path};
use super::redact::Secrets;
use super::touched::{Change, ChangedPaths};
use super::{ID_DIGITS, Layout, writer};

/// How many bytes of events may wait for the disk. Further ones are counted and dropped.
pub const MOST_QUEUED: usize = 4 << 20;
/// How long the end of a run waits for a disk that does not answer.
const LAST_WAIT: Duration = Duration::from_secs(3);

/// Takes the events of one run. Its clones share that run, and one that is never opened writes
/// nothing.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Shared>);

#[derive(Default)]
pub(super) struct Shared {
    id: OnceLock<String>,
    pub destination: OnceLock<Destination>,
    queue: Mutex<Queue>,
    pub wake: Condvar,
}

/// Where a run is written, and whose it is.
pub(super) struct Destination {
    pub layout: Layout,
    pub workspace: PathBuf,
    /// Whether it is for one command, which must start before a thread does.
    is_brief: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    pub waiting: VecDeque<Queued>,
    /// Of what waits, and of what the writer holds.
    pub weight: usize,
    pub dropped: u64,
    pub touched: ChangedPaths,
    pub secrets: Arc<Secrets>,
    pub notes: Vec<String>,
    pub has_files: bool,
    /// Whether the writer needs waking for a new event.
    pub is_asleep: bool,
    pub is_closed: bool,
    /// Dropped by the writer when it has finished.
    pub on_finish: Option<oneshot::Sender<()>>,
    has_writer: bool,
}

pub(super) struct Queued {
    pub kind: &'static str,
    pub time: u64,
    pub fields: Value,
    pub weight: usize,
    pub treatment: Treatment,
}

/// What the writer does to an event's fields before it appends them.
pub(super) enum Treatment {
    /// They are redacted, and then truncated.
    Usual,
    /// They stay as they are: they are hotcell's own words, or were treated already.
    Verbatim,
    /// Only secrets' values are taken out, and the sender hears once the event is on disk.
    Durable(oneshot::Sender<Result<(), String>>),
}

impl Queued {
    pub fn new(kind: &'static str, fields: Value, treatment: Treatment) -> Self {
        Self { kind, time: now(), weight: weight(&fields), fields, treatment }
    }
}

impl Shared {
    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn id(&self) -> &str {
        self.id.get_or_init(|| {
            let mut random = [0; ID_DIGITS / 2];
            // The standard library's hash maps need the same of the kernel, and panic without it.
            getrandom::fill(&mut random).expect("the kernel gives random bytes");
            hex(&random)
        })
    }
}

impl Recorder {
    /// Returns the run's id, which it has even before it is opened.
    pub fn run_id(&self) -> &str {
        self.0.id()
    }

    /// Gives the run its workspace and its kind. Only the first call counts, and nothing is written
    /// yet.
    pub fn open(&self, places: &Places, kind: &str) {
        self.begin(places, json!({"kind": kind}));
    }

    /// As [`Self::open`], for work that a later run can take up. Until it has a `finished` event,
    /// `gc` removes it by age alone.
    pub fn open_resumable(&self, places: &Places, kind: &str, resumes: Option<&str>) {
        self.begin(places, json!({"kind": kind, "resumable": true, "resumes": resumes}));
    }

    fn begin(&self, places: &Places, mut fields: Value) {
        self.0.destination.get_or_init(|| {
            let is_brief = fields["kind"] == "run" || fields["kind"] == "call";
            set_path(&mut fields, "workspace", &places.workspace);
            fields["version"] = env!("CARGO_PKG_VERSION").into();
            let (start, mut queue) =
                (Queued::new("start", fields, Treatment::Verbatim), self.0.queue());
            queue.weight += start.weight;
            queue.waiting.push_front(start);
            Destination {
                layout: Layout::of(places),
                workspace: places.workspace.clone(),
                is_brief,
            }
        });
    }

    /// Records that a cell is up on `backend` under the policy with this `digest`, for the first
    /// time or again.
    pub fn launched(&self, places: &Places, backend: &str, digest: &str, works_on_a_copy: bool) {
        if self.0.destination.get().is_none() {
            self.open(places, "cell");
        }
        let fields = json!({"backend": backend, "digest": digest, "copy": works_on_a_copy});
        let mut queue = self.0.queue();
        queue.add(Queued::new("launch", fields, Treatment::Verbatim));
        if queue.has_writer
            || self.0.destination.get().is_some_and(|destination| !destination.is_brief)
        {
            self.wake_writer(&mut queue);
        }
    }

    /// Records that a cell could not start. Only the cause's first line is kept, as later ones may
    /// be what a hook printed.
    pub fn failed(&self, error: &anyhow::Error) {
        self.event("failure", json!({"why": format!("{error:#}").lines().next()}));
    }

    /// Records that a rule stopped something, and hands the reason back.
    pub fn refused(&self, why: anyhow::Error) -> anyhow::Error {
        self.event("refusal", json!({"why": format!("{why:#}")}));
        why
    }

    /// Queues an event, to be redacted and truncated. It never waits for the disk.
    pub fn event(&self, kind: &'static str, fields: Value) {
        let mut event = Queued::new(kind, fields, Treatment::Usual);
        if event.weight > HEAVIEST_QUEUED {
            lighten(&mut event.fields);
            event.weight = weight(&event.fields);
        }
        let mut queue = self.0.queue();
        queue.add(event);
        self.wake_writer(&mut queue);
    }

    /// Returns once the event, and all before it, would outlast a power cut. Its fields are kept
    /// whole, but for the values of secrets.
    pub async fn durable(&self, kind: &'static str, fields: Value) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        let event = Queued::new(kind, fields, Treatment::Durable(answer));
        ensure!(event.weight <= MOST_QUEUED, "cannot record `{kind}`: it is over 4 MiB");
        {
            let mut queue = self.0.queue();
            self.wake_writer(&mut queue);
            ensure!(queue.has_writer && !queue.is_closed, "cannot record `{kind}`: no run is open");
            queue.weight += event.weight;
            queue.waiting.push_back(event);
            self.0.wake.notify_one();
        }
        match answered.await.with_context(|| format!("cannot record `{kind}`"))? {
            Ok(()) => Ok(()),
            Err(why) => bail!("cannot record `{kind}`: {why}"),
        }
    }

    /// Notes that work changed these paths of the workspace, and maybe others if some were
    /// `missed`. `is_bulk` says which folders count as one entry.
    pub fn touched(
        &self,
        names: impl Iterator<Item = (PathBuf, Change)>,
        missed: bool,
        is_bulk: fn(&OsStr) -> bool,
    ) {
        let mut queue = self.0.queue();
        let was_empty = queue.touched.is_empty();
        queue.touched.add(names, missed, is_bulk);
        if was_empty && !queue.touched.is_empty() {
            self.wake_writer(&mut queue);
        }
    }

    /// Keeps a secret's value out of every event that is not written yet.
    pub fn hide(&self, value: &[u8]) {
        Arc::make_mut(&mut self.0.queue().secrets).add(value);
    }

    /// Returns `text` without secrets or what looks like a credential, for what is kept elsewhere.
    pub fn redacted(&self, text: &str) -> String {
        let (secrets, mut text) = (Arc::clone(&self.0.queue().secrets), Value::from(text));
        secrets.redact(&mut text);
        text.as_str().unwrap_or_default().to_owned()
    }

    /// Returns the workspace, if the run has recorded a change to a file of it.
    pub fn changed_workspace(&self) -> Option<&Path> {
        self.0
            .destination
            .get()
            .filter(|_| self.0.queue().has_files)
            .map(|destination| destination.workspace.as_path())
    }

    /// Returns what went wrong with the record, if no result has told that yet.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.0.queue().notes)
    }

    /// Ends the run, and returns the last notes. It waits for the events to reach the kernel, but
    /// not the disk. A brain that never had a cell or a call leaves no run.
    pub async fn close(&self, fields: Value) -> Vec<String> {
        let (on_finish, finished) = oneshot::channel();
        {
            let mut queue = self.0.queue();
            if queue.waiting.len() > 1 {
                self.wake_writer(&mut queue);
            }
            if std::mem::replace(&mut queue.is_closed, true) || !queue.has_writer {
                return std::mem::take(&mut queue.notes);
            }
            let end = Queued::new("end", fields, Treatment::Usual);
            queue.weight += end.weight;
            queue.waiting.push_back(end);
            queue.on_finish = Some(on_finish);
        }
        self.0.wake.notify_one();
        let is_late = tokio::time::timeout(LAST_WAIT, finished).await.is_err();
        let mut notes = self.take_notes();
        notes.extend(is_late.then(|| {
            "The disk does not answer, so the record may lack this run's last events.".to_owned()
        }));
        notes
    }

    fn wake_writer(&self, queue: &mut Queue) {
        if queue.has_writer {
            if std::mem::take(&mut queue.is_asleep) {
                self.0.wake.notify_one();
            }
        } else if self.0.destination.get().is_some() && !queue.is_closed {
            let shared = Arc::clone(&self.0);
            let thread = std::thread::Builder::new().name("record".into());
            // If no thread can be had now, the next event tries again.
            queue.has_writer = thread.spawn(move || writer::run(&shared)).is_ok();
        }
    }
}

impl Queue {
    fn add(&mut self, event: Queued) {
        if self.is_closed {
            return;
        }
        if self.weight + event.weight > MOST_QUEUED {
            self.dropped += 1;
        } else {
            self.weight += event.weight;
            self.waiting.push_back(event);
        }
    }
}
