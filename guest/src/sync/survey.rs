//! What a brain elsewhere needs to know of this machine to plan a cell on it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Machine, Mount, RESOLV_CONF, Source, Survey};
use rustix::fs::CWD;
use rustix::process::{getegid, geteuid};

use crate::processes::read_at;

/// `own` is the folder of all remote cells, and `copy` this one's.
pub fn machine(survey: &Survey, own: &Path, copy: &Path) -> Result<Machine> {
    let mut view = View::of(&survey.system);
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let home = survey.home.to_string().replace([':', '\n'], "_");
    let user = view.account("/etc/passwd", uid, &format!("{gid}::{home}:/bin/sh"));
    view.account("/etc/group", gid, "");
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n";
    view.replace("/etc/hosts", format!("{hosts}127.0.1.1 {name}\n"));
    view.replace("/etc/resolv.conf", RESOLV_CONF.into());

    let mut secrets: Vec<_> = survey.private.iter().map(|path| path.as_path().to_owned()).collect();
    secrets.extend(env::var_os("HOME").map(PathBuf::from));
    secrets.push(own.to_owned());
    // A read-only mount does not stop a connection to a socket in it.
    secrets.extend(hotcell_fs::bound_sockets());
    if uid == 0 {
        not_for_everyone(Path::new("/etc"), &mut secrets);
    }
    let hidden: BTreeSet<_> = secrets.iter().filter_map(|path| view.shown(path)).collect();

    let is_seen = |path: &Path| view.covers(path) && !hidden.iter().any(|it| path.starts_with(it));
    let java_stores = match survey.wants_java_stores {
        true => hotcell_fs::java_stores(survey.home.as_path(), is_seen),
        false => Vec::new(),
    };

    let search_path = env::var_os("PATH").unwrap_or_default();
    let search_path = env::split_paths(&search_path).filter(|folder| view.shown(folder).is_some());
    Ok(Machine {
        copy: WirePath::new(copy),
        search_path: search_path.map(WirePath::new).collect(),
        hidden: hidden.into_iter().map(WirePath::new).collect(),
        mounts: view
            .0
            .into_iter()
            .map(|(at, source)| Mount { target: WirePath::new(at), source })
            .collect(),
        user,
        java_stores: java_stores.into_iter().map(|(at, it)| (WirePath::new(at), it)).collect(),
        probed: survey.probes.iter().map(|path| identity(path.as_path())).collect(),
    })
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let about = fs::canonicalize(path).ok().filter(|real| real == path)?.metadata().ok()?;
    Some((about.dev(), about.ino()))
}

/// By their places in the cell.
struct View(BTreeMap<PathBuf, Source>);

impl View {
    fn of(folders: &[WirePath]) -> Self {
        let real = |named: &WirePath| {
            Some((named.as_path().to_owned(), fs::canonicalize(named.as_path()).ok()?))
        };
        let found: Vec<_> = folders.iter().filter_map(real).collect();
        let mut view = Self(BTreeMap::new());
        // In order, so that a folder comes before what lies beneath it.
        for real in found.iter().map(|(_, real)| real).collect::<BTreeSet<_>>() {
            view.offer(real, Source::Bind { path: WirePath::new(real), writable: false });
        }
        for (named, real) in found {
            let to = fs::read_link(&named).ok().filter(|to| Path::new("/").join(to) == real);
            let to = to.filter(|_| named.parent() == Some(Path::new("/"))).unwrap_or(real);
            view.offer(&named, Source::Symlink { to: WirePath::new(to) });
        }
        view
    }

    fn offer(&mut self, at: &Path, source: Source) {
        if !self.covers(at) {
            self.0.insert(at.to_owned(), source);
        }
    }

    fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.0.contains_key(above))
    }

    /// Where `path` leads, if the cell sees that.
    fn shown(&self, path: &Path) -> Option<PathBuf> {
        fs::canonicalize(path).ok().filter(|real| path.is_absolute() && self.covers(real))
    }

    fn replace(&mut self, file: &str, content: String) {
        if let Some(real) = self.shown(Path::new(file)).filter(|real| real.is_file()) {
            self.0.insert(real, Source::File { content: content.into() });
        }
    }

    /// The name that `file` has for `id`. A cell reaches no directory service, so one is added if need be.
    fn account(&mut self, file: &str, id: u32, last_fields: &str) -> String {
        let text = read_at(CWD, file).unwrap_or_default();
        let id = id.to_string();
        let line = text.lines().find(|line| line.split(':').nth(2) == Some(&id));
        if let Some((name, _)) = line.and_then(|line| line.split_once(':')) {
            return name.to_owned();
        }
        self.replace(file, format!("{}\nuser{id}:x:{id}:{last_fields}\n", text.trim_end()));
        format!("user{id}")
    }
}

/// Root owns what is in `folder`, so no mode keeps a cell of root's out.
fn not_for_everyone(folder: &Path, secrets: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(about) = entry.metadata() else { continue };
        let needed = if about.is_dir() { 0o005 } else { 0o004 };
        if about.mode() & needed != needed {
            secrets.push(entry.path());
        } else if about.is_dir() {
            not_for_everyone(&entry.path(), secrets);
        }
    }
}
