//! Every run of this user, wherever it is kept.
//!
//! A spool has the whole of its run, and is deleted only once the database has too. So a reader
//! takes the spool if there is one and else the database, and sees every run even when the
//! database cannot be written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::{escaped, escaped_path};
use rusqlite::Connection;

use super::database::{self, Newer, is_corruption};
use super::run::{Chain, Run, State};
use super::spool::{self, Reader};
use super::{Layout, check};

/// Reads this user's runs, from the spools and the database. Only commands that read the record
/// open one.
pub struct Archive {
    pub(super) layout: Layout,
    pub(super) db: Option<Connection>,
    /// The record's folder, if there is one. Its lock is shared, but for setting the database aside.
    folder: Option<File>,
    /// Sentences on what went wrong without stopping the archive. The caller shows them.
    pub notes: Vec<String>,
}

impl Archive {
    /// Opens the record, and folds the spools into the database as far as that can be done.
    pub fn open(places: &Places) -> Result<Self> {
        let mut archive = Self::unopened(Layout::of(places))?;
        if archive.folder.is_none() {
            return Ok(archive);
        }
        let mut folded = archive.connect().and_then(|()| archive.fold());
        if let Err(error) = &folded
            && is_corruption(error)
        {
            folded = archive.replace_database(&error.to_string()).and_then(|()| archive.fold());
        }
        match folded {
            Err(error) if error.is::<Newer>() => return Err(error),
            Err(error) => archive.notes.push(format!(
                "{} cannot be {}: {error}. New runs wait in {}, and are shown.",
                escaped_path(&archive.layout.database()),
                if archive.db.is_some() { "written" } else { "opened" },
                escaped_path(&archive.layout.spools())
            )),
            Ok(()) => {}
        }
        Ok(archive)
    }

    /// Reads a run that has just ended. While its spool is there, that costs no database.
    pub fn recent(places: &Places, id: &str) -> Result<Chain> {
        match Self::unopened(Layout::of(places))?.spooled(id)? {
            Some((chain, _)) => Ok(chain),
            None => Self::open(places)?.chain(id),
        }
    }

