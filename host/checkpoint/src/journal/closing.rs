//! Makes a change of one author's rows, with what the author left in each file.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_git::is_git_folder;
use hotcell_git::undo::{Part, indexes_agree, part_of};
use hotcell_protocol::message::journal::Author;
use hotcell_store::{Change, Edit, Entry, Move, Step, Why};

use super::{Input, Look, Pending, Place, Row, Seen, Table};
use crate::databases::only_read;
use crate::looker::{Keeping, Looker};
use crate::reading::MOST_READ;
use crate::sqlite;

/// An author's rows, as a change.
pub struct Closed {
    pub change: Change,
    /// What the table is to learn once a checkpoint has the change.
    pub sequel: Vec<Input>,
}

/// An edit, with how its file looked at each end.
struct Ended {
    edit: Edit,
    looks: [Option<Look>; 2],
}

/// Unless the author `is_over`, the sequel lets it go on from the versions that the change ends with.
pub fn close(table: &Table, author: Author, is_over: bool, looker: &mut Looker) -> Result<Closed> {
    let mut steps = Vec::new();
    let opened: HashSet<_> = pending(table, author).map(path).collect();
    let is_database =
        |path: &Path| opened.contains(path) && opened.contains(&*sqlite::beside(path, sqlite::LOG));
    let mut sequel = vec![Input::Published { author, is_over }];
    let made: HashSet<_> =
        pending(table, author).filter(|it| it.before.is_none()).map(path).collect();
    let new_bytes = pending(table, author).filter(|it| it.before.is_none());
    let new_bytes = new_bytes.filter_map(|it| it.after.as_ref()?.look()).map(|it| it.size);
    let is_too_much = new_bytes.fold(0, u64::saturating_add) > MOST_READ;
    for row in table.rows_of(author) {
        let row = match row {
            Row::Edit(row) if is_lasting_object(row, &made, looker) => continue,
            Row::Edit(row) => row,
            Row::Move(step) => {
                steps.push((Step::Move(step.clone()), [None; 2]));
                continue;
            }
        };
        let after = end_of(row, is_too_much, looker)?;
        let is_unsettled = after.entry() == Seen::LOST.entry() && !is_over;
        if let Some(at) = &row.at {
            sequel.extend(going_on(table, author, is_over, row, at, &after));
        }
        let ended = ended(row, after, is_database(path(row)), looker);
        let ended = ended.filter(|_| !is_unsettled || row.at.is_none());
        steps.extend(ended.map(|Ended { edit, looks }| (Step::Edit(edit), looks)));
    }
    let edits = steps
        .iter()
        .filter_map(|(step, _)| if let Step::Edit(it) = step { Some(it) } else { None });
    let databases = opened.iter().filter(|path| is_database(path));
    let read: HashSet<_> = databases.flat_map(|it| only_read(it, edits.clone(), looker)).collect();
    steps.retain(|(step, _)| !matches!(step, Step::Edit(it) if read.contains(&it.path)));
    let (steps, looks): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    let mut change = Change(with_renames_of_private_files(steps, &looks));
    let is_scratch = |step: &Step| match step {
        Step::Edit(it) => part_of(&it.path).is_some_and(|(_, part)| part == Part::Scratch),
        Step::Move(_) => false,
    };
    if change.0.iter().all(is_scratch) {
        change.0.clear();
    }
    Ok(Closed { change, sequel })
}

fn pending(table: &Table, author: Author) -> impl Iterator<Item = &Pending> {
    table.rows_of(author).filter_map(|row| if let Row::Edit(it) = row { Some(it) } else { None })
}

fn path(row: &Pending) -> &Path {
    &row.path.0
}

/// Later commits may need a new object, so no undo takes one away, but with its whole repository.
fn is_lasting_object(row: &Pending, made: &HashSet<&Path>, looker: &Looker) -> bool {
    let path = path(row);
    let in_bare = || {
        let objects = path.ancestors().skip(1).take(2).find(|it| it.ends_with("objects"))?;
        objects.parent().filter(|it| !made.contains(it) && is_git_folder(&looker.tops.join(it)))
    };
    row.before.is_none()
        && match part_of(path) {
            Some((folder, part)) => part == Part::Object && !made.contains(folder),
            None => in_bare().is_some(),
        }
}

/// What the author left, which is read now unless someone has seen it already.
fn end_of(row: &Pending, is_too_much: bool, looker: &mut Looker) -> Result<Seen> {
    let keeping = match row.before {
        None if is_too_much => Keeping::Nothing,
        None => Keeping::UnlessLarge,
        Some(_) => Keeping::IfThereIsRoom,
    };
    Ok(match (&row.after, &row.at) {
        (Some(known @ Seen::Known(..)), _) => known.clone(),
        (_, None) => Seen::LOST,
        (None, Some(at)) => looker.look(&at.0, keeping)?,
        (Some(unread), Some(at)) if looker.look_of(&at.0) == unread.look() => {
            let mut after = unread.clone();
            after.learn_from(&looker.look(&at.0, keeping)?);
            after
        }
        (Some(_), Some(_)) => Seen::LOST,
    })
}

