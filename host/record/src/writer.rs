//! The thread that redacts a brain's events, chains them and appends them to its spool.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use hotcell_text::escaped_path;
use serde_json::json;

use super::bound::truncate;
use super::event::{Event, Link, now};
use super::recorder::{Destination, MOST_QUEUED, Queued, Shared, Treatment};
use super::redact::Secrets;
use super::spool::Appender;
use super::upkeep::GcSchedule;

/// After a write, events gather for this long, so that calls in quick succession wake nobody.
const LINGER: Duration = Duration::from_millis(2);
/// How soon a failed write is tried again, and how often the files of a running command are noted.
const INTERVAL: Duration = Duration::from_secs(5);

struct Writer<'a> {
    shared: &'a Shared,
    destination: &'a Destination,
    spool: Option<Appender>,
    /// The last link's hash, or the run's id.
    head: Vec<u8>,
    count: u64,
    /// Taken from the queue, and not written yet.
    held: VecDeque<Queued>,
    /// Events that were dropped, and that the record does not count yet.
    dropped: u64,
    /// When the touched files were last taken.
    files_since: u64,
    files_due: Option<Instant>,
    created: HashSet<PathBuf>,
    has_complained: bool,
    upkeep: GcSchedule,
}

pub fn run(shared: &Shared) {
    let Some(destination) = shared.destination.get() else { return };
    let mut writer = Writer {
        shared,
        destination,
        spool: None,
        head: shared.id().as_bytes().to_vec(),
        count: 0,
        held: VecDeque::new(),
        dropped: 0,
        files_since: shared.queue().waiting.front().map_or_else(now, |start| start.time),
        files_due: None,
        created: HashSet::new(),
        has_complained: false,
        upkeep: GcSchedule::new(shared.id()),
    };
    while !writer.turn() {
        writer.rest();
    }
    if let Some(spool) = writer.spool.take().filter(|_| writer.held.is_empty()) {
        let _ = spool.finish();
    }
    let on_finish = shared.queue().on_finish.take();
    drop(on_finish);
}

