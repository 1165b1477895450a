//! `[git]`: what the host does for a cell's git with the person's own credentials.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};
use gix_glob::wildmatch;

use super::ceiling::{beyond, confine};
use super::document::Item;
use super::layer::{Listing, Setting, Sourced, add, entries, replace, value, values};
use super::widening::Widening;
use super::wording::{literal, quoted};

const BRANCHES: &str = "refs/heads/";
const LONGEST: usize = 1024;

/// Names branches, or any refs if it starts with `refs/`. A `*` matches any characters.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RefPattern {
    /// It starts with `refs/`.
    full: String,
}

impl RefPattern {
    /// The pattern for the one ref that has this full name. It fails if no ref can have it.
    pub fn exactly(name: &str) -> Result<Self> {
        ensure!(
            name.starts_with("refs/") && !name.contains('*'),
            "{} is not the name of a ref",
            quoted(name)
        );
        name.parse()
    }

    /// Whether this matches every ref that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        wildmatch(self.full.as_str().into(), other.full.as_str().into(), wildmatch::Mode::empty())
    }
}

impl FromStr for RefPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() <= LONGEST, "a ref's name has at most {LONGEST} bytes");
        ensure!(
            !text.starts_with('+'),
            "{} starts with +\nList what may be pushed by force in git.force.",
            quoted(text)
        );
        ensure!(
            !text.starts_with('!') && (text.starts_with("refs/") || !text.contains('{')),
            "{} has a ! or braces, which mean nothing here\n\
             List each branch by itself. The only wildcard is *.",
            quoted(text)
        );
        let full = if text.starts_with("refs/") { text.into() } else { [BRANCHES, text].concat() };
        if let Err(cause) = gix_validate::reference::name(full.replace('*', "x").as_str().into()) {
            bail!(
                "{} can name no branch: {cause}\nWrite it as in \"agent/*\" or \"refs/tags/v*\".",
                quoted(text)
            );
        }
        Ok(Self { full })
    }
}

impl fmt::Display for RefPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_clear = |short: &&str| {
            !short.starts_with(['+', '!']) && !short.starts_with("refs/") && !short.contains('{')
        };
        f.write_str(self.full.strip_prefix(BRANCHES).filter(is_clear).unwrap_or(&self.full))
    }
}

/// One thing that the host can do for a cell's git. Its text is `sign`, `fetch`, `push:BRANCH`,
/// `force:BRANCH` or `remote:URL`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum GitRight {
    /// Signing commits and tags.
    Sign,
    /// Fetching from the repository's remotes.
    Fetch,
    /// Making these refs on a remote, and adding commits to them. It includes fetching.
    Push(RefPattern),
    /// Rewriting and deleting these refs on a remote. It includes pushing them.
    Force(RefPattern),
    /// Using the other rights at this address, though a cell wrote it into the repository.
    Remote(String),
}

impl FromStr for GitRight {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match (text, text.split_once(':')) {
            ("sign", _) => Self::Sign,
            ("fetch", _) => Self::Fetch,
            (_, Some(("push", refs))) => Self::Push(refs.parse()?),
            (_, Some(("force", refs))) => Self::Force(refs.parse()?),
            (_, Some(("remote", url))) => Self::Remote(address(url)?),
            _ => bail!(
                "{} is not sign, fetch, push:BRANCH, force:BRANCH or remote:URL",
                quoted(&text.chars().take(80).collect::<String>())
            ),
        })
    }
}

impl fmt::Display for GitRight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sign => f.write_str("sign"),
            Self::Fetch => f.write_str("fetch"),
            Self::Push(refs) => write!(f, "push:{refs}"),
            Self::Force(refs) => write!(f, "force:{refs}"),
            Self::Remote(url) => write!(f, "remote:{url}"),
        }
    }
}

impl GitRight {
    /// What the right allows, as a person is asked for it. The text is not escaped.
    pub fn described(&self) -> String {
        match self {
            Self::Sign => "the signing of git commits and tags with your key".into(),
            Self::Fetch => "fetching from the repository's remotes with your credentials".into(),
            Self::Push(refs) => format!("fetching, and pushing with your credentials to {refs}"),
            Self::Force(refs) => {
                format!("fetching, and forced pushes and deletion with your credentials of {refs}")
            }
            Self::Remote(url) => {
                format!("the use of your git credentials at an address that a cell chose, {url}")
            }
        }
    }

    /// The key of `[git]` that gives the right, and its entry there if that key is a list.
    pub fn key(&self) -> (&'static str, Option<String>) {
        match self {
            Self::Sign => ("sign", None),
            Self::Fetch => ("fetch", None),
            Self::Push(refs) => ("push", Some(refs.to_string())),
            Self::Force(refs) => ("force", Some(refs.to_string())),
            Self::Remote(url) => ("remotes", Some(url.clone())),
        }
    }

    /// Whether a cell that has this right has `other` too.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Push(_) | Self::Force(_), Self::Fetch) => true,
            (Self::Push(wide) | Self::Force(wide), Self::Push(narrow))
            | (Self::Force(wide), Self::Force(narrow)) => wide.covers(narrow),
            _ => self == other,
        }
    }
}

