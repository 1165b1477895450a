//! The spellings of a path in git's configuration beyond `~/`: `:(optional)`, `%(prefix)/`, `~user`.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_config::path::interpolate::Context;

use super::config::{self, Reach};

/// As deep as git follows includes.
pub(crate) const DEEPEST: usize = 10;

/// Follows the includes of `files`, in every spelling. `trusted` is told of each file, and says
/// whether to read it. The literal paths stay in the result, because an older git takes them so.
pub fn reach(files: Vec<PathBuf>, home: &Path, mut trusted: impl FnMut(&Path) -> bool) -> Reach {
    let mut all = Reach::default();
    let mut next = files;
    for _ in 0..DEEPEST {
        let Reach { files, hooks, names_files } = config::reach(next, home, &mut trusted);
        all.names_files |= names_files;
        all.hooks.extend(hooks.iter().filter_map(|path| expanded(path, home)));
        all.hooks.extend(hooks);
        next = files.iter().filter_map(|file| expanded_include(file, home)).collect();
        all.files.extend(files);
        next.retain(|file| !all.files.contains(file));
    }
    all
}

/// Where git looks for `path`, if it has one of those spellings.
pub fn expanded(path: &Path, home: &Path) -> Option<PathBuf> {
    let value = path.to_str().filter(|value| value.starts_with([':', '%', '~']))?;
    let prefix = git_prefix();
    let context =
        Context { git_install_dir: prefix.as_deref(), home_dir: Some(home), ..Context::default() };
    gix_config::Path::from(value).interpolate(context).ok()
}

/// `file` is an included path that was taken for relative, and joined to its includer's folder.
fn expanded_include(file: &Path, home: &Path) -> Option<PathBuf> {
    let bytes = file.as_os_str().as_bytes();
    let slash = bytes.windows(2).position(|pair| pair == b"/%" || pair == b"/~")?;
    expanded(Path::new(file.to_str()?.get(slash + 1..)?), home)
}

/// The folder above the `bin` that has the host's git.
pub fn git_prefix() -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let git = env::split_paths(&folders).find_map(|bin| bin.join("git").canonicalize().ok())?;
    Some(git.parent()?.parent()?.to_owned())
}
