//! `[agents.NAME.login]`: the person's subscription login, which is lent when the agent has no key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_text::escaped_path;
use serde_json::{Value, json};

use super::agents::{Shown, shown_bag, shown_one};
use super::base_url::BaseUrl;
use super::destination::Destination;
use super::document::Item;
use super::http::{self, RuleSetting};
use super::layer::{Layer, Listing, Setting, add, replace, values};
use super::network::read_destination;
use super::secrets::Source;
use super::{keys, source};

const KEYS: [&str; 6] = ["kind", "hosts", "rules", "token_url", "arguments", "prepare"];
pub const KINDS: [&str; 3] = ["claude", "codex", "none"];

/// Whose login a file holds, which decides its format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginKind {
    /// Claude Code's.
    Claude,
    /// Codex's, with a ChatGPT account.
    Codex,
}

/// A login on the host, and the server that renews its tokens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    /// The format of the file.
    pub kind: LoginKind,
    /// The agent's own folder, with no symlink in its path.
    pub folder: PathBuf,
    /// The file that held the tokens at the start, with no symlink in its path.
    pub file: PathBuf,
    /// The OAuth token endpoint.
    pub token_url: BaseUrl,
}

/// The keys of one `login` table, in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct LoginKeys {
    pub kind: Setting<Option<LoginKind>>,
    pub hosts: Listing<Destination>,
    pub rules: RuleSetting,
    pub token_url: Setting<BaseUrl>,
    pub arguments: Setting<Vec<String>>,
    pub prepare: Setting<String>,
}

impl LoginKind {
    /// The word for it in a policy, which is also the name of the agent's program.
    pub fn name(self) -> &'static str {
        KINDS[self as usize]
    }

    /// The name of the secret, and so of the cell's variable that has the placeholder.
    pub fn secret(self) -> &'static str {
        match self {
            Self::Claude => "CLAUDE_CODE_OAUTH_TOKEN",
            Self::Codex => "CODEX_LOGIN",
        }
    }

    /// The member of the file that has the tokens, and the access token's name in that.
    pub fn token_fields(self) -> (&'static str, &'static str) {
        match self {
            Self::Claude => ("claudeAiOauth", "accessToken"),
            Self::Codex => ("tokens", "access_token"),
        }
    }

    pub(super) fn file_name(self) -> &'static str {
        match self {
            Self::Claude => ".credentials.json",
            Self::Codex => "auth.json",
        }
    }
}

impl Login {
    /// The path by which the agent on the host finds the file. It may be a symlink.
    pub fn file_as_named(&self) -> PathBuf {
        self.folder.join(self.kind.file_name())
    }

    /// Gives the file that the agent on the host would read now. That agent removes a symlink when
    /// it logs out, and may replace one when it writes. A new target has not been judged.
    pub fn file_now(&self) -> Result<PathBuf> {
        let named = self.file_as_named();
        let now = source::follow(&named, Path::new("/"))?.path;
        ensure!(
            now == named || now == self.file,
            "{} leads to another file than it did when the agent started",
            escaped_path(&named)
        );
        Ok(now)
    }

    /// Reads the login as it is now, and refuses one that has no access token. No error quotes it.
    pub fn read(&self) -> Result<Value> {
        let file = self.file_now()?;
        let name = escaped_path(&file);
        ensure!(source::is_present(&file)?, "{name} does not exist");
        self.content_of(&file)?.with_context(|| format!("{name} holds no subscription login"))
    }

    /// Gives what `file` holds, or `None` if the person has logged out. An error leaves that open.
    pub fn content_of(&self, file: &Path) -> Result<Option<Value>> {
        if !source::is_present(file)? {
            return Ok(None);
        }
        let text = source::read_text(file, Path::new("/"))?;
        let content: Value = serde_json::from_str(&text)
            .ok()
            .with_context(|| format!("{} is not valid JSON", escaped_path(file)))?;
        let (member, access) = self.kind.token_fields();
        let has_token = content[member][access].as_str().is_some_and(|token| !token.is_empty());
        // Codex keeps its tokens when a person turns to another way of logging in.
        let is_in_use = content["auth_mode"].as_str().is_none_or(|mode| mode == "chatgpt");
        Ok((has_token && is_in_use).then_some(content))
    }

    /// Refuses a login in a folder that the cell sees. Each renewal makes a new file there, which
    /// no mask would cover at first.
    pub fn check_outside<'a>(&self, mut seen: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let holds = |tree: &&PathBuf| self.file.starts_with(tree) || self.folder.starts_with(tree);
        let Some(tree) = seen.find(holds) else { return Ok(()) };
        bail!(
            "the login {} is not lent to a cell that sees {}",
            escaped_path(&self.file),
            escaped_path(tree)
        )
    }

    /// As [`Self::check_outside`], for the folders that the policy names.
    pub(super) fn check_unseen(&self, merged: &Layer, places: &Places) -> Result<()> {
        self.check_outside(values(&merged.mounts).map(|it| &it.host).chain([&places.workspace]))
    }
}

/// Holds each login among the secrets to [`Login::check_unseen`], whatever is granted later.
pub fn check_all(merged: &Layer, places: &Places) -> Result<()> {
    let mut lent = merged.secrets.iter().filter(|(_, terms)| !terms.is_withheld);
    lent.try_for_each(|(_, terms)| match terms.source() {
        Some(Source::Login(login, _)) => login.check_unseen(merged, places),
        _ => Ok(()),
    })
}

impl LoginKeys {
    pub fn overlay(&mut self, over: Self) {
        let Self { kind, hosts, rules, token_url, arguments, prepare } = over;
        replace(&mut self.kind, kind);
        add(&mut self.hosts, hosts, PartialEq::eq);
        replace(&mut self.rules, rules);
        replace(&mut self.token_url, token_url);
        replace(&mut self.arguments, arguments);
        replace(&mut self.prepare, prepare);
    }

    pub fn shown(&self) -> [(&'static str, Shown<'_>); 6] {
        let Self { kind, hosts, rules, token_url, arguments, prepare } = self;
        [
            ("login.kind", shown_one(kind, |it| json!(it.map_or("none", LoginKind::name)))),
            ("login.hosts", shown_bag(hosts, Destination::to_string)),
            ("login.rules", shown_one(rules, |it| http::shown(it))),
            ("login.token_url", shown_one(token_url, |it| json!(it.text))),
            ("login.arguments", shown_one(arguments, |it| json!(it))),
            ("login.prepare", shown_one(prepare, |it| json!(it))),
        ]
    }
}

pub fn read(table: &Item) -> Result<LoginKeys> {
    let mut login = LoginKeys::default();
    let kinds = [Some(LoginKind::Claude), Some(LoginKind::Codex), None];
    let kinds: Vec<_> = KINDS.into_iter().zip(kinds).collect();
    for (key, item) in table.table()? {
        match key {
            "kind" => login.kind = Some(item.choice(&kinds)?),
            "hosts" => login.hosts = Some(item.list(read_destination)?),
            "rules" => login.rules = Some(http::read_list(&item)?),
            "token_url" => login.token_url = Some(item.sourced(item.blame(item.word()?.parse())?)),
            "arguments" => login.arguments = Some(item.sourced(item.list(Item::text)?)),
            "prepare" => login.prepare = Some(keys::hook(&item)?),
            _ => return Err(keys::unknown_among(&item, &table.key, &KEYS)),
        }
    }
    Ok(login)
}
