//! What was refused or failed, as notes for the next result and as requests for a person.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hotcell_net::broker::SecretForms;
use hotcell_net::{denied_by, mentions};
use hotcell_policy::{Destination, Verdict};

use super::brokered::OnException;
use super::{OnRefusal, Relay, destination};

/// For one result. Refusals beyond these are counted.
const MOST_NOTES: usize = 16;
/// How long a refused name waits for its command's output, which may tell its port.
const SETTLING: Duration = Duration::from_millis(500);
/// Command lines that are kept to find ports in, and how much of each.
const MOST_LINES: usize = 4;
const LONGEST_LINE: usize = 4096;

#[derive(Default)]
pub struct Refusals {
    on_refusal: Option<Arc<OnRefusal>>,
    pub on_exception: Option<Arc<OnException>>,
    /// The values that work has, and people must not be shown.
    pub exposed: SecretForms,
    /// Refused names whose port is not known yet.
    unsettled: Vec<String>,
    /// Whether a timer for them runs.
    settling: bool,
    /// The newest is first.
    lines: VecDeque<String>,
    /// Refused names with the line of the program that looked each up. The newest is first.
    askers: VecDeque<(String, String)>,
    /// Each with its subject.
    notes: Vec<(String, String)>,
    left_out: usize,
    /// The host's ports of which the cell was told whether they have a server.
    pub disclosed: BTreeSet<u16>,
    /// Allowed addresses that the cell cannot be given.
    pub unusable: BTreeSet<IpAddr>,
}

impl Refusals {
    pub fn add_asker(&mut self, name: &str, line: &str) {
        let name = cut(name).trim_end_matches('.').to_ascii_lowercase();
        self.askers.truncate(MOST_NOTES);
        self.askers.push_front((name, cut(line).to_owned()));
    }

    fn asker_of(&self, name: &str) -> &str {
        self.askers.iter().find(|(known, _)| known == name).map_or("", |(_, line)| line)
    }

    pub fn add(&mut self, subject: String, sentence: String) {
        if self.notes.iter().any(|(known, _)| *known == subject) {
            return;
        }
        if self.notes.len() < MOST_NOTES {
            self.notes.push((subject, sentence));
        } else {
            self.left_out += 1;
        }
    }
}

impl Relay {
    /// Has `ask` make a request for each refused destination. One whose name holds a secret in any
    /// of the `exposed` forms gets none.
    pub fn on_refusal(&self, exposed: SecretForms, ask: Box<OnRefusal>) {
        let refusals = &mut self.state().refusals;
        (refusals.exposed, refusals.on_refusal) = (exposed, Some(ask.into()));
    }

    /// A slip of quoting can make a host's name of a token.
    pub(super) fn is_secret(&self, destination: &Destination) -> bool {
        self.state().refusals.exposed.scrub(&mut destination.to_string().into_bytes())
    }

    /// A command starts.
    pub(crate) fn begin(&self, line: &str) {
        let lines = &mut self.state().refusals.lines;
        lines.truncate(MOST_LINES - 1);
        lines.push_front(cut(line).to_owned());
    }

    pub(crate) fn take_notes(&self) -> Vec<String> {
        self.settle("");
        let refusals = &mut self.state().refusals;
        let mut notes: Vec<_> = refusals.notes.drain(..).map(|(_, sentence)| sentence).collect();
        if let more @ 1.. = std::mem::take(&mut refusals.left_out) {
            notes.push(format!(
                "{more} more lookups or connections were refused or failed. A result has at most \
                 {MOST_NOTES} notes on the network. `sandbox_request` lists the requests."
            ));
        }
        notes
    }

    pub(super) fn note(&self, sentence: String) {
        self.state().refusals.add(sentence.clone(), sentence);
    }

    /// An allowed connection came to nothing.
    pub(super) fn failed(&self, what: &str, why: &str) {
        self.journal.refusal(what, why);
        self.note(format!("A connection to {what} failed: {why}."));
    }

    pub(super) fn refuse_name(self: &Arc<Self>, name: String) {
        let mut state = self.state();
        let unsettled = &mut state.refusals.unsettled;
        if unsettled.contains(&name) {
            return;
        }
        unsettled.push(name);
        let waiting = unsettled.len();
        drop(state);
        if waiting > MOST_NOTES {
            self.settle("");
        } else if !std::mem::replace(&mut self.state().refusals.settling, true) {
            let this = self.clone();
            self.spawn(async move {
                tokio::time::sleep(SETTLING).await;
                this.state().refusals.settling = false;
                this.settle("");
            });
        }
    }

    /// Refuses the names that wait, at the ports that `text` or the last commands give them.
    pub(super) fn settle(&self, text: &str) {
        let mut state = self.state();
        let names = std::mem::take(&mut state.refusals.unsettled);
        if names.is_empty() {
            return;
        }
        let lines = state.refusals.lines.iter().map(String::as_str);
        let texts: Vec<_> = [text].into_iter().chain(lines).map(str::to_owned).collect();
        drop(state);
        for name in names {
            let newest = texts.iter().find(|text| text.to_ascii_lowercase().contains(&name));
            self.refuse(&name, newest.and_then(|text| port_in(text, &name)));
        }
    }

    /// The policy does not allow this. Without a port, it is taken for one of the web's.
    pub(super) fn refuse(&self, host: &str, port: Option<u16>) {
        let wanted = destination(host, port);
        let subject = wanted.to_string();
        let state = self.state();
        let verdict = state.policy.verdict(host, port.unwrap_or(443));
        let ask = state.refusals.on_refusal.clone();
        let newest = state.refusals.lines.front().map_or("", String::as_str);
        let line = format!("{}\n{newest}", state.refusals.asker_of(host));
        drop(state);
        let reason = match &verdict {
            // A grant came in between.
            Verdict::Allowed => return,
            Verdict::Denied(rule) => format!("it is {}", denied_by(rule)),
            Verdict::Unlisted => "the policy does not allow it".to_owned(),
        };
        self.journal.refusal(&subject, &reason);
        let mut sentence = if wanted.is_localhost() {
            format!(
                "The cell has a localhost of its own, so the host's server at {subject} is out of \
                 reach: {reason}."
            )
        } else {
            format!("The network destination {subject} was refused: {reason}.")
        };
        if self.is_secret(&wanted) {
            // A request would show the name to people, and could save it in a file.
            sentence += " Its name holds a secret, so no request was made.";
        } else if matches!(verdict, Verdict::Unlisted) {
            // Even with no room for the note: an agent in the cell is one command, for hours.
            let listing = || format!("A person can add \"{subject}\" to `network.allow`.");
            sentence = format!(
                "{sentence} {}",
                ask.and_then(|ask| ask(&wanted, &line)).unwrap_or_else(listing)
            );
        }
        self.state().refusals.add(subject, sentence);
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_LINE)]
}

fn port_in(text: &str, name: &str) -> Option<u16> {
    let stated = mentions(text).into_iter().find(|(host, _)| host == name);
    let by_ssh = ["ssh: Could not resolve hostname ", "git@"]
        .iter()
        .any(|before| text.contains(&format!("{before}{name}")));
    stated.map(|(_, port)| port).or(by_ssh.then_some(22))
}
