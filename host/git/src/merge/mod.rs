//! Takes over, key by key, what a cell changed in a file of git's configuration.
//!
//! [`changes`] finds what changed, this module judges it, and [`edit`] writes the result. [`plain`]
//! says when the cell's own text will do.

mod changes;
mod edit;
mod plain;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use self::changes::{Change, Comparison, Value};
use self::edit::Edits;
use crate::config::{self, Setting};
use crate::logins::{cleaned, holds_credential};

/// What [`merge`] makes of a cell's write.
pub struct Merged {
    /// The host's file with the admitted changes. It has the person's credentials.
    pub text: Vec<u8>,
    /// The dotted names of the keys whose changes were left out, each once. They are the cell's
    /// text, so they need escaping before they are shown.
    pub refused: Vec<String>,
}

/// Makes in `onto` those changes from `before` to `after` that `allows` admits. None if one of the
/// three is no config file.
///
/// `onto` is the host's file. `before` is what the cell saw: the same text, its cleaned copy, or an
/// older version of either. `after` is what the cell wrote.
///
/// A key has changed if its list of values differs. The change is admitted if `allows` holds for
/// each value that is added or removed, and for all of them if their order changed. The result
/// is `after` if `onto` equals `before`, nothing is refused or moved, and `after` can be read in
/// only one way. Otherwise it is `onto`, with the lines of the admitted changes edited.
///
/// # Credentials
///
/// `allows` is also given, as `onto` has it, each setting with a credential that a change would
/// drop or could send elsewhere. A URL that only moves to another remote keeps its credential, and
/// `allows` sees it cleaned. So the caller must:
///
/// - refuse in `allows` each setting for which [`holds_credential`] is true and which is among
///   [`config::parse`] of `onto`. Any other credential is the cell's own;
/// - refuse the keys that reroute requests, such as `url.*.insteadOf` and `http.proxy`;
/// - show the cell the result only through [`without_credentials`](crate::without_credentials).
///
/// To apply a write that a person approved, pass an `allows` that admits everything.
pub fn merge(
    onto: &[u8],
    before: &[u8],
    after: &[u8],
    allows: &dyn Fn(&Setting) -> bool,
) -> Option<Merged> {
    let (host, old, new) = (config::parse(onto)?, config::parse(before)?, config::parse(after)?);
    let Comparison { changes, keeps_order } = changes::compare(&host, &old, &new);
    let judge = Judge::new(&host, &old, allows);

    let mut moves = Moves::among(&changes, &host);
    let verdicts = |moves: &Moves<'_>| -> Vec<bool> {
        changes.iter().map(|change| judge.admits(change, moves)).collect()
    };
    let mut admitted = verdicts(&moves);
    // Half of a move would lose a credential, or copy it.
    if changes.iter().zip(&admitted).any(|(change, admitted)| !admitted && moves.touch(change)) {
        moves = Moves::default();
        admitted = verdicts(&moves);
    }

    let with_verdict = |wanted: bool| {
        changes.iter().zip(&admitted).filter(move |(_, it)| **it == wanted).map(|(it, _)| it)
    };
    let refused = names(with_verdict(false));

    if onto == before && refused.is_empty() && keeps_order && plain::is_plain(after) {
        return Some(Merged { text: after.to_vec(), refused });
    }
    if !admitted.contains(&true) {
        return Some(Merged { text: onto.to_vec(), refused });
    }
    let mut edits = Edits::default();
    with_verdict(true).for_each(|change| plan(change, &host, &moves, &mut edits));
    Some(match edits.apply(onto, &host) {
        Some(text) => Merged { text, refused },
        None => Merged { text: onto.to_vec(), refused: names(changes.iter()) },
    })
}

fn names<'a>(changes: impl Iterator<Item = &'a Change<'a>>) -> Vec<String> {
    let mut seen = HashSet::new();
    changes.map(|change| change.key.name()).filter(|name| seen.insert(name.clone())).collect()
}

/// The values with a credential that the cell removed in one place and added in another.
#[derive(Default)]
struct Moves<'a> {
    /// Their places among the host's settings.
    sources: HashSet<usize>,
    /// For the place of each among the cell's new settings, the host's setting.
    targets: HashMap<usize, &'a Setting>,
}

