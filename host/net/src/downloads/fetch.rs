//! One `GET` to a host that a person has allowed, by the way that a cell's connection would take.

use anyhow::{Context, Result, ensure};
use hotcell_policy::{Policy, normal_path};
use http_body_util::Full;
use hyper::header::{ACCEPT, HOST, USER_AGENT};
use hyper::{Request, Response, Uri};
use rustls::pki_types::CertificateDer;

use crate::client::Client;
use crate::{Dialer, authority};

pub struct Fetcher<'a> {
    pub policy: &'a Policy,
    dialer: Dialer,
    client: Client,
}

impl<'a> Fetcher<'a> {
    pub fn new(policy: &'a Policy, roots: Vec<CertificateDer<'static>>) -> Result<Self> {
        Ok(Self { policy, dialer: Dialer::default(), client: Client::new(roots)? })
    }

    /// Reads the body until it has `enough` bytes. A login in the URL is not sent.
    pub async fn get(&self, url: &Uri, enough: usize) -> Result<Response<Vec<u8>>> {
        let is_tls = url.scheme_str().is_some_and(|scheme| scheme.ends_with("https"));
        let host = url.host().context("a URL has no host")?.trim_matches(['[', ']']);
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let (socket, route) = self.dialer.dial(self.policy, &host, port).await?;
        let rules = self.policy.request_rules(&host, port, route.address);
        let mut path = url.path().to_owned();
        if rules.judging(&[]).next().is_some() {
            path = normal_path(&path)?;
            ensure!(rules.refusing("GET", &path, &[]).is_empty(), "the host's rules refuse it");
        }
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let request = Request::get(path + &query)
            .header(HOST, url.port().map_or(host.clone(), |_| authority(&host, port)))
            .header(USER_AGENT, "hotcell")
            .header(ACCEPT, "text/html, application/vnd.npm.install-v1+json, */*;q=0.5")
            .body(Full::default())?;
        self.client.send(socket, is_tls.then_some(&host), request, enough).await
    }
}
