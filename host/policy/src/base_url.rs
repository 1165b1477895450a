//! The address of a model's API.

use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};

use super::destination::{Destination, HostPattern};

/// The address of a model's server, as an agent's table gives it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseUrl {
    /// The URL as text.
    pub text: String,
    /// One host, with its port.
    pub server: Destination,
    /// Whether the scheme is `https`.
    pub is_tls: bool,
}

/// No error quotes the URL, which may hold a key.
impl FromStr for BaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (is_tls, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => bail!("the URL does not start with https:// or http://"),
        };
        ensure!(
            !rest.contains(['@', '?', '#']),
            "the URL has a login or a query, which the cell would see\nMake that a secret."
        );
        ensure!(
            rest.chars().all(|c| c.is_ascii_graphic() && c != '\\'),
            "the URL has a space, a backslash or a character that is not ASCII"
        );
        let Destination { host, port } = rest.split('/').next().unwrap_or_default().parse()?;
        ensure!(!matches!(host, HostPattern::Beneath(_)), "the URL has a * for a host");
        let port = port.or(Some(if is_tls { 443 } else { 80 }));
        Ok(Self { text: text.to_owned(), server: Destination { host, port }, is_tls })
    }
}
