//! What a command did that succeeded, but not with the result that it has outside a cell.

use std::path::{Component, Path};

use bincode::{Decode, Encode};

use crate::WirePath;

/// The folders that everyone knows to be temporary.
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// What tools keep for themselves in a home folder, under a name without a dot.
const CACHES: [&str; 9] = [
    "go",
    "snap",
    "node_modules",
    "nltk_data",
    "scikit_learn_data",
    "tensorflow_datasets",
    "perl5",
    "Library",
    "R",
];

/// One thing that the hands saw a lease do. The brain puts it into words, and nothing rests on it.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Remark {
    /// What happened.
    pub kind: RemarkKind,
    /// The path in the cell that it happened to.
    pub path: WirePath,
}

/// Says what a [`Remark`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum RemarkKind {
    /// The lease read the [notice](super::Notice) in a private file's place.
    ReadNotice,
    /// The lease or another one did, and the hands cannot tell which.
    MayHaveReadNotice,
    /// The lease unpacked or copied a file over a read-only cover, and that was dropped.
    Skipped,
    /// The lease wrote to a [stray](Surroundings::stray) path.
    Strayed,
    /// The lease was refused a work tree of a host's repository in a place that the host lacks.
    WorkTreeRefused,
    /// The lease's [fence](super::Fence) kept it from the path.
    Fenced,
    /// The lease's fence refused it a socket. The path is empty.
    KeptOffline,
}

/// The places by which a path is judged to be [stray](Self::stray), as the cell has them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Surroundings {
    /// The workspace.
    pub workspace: WirePath,
    /// The folders outside the workspace that its repository needs.
    pub git_folders: Vec<WirePath>,
    /// The person's home folder.
    pub home: WirePath,
}

impl Surroundings {
    /// Whether `path` lies in the workspace or in its repository.
    pub fn holds(&self, path: &Path) -> bool {
        [&self.workspace]
            .into_iter()
            .chain(&self.git_folders)
            .any(|it| path.starts_with(it.as_path()))
    }

    /// Says whether a person would look on the host for what work writes to `path`, which no mount
    /// shares. That is so beside the workspace and in the home folder, and wherever work `climbed`
    /// out of the workspace with `..`. It is not so for scratch files, caches and dot-files.
    ///
    /// Returns the first part of `path` that does not lead to the workspace or to the home folder.
    pub fn stray<'a>(&self, path: &'a Path, climbed: bool) -> Option<&'a Path> {
        let (workspace, home) = (self.workspace.as_path(), self.home.as_path());
        if self.holds(path) {
            return None;
        }
        let is_on_the_way = |it: &Path| workspace.starts_with(it) || home.starts_with(it);
        let top = path.ancestors().take_while(|it| !is_on_the_way(it)).last()?;
        let is_common = |folder: &Path| {
            folder.parent().is_none() || SCRATCH.iter().any(|it| Path::new(it).starts_with(folder))
        };
        let in_home = path.strip_prefix(home).ok().filter(|_| !is_common(home));
        let is_sought = match in_home.and_then(|rest| rest.components().next()) {
            Some(Component::Normal(name)) => {
                !name.as_encoded_bytes().starts_with(b".") && !CACHES.iter().any(|it| name == *it)
            }
            _ => !is_common(top.parent()?),
        };
        (is_sought || climbed).then_some(top)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_stray_where_a_person_would_look_for_it() {
        let cases = [
            ("/home/a/src/app", "/home/a/src/lib/x", false, Some("/home/a/src/lib")),
            ("/home/a/src/app", "/home/a/Desktop/x", false, Some("/home/a/Desktop")),
            ("/home/a/src/app", "/home/a/src/app/x", true, None),
            ("/home/a/src/app", "/home/a/.cache/x", false, None),
            ("/home/a/src/app", "/home/a/go/pkg", false, None),
            ("/home/a/src/app", "/tmp/x", false, None),
            ("/home/a/app", "/home/a/.env", true, Some("/home/a/.env")),
            ("/tmp/app", "/tmp/x", false, None),
            ("/tmp/app", "/tmp/x", true, Some("/tmp/x")),
            ("/tmp/t/app", "/tmp/t/x", false, Some("/tmp/t/x")),
            ("/srv/app", "/srv/x", false, Some("/srv/x")),
            ("/var/app", "/var/tmp/x", false, None),
        ];
        for (workspace, path, climbed, top) in cases {
            let (workspace, home) = (WirePath::new(workspace), WirePath::new("/home/a"));
            let around = Surroundings { workspace, home, git_folders: Vec::new() };
            assert_eq!(around.stray(path.as_ref(), climbed), top.map(Path::new), "{path}");
        }
    }
}