impl<'a> Moves<'a> {
    fn among(changes: &[Change<'a>], host: &'a [Setting]) -> Self {
        // The value moves whole, so its credential stays with its host.
        let likeness = |setting: &'a Setting| {
            let scope = setting.subsection.as_ref().filter(|_| setting.section != "remote");
            (&setting.section, scope, &setting.key, &setting.value)
        };
        let mut removed = HashMap::<_, Vec<usize>>::new();
        for (seen, place) in changes.iter().flat_map(|change| &change.removed).rev() {
            let Some(place) = *place else { continue };
            let is_in_value = cleaned(host[place].clone()).is_some_and(|clean| {
                clean.subsection == host[place].subsection && clean.value != host[place].value
            });
            if is_in_value {
                removed.entry(likeness(seen)).or_default().push(place);
            }
        }
        let mut moves = Self::default();
        for (number, setting) in changes.iter().flat_map(Change::added) {
            if let Some(place) = removed.get_mut(&likeness(setting)).and_then(Vec::pop) {
                moves.sources.insert(place);
                moves.targets.insert(number, &host[place]);
            }
        }
        moves
    }

    fn touch(&self, change: &Change<'_>) -> bool {
        change.dropped().any(|place| self.sources.contains(&place))
            || change.added().any(|(number, _)| self.targets.contains_key(&number))
    }
}

/// Asks the caller's `allows` about all that a change concerns.
struct Judge<'a> {
    host: &'a [Setting],
    allows: &'a dyn Fn(&Setting) -> bool,
    /// The sections with a password or token that must stay with the address beside it.
    pinned: HashSet<(&'a str, &'a Option<Vec<u8>>)>,
    /// The values that the cell saw, if a credential that git sends to any server rules out others.
    known_values: Option<HashSet<&'a Option<Vec<u8>>>>,
}

impl<'a> Judge<'a> {
    fn new(host: &'a [Setting], old: &'a [Setting], allows: &'a dyn Fn(&Setting) -> bool) -> Self {
        let secrets = host.iter().filter(|it| cleaned((*it).clone()).is_none() && !allows(it));
        let goes_anywhere = |it: &Setting| {
            matches!(&*it.section, "http" | "credential")
                && it.subsection.is_none()
                && matches!(&*it.key, "extraheader" | "helper")
                && holds_credential(it)
                && !allows(it)
        };
        Self {
            host,
            allows,
            pinned: secrets.map(|it| (&*it.section, &it.subsection)).collect(),
            known_values: (host.iter().any(goes_anywhere))
                .then(|| old.iter().map(|it| &it.value).collect()),
        }
    }

    fn admits(&self, change: &Change<'_>, moves: &Moves<'_>) -> bool {
        let allows = self.allows;
        let allows_cleaned = |it: &Setting| cleaned(it.clone()).is_some_and(|it| allows(&it));
        let may_remove = |&(seen, place): &(&Setting, Option<usize>)| match place {
            Some(place) if moves.sources.contains(&place) => allows_cleaned(seen),
            Some(place) => allows(seen) && allows(&self.host[place]),
            None => allows(seen),
        };
        let may_add = |(number, setting): (usize, &Setting)| {
            edit::can_write(setting)
                && match moves.targets.contains_key(&number) {
                    true => allows_cleaned(setting),
                    false => allows(setting) && !self.attracts_a_credential(setting),
                }
        };
        let Setting { section, subsection, key, .. } = change.key;
        let is_address = ["url", "host", "server", "proxy"].iter().any(|word| key.contains(word));
        !(is_address && self.pinned.contains(&(&**section, subsection)))
            && change.removed.iter().all(may_remove)
            && change.overwritten.iter().all(|&place| allows(&self.host[place]))
            && change.added().all(may_add)
    }

    fn attracts_a_credential(&self, setting: &Setting) -> bool {
        let is_url = memchr::memmem::find(setting.value.as_deref().unwrap_or_default(), b"://");
        is_url.is_some()
            && self.known_values.as_ref().is_some_and(|known| !known.contains(&setting.value))
    }
}

/// Says where the values of an admitted change go: beside the key's others, if it has any.
fn plan(change: &Change<'_>, host: &[Setting], moves: &Moves<'_>, edits: &mut Edits) {
    // The host's header may have a login that the cell did not see. Nothing new goes under that.
    let fits = |place: &usize| host[*place].subsection == change.key.subsection;
    let kept = |value: &Value<'_>| match value {
        Value::Kept(place) => Some(*place).filter(fits),
        Value::Added(..) => None,
    };
    let first_kept = change.values.iter().find_map(kept);
    let first_place = change.dropped().filter(fits).chain(first_kept).min();
    edits.removed.extend(change.dropped());
    let mut previous = None;
    for value in &change.values {
        previous = kept(value).or(previous);
        let Value::Added(number, setting) = *value else { continue };
        let value = moves.targets.get(&number).copied().unwrap_or(setting).value.clone();
        let list = match (previous, first_place) {
            (Some(place), _) => edits.after.entry(place).or_default(),
            (None, Some(place)) => edits.before.entry(place).or_default(),
            (None, None) => &mut edits.elsewhere,
        };
        list.push(Setting { value, ..setting.clone() });
    }
}
