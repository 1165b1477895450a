//! Who has changed each path, from the marks of all gates in the order of their times.
//!
//! A mark before a change hands the path to its author, and ends the edit of whoever had it. A mark
//! after hands it back. So a path's versions and their authors follow from the marks alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use hotcell_protocol::message::journal::Author;
use hotcell_store::{Entry, Move, Why};
use serde::{Deserialize, Serialize};

use super::seen::{Look, Place, Seen};

/// An author may have about so many spent rows before they go into the log.
const MOST_SPENT: usize = 512;

/// One thing that the table learns. The journal's file is made of these.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Before {
        author: Author,
        path: Place,
        seen: Seen,
        obeyed: bool,
    },
    After {
        author: Author,
        path: Place,
        seen: Seen,
    },
    Detached {
        author: Author,
        path: Place,
    },
    Moved {
        author: Author,
        step: Move,
        is_left_out: bool,
    },
    /// A checkpoint has the author's steps. Unless it `is_over`, its files stay open.
    Published {
        author: Author,
        is_over: bool,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every row is an edit")]
pub enum Row {
    Edit(Pending),
    Move(Move),
}

/// An edit whose end may still change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pending {
    pub path: Place,
    pub before: Option<Entry>,
    pub look_before: Option<Look>,
    pub obeyed: bool,
    /// There is none while its author is writing.
    pub after: Option<Seen>,
    /// Where the file is now, until a later edit has that path.
    pub at: Option<Place>,
    /// Whether a rename relies on it, so that no later change may be folded into it.
    is_sealed: bool,
}

#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(from = "Rows", into = "Rows")]
pub struct Table {
    rows: BTreeMap<Key, Row>,
    /// The edits that have an `at`.
    latest: BTreeMap<PathBuf, Key>,
    /// The files that are open for writing, each with whether it still has that path.
    open: BTreeMap<(PathBuf, Author), bool>,
    made: u64,
    /// What `made` was when the spent rows were last counted.
    counted: u64,
}

/// An author, and the order of its rows.
type Key = (Author, u64);

