//! Keeps exposed values out of what agents are shown.

use std::time::Duration;

use hotcell_net::broker::{SHORTEST_SECRET, Scrubber};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Page;
use serde_json::{Map, Value};

use super::Secrets;
use crate::Progress;
use crate::lease::Lease;

/// After this much silence, a few bytes that only might start a value are shown. They may end a prompt.
const PAUSE: Duration = Duration::from_millis(250);
/// What stands for the parts of a long line that a tool leaves out.
const CLIPPED: &str = "…";

/// A command's output channels. Each is scrubbed by itself, since their pieces come in any order.
const CHANNELS: [Channel; 3] = [Channel::Stdout, Channel::Stderr, Channel::Terminal];

/// A lease whose output is scrubbed before it is kept or streamed, so that no spool, offset or
/// cut has a value.
pub struct Redacted {
    lease: Lease,
    /// One for each of [`CHANNELS`], if there is anything to scrub.
    scrubbers: Option<[Scrubber; 3]>,
    /// An end that waits for the output before it.
    waiting: Option<Progress>,
}

impl Redacted {
    pub fn new(lease: Lease, wanted: bool) -> Self {
        let forms =
            Some(&lease.cell().secrets().exposed).filter(|forms| wanted && !forms.is_empty());
        let scrubbers = forms.map(|forms| CHANNELS.map(|_| Scrubber::new(forms.clone())));
        Self { lease, scrubbers, waiting: None }
    }

    pub async fn next(&mut self) -> Progress {
        let Some(scrubbers) = &mut self.scrubbers else { return self.lease.next().await };
        let is_slight = |it: &Scrubber| it.holding().is_some_and(|held| held < SHORTEST_SECRET);
        let mut progress = match (self.waiting.take(), scrubbers.iter().position(is_slight)) {
            (Some(waiting), _) => waiting,
            (None, None) => self.lease.next().await,
            (None, Some(slight)) => match tokio::time::timeout(PAUSE, self.lease.next()).await {
                Ok(progress) => progress,
                Err(_) => return release(scrubbers, slight),
            },
        };
        let due = match &progress {
            Progress::Output(channel, bytes) => {
                let index = CHANNELS.iter().position(|it| it == channel).unwrap_or_default();
                return Progress::Output(*channel, scrubbers[index].feed(bytes));
            }
            Progress::Exited(exit) if exit.left_running => scrubbers.iter().position(is_slight),
            Progress::Exited(_) | Progress::Ended(_) => {
                scrubbers.iter().position(|it| it.holding().is_some())
            }
            _ => None,
        };
        let Some(due) = due else {
            self.lease.cell().secrets().redact_notes(&mut progress);
            return progress;
        };
        self.waiting = Some(progress);
        release(scrubbers, due)
    }
}

fn release(scrubbers: &mut [Scrubber; 3], index: usize) -> Progress {
    Progress::Output(CHANNELS[index], scrubbers[index].release())
}

impl Secrets {
    /// Scrubs the pieces of a value that are left where a page starts or ends within a line.
    pub(crate) fn redact_page(&self, page: &mut Page, starts_within: bool) {
        self.exposed.scrub_piece(&mut page.content, starts_within, page.next_skip.is_some());
    }

    /// Notes quote names that the command used, and a process chooses its own name.
    fn redact_notes(&self, progress: &mut Progress) {
        match progress {
            Progress::Exited(exit) => {
                let notes = exit.notes.iter_mut().chain(&mut exit.refusals);
                notes.for_each(|note| self.redact_text(note));
            }
            Progress::Ended(Ok(ending)) => {
                ending.residual.iter_mut().for_each(|it| self.redact_text(&mut it.name));
            }
            _ => {}
        }
    }

    /// Overwrites each exposed value in `bytes`, and says whether there was one.
    pub fn redact_bytes(&self, bytes: &mut [u8]) -> bool {
        self.exposed.scrub(bytes)
    }

    /// Overwrites each exposed value in `text`, and the pieces of one beside a cut.
    pub fn redact_text(&self, text: &mut String) {
        self.exposed.scrub_text(text);
        if self.exposed.is_empty() || !text.contains(CLIPPED) {
            return;
        }
        let last = text.matches(CLIPPED).count();
        let pieces = text.split(CLIPPED).enumerate().map(|(index, piece)| {
            let mut bytes = piece.as_bytes().to_vec();
            self.exposed.scrub_piece(&mut bytes, index > 0, index < last);
            String::from_utf8_lossy(&bytes).into_owned()
        });
        *text = pieces.collect::<Vec<_>>().join(CLIPPED);
    }

    /// Redacts every key and every string of a tool's result.
    pub fn redact_fields(&self, fields: &mut Map<String, Value>) {
        if self.exposed.is_empty() {
            return;
        }
        for (mut key, mut value) in std::mem::take(fields) {
            self.redact_text(&mut key);
            self.redact_value(&mut value);
            fields.insert(key, value);
        }
    }

    fn redact_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_value(item)),
            Value::Object(fields) => self.redact_fields(fields),
            _ => {}
        }
    }
}
