//! Access on a person's word: what was asked, what was answered, and what is in force.
//!
//! [`Grants`] holds all that, and outlasts a relaunch. Work and tools can only add requests to it.
//! The supervisor makes the changes, and only for the control socket or an editor's dialog.

mod claim;
mod difference;
mod downloads;
mod given;
mod live;
mod notify;
mod proposals;
mod requests;
mod shown;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::{Context, Result, ensure};
use hotcell_policy::Access;
use hotcell_text::escaped;
use serde_json::json;
use tokio::sync::Notify;

pub use self::claim::{Asker, Claim, Want};
pub use self::difference::Difference;
pub use self::downloads::{DownloadStatus, NamedHost};
pub use self::given::{Grant, Terms};
use self::requests::{LONGEST_REASON, MOST_PENDING, Request, Requests};
pub use self::shown::{EndedJob, GrantStatus, RequestStatus, State, Subject};
use super::Cell;

/// The requests of one cell and its successors, and the [`Terms`] that they run under.
#[derive(Default)]
pub struct Grants {
    book: Mutex<Book>,
    answered: Notify,
}

#[derive(Default)]
struct Book {
    requests: Requests,
    /// None until a cell has started.
    terms: Option<Terms>,
    revision: u64,
    cell: Weak<Cell>,
    unconfirmed: bool,
    proposals: proposals::Remembered,
}

impl Grants {
    /// The agent's request. One for what the cell has already is approved at once.
    pub fn ask(&self, cell: &Cell, want: Want, reason: String) -> Result<RequestStatus> {
        ensure!(
            reason.chars().count() <= LONGEST_REASON,
            "`reason` has at most {LONGEST_REASON} characters"
        );
        self.book().requests.count_ask()?;
        let claim = Claim::check(cell, want.clone(), Asker::Agent).inspect_err(|error| {
            let fields = json!({ "asked": want.text(), "refused": format!("{error:#}") });
            cell.recorder().event("request", fields);
        })?;
        let is_given = cell.has(&claim.access);
        let mut book = self.book();
        let requests = &mut book.requests;
        requests.settle(State::Stale, |it| {
            it.state == State::Pending && it.claim.access == claim.access && !it.claim.is_fresh()
        });
        self.answered.notify_waiters();
        let request = match requests.standing_for(&claim.access).filter(|_| !is_given) {
            Some(known) if known.explicit || known.state == State::Denied => {
                return Ok(known.status());
            }
            Some(tried) => {
                (tried.explicit, tried.reason) = (true, reason);
                tried.status()
            }
            None => requests.add(claim, reason, true)?.status(),
        };
        if is_given {
            requests.settle(State::Approved, |it| it.id == request.id);
            return Ok(RequestStatus { state: State::Approved, ..request });
        }
        cell.recorder().event("request", json!(request));
        if cell.policy().grants.notify && requests.may_notify() {
            notify::request(cell, &request);
        }
        Ok(request)
    }

    /// Makes the one request for an access that a program was refused, and returns the sentence for
    /// the note. `in_policy` says how a policy gives it. None if no person could grant it.
    pub(crate) fn offer(&self, cell: &Cell, access: Access, in_policy: &str) -> Option<String> {
        let requests = &mut self.book().requests;
        let request = match requests.standing_for(&access) {
            Some(known) => known.status(),
            None => {
                cell.policy().with_access(cell.places(), std::slice::from_ref(&access)).ok()?;
                let Ok(added) = requests.add(Claim::bare(access), String::new(), false) else {
                    return Some(format!(
                        "{MOST_PENDING} refused destinations already wait for a person, so ask \
                         for this one with `sandbox_request`, or {in_policy}."
                    ));
                };
                cell.recorder().event("request", json!(added.status()));
                added.status()
            }
        };
        Some(match request.state {
            State::Denied => "A person has denied it.".to_owned(),
            _ => format!(
                "A person can allow it while this cell runs with `hotcell approve {}`, or \
                 {in_policy} in the policy.",
                request.id
            ),
        })
    }

    /// The request with this id, which is an error if there is none.
    pub fn request(&self, id: &str) -> Result<RequestStatus> {
        self.book().requests.get(id).map(Request::status).with_context(|| unknown(id))
    }

    /// All requests that are remembered, the oldest first.
    pub fn requests(&self) -> Vec<RequestStatus> {
        self.book().requests.iter().map(Request::status).collect()
    }

