//! The variables that a server needs from the person's shell, and which of them a client drops.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::Request;

use super::catalogue::{Client, Forward};
use super::launch;
use super::server::Server;

pub const PROXY: [&str; 8] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];
pub const CA: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
/// Each of these chooses the engine that runs a container.
pub const ENGINE: [&str; 4] =
    ["DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"];
pub const ENGINE_FILES: [&str; 6] = [
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "CONTAINER_SSHKEY",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "REGISTRY_AUTH_FILE",
];
const ENGINE_OPTIONS: [&str; 3] = ["DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_API_VERSION"];
/// For ssh, gpg, credential helpers and their dialogs. Most of their values end with the login session.
const KEYS: [&str; 7] = [
    "SSH_AUTH_SOCK",
    "SSH_ASKPASS",
    "GIT_SSH_COMMAND",
    "GNUPGHOME",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
];

/// The proxy, CA and engine variables, whose values `init` keeps.
pub fn remembered<'a>() -> impl Iterator<Item = &'a str> {
    PROXY.into_iter().chain(CA).chain(ENGINE).chain(ENGINE_FILES).chain(ENGINE_OPTIONS)
}

/// What a client is told to pass on, beside the variables of the policy's secrets.
pub fn forwarded<'a>() -> impl Iterator<Item = &'a str> {
    remembered().chain(KEYS)
}

/// The sources of the policy's secrets. A policy that is broken or not trusted has none.
pub fn of_secrets(places: &Places) -> BTreeSet<String> {
    let policy = hotcell_policy::load(places, &Request::default());
    policy.iter().flat_map(|policy| policy.secret_sources()).collect()
}

/// Whether two variables decide one thing, so that filling one in could overrule the other.
pub fn overlap(one: &str, other: &str) -> bool {
    let same_engine = |pair: &[&str]| pair.contains(&one) && pair.contains(&other);
    one.eq_ignore_ascii_case(other) || ENGINE.chunks(2).any(same_engine)
}

/// What may be stored of a value. An engine's URL keeps its user, whom ssh needs, and a proxy's
/// does not, since that may be a token.
pub fn without_login(name: &str, value: &OsStr) -> Option<OsString> {
    if value.is_empty() {
        return None;
    }
    if !PROXY.contains(&name) && !ENGINE.contains(&name) {
        return Some(value.to_owned());
    }
    let Some((before, place)) = value.to_str()?.rsplit_once('@') else {
        return Some(value.to_owned());
    };
    let is_scheme = |(scheme, _): &(&str, &str)| scheme.chars().all(char::is_alphanumeric);
    let Some((scheme, login)) = before.split_once("://").filter(is_scheme) else {
        return Some(place.into());
    };
    Some(match login.split(':').next().filter(|_| ENGINE.contains(&name)) {
        Some(user) => format!("{scheme}://{user}@{place}").into(),
        None => format!("{scheme}://{place}").into(),
    })
}

/// Whether `value` is `stored` with a login. A `/`, `?` or `#` in what looks like the login would
/// make that part the host.
pub fn adds_only_a_login(name: &str, value: &OsStr, stored: &OsStr) -> bool {
    let marks = |url: &OsStr| url.to_string_lossy().matches(['/', '?', '#', '\\']).count();
    without_login(name, value).is_some_and(|bare| bare == stored) && marks(value) == marks(stored)
}

/// Says which of this shell's variables, and of the secrets' sources, a server would lack under
/// this client.
pub fn lacking(client: &Client, server: &Server, places: &Places) -> Result<Vec<String>> {
    let kept = launch::remembered(places)?.filter(|_| server.was_written_by_init());
    let is_kept = |name: &str| kept.as_ref().and_then(|all| all.get(name)).cloned();
    let differs = |name: &&str| {
        env::var_os(name).is_some_and(|value| !value.is_empty() && is_kept(name) != Some(value))
    };
    let secrets = of_secrets(places);
    let needed = remembered().filter(differs).chain(secrets.iter().map(String::as_str));
    let is_withheld = |forward: &Forward, name: &str| !forward.edit(name).holds(&server.settings);
    let (names, how, remedy): (Vec<_>, _, _) = match &client.forward {
        Some(forward) => (
            needed.filter(|name| is_withheld(forward, name)).collect(),
            "its settings do not pass on",
            "run `hotcell init` for it again",
        ),
        None if client.desktop => (
            needed.collect(),
            "started from the desktop, it may lack",
            "start it from this shell. `hotcell init` remembers no secret and no password",
        ),
        None => return Ok(Vec::new()),
    };
    let sentence = format!("{how} {}, which hotcell needs; {remedy}", names.join(", "));
    Ok(Vec::from_iter((!names.is_empty()).then_some(sentence)))
}
