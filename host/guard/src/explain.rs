//! Notes that say which rule stopped something, and what to do instead.
//!
//! The kernel does not tell us of a refused call, so for a command this goes by what it printed.

use std::path::{Component, Path, PathBuf};

use hotcell_credentials::Kind;
use hotcell_protocol::message::Cover;
use hotcell_text::{escaped, shell_word};

use super::host_command::config_command;
use super::masks::{Masks, Secret};
use super::mount_map::MountMap;
use super::protected::{Protected, Reason};

const MOST_NOTES: usize = 3;
const MOST_WORDS: usize = 512;

/// How programs report a mask, and how a cover or a pin. Without their first letters, whose case varies.
const REFUSED_ACCESS: [&str; 3] = ["ermission denied", "EACCES", "AccessDenied"];
const REFUSED_CHANGE: [&str; 5] =
    ["ead-only file system", "esource busy", "EROFS", "EBUSY", "ross-device link"];

/// How git and package managers report a login that is missing.
const REFUSED_LOGIN: [&str; 6] = [
    "could not read Username",
    "uthentication failed",
    "Unauthorized",
    "E401",
    "ENEEDAUTH",
    "error: 40",
];

pub struct Explainer<'a> {
    pub mounts: &'a MountMap,
    pub masks: &'a Masks,
    pub protected: &'a Protected,
}

