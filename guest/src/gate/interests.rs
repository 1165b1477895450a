//! Tells which paths the brain wants to be asked about. Every call of work's passes here.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bincode::{Decode, Encode};
use gix_glob::wildmatch;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Beneath, HostTree, Interests, NameGlob, names_a_submodule};

use super::substitutes::Substitute;

/// All that PID 1 tells a gate.
#[derive(Default, Encode, Decode)]
pub struct Briefing {
    pub interests: Interests,
    pub substitutes: Vec<(WirePath, Substitute)>,
}

/// A [`Briefing`], arranged for looking things up.
#[derive(Default)]
pub struct View {
    /// The innermost first.
    trees: Vec<HostTree>,
    /// By the first byte of their last name, or else by its last byte. Most names meet none.
    globs: HashMap<Anchor, Vec<NameGlob>>,
    /// With whether each is private.
    named: HashMap<Vec<u8>, bool>,
    ways: HashSet<Vec<u8>>,
    suspect_heads: Vec<String>,
    /// By their last byte.
    suspect_tails: HashMap<u8, Vec<String>>,
    bulk: HashSet<Vec<u8>>,
    rebuilt: HashSet<Vec<u8>>,
    /// Its path on the host.
    workspace: WirePath,
    outer_git: Option<WirePath>,
    substitutes: HashMap<Vec<u8>, Substitute>,
    /// The last names of the substitutes that are files.
    substituted_names: HashSet<Vec<u8>>,
}

type HostPath<'a> = Cow<'a, [u8]>;

#[derive(PartialEq, Eq, Hash)]
enum Anchor {
    First(u8),
    Last(u8),
    None,
}

/// What the gate must mind about one path.
#[derive(Clone, Copy, Default)]
pub struct Interest {
    /// It lies in a tree of the host.
    pub is_hosts: bool,
    /// It is not changed unasked.
    pub is_guarded: bool,
    /// It is not even read unasked.
    pub is_private: bool,
    /// As a folder, it would hold guarded files whatever their names.
    pub is_protected_folder: bool,
    /// The host may go through it to a guarded path.
    pub is_way: bool,
    /// A file of this name may come to hold a secret.
    pub is_suspect: bool,
    /// It lies among dependencies, or in a build's output.
    pub is_bulk: bool,
    /// How many names it has beneath the top of its tree.
    pub depth: usize,
}

impl Interest {
    pub fn matters(self) -> bool {
        self.is_guarded || self.is_suspect
    }
}

impl View {
    pub fn new(Briefing { interests, substitutes }: &Briefing) -> Self {
        let mut view = Self {
            trees: interests.trees.clone(),
            suspect_heads: interests.suspect_heads.clone(),
            bulk: interests.bulk.iter().map(|name| name.clone().into_bytes()).collect(),
            rebuilt: interests.rebuilt.iter().map(|name| name.clone().into_bytes()).collect(),
            workspace: interests.workspace.clone(),
            outer_git: interests.outer_git.clone(),
            ..Self::default()
        };
        view.trees.sort_by_key(|tree| std::cmp::Reverse(bytes(tree.guest.as_path()).len()));
        for glob in &interests.globs {
            view.globs.entry(anchor_of(glob)).or_default().push(glob.clone());
        }
        for tail in &interests.suspect_tails {
            let last = tail.bytes().last().unwrap_or_default();
            view.suspect_tails.entry(last).or_default().push(tail.clone());
        }
        for (paths, is_private) in [(&interests.protected, false), (&interests.private, true)] {
            view.named.extend(paths.iter().map(|it| (bytes(it.as_path()).to_vec(), is_private)));
        }
        for path in interests.protected.iter().chain(&interests.private).chain(&interests.ways) {
            let mut ways = path.as_path().ancestors();
            while ways.next().is_some_and(|way| view.ways.insert(bytes(way).to_vec())) {}
        }
        for (path, substitute) in substitutes {
            let name =
                path.as_path().file_name().filter(|_| matches!(substitute, Substitute::File(_)));
            view.substituted_names.extend(name.map(|name| name.as_bytes().to_vec()));
            view.substitutes.insert(bytes(path.as_path()).to_vec(), substitute.clone());
        }
        view
    }

