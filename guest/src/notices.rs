//! Tells each lease that has read the notice in a private file's place.
//!
//! A gate that sees all opens of its lease says so itself. For the other leases PID 1 has an
//! inotify watch on each notice, which costs no other read anything. An event names no process, so
//! the events are taken whenever a lease starts or ends, and belong to those that ran meanwhile.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use hotcell_fs::{Identity, Stat};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Cover, Notice, Remark, RemarkKind, Shields};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::gate::Desk;
use crate::lease::{Lease, LeaseTable};
use crate::sys;

/// A loop that reads a notice must not keep PID 1 busy.
const REST: Duration = Duration::from_millis(50);

pub struct Notices {
    leases: Rc<LeaseTable>,
    /// Whether some leases have a gate that does not see them read.
    needs_watches: bool,
    /// It is made for the first notice. There is none if the user has run out of instances.
    inotify: OnceCell<Option<Rc<AsyncFd<OwnedFd>>>>,
    /// By path, each with the number of its watch.
    standing: RefCell<HashMap<WirePath, (Identity, Option<i32>)>>,
    watches: RefCell<HashMap<i32, Watch>>,
}

struct Watch {
    path: WirePath,
    /// A gate has said that the next open is its own.
    is_announced: bool,
    /// The last open was a gate's, and so are the reads that follow.
    is_gates: bool,
}

impl Notices {
    pub fn new(leases: Rc<LeaseTable>, needs_watches: bool) -> Rc<Self> {
        let (inotify, standing, watches) = Default::default();
        Rc::new(Self { leases, needs_watches, inotify, standing, watches })
    }

    /// Takes note of `shields`, which stand by now. Returns whether the set of notices has changed.
    pub fn learn(self: &Rc<Self>, shields: &Shields, desk: Option<&Desk>) -> bool {
        self.attribute_reads();
        let mut has_changed = false;
        for path in &shields.lift {
            has_changed |= self.forget(path);
        }
        for shield in &shields.raise {
            if let Cover::Notice(notice) = &shield.cover
                && let Some((file, identity)) = find(shield.path.as_path(), notice, desk)
                && self.standing.borrow().get(&shield.path).is_none_or(|it| it.0 != identity)
            {
                self.forget(&shield.path);
                let watch = self.watch(&shield.path, &file);
                self.standing.borrow_mut().insert(shield.path.clone(), (identity, watch));
                has_changed = true;
            }
        }
        has_changed
    }

    pub fn identities(&self) -> HashSet<Identity> {
        self.standing.borrow().values().map(|(identity, _)| *identity).collect()
    }

    /// The gate of `lease` is about to open the cover at `path`, which has this `inode`.
    pub fn announce(&self, path: &WirePath, inode: u64, lease: Option<&Lease>) {
        let standing = self.standing.borrow().get(path).copied();
        let Some((_, watch)) = standing.filter(|(identity, _)| identity.inode == inode) else {
            return;
        };
        self.attribute_reads();
        if let Some(watch) = self.watches.borrow_mut().get_mut(&watch.unwrap_or(-1)) {
            watch.is_announced = true;
        }
        if let Some(lease) = lease {
            lease.remark(Remark { kind: RemarkKind::ReadNotice, path: path.clone() });
        }
    }

    /// Gives the reads since the last call to the leases that can have made them.
    pub fn attribute_reads(&self) {
        let Some(Some(inotify)) = self.inotify.get() else { return };
        let mut room = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify.get_ref(), &mut room);
        let (mut watches, mut read) = (self.watches.borrow_mut(), Vec::new());
        // The kernel's queue holds no more by default, and work may be filling it again.
        for _ in 0..1 << 14 {
            let Ok(event) = events.next() else { break };
            let Some(watch) = watches.get_mut(&event.wd()) else { continue };
            if event.events().contains(ReadFlags::OPEN) {
                watch.is_gates = std::mem::take(&mut watch.is_announced);
            } else if event.events().contains(ReadFlags::ACCESS) && !watch.is_gates {
                read.push(watch.path.clone());
            }
        }
        read.dedup();
        let readers = if read.is_empty() { Vec::new() } else { self.leases.with_unseen_reads() };
        let kind = match readers.len() {
            1 => RemarkKind::ReadNotice,
            _ => RemarkKind::MayHaveReadNotice,
        };
        for path in read {
            readers.iter().for_each(|lease| lease.remark(Remark { kind, path: path.clone() }));
        }
    }

    fn forget(&self, path: &WirePath) -> bool {
        let Some((_, watch)) = self.standing.borrow_mut().remove(path) else { return false };
        if let (Some(watch), Some(Some(inotify))) = (watch, self.inotify.get()) {
            self.watches.borrow_mut().remove(&watch);
            let _ = inotify::remove_watch(inotify.get_ref(), watch);
        }
        true
    }

    /// Without a watch, only the note is lost.
    fn watch(self: &Rc<Self>, path: &WirePath, file: &OwnedFd) -> Option<i32> {
        let inotify = self.inotify.get_or_init(|| self.needs_watches.then(|| self.listen())?);
        // Reads count, since older kernels also report the opening of a mere handle.
        let events = WatchFlags::OPEN | WatchFlags::ACCESS;
        let file = hotcell_fs::handle_path(file);
        let number = inotify::add_watch(inotify.as_ref()?.get_ref(), file, events).ok()?;
        let watch = Watch { path: path.clone(), is_announced: false, is_gates: false };
        self.watches.borrow_mut().insert(number, watch);
        Some(number)
    }

    /// Takes the events as they come, so that a job hears of its read while it runs.
    fn listen(self: &Rc<Self>) -> Option<Rc<AsyncFd<OwnedFd>>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC).ok()?;
        let inotify = Rc::new(sys::watch(inotify, Interest::READABLE).ok()?);
        // Closing it takes milliseconds. That is left to our exit, for which the brain does not wait.
        std::mem::forget(inotify.clone());
        let (this, events) = (self.clone(), inotify.clone());
        tokio::task::spawn_local(async move {
            while let Ok(mut ready) = events.readable().await {
                ready.clear_ready();
                this.attribute_reads();
                tokio::time::sleep(REST).await;
            }
        });
        Some(inotify)
    }
}

/// A handle on what work finds at `path`, if that is the `notice`.
fn find(path: &Path, notice: &Notice, desk: Option<&Desk>) -> Option<(OwnedFd, Identity)> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let substitute = desk.and_then(|desk| desk.substitute_at(path));
    let file = substitute.or_else(|| rustix::fs::open(path, flags, Mode::empty()).ok())?;
    let stat = Stat::of(&file).ok().filter(|it| it.kind.is_file() && it.size == notice.size())?;
    Some((file, stat.identity))
}