#[derive(Serialize, Deserialize)]
struct Rows {
    rows: Vec<(Key, Row)>,
    open: Vec<(Place, Author, bool)>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.rows.len() + self.open.len()
    }

    pub fn authors(&self) -> BTreeSet<Author> {
        let next = |after: Bound<Key>| self.rows.range((after, Bound::Unbounded)).next();
        let first = next(Bound::Unbounded).map(|(key, _)| key.0);
        let of_rows = std::iter::successors(first, |&author| {
            next(Bound::Excluded((author, u64::MAX))).map(|(key, _)| key.0)
        });
        of_rows.chain(self.open.keys().map(|(_, author)| *author)).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }

    pub fn rows_of(&self, author: Author) -> impl Iterator<Item = &Row> {
        self.rows.range((author, 0)..=(author, u64::MAX)).map(|(_, row)| row)
    }

    /// The authors who have many rows that nothing builds on. Those would pile up for as long as
    /// their work lasts, and `gc` drops no version that the journal has. Deletions count only for
    /// who `is_job`, since one call may well delete many files.
    pub fn churning(&mut self, is_job: impl Fn(Author) -> bool) -> Vec<Author> {
        if self.made < self.counted + MOST_SPENT as u64 {
            return Vec::new();
        }
        self.counted = self.made;
        let mut authors = self.authors();
        authors.retain(|&author| {
            let is_job = is_job(author);
            let is_spent = |row: &&Row| match row {
                Row::Edit(it) => it.at.is_none() || (is_job && it.after == Some(Seen::NOTHING)),
                Row::Move(_) => true,
            };
            self.rows_of(author).filter(is_spent).count() >= MOST_SPENT
        });
        Vec::from_iter(authors)
    }

    /// Drops the rows of the paths that their authors have made and removed again. One that
    /// `is_in_tree` stays, to say whose that file was.
    pub fn drop_scratch(&mut self, is_in_tree: impl Fn(&Path) -> bool) {
        self.rows.retain(|_, row| match row {
            Row::Edit(it @ Pending { before: None, is_sealed: false, .. })
                if it.after == Some(Seen::NOTHING) && !is_in_tree(&it.path.0) =>
            {
                it.at.iter().for_each(|at| _ = self.latest.remove(&at.0));
                false
            }
            _ => true,
        });
    }

    /// What `path` held before its last edit, if the table has one, and who made that edit.
    pub fn former(&self, path: &Path) -> Option<(Author, Option<&Entry>)> {
        let key = self.latest.get(path)?;
        let Row::Edit(edit) = self.rows.get(key)? else { return None };
        Some((key.0, edit.before.as_ref()))
    }

    /// The author of the last edit of `path`.
    pub fn last_author(&self, path: &Path) -> Option<Author> {
        self.latest.get(path).map(|key| key.0)
    }

    /// Who has opened `path` for writing and not closed it, and whether their file is still there.
    pub fn writers(&self, path: &Path) -> impl Iterator<Item = (Author, bool)> {
        let all = (path.to_owned(), 0)..=(path.to_owned(), Author::MAX);
        self.open.range(all).map(|((_, author), is_there)| (*author, *is_there))
    }

    /// Leaves out the marks whose rows [`Self::drop_scratch`] would drop. A build can have very many.
    pub fn without_scratch(
        &self,
        inputs: Vec<Input>,
        is_in_tree: impl Fn(&Path) -> bool,
    ) -> Vec<Input> {
        // For each path: who has made it, unless others have had a part in it, and what it is now.
        let mut fates = HashMap::<&OsStr, (Option<Author>, Option<&Seen>)>::new();
        for input in &inputs {
            let (author, path, before, after) = match input {
                Input::Before { author, path, seen, .. } => (author, path, Some(seen), None),
                Input::After { author, path, seen } => (author, path, None, Some(seen)),
                Input::Detached { author, path } => (author, path, None, None),
                Input::Moved { .. } | Input::Published { .. } => return inputs,
            };
            let is_known = || self.latest.contains_key(&path.0) || is_in_tree(&path.0);
            let is_new = || before == Some(&Seen::NOTHING) && !is_known();
            let (maker, now) = fates
                .entry(path.0.as_os_str())
                .or_insert_with(|| (is_new().then_some(*author), before));
            let is_as_left = before.is_none() || before == *now;
            (*maker, *now) = (maker.filter(|it| it == author && is_as_left), after);
        }
        let matters = |input: &&Input| match input {
            Input::Before { path, .. }
            | Input::After { path, .. }
            | Input::Detached { path, .. } => !matches!(
                fates.get(path.0.as_os_str()),
                Some((Some(_), Some(Seen::Known(None, _))))
            ),
            _ => true,
        };
        inputs.iter().filter(matters).cloned().collect()
    }

    pub fn take(&mut self, input: Input) {
        match input {
            Input::Before { author, path, seen, obeyed } => {
                self.open.insert((path.0.clone(), author), true);
                self.begin(author, path, seen, obeyed);
            }
            Input::After { author, path: Place(path), seen } => {
                if let Some(edit) = self.own_edit(author, &path)
                    && (edit.after.is_none() || !seen.is_lost())
                {
                    edit.after = Some(seen);
                }
                self.open.remove(&(path, author));
            }
            Input::Detached { author, path: Place(path) } => {
                if let Some(edit) = self.own_edit(author, &path) {
                    edit.after.get_or_insert(Seen::LOST);
                }
                self.open.entry((path, author)).and_modify(|is_there| *is_there = false);
            }
            Input::Moved { author, step, is_left_out } => self.rename(author, step, is_left_out),
            Input::Published { author, is_over } => {
                let own = self.rows.extract_if((author, 0)..=(author, u64::MAX), |_, _| true);
                for (_, row) in own {
                    if let Row::Edit(Pending { at: Some(at), .. }) = row {
                        self.latest.remove(&at.0);
                    }
                }
                if is_over {
                    self.open.retain(|(_, other), _| *other != author);
                }
            }
        }
    }

    fn edit(&mut self, key: Key) -> Option<&mut Pending> {
        if let Row::Edit(edit) = self.rows.get_mut(&key)? { Some(edit) } else { None }
    }

    fn own_edit(&mut self, author: Author, path: &Path) -> Option<&mut Pending> {
        self.edit(*self.latest.get(path).filter(|key| key.0 == author)?)
    }

    fn begin(&mut self, author: Author, path: Place, mut seen: Seen, obeyed: bool) {
        if let Some(&key) = self.latest.get(&path.0)
            && let Some(last) = self.edit(key)
        {
            let end = last.after.get_or_insert_with(|| seen.clone());
            end.learn_from(&seen);
            seen.learn_from(end);
            // The guard puts back a protected file that work has removed and now makes again.
            let is_put_back = *end == Seen::NOTHING && seen.entry() == last.before;
            if key.0 == author && !last.is_sealed && (is_put_back || end.agrees_with(&seen)) {
                last.after = None;
                return;
            }
            last.at = None;
        }
        let (look_before, at) = (seen.look(), Some(path.clone()));
        let before = match seen {
            Seen::Known(entry, _) => entry,
            Seen::Unread(..) => Some(Entry::LeftOut(Why::Unkept)),
        };
        self.latest.insert(path.0.clone(), (author, self.made));
        let edit = Pending { path, before, look_before, obeyed, after: None, at, is_sealed: false };
        self.add(author, Row::Edit(edit));
    }

    fn add(&mut self, author: Author, row: Row) {
        self.rows.insert((author, self.made), row);
        self.made += 1;
    }

    fn take_latest_beneath(&mut self, top: &Path) -> Vec<(PathBuf, Key)> {
        let paths: Vec<_> = hotcell_fs::beneath(&self.latest, top).cloned().collect();
        paths.iter().filter_map(|path| self.latest.remove_entry(path)).collect()
    }

    fn rename(&mut self, author: Author, step: Move, is_left_out: bool) {
        if self.is_all_new(author, &step.from) {
            return self.make_anew(author, &step, is_left_out);
        }
        for (_, key) in self.take_latest_beneath(&step.to) {
            self.edit(key).into_iter().for_each(|edit| edit.at = None);
        }
        for (path, key) in self.take_latest_beneath(&step.from) {
            let at = step.carry(&path);
            if let Some(edit) = self.edit(key) {
                edit.is_sealed |=
                    path == step.from || edit.after.as_ref().is_some_and(|it| it.look().is_none());
                edit.at = Some(Place(at.clone()));
            }
            self.latest.insert(at, key);
        }
        self.add(author, Row::Move(step));
    }

    /// Whether `author` has made the folder `top`, and has moved nothing into it.
    fn is_all_new(&mut self, author: Author, top: &Path) -> bool {
        let is_made = |edit: &mut Pending| {
            let is_folder = |it: &Seen| matches!(it, Seen::Known(Some(it), _) if it.is_folder());
            edit.before.is_none() && !edit.is_sealed && edit.after.as_ref().is_some_and(is_folder)
        };
        let leads_in = |row: &Row| matches!(row, Row::Move(it) if it.to.starts_with(top));
        self.own_edit(author, top).is_some_and(is_made) && !self.rows_of(author).any(leads_in)
    }

    /// Many programs fill a folder under a name of the moment. It counts as made under its last.
    fn make_anew(&mut self, author: Author, step: &Move, is_left_out: bool) {
        for (path, key) in self.take_latest_beneath(&step.from) {
            let is_own = |edit: &mut Pending| key.0 == author && edit.before.is_none();
            if !self.edit(key).is_some_and(is_own) {
                self.latest.insert(path, key);
            } else if let Some(Row::Edit(edit)) = self.rows.remove(&key).filter(|_| !is_left_out) {
                let path = step.carry(&path);
                self.begin(author, Place(path.clone()), Seen::NOTHING, edit.obeyed);
                self.own_edit(author, &path)
                    .into_iter()
                    .for_each(|it| it.after = edit.after.clone());
            }
        }
    }
}

