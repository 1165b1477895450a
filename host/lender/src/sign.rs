//! Signs a commit or a tag with the key that the person's git would use.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gix_object::{CommitRef, Kind, TagRef};
use hotcell_git::user::UserFiles;
use hotcell_git::{Choice, Effective};
use hotcell_places::Places;
use hotcell_policy::GitRight;
use hotcell_protocol::message::lending::{LARGEST_SIGNED, SigningKey, Verdict};
use serde_json::json;
use tokio::process::Command;

use crate::setup::Setup;
use crate::{Owner, program, require};

/// What the cell's git has for the key that `gpg.ssh.defaultKeyCommand` would name.
pub const DEFAULT_KEY: &str = "ssh-default-key-of-the-host";
const PURPOSE: &str = "git.sign";

/// `may_write` is an error for a command that may not use the person's key.
pub async fn sign(
    owner: &dyn Owner,
    asked: &SigningKey,
    payload: &[u8],
    may_write: Result<()>,
) -> Result<Verdict> {
    let setting = owner.setting();
    let mut setup = Setup::read(&setting)?;
    let Some(key) = Key::of(&setup.config, setting.places).filter(|key| key.is(asked)) else {
        return Ok(Verdict::NotTheirs);
    };
    may_write?;
    let kind = kind_of(payload)?;
    check_chosen(&key, &mut setup, setting.places)?;
    let config = setup.config;
    let why = format!(
        "the {kind} was not made, because it is to be signed with the person's key, which is on \
         the host"
    );
    require(&setting.policy, GitRight::Sign, why)?;
    let signature = key.sign(&config, setting.places, payload).await.with_context(|| {
        format!("the host could not sign the {kind}; a person can check that the key is there and unlocked")
    })?;
    let title = payload.split(|&byte| byte == b'\n').skip_while(|line| !line.is_empty()).nth(1);
    let title: String =
        String::from_utf8_lossy(title.unwrap_or_default()).chars().take(200).collect();
    owner.done(json!({ "action": "sign", "object": kind.to_string(), "title": title }));
    Ok(Verdict::Signed(signature))
}

/// A cell may set who commits, and must not choose among the person's keys by that.
fn check_chosen(key: &Key, setup: &mut Setup, places: &Places) -> Result<()> {
    let Key::Gpg(id) = key else { return Ok(()) };
    if setup.config.get("user.signingkey").is_some() || !setup.is_a_cells(Choice::Committer)? {
        return Ok(());
    }
    let own = Effective::of_files(&UserFiles::find(places).all(), places, setup.folder.as_deref());
    ensure!(
        own.is_ok_and(|own| committer(&own).as_ref() == Some(id)),
        "a cell has set who commits in this repository, so the host does not look for a key by that \
         name; a person can name the key in git's user.signingKey"
    );
    Ok(())
}

/// Says whether `payload` is a commit or a tag, and refuses anything else.
pub fn kind_of(payload: &[u8]) -> Result<Kind> {
    ensure!(payload.len() <= LARGEST_SIGNED, "only {} MiB can be signed", LARGEST_SIGNED >> 20);
    for hash in [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256] {
        if CommitRef::from_bytes(payload, hash).is_ok() {
            return Ok(Kind::Commit);
        }
        if TagRef::from_bytes(payload, hash).is_ok_and(|tag| tag.tagger.is_some()) {
            return Ok(Kind::Tag);
        }
    }
    bail!("the host signs only git commits and tags, and this is neither")
}

/// The key that the person's settings name.
enum Key {
    Gpg(String),
    /// The path of a private key, or of the public half of one that an agent has.
    SshFile(String),
    /// The public half of a key that an agent has.
    SshText(String),
    /// A line for the shell that prints such a half.
    SshCommand(String),
}

impl Key {
    fn of(config: &Effective, places: &Places) -> Option<Self> {
        let named = config.get("user.signingkey");
        match config.get("gpg.format").as_deref() {
            Some("ssh") => Some(match named {
                None => Self::SshCommand(config.get("gpg.ssh.defaultkeycommand")?),
                Some(text) if text.starts_with("ssh-") || text.starts_with("key::") => {
                    Self::SshText(text.trim_start_matches("key::").to_owned())
                }
                Some(path) => Self::SshFile(expanded(&path, places)),
            }),
            None | Some("openpgp") => named.or_else(|| committer(config)).map(Self::Gpg),
            Some(_) => None,
        }
    }

