//! Reads the commands of a push, as gitprotocol-pack(5) describes them, and judges each.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind};
use hotcell_policy::{GitRight, GitSettings, RefPattern};
use hotcell_protocol::message::lending::LARGEST_COMMANDS;

use crate::packets::{self, FLUSH, packet};

/// The capabilities that change nothing but how a push is carried. Push options are not among them,
/// because servers merge, deploy and skip checks on their word. Nor is a push's certificate.
const HARMLESS: [&str; 10] = [
    "report-status",
    "report-status-v2",
    "delete-refs",
    "side-band-64k",
    "quiet",
    "atomic",
    "ofs-delta",
    "no-thin",
    "object-format",
    "agent",
];
const LONGEST_LINE: usize = 4096;

/// The remote's refs by their names.
pub type Tips = HashMap<Vec<u8>, ObjectId>;

/// Takes the other capabilities out of a remote's `advertisement`, and returns its refs.
pub fn narrow(advertisement: &mut [Vec<u8>]) -> Tips {
    let mut tips = Tips::new();
    for whole in advertisement {
        let mut halves = packets::content(whole).splitn(2, |&byte| byte == 0);
        let (line, capabilities) = (halves.next().unwrap_or_default(), halves.next());
        let mut words = line.splitn(2, |&byte| byte == b' ');
        let id = words.next().and_then(|id| ObjectId::from_hex(id).ok());
        tips.extend(words.next().map(Vec::from).zip(id));
        if let Some(capabilities) = capabilities.map(String::from_utf8_lossy) {
            let kept: Vec<_> = capabilities.split(' ').filter(|it| is_harmless(it)).collect();
            *whole = packet(&[line, b"\0", kept.join(" ").as_bytes(), b"\n"].concat());
        }
    }
    tips
}

