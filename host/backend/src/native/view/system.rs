//! The machine's own folders, and the files in `/etc` that a cell needs its own version of.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use gix_glob::wildmatch;
use hotcell_policy::Mode;
use hotcell_protocol::message::RESOLV_CONF;
use hotcell_text::read_lossy;
use nix::unistd::{Gid, Group, Uid, User};

use super::layout::Entry;
use super::planner::Planner;
use super::resolve::read_settings;
use super::system_files::{ssh_includes, with_dns};
use crate::system::system_folders;

const SSH_FOLDER: &str = "/etc/ssh";
/// Ends a cycle of `Include` lines.
const MOST_SSH_FILES: usize = 64;

impl Planner<'_> {
    pub fn add_system_folders(&mut self) -> Result<()> {
        self.add_as_they_are(system_folders()?);
        Ok(())
    }

    /// Shows those of `folders` that the machine has, read-only.
    pub fn add_as_they_are(&mut self, folders: Vec<PathBuf>) {
        for folder in folders {
            let Some(found) = self.resolver.resolve(&folder) else { continue };
            if self.layout.shows(&found.real).is_none() {
                self.layout.put_at_own_path(&found.real, Mode::Ro);
            }
            self.add_links(&found);
        }
    }

    /// The host's own list names machines that a cell cannot reach, and may lack the host's name.
    pub fn add_hosts(&mut self) {
        let Some(hosts) = self.resolver.resolve(Path::new("/etc/hosts")) else { return };
        let system = rustix::system::uname();
        let name = system.nodename().to_string_lossy();
        let lines = "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n";
        self.replace(&hosts, format!("{lines}127.0.1.1 {name}\n"));
    }

    /// Points programs at the cell's own resolver.
    pub fn add_name_server(&mut self) {
        match self.resolver.resolve(Path::new("/etc/resolv.conf")) {
            // systemd-resolved and NetworkManager keep it in /run, which a cell does not see.
            Some(found) if !found.is_folder && self.layout.cover(&found.real).is_none() => {
                self.layout.put(&found.real, Entry::File(RESOLV_CONF.into()));
                self.add_links(&found);
            }
            Some(found) => self.replace(&found, RESOLV_CONF),
            None => {}
        }
        if let Some(found) = self.resolver.resolve(Path::new("/etc/nsswitch.conf"))
            && let Some(mended) = read_settings(&found.real).and_then(|text| with_dns(&text))
        {
            self.replace(&found, mended);
        }
    }

    /// A cell cannot reach a directory service, so the user has to be in the files.
    pub fn add_account(&mut self, home: &Path) {
        let (uid, gid) = (Uid::effective(), Gid::effective());
        let user = self.account("/etc/passwd", uid.as_raw(), || {
            let known = User::from_uid(uid).ok().flatten().map(|user| user.name);
            let name = plain_name(known.or_else(|| env::var("USER").ok()));
            let home = home.to_string_lossy().replace([':', '\n'], "_");
            (name, format!("{gid}::{home}:/bin/sh"))
        });
        self.account("/etc/group", gid.as_raw(), || {
            let known = Group::from_gid(gid).ok().flatten().map(|group| group.name);
            (plain_name(known), String::new())
        });
        self.env.insert("HOME".into(), home.into());
        self.env.insert("USER".into(), user.clone().into());
        self.env.insert("LOGNAME".into(), user.into());
    }

    /// The name that `file` has for `id`. Without one, `make` gives a name and the last fields.
    fn account(&mut self, file: &str, id: u32, make: impl Fn() -> (String, String)) -> String {
        let text = read_lossy(file).unwrap_or_default();
        let id = id.to_string();
        let accounts = || {
            text.lines().filter_map(|line| {
                let mut fields = line.split(':');
                Some((fields.next()?, fields.nth(1)?))
            })
        };
        if let Some((name, _)) = accounts().find(|(_, number)| *number == id) {
            return name.to_owned();
        }
        let (mut name, rest) = make();
        if accounts().any(|(taken, _)| taken == name) {
            name.push_str(&id);
        }
        if let Some(found) = self.resolver.resolve(Path::new(file)) {
            self.replace(&found, format!("{}\n{name}:x:{id}:{rest}\n", text.trim_end()));
        }
        name
    }

    /// ssh refuses an included file unless root or the user owns it, and in an
    /// ordinary user's cell root's files seem to be nobody's.
    pub fn add_ssh_includes(&mut self) {
        if Uid::effective().is_root() {
            return;
        }
        let top = read_lossy(Path::new(SSH_FOLDER).join("ssh_config"));
        let mut patterns = ssh_includes(&top.unwrap_or_default());
        let mut copied = 0;
        while let Some(pattern) = patterns.pop().filter(|_| copied < MOST_SSH_FILES) {
            for file in matching(&Path::new(SSH_FOLDER).join(pattern)) {
                let Some(found) = self.resolver.resolve(&file) else { continue };
                let Some(text) = read_settings(&found.real) else { continue };
                patterns.extend(ssh_includes(&text));
                self.replace(&found, text);
                copied += 1;
            }
        }
    }
}

fn plain_name(name: Option<String>) -> String {
    let plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
    name.filter(plain).unwrap_or_else(|| "user".to_owned())
}

/// The files that `pattern` names, with wildcards in its last component only.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let (Some(folder), Some(name)) = (pattern.parent(), pattern.file_name()) else {
        return Vec::new();
    };
    let fits = |file: &OsStr| {
        wildmatch(name.as_bytes().into(), file.as_bytes().into(), wildmatch::Mode::empty())
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| fits(&entry.file_name())).map(|e| e.path()).collect()
}
