//! Rules on the two ways in which many files change their class at once: a folder is renamed, or it
//! becomes a git folder.
//!
//! A rename that is refused fails with `EXDEV` where it can, as between two disks. `mv` then copies
//! file by file, and each is judged.

use std::path::{Path, PathBuf};

use hotcell_protocol::message::Cover;
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::class::{Class, GitPart, OLD_REMOTES, common_above, dot_git, has_head};
use super::class::{is_among_modules, is_entered, is_git, was_admitted};
use super::git_files::{has_any_hook, is_of_a_ref, leads_to_common};
use super::verdict::{Verdict, is_usual_link};
use super::{Judge, Looked, Refusal, Ruled};
use crate::checkouts::Part;
use crate::git::sequencer;
use crate::proposals::NewProposal;
use crate::protected::Reason;
use crate::quarantine::tree;
use crate::scan::{Listing, Scan};
use crate::version::{self, Version};

/// A folder with more names is copied and not moved.
const MOST_WALKED: usize = 1 << 20;
/// So is one with more files than these that are judged anew.
const MOST_ANEW: usize = 100;

impl Judge<'_, '_> {
    /// Fails unless each guarded file in `from` could leave its path, and land beneath `to`.
    /// Returns those that must be judged anew at their new paths.
    pub(super) fn check_move(&mut self, from: &Path, to: &Path) -> Ruled<Vec<PathBuf>> {
        self.check_ends(from, to)?;
        let search = &self.pass.state.search;
        let is_in_bulk = |folder: &Path| search.is_in_bulk(folder);
        let is_plain = |folder: &Path| {
            is_in_bulk(folder)
                && !self.classifier().is_in_store(folder)
                && self.enforcers.protected.named_beneath(folder).next().is_none()
        };
        // Repositories keep their files' classes as they move.
        if is_plain(from) && is_plain(to) && !from.ends_with(".git") {
            return Ok(Vec::new());
        }
        let mut anew = Vec::new();
        let enters = |folder: &Path| {
            let moved = to.join(folder.strip_prefix(from).unwrap_or(folder));
            [folder, &moved].iter().any(|it| !is_plain(it) || it.iter().any(|name| name == ".git"))
        };
        for (file, is_symlink) in files_beneath(from, enters)? {
            let moved = to.join(file.strip_prefix(from).unwrap_or(&file));
            if self.may_move_along(&file, &moved, is_symlink, from)? {
                continue;
            }
            if is_symlink || anew.len() >= MOST_ANEW || !self.may_start_anew(&file, &moved)? {
                return Err(self.refusal_of_move(Errno::XDEV, from, &file));
            }
            anew.push(file);
        }
        self.require_room_for(anew.len()).map(|()| anew)
    }

    /// Whether a protected file may leave the host, to be proposed at its new path.
    fn may_start_anew(&mut self, file: &Path, moved: &Path) -> Ruled<bool> {
        let (old, new) = (self.classifier().of(file, false), self.classifier().of(moved, false));
        let (Class::Protected(Reason::Rule(_)), Class::Protected(Reason::Rule(_))) = (&old, new)
        else {
            return Ok(false);
        };
        let looked = self.look(file)?;
        let size = self.seen_at(file)?.bytes.len();
        self.require_room(moved, size)?;
        Ok(looked.host.is_none()
            || matches!(self.verdict(file, &old, &looked, None)?, Verdict::Lands))
    }

    /// Renames a folder whose move was checked. The files that are judged `anew` leave it meanwhile.
    pub(super) fn move_folder(
        &mut self,
        (from, to): (&Path, &Path),
        flags: RenameFlags,
        anew: &[PathBuf],
    ) -> Ruled<()> {
        let versions = anew.iter().map(|file| self.seen_at(file)).collect::<Ruled<Vec<_>>>()?;
        let moved = (anew.iter().try_for_each(|file| self.take_away(file).map(drop)))
            .and_then(|()| self.move_with_drafts(from, to, flags));
        let top = if moved.is_ok() { to } else { from };
        let put = anew.iter().zip(versions).map(|(file, version)| {
            self.put(&top.join(file.strip_prefix(from).unwrap_or(file)), &version)
        });
        put.fold(moved, Result::and)
    }

