//! Opens a file for the caller.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{PathAccess, Question, Ruling};
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::caller::Named;
use super::find::{Found, Handle, Spot, claim_on, examine};
use super::interests::Interest;
use super::{Answer, Call, DONE};
use crate::confine::SET_ID;

/// How often a file may change under one call. With the pauses, that takes about two seconds.
const TRIES: u32 = 400;
const PAUSE: Duration = Duration::from_millis(5);
const WRITES: OFlags = OFlags::WRONLY.union(OFlags::RDWR).union(OFlags::TRUNC);
/// What has been seen to by the time that a handle is opened again.
const OF_THE_PATH: OFlags = OFlags::CREATE.union(OFlags::EXCL).union(OFlags::NOFOLLOW);
/// A terminal must not become ours.
const ALWAYS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY);
/// The device `/dev/tty`, which is another terminal for each who opens it.
const OWN_TERMINAL: (u32, u32) = (5, 0);
/// The major number of the terminals in `/dev/pts`.
const PSEUDO_TERMINALS: u32 = 136;

impl Call<'_> {
    pub(super) fn open(&mut self, named: &Named, flags: u64, mode: u64) -> Result<Answer> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let file = self.opened(named, flags, Mode::from_raw_mode(mode as u32 & 0o7777 & !SET_ID));
        let file = file.or_else(|cause| match cause {
            Errno::EXIST => self.create_in_vain(named),
            _ => self.after_failed_open(named, cause),
        })?;
        let closes = flags.contains(OFlags::CLOEXEC);
        match flags.intersects(WRITES) && fs::fstat(&file)?.st_mode & 0o111 != 0 {
            true => Ok(Answer::GetsAlone(file, closes)),
            false => Ok(Answer::Gets(file, closes)),
        }
    }

    /// The caller could not take the file, and its next try must not find one.
    pub(super) fn take_back(&self) {
        if let Some(spot) = &self.made {
            let remove = || fs::unlinkat(&spot.folder, &spot.name, AtFlags::empty());
            let _ = self.will_remove(spot, false).make(remove);
        }
    }

    /// For `openat2`, whose flags lie in memory.
    pub(super) fn open_as_told(&mut self, named: &Named, how: u64, size: u64) -> Result<Answer> {
        let mut words = [[0; 8]; 3];
        if size < size_of_val(&words) as u64 {
            return Err(Errno::INVAL);
        }
        self.caller.read(how, words.as_flattened_mut())?;
        let [flags, mode, resolve] = words.map(u64::from_ne_bytes);
        let (mut flags, resolve) =
            (OFlags::from_bits_retain(flags as u32), ResolveFlags::from_bits_retain(resolve));
        let kept = flags & (OFlags::NOFOLLOW | OFlags::DIRECTORY);
        let start = named.start.as_ref().map_or(CWD, AsFd::as_fd);
        let how = OFlags::PATH | OFlags::CLOEXEC | kept;
        // Such a root would change where each symlink leads, and programs can do without.
        if resolve.contains(ResolveFlags::IN_ROOT) {
            return Err(Errno::NOSYS);
        }
        match fs::openat2(start, &named.path[..], how, Mode::empty(), resolve) {
            Err(Errno::NOENT) => {}
            Err(cause) if !resolve.is_empty() => return Err(cause),
            _ => {}
        }
        // The kernel hands over no descriptor of this kind, so one for reading must do.
        if flags.contains(OFlags::PATH) {
            let (_, file) = self.find(named, !kept.contains(OFlags::NOFOLLOW))?.existing()?;
            if !file.kind().is_dir() && !file.kind().is_file() {
                return Err(Errno::NOSYS);
            }
            flags &= kept | OFlags::CLOEXEC;
        }
        self.open(named, flags.bits().into(), mode)
    }

    pub(super) fn truncate(&mut self, named: &Named, length: u64) -> Result<Answer> {
        let kind = self.find(named, true)?.existing()?.1.kind();
        if !kind.is_file() || (length as i64) < 0 {
            return Err(if kind.is_dir() { Errno::ISDIR } else { Errno::INVAL });
        }
        fs::ftruncate(self.opened(named, OFlags::WRONLY, Mode::empty())?, length).map(|()| DONE)
    }

    fn opened(&mut self, named: &Named, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        self.until_settled(|call| call.try_to_open(named, flags, mode))
    }

    /// Repeats `attempt` for as long as it finds that its file has just changed.
    pub(super) fn until_settled<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        for tries in 0..TRIES {
            if let Some(outcome) = attempt(self)? {
                return Ok(outcome);
            }
            if tries > 2 {
                self.gate.waiting(|_| sleep(PAUSE));
            }
        }
        Err(Errno::ACCESS)
    }

    fn try_to_open(&mut self, named: &Named, flags: OFlags, mode: Mode) -> Result<Option<OwnedFd>> {
        let follows = !flags.contains(OFlags::NOFOLLOW);
        if flags.contains(OFlags::TMPFILE) {
            let (path, folder) = self.find(named, follows)?.existing()?;
            self.fence_allows(&path, PathAccess::Write)?;
            let file = self.with_umask(|| fs::openat(&folder.fd, ".", flags | ALWAYS, mode))?;
            let interest = self.view.interest(&self.path_of(&file)?);
            return self.claimed(file, interest).map(Some);
        }
        let creates = flags.contains(OFlags::CREATE);
        if creates && flags.contains(OFlags::DIRECTORY) {
            return Err(Errno::INVAL);
        }
        let found = match creates && flags.contains(OFlags::EXCL) {
            true => Found::Nothing(self.spot(named)?),
            false => self.find(named, follows)?,
        };
        match found {
            Found::Nothing(spot) | Found::At(spot, _) if creates && spot.has_slash => {
                Err(if spot.is_plain() || !flags.contains(OFlags::EXCL) {
                    Errno::ISDIR
                } else {
                    Errno::EXIST
                })
            }
            Found::Nothing(spot) if creates => self.create(spot, flags, mode),
            Found::Nameless(path, file) if self.view.interest(&path).is_private => {
                Err(if file.kind().is_dir() { Errno::ISDIR } else { Errno::ACCESS })
            }
            found => {
                let (path, file) = found.existing()?;
                self.open_existing(&path, &file, flags, mode)
            }
        }
    }

    pub(super) fn create(
        &mut self,
        spot: Spot,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Option<OwnedFd>> {
        self.fence_allows_new(&spot)?;
        self.refuse_stray_work_tree(&spot.path, false)?;
        let interest = self.view.interest(&spot.path);
        let is_exclusive = flags.contains(OFlags::EXCL);
        let is_asked = interest.is_guarded && spot.is_plain();
        let mut change;
        let _names = self.lock_names(is_asked, &[&spot])?;
        let mut ruling = Ruling::Go;
        if is_asked {
            self.may_change_names(&spot)?;
            let path = WirePath::new(&spot.path);
            ruling = self.ask(Question::Write { path, creates: true, is_exclusive })?;
        }
        // No ruling changes what the host has, and a refusal then costs the journal nothing.
        change = self.will_create(&spot);
        if let Ruling::Draft { name, is_new } = ruling {
            let draft = self.open_draft(&name, flags, is_new.then_some(mode))?;
            return Ok(draft.inspect(|draft| change.opened(draft, flags)));
        }
        let how = flags | OFlags::EXCL | ALWAYS;
        match change.make(|| self.with_umask(|| fs::openat(&spot.folder, &spot.name, how, mode))) {
            Err(Errno::EXIST) if !is_exclusive => Ok(None),
            made => {
                let file = self.claimed(made?, interest)?;
                change.opened(&file, flags);
                self.wrote(&spot.path);
                self.made = (!is_asked).then_some(spot);
                Ok(Some(file))
            }
        }
    }

    fn open_existing(
        &mut self,
        path: &Path,
        file: &Handle,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Option<OwnedFd>> {
        self.fence_allows_open(path, file, flags.intersects(WRITES))?;
        let device = (file.about.stx_rdev_major, file.about.stx_rdev_minor);
        let again = flags.difference(OF_THE_PATH) | ALWAYS;
        match file.kind() {
            FileType::Directory if flags.contains(OFlags::CREATE) => return Err(Errno::ISDIR),
            FileType::Directory => return self.reopen(file, again).map(Some),
            _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
            FileType::Symlink => return Err(Errno::LOOP),
            FileType::Fifo => return self.open_fifo(file, again).map(Some),
            FileType::CharacterDevice if device == OWN_TERMINAL => {
                return self.open_own_terminal(again).map(Some);
            }
            _ => {}
        }
        let interest = self.view.interest(path);
        if !self.may_read(path, file, interest)? {
            return Ok(None);
        }
        if !flags.intersects(WRITES) {
            if let Some(line) =
                self.gate.line.as_ref().filter(|_| file.is_cover && interest.is_private)
            {
                line.announce_opening(path, file.about.stx_ino);
            }
            let opened = self.reopen(file, again);
            return opened.inspect_err(|_| self.tell_of_cover(path, file)).map(Some);
        }
        // Landlock lets us write there for our own sake.
        if self.gate.terms.is_contained && path.starts_with("/proc") {
            return Err(Errno::ACCESS);
        }
        if let Some(sink) = self.sink_for(path, file)? {
            return Ok(Some(sink));
        }
        let mut change = self.will_alter(path, file, Access::WRITE_OK);
        if interest.is_guarded && file.about.stx_nlink > 0 {
            self.may_use(file, Access::READ_OK | Access::WRITE_OK)?;
            let _names = self.lock_name_of(path, file)?;
            let creates = flags.contains(OFlags::CREATE);
            let question =
                Question::Write { path: WirePath::new(path), creates, is_exclusive: false };
            if let Ruling::Draft { name, is_new } = self.ask(question)? {
                let draft = self.open_draft(&name, flags, is_new.then_some(mode))?;
                return Ok(draft.inspect(|draft| change.opened(draft, flags)));
            }
            // The ruling was on what has that name now.
            if !fs::statat(CWD, path, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|now| now.st_ino == file.about.stx_ino)
            {
                return Ok(None);
            }
        }
        let opened = self.reopen(file, again)?;
        change.opened(&opened, flags);
        if file.kind().is_file() {
            self.wrote(path);
        }
        self.claimed(opened, interest).map(Some)
    }

    /// Whether work may have the content of `file`. False if its path must be looked at again.
    pub(super) fn may_read(
        &mut self,
        path: &Path,
        file: &Handle,
        interest: Interest,
    ) -> Result<bool> {
        let Some(line) = self.gate.line.as_ref() else { return Ok(true) };
        let is_due = line.must_judge(path, &file.about, interest, |_, _| false);
        if !is_due || file.is_cover || !file.kind().is_file() {
            return Ok(true);
        }
        let question = Question::Read { path: WirePath::new(path), stamp: file.stamp() };
        Ok(self.ask(question)? == Ruling::Go)
    }

    /// Has the brain note, once for each lease, that work met a mask.
    fn tell_of_cover(&mut self, path: &Path, file: &Handle) {
        if file.is_cover {
            self.tell_of_refusal(path);
        }
    }

    pub(super) fn tell_of_refusal(&self, path: &Path) {
        if let Some(line) = self.gate.line.as_ref().filter(|line| line.is_news(path)) {
            let _ = self.gate.waiting(|_| line.ask(Question::Share(WirePath::new(path))));
        }
    }

    /// The brain may have rights that work lacks, so it is asked only for what work could do.
    pub(super) fn may_use(&self, file: &Handle, access: Access) -> Result<()> {
        self.may_write_at_all()?;
        match file.is_cover || !file.kind().is_file() {
            true => Ok(()),
            false => fs::accessat(&self.gate.own_files, file.number(), access, AtFlags::empty()),
        }
    }

    pub(super) fn may_change_names(&self, spot: &Spot) -> Result<()> {
        self.may_write_at_all()?;
        fs::accessat(&spot.folder, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())
    }

    pub(super) fn may_write_at_all(&self) -> Result<()> {
        match (self.gate.terms.read_only, self.gate.terms.is_contained) {
            (false, _) => Ok(()),
            (true, true) => Err(Errno::ACCESS),
            (true, false) => Err(Errno::ROFS),
        }
    }

    pub(super) fn reopen(&self, file: &Handle, flags: OFlags) -> Result<OwnedFd> {
        fs::openat(&self.gate.own_files, file.number(), flags, Mode::empty())
    }

    /// `None` if the draft is gone already. A new one gets `mode`.
    pub(super) fn open_draft(
        &self,
        name: &str,
        flags: OFlags,
        mode: Option<Mode>,
    ) -> Result<Option<OwnedFd>> {
        let drafts = &self.gate.line.as_ref().ok_or(Errno::PERM)?.drafts;
        let how = flags.difference(OF_THE_PATH) | OFlags::NOFOLLOW | ALWAYS;
        let draft = match fs::openat(drafts, name, how, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened?,
        };
        if let Some(mode) = mode {
            // It fails where a container's user is not the brain's.
            let _ = fs::fchmod(&draft, mode.difference(self.caller.umask()?));
        }
        Ok(Some(draft))
    }

    /// Tells the brain that what `file` is about to hold is work's.
    fn claimed(&self, file: OwnedFd, interest: Interest) -> Result<OwnedFd> {
        if let Some(line) = self.gate.line.as_ref().filter(|_| interest.is_suspect) {
            line.claim(claim_on(&examine(&file)?));
        }
        Ok(file)
    }

    fn open_own_terminal(&self, flags: OFlags) -> Result<OwnedFd> {
        let stat = self.caller.file("stat")?;
        let mut fields = stat.rsplit_once(") ").map_or("", |(_, rest)| rest).split(' ');
        let device = fields.nth(4).and_then(|number| number.parse().ok()).unwrap_or(0);
        if fs::major(device) != PSEUDO_TERMINALS {
            return Err(Errno::NXIO);
        }
        fs::open(format!("/dev/pts/{}", fs::minor(device)), flags, Mode::empty())
    }
}
