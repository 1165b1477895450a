//! Finds the keys that a cell changed, and the host's settings that each change concerns.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::config::Setting;
use crate::logins::cleaned;

pub struct Comparison<'a> {
    pub changes: Vec<Change<'a>>,
    /// Whether the settings that the cell kept are in their old order, across all keys.
    pub keeps_order: bool,
}

/// One key whose list of values differs. A place is an index into the host's settings.
pub struct Change<'a> {
    /// One of the key's settings, for its name.
    pub key: &'a Setting,
    /// The new list, without the old values that the host no longer has.
    pub values: Vec<Value<'a>>,
    /// What the cell removed, as it saw it, and its place if the host still has it.
    pub removed: Vec<(&'a Setting, Option<usize>)>,
    /// The places of values that the cell did not see, and that its own replace.
    pub overwritten: Vec<usize>,
}

pub enum Value<'a> {
    /// The host has it at this place.
    Kept(usize),
    /// It has this index among the cell's new settings.
    Added(usize, &'a Setting),
}

impl<'a> Change<'a> {
    pub fn added(&self) -> impl Iterator<Item = (usize, &'a Setting)> {
        self.values.iter().filter_map(|value| match *value {
            Value::Added(number, setting) => Some((number, setting)),
            Value::Kept(_) => None,
        })
    }

    /// The places of the host's settings that go.
    pub fn dropped(&self) -> impl Iterator<Item = usize> {
        self.removed.iter().filter_map(|(_, place)| *place).chain(self.overwritten.iter().copied())
    }
}

/// Indexes of settings, each of which can be taken once by an equal setting.
struct Pool<'a>(HashMap<&'a Setting, VecDeque<usize>>);

impl<'a> Pool<'a> {
    fn new(settings: &'a [Setting], indexes: &[usize]) -> Self {
        let mut pool = HashMap::<_, VecDeque<_>>::new();
        indexes.iter().for_each(|&at| pool.entry(&settings[at]).or_default().push_back(at));
        Self(pool)
    }

    fn take(&mut self, setting: &Setting) -> Option<usize> {
        self.0.get_mut(setting)?.pop_front()
    }
}

/// Compares `old` with `new`. The changes are in the order of `new`, then the keys that are gone.
pub fn compare<'a>(host: &[Setting], old: &'a [Setting], new: &'a [Setting]) -> Comparison<'a> {
    // Each of the host's settings as the cell knows it, or would.
    let known: HashSet<_> = old.iter().chain(new).collect();
    let view = |it: &Setting| match known.contains(it) {
        true => it.clone(),
        false => cleaned(it.clone()).unwrap_or_else(|| it.clone()),
    };
    let views: Vec<_> = host.iter().map(view).collect();

    let (mut numbers, mut keys) = (HashMap::new(), Vec::<[Vec<usize>; 3]>::new());
    for (side, settings) in [new, old, &views].into_iter().enumerate() {
        for (at, it) in settings.iter().enumerate() {
            let number =
                *numbers.entry((&it.section, &it.subsection, &it.key)).or_insert_with(|| {
                    keys.push(Default::default());
                    keys.len() - 1
                });
            keys[number][side].push(at);
        }
    }

    let (mut changes, mut origins) = (Vec::new(), vec![None; new.len()]);
    for [in_new, in_old, in_host] in &keys {
        let mut pool = Pool::new(old, in_old);
        let mut sources: Vec<_> = in_new.iter().map(|&at| pool.take(&new[at])).collect();
        // The last value wins, so a new order counts as a new list.
        if !sources.iter().flatten().is_sorted() {
            sources.fill(None);
        }
        in_new.iter().zip(&sources).for_each(|(&at, &source)| origins[at] = source);
        let kept: HashSet<_> = sources.iter().flatten().collect();
        if kept.len() == in_old.len() && kept.len() == in_new.len() {
            continue;
        }

        let mut pool = Pool::new(&views, in_host);
        let places: HashMap<_, _> = in_old.iter().map(|&at| (at, pool.take(&old[at]))).collect();
        let values = in_new.iter().zip(&sources).filter_map(|(&at, source)| match source {
            Some(source) => places[source].map(Value::Kept),
            // The host's side may have made the same change.
            None => Some(pool.take(&new[at]).map_or(Value::Added(at, &new[at]), Value::Kept)),
        });
        let values = values.collect();
        let replaces_all = kept.is_empty() && !in_new.is_empty();
        let gone = in_old.iter().filter(|at| !kept.contains(at));
        changes.push(Change {
            key: in_new.first().map_or_else(|| &old[in_old[0]], |&at| &new[at]),
            values,
            removed: gone.map(|at| (&old[*at], places[at])).collect(),
            overwritten: pool.0.into_values().flatten().filter(|_| replaces_all).collect(),
        });
    }
    Comparison { changes, keeps_order: origins.iter().flatten().is_sorted() }
}