fn address(url: &str) -> Result<String> {
    ensure!(
        !url.is_empty() && url.len() <= LONGEST && !url.contains(char::is_control),
        "a remote's address is one line of at most {LONGEST} bytes"
    );
    Ok(url.to_owned())
}

/// The `[git]` keys in force.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GitSettings {
    /// All that the keys give.
    pub rights: Vec<GitRight>,
    /// Whether `sign = false` asks for commits without a signature.
    pub unsigned: bool,
}

impl GitSettings {
    /// Whether some key gives `right`.
    pub fn gives(&self, right: &GitRight) -> bool {
        self.rights.iter().any(|given| given.includes(right))
    }
}

/// The `[git]` keys in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct GitKeys {
    pub sign: Setting<bool>,
    pub fetch: Setting<bool>,
    pub push: Listing<RefPattern>,
    pub force: Listing<RefPattern>,
    pub remotes: Listing<String>,
}

impl GitKeys {
    /// The keys that give `right` alone.
    pub fn giving(right: &GitRight, origin: &str) -> Self {
        fn from<T>(origin: &str, value: T) -> Sourced<T> {
            Sourced { value, origin: origin.to_owned() }
        }
        let mut keys = Self::default();
        match right.clone() {
            GitRight::Sign => keys.sign = Some(from(origin, true)),
            GitRight::Fetch => keys.fetch = Some(from(origin, true)),
            GitRight::Push(refs) => keys.push = Some(vec![from(origin, refs)]),
            GitRight::Force(refs) => keys.force = Some(vec![from(origin, refs)]),
            GitRight::Remote(url) => keys.remotes = Some(vec![from(origin, url)]),
        }
        keys
    }

    pub fn overlay(&mut self, over: Self) {
        let Self { sign, fetch, push, force, remotes } = over;
        replace(&mut self.sign, sign);
        replace(&mut self.fetch, fetch);
        add(&mut self.push, push, PartialEq::eq);
        add(&mut self.force, force, PartialEq::eq);
        add(&mut self.remotes, remotes, PartialEq::eq);
    }

    /// Each right that these keys give, with its origin.
    pub fn rights(&self) -> Vec<(GitRight, &str)> {
        fn each<T: Clone>(list: &Listing<T>, right: fn(T) -> GitRight) -> Vec<(GitRight, &str)> {
            entries(list).iter().map(|set| (right(set.value.clone()), &*set.origin)).collect()
        }
        let Self { sign, fetch, push, force, remotes } = self;
        let switches = [(GitRight::Sign, sign), (GitRight::Fetch, fetch)].into_iter();
        let switches = switches
            .filter_map(|(right, set)| Some((right, &*set.as_ref().filter(|it| it.value)?.origin)));
        switches
            .chain(each(push, GitRight::Push))
            .chain(each(force, GitRight::Force))
            .chain(each(remotes, GitRight::Remote))
            .collect()
    }

    pub fn widenings(&self, under: &Self) -> Vec<Widening> {
        let before = under.in_force();
        let new = self.rights().into_iter().filter(|(right, _)| !before.gives(right));
        let widening = |(right, origin): (GitRight, &str)| Widening {
            key: match right {
                GitRight::Sign => "git.sign",
                GitRight::Fetch => "git.fetch",
                GitRight::Push(_) => "git.push",
                GitRight::Force(_) => "git.force",
                GitRight::Remote(_) => "git.remotes",
            },
            value: right.key().1.map_or_else(|| "true".into(), |entry| literal(&entry)),
            origin: origin.to_owned(),
        };
        new.map(widening).collect()
    }

    pub fn check_within(&self, ceiling: &Self) -> Result<()> {
        let Self { sign, fetch, push, force, remotes } = ceiling;
        for (bound, right) in [(sign, GitRight::Sign), (fetch, GitRight::Fetch)] {
            if value(bound) == Some(false)
                && let Some((given, origin)) =
                    self.rights().iter().find(|(given, _)| given.includes(&right))
            {
                return Err(beyond(origin, &format!("git.{}", given.key().0)));
            }
        }
        let within = |refs: &RefPattern, allowed: &[Sourced<RefPattern>]| {
            allowed.iter().any(|wide| wide.value.covers(refs))
        };
        for asked in [&self.push, &self.force] {
            confine(asked, push, within, |refs| format!("pushing to {refs}"))?;
        }
        confine(&self.force, force, within, |refs| format!("pushing by force to {refs}"))?;
        let is_listed = |url: &String, _: &[_]| values(remotes).any(|known| known == url);
        confine(&self.remotes, remotes, is_listed, |url| format!("the remote {}", quoted(url)))
    }

    pub fn in_force(&self) -> GitSettings {
        GitSettings {
            rights: self.rights().into_iter().map(|(right, _)| right).collect(),
            unsigned: value(&self.sign) == Some(false),
        }
    }
}

pub fn read_refs(item: &Item) -> Result<Sourced<RefPattern>> {
    Ok(item.sourced(item.blame(item.word()?.parse())?))
}

pub fn read_remote(item: &Item) -> Result<Sourced<String>> {
    Ok(item.sourced(item.blame(address(item.word()?))?))
}