fn is_harmless(capability: &str) -> bool {
    HARMLESS.contains(&capability.split('=').next().unwrap_or_default())
        && capability.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The move of one ref. A null id stands for no ref.
pub struct Update {
    pub name: String,
    pub old: ObjectId,
    pub new: ObjectId,
    pattern: RefPattern,
}

/// All that a push says before its pack.
#[derive(Default)]
pub struct Commands {
    shallow: Vec<ObjectId>,
    pub(crate) updates: Vec<Update>,
    capabilities: Vec<String>,
}

impl Commands {
    /// Reads the lines that the cell sent, and refuses all that a plain push does not have.
    pub fn parse(lines: &[Vec<u8>]) -> Result<Self> {
        let total: usize = lines.iter().map(Vec::len).sum();
        ensure!(total <= LARGEST_COMMANDS, "this push has too many refs; push fewer at a time");
        let id = |hex: &str| ObjectId::from_hex(hex.as_bytes()).ok().context("a push has a bad id");
        let mut all = Self::default();
        for line in lines {
            ensure!(line.len() <= LONGEST_LINE, "a command of this push is too long");
            let line = str::from_utf8(line).context("the name of a pushed ref is not UTF-8")?;
            let (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            for capability in capabilities.split_ascii_whitespace() {
                ensure!(is_harmless(capability), "a push cannot use {capability} through the host");
                all.capabilities.push(capability.to_owned());
            }
            match line.trim_end_matches('\n').splitn(3, ' ').collect::<Vec<_>>()[..] {
                ["shallow", hex] => all.shallow.push(id(hex)?),
                [old, new, name] => {
                    let (old, new, pattern) = (id(old)?, id(new)?, RefPattern::exactly(name)?);
                    all.updates.push(Update { name: name.to_owned(), old, new, pattern });
                }
                _ => bail!("this is no command of a plain push"),
            }
        }
        ensure!(all.capabilities.concat().len() <= LONGEST_LINE, "too many capabilities");
        Ok(all)
    }

    /// Writes the commands anew, so that the remote reads what was judged.
    pub fn to_bytes(&self) -> Vec<u8> {
        let shallow = self.shallow.iter().map(|id| format!("shallow {id}"));
        let mut capabilities = Some(format!("\0 {}", self.capabilities.join(" ")));
        let updates = self.updates.iter().map(|Update { name, old, new, .. }| {
            format!("{old} {new} {name}{}", capabilities.take().unwrap_or_default())
        });
        packets::joined(&shallow.chain(updates).map(|it| packet(it.as_bytes())).collect::<Vec<_>>())
    }

    /// Whether a pack follows.
    pub(crate) fn has_pack(&self) -> bool {
        self.updates.iter().any(|update| !update.new.is_null())
    }

    /// The right that each update needs and `git` does not give. `commits` are the cell's proof.
    pub(crate) fn judge(
        &self,
        git: &GitSettings,
        tips: &Tips,
        commits: &[Vec<u8>],
    ) -> Result<Vec<Option<GitRight>>> {
        let hash = self.updates.first().map(|update| update.new.kind()).unwrap_or_default();
        let mut parents = HashMap::new();
        for commit in commits {
            let id = gix_object::compute_hash(hash, Kind::Commit, commit).ok();
            let of_it: Vec<_> = CommitRefIter::from_bytes(commit, hash).parent_ids().collect();
            parents.extend(id.map(|id| (id, of_it)));
        }
        let judge = |Update { name, old, new, pattern }: &Update| {
            // Some servers take a push's word for what a ref was.
            let tip = tips.get(name.as_bytes()).copied().unwrap_or(ObjectId::null(old.kind()));
            ensure!(*old == tip, "the push is not from where {name} is on the remote");
            let only_adds = !new.is_null()
                && (old.is_null()
                    || !name.starts_with("refs/tags/") && descends(&parents, new, old));
            let needed = if only_adds { GitRight::Push } else { GitRight::Force }(pattern.clone());
            Ok((!git.gives(&needed)).then_some(needed))
        };
        self.updates.iter().map(judge).collect()
    }

    /// What a remote would answer that takes none of the updates. `lacking` is from [`Self::judge`].
    pub(crate) fn refusal(&self, lacking: &[Option<GitRight>]) -> Vec<u8> {
        let line = |(update, right): (&Update, &Option<GitRight>)| {
            let why =
                right.as_ref().map_or("another ref of this push is not allowed".into(), |it| {
                    format!("the policy's git.{} does not list it", it.key().0)
                });
            packet(format!("ng {} hotcell: {why}\n", update.name).as_bytes())
        };
        let lines = self.updates.iter().zip(lacking).map(line);
        let report = [packet(b"unpack ok\n")].into_iter().chain(lines).chain([FLUSH.to_vec()]);
        if !self.capabilities.iter().any(|it| it == "side-band-64k") {
            return report.flatten().collect();
        }
        packets::joined(&report.map(|it| packet(&[&[1], &it[..]].concat())).collect::<Vec<_>>())
    }
}

fn descends(parents: &HashMap<ObjectId, Vec<ObjectId>>, new: &ObjectId, old: &ObjectId) -> bool {
    let (mut next, mut seen) = (vec![new], HashSet::new());
    while let Some(id) = next.pop() {
        if id == old {
            return true;
        }
        next.extend(parents.get(id).into_iter().flatten().filter(|parent| seen.insert(*parent)));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    const NULL: &str = "0000000000000000000000000000000000000000";
    const OLD: &str = "1111111111111111111111111111111111111111";

    fn commit(parent: &str) -> (String, Vec<u8>) {
        let who = "A <a@example.org> 1 +0000";
        let text = format!("tree {OLD}\nparent {parent}\nauthor {who}\ncommitter {who}\n\nx\n");
        let id = gix_object::compute_hash(gix_hash::Kind::Sha1, Kind::Commit, text.as_bytes());
        (id.unwrap().to_string(), text.into())
    }

    /// What `line` lacks under `push = ["agent/*", "refs/tags/v*"]`.
    fn lacks(line: &str, commits: &[Vec<u8>]) -> Result<Option<String>> {
        let rights = ["push:agent/*", "push:refs/tags/v*"].map(|it| it.parse().unwrap()).into();
        let refs = ["refs/heads/agent/a\0agent=x", "refs/heads/main", "refs/tags/v1"];
        let tips = narrow(&mut refs.map(|name| packet(format!("{OLD} {name}\n").as_bytes())));
        let git = GitSettings { rights, unsigned: false };
        let lacking = Commands::parse(&[line.into()])?.judge(&git, &tips, commits)?;
        Ok(lacking[0].as_ref().map(ToString::to_string))
    }

    #[test]
    fn a_push_is_forced_unless_hashes_prove_otherwise() {
        let (first, second) = (commit(OLD), commit(&commit(OLD).0));
        let (new, proof) = (&second.0, [first.1.clone(), second.1.clone()]);
        let forward = format!("{OLD} {new} refs/heads/agent/a\0 report-status");
        assert_eq!(lacks(&forward, &proof).unwrap(), None);
        assert_eq!(lacks(&format!("{NULL} {new} refs/heads/agent/b/c"), &[]).unwrap(), None);
        assert_eq!(lacks(&format!("{NULL} {new} refs/tags/v2"), &[]).unwrap(), None);
        for (line, proof, right) in [
            (forward.clone(), &proof[..1], "force:agent/a"),
            (forward.clone(), &proof[1..], "force:agent/a"),
            (format!("{OLD} {NULL} refs/heads/agent/a"), &proof, "force:agent/a"),
            (format!("{OLD} {new} refs/tags/v1"), &proof, "force:refs/tags/v1"),
            (format!("{OLD} {new} refs/heads/main"), &proof, "push:main"),
            (format!("{NULL} {new} refs/tags/agent/a"), &proof, "push:refs/tags/agent/a"),
        ] {
            assert_eq!(lacks(&line, proof).unwrap().as_deref(), Some(right), "{line}");
        }
    }

    #[test]
    fn what_no_plain_push_has_is_refused() {
        let new = commit(OLD).0;
        for (line, why) in [
            (format!("{NULL} {new} refs/heads/agent/a"), "not from where"),
            (format!("{NULL} {new} refs/heads/agent/../main"), "can name no branch"),
            (format!("{NULL} {new} refs/heads/agent/b\n{OLD} {new} refs/heads/main"), "no branch"),
            (format!("{NULL} {new} agent/b"), "not the name of a ref"),
            (format!("{NULL} {new} refs/heads/agent/*"), "not the name of a ref"),
            (format!("{NULL} {new} refs/heads/agent/b\0 push-options"), "cannot use push-options"),
            ("x".repeat(LARGEST_COMMANDS + 1), "too many refs"),
            ("push-cert\0 report-status".into(), "no command of a plain push"),
        ] {
            let error = format!("{:#}", lacks(&line, &[]).unwrap_err());
            assert!(error.contains(why), "{line}: {error}");
        }
    }
}
