//! The cell's side of what the host does for its git: the settings that lead git to the lender, and
//! the notes, requests and events that come of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use hotcell_lender::{Owner, Setting};
use hotcell_places::Places;
use hotcell_policy::{Access, GitRight, Policy};
use hotcell_protocol::message::lending::TICKET;
use hotcell_text::escaped;
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use tokio::io::DuplexStream;
use tokio::sync::{Notify, Semaphore};

use crate::Cell;

/// Petitions that are served at one time. Each may hold a program of the host's and some megabytes.
const MOST_AT_ONCE: usize = 8;
/// Of one refused push. The rest are asked for when it is tried again.
const MOST_REQUESTS: usize = 4;

pub struct Lending {
    /// Where work finds the hands' program.
    hands: PathBuf,
    /// Only commands that may write get it.
    ticket: String,
    /// The files of git's configuration that the cell has from us.
    published: Mutex<Vec<(String, Vec<u8>)>>,
    turns: Semaphore,
    /// Ends the petitions that are being served.
    revoked: Notify,
}

impl Lending {
    /// Adds to the variables of the cell what its git needs.
    pub fn new(
        places: &Places,
        hands: PathBuf,
        env: &mut BTreeMap<OsString, OsString>,
    ) -> Result<Self> {
        for (name, value) in hotcell_lender::overrides(places, &hands) {
            let count = env.get(std::ffi::OsStr::new("GIT_CONFIG_COUNT"));
            let count: usize = count.and_then(|it| it.to_str()?.parse().ok()).unwrap_or(0);
            env.insert(format!("GIT_CONFIG_KEY_{count}").into(), name.into());
            env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), value.into());
            env.insert("GIT_CONFIG_COUNT".into(), (count + 1).to_string().into());
        }
        let (ticket, turns) = (hotcell_text::random::hex::<12>()?, Semaphore::new(MOST_AT_ONCE));
        Ok(Self { hands, ticket, published: Mutex::default(), turns, revoked: Notify::new() })
    }

    /// The variable of a command that may write.
    pub fn ticket(&self) -> (OsString, OsString) {
        (TICKET.into(), self.ticket.clone().into())
    }

    /// Ends what is under way, if `next` takes away a right that `before` gave.
    pub fn follow(&self, before: &Policy, next: &Policy) {
        if !before.git.rights.iter().all(|right| next.git.gives(right)) {
            self.revoked.notify_waiters();
        }
    }
}

impl Cell {
    /// Brings git's settings up to date with the policy and with the repository's remotes.
    pub(crate) fn renew_git_config(&self) {
        let files = hotcell_lender::cell_config(&self.setting(), &self.lending.hands);
        let mut published = self.lending.published.lock().unwrap_or_else(PoisonError::into_inner);
        let changed =
            files.iter().filter(|file| match published.iter().find(|it| it.0 == file.0) {
                Some(known) => known != *file,
                None => !file.1.is_empty(),
            });
        match self.walls.publish(changed.cloned().collect()) {
            Ok(()) => *published = files,
            Err(cause) => {
                self.notes.add([format!("The cell's git lacks some settings: {cause:#}.")])
            }
        }
    }

    /// Serves one petition of the cell's git.
    pub(crate) async fn lend(self: Arc<Self>, stream: DuplexStream) {
        let _turn = self.lending.turns.acquire().await;
        tokio::select! {
            () = self.lending.revoked.notified() => {}
            () = hotcell_lender::serve(stream, &*self) => {}
        }
    }

    /// The note for a command whose git could not reach a remote by itself.
    pub(crate) fn explain_git(&self, line: &str, output: &[u8]) -> Option<String> {
        let (why, needs) = hotcell_lender::needs_of_failure(line, output, || self.setting())?;
        Some(self.note_on_git(&escaped(&why), &needs))
    }

    fn note_on_git(&self, why: &str, needs: &[GitRight]) -> String {
        let mut note = format!("Git: {why}.");
        for right in needs.iter().take(MOST_REQUESTS) {
            let in_policy = match right.key() {
                (key, Some(entry)) => format!("list \"{}\" under `git.{key}`", escaped(&entry)),
                (key, None) => format!("set `git.{key} = true`"),
            };
            let offer = self.grants().offer(self, Access::Git(right.clone()), &in_policy);
            note += " ";
            note += offer.as_deref().unwrap_or("The operator's ceiling forbids that.");
        }
        if needs.contains(&GitRight::Sign) {
            note += " With `git.sign = false`, the cell's commits and tags are made unsigned.";
        }
        note
    }
}

impl Owner for Cell {
    fn setting(&self) -> Setting<'_> {
        let logs = hotcell_guard::history_logs(&self.places);
        Setting { places: &self.places, policy: self.policy(), logs }
    }

    fn ticket(&self) -> &str {
        &self.lending.ticket
    }

    fn roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        crate::secrets::roots(&self.places, &self.policy())
    }

    fn refused(&self, why: &str, needs: &[GitRight]) {
        self.relay.record_refusal("git", why);
        self.notes.add([self.note_on_git(why, needs)]);
    }

    fn done(&self, fields: Value) {
        self.recorder().event("git", fields);
    }
}