    /// Waits until the request is no longer pending.
    pub async fn answer(&self, id: &str) -> Result<RequestStatus> {
        loop {
            let answered = self.answered.notified();
            match self.request(id)? {
                request if request.state == State::Pending => answered.await,
                request => return Ok(request),
            }
        }
    }

    /// What a pending request asks for. Any other has had its answer, and that is an error.
    pub fn pending(&self, id: &str) -> Result<Claim> {
        let book = self.book();
        let request = book.requests.get(id).with_context(|| unknown(id))?;
        ensure!(
            request.state == State::Pending,
            "the request {id} is {} already\n\
             `hotcell grant` gives an access unasked, and `hotcell revoke` takes one back.",
            request.state.name()
        );
        Ok(request.claim.clone())
    }

    /// Gives the request its answer, and wakes whoever waits for that.
    pub fn close(&self, id: &str, state: State) {
        self.book().requests.settle(state, |request| request.id == id);
        self.answered.notify_waiters();
    }

    /// Answers the requests that `cell` now meets, denied ones too, and voids the approvals
    /// that it no longer does.
    pub fn reconcile(&self, cell: &Cell, ended_jobs: &[EndedJob]) {
        let requests = &mut self.book().requests;
        let is_open = |it: &Request| matches!(it.state, State::Pending | State::Denied);
        for met in requests.settle(State::Approved, |it| is_open(it) && cell.has(&it.claim.access))
        {
            met.ended_jobs = ended_jobs.to_vec();
        }
        requests
            .settle(State::Stale, |it| it.state == State::Approved && !cell.has(&it.claim.access));
        self.answered.notify_waiters();
    }

    /// The grants in force, saved ones included.
    pub fn list(&self) -> Vec<GrantStatus> {
        let grants = self.terms().map(|terms| terms.grants).unwrap_or_default();
        grants.iter().map(|grant| self.status_of(grant)).collect()
    }

    /// How `grant` is reported, with the address of a published port.
    pub fn status_of(&self, grant: &Grant) -> GrantStatus {
        let status = grant.status();
        GrantStatus { url: self.url(&status.subject), ..status }
    }

    /// Where the host reaches a published port.
    pub fn url(&self, subject: &Subject) -> Option<String> {
        let (port, cell) = (subject.publish?, self.book().cell.upgrade()?);
        cell.relay().published().into_iter().find(|it| it.port == port).map(|it| it.url)
    }

    /// A copy of the terms in force. There are none until a cell has started.
    pub fn terms(&self) -> Option<Terms> {
        self.book().terms.clone()
    }

    /// Records that the cell follows `terms`.
    pub fn set_terms(&self, terms: Terms) {
        self.book().terms = Some(terms);
    }

    /// The number of the policy in force. It starts at 1, and each change raises it.
    pub fn revision(&self) -> u64 {
        self.book().revision + 1
    }

    /// Counts one change of the policy in force.
    pub fn raise_revision(&self) {
        self.book().revision += 1;
    }

    /// Whether some process may have outlived an access that was taken back.
    pub fn is_unconfirmed(&self) -> bool {
        self.book().unconfirmed
    }

    /// Records that the end of a cell was not confirmed when an access was taken back.
    pub fn set_unconfirmed(&self) {
        self.book().unconfirmed = true;
    }

    /// Takes on a cell that has just started under `terms`, so that its refused connections become
    /// requests.
    pub fn attend(&self, cell: &Arc<Cell>, terms: Terms) {
        let earlier = self.book().terms.replace(terms).and_then(|terms| terms.policy().ok());
        // The files were edited before a lost cell started afresh, or a grant has lapsed.
        if earlier.is_some_and(|policy| policy.digest() != cell.policy().digest()) {
            self.raise_revision();
            self.reconcile(cell, &[]);
        }
        self.follow_proposals(cell);
        let weak = Arc::downgrade(cell);
        self.book().cell = weak.clone();
        let ruled = weak.clone();
        cell.relay().on_exception(Box::new(move |exception| {
            let (cell, in_policy) = (ruled.upgrade()?, format!("add it to `{}`", exception.scope));
            cell.grants().offer(&cell, Access::Http(exception.clone()), &in_policy)
        }));
        cell.relay().on_refusal(
            cell.secrets().exposed(),
            Box::new(move |destination, line| {
                let cell = weak.upgrade()?;
                cell.grants().refused(&cell, destination, line)
            }),
        );
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unknown(id: &str) -> String {
    let id: String = id.chars().take(64).collect();
    format!("the cell has no request {}", escaped(&id))
}

/// Tells one set of variables from another, without keeping their values.
pub(super) fn fingerprint(env: &impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(env)
}
