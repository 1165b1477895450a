//! Keeps the journal: takes in the gates' notes, runs their errands, and closes the authors that
//! are due. All of it holds the store's lock.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_git::layout::Tops;
use hotcell_protocol::message::journal::Author;
use hotcell_store::{Entry, Trees, Why, Work};

use super::journal::closing::{Closed, close};
use super::journal::notes::{self, NoteFile};
use super::journal::{Input, Journal, Place, Seen, Table};
use super::looker::{Keeping, Looker};
use super::publish::Authored;
use super::settings::Settings;
use super::tracker::Tracker;
use super::work_list::{EXEC, JOB, Listed, WorkSnapshot, is_call};

/// Which work that still runs gets a change for what it has done so far.
#[derive(Clone, Default)]
pub enum Due {
    #[default]
    Nobody,
    /// The calls of this run, or of all.
    Calls(Option<String>),
    /// This one, under this description.
    Exited(Work),
    Author(Author),
    All,
}

/// The journal with all notes taken in, and the work that they may be of.
pub struct Survey {
    pub files: Vec<NoteFile>,
    pub work: WorkSnapshot,
}

/// Changes that are ready to be published.
#[derive(Default)]
pub struct Closing {
    pub authored: Vec<Authored>,
    pub sequel: Vec<Input>,
}

impl Survey {
    /// An author that no brain lists has ended.
    pub fn is_over(&self, author: Author) -> bool {
        self.work.listed.get(&author).is_none_or(|it| it.is_over)
    }
}

impl Tracker {
    /// Runs `act` with a looker, and then adds its pack to the store.
    pub(super) fn looking<T>(
        &mut self,
        lock: &File,
        settings: &Settings,
        act: impl FnOnce(&mut Looker, &Table) -> Result<T>,
    ) -> Result<T> {
        let mut scope = self.take_scope(settings)?;
        let mut looker = Looker {
            tops: &Tops::of(&self.places),
            settings,
            writer: &self.writer,
            scope: &mut scope,
            dirty: &mut self.dirty,
            root: &self.root,
            remembered: &mut self.remembered,
            pack: self.writer.pack(),
            has_no_room: false,
            sources: HashMap::new(),
        };
        let outcome = act(&mut looker, &self.journal.table);
        let pack = looker.pack;
        let remembered = scope.privacy.remember(self.writer.store().folder());
        self.put_scope(settings, scope);
        let outcome = outcome?;
        remembered?;
        self.writer.add(lock, pack, false).map(|_| outcome)
    }

    /// Brings the table up to date. Nothing is saved.
    pub(super) fn take_notes(&mut self, lock: &File, settings: &Settings) -> Result<Survey> {
        self.journal.catch_up()?;
        // Work is listed before it can write a note, and is over only after its last.
        let ended = self.work_list.snapshot();
        let files = notes::of_all_cells(&self.places);
        let mut cursors = self.journal.cursors.clone();
        cursors.retain(|name, _| files.iter().any(|it| it.name == *name));
        if !files.is_empty() {
            let read = |looker: &mut Looker, table: &Table| {
                let inputs = notes::read(&files, &mut cursors, looker)?;
                Ok(table.without_scratch(inputs, |path| looker.root.get(path).is_some()))
            };
            for input in self.looking(lock, settings, read)? {
                self.journal.take(input);
            }
        }
        self.journal.cursors = cursors;
        let mut work = ended;
        if files.iter().any(|it| !work.listed.contains_key(&it.author)) {
            for (author, listed) in self.work_list.snapshot().listed {
                work.listed.entry(author).or_insert(Listed { is_over: false, ..listed });
            }
        }
        Ok(Survey { files, work })
    }

    /// Saves the journal, and removes the files of notes that it has all of. Those of the authors
    /// that are over go only if they `are_published`.
    pub(super) fn save_journal(&mut self, survey: &Survey, are_published: bool) -> Result<()> {
        let is_done = |author| are_published && survey.is_over(author);
        // A checkpoint has those, so the journal need never hear of them.
        for file in survey.files.iter().filter(|it| is_done(it.author)) {
            file.remove();
            self.journal.cursors.remove(&file.name);
        }
        self.journal.save()?;
        notes::spent(&survey.files, is_done).iter().for_each(|file| file.remove());
        Ok(())
    }

    /// Takes in the notes, so that their files can go.
    pub fn collect(&mut self, settings: &Settings) -> Result<()> {
        let lock = self.writer.lock()?;
        let survey = self.take_notes(&lock, settings)?;
        self.drop_scratch();
        self.save_journal(&survey, false)
    }

    pub(super) fn drop_scratch(&mut self) {
        let (trees, tree) = (Trees::of(self.writer.objects()), self.published_tree);
        let has = |tree, path: &Path| trees.entry(tree, path).is_ok_and(|it| it.is_some());
        self.journal.table.drop_scratch(|path| tree.is_some_and(|tree| has(tree, path)));
    }

    /// The running work whose steps so far should go into the log.
    pub fn churning(&mut self) -> Vec<Author> {
        let own = LazyCell::new(|| self.work_list.own());
        let is_job = |author| own.iter().any(|it| it.began_us == Some(author) && it.tool != EXEC);
        self.journal.table.churning(is_job)
    }