    /// Work may hold files open in the folder, so its new place must not guard them by their place.
    fn check_ends(&mut self, from: &Path, to: &Path) -> Ruled<()> {
        let (masks, search) = (&self.enforcers.masks, &self.pass.state.search);
        // The cell's own new file has a mask beneath its draft.
        let is_hidden = |it: &&PathBuf| {
            let is_own = |own| Version::at(it).is_ok_and(|host| host.is_none_or(|it| it == own));
            !self.pass.state.drafts.read(it).is_ok_and(is_own)
                || self.ledger.waiting.contains_key(*it)
        };
        let hidden =
            hotcell_fs::beneath(masks.hidden(), from).find(is_hidden).map(PathBuf::as_path);
        let mounted = search.mounts.trees_within(from).next().map(|tree| tree.host.as_path());
        let own = (from == search.mounts.workspace.join(".git")).then_some(from);
        if let Some(inside) = hidden.or(mounted).or(own).or(masks.link_beneath(from, search)) {
            return Err(self.refusal_of_move(Errno::BUSY, from, inside));
        }
        self.refuse_if_hidden(Errno::ACCESS, from)?;
        self.refuse_if_hidden(Errno::ACCESS, to)?;

        let is_repository = is_git(from) && common_above(from).is_none();
        if is_repository && !self.may_go_whole(from) {
            return Err(self.refusal_of_move(Errno::BUSY, from, &from.join("config")));
        }
        let is_repository = is_repository && was_admitted(from);
        let (protected, search) = (&self.enforcers.protected, &self.pass.state.search);
        let becomes_git = match to.parent() {
            Some(top) if to.ends_with(".git") => {
                !is_repository || self.has_hooks_in_waiting(top) || self.holds_protected_files(top)
            }
            _ if to.ends_with(super::class::MERCURIAL) => true,
            _ => self.classifier().is_in_store(to) && !(is_repository && is_among_modules(to)),
        };
        // A work tree's own files are no agent's settings, though their folder is among those.
        let inside = to.join("any");
        let is_guarded = protected.holding(&inside, false, search).is_some()
            || protected
                .way(to, search)
                .is_some_and(|why| !(matches!(why, Reason::GitPointer) && is_repository))
            || matches!(self.classifier().of(&inside, false), Class::Protected(_))
            || self.classifier().leads_to_hooks(to, false);
        if becomes_git || is_guarded {
            let why = "is protected or leads to what is, so no folder can be renamed to it. Copy the \
                       files there instead, as `mv` does.";
            return Err(self.refusal(Errno::XDEV, to, why));
        }
        Ok(())
    }

    fn may_move_along(
        &mut self,
        file: &Path,
        moved: &Path,
        is_symlink: bool,
        from: &Path,
    ) -> Ruled<bool> {
        let (old, new) =
            (self.classifier().of(file, is_symlink), self.classifier().of(moved, is_symlink));
        let top = self.top_of(file).filter(|top| top.starts_with(from));
        let host = || Version::at(file).ok().flatten();
        Ok(match (&old, &new) {
            (Class::Free | Class::Private, Class::Free | Class::Private) => true,
            // It was judged as one of git's files, if at all.
            (Class::Git(..) | Class::RepositoryLink, Class::Protected(_) | Class::Checkout(..)) => {
                false
            }
            // Relative paths start elsewhere afterwards.
            (Class::Git(GitPart::DotGit, _), _) => host().is_none_or(|pointer| {
                let top = moved.parent().unwrap_or(moved);
                self.leads_to_guarded_folder(top, &pointer)
            }),
            (Class::Git(GitPart::CommonDir, folder), _) => {
                // A `.git` needs no `HEAD` to be guarded, but under another name it does.
                common_above(folder).is_some_and(|it| it.starts_with(from) && has_head(it))
            }
            (Class::Git(GitPart::Config, folder), _) if folder.starts_with(from) => {
                let settings =
                    host().and_then(|it| hotcell_git::config::parse(&it.bytes)).unwrap_or_default();
                let leads_out = |it: &hotcell_git::config::Setting| {
                    let top = it
                        .path(&self.ledger.places.home)
                        .map(|top| hotcell_fs::trace(&folder.join(top)).end);
                    it.is("core", "worktree") && !top.is_some_and(|top| top.starts_with(from))
                };
                !settings.iter().any(leads_out)
            }
            (Class::Git(GitPart::Alternates, folder), _) if folder.starts_with(from) => {
                host().is_none_or(|it| super::alternates::may_move(&it))
            }
            (Class::Git(_, folder), _) if folder.starts_with(from) => true,
            (Class::RepositoryLink, _) => true,
            (Class::Checkout(Part::Settings(_) | Part::ConfigId, _), Class::Checkout(..)) => true,
            (Class::Protected(Reason::Rule(_)), Class::Protected(_)) if top.is_some() => {
                (host().is_none() || top.is_some_and(|top| self.is_real_work_tree(top)))
                    && (!is_symlink || hotcell_fs::trace(file).end.starts_with(from))
            }
            (Class::Protected(Reason::GitHooks), _) => {
                top.is_some_and(|top| dot_git(top).is_some_and(|it| it.is_file()))
                    && (!is_symlink || self.pass.state.search.reaches(moved))
            }
            (_, Class::Free) if !self.pass.state.drafts.has(file) => {
                let looked = self.look(file)?;
                looked.host.is_none()
                    || matches!(self.verdict(file, &old, &looked, None)?, Verdict::Lands)
            }
            _ => false,
        })
    }

