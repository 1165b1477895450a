//! Judges a SQLite database by what it holds, and not by which of its files holds that.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_store::{Change, Checkpoint, Edit, Entry, Step, Trees};

use crate::looker::{Keeping, Looker};
use crate::sqlite::{self, BESIDE, INDEX, LOG};
use crate::stamp::microseconds;

/// The paths among `edits` that are no change, since their work only read the `database`. A reader
/// also writes to the index, makes an empty log, and moves one that it finds into the database.
pub fn only_read<'a>(
    database: &Path,
    edits: impl Iterator<Item = &'a Edit> + Clone,
    looker: &Looker,
) -> Vec<PathBuf> {
    let [log, index] = [LOG, INDEX].map(|ending| sqlite::beside(database, ending));
    let ends = |path: &Path| {
        let own = edits.clone().filter(|it| it.path == path);
        own.clone().next().zip(own.last()).map_or([&None; 2], |(a, b)| [&a.before, &b.after])
    };
    let ([old, new], [old_log, new_log]) = (ends(database), ends(&log));
    let is_empty = |log: &Option<Entry>| log.as_ref().is_none_or(|it| it.size() == Some(0));
    let is_same = match old == new {
        true => is_empty(old_log) && is_empty(new_log),
        false if is_empty(old_log) => false,
        false => content([old, old_log], looker)
            .is_some_and(|it| Some(it) == content([new, new_log], looker)),
    };
    let is_same = is_same && old.as_ref().map(mode_of) == new.as_ref().map(mode_of);
    match is_same {
        true => vec![database.to_owned(), log, index],
        false => Vec::from_iter(ends(&index).iter().all(|it| it.is_some()).then_some(index)),
    }
}

/// Takes out of `change`, which ends at `target`, the logs whose database is not known to be as it
/// was then. Such a log would damage it.
pub fn take_stray_logs(
    change: &mut Change,
    target: &Checkpoint,
    looker: &mut Looker,
) -> Result<Vec<PathBuf>> {
    let is_whole = |it: &&Edit| {
        [&it.before, &it.after].into_iter().flatten().all(|it| it.left_out().is_none())
    };
    let changed: HashSet<_> = change.edits().filter(is_whole).map(|it| &*it.path).collect();
    let mut strays = Vec::new();
    for path in &changed {
        let database = BESIDE.iter().find_map(|ending| sqlite::database_of(path, ending));
        let is_apart =
            |it: &&Path| !changed.contains(it) && sqlite::is_database(&looker.tops.join(it));
        let Some(database) = database.filter(is_apart) else { continue };
        let trees = Trees::of(looker.writer.objects());
        let held = target.tree.map(|tree| trees.entry(tree, database)).transpose()?.flatten();
        let is_as_it_was = match held.filter(|it| it.left_out().is_none()) {
            Some(held) => looker.look(database, Keeping::Always)?.entry() == Some(held),
            None => {
                let began_us = target.work.first().and_then(|it| it.began_us);
                looker
                    .look_of(database)
                    .is_some_and(|it| Some(microseconds(it.modified)) < began_us)
            }
        };
        strays.extend((!is_as_it_was).then(|| path.to_path_buf()));
    }
    change.0.retain(|step| !matches!(step, Step::Edit(it) if strays.contains(&it.path)));
    strays.sort();
    Ok(strays)
}

/// For each database that holds just what `change` left in it, has the change end with the files
/// that are there now.
pub fn follow_logs(Change(steps): &mut Change, looker: &mut Looker) -> Result<()> {
    let mut ends = HashMap::<PathBuf, &mut Option<Entry>>::new();
    for step in steps {
        if let Step::Edit(edit) = step {
            ends.insert(edit.path.clone(), &mut edit.after);
        }
    }
    let logged = ends.keys().filter_map(|path| sqlite::database_of(path, LOG));
    for database in Vec::from_iter(logged.filter(|it| ends.contains_key(*it)).map(PathBuf::from)) {
        let [log, index] = [LOG, INDEX].map(|ending| sqlite::beside(&database, ending));
        let mut look = |path| anyhow::Ok(looker.look(path, Keeping::Always)?.entry());
        let now = [look(&database)?, look(&log)?, look(&index)?];
        let left = [&*ends[&database], &*ends[&log]];
        let held = |files| content(files, looker);
        let is_as_left = left == [&now[0], &now[1]]
            || held(left).is_some_and(|left| Some(left) == held([&now[0], &now[1]]));
        for (path, now) in [database, log, index].iter().zip(now).filter(|_| is_as_left) {
            ends.get_mut(path).into_iter().for_each(|end| end.clone_from(&now));
        }
    }
    Ok(())
}

fn content([database, log]: [&Option<Entry>; 2], looker: &Looker) -> Option<Vec<u8>> {
    let bytes = |entry: &Entry| looker.bytes(entry.content()?);
    sqlite::with_log(bytes(database.as_ref()?)?, &log.as_ref().map_or(Some(Vec::new()), bytes)?)
}

fn mode_of(entry: &Entry) -> Option<u32> {
    if let Entry::File { mode, .. } = entry { Some(*mode) } else { None }
}
