//! What decides which paths a checkpoint holds and an undo may write: the policy and the guard.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use hotcell_git::layout::Tops;
use hotcell_guard::{Activity, Changes, Follows, Guard};
use hotcell_places::Places;
use hotcell_policy::{Exposed, Policy};

use super::locked;

/// The policy and the guard that one checkpoint or undo goes by.
pub struct Settings {
    pub policy: Arc<Policy>,
    pub guard: GuardHandle,
    /// The run that takes the checkpoint. A command on the host has none.
    pub run: Option<String>,
}

/// The guard that says which paths are private and protected.
pub enum GuardHandle {
    /// A cell's guard, which the cell keeps up to date.
    Shared(Arc<dyn SharedGuard>),
    /// One for a command on the host. It is started when it is needed, as it searches the workspace.
    Own(Box<(Places, Arc<Policy>, OnceLock<Mutex<Guard>>)>),
}

/// A guard that checkpoints only consult.
pub trait SharedGuard: Send + Sync {
    /// Calls `ask` exactly once, with the guard locked.
    fn lend(&self, ask: &mut dyn FnMut(&mut Guard));
    /// Calls `act` at most once, with the guard locked, and passes on the changes that it returns.
    fn act(&self, act: &mut dyn FnMut(&mut Guard) -> Result<Changes>) -> Result<()>;
}

impl dyn SharedGuard + '_ {
    pub(crate) fn ask<T>(&self, question: impl FnOnce(&mut Guard) -> T) -> T {
        let (mut question, mut answer) = (Some(question), None);
        self.lend(&mut |guard| answer = question.take().map(|ask| ask(guard)));
        answer.expect("a shared guard is lent once")
    }

    /// Has the guard look at the workspace, so that its verdicts are fresh.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.act(&mut |guard| guard.refresh(Activity::Working))
    }

    pub(crate) fn decide(
        &self,
        question: impl Fn(&mut Guard) -> Result<(bool, Changes)>,
    ) -> Result<bool> {
        let mut answer = false;
        self.act(&mut |guard| {
            let changes;
            (answer, changes) = question(guard)?;
            Ok(changes)
        })?;
        Ok(answer)
    }
}

impl SharedGuard for Mutex<Guard> {
    fn lend(&self, ask: &mut dyn FnMut(&mut Guard)) {
        ask(&mut locked(self));
    }

    fn act(&self, act: &mut dyn FnMut(&mut Guard) -> Result<Changes>) -> Result<()> {
        act(&mut locked(self)).map(drop)
    }
}

impl GuardHandle {
    pub fn is_started(&self) -> bool {
        match self {
            Self::Shared(_) => true,
            Self::Own(own) => own.2.get().is_some(),
        }
    }

    pub fn started(&self) -> Result<&dyn SharedGuard> {
        let (places, policy, guard) = match self {
            Self::Shared(guard) => return Ok(&**guard),
            Self::Own(own) => &**own,
        };
        if let Some(guard) = guard.get() {
            return Ok(guard);
        }
        let Tops { workspace, outer } = Tops::of(places);
        let expose = |host: PathBuf| Exposed::new(&host, &host, true);
        let exposed = Vec::from_iter(outer.into_iter().chain([workspace]).map(expose));
        let (started, _) = Guard::start(places, policy, &exposed, Follows::Nothing)?;
        Ok(guard.get_or_init(|| Mutex::new(started)))
    }
}
