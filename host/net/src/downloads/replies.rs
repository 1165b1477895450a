//! Asks the indexes that a person has just allowed from which hosts they serve their files.
//!
//! An index may be anyone's, so what it names is bounded: a few hosts, and none that is nearer to
//! the user than the index itself.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hotcell_policy::{Destination, HostPattern, Policy};
use hyper::Uri;
use hyper::header::LOCATION;
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, timeout_at};

use super::fetch::Fetcher;
use super::manager::Manager;
use super::{Download, Index, Origin, rule_for};

/// How many hosts the replies of one download's indexes may add.
pub const MOST_FILE_HOSTS: usize = 4;
const MOST_REDIRECTS: usize = 4;
/// For all the indexes together.
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_PAGE: usize = 1 << 20;
const ARCHIVES: [&str; 3] = [".whl", ".tar.gz", ".zip"];

/// What the indexes said.
#[derive(Default)]
pub struct FileHosts {
    /// The hosts to allow, beyond the indexes and those that the policy has.
    pub hosts: Vec<Destination>,
    /// A sentence for each index whose hosts are not all among them.
    pub notes: Vec<String>,
}

struct Inquiry<'a> {
    fetcher: &'a Fetcher<'a>,
    download: &'a Download,
    index: &'a Index,
    may_allow: &'a (dyn Fn(&Destination) -> bool + Sync),
    hosts: &'a mut Vec<Destination>,
}

impl Download {
    /// Connects to the indexes, so a person must have approved the download. Nothing is sent to a
    /// host, or said of it, unless `may_allow` holds for it.
    pub async fn file_hosts(
        &self,
        policy: &Policy,
        roots: Vec<CertificateDer<'static>>,
        may_allow: &(dyn Fn(&Destination) -> bool + Sync),
    ) -> Result<FileHosts> {
        let (fetcher, deadline) = (&Fetcher::new(policy, roots)?, Instant::now() + PATIENCE);
        let mut found = FileHosts::default();
        // Cargo's other indexes are git repositories.
        let answers = |index: &&Index| {
            let scheme = index.url.scheme_str().unwrap_or_default();
            matches!(scheme.trim_start_matches("sparse+"), "http" | "https")
        };
        for index in self.indexes.iter().filter(answers) {
            let mut inquiry =
                Inquiry { fetcher, download: self, index, may_allow, hosts: &mut found.hosts };
            let late = |_| Err(anyhow!("no answer came in {} s", PATIENCE.as_secs()));
            if let Err(cause) = timeout_at(deadline, inquiry.run()).await.unwrap_or_else(late) {
                found.notes.push(format!(
                    "The approval may not cover the files of {}: {cause:#}. A host that is refused \
                     later becomes a request of its own.",
                    index.destination
                ));
            }
        }
        Ok(found)
    }
}

