//! The package registries that the user's own cargo, npm and pip settings name. A workspace's
//! settings come with a clone, so they are not read.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use hotcell_policy::{Destination, WEB_PORTS};
use hotcell_text::read_lossy;
use hyper::Uri;

/// Finds the package registries that the user's own cargo, npm and pip settings name, each as the
/// rule that would allow it.
pub fn registries(home: &Path) -> BTreeSet<Destination> {
    let set = |variable: &str| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let cargo = set("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
    let config = set("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    let npm = set("NPM_CONFIG_USERCONFIG").or_else(|| set("npm_config_userconfig"));
    let npm_and_pip = [
        npm.unwrap_or_else(|| home.join(".npmrc")),
        "/etc/npmrc".into(),
        config.join("pip/pip.conf"),
        home.join(".pip/pip.conf"),
        "/etc/pip.conf".into(),
        "/etc/xdg/pip/pip.conf".into(),
    ];

    let mut values = Vec::new();
    for text in ["config.toml", "config"].iter().flat_map(|it| read_lossy(cargo.join(it))) {
        values.extend(in_cargos(&text));
    }
    for text in npm_and_pip.into_iter().chain(set("PIP_CONFIG_FILE")).flat_map(read_lossy) {
        values.extend(in_lines(&text));
    }
    let named = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_registry_variable));
    values.extend(named.filter_map(|(_, value)| value.into_string().ok()));
    values.iter().flat_map(|value| value.split_whitespace()).filter_map(rule_for).collect()
}

fn is_registry_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["NPM_CONFIG_REGISTRY", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"].contains(&&*name)
        || name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX")
}

fn in_cargos(text: &str) -> Vec<String> {
    let settings: toml::Table = text.parse().unwrap_or_default();
    let urls =
        [("registries", "index"), ("source", "registry")].into_iter().flat_map(|(table, key)| {
            let entries = settings.get(table).and_then(toml::Value::as_table).into_iter().flatten();
            entries.filter_map(move |(_, entry)| entry.get(key)?.as_str())
        });
    urls.map(str::to_owned).collect()
}

/// For `.npmrc` and `pip.conf`. In the second, a value goes on in the indented lines below it.
fn in_lines(text: &str) -> Vec<String> {
    let (mut values, mut wanted) = (Vec::new(), false);
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let mut value = line;
        if !line.starts_with([' ', '\t']) || !wanted {
            let (key, rest) = line.split_once('=').unwrap_or_default();
            let key = key.trim().replace('_', "-");
            wanted = ["registry", "index-url", "extra-index-url"].contains(&&*key)
                || key.starts_with('@') && key.ends_with(":registry");
            value = rest;
        }
        values.extend(wanted.then(|| value.to_owned()));
    }
    values
}

/// It keeps nothing of the URL but its host and port.
fn rule_for(url: &str) -> Option<Destination> {
    let url: Uri = url.trim_matches(['"', '\'']).parse().ok()?;
    let usual = match url.scheme_str()?.rsplit('+').next()? {
        "http" | "https" => None,
        "ssh" => Some(22),
        _ => return None,
    };
    let port = url.port_u16().or(usual).filter(|port| !WEB_PORTS.contains(port));
    let rule = Destination { port, ..url.host()?.parse().ok()? };
    // A URL may have what no rule can, such as port 0.
    rule.to_string().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_policy_would_take_is_a_rule() {
        let rule = |url| rule_for(url).map(|rule| rule.to_string());
        assert_eq!(rule("https://registry.test:8443/a").unwrap(), "registry.test:8443");
        assert_eq!(rule("https://registry.test:0/a"), None);
    }
}
