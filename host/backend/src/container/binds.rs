//! The host's files in a container: what the engine is told, and what the hands must then find.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Expected, Reach};
use hotcell_text::escaped_path;

/// By path in the container, so a parent comes before what lies beneath it.
#[derive(Default, Clone)]
pub struct Binds(BTreeMap<PathBuf, (PathBuf, Reach)>);

impl Binds {
    pub fn add(&mut self, host: &Path, guest: impl Into<PathBuf>, reach: Reach) {
        self.0.insert(guest.into(), (host.to_owned(), reach));
    }

    /// The innermost bind that `guest` is or lies in: its own path in the container, and its reach.
    pub fn around<'a>(&self, guest: &'a Path) -> Option<(&'a Path, Reach)> {
        guest.ancestors().find_map(|top| Some((top, self.0.get(top)?.1)))
    }

    pub fn host_of(&self, guest: &Path) -> Option<PathBuf> {
        let (top, _) = self.around(guest)?;
        Some(self.0[top].0.iter().chain(guest.strip_prefix(top).ok()?).collect())
    }

    pub fn targets(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.0.iter().map(|(guest, (host, _))| (guest.as_path(), host.as_path()))
    }

    /// The same mounts, from where `source` says that the engine has each file.
    pub fn moved(&self, source: impl Fn(&Path) -> Result<PathBuf>) -> Result<Self> {
        let moved = |(guest, (host, reach)): (&PathBuf, &(PathBuf, Reach))| {
            Ok((guest.clone(), (source(host)?, *reach)))
        };
        self.0.iter().map(moved).collect::<Result<_>>().map(Self)
    }

    pub fn arguments(&self) -> Result<Vec<String>> {
        let argument = |(guest, (host, reach)): (&PathBuf, &(PathBuf, Reach))| {
            let access = if *reach == Reach::Writable { "" } else { ",readonly" };
            Ok(format!(
                "--mount=type=bind,{},{}{access}",
                field("source", host)?,
                field("target", guest)?
            ))
        };
        self.0.iter().map(argument).collect()
    }

    /// The device and inode of each source, in the order of [`Self::targets`].
    pub fn identities(&self) -> Vec<Option<(u64, u64)>> {
        let about = self.targets().map(|(_, host)| fs::symlink_metadata(host).ok());
        about.map(|about| about.map(|about| (about.dev(), about.ino()))).collect()
    }

    /// The engine follows symlinks as root, some time after we looked. So each
    /// mount is known by its inode, and the hands compare.
    pub fn expected(&self, identities: &[Option<(u64, u64)>]) -> Result<Vec<Expected>> {
        let expected = |(index, (guest, (host, reach))): (usize, (&PathBuf, &(PathBuf, Reach)))| {
            let identity = identities.get(index).copied().flatten().with_context(|| {
                format!("cannot mount {}: it is gone, or behind a symlink", escaped_path(host))
            })?;
            Ok(Expected { path: WirePath::new(guest), reach: *reach, identity: Some(identity) })
        };
        self.0.iter().enumerate().map(expected).collect()
    }
}

/// Engines read the option as a line of CSV.
fn field(key: &str, path: &Path) -> Result<String> {
    let unusable = || {
        format!(
            "a container engine cannot take the path {}\nRename it, or use the native backend.",
            escaped_path(path)
        )
    };
    let text = path.to_str().with_context(unusable)?;
    ensure!(!text.contains('\r') && text.trim_end() == text, unusable());
    Ok(format!("\"{key}={}\"", text.replace('"', "\"\"")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_add_an_option() {
        let mut binds = Binds::default();
        binds.add(Path::new("/a\",source=/"), "/b, c:d", Reach::ReadOnly);
        assert_eq!(
            binds.arguments().unwrap(),
            [r#"--mount=type=bind,"source=/a"",source=/","target=/b, c:d",readonly"#]
        );
        binds.add(Path::new("/ends in a space "), "/e", Reach::Writable);
        assert!(binds.arguments().is_err());
    }
}