impl Writer<'_> {
    /// Writes what there is. True once the run is over.
    fn turn(&mut self) -> bool {
        let mut queue = self.shared.queue();
        let (is_closed, secrets) = (queue.is_closed, Arc::clone(&queue.secrets));
        let mut taken = std::mem::take(&mut queue.waiting);
        self.dropped += std::mem::take(&mut queue.dropped);
        let is_settled = taken.iter().any(|event| matches!(event.kind, "exit" | "call" | "end"));
        let is_due = is_settled || self.files_due.is_some_and(|due| due <= Instant::now());
        // While the disk is full the names wait, where they are bounded.
        let touched = (is_due && (self.held.is_empty() || is_closed))
            .then(|| std::mem::take(&mut queue.touched));
        drop(queue);

        let end = taken.pop_back_if(|last| is_closed && last.kind == "end");
        self.held.append(&mut taken);
        if is_due {
            self.files_due = None;
        }
        if let Some(touched) = touched {
            // A change can be reported a while after it was made.
            let since = self.files_since;
            self.files_since = since.max(now().saturating_sub(INTERVAL.as_millis() as u64));
            for mut fields in
                touched.into_events(&self.destination.workspace, since, &mut self.created)
            {
                secrets.redact(&mut fields);
                self.held.push_back(Queued {
                    weight: 0,
                    ..Queued::new("files", fields, Treatment::Verbatim)
                });
                self.shared.queue().has_files = true;
            }
        }
        let written = self.write(&secrets).and_then(|()| self.count_dropped(&secrets));
        self.held.extend(end);
        match written.and_then(|()| self.write(&secrets)) {
            Ok(()) => {
                let length = self.spool.as_ref().map_or(0, Appender::length);
                let note = self.upkeep.start_if_due(&self.destination.layout, length);
                self.shared.queue().notes.extend(note);
            }
            Err(error) => self.failed(&error),
        }
        is_closed
    }

    fn write(&mut self, secrets: &Secrets) -> io::Result<()> {
        let mut freed = 0;
        let mut write_all = || {
            while let Some(mut event) = self.held.pop_front() {
                if let Err(error) = self.append(&mut event, secrets) {
                    self.held.push_front(event);
                    return Err(error);
                }
                freed += event.weight;
                if let (Treatment::Durable(answer), Some(spool)) =
                    (event.treatment, &mut self.spool)
                {
                    let _ = answer.send(spool.sync().map_err(|error| error.to_string()));
                }
            }
            Ok(())
        };
        let written = write_all();
        if freed > 0 {
            self.shared.queue().weight -= freed;
        }
        written
    }

    fn append(&mut self, queued: &mut Queued, secrets: &Secrets) -> io::Result<()> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Appender::create(&self.destination.layout, self.shared.id())?),
        };
        match &queued.treatment {
            Treatment::Verbatim => {}
            Treatment::Durable(_) => secrets.hide_in(&mut queued.fields),
            Treatment::Usual => {
                secrets.redact(&mut queued.fields);
                truncate(&mut queued.fields);
                queued.treatment = Treatment::Verbatim;
            }
        }
        let (fields, kind) = (queued.fields.take(), queued.kind.to_owned());
        let mut event = Event { fields, kind, seq: self.count + 1, time: queued.time };
        let link = Link::after(&self.head, &mut event);
        queued.fields = event.fields;
        spool.append(&link)?;
        (self.head, self.count) = (link.hash, event.seq);
        Ok(())
    }

    fn count_dropped(&mut self, secrets: &Secrets) -> io::Result<()> {
        if self.dropped > 0 {
            let fields = json!({"count": self.dropped});
            self.append(&mut Queued::new("dropped", fields, Treatment::Verbatim), secrets)?;
            self.dropped = 0;
            self.complain(
                "Events came faster than the disk took them, so the record lacks some.".into(),
            );
        }
        Ok(())
    }

    /// The events wait for another try, but for durable ones: those will not take effect.
    fn failed(&mut self, error: &io::Error) {
        let why = format!("{}: {error}", escaped_path(&self.destination.layout.spools()));
        self.complain(format!(
            "The record cannot be written to {why}. Work goes on, and up to {} MiB of events wait \
             in memory until that is mended or this run ends.",
            MOST_QUEUED >> 20
        ));
        for event in std::mem::take(&mut self.held) {
            if let Treatment::Durable(answer) = event.treatment {
                self.shared.queue().weight -= event.weight;
                let _ = answer.send(Err(why.clone()));
            } else {
                self.held.push_back(event);
            }
        }
    }

    fn complain(&mut self, note: String) {
        if !std::mem::replace(&mut self.has_complained, true) {
            self.shared.queue().notes.push(note);
        }
    }

    /// Returns when there is something to do.
    fn rest(&mut self) {
        let (wake, queue) = (&self.shared.wake, self.shared.queue());
        let is_urgent = |event: &Queued| matches!(event.treatment, Treatment::Durable(_));
        let lingered = wake.wait_timeout_while(queue, LINGER, |queue| {
            !queue.is_closed && !queue.waiting.iter().any(is_urgent)
        });
        let mut queue = lingered.unwrap_or_else(PoisonError::into_inner).0;
        if !queue.touched.is_empty() {
            self.files_due.get_or_insert_with(|| Instant::now() + INTERVAL);
        }
        if !queue.waiting.is_empty() || queue.dropped > 0 {
            return;
        }
        queue.is_asleep = true;
        let until_files = self.files_due.map(|due| due.saturating_duration_since(Instant::now()));
        match until_files.or((!self.held.is_empty() || self.dropped > 0).then_some(INTERVAL)) {
            Some(time) => drop(wake.wait_timeout(queue, time)),
            None => drop(wake.wait(queue)),
        }
        self.shared.queue().is_asleep = false;
    }
}