    /// The tree that `path` lies in, the rest of `path` beneath that, and its path on the host.
    fn on_host<'p>(&self, path: &'p Path) -> Option<(&HostTree, &'p [u8], HostPath<'p>)> {
        let beneath = |tree: &HostTree| {
            let rest = bytes(path).strip_prefix(bytes(tree.guest.as_path()))?;
            (rest.is_empty() || rest[0] == b'/').then_some(rest)
        };
        let (tree, rest) = self.trees.iter().find_map(|tree| Some((tree, beneath(tree)?)))?;
        let host = match tree.host == tree.guest {
            true => Cow::Borrowed(bytes(path)),
            false => Cow::Owned([bytes(tree.host.as_path()), rest].concat()),
        };
        Some((tree, rest, host))
    }

    /// The path from the top of the workspace, if the cell's `path` lies beneath that or in its git
    /// folder.
    pub fn in_workspace(&self, path: &Path) -> Option<Vec<u8>> {
        let (_, _, host) = self.on_host(path)?;
        let beneath = |top: &WirePath| host.strip_prefix(bytes(top.as_path()))?.strip_prefix(b"/");
        let in_outer = || Some([b".git/", beneath(self.outer_git.as_ref()?)?].concat());
        beneath(&self.workspace).map(<[u8]>::to_vec).or_else(in_outer)
    }

    /// Whether the cell's `path` lies in a tree of the host.
    pub fn is_hosts(&self, path: &Path) -> bool {
        self.on_host(path).is_some()
    }

    /// Whether the cell's `path` is the workspace's own folder.
    pub fn is_workspace(&self, path: &Path) -> bool {
        self.on_host(path).is_some_and(|(_, _, host)| *host == *bytes(self.workspace.as_path()))
    }

    /// Whether the journal may leave out a folder of this name.
    pub fn is_rebuilt(&self, name: &[u8]) -> bool {
        self.rebuilt.contains(name)
    }

    /// `path` is the cell's, and has no symlink above it.
    pub fn interest(&self, path: &Path) -> Interest {
        let Some((tree, rest, host)) = self.on_host(path) else { return Interest::default() };
        let depth = memchr::memchr_iter(b'/', rest).count();
        let mut interest = Interest { is_hosts: true, depth, ..Interest::default() };
        interest.is_way = self.ways.contains(&*host);

        let ends = memchr::memchr_iter(b'/', &host).chain([host.len()]);
        for &is_private in ends.filter_map(|end| self.named.get(&host[..end])) {
            interest.add(is_private, true);
        }
        let names: Vec<&[u8]> = host.split(|&byte| byte == b'/').skip(1).collect();
        let first = names.len() - depth;
        for at in first..names.len() {
            let (above, below) = names.split_at(at + 1);
            let name = names[at];
            let anchors = [
                name.first().map(|&it| Anchor::First(it)),
                name.last().map(|&it| Anchor::Last(it)),
            ];
            let globs = anchors.into_iter().flatten().chain([Anchor::None]);
            let globs = globs.filter_map(|anchor| self.globs.get(&anchor)).flatten();
            let is_spared = |glob: &NameGlob| {
                glob.beneath == Beneath::AllButWorkTrees && names_a_submodule(&above[first..])
            };
            for glob in globs.filter(|glob| reaches(glob, above, below) && !is_spared(glob)) {
                interest.add(glob.is_private, glob.beneath != Beneath::Nothing);
            }
            interest.is_bulk |= !below.is_empty() && self.bulk.contains(name);
        }
        if let [folders @ .., name] = &names[first..] {
            let is_gits = folders.contains(&&b".git"[..]) || tree.host.as_path().ends_with(".git");
            interest.is_suspect = match is_gits {
                true => name.starts_with(b"config"),
                false => tree.is_searched && !interest.is_bulk && self.is_suspect(name),
            };
        }
        interest
    }

    fn is_suspect(&self, name: &[u8]) -> bool {
        let name = name.to_ascii_lowercase();
        let Some(&last) = name.last() else { return false };
        let mut tails = self.suspect_tails.get(&last).into_iter().flatten();
        memchr::memrchr(b'.', &name).is_none_or(|dot| dot == 0)
            || tails.any(|tail| name.ends_with(tail.as_bytes()))
            || self.suspect_heads.iter().any(|head| name.starts_with(head.as_bytes()))
    }

    /// What covers `path`, or closes a folder above it.
    pub fn substitute(&self, path: &Path) -> Option<&Substitute> {
        if self.substitutes.is_empty() {
            return None;
        }
        let is_closed = |it: &&Substitute| matches!(it, Substitute::Closed);
        let mut above = path.ancestors().skip(1).filter_map(|it| self.substitutes.get(bytes(it)));
        above.find(is_closed).or_else(|| self.substitutes.get(bytes(path)))
    }

    pub fn has_substitute_files(&self) -> bool {
        !self.substituted_names.is_empty()
    }

    pub fn may_have_substitute(&self, name: &OsStr) -> bool {
        self.substituted_names.contains(name.as_bytes())
    }
}