impl Explainer<'_> {
    pub fn path(&self, guest: &Path, writing: bool) -> Option<String> {
        let host = self.host(guest)?;
        self.private(&host).or_else(|| self.read_only(&host).filter(|_| writing))
    }

    /// Work that wrote a file does not expect to be locked out of it, or that git leaves it out.
    pub fn newly_hidden(&self, hosts: &[PathBuf]) -> Vec<String> {
        let notes =
            hosts.iter().filter_map(|host| self.private(host).or_else(|| self.stand_in(host)));
        notes.take(MOST_NOTES).collect()
    }

    pub fn command(&self, line: &str, cwd: &Path, output: &[u8], failed: bool) -> Vec<String> {
        let output = String::from_utf8_lossy(output);
        let says = |text: &str, signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
        let (access, change) = (says(&output, &REFUSED_ACCESS), says(&output, &REFUSED_CHANGE));
        let mut notes = Vec::new();
        if access || change {
            let refusals = output
                .lines()
                .filter(|row| says(row, &REFUSED_ACCESS) || says(row, &REFUSED_CHANGE));
            for row in refusals.take(MOST_WORDS / 8) {
                notes.extend(self.refusal(row, line, cwd));
            }
        }
        // A program may swallow the error, or its output may have gone to a terminal.
        if failed && notes.is_empty() {
            let dotenv = output.lines().filter(|row| row.contains(".env")).flat_map(words);
            let named = words(line).chain(dotenv).take(MOST_WORDS);
            for host in named.filter_map(|word| self.host(&cwd.join(word))) {
                notes.extend(
                    self.private(&host).or_else(|| self.read_only(&host).filter(|_| change)),
                );
            }
        }
        if failed && says(&output, &REFUSED_LOGIN) {
            let is_gits = says(&output, &["fatal: "]);
            let of_its_kind = self.masks.hidden().iter().filter(|(_, mask)| {
                matches!(mask.secret, Secret::Content(of, _) if (of.kind == Kind::GitConfig) == is_gits)
            });
            notes.extend(of_its_kind.filter_map(|(path, _)| self.stand_in(path)));
        }
        let mut distinct = Vec::new();
        for note in notes {
            if distinct.len() < MOST_NOTES && !distinct.contains(&note) {
                distinct.push(note);
            }
        }
        distinct
    }

    /// Explains one line of output that reports a refusal.
    fn refusal(&self, row: &str, line: &str, cwd: &Path) -> Option<String> {
        // Git names paths from the top of its work tree, wherever it was started.
        let bases = || {
            cwd.ancestors()
                .take_while(|base| *base == cwd || base.starts_with(&self.mounts.workspace))
        };
        let mut hosts = words(row)
            .take(32)
            .flat_map(|word| bases().filter_map(move |base| self.host(&base.join(word))));
        if row.contains("could not write config file") || row.contains("could not lock config file")
        {
            let is_config =
                |host: &PathBuf| matches!(self.protected.owner(host), Some((_, Reason::GitConfig)));
            let name = hosts.find(is_config).map(|host| self.mounts.shown(&host));
            let name = name.or_else(|| row.contains("busy").then(|| "The file".to_owned()))?;
            let command = config_command(line)
                .map_or_else(|| "that git command".to_owned(), |git| format!("`{git}`"));
            return Some(format!(
                "{name} is {}, so git could not change it. A person can run {command} on the host; \
                 in the cell, `git -c KEY=VALUE` sets a key for one command.",
                Reason::GitConfig
            ));
        }
        let changing = REFUSED_CHANGE.iter().any(|sign| row.contains(sign));
        hosts.find_map(|host| {
            if row.contains("unable to unlink") || row.contains("unable to create file") {
                self.checkout(&host)
            } else if row.starts_with("error: open(") {
                // Git distrusts a decoy whose time is that of the index itself.
                let file = shell_word(&self.mounts.shown(&host));
                let way = format!("`git update-index --assume-unchanged -- {file}`");
                Some(format!(
                    "{} If git tracks it, {way} makes git pass over it.",
                    self.private(&host)?
                ))
            } else {
                self.private(&host).or_else(|| {
                    changing.then(|| self.read_only(&host).or_else(|| self.pinned(&host, row)))?
                })
            }
        })
    }

    fn checkout(&self, host: &Path) -> Option<String> {
        let private = self.masks.hiding(host).map(|(_, secret)| secret.to_string());
        let why = private.or_else(|| Some(self.protected.owner(host)?.1.to_string()))?;
        let name = self.mounts.shown(host);
        // The file may hold edits of the person's, so no command that replaces it is safe to advise.
        Some(format!(
            "{name} is {why}, so git left it as it was. On the host, `git diff -- {}` shows how it \
             differs from git's version, and a person can take over what is wanted.",
            shell_word(&name)
        ))
    }

    /// For a file that the cell has a cleaned copy of.
    fn stand_in(&self, host: &Path) -> Option<String> {
        self.masks.hidden().get(host).filter(|mask| matches!(mask.cover, Cover::StandIn { .. }))?;
        let name = self.mounts.shown(host);
        Some(format!(
            "{name} holds a credential, so the cell sees a read-only copy without it. A person can \
             lend the credential with [secrets] in the policy, or show the whole file with \
             \"!{name}\" under `private` in its [paths]."
        ))
    }

    fn private(&self, host: &Path) -> Option<String> {
        let (hidden, secret) = self.masks.hiding(host).filter(|_| self.stand_in(host).is_none())?;
        let name = self.mounts.shown(hidden);
        let lift = |entry: &str| {
            format!("lift the rule with \"!{entry}\" under `private` in the policy's [paths]")
        };
        let ask = format!(
            "Ask for the file with `sandbox_request`, or a person can run `hotcell grant {}`.",
            shell_word(&hidden.to_string_lossy())
        );
        let way = match secret {
            Secret::Pattern(_) | Secret::Content(..) if self.mounts.relative(hidden).is_none() => {
                format!("A person can {}.", lift(&name))
            }
            Secret::Pattern(rule) if rule.shipped => format!(
                "{ask} A person can also give the cell other values with `files` in the policy's [env], or {}. \
                 Such a file is readable while it is a copy of one that git tracks, or if a file tool wrote it.",
                lift(&name)
            ),
            Secret::Content(..) => format!(
                "{ask} A person can also {}. Such a file is readable while it is a copy of one that \
                 git tracks, or if a file tool or a foreground command that names it wrote it.",
                lift(&name)
            ),
            Secret::Pattern(_) if hidden.is_file() => {
                format!("{ask} Only a person can change that rule.")
            }
            Secret::Pattern(_) => "Only a person can change that rule.".to_owned(),
            Secret::Host(rule) => format!("A person can {}.", lift(&escaped(&rule.pattern))),
            Secret::Roots => "No cell gets those.".to_owned(),
            Secret::Socket => "Start that program in the cell instead.".to_owned(),
        };
        Some(format!("{name} is {secret}, so it can be neither read nor changed. {way}"))
    }

    fn read_only(&self, host: &Path) -> Option<String> {
        let Some((covered, reason)) = self.protected.owner(host) else {
            return self.stand_in(host);
        };
        let way = match reason {
            Reason::GitHooks => {
                "A person can install the hook by running the same command on the host."
            }
            _ => "Write the change to another file, and ask a person to apply it on the host.",
        };
        Some(format!(
            "{} is {reason}, so it can be read but not changed. {way}",
            self.mounts.shown(covered)
        ))
    }

    fn pinned(&self, host: &Path, row: &str) -> Option<String> {
        let mut held = self.masks.hidden().keys().chain(self.protected.covered());
        let inside = held.find(|path| path.starts_with(host) && row.contains("usy"))?;
        self.mounts.relative(host)?;
        Some(format!(
            "{} cannot be moved or removed, because it holds {}, which is private or protected. \
             A person can do that on the host.",
            self.mounts.shown(host),
            self.mounts.shown(inside)
        ))
    }

    /// The host path that `guest` names or, if that is not covered, leads to.
    fn host(&self, guest: &Path) -> Option<PathBuf> {
        let mut normal = PathBuf::new();
        for part in guest.components() {
            if part == Component::ParentDir {
                normal.pop();
            } else {
                normal.push(part);
            }
        }
        let host = self.mounts.host(&normal)?;
        if self.masks.hiding(&host).is_some() || self.protected.owner(&host).is_some() {
            return Some(host);
        }
        Some(hotcell_places::resolved(&host))
    }
}

/// What may be a path in `text`: each quoted part, and each word.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let quoted = text.split(['\'', '"', '‘', '’']).skip(1).step_by(2);
    let plain = text.split(|c: char| c.is_whitespace() || "'\"‘’`:;,()<>|&=".contains(c));
    quoted.chain(plain).filter(|word| !word.is_empty() && word.len() < 1024)
}