    /// Work can make an empty repository around any files.
    fn is_real_work_tree(&mut self, top: &Path) -> bool {
        dot_git(top).is_some_and(|it| !it.is_dir()) || self.ledger.vouching.has_hosts_commits(top)
    }

    fn refusal_of_move(&self, errno: Errno, folder: &Path, inside: &Path) -> Refusal {
        let way = if errno == Errno::XDEV {
            "`mv` copies it instead"
        } else {
            "A person can do that on the host"
        };
        let holds = (inside != folder).then(|| format!("holds {}, which ", self.shown(inside)));
        let holds = holds.unwrap_or_default();
        let why = format!("cannot be moved, because it {holds}is private or protected. {way}.");
        self.refusal(errno, folder, &why)
    }

    /// Takes the folder's drafts and proposals along.
    fn move_with_drafts(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> Ruled<()> {
        tree::at(from, |old| {
            tree::at(to, |new| {
                Ok(rustix::fs::renameat_with(old.folder, old.name, new.folder, new.name, flags)?)
            })
        })?;
        let moved = |path: &Path| to.join(path.strip_prefix(from).unwrap_or(path));
        for old in Vec::from_iter(hotcell_fs::beneath(&self.pass.state.drafts.table, from).cloned())
        {
            self.pass.state.drafts.carry(&old, &moved(&old));
            self.pass.lift(&old);
            let name = self.pass.state.drafts.table[&moved(&old)].name.clone();
            self.pass.raise(&moved(&old), Cover::Draft(name));
            moved(&old).parent().into_iter().for_each(|folder| self.pass.watch_folder(folder));
        }
        for old in Vec::from_iter(hotcell_fs::beneath(&self.ledger.waiting, from).cloned()) {
            let (proposal, path) = (&self.ledger.waiting[&old], &moved(&old));
            let host = Version::at(path).ok().flatten();
            let (reason, by_key) = (proposal.reason().to_owned(), proposal.is_by_key());
            let carried = self.ledger.proposals.versions(proposal).and_then(|versions| {
                self.ledger.proposals.save(NewProposal {
                    path,
                    reason,
                    host: host.as_ref(),
                    versions,
                    by_key,
                })
            });
            if let Ok(carried) = carried {
                self.withdraw(&old);
                self.ledger.waiting.insert(path.clone(), carried);
                self.ledger.untold.insert(path.clone());
            }
        }
        Ok(())
    }

    /// Work is about to make the file `path`, which the host lacks.
    pub(super) fn before_making(&mut self, path: &Path, class: &Class) -> Ruled<()> {
        let harm = match class {
            Class::Git(GitPart::CommonDir, folder) if common_above(folder).is_none() => {
                let why = "would lead the host's git to another configuration, so only the host can make it.";
                return Err(self.refusal(Errno::PERM, path, why));
            }
            Class::Git(GitPart::Head, folder) if !folder.ends_with(".git") => {
                self.admit_git_folder(folder)?
            }
            Class::Git(GitPart::Head, folder) => folder
                .parent()
                .filter(|top| self.has_hooks_in_waiting(top))
                .map(|_| "hooks".to_owned()),
            // A rule about the file makes it no less a `HEAD`.
            Class::Protected(_) if path.ends_with("HEAD") => {
                self.admit_git_folder(path.parent().unwrap_or(path))?
            }
            _ => None,
        };
        harm.map_or(Ok(()), |harm| Err(self.refusal_of_repository(path, &harm)))
    }

    pub(super) fn refusal_of_repository(&self, path: &Path, harm: &str) -> Refusal {
        let why = format!(
            "would make a git repository of its folder, whose {harm} the host's git would then \
             obey. Make the repository first."
        );
        self.refusal(Errno::PERM, path, &why)
    }

    /// Judges what `folder` holds as that of a git folder. Returns the name of what is harmful.
    fn admit_git_folder(&mut self, folder: &Path) -> Ruled<Option<String>> {
        let states = sequencer::FOLDERS
            .iter()
            .flat_map(|state| sequencer::FILES.map(|file| Path::new(state).join(file)));
        let pointer = Version::at(&folder.join("commondir")).ok().flatten();
        let pointer = pointer.filter(|it| leads_to_common(folder, it));
        let is_linked = pointer.is_some();
        // Work may have it open, or have another name for it.
        pointer.iter().try_for_each(|it| it.replace(&folder.join("commondir")))?;
        let mut harmful = states.chain((!is_linked).then(|| "commondir".into()));
        if let Some(name) = harmful.find(|it| hotcell_fs::exists(&folder.join(it))) {
            return Ok(Some(name.display().to_string()));
        }
        let enters = |sub: &Path| sub.strip_prefix(folder).is_ok_and(is_entered);
        // One that lies in a store already is the person's.
        let is_harmful = |(link, is_symlink): &(PathBuf, bool)| {
            *is_symlink
                && !self.classifier().is_in_store(link)
                && !Version::at(link).is_ok_and(|it| it.is_none_or(|it| is_usual_link(link, &it)))
        };
        let files = files_beneath(folder, enters)?;
        if let Some((link, _)) = files.iter().find(|it| is_harmful(it)) {
            return Ok(Some(format!("symlink {}", self.shown(link))));
        }
        for (file, _) in &files {
            let above = file.parent().unwrap_or(folder);
            if OLD_REMOTES.iter().any(|name| above == folder.join(name)) {
                match Version::at(file) {
                    Ok(Some(it)) if is_of_a_ref(&it.bytes) => it.replace(file)?,
                    _ => return Ok(Some(format!("remote {}", self.shown(file)))),
                }
            }
            // The refs of a repository there will pass for logs.
            if file.ends_with("HEAD") && above.strip_prefix(folder).is_ok_and(is_among_logs) {
                self.ledger.vouching.distrust(above)?;
            }
        }
        if has_any_hook(&folder.join("hooks"))
            || self.has_hooks_in_waiting(folder)
            || self.has_link_to_hooks(folder)
        {
            return Ok(Some("hooks".into()));
        }
        let borrowed = folder.join(hotcell_git::alternates::FILE);
        match Version::at(&borrowed) {
            Ok(Some(it))
                if matches!(self.verdict_on_alternates(&borrowed, None, &it), Verdict::Lands) =>
            {
                it.replace(&borrowed)?
            }
            _ if hotcell_fs::exists(&borrowed) => return Ok(Some("alternates".into())),
            _ => {}
        }
        for name in ["config", "config.worktree"] {
            // Only work can have made one here, and it may have that open.
            version::remove_stand_in(&folder.join(name));
            let version = match self.look(&folder.join(name)) {
                Ok(Looked { host: Some(version), cleaned: None }) => version,
                Ok(Looked { host: None, .. }) | Err(Refusal { errno: Errno::ISDIR, .. }) => {
                    continue;
                }
                _ => return Ok(Some(name.into())),
            };
            match self.verdict_on_config(folder, &Looked::default(), Some(&version)) {
                // Work may have it open, or have another name for it.
                Verdict::Lands => version.replace(&folder.join(name))?,
                Verdict::LandsAs(plain) => plain.replace(&folder.join(name))?,
                _ => return Ok(Some(name.into())),
            }
        }
        self.ledger.vouching.distrust(folder)?;
        Ok(None)
    }
}

/// Whether this path within a git folder is among its reflogs, or those of a linked work tree.
fn is_among_logs(within: &Path) -> bool {
    within.starts_with("logs")
        || (within.starts_with("worktrees") && within.iter().nth(2).is_some_and(|it| it == "logs"))
}

/// All but the folders in `top` and in those that it `enters`, each with whether it is a symlink.
fn files_beneath(top: &Path, enters: impl Fn(&Path) -> bool) -> Ruled<Vec<(PathBuf, bool)>> {
    let (mut files, mut due, mut listing) = (Vec::new(), vec![top.to_owned()], Listing::default());
    while let Some(folder) = due.pop() {
        Scan { watch: None, force: true }.list(&folder, &mut listing).map_err(|_| Errno::XDEV)?;
        for entry in listing.entries() {
            let path = folder.join(entry.name);
            match entry.kind.is_dir() {
                true => due.extend(enters(&path).then_some(path)),
                false => files.push((path, entry.kind.is_symlink())),
            }
        }
        if files.len() + due.len() > MOST_WALKED {
            return Err(Errno::XDEV.into());
        }
    }
    Ok(files)
}
