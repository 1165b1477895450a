//! The repository's remotes: where each leads, and whether the host will go there.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use gix_url::{Scheme, Url};
use hotcell_git::{Choice, Effective, layout};
use hotcell_policy::{Access, GitRight, Mode};
use hotcell_protocol::message::is_beneath_localhost;

use crate::setup::{Setting, Setup};
use crate::{require, without_credentials};

/// One address of a remote.
pub struct Address {
    pub remote: String,
    /// As the repository has it. It may hold credentials.
    written: String,
    /// After `url.*.insteadOf`. It may hold credentials.
    pub url: String,
    pub for_pushes: bool,
}

/// The way to an address.
pub enum Route {
    Ssh(Url),
    Http(Url),
    Folder(PathBuf),
}

/// Every address of every remote, as git chooses and rewrites them.
pub fn addresses(config: &Effective) -> Vec<Address> {
    let of_remotes = config.0.iter().filter(|it| it.section == "remote");
    let names: BTreeSet<_> =
        of_remotes.filter_map(|it| String::from_utf8(it.subsection.clone()?).ok()).collect();
    let mut all = Vec::new();
    for name in names {
        let values = |key| config.all(&format!("remote.{name}.{key}")).collect::<Vec<_>>();
        let (urls, push_urls) = (values("url"), values("pushurl"));
        let mut add = |written: &String, keys: &[&str], for_pushes| {
            let url = keys.iter().find_map(|key| rewritten(config, written, key));
            let url = url.unwrap_or_else(|| written.clone());
            let written = written.clone();
            all.push(Address { remote: name.clone(), written, url, for_pushes });
        };
        urls.iter().take(1).for_each(|url| add(url, &["insteadof"], false));
        push_urls.iter().for_each(|url| add(url, &["insteadof"], true));
        for url in urls.iter().filter(|_| push_urls.is_empty()) {
            add(url, &["pushinsteadof", "insteadof"], true);
        }
    }
    all
}

/// The longest start that a rule of this `key` names is replaced.
fn rewritten(config: &Effective, url: &str, key: &str) -> Option<String> {
    let rules = config.0.iter().rev().filter(|it| it.section == "url" && it.key == key);
    let fitting =
        rules.filter_map(|it| Some((it.subsection.as_ref()?, url.strip_prefix(&it.text())?)));
    let (base, rest) = fitting.max_by_key(|(_, rest)| std::cmp::Reverse(rest.len()))?;
    Some(format!("{}{rest}", String::from_utf8_lossy(base)))
}

impl Address {
    /// Where it leads, in words that the cell may have.
    pub fn shown(&self) -> String {
        without_credentials(&self.url)
    }

    /// Whether the cell's git may know it as `url`. It lacks the rules that hold a credential.
    pub fn is(&self, url: &str) -> bool {
        [self.shown(), without_credentials(&self.written)].contains(&without_credentials(url))
    }

    /// Fails if a cell chose this address, and no person has agreed to it.
    pub fn check_chosen(&self, setup: &mut Setup, setting: &Setting) -> Result<()> {
        if !setup.is_a_cells(Choice::Remote(self.remote.as_bytes()))? {
            return Ok(());
        }
        let why = format!("a cell has set up the remote {}", self.remote);
        // The ssh server may be this machine's, and then runs the hooks of that folder.
        let is_folder = match self.route(setting) {
            Ok(Route::Folder(_)) => true,
            Ok(Route::Ssh(url)) => leads_to_a_cells(&url, setting),
            _ => false,
        };
        ensure!(
            !is_folder,
            "{why}, so the host runs no git in its folder. Ask for that folder with `sandbox_request`"
        );
        let shown = self.shown();
        ensure!(
            is_plain(&self.written) && is_plain(&shown) && self.keeps_its_login(),
            "{why}, and the host uses no such address that has a login or odd characters"
        );
        let why = format!("{why}, so the person's credentials are not used for {shown}");
        require(&setting.policy, GitRight::Remote(shown), why)
    }

    /// Whether a login in the address is the one of the person's rule. After a rule that ends in a
    /// host's name, an `@` would turn that name into a login for another host.
    fn keeps_its_login(&self) -> bool {
        let same = self.url.bytes().rev().zip(self.written.bytes().rev());
        self.url == self.written || same.take_while(|(a, b)| a == b).all(|(it, _)| it != b'@')
    }

