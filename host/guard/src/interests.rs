//! Tells the gates which paths to ask about. Every path that the rulings would not leave to work
//! must be among them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use hotcell_git::allowed::LISTS;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Beneath, HostTree, Interests, NameGlob};

use crate::enforcers::Enforcers;
use crate::git::sequencer;
use crate::rulings::OLD_REMOTES;
use crate::search::{Search, bulk_names, rebuilt_names};

/// The files that matter in a git folder. Any folder can become one, so they matter everywhere.
const OF_GIT: [&str; 10] = [
    ".git",
    "HEAD",
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "packed-refs",
    hotcell_git::alternates::FILE,
    "refs/stash",
    ".hotcell-*.sample",
];

pub fn gather(enforcers: &Enforcers, search: &Search, state: &Path) -> Interests {
    let glob = |names: &str, beneath| NameGlob {
        names: names.split('/').map(Into::into).collect(),
        is_private: false,
        beneath,
    };
    let files =
        OF_GIT.into_iter().chain(sequencer::FILES).chain(LISTS.hooks.iter().map(String::as_str));
    let mut globs: Vec<_> = files.map(|name| glob(name, Beneath::Nothing)).collect();
    globs.push(glob(".git/hooks", Beneath::All));
    globs.extend(OLD_REMOTES.map(|all| glob(&format!("{all}/*"), Beneath::Nothing)));
    globs.extend(["refs/heads", "refs/remotes"].map(|refs| glob(refs, Beneath::Refs)));
    globs.extend(search.name_globs());
    // Among the dependencies, a gate asks about no other symlink.
    let ways =
        enforcers.repositories.relative_hooks().flatten().filter(|it| *it != "." && *it != "..");
    globs.extend(
        ways.map(|name| NameGlob { names: vec![literal(name)], ..glob("", Beneath::Nothing) }),
    );

    // The cell's home and caches come out of hotcell's state, and the host obeys nothing in them.
    let trees = search.mounts.trees.iter().filter(|tree| !tree.host.starts_with(state));
    let trees = trees.map(|tree| HostTree {
        guest: WirePath::new(&tree.guest),
        host: WirePath::new(&tree.host),
        is_searched: search.is_top(&tree.host) || search.reaches(&tree.host.join("any")),
    });
    // A workspace can have thousands of repositories, whose own files the globs have already.
    let is_gits = |path: &&PathBuf| {
        path.parent().is_some_and(|folder| folder.ends_with(".git")) && crate::git::is_obeyed(path)
    };
    let Enforcers { protected, masks, .. } = enforcers;
    let (suspect_heads, suspect_tails) = hotcell_credentials::name_ends();
    let wire = |paths: &mut dyn Iterator<Item = &PathBuf>| paths.map(WirePath::new).collect();
    Interests {
        trees: trees.collect(),
        globs,
        protected: wire(&mut protected.named().filter(|path| !is_gits(path))),
        private: wire(
            &mut masks.hidden().keys().chain(masks.named()).chain(enforcers.suspects.followed()),
        ),
        ways: wire(
            &mut protected
                .held()
                .chain(enforcers.repositories.configured_tops())
                .chain(masks.links())
                .chain(search.spelled_out()),
        ),
        suspect_heads,
        suspect_tails,
        bulk: bulk_names(),
        rebuilt: rebuilt_names(),
        workspace: WirePath::new(&search.mounts.workspace),
        outer_git: search.mounts.outer_git.as_ref().map(WirePath::new),
    }
}

/// The glob that matches only `name`.
fn literal(name: &OsStr) -> Vec<u8> {
    let quoted = |&byte: &u8| b"*?[\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    name.as_encoded_bytes().iter().flat_map(quoted).collect()
}