    fn is(&self, asked: &SigningKey) -> bool {
        // The cell's home need not be at the path of the host's.
        let name = |path: &str| Path::new(path).file_name().map(ToOwned::to_owned);
        match (self, asked) {
            (Self::Gpg(own), SigningKey::Gpg(asked)) => own == asked,
            (Self::SshFile(own), SigningKey::Ssh(path, content)) => {
                let is_usable = content.as_ref().is_some_and(|it| it.contains("PRIVATE KEY-----"));
                !is_usable && (own == path || content.is_none() && name(own) == name(path))
            }
            (Self::SshText(own), SigningKey::Ssh(_, Some(text))) => own.trim() == text.trim(),
            (Self::SshCommand(_), SigningKey::Ssh(_, Some(text))) => text.trim() == DEFAULT_KEY,
            _ => false,
        }
    }

    async fn sign(self, config: &Effective, places: &Places, payload: &[u8]) -> Result<Vec<u8>> {
        let signer = |keys: &[&str], usual: &str| -> Result<Command> {
            let set = config.0.iter().rfind(|it| keys.contains(&&*it.name()));
            let name = set.map_or(usual.to_owned(), |it| expanded(&it.text(), places));
            program::command(places, &name, PURPOSE)
        };
        let (file, public) = match self {
            Self::Gpg(id) => {
                let mut gpg = signer(&["gpg.program", "gpg.openpgp.program"], "gpg")?;
                gpg.args(["--batch", "--no-tty", "-bsau", &id]);
                return armoured(program::run(gpg, payload).await?);
            }
            Self::SshFile(path) => (Some(places.workspace.join(path)), String::new()),
            Self::SshText(text) => (None, text),
            Self::SshCommand(line) => {
                let listed = program::run(program::shell(places, &line, PURPOSE)?, b"").await?;
                let first = String::from_utf8_lossy(&listed).lines().next().map(str::to_owned);
                let first = first.context("gpg.ssh.defaultKeyCommand printed no key")?;
                (None, first.trim_start_matches("key::").to_owned())
            }
        };
        // Programs that stand in for ssh-keygen know only the way in which git calls it.
        hotcell_places::make_private_folder(&places.runtime)?;
        let folder = tempfile::Builder::new().prefix("signing").tempdir_in(&places.runtime)?;
        let [data, signature, key] = ["data", "data.sig", "key"].map(|it| folder.path().join(it));
        std::fs::write(&data, payload)?;
        let mut keygen = signer(&["gpg.ssh.program"], "ssh-keygen")?;
        keygen.args(["-Y", "sign", "-n", "git", "-f"]);
        match file {
            Some(file) => {
                let trace = hotcell_fs::trace(&file);
                ensure!(
                    !trace.links.iter().any(|link| places.is_in_a_workspace(link)),
                    "user.signingKey leads through a symlink that a cell could change"
                );
                keygen.arg(file)
            }
            None => std::fs::write(&key, public).map(|()| keygen.arg(key).arg("-U"))?,
        };
        keygen.arg(data);
        program::run(keygen, b"").await?;
        armoured(std::fs::read(signature).context("the program left no signature")?)
    }
}

fn armoured(signature: Vec<u8>) -> Result<Vec<u8>> {
    ensure!(signature.starts_with(b"-----BEGIN "), "the program gave no signature");
    Ok(signature)
}

/// Git looks a GPG key up by this, if none is named.
fn committer(config: &Effective) -> Option<String> {
    let part = |key| config.get(&format!("committer.{key}")).or(config.get(&format!("user.{key}")));
    Some(format!("{} <{}>", part("name")?, part("email")?))
}

fn expanded(path: &str, places: &Places) -> String {
    let expanded = hotcell_git::paths::expanded(path.as_ref(), &places.home_as_named);
    expanded.map_or_else(|| path.to_owned(), |path| path.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
    const WHO: &str = "A <a@example.org> 1700000000 +0100";

    #[test]
    fn only_commits_and_tags_are_signed() {
        let commit = format!("tree {ID}\nparent {ID}\nauthor {WHO}\ncommitter {WHO}\n\ntitle\n");
        assert_eq!(kind_of(commit.as_bytes()).unwrap(), Kind::Commit);
        let tag = format!("object {ID}\ntype commit\ntag v1\ntagger {WHO}\n\ntitle\n");
        assert_eq!(kind_of(tag.as_bytes()).unwrap(), Kind::Tag);
        let certificate =
            format!("certificate version 0.1\npusher {WHO}\n\n{ID} {ID} refs/heads/a\n");
        let long = commit.clone() + &"x".repeat(LARGEST_SIGNED);
        for other in ["", "I owe you\n", &format!("tree {ID}\n\nI owe you\n"), &certificate, &long]
        {
            assert!(kind_of(other.as_bytes()).is_err(), "{other:.60}");
        }
    }
}