    /// An error says why the host does not go there.
    pub fn route(&self, setting: &Setting) -> Result<Route> {
        let shown = self.shown();
        ensure!(hotcell_git::is_plain_url(&self.url), "{shown} needs a helper of git's");
        // The parser's own error would quote the credentials.
        let url =
            gix_url::parse(&*self.url).ok().with_context(|| format!("{shown} is no address"))?;
        let route = match url.scheme {
            Scheme::File => return folder(&url.path.to_string(), setting).map(Route::Folder),
            Scheme::Ssh => Route::Ssh,
            Scheme::Http | Scheme::Https => Route::Http,
            _ => bail!("{shown} takes no credentials"),
        };
        check_host(&url, setting)?;
        Ok(route(url))
    }
}

/// Whether a person can read from the text where it leads.
fn is_plain(url: &str) -> bool {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    let is_user = |user: &str| !url.starts_with("http") && !user.contains([':', '/', '@']);
    url.bytes().all(|byte| byte.is_ascii_graphic() && !b"#?%\\".contains(&byte))
        && after_scheme.rsplit_once('@').is_none_or(|(user, _)| is_user(user))
}

/// `network.deny` and the ceiling hold here too.
fn check_host(url: &Url, Setting { places, policy, .. }: &Setting) -> Result<()> {
    let (host, port) =
        url.host_unbracketed().zip(url.port_or_default()).context("no host is named")?;
    let destination = Access::Network(hotcell_net::authority(host, port).parse()?);
    policy.with_access(places, &[destination]).map(drop)
}

/// The host's git would run that repository's hooks, so no cell may have had a hand in it.
fn folder(path: &str, setting: &Setting) -> Result<PathBuf> {
    let places = setting.places;
    let at_home = path.strip_prefix("~/").map(|rest| places.home.join(rest));
    let named = at_home.unwrap_or_else(|| places.workspace.join(path));
    let mut with_suffix = named.clone().into_os_string();
    with_suffix.push(".git");
    // These are the places where git looks, in its order.
    let candidates = [named.join(".git"), named.clone(), with_suffix.into()];
    let found = candidates.iter().map(|it| hotcell_fs::trace(it)).find_map(|mut trace| {
        if let Some(target) = layout::gitfile_target(&trace.end) {
            let further = hotcell_fs::trace(&target);
            trace.links.extend(further.links.into_iter().chain([trace.end.clone()]));
            trace.end = further.end;
        }
        hotcell_fs::exists(&trace.end.join("HEAD")).then_some(trace)
    });
    let trace = found.with_context(|| format!("there is no repository at {path}"))?;
    let common = layout::common_folder(&trace.end);
    ensure!(
        !is_any_a_cells(trace.links.iter().chain([&trace.end, &common]), setting),
        "the host runs no git in {path}, where a cell can write or could once"
    );
    Ok(trace.end)
}

/// Whether a cell could write the repository at `url`, and its ssh server may be this machine's.
fn leads_to_a_cells(url: &Url, setting: &Setting) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']', '.']).to_lowercase();
    let is_here = match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => {
            let own = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
            host == own || host == "localhost" || is_beneath_localhost(&host)
        }
    };
    let (path, home) = (url.path.to_string(), &setting.places.home);
    let path = match path.trim_start_matches('/').strip_prefix('~') {
        Some(rest) => rest.split_once('/').map_or("", |(_user, rest)| rest),
        None => &path,
    };
    ["", ".git"].into_iter().any(|suffix| {
        let trace = hotcell_fs::trace(&home.join(path.trim_end_matches('/').to_owned() + suffix));
        // Any name may be an alias of this machine. But a forge's `rails/rails.git` is not in `~/rails`.
        let is_repository =
            ["HEAD", ".git"].iter().any(|it| hotcell_fs::exists(&trace.end.join(it)));
        (is_here || is_repository)
            && is_any_a_cells(trace.links.iter().chain([&trace.end]), setting)
    })
}

/// Whether a cell can write at one of the `paths`, or could once.
fn is_any_a_cells<'a>(
    mut paths: impl Iterator<Item = &'a PathBuf>,
    Setting { places, policy, .. }: &Setting,
) -> bool {
    let mut own = hotcell_git::git_folders(places).0;
    own.extend(places.own_folders().map(PathBuf::from));
    let writable = policy.mounts.iter().filter(|it| it.mode == Mode::Rw).map(|it| &it.host);
    let writable: Vec<_> = writable.chain(&own).collect();
    paths.any(|path| {
        places.is_in_a_workspace(path) || writable.iter().any(|top| path.starts_with(top))
    })
}
