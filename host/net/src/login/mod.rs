//! Keeps the tokens of a person's subscription login fresh, for the broker to lend.
//!
//! The agent's file on the host stays the only store. The host's own client and other cells renew
//! the same login, and a refresh token works once. So each request reads the file, and a renewal
//! takes the `locks` that the client takes, reads the file again, asks the `endpoint`, and has
//! `file` write the successors back. `format` knows each agent's fields.

mod endpoint;
mod file;
mod format;
mod locks;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use hotcell_policy::{Login, LoginKind, Policy};
use hotcell_text::escaped_path;
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;
use tokio::time::sleep;

use self::endpoint::{Endpoint, Grant};
use self::file::Replacement;
use self::format::Stored;
use self::locks::Locks;
use crate::broker::SecretForms;

/// A token is renewed this long before it expires. The clients start 5 minutes before, so one that
/// runs on the host goes first.
const MARGIN: Duration = Duration::from_secs(60);
/// How often a server's refusal of a token that has not expired leads to a renewal.
const BETWEEN_FORCED: Duration = Duration::from_secs(300);
/// How long a failed renewal stands for the next.
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// How long a client that is writing the file, or is about to, gets for that.
const WRITING: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
/// How many of the latest tokens are scrubbed from replies. A login has up to three at a time.
const MOST_REMEMBERED: usize = 24;

/// Is told each spelling of each token, before that token is used.
pub type Hide = dyn Fn(&[u8]) + Send + Sync;

/// Why there is no token to lend. The text is a clause, and holds no token.
#[derive(Debug, Clone)]
pub enum Failure {
    /// The person must log in again.
    Ended(String),
    /// A later try may work.
    Passing(String),
}

/// One cell's source of a login's access token. It has no `Debug`, so that no log can show one.
pub struct Tokens {
    login: Login,
    endpoint: Endpoint,
    hide: Box<Hide>,
    seen: Mutex<(VecDeque<String>, SecretForms)>,
    /// Held from the reading of the file to the end of a renewal.
    renewals: tokio::sync::Mutex<Renewals>,
    /// Whether the cell has ended. No token is spent after that, since the process may exit.
    is_over: watch::Sender<bool>,
}

/// What earlier renewals leave to the next.
#[derive(Default)]
struct Renewals {
    /// Successors that could not be written yet, and the file that had the spent token.
    unsaved: Option<(Grant, PathBuf)>,
    /// The refresh token that last failed, when, and why.
    failed: Option<(String, Instant, Failure)>,
    /// When a token was last renewed before its time.
    forced: Option<Instant>,
}

impl Tokens {
    /// Sends nothing yet. The token endpoint is dialled as `policy` says, and verified against
    /// `roots`.
    pub fn open(
        login: Login,
        policy: Arc<Policy>,
        roots: Vec<CertificateDer<'static>>,
        hide: Box<Hide>,
    ) -> Result<Self> {
        let endpoint = Endpoint::new(login.token_url.clone(), policy, roots)?;
        let (seen, renewals, is_over) = Default::default();
        Ok(Self { login, endpoint, hide, seen, renewals, is_over })
    }

    /// Where the login is.
    pub fn login(&self) -> &Login {
        &self.login
    }

    /// Whose login it is.
    pub fn kind(&self) -> LoginKind {
        self.login.kind
    }

    /// What the cell has in place of the access token. It is the same in every cell, because those
    /// of a workspace share the home in which an agent keeps it.
    pub fn placeholder(&self) -> String {
        format!("hotcell-placeholder-{}-login", self.kind().name())
    }

    /// Gives the variables by which the agent in the cell takes itself for logged in.
    pub fn variables(&self) -> Result<Vec<(&'static str, String)>> {
        Ok(self.read()?.variables(&self.placeholder()))
    }

    /// Gives the spellings of the tokens that the login has had.
    pub fn forms(&self) -> SecretForms {
        self.seen().1.clone()
    }

    /// Gives an access token, which is renewed first if it is due or is the one that a server has
    /// `refused`.
    pub async fn access(self: &Arc<Self>, refused: Option<&str>) -> Result<String, Failure> {
        // The cell may drop its request, but a renewal must go on until its result is saved.
        let (tokens, refused) = (self.clone(), refused.map(str::to_owned));
        let task = tokio::spawn(async move { tokens.obtain(refused.as_deref()).await });
        task.await.unwrap_or_else(|_| Err(Failure::Passing("the renewal was cut short".into())))
    }

    /// Lends no more, waits for a token that is being spent, and returns a note if its successor is
    /// lost.
    pub async fn settle(&self) -> Option<String> {
        self.is_over.send_replace(true);
        let mut renewals = self.renewals.lock().await;
        let (Failure::Ended(why) | Failure::Passing(why)) =
            self.save(&mut renewals, None).await.err()?;
        Some(format!("{why}. You may have to log in with `{}` again.", self.kind().name()))
    }

    async fn obtain(&self, refused: Option<&str>) -> Result<String, Failure> {
        let mut renewals = self.renewals.lock().await;
        self.check_not_over()?;
        self.save(&mut renewals, None).await?;
        let refused =
            refused.filter(|_| renewals.forced.is_none_or(|at| at.elapsed() > BETWEEN_FORCED));
        let is_good = |it: &Stored| !it.expires_within(MARGIN) && refused != Some(it.access());
        let stored = self.read_patiently().await?;
        if is_good(&stored) {
            return Ok(stored.access().to_owned());
        }
        match self.renew(&mut renewals, &stored, is_good).await {
            Ok(token) => {
                if refused.is_some() {
                    renewals.forced = Some(Instant::now());
                }
                Ok(token)
            }
            Err(_) if refused.is_none() && !stored.expires_within(Duration::ZERO) => {
                Ok(stored.access().to_owned())
            }
            Err(failure) => Err(failure),
        }
    }

