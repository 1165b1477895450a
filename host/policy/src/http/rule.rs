//! One rule, such as `GET /repos/me/*`, and one exception to a list of rules.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::path::normal_path;
use crate::Destination;
use crate::secrets::is_variable;
use crate::wording::quoted;

/// Stands for the method of a `GET` that opens a WebSocket, since that can do far more than read.
pub const WEBSOCKET: &str = "WEBSOCKET";

const METHODS: [&str; 20] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    WEBSOCKET,
];
const ANY: &str = "*";
const LONGEST_PATH: usize = 1024;
const ENCODED_SLASH: &str = "%2F";
/// Where a server may take a segment to end.
const SEGMENT_ENDS: [&str; 5] = [ENCODED_SLASH, ";", "%3B", "%3F", "%23"];

/// A method and a pattern of paths that requests may have.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HttpRule {
    method: &'static str,
    /// Normalised. Each `*` is a wildcard, and `%2A` stands for the character.
    path: String,
}

/// What a list of rules belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    /// This entry of `network.rules`.
    Host(Destination),
    /// The secret of this name.
    Secret(String),
}

/// One more rule for a list that exists, as in `POST /x at api.test` or `POST /x with TOKEN`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Exception {
    /// The list that it adds to.
    pub scope: Scope,
    /// The requests that it allows.
    pub rule: HttpRule,
}

impl HttpRule {
    /// The rule for just this method and normalised path, if a policy could hold it.
    pub fn exactly(method: &str, path: &str) -> Option<Self> {
        let method = METHODS.into_iter().find(|known| *known == method)?;
        Some(Self { method, path: without_wildcards(path) })
            .filter(|rule| rule.path.len() <= LONGEST_PATH)
    }

    /// Whether it allows this method on this normalised path.
    pub fn allows(&self, method: &str, path: &str) -> bool {
        self.covers(method, &without_wildcards(path))
    }

    /// Whether one of `rules` allows all that this does.
    pub fn is_within(&self, rules: &[Self]) -> bool {
        rules.iter().any(|wider| wider.covers(self.method, &self.path))
    }

    /// A wildcard in `path` is matched by a wildcard alone.
    fn covers(&self, method: &str, path: &str) -> bool {
        let has_method =
            self.method == ANY || self.method == method || (self.method, method) == ("GET", "HEAD");
        has_method && (self.path == "/*" || self.has_path(path))
    }

    fn has_path(&self, path: &str) -> bool {
        let (patterns, is_tree) =
            self.path.strip_suffix("/*").map_or((&*self.path, false), |top| (top, true));
        let mut segments = path.split('/');
        let fits = |pattern| segments.next().is_some_and(|it| segment_matches(pattern, it));
        if !patterns.split('/').all(fits) {
            return false;
        }
        let rest: Vec<_> = segments.collect();
        rest.is_empty() != is_tree && !rest.iter().any(|segment| segment.contains(ENCODED_SLASH))
    }
}

fn without_wildcards(path: &str) -> String {
    path.replace('*', "%2A")
}

/// Takes time in proportion to the segment's length, which work chooses.
fn segment_matches(pattern: &str, segment: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == segment };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = segment.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let is_found = between.and_then(|between| {
        middle.split('*').try_fold(between, |rest, piece| Some(rest.split_once(piece)?.1))
    });
    let is_spelled_out = |end| pattern.matches(end).count() == segment.matches(end).count();
    is_found.is_some() && SEGMENT_ENDS.into_iter().all(is_spelled_out)
}

