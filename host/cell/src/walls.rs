//! Keeps the cell's shields current, and lets the guard rule on what its gates ask.

mod held_folders;
mod opening;
mod questions;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hotcell_backend::{Instance, Mounts, Renewal};
use hotcell_checkpoint::Errands;
use hotcell_guard::{Activity, Changes, Guard};
use hotcell_link::Link;
use hotcell_protocol::message::{Request, Shields};
use tokio::net::unix::pipe;
use tokio::sync::Notify;

pub use self::held_folders::{HeldFolders, Role};
use super::{CallError, Notes};

/// While work runs, the guard also looks this often for what raises no event.
const ROUND: Duration = Duration::from_secs(1);

/// In a flood of events the guard rests this long between two looks, or it would take a core.
const GATHERING: Duration = Duration::from_millis(2);

/// The guard and the mounts of one cell, behind one lock. Every call passes here before it is sent,
/// so the hands get each shield ahead of the work that it must stop.
pub struct Walls {
    state: Mutex<State>,
    link: Arc<Link>,
    notes: Arc<Notes>,
    work_began: Notify,
}

struct State {
    guard: Guard,
    folders: HeldFolders,
    /// Why the cell was ended for a folder that left its path.
    lost_folder: Option<String>,
    mounts: Box<dyn Mounts>,
    refusals: questions::Refusals,
    /// It holds the walls in turn, so it is dropped when the cell is over.
    errands: Option<Errands>,
    /// Why the guard ended the cell.
    failure: Option<String>,
    /// Whether a caller has been given `failure`.
    failure_told: bool,
    /// Calls that could be writing.
    working: usize,
    /// It is dropped after the guard, so that the slow last close of the watcher falls to it.
    instance: Option<Box<dyn Instance>>,
}

/// Stands for one call that could be writing.
pub struct Work(Arc<Walls>);

impl Walls {
    pub fn new(
        guard: Guard,
        folders: HeldFolders,
        mounts: Box<dyn Mounts>,
        link: Arc<Link>,
        notes: Arc<Notes>,
    ) -> Arc<Self> {
        guard.watcher().into_iter().for_each(|watcher| folders.wake(watcher));
        let walls = Arc::new(Self {
            state: Mutex::new(State {
                guard,
                folders,
                lost_folder: None,
                mounts,
                refusals: Default::default(),
                errands: None,
                failure: None,
                failure_told: false,
                working: 0,
                instance: None,
            }),
            link,
            notes,
            work_began: Notify::new(),
        });
        walls.link.refer_to(Arc::<Self>::downgrade(&walls));
        walls
    }

    /// Brings the shields up to date, ahead of any request that is sent afterwards.
    pub fn settle(&self) {
        self.refresh(&mut self.state(), Activity::Settling);
    }

    /// As [`Self::settle`], but where that is not enough it ends the cell. What can wait does,
    /// since it is too late to launch another cell for this call.
    pub fn before_call(&self) {
        let mut state = self.state();
        self.refresh(&mut state, Activity::Settling);
        self.end_if_outdated(&state, false);
    }

    /// Ends a cell that could not serve a call, while there is time to launch another for it. Masks
    /// that are live need no look here, because the call itself renews them.
    pub fn end_if_unfit(&self, live_masks: bool) {
        let mut state = self.state();
        if self.folders_in_place(&mut state, &Role::ALL) && !live_masks {
            self.look(&mut state, Activity::Settling);
            self.end_if_outdated(&state, !self.link.is_busy());
        }
    }

    fn end_if_outdated(&self, state: &State, is_idle: bool) {
        state.mounts.outdated(is_idle).into_iter().for_each(|why| self.link.lose(why));
    }

    pub fn begin_work(self: &Arc<Self>) -> Work {
        self.before_call();
        self.state().working += 1;
        self.work_began.notify_one();
        Work(self.clone())
    }

    pub fn hold_state_folders(&self, folders: [PathBuf; 2]) {
        folders.iter().for_each(|folder| self.state().folders.add(folder, Role::State));
    }

