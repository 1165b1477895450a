//! Decides whether an agent's cell borrows the person's login, and makes a secret of it.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::agent_cell::{Agent, Variables};
use super::base_url::BaseUrl;
use super::layer::{Sourced, entries, value, values};
use super::login::{Login, LoginKind};
use super::secrets::{SecretKeys, Source};
use super::source::Located;
use super::{Policy, ceiling, shipped, source};

impl Agent {
    /// Gives the login that the agent's cell borrows, or says why that cannot be. It is `None` if
    /// the agent has a key, needs none, or takes no login.
    pub fn login(
        &self,
        policy: &Policy,
        places: &Places,
        host: Variables,
    ) -> Option<Result<Login>> {
        Some(self.located_login(policy, places, host)?.map(|(login, _)| login))
    }

    /// The arguments that the agent gets with a login.
    pub fn login_arguments(&self) -> &[String] {
        self.table.login.arguments.as_ref().map_or(&[], |set| &set.value)
    }

    /// As [`Self::login`], as the name and the keys of a secret.
    pub(super) fn login_secret(
        &self,
        policy: &Policy,
        places: &Places,
        host: Variables,
    ) -> Option<Result<(String, SecretKeys)>> {
        let keys = &self.table.login;
        let origin = &keys.kind.as_ref()?.origin;
        Some(self.located_login(policy, places, host)?.map(|(login, file)| {
            let name = login.kind.secret().to_owned();
            let source = Sourced { value: Source::Login(login, file), origin: origin.clone() };
            let terms = SecretKeys {
                origin: origin.clone(),
                source: Some(source),
                hosts: keys.hosts.clone(),
                rules: keys.rules.clone(),
                ..SecretKeys::default()
            };
            (name, terms)
        }))
    }

    fn located_login(
        &self,
        policy: &Policy,
        places: &Places,
        host: Variables,
    ) -> Option<Result<(Login, Located)>> {
        let kind = value(&self.table.login.kind).flatten()?;
        let is_needed =
            value(&self.table.keyless) != Some(true) && self.keys_at_hand(policy, host).is_empty();
        is_needed.then(|| self.find_login(kind, policy, places, host))
    }

    fn find_login(
        &self,
        kind: LoginKind,
        policy: &Policy,
        places: &Places,
        host: Variables,
    ) -> Result<(Login, Located)> {
        let (name, keys) = (&self.name, &self.table.login);
        let unset = |key: &str| format!("agents.{name}.{key} is not set");
        let folder = self.folder(places, host)?.with_context(|| unset("folder"))?;
        let token_url = keys.token_url.clone().with_context(|| unset("login.token_url"))?;
        ensure!(!entries(&keys.hosts).is_empty(), unset("login.hosts"));
        // Without rules, the cell could have the login make a key or end itself.
        ensure!(keys.rules.is_some(), unset("login.rules"));
        // That secret's hosts would be added to the login's.
        let secret = kind.secret();
        ensure!(
            policy.settings.secrets.get(secret).is_none(),
            "the policy has a secret of its name, {secret}"
        );

        let token_url = policy.bounded_token_url(token_url, secret)?;
        let file = source::follow(&folder.join(kind.file_name()), &places.workspace)?;
        let folder = source::follow(&folder, &places.workspace)?.path;
        let login = Login { kind, folder, file: file.path.clone(), token_url };
        login.read()?;
        login.check_unseen(&policy.settings, places)?;
        ensure!(
            login.file.metadata().is_ok_and(|about| about.nlink() == 1),
            "{} has another hard link, which a cell might see, and which a renewal would leave with \
             a spent token",
            escaped_path(&login.file)
        );
        ensure!(
            !file.is_led_by_cells(&policy.mounts, places),
            "a symlink that a cell can change leads to {}",
            escaped_path(&file.path)
        );
        if let Some(Sourced { value: url, origin }) = self.base_url(host)? {
            ensure!(
                origin == shipped::AGENTS.name || url.server.is_within(values(&keys.hosts)),
                "{origin} names {}, which is not in agents.{name}.login.hosts",
                url.server
            );
        }
        let endpoint = &login.token_url;
        policy.check_not_denied(&endpoint.server)?;
        ensure!(
            endpoint.is_tls || policy.is_on_this_machine(&endpoint.server),
            "agents.{name}.login.token_url would send its tokens unencrypted"
        );
        Ok((login, file))
    }
}

impl Policy {
    /// The endpoint gets the refresh token, so the ceiling bounds any but the makers' own as it
    /// does the hosts of the login's `secret`.
    fn bounded_token_url(&self, url: Sourced<BaseUrl>, secret: &str) -> Result<BaseUrl> {
        let (Sourced { value: url, origin }, most) = (url, &self.bounds.ceiling);
        let lists = most.secrets.get(secret).map(|it| &it.hosts).into_iter();
        let mut lists = lists.chain([&most.network.allow]).filter(|list| list.is_some());
        if origin != shipped::AGENTS.name && lists.any(|list| !url.server.is_within(values(list))) {
            return Err(ceiling::beyond(&origin, &format!("renewing a login at {}", url.server)));
        }
        Ok(url)
    }
}