fn parse_rule(method: &str, path: &str) -> Result<HttpRule> {
    let known = METHODS.into_iter().chain([ANY]).find(|it| it.eq_ignore_ascii_case(method));
    let method = known.with_context(|| {
        format!("{} is no method\nWrite one, such as GET or POST, or * for all.", quoted(method))
    })?;
    ensure!(!path.contains("://"), "it has a URL\nWrite only the path, from its first /.");
    ensure!(!path.contains(['?', '#']), "it has a query or a fragment, which rules do not judge");
    ensure!(!path.contains(['{', '}']), "it has braces\nWrite * for any one segment.");
    let mut path = normal_path(path).map_err(|why| anyhow!("its path {why}"))?;
    if path.ends_with("/**") {
        path.pop();
    }
    ensure!(!path.contains("**"), "it has **\nA * is within one segment, and a last /* is a tree.");
    ensure!(path.len() <= LONGEST_PATH, "its path is over {LONGEST_PATH} characters");
    Ok(HttpRule { method, path })
}

impl FromStr for HttpRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [method, path] => parse_rule(method, path),
            _ => Err(anyhow!("it is not one method and one path\nWrite \"GET /repos/me/*\".")),
        };
        parsed.map_err(|why| anyhow!("{} is not a rule: {why}", quoted(text)))
    }
}

impl FromStr for Exception {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (method, path, scope) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [method, path, "at", host] => (method, path, Scope::Host(host.parse()?)),
            [method, path, "with", name] if is_variable(name) => {
                (method, path, Scope::Secret(name.to_owned()))
            }
            _ => bail!(
                "{} is not an exception to a list of rules\n\
                 Write \"POST /path at HOST\", or \"POST /path with SECRET\".",
                quoted(text)
            ),
        };
        Ok(Self { scope, rule: format!("{method} {path}").parse()? })
    }
}

impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scope {
            Scope::Host(host) => write!(f, "{} at {host}", self.rule),
            Scope::Secret(name) => write!(f, "{} with {name}", self.rule),
        }
    }
}

/// The policy's key that holds the list.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "network.rules.\"{host}\""),
            Self::Secret(name) => write!(f, "secrets.{name}.rules"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_what_it_spells() {
        for (rule, allowed, refused) in [
            ("GET /a/*", "GET /a/b/c|HEAD /a/|GET /a/b;c", "GET /a|GET /ab|PUT /a/b|GET /a/b%2Fc"),
            ("get /a/**", "GET /a/b/c", "WEBSOCKET /a/b|get /a/b|* /a/b|GET /A/b"),
            ("PUT /a/*/c", "PUT /a/b/c|PUT /a/*/c", "PUT /a/b/b/c|PUT /a/b/c/|PUT /a/b%3F/c"),
            ("* /a*b*.json", "X /ab.json|PUT /a-b-.json", "PUT /a.json|PUT /ab;.json|X /a/b.json"),
            ("GET /me%2f*/x", "GET /me%2Fapp/x", "GET /me/app/x|GET /me%2Fa%2Fb/x"),
            ("GET /*", "GET /|GET /@scope%2Fname", "POST /"),
            ("GET /a/%2A", "GET /a/*", "GET /a/b"),
        ] {
            let rule: HttpRule = rule.parse().unwrap();
            for (requests, expected) in [(allowed, true), (refused, false)] {
                for (method, path) in requests.split('|').filter_map(|it| it.split_once(' ')) {
                    assert_eq!(rule.allows(method, path), expected, "{rule}: {method} {path}");
                }
            }
        }
    }

    #[test]
    fn a_request_cannot_make_a_wildcard_of_its_rule() {
        assert_eq!(HttpRule::exactly("PUT", "/a/*").unwrap().to_string(), "PUT /a/%2A");
        assert_eq!(HttpRule::exactly("*", "/a"), None);
    }

    #[test]
    fn a_rule_is_within_wider_ones_alone() {
        for (narrow, wide) in [
            ("GET /a/*/c", "GET /a/*"),
            ("GET /a/b*", "GET /a/*"),
            ("GET /a/*", "GET /*"),
            ("HEAD /a", "GET /a"),
            ("GET /a", "* /a"),
            ("GET /a/b/*", "GET /*/b/*"),
        ] {
            let [narrow, wide] = [narrow, wide].map(|it| [it.parse::<HttpRule>().unwrap()]);
            assert!(narrow[0].is_within(&wide) && !wide[0].is_within(&narrow), "{narrow:?}");
        }
    }
}