impl From<Rows> for Table {
    fn from(Rows { rows, open }: Rows) -> Self {
        let place = |(key, row): &(Key, Row)| match row {
            Row::Edit(edit) => Some((edit.at.clone()?.0, *key)),
            Row::Move(_) => None,
        };
        Self {
            latest: rows.iter().filter_map(place).collect(),
            made: rows.iter().map(|((_, order), _)| order.saturating_add(1)).max().unwrap_or(0),
            open: open.into_iter().map(|(path, author, is)| ((path.0, author), is)).collect(),
            rows: rows.into_iter().collect(),
            counted: 0,
        }
    }
}

impl From<Table> for Rows {
    fn from(Table { rows, open, .. }: Table) -> Self {
        let open = open.into_iter().map(|((path, author), is)| (Place(path), author, is));
        Self { rows: rows.into_iter().collect(), open: open.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(author: Author, path: &str, [before, after]: [Option<u32>; 2]) -> [Input; 2] {
        let seen = |mode: Option<u32>| Seen::Known(mode.map(Entry::folder), None);
        let path = Place(path.into());
        [
            Input::Before { author, path: path.clone(), seen: seen(before), obeyed: false },
            Input::After { author, path, seen: seen(after) },
        ]
    }

    #[test]
    fn only_what_one_author_has_made_and_removed_is_scratch() {
        let (made, removed) = ([None, Some(1)], [Some(1), None]);
        let left =
            |all: &[[Input; 2]]| Table::default().without_scratch(all.concat(), |_| false).len();
        assert_eq!(left(&[marks(1, "a", made), marks(1, "b", made), marks(1, "a", removed)]), 2);
        assert_eq!(left(&[marks(1, "a", made), marks(2, "a", removed)]), 4);
        assert_eq!(left(&[marks(1, "a", removed), marks(1, "a", made)]), 4);
        // Someone else has changed it in between, and the removal took that version.
        assert_eq!(left(&[marks(1, "a", made), marks(1, "a", [Some(2), None])]), 4);
    }

    #[test]
    fn a_path_that_was_made_and_removed_keeps_its_row_only_while_a_tree_has_it() {
        let mut table = Table::default();
        let steps = [[None, Some(1)], [Some(1), None]].into_iter();
        let inputs = steps.flat_map(|modes| ["a", "b"].map(|path| marks(1, path, modes)));
        inputs.flatten().for_each(|input| table.take(input));
        table.drop_scratch(|path| path == "b");
        assert_eq!(["a", "b"].map(|path| table.last_author(path.as_ref())), [None, Some(1)]);
        assert_eq!(table.len(), 1);
    }

    #[test]
    fn an_author_with_many_open_files_churns_once() {
        let mut table = Table::default();
        for number in 0..MOST_SPENT {
            marks(1, &format!("gone{number}"), [Some(1), None])
                .into_iter()
                .for_each(|it| table.take(it));
            let [opening, _] = marks(1, &format!("open{number}"), [None, Some(1)]);
            table.take(opening);
        }
        assert_eq!(table.churning(|_| true), [1]);
    }

    #[test]
    fn an_authors_steps_on_a_path_are_one_until_another_writes_there() {
        let mut table = Table::default();
        let steps = [(1, [1, 2]), (1, [2, 3]), (2, [3, 4]), (1, [4, 5])];
        let inputs = steps.map(|(author, modes)| marks(author, "a", modes.map(Some)));
        inputs.concat().into_iter().for_each(|input| table.take(input));
        assert_eq!([1, 2].map(|author| table.rows_of(author).count()), [2, 1]);
    }
}