impl Inquiry<'_> {
    async fn run(&mut self) -> Result<()> {
        let packages = self.download.packages.iter().map(String::as_str);
        match self.download.manager {
            Manager::Python => {
                let pages = packages.chain(["pip"]).map(|name| format!("{name}/"));
                for page in pages.collect::<Vec<_>>() {
                    if self.follow_python_page(self.beneath(&page)?).await? {
                        return Ok(());
                    }
                }
                let listing = self.get(self.beneath("")?, LARGEST_PAGE).await?;
                let first = listing.and_then(|(at, text)| joined(&at, links(&text).next()?));
                let is_found = self.follow_python_page(first.context(NO_PACKAGE)?).await?;
                ensure!(is_found, NO_PACKAGE);
            }
            Manager::Npm => {
                for name in packages.chain(["npm"]).collect::<Vec<_>>() {
                    let page = self.get(self.beneath(name)?, LARGEST_PAGE).await?;
                    let file = page
                        .and_then(|(at, text)| joined(&at, values(&text, "\"tarball\"").last()?));
                    if let Some(file) = file {
                        return self.get(file, 0).await.map(drop);
                    }
                }
                bail!(NO_PACKAGE);
            }
            Manager::Cargo => {
                let config = self.get(self.beneath("config.json")?, LARGEST_PAGE).await?;
                let text = config.map(|(_, text)| text).unwrap_or_default();
                // The rest is a template.
                let files = values(&text, "\"dl\"")
                    .next()
                    .and_then(|it| it.split('{').next()?.parse().ok());
                files.iter().try_for_each(|url| self.admit(url))?;
            }
            Manager::Go => {
                for module in packages.collect::<Vec<_>>() {
                    let list =
                        self.get(self.beneath(&format!("{module}/@v/list"))?, LARGEST_PAGE).await?;
                    if let Some(version) =
                        list.as_ref().and_then(|(_, text)| text.split_whitespace().last())
                    {
                        self.get(self.beneath(&format!("{module}/@v/{version}.zip"))?, 0).await?;
                    }
                }
            }
            Manager::Maven => {
                self.get(self.beneath("org/apache/maven/plugins/maven-metadata.xml")?, 0).await?;
            }
        }
        Ok(())
    }

    /// Says whether the page of a Python package led to a file.
    async fn follow_python_page(&mut self, page: Uri) -> Result<bool> {
        let Some((at, text)) = self.get(page, LARGEST_PAGE).await? else { return Ok(false) };
        let is_file = |link: &&str| {
            let path = link.split(['#', '?']).next().unwrap_or_default();
            ARCHIVES.iter().any(|end| path.ends_with(end))
        };
        let file = links(&text).filter(is_file).last().and_then(|link| joined(&at, link));
        let Some(file) = file else { return Ok(false) };
        self.get(file, 0).await.map(|_| true)
    }

    fn beneath(&self, path: &str) -> Result<Uri> {
        let index = self.index.url.to_string();
        let index = index.split('?').next().unwrap_or_default();
        Ok(format!("{}/{path}", index.trim_end_matches('/')).parse()?)
    }

    /// Follows redirects, and gives the last URL with its text, unless the server has none.
    async fn get(&mut self, mut url: Uri, enough: usize) -> Result<Option<(Uri, String)>> {
        for _ in 0..=MOST_REDIRECTS {
            self.admit(&url)?;
            let reply = self.fetcher.get(&url, enough).await?;
            let next = reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection());
            match next.and_then(|next| joined(&url, next.to_str().ok()?)) {
                Some(next) => url = next,
                None if reply.status().is_success() => {
                    return Ok(Some((url, String::from_utf8_lossy(reply.body()).into_owned())));
                }
                None => return Ok(None),
            }
        }
        bail!("it redirects more than {MOST_REDIRECTS} times")
    }

    /// Counts the host of `url` among those that the approval covers, if it may be one.
    fn admit(&mut self, url: &Uri) -> Result<()> {
        let is_web =
            url.scheme_str().is_some_and(|it| it.ends_with("http") || it.ends_with("https"));
        let host =
            rule_for(url).filter(|_| is_web).context("it names a URL that no rule can allow")?;
        ensure!((self.may_allow)(&host), "it names a host that is denied");
        let shown = self.download.indexes.iter().map(|index| &index.destination);
        let policy = self.fetcher.policy;
        if host.is_within(shown.chain(&*self.hosts).chain(policy.destinations())) {
            return Ok(());
        }
        let index = &self.index.destination;
        let is_no_nearer = match &host.host {
            _ if host.is_localhost() => index.is_localhost() && self.index.origin == Origin::User,
            HostPattern::Name(_) => {
                (host.port.is_none() || index.port.is_some())
                    && (!is_near(&host, policy) || is_near(index, policy))
            }
            _ => false,
        };
        ensure!(is_no_nearer, "it names {host}, which only a person may choose");
        ensure!(self.hosts.len() < MOST_FILE_HOSTS, "it names more than {MOST_FILE_HOSTS} hosts");
        self.hosts.push(host);
        Ok(())
    }
}

const NO_PACKAGE: &str = "it has none of the packages that hotcell asked it for";

/// Whether the rule on private addresses would let `place` lead to one.
fn is_near(place: &Destination, policy: &Policy) -> bool {
    match &place.host {
        HostPattern::Name(name) => place.is_localhost() || policy.network.pin.contains_key(name),
        _ => true,
    }
}

/// The links of a page of a Python index, in HTML or in JSON.
fn links(text: &str) -> impl Iterator<Item = &str> {
    values(text, "href").chain(values(text, "\"url\""))
}

/// The quoted value after each `key`. A parser would refuse a page of which only the start was read.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(key).skip(1).filter_map(|rest| {
        let rest = rest.trim_start().strip_prefix(['=', ':'])?.trim_start();
        let quote = rest.chars().next().filter(|first| matches!(first, '"' | '\''))?;
        Some(rest[1..].split_once(quote)?.0)
    })
}

/// Where `link` leads from the page `at`.
fn joined(at: &Uri, link: &str) -> Option<Uri> {
    let link = link.split('#').next()?.replace("&amp;", "&").replace("\\/", "/");
    let (scheme, authority) = (at.scheme_str()?, at.authority()?);
    if link.starts_with("//") {
        return format!("{scheme}:{link}").parse().ok();
    }
    if link.split('/').next()?.ends_with(':') {
        return link.parse().ok();
    }
    let (mut folder, mut rest) = (at.path().rsplit_once('/')?.0, link.trim_start_matches("./"));
    while let Some(beyond) = rest.strip_prefix("../") {
        (folder, rest) = (folder.rsplit_once('/').map_or("", |(above, _)| above), beyond);
    }
    let path = if rest.starts_with('/') { rest.to_owned() } else { format!("{folder}/{rest}") };
    format!("{scheme}://{authority}{path}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_where_a_browser_would_go() {
        let page = "https://a.test/simple/tiny/".parse().unwrap();
        for (link, url) in [
            ("../../files/t.whl#sha256=1", "https://a.test/files/t.whl"),
            ("t.whl?a=1&amp;b=2", "https://a.test/simple/tiny/t.whl?a=1&b=2"),
            ("/t.whl", "https://a.test/t.whl"),
            ("//b.test/t.whl", "https://b.test/t.whl"),
            ("http://b.test:81/t.whl", "http://b.test:81/t.whl"),
        ] {
            assert_eq!(joined(&page, link).unwrap(), url);
        }
    }
}