    /// Why the cell was ended, if that was for a folder that left its path.
    pub fn lost_folder(&self) -> Option<String> {
        self.state().lost_folder.clone()
    }

    /// What became of the workspace or of the cell's state, if that is not in its place now.
    pub fn displaced(&self) -> Option<String> {
        self.state().folders.lost(&[Role::Workspace, Role::State])
    }

    /// Why the guard ended the cell, if it did. The caller is to tell it.
    pub fn failure(&self) -> Option<String> {
        let mut state = self.state();
        state.failure_told = state.failure.is_some();
        state.failure.clone()
    }

    /// The guard's failure, if no caller has had it yet. There may have been no call left to fail
    /// with it.
    pub fn untold_failure(&self) -> Option<String> {
        let is_told = self.state().failure_told;
        self.failure().filter(|_| !is_told)
    }

    pub fn consult<T>(&self, ask: impl FnOnce(&mut Guard) -> T) -> T {
        ask(&mut self.state().guard)
    }

    /// Has the guard `act` for a cell that works on copies. After an error the cell has been ended.
    pub fn act<T>(
        &self,
        act: impl FnOnce(&mut Guard) -> anyhow::Result<(T, Changes)>,
    ) -> anyhow::Result<T> {
        let (mut state, mut outcome) = (self.state(), None);
        if self.folders_in_place(&mut state, &[Role::Workspace, Role::Mount]) {
            let changes = act(&mut state.guard).map(|(done, changes)| {
                outcome = Some(done);
                changes
            });
            self.pass_on(&mut state, changes);
        }
        outcome.ok_or_else(|| anyhow::anyhow!("the guard has ended the cell"))
    }

    /// The paths in `top` whose proposal has come or gone by another's hand since the last call.
    pub fn take_answered(&self, top: &Path) -> Vec<PathBuf> {
        self.state().guard.take_answered(top)
    }

    /// For paths that a remote cell's copy has only now. A folder comes before what is in it.
    pub fn raise_again(&self, paths: &[PathBuf]) {
        let raise: Vec<_> =
            self.consult(|guard| paths.iter().flat_map(|path| guard.shields_on(path)).collect());
        let renewal = self.state().mounts.renew(Shields { raise, ..Shields::default() });
        if let Ok(Renewal::Send(shields)) = renewal {
            self.send(*shields);
        }
    }

    /// Puts files where the cell can read them, ahead of any request that is sent afterwards.
    pub fn publish(&self, publish: Vec<(String, Vec<u8>)>) -> anyhow::Result<()> {
        if !publish.is_empty() {
            let renewal = self.state().mounts.renew(Shields { publish, ..Shields::default() })?;
            if let Renewal::Send(shields) = renewal {
                self.send(*shields);
            }
        }
        Ok(())
    }

    pub fn explain_command(&self, cwd: &Path, output: &[u8], failed: bool) -> Vec<String> {
        let mut notes = self.state().guard.explain_command(cwd, output, failed);
        if failed {
            notes.extend(self.explain_failure(output));
        }
        notes
    }

    /// Notes on what a program that failed, or did not start, may have missed in the cell.
    pub fn explain_failure(&self, output: &[u8]) -> Vec<String> {
        self.state().mounts.explain_failure(output)
    }

    pub fn explain_path(&self, path: &Path, writing: bool) -> Option<String> {
        self.state().guard.explain_path(path, writing)
    }

    /// Follows the host's changes as they happen, so that running jobs meet them too.
    pub async fn watch(&self, watcher: Option<OwnedFd>) -> ! {
        let events = async {
            let (mut watcher, mut last) = (watcher, Instant::now());
            while let Some(fd) = watcher {
                watcher = when_readable(fd).await.ok();
                self.refresh(&mut self.state(), Activity::Working);
                match std::mem::replace(&mut last, Instant::now()).elapsed() < 4 * GATHERING {
                    true => tokio::time::sleep(GATHERING).await,
                    false => tokio::task::yield_now().await,
                }
            }
        };
        let rounds = async {
            loop {
                self.work_began.notified().await;
                while self.state().working > 0 {
                    tokio::time::sleep(ROUND).await;
                    let mut state = self.state();
                    if self.folders_in_place(&mut state, &Role::ALL) {
                        self.look(&mut state, Activity::Working);
                    }
                }
            }
        };
        tokio::join!(events, rounds).1
    }

