//! What becomes of one path.

use hotcell_guard::PathClass;
use hotcell_protocol::message::{Node, NodeKind};
use hotcell_sync::{alike, bare, is_file, is_folder};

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
    /// The cell's change may not land, and stays where it is.
    Leave,
    /// The cell changed what the host deleted.
    Revive,
    /// The host changed what the cell deleted.
    Retain,
    /// The cell's version goes beside the host's.
    KeepBoth,
}

/// The host's `node`, as the copy is to have it.
pub fn outward(node: Option<&Node>, class: PathClass) -> Option<Node> {
    match class {
        PathClass::Unseen => None,
        PathClass::Withheld if is_folder(node) => Some(bare(NodeKind::Folder, 0o700)),
        PathClass::Withheld => node.map(|_| bare(NodeKind::File, 0)),
        _ => node.cloned(),
    }
}

/// `entangled` says that the host changed another file of the same database.
pub fn verdict(before: &Pair, now: &Pair, class: PathClass, entangled: bool) -> Verdict {
    let (here, there) = (now.here.as_ref(), now.there.as_ref());
    let changed_here = !alike(here, before.here.as_ref());
    if alike(there, before.there.as_ref()) {
        return if changed_here { Verdict::Send } else { Verdict::Unchanged };
    }
    if here == there && !is_file(here) {
        return Verdict::Agreed;
    }
    match class {
        PathClass::Open => {}
        _ if here.is_none() => return Verdict::Leave,
        PathClass::Known if !changed_here => return Verdict::Leave,
        _ => return Verdict::Undo,
    }
    match (here, there) {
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
    use super::*;

    /// Sizes stand for versions, and 0 for no file. Both sides had version 1.
    fn of(here: u64, there: u64, class: PathClass) -> Verdict {
        let file = |size| (size > 0).then(|| Node { size, ..bare(NodeKind::File, 0o644) });
        let before = Pair { here: file(1), there: file(1) };
        verdict(&before, &Pair { here: file(here), there: file(there) }, class, false)
    }

    #[test]
    fn no_change_of_either_side_is_lost() {
        use Verdict::*;
        let expected =
            [[Agreed, Send, Revive], [Fetch, Unchanged, Fetch], [Retain, Send, KeepBoth]];
        assert_eq!(
            [0, 1, 2].map(|here| [0, 1, 2].map(|there| of(here, there, PathClass::Open))),
            expected
        );
    }

    #[test]
    fn only_what_is_open_comes_back() {
        for class in
            [PathClass::Known, PathClass::Protected, PathClass::Withheld, PathClass::Unseen]
        {
            for (here, there) in [(0, 2), (1, 0), (1, 2), (2, 0), (2, 2)] {
                assert!(matches!(of(here, there, class), Verdict::Undo | Verdict::Leave));
            }
        }
    }
}