    pub(super) fn unopened(layout: Layout) -> Result<Self> {
        let folder = match File::open(&layout.root) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            other => {
                let locked = other.and_then(|folder| folder.lock_shared().map(|()| folder));
                Some(
                    locked
                        .with_context(|| format!("cannot open {}", escaped_path(&layout.root)))?,
                )
            }
        };
        Ok(Self { layout, db: None, folder, notes: Vec::new() })
    }

    pub(super) fn connect(&mut self) -> Result<()> {
        if self.folder.is_some() {
            self.db = Some(database::open(&self.layout.database())?);
        }
        Ok(())
    }

    pub(super) fn fold(&self) -> Result<()> {
        let (Some(db), ids) = (&self.db, spool::list(&self.layout)?) else { return Ok(()) };
        if ids.is_empty() {
            return Ok(());
        }
        // Spools are read under the lock, so that an older reading never replaces a newer one.
        let change = database::begin(db)?;
        let mut over = Vec::new();
        for id in ids {
            // One that cannot be read stays, and `verify` says why.
            let Ok(Some((chain, is_live))) = self.spooled(&id) else { continue };
            let known = database::count_links(db, &id)?;
            if known < chain.links.len() {
                database::put(db, &chain.run, &chain.links, known)?;
            }
            // While the two copies differ, one may mend the other.
            if !is_live && (known == 0 || database::links(db, &id)? == chain.links) {
                over.push(id);
            }
        }
        change.commit()?;
        over.iter().for_each(|id| drop(fs::remove_file(self.layout.spool(id))));
        Ok(())
    }

    /// Sets a corrupt database aside, and starts a new one with every whole run that it still holds.
    pub(super) fn replace_database(&mut self, why: &str) -> Result<()> {
        let (path, Some(folder)) = (self.layout.database(), &self.folder) else { return Ok(()) };
        self.db = None;
        folder.unlock()?;
        folder.lock()?;
        let replace = || -> Result<_> {
            // Another process may have done it while we waited.
            match database::open(&path).and_then(|db| Ok((database::damage(&db)?, db))) {
                Ok((None, db)) if database::ids(&db).and(database::runs(&db)).is_ok() => {
                    return Ok((db, None));
                }
                Err(error) if !is_corruption(&error) => return Err(error),
                _ => {}
            }
            let aside = database::set_aside(&path)?;
            let db = database::open(&path)?;
            let saved = salvage(&aside, &db)?;
            let note = format!(
                "The database of runs was corrupt ({}), so it was set aside as {}. {saved} of its \
                 runs could be saved.",
                escaped(why),
                escaped_path(&aside)
            );
            Ok((db, Some(note)))
        };
        let replaced = replace();
        folder.lock_shared()?;
        let (db, note) = replaced?;
        self.db = Some(db);
        self.notes.extend(note);
        Ok(())
    }

    /// Asks the database, or its replacement if it turns out to be corrupt.
    fn ask<T: Default>(&mut self, question: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let answer = |this: &Self| this.db.as_ref().map_or_else(|| Ok(T::default()), &question);
        match answer(self) {
            Err(error) if is_corruption(&error) => {
                self.replace_database(&error.to_string())?;
                answer(self)
            }
            other => other,
        }
        .with_context(|| format!("cannot read {}", escaped_path(&self.layout.database())))
    }

    /// Reads a run from its spool, and says whether its brain lives.
    pub(super) fn spooled(&self, id: &str) -> Result<Option<(Chain, bool)>> {
        let Some(mut reader) = Reader::open(&self.layout.spool(id), id)? else { return Ok(None) };
        let links = reader.read()?;
        let is_cut_off = !reader.is_live && !reader.is_done;
        // Its brain has only begun, or died as it did.
        if links.is_empty() && !reader.is_done {
            return Ok(None);
        }
        Ok(Some((Chain::spooled(id, links, is_cut_off), reader.is_live)))
    }

    /// Lists the runs of every workspace, newest first.
    pub fn runs(&mut self) -> Result<Vec<Run>> {
        let mut runs = BTreeMap::new();
        // Before the database, which has any spool that is gone by then.
        for id in spool::list(&self.layout)? {
            match self.spooled(&id) {
                Ok(spooled) => runs.extend(spooled.map(|(chain, _)| (id, chain.run))),
                Err(error) => self.notes.push(format!("{error:#}.").replace('\n', ". ")),
            }
        }
        for run in self.ask(database::runs)? {
            runs.entry(run.id.clone()).or_insert(run);
        }
        let mut runs: Vec<_> = runs.into_values().collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.started));
        Ok(runs)
    }

    /// Finds the run whose id begins with `prefix`, or without one the latest of `workspace`.
    pub fn find(&mut self, prefix: Option<&str>, workspace: &Path) -> Result<Run> {
        let mut runs = self.runs()?.into_iter();
        let Some(prefix) = prefix else {
            return runs.find(|run| run.workspace() == workspace).with_context(|| {
                let name = escaped_path(workspace);
                format!("{name} has no runs\n`hotcell runs --all` lists those of every workspace.")
            });
        };
        ensure!(!prefix.is_empty(), "the run's id is empty");
        let mut found: Vec<_> = runs.filter(|run| run.id.starts_with(prefix)).collect();
        let name = escaped(prefix);
        if found.len() > 1 {
            let some: Vec<_> = found.iter().take(5).map(|run| escaped(&run.id)).collect();
            bail!(
                "`{name}` begins {} runs, such as {}\nGive more of the id.",
                found.len(),
                some.join(", ")
            );
        }
        found
            .pop()
            .with_context(|| format!("there is no run `{name}`\n`hotcell runs --all` lists them."))
    }

    /// Reads a run with its events as they are stored, damaged or not.
    pub fn chain(&mut self, id: &str) -> Result<Chain> {
        if let Some((chain, _)) = self.spooled(id)? {
            return Ok(chain);
        }
        let stored = self.ask(|db| {
            let _snapshot = db.unchecked_transaction()?;
            let links = database::links(db, id)?;
            Ok(database::run(db, id)?.map(|run| Chain { run, links }))
        })?;
        stored.with_context(|| format!("there is no run `{}`", escaped(id)))
    }

    /// As [`Self::chain`], for those who act on it: a run that is damaged is an error.
    pub fn whole_chain(&mut self, id: &str) -> Result<Chain> {
        let chain = self.chain(id)?;
        match check::problems(&chain).first() {
            None => Ok(chain),
            Some(problem) => {
                bail!("run {} is damaged: {problem}\n`hotcell verify` says more.", escaped(id))
            }
        }
    }

    /// Removes runs that are over.
    pub(super) fn remove(&mut self, runs: &[Run]) -> Result<()> {
        let path = escaped_path(&self.layout.database());
        let Some(db) = &self.db else { bail!("cannot open {path}") };
        let remove = || -> Result<()> {
            let change = database::begin(db)?;
            runs.iter().try_for_each(|run| database::remove(db, &run.id))?;
            change.commit()?;
            runs.iter().for_each(|run| _ = fs::remove_file(self.layout.spool(&run.id)));
            Ok(())
        };
        remove().with_context(|| format!("cannot write {path}"))
    }
}

/// Copies the runs that can be read and are whole, and returns how many.
fn salvage(damaged: &Path, to: &Connection) -> Result<usize> {
    let Ok(from) = database::open_damaged(damaged) else { return Ok(0) };
    let change = database::begin(to)?;
    let mut saved = 0;
    for (id, links) in database::readable(&from) {
        let chain = Chain { run: Run::of(&id, &links), links };
        if chain.run.state != State::Running && check::problems(&chain).is_empty() {
            database::put(to, &chain.run, &chain.links, 0)?;
            saved += 1;
        }
    }
    change.commit()?;
    Ok(saved)
}