    /// The last look, after the cell ended. Its overlays are free only if that is confirmed.
    pub fn close(&self, confirmed: bool, instance: Box<dyn Instance>) {
        let mut state = self.state();
        (state.instance, state.errands) = (Some(instance), None);
        // What has taken the path of one of its folders is no work of this cell's.
        if state.folders.lost(&[Role::Workspace]).is_none() {
            let mut trees = state.guard.trees().to_vec();
            if trees.extract_if(.., |tree| state.folders.has_lost(&tree.host)).count() > 0 {
                state.guard.set_trees(trees);
            }
            if state.working > 0 {
                self.look(&mut state, Activity::Settling);
            }
            let changes = state.guard.close();
            self.pass_on(&mut state, changes);
        }
        if confirmed {
            state.mounts.release();
        }
    }

    /// `moment` holds if work is running.
    fn refresh(&self, state: &mut State, moment: Activity) {
        if self.folders_in_place(state, &[Role::Workspace, Role::Mount]) {
            self.look(state, moment);
        }
    }

    /// False if the cell was ended for a folder that left its path, now or before.
    fn folders_in_place(&self, state: &mut State, roles: &[Role]) -> bool {
        if state.lost_folder.is_none() {
            state.lost_folder = state.folders.lost(roles);
        }
        state.lost_folder.iter().for_each(|why| self.link.lose(why.clone()));
        state.lost_folder.is_none()
    }

    fn look(&self, state: &mut State, moment: Activity) {
        let changes = state.guard.refresh(if state.working > 0 { moment } else { Activity::Idle });
        self.pass_on(state, changes);
    }

    fn pass_on(&self, state: &mut State, changes: anyhow::Result<Changes>) {
        let renewal = changes.and_then(|changes| {
            self.notes.add(changes.notes);
            state.mounts.renew(changes.shields)
        });

        match renewal {
            Ok(Renewal::Current) => {}
            Ok(Renewal::Send(shields)) => self.send(*shields),
            Err(cause) => {
                let why = format!("private or protected paths could not be kept so: {cause:#}");
                state.failure.get_or_insert_with(|| why.clone());
                self.link.lose(why);
            }
        }
    }

    /// If this fails, the hands refuse every later request, so nobody need wait for it.
    fn send(&self, shields: Shields) {
        let (link, notes) = (self.link.clone(), self.notes.clone());
        match self.link.open(&Request::Shield(shields), None) {
            Ok(call) => drop(tokio::spawn(async move {
                if let Err(CallError::Fault(fault)) = call.answer().await {
                    let why = format!("a wall could not be renewed: {fault}");
                    notes.add([why.clone()]);
                    link.lose(why);
                }
            })),
            Err(cause) => self.link.lose(format!("a wall could not be renewed: {cause}")),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits for `fd`. At any other time its events do not wake this thread.
async fn when_readable(fd: OwnedFd) -> std::io::Result<OwnedFd> {
    let receiver = pipe::Receiver::from_owned_fd_unchecked(fd)?;
    receiver.readable().await?;
    receiver.into_nonblocking_fd()
}

impl Drop for Work {
    fn drop(&mut self) {
        // Once the link is lost, work counts as running until `close`. This
        // also keeps a refresh that loses the link from locking the state twice.
        if self.0.link.why_lost().is_none() {
            // Even if the lease looked when its command exited: what that left running may have
            // written since, and its claims end once the count has fallen.
            let mut state = self.0.state();
            self.0.refresh(&mut state, Activity::Settling);
            // The guard has not looked then, so the last look must take this work into account.
            if state.lost_folder.is_none() {
                state.working -= 1;
            }
        }
    }
}
