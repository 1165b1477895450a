//! Keeps exposed values out of what tools show.

use std::time::Duration;

use hotcell_net::broker::{SHORTEST_SECRET, Scrubber};
use hotcell_protocol::Channel;
use hotcell_protocol::message::Page;
use serde_json::{Map, Value};

use super::Secrets;
use crate::{Lease, Progress};

/// After this much silence, a few bytes that only might start a value are shown. They may end a prompt.
const PAUSE: Duration = Duration::from_millis(250);
/// What stands for the parts of a long line that a tool leaves out.
const CLIPPED: &str = "…";

/// A lease whose output is scrubbed before it is kept, so that no spool, offset or cut has a value.
pub struct Redacted {
    lease: Lease,
    /// For stdout and stderr, if there is anything to scrub.
    streams: Option<[Scrubber; 2]>,
    /// An end that waits for the output before it.
    waiting: Option<Progress>,
}

impl Redacted {
    pub fn new(lease: Lease, wanted: bool) -> Self {
        let forms =
            Some(&lease.cell().secrets().exposed).filter(|forms| wanted && !forms.is_empty());
        let streams = forms.map(|forms| [(); 2].map(|()| Scrubber::new(forms.clone())));
        Self { lease, streams, waiting: None }
    }

    pub async fn next(&mut self) -> Progress {
        let Some(streams) = &mut self.streams else { return self.lease.next().await };
        let is_slight =
            |stream: &Scrubber| stream.holding().is_some_and(|held| held < SHORTEST_SECRET);
        let progress = match (self.waiting.take(), streams.iter().position(is_slight)) {
            (Some(waiting), _) => waiting,
            (None, None) => self.lease.next().await,
            (None, Some(slight)) => match tokio::time::timeout(PAUSE, self.lease.next()).await {
                Ok(progress) => progress,
                Err(_) => return release(streams, slight),
            },
        };
        let due = match &progress {
            Progress::Output(channel, bytes) => {
                let stream = &mut streams[usize::from(*channel == Channel::Stderr)];
                return Progress::Output(*channel, stream.feed(bytes));
            }
            Progress::Exited(exit) if exit.left_running => streams.iter().position(is_slight),
            Progress::Exited(_) | Progress::Ended(_) => {
                streams.iter().position(|stream| stream.holding().is_some())
            }
            _ => None,
        };
        let Some(due) = due else { return progress };
        self.waiting = Some(progress);
        release(streams, due)
    }
}

fn release(streams: &mut [Scrubber; 2], index: usize) -> Progress {
    Progress::Output([Channel::Stdout, Channel::Stderr][index], streams[index].release())
}

impl Secrets {
    /// Scrubs the pieces of a value that are left where a page starts or ends within a line.
    pub(crate) fn redact_page(&self, page: &mut Page, starts_within: bool) {
        self.exposed.scrub_piece(&mut page.content, starts_within, page.next_skip.is_some());
    }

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
