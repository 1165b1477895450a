//! Finds the files from which Java takes the certificates that it trusts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::fs::OFlags;

use crate::{open, read_whole};

/// A store that is larger is no usual list of roots, and is passed over.
pub const LARGEST_JAVA_STORE: u64 = 1 << 20;
/// For all stores together, since one message carries them to a cell.
const MOST_BYTES: u64 = 4 << 20;

/// What the packages of Debian and Alpine, Fedora, Arch and SUSE link to.
const SYSTEM_STORES: [&str; 4] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/etc/ca-certificates/extracted/java-cacerts.jks",
    "/var/lib/ca-certificates/java-cacerts",
];
const IN_A_JDK: [&str; 3] =
    ["lib/security/jssecacerts", "lib/security/cacerts", "jre/lib/security/cacerts"];
/// Folders of JDKs, from which a build may choose one. Relative ones are in the home folder.
const COLLECTIONS: [&str; 9] = [
    ".sdkman/candidates/java",
    ".gradle/jdks",
    ".jdks",
    ".local/share/mise/installs/java",
    ".asdf/installs/java",
    "/usr/lib/jvm",
    "/usr/java",
    "/opt/java",
    "/opt",
];

/// Lists where a system with these JDKs may have a store. The JDKs' own come first.
pub fn java_store_names(jdks: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let jdks = jdks.into_iter().filter(|jdk| jdk.is_absolute());
    let own = jdks.flat_map(|jdk| IN_A_JDK.map(|store| jdk.join(store)));
    own.chain(SYSTEM_STORES.map(PathBuf::from)).collect()
}

/// Reads the stores of this machine's JDKs, those of `JAVA_HOME` and `PATH` first, and gives each
/// with its path without symlinks. Only a path that `is_wanted` is read.
pub fn java_stores(home: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<(PathBuf, Vec<u8>)> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path).filter_map(|folder| {
        Some(fs::canonicalize(folder.join("java")).ok()?.ancestors().nth(2)?.to_owned())
    });
    let chosen = env::var_os("JAVA_HOME").map(PathBuf::from).into_iter().chain(on_path);
    let listed = COLLECTIONS.iter().filter_map(|folder| fs::read_dir(home.join(folder)).ok());
    let others = listed.flatten().flatten().map(|entry| entry.path());
    let names = java_store_names(chosen).into_iter().chain(java_store_names(others));

    let (mut seen, mut room) = (BTreeSet::new(), MOST_BYTES);
    let read = |named: PathBuf| {
        let real = fs::canonicalize(named).ok()?;
        (seen.insert(real.clone()) && is_wanted(&real)).then_some(())?;
        let file = open(&real, OFlags::RDONLY).ok()?.into();
        let content = read_whole(&file, LARGEST_JAVA_STORE.min(room)).ok()?;
        room -= content.len() as u64;
        Some((real, content))
    };
    names.filter_map(read).collect()
}