    async fn renew(
        &self,
        renewals: &mut Renewals,
        known: &Stored,
        is_good: impl Fn(&Stored) -> bool,
    ) -> Result<String, Failure> {
        if let Some((token, at, failure)) = &renewals.failed
            && Some(&**token) == known.refresh()
            && (matches!(failure, Failure::Ended(_)) || at.elapsed() < AFTER_FAILURE)
        {
            return Err(failure.clone());
        }
        let mut is_over = self.is_over.subscribe();
        let locks = tokio::select! {
            locks = Locks::for_renewal(&self.login) => locks.map_err(|why| self.cannot_renew(why))?,
            _ = is_over.wait_for(|is_over| *is_over) => return Err(over()),
        };
        let stored = self.read_patiently().await?;
        if is_good(&stored) {
            return Ok(stored.access().to_owned());
        }
        let spent = stored.refresh().ok_or_else(|| self.ended("it has no refresh token"))?;
        let path = self.login.file_now().map_err(|why| self.cannot_renew(why))?;
        let room = Replacement::prepare(&path).map_err(|cause| {
            self.cannot_renew(format!("{} cannot be replaced ({cause})", escaped_path(&path)))
        })?;
        self.check_not_over()?;
        let failure = match locks.while_held(self.endpoint.ask(&stored, spent)).await {
            Ok(grant) => {
                self.remember(grant.tokens());
                renewals.unsaved = Some((grant, path));
                locks.while_held(self.save(renewals, Some(room))).await?;
                return Ok(self.read_patiently().await?.access().to_owned());
            }
            Err(Failure::Passing(why)) => self.cannot_renew(why),
            Err(Failure::Ended(why)) => match self.await_successor(spent).await {
                Some(token) => return Ok(token),
                None => self.ended(&why),
            },
        };
        renewals.failed = Some((spent.to_owned(), Instant::now(), failure.clone()));
        Err(failure)
    }

    /// Codex holds no lock while it asks the endpoint, so it may have spent the token a moment ago.
    async fn await_successor(&self, spent: &str) -> Option<String> {
        let start = Instant::now();
        while start.elapsed() < WRITING {
            match self.read() {
                Ok(stored) if stored.refresh() != Some(spent) => {
                    return Some(stored.access().to_owned());
                }
                _ => sleep(POLL).await,
            }
        }
        None
    }

    /// Successors that cannot be written are kept for the next try.
    async fn save(
        &self,
        renewals: &mut Renewals,
        room: Option<Replacement>,
    ) -> Result<(), Failure> {
        let Some((grant, path)) = &renewals.unsaved else { return Ok(()) };
        self.write(grant, path, room).await.map_err(|cause| {
            let name = escaped_path(path);
            Failure::Passing(format!("The renewed login cannot be saved in {name} ({cause:#})"))
        })?;
        renewals.unsaved = None;
        Ok(())
    }

    async fn write(&self, grant: &Grant, path: &Path, room: Option<Replacement>) -> Result<()> {
        let _locks = Locks::for_writing(&self.login).await;
        let content = patiently(path, || self.login.content_of(path)).await?;
        // If the person has logged out or in meanwhile, that stands.
        let stored = content.map(|content| Stored::new(self.kind(), content));
        if let Some(stored) = stored.filter(|it| it.refresh() == Some(&grant.spent)) {
            let room = room.map_or_else(|| Replacement::prepare(path), Ok)?;
            room.write(path, &stored.renewed(grant))?;
        }
        Ok(())
    }

    async fn read_patiently(&self) -> Result<Stored, Failure> {
        let read = patiently(&self.login.file_as_named(), || self.read()).await;
        read.map_err(|why| self.ended(&format!("{why:#}")))
    }

    fn check_not_over(&self) -> Result<(), Failure> {
        if *self.is_over.borrow() { Err(over()) } else { Ok(()) }
    }

    fn read(&self) -> Result<Stored> {
        let stored = Stored::new(self.kind(), self.login.read()?);
        self.remember(stored.tokens());
        Ok(stored)
    }

    fn remember<'a>(&self, tokens: impl Iterator<Item = &'a str>) {
        let (known, forms) = &mut *self.seen();
        for token in tokens {
            if let Some(at) = known.iter().position(|it| it == token) {
                // A token that stays in use must not be the next to be forgotten.
                let token = known.remove(at);
                known.extend(token);
                continue;
            }
            SecretForms::of([token.as_bytes()]).iter().for_each(&self.hide);
            known.push_back(token.to_owned());
            known.drain(..known.len().saturating_sub(MOST_REMEMBERED));
            *forms = SecretForms::of(known.iter().map(String::as_bytes));
        }
    }

    fn seen(&self) -> MutexGuard<'_, (VecDeque<String>, SecretForms)> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ended(&self, why: &str) -> Failure {
        let program = self.kind().name();
        Failure::Ended(format!(
            "the login has ended, because {why}. Log in with `{program}` outside the cell; the \
             cell then has the new login"
        ))
    }

    fn cannot_renew(&self, why: impl std::fmt::Display) -> Failure {
        Failure::Passing(format!("the login cannot be renewed: {why:#}"))
    }
}

fn over() -> Failure {
    Failure::Passing("the cell has ended".into())
}

/// Older clients write `file` in place, so it may be empty for a moment.
async fn patiently<T>(file: &Path, read: impl Fn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match read() {
            Err(_) if start.elapsed() < WRITING && file.exists() => {}
            outcome => return outcome,
        }
        sleep(POLL).await;
    }
}
