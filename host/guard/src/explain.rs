//! Notes that say which rule stopped something, and what to do instead.
//!
//! The gate tells of all that it refuses, and the hands of each notice that was read. Nothing sees a
//! foreground command fail to open a closed mask, so for that this goes by the error that it printed.

use std::path::{Path, PathBuf};

use hotcell_credentials::Kind;
use hotcell_protocol::message::Cover;
use hotcell_text::{escaped, shell_word};

use super::enforcers::Enforcers;
use super::masks::Secret;
use super::protected::Reason;
use super::search::Search;

const MOST_NOTES: usize = 3;
const MOST_ROWS: usize = 64;
const MOST_WORDS: usize = 32;

/// How programs report a mask. Without their first letters, whose case varies.
const REFUSED_ACCESS: [&str; 3] = ["ermission denied", "EACCES", "AccessDenied"];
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
    pub enforcers: &'a Enforcers,
    pub search: &'a Search,
}

impl Explainer<'_> {
    pub fn path(&self, guest: &Path, writing: bool) -> Option<String> {
        let host = self.host(guest)?;
        let unchanged = || self.stand_in(&host).or_else(|| self.protected(&host));
        self.private(&host).or_else(|| unchanged().filter(|_| writing))
    }

    /// For a path that a mask covers.
    pub fn mask(&self, host: &Path) -> Option<String> {
        self.private(host).or_else(|| self.stand_in(host))
    }

    pub fn command(&self, cwd: &Path, output: &[u8], failed: bool) -> Vec<String> {
        let output = String::from_utf8_lossy(output);
        let says = |text: &str, signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
        let refusals = output.lines().filter(|row| says(row, &REFUSED_ACCESS)).take(MOST_ROWS);
        let mut notes: Vec<_> = refusals.filter_map(|row| self.refusal(row, cwd)).collect();
        if failed && says(&output, &REFUSED_LOGIN) {
            let is_gits = says(&output, &["fatal: "]);
            let of_its_kind = self.enforcers.masks.hidden().iter().filter(|(_, mask)| {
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

    /// Names the masked files that a command failed to write, for a cell whose gate asks nothing.
    pub fn read_only_copies(&self, cwd: &Path, output: &[u8]) -> Vec<String> {
        let output = String::from_utf8_lossy(output);
        let rows =
            output.lines().filter(|row| row.contains("ead-only file system")).take(MOST_ROWS);
        let note = |row| {
            words(row).take(MOST_WORDS).find_map(|word| self.mask(&self.host(&cwd.join(word))?))
        };
        let notes: std::collections::BTreeSet<_> = rows.filter_map(note).collect();
        notes.into_iter().take(MOST_NOTES).collect()
    }

    /// Explains one line of output that reports a refusal.
    fn refusal(&self, row: &str, cwd: &Path) -> Option<String> {
        let mounts = &self.search.mounts;
        // Git names paths from the top of its work tree, wherever it was started.
        let bases = || {
            cwd.ancestors().take_while(|base| *base == cwd || base.starts_with(&mounts.workspace))
        };
        let mut hosts = words(row)
            .take(MOST_WORDS)
            .flat_map(|word| bases().filter_map(move |base| self.host(&base.join(word))));
        hosts.find_map(|host| {
            let note = self.private(&host)?;
            if !row.starts_with("error: open(") {
                return Some(note);
            }
            // Git distrusts a decoy whose time is that of the index itself.
            let way = format!(
                "`git update-index --assume-unchanged -- {}`",
                shell_word(&mounts.shown(&host))
            );
            Some(format!("{note} If git tracks it, {way} makes git pass over it."))
        })
    }

    /// For a file that the cell has a cleaned copy of.
    fn stand_in(&self, host: &Path) -> Option<String> {
        let mask = self.enforcers.masks.hidden().get(host)?;
        let (Cover::StandIn { .. }, Secret::Content(..)) = (&mask.cover, &mask.secret) else {
            return None;
        };
        let name = self.search.mounts.shown(host);
        Some(format!(
            "{name} holds a credential, so the cell sees a read-only copy without it. A person can \
             lend the credential with [secrets] in the policy, or show the whole file with \
             \"!{name}\" under `private` in its [paths]."
        ))
    }

    /// For a notice that `reader` has read at this path of the cell.
    pub fn notice(&self, guest: &Path, reader: &str) -> Option<String> {
        let outcome = format!("{reader} read a stand-in that has none of its values");
        self.private_so(&self.search.mounts.host(guest)?, &outcome)
    }

    fn private(&self, host: &Path) -> Option<String> {
        self.private_so(host, "it can be neither read nor changed")
    }

    fn private_so(&self, host: &Path, outcome: &str) -> Option<String> {
        let (masks, mounts) = (&self.enforcers.masks, &self.search.mounts);
        let is_closed = |(hidden, _): &(&Path, _)| {
            !matches!(masks.hidden()[*hidden].cover, Cover::StandIn { .. })
        };
        let (hidden, secret) = masks.hiding(host).filter(is_closed)?;
        let name = mounts.shown(hidden);
        let lift = |entry: &str| {
            format!("lift the rule with \"!{entry}\" under `private` in the policy's [paths]")
        };
        let ask = format!(
            "Ask for the file with `sandbox_request`, or a person can run `hotcell grant {}`.",
            shell_word(&hidden.to_string_lossy())
        );
        let way = match secret {
            Secret::Pattern(_) | Secret::Content(..) if mounts.relative(hidden).is_none() => {
                format!("A person can {}.", lift(&name))
            }
            Secret::Pattern(rule) if rule.shipped => format!(
                "{ask} A person can also give the cell other values with `files` in the policy's [env], or {}. \
                 Such a file is readable while it is a copy of one that git tracks, or if a cell wrote it.",
                lift(&name)
            ),
            Secret::Content(..) => format!(
                "{ask} A person can also {}. Such a file is readable while it is a copy of one that \
                 git tracks, or if a cell wrote it.",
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
        Some(format!("{name} is {secret}, so {outcome}. {way}"))
    }

    fn protected(&self, host: &Path) -> Option<String> {
        let (top, reason): (_, Reason) =
            self.enforcers.protected.holding(host, host.is_dir(), self.search)?;
        Some(format!(
            "{} is {reason}, so a change to it waits for a person as a proposal.",
            self.search.mounts.shown(top)
        ))
    }

    /// The host path that `guest` names or, if that is not hidden, leads to.
    fn host(&self, guest: &Path) -> Option<PathBuf> {
        let normal = hotcell_fs::without_dots(guest);
        // The workspace also answers through the symlinks by which the person reached it.
        let mounts = &self.search.mounts;
        let host =
            mounts.host(&normal).or_else(|| mounts.host(&hotcell_places::resolved(&normal)))?;
        Some(if self.enforcers.masks.hiding(&host).is_some() {
            host
        } else {
            hotcell_places::resolved(&host)
        })
    }
}

/// What may be a path in `text`: each quoted part, and each word.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let quoted = text.split(['\'', '"', '‘', '’']).skip(1).step_by(2);
    let plain = text.split(|c: char| c.is_whitespace() || "'\"‘’`:;,()<>|&=".contains(c));
    quoted.chain(plain).filter(|word| !word.is_empty() && word.len() < 1024)
}