    /// Marks each of the host's paths as it is, before or after its author changes it. After an
    /// error, the journal says as far as it can that their bytes were not kept.
    pub fn mark(
        &mut self,
        settings: &Settings,
        paths: &[(Author, PathBuf)],
        is_before: bool,
    ) -> Result<()> {
        let (lock, guard) = (self.writer.lock()?, settings.guard.started()?);
        let survey = self.take_notes(&lock, settings);
        let tops = Tops::of(&self.places);
        let look = |looker: &mut Looker, _: &Table| {
            let each = paths.iter().map(|(_, path)| match looker.look_of(path) {
                // It is read once the call is over, if it is still there then.
                Some(look) if !is_before && look.size > SOON_READ => Ok(unread(&tops.join(path))),
                _ => looker.look(path, Keeping::Always),
            });
            each.collect::<Result<Vec<_>>>()
        };
        let all_seen = self.looking(&lock, settings, look);
        for (at, (author, path)) in paths.iter().cloned().enumerate() {
            let seen =
                all_seen.as_ref().map_or_else(|_| unread(&tops.join(&path)), |all| all[at].clone());
            let is_symlink = matches!(seen, Seen::Known(Some(Entry::Symlink { .. }), _));
            let obeyed = is_before && guard.ask(|it| it.would_obey(&tops.join(&path), is_symlink));
            self.journal.take(match is_before {
                true => Input::Before { author, path: Place(path), seen, obeyed },
                false => Input::After { author, path: Place(path), seen },
            });
        }
        let saved = match survey {
            Ok(survey) => self.save_journal(&survey, false),
            Err(_) => self.journal.save(),
        };
        all_seen.and(saved)
    }

    /// Drops what the table has beyond the journal's file. The notes still have it.
    pub(super) fn forget_journal(&mut self) {
        self.journal = Journal::of(self.writer.store().folder());
    }

    /// Makes a change of the rows of each author that has ended or is `due`.
    pub(super) fn close(
        &mut self,
        lock: &File,
        settings: &Settings,
        survey: &Survey,
        due: &Due,
    ) -> Result<Closing> {
        let mut authors = Vec::new();
        for author in self.journal.table.authors() {
            let unknown = || Work { began_us: Some(author), tool: JOB.into(), ..Work::default() };
            let listed = survey.work.listed.get(&author);
            let work = listed.map_or_else(unknown, |it| it.work.clone());
            let work = match due {
                _ if survey.is_over(author) => work,
                Due::Exited(as_it_was) if as_it_was.began_us == Some(author) => as_it_was.clone(),
                Due::Calls(run)
                    if is_call(&work) && run.as_ref().is_none_or(|it| *it == work.run) =>
                {
                    work
                }
                Due::Author(one) if *one == author => work,
                Due::All => work,
                _ => continue,
            };
            let was_published =
                listed.is_none_or(|it| it.is_orphan) && self.has_last_part(&work)?;
            let began_us = listed.and_then(|it| it.part_of).or(work.began_us);
            authors.push((author, Work { began_us, ..work }, was_published));
        }
        if authors.is_empty() {
            return Ok(Closing::default());
        }
        let close_all = |has_no_room| {
            let authors = &authors;
            move |looker: &mut Looker, table: &Table| {
                let mut closing = Closing::default();
                looker.has_no_room = has_no_room;
                for (author, work, was_published) in authors {
                    let Closed { change, sequel } =
                        close(table, *author, survey.is_over(*author), looker)?;
                    closing.sequel.extend(sequel);
                    if !change.0.is_empty() && !was_published {
                        closing.authored.push(Authored { work: work.clone(), change });
                    }
                }
                Ok(closing)
            }
        };
        // An undo needs only the hash of what a change has left.
        let closing = self.looking(lock, settings, close_all(false));
        closing.or_else(|_| self.looking(lock, settings, close_all(true)))
    }

    /// Whether the end of `work` is in the log, though its brain was killed before it said so.
    fn has_last_part(&self, work: &Work) -> Result<bool> {
        let (log, began_ms) =
            (self.writer.store().newest_first()?, work.began_us.unwrap_or(0) / 1000);
        let mut parts =
            log.flatten().take_while(|it| it.time_ms >= began_ms).flat_map(|it| it.work);
        Ok(parts.any(|it| it.began_us == work.began_us && it.tool == work.tool && !it.running))
    }
}

/// A file that is no larger is read at its mark after a change, so that it can still be merged if
/// a person writes to it before the call ends.
const SOON_READ: u64 = hotcell_protocol::message::journal::LARGEST_NOTED;

/// What is at `path`, without reading it.
fn unread(path: &Path) -> Seen {
    match hotcell_fs::stat(path).filter(|it| !hotcell_guard::is_stand_in(it)) {
        None => Seen::NOTHING,
        Some(stat) if stat.kind.is_file() => {
            Seen::Unread(stat.mode & 0o777, super::journal::Look::of(&stat))
        }
        Some(stat) if stat.kind.is_dir() => Seen::of(Entry::folder(stat.mode)),
        Some(_) => Seen::of(Entry::LeftOut(Why::Unkept)),
    }
}