/// Begins the next edit of those who may still write to the file at `at` without a further mark.
fn going_on(
    table: &Table,
    author: Author,
    is_over: bool,
    row: &Pending,
    at: &Place,
    after: &Seen,
) -> Vec<Input> {
    let begin = |author, seen| Input::Before { author, path: at.clone(), seen, obeyed: row.obeyed };
    let end = |seen| Input::After { author, path: at.clone(), seen };
    let mut writers = table.writers(&at.0).filter(|(_, is_there)| *is_there).map(|it| it.0);
    let is_same_file = row.look_before.map(|it| it.file) == after.look().map(|it| it.file);
    if !is_over && after.entry() == Seen::LOST.entry() {
        // The mark that explains it may still be on its way, so the edit stays as it is.
        let before = begin(author, Seen::Known(row.before.clone(), row.look_before));
        return [before].into_iter().chain(row.after.clone().map(end)).collect();
    }
    if !is_over && row.after.is_none() {
        return vec![begin(author, after.clone())];
    }
    match writers.find(|other| *other != author && is_same_file) {
        Some(other) => vec![begin(other, after.clone())],
        // Its gate will not copy a file that is as it left it.
        None if !is_over && after.look().is_some() => {
            vec![begin(author, after.clone()), end(after.clone())]
        }
        None => Vec::new(),
    }
}

/// None if it comes to nothing, or to nothing that matters. A file that `is_database` stays anyway,
/// since a log means nothing without it.
fn ended(row: &Pending, after: Seen, is_database: bool, looker: &mut Looker) -> Option<Ended> {
    let (before, looks) = (row.before.clone(), [row.look_before, after.look()]);
    let (path, after) = (row.path.0.clone(), after.entry());
    let why = |end: &Option<Entry>| end.as_ref().and_then(Entry::left_out);
    let is_same = match why(&before).or(why(&after)) {
        None => before == after,
        // Nobody misses a socket, or minds a new build folder.
        Some(Why::Special) => [&before, &after].iter().all(|it| it.is_none() || why(it).is_some()),
        Some(Why::Ignored) => {
            let is_folder = |it: &Entry| it.is_folder() || it.left_out() == Some(Why::Ignored);
            after.as_ref().is_some_and(is_folder) && before.as_ref().is_none_or(is_folder)
        }
        Some(_) => looks[0].is_some() && looks[0] == looks[1],
    };
    let [old, new] = [&before, &after].map(|end| end.as_ref().and_then(Entry::content));
    let is_refreshed_index = || {
        let (old, new) =
            old.zip(new).filter(|_| matches!(part_of(&path), Some((_, Part::Index))))?;
        Some(indexes_agree(&looker.bytes(old)?, &looker.bytes(new)?))
    };
    if (is_same && !(is_database && old.is_some())) || is_refreshed_index() == Some(true) {
        return None;
    }
    let unheld = new.is_some_and(|it| !looker.holds(it));
    let [old_file, new_file] = looks.map(|look| look.map(|it| it.file));
    let has_other_names =
        || hotcell_fs::stat(&looker.tops.join(&path)).is_some_and(|it| it.links > 1);
    let linked = old_file.filter(|_| old_file == new_file && has_other_names());
    Some(Ended { edit: Edit { after, before, linked, obeyed: row.obeyed, path, unheld }, looks })
}

/// A private file's bytes are not kept, so its rename is undone as a rename.
fn with_renames_of_private_files(steps: Vec<Step>, looks: &[[Option<Look>; 2]]) -> Vec<Step> {
    let private = Some(Entry::LeftOut(Why::Private));
    let edits = || {
        let all = steps.iter().zip(looks).enumerate();
        all.filter_map(|(at, (step, looks))| match step {
            Step::Edit(edit) => Some((at, edit, looks)),
            Step::Move(_) => None,
        })
    };
    let gone: HashMap<_, (usize, PathBuf)> = edits()
        .filter(|(_, edit, _)| edit.before == private && edit.after.is_none())
        .filter_map(|(at, edit, looks)| Some((looks[0]?.file, (at, edit.path.clone()))))
        .collect();
    let mut renames = HashMap::new();
    for (at, edit, looks) in edits().filter(|(_, it, _)| it.before.is_none() && it.after == private)
    {
        if let Some((source, from)) = looks[1].and_then(|it| gone.get(&it.file))
            && renames.insert(*source, None).is_none()
        {
            renames
                .insert(at, Some(Step::Move(Move { from: from.clone(), to: edit.path.clone() })));
        }
    }
    let steps = steps.into_iter().enumerate();
    steps.filter_map(|(at, step)| renames.remove(&at).unwrap_or(Some(step))).collect()
}
