//! What becomes of one path.

use hotcell_sync::{alike, is_file, is_folder};

use super::ledger::Pair;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Unchanged,
    /// Both sides came to the same.
    Agreed,
    Send,
    Fetch,
    /// The cell's change may not land, and the host's version replaces it.
    Undo,
    /// The cell changed what the host deleted.
    Revive,
    /// The host changed what the cell deleted.
    Retain,
    /// The cell's version goes beside the host's.
    KeepBoth,
}

/// `is_closed` says that no change of the cell's may replace what the host has, and `entangled` that
/// the host changed another file of the same database.
pub fn verdict(before: &Pair, now: &Pair, is_closed: bool, entangled: bool) -> Verdict {
    let (here, there) = (now.here.as_ref(), now.there.as_ref());
    let changed_here = !alike(here, before.here.as_ref());
    if alike(there, before.there.as_ref()) {
        return if changed_here { Verdict::Send } else { Verdict::Unchanged };
    }
    if here == there && !is_file(here) {
        return Verdict::Agreed;
    }
    match (here, there) {
        _ if is_closed => Verdict::Undo,
        // One that is new there was made on the way to something else, with a mode of nobody's choice.
        _ if is_folder(here) && is_folder(there) && (changed_here || before.there.is_none()) => {
            Verdict::Send
        }
        (_, Some(_)) if entangled && is_file(there) => Verdict::KeepBoth,
        _ if !changed_here && !entangled => Verdict::Fetch,
        (None, _) => Verdict::Revive,
        (_, None) => Verdict::Retain,
        // It fails, and says so, unless the cell's folder is empty.
        _ if is_folder(there) => Verdict::Send,
        _ => Verdict::KeepBoth,
    }
}

#[cfg(test)]
mod tests {
    use hotcell_protocol::message::{Node, NodeKind};
    use hotcell_sync::bare;

    use super::*;

    /// Sizes stand for versions, and 0 for no file. Both sides had version 1.
    fn of(here: u64, there: u64, is_closed: bool) -> Verdict {
        let file = |size| (size > 0).then(|| Node { size, ..bare(NodeKind::File, 0o644) });
        let before = Pair { here: file(1), there: file(1) };
        verdict(&before, &Pair { here: file(here), there: file(there) }, is_closed, false)
    }

    #[test]
    fn no_change_of_either_side_is_lost() {
        use Verdict::*;
        let expected =
            [[Agreed, Send, Revive], [Fetch, Unchanged, Fetch], [Retain, Send, KeepBoth]];
        assert_eq!([0, 1, 2].map(|here| [0, 1, 2].map(|there| of(here, there, false))), expected);
    }

    #[test]
    fn nothing_replaces_what_is_closed() {
        for (here, there) in [(1, 0), (1, 2), (2, 0), (2, 2)] {
            assert_eq!(of(here, there, true), Verdict::Undo);
        }
    }
}