impl Interest {
    fn add(&mut self, is_private: bool, holds_beneath: bool) {
        self.is_guarded = true;
        self.is_private |= is_private;
        self.is_protected_folder |= holds_beneath && !is_private;
    }
}

/// Whether `glob` matches the end of `above`, and holds for what lies `below` that.
fn reaches(glob: &NameGlob, above: &[&[u8]], below: &[&[u8]]) -> bool {
    let Some(start) = above.len().checked_sub(glob.names.len()) else { return false };
    let holds = match (glob.beneath, below) {
        (Beneath::Nothing, _) => below.is_empty(),
        (Beneath::AllButWorkTrees, [b"worktrees", _, _, ..]) => false,
        (Beneath::Refs, [.., name]) => {
            !name.ends_with(b".lock") && !above[..start].ends_with(&[b".git", b"logs"])
        }
        _ => true,
    };
    let matches = |(glob, name): (&Vec<u8>, &&[u8])| {
        wildmatch(glob[..].into(), (*name).into(), wildmatch::Mode::empty())
    };
    holds && glob.names.iter().zip(&above[start..]).rev().all(matches)
}

fn anchor_of(glob: &NameGlob) -> Anchor {
    let name = glob.names.last().map_or(&[][..], Vec::as_slice);
    let is_plain = |byte: &&u8| !b"*?[]\\".contains(byte);
    let first = name.first().filter(is_plain).map(|&byte| Anchor::First(byte));
    first.or(name.last().filter(is_plain).map(|&byte| Anchor::Last(byte))).unwrap_or(Anchor::None)
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view() -> View {
        let glob = |names: &str, is_private, beneath| NameGlob {
            names: names.split('/').map(Into::into).collect(),
            is_private,
            beneath,
        };
        let tree = |guest: &str, host: &str| HostTree {
            guest: WirePath::new(guest),
            host: WirePath::new(host),
            is_searched: true,
        };
        let interests = Interests {
            trees: vec![tree("/data", "/home/a/.claude/x"), tree("/p", "/p")],
            globs: vec![
                glob(".claude", false, Beneath::AllButWorkTrees),
                glob(".github/hooks", false, Beneath::All),
                glob("*.code-workspace", false, Beneath::All),
                glob("refs/heads", false, Beneath::Refs),
                glob(".env.*", true, Beneath::Nothing),
            ],
            protected: vec![WirePath::new("/home/a/.claude/x/tools/checks")],
            suspect_tails: vec![".json".into()],
            bulk: vec!["target".into()],
            workspace: WirePath::new("/home/a/.claude/x/tools"),
            ..Interests::default()
        };
        View::new(&Briefing { interests, substitutes: Vec::new() })
    }

    #[test]
    fn a_glob_holds_as_far_beneath_its_match_as_it_says() {
        let is_guarded = |path: &&str| view().interest(path.as_ref()).is_guarded;
        let guarded = [
            "/p/a/.claude/b/c",
            "/p/.claude/worktrees/x",
            "/p/.claude/worktrees/x/.claude/a",
            "/p/.github/hooks/a",
            "/p/a.code-workspace",
            "/p/.git/refs/heads/a/b",
            "/p/.env.local",
            "/data/tools/checks/a",
        ];
        let free = [
            "/p/.claude/worktrees/x/a",
            "/p/hooks/a",
            "/p/.git/refs/heads/a.lock",
            "/p/.git/logs/refs/heads/a",
            "/p/.env.d/a",
            "/data/a",
            "/px/.claude",
        ];
        assert_eq!(guarded.iter().find(|path| !is_guarded(path)), None);
        assert_eq!(free.iter().find(|path| is_guarded(path)), None);
        assert!(view().interest("/data/tools".as_ref()).is_way);
    }

    #[test]
    fn the_workspace_is_found_by_its_path_on_the_host() {
        let paths = ["/data/tools/a/b", "/data/tools", "/data/toolshed/a", "/p/a"];
        let found = paths.map(|path| view().in_workspace(path.as_ref()));
        assert_eq!(found, [Some(b"a/b".to_vec()), None, None, None]);
    }

    #[test]
    fn files_are_suspect_by_name_outside_builds_and_gits_stores() {
        let paths =
            ["/p/A.JSON", "/p/id", "/p/.git/config", "/p/a.c", "/p/target/id", "/p/.git/index"];
        let found = paths.map(|path| view().interest(path.as_ref()).is_suspect);
        assert_eq!(found, [true, true, true, false, false, false]);
    }
}
