//! Asks the host's git, outside any repository, for the person's settings and credentials for a URL.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gix_url::Url;
use hotcell_git::Effective;
use hotcell_places::Places;

use super::client::HttpSettings;
use crate::program;

/// The host's git, with the settings that it would have in the repository.
pub struct HostGit<'a> {
    pub places: &'a Places,
    pub config: &'a Effective,
    /// Without a password, since it becomes an argument.
    pub url: String,
}

impl HostGit<'_> {
    /// The `http.*` settings that hold for the URL.
    pub async fn http_settings(&self) -> Result<HttpSettings> {
        if self.config.0.iter().all(|it| it.section != "http") {
            return Ok(HttpSettings::new());
        }
        // Git fails if none holds.
        let listed = self.run(&["config", "-z", "--get-urlmatch", "http", &self.url], "").await;
        let entry = |text: &str| {
            let (name, value) = text.strip_prefix("http.")?.split_once('\n')?;
            Some((name.to_owned(), value.to_owned()))
        };
        let mut settings: HttpSettings =
            listed.unwrap_or_default().split('\0').filter_map(entry).collect();
        settings.entry("extraheader".into()).and_modify(|last| *last = self.headers_up_to(last));
        Ok(settings)
    }

    /// Git names only the `last` of its headers. Those before it count too if they are for the same
    /// URL or for all, back to an empty one.
    fn headers_up_to(&self, last: &str) -> String {
        let headers =
            self.config.0.iter().filter(|it| it.section == "http" && it.key == "extraheader");
        let earlier: Vec<_> = headers.rev().skip_while(|it| it.text() != last).collect();
        let url = earlier.first().map(|it| &it.subsection);
        let holding =
            earlier.iter().filter(|it| it.subsection.is_none() || Some(&it.subsection) == url);
        let mut lines: Vec<_> =
            holding.map(|it| it.text()).take_while(|it| !it.is_empty()).collect();
        lines.reverse();
        lines.join("\n")
    }

    async fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut git = program::command(self.places, "git", "git.fetch and git.push")?;
        git.args(arguments).env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
        let counts = |it: &&hotcell_git::config::Setting| {
            matches!(&*it.section, "credential" | "http") || it.is("core", "askpass")
        };
        let settings: Vec<_> = self.config.0.iter().filter(counts).collect();
        for (number, setting) in settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{number}"), setting.name());
            git.env(format!("GIT_CONFIG_VALUE_{number}"), setting.text());
        }
        git.env("GIT_CONFIG_COUNT", settings.len().to_string());
        Ok(String::from_utf8_lossy(&program::run(git, input.as_bytes()).await?).into_owned())
    }
}

/// A name and a password, in the words of git-credential(1). It has no `Debug`, so no log can show it.
pub struct Login {
    description: String,
    is_from_helper: bool,
}

impl Login {
    /// Takes those in `url`, and else asks the person's credential helpers.
    pub async fn find(git: &HostGit<'_>, url: &Url) -> Result<Self> {
        if let Some((user, password)) = url.user().zip(url.password()) {
            let description = format!("username={user}\npassword={password}\n");
            return Ok(Self { description, is_from_helper: false });
        }
        match (git.run(&["credential", "fill"], &format!("url={}\n", git.url)).await, url.user()) {
            (Ok(description), _) => Ok(Self { description, is_from_helper: true }),
            // A token may stand in the place of the name.
            (Err(_), Some(user)) => {
                Ok(Self { description: format!("username={user}\n"), is_from_helper: false })
            }
            // A helper's own words could hold a credential.
            (Err(_), None) => None.context(
                "no credential helper of the person's has a login for it; a person can run `git \
                 fetch` on the host once",
            ),
        }
    }

    /// The value of `Authorization`, and the password in it.
    pub fn header(&self) -> (String, String) {
        let field = |name| self.description.lines().find_map(|line| line.strip_prefix(name));
        let [user, password] = ["username=", "password="].map(|it| field(it).unwrap_or_default());
        let secret = if password.is_empty() { user } else { password };
        (format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))), secret.to_owned())
    }

    /// `verdict` is `approve` or `reject`, on which helpers store or forget the login.
    pub async fn tell_helpers(&self, git: &HostGit<'_>, verdict: &str) {
        if self.is_from_helper {
            let _ = git.run(&["credential", verdict], &self.description).await;
        }
    }
}
