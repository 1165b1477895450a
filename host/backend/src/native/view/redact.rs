//! Copies of package managers' settings, without the credentials that they may hold.
//!
//! Comments go too, since an old token often survives in one.

use hotcell_credentials::{WITHHELD, mentions_a_credential, split_login, without_tokens};
use serde::Deserialize;
use toml::{Table, Value};

const SECRET_MAVEN_ELEMENTS: [(&str, &str); 4] = [
    ("<!--", "-->"),
    ("<servers", "</servers>"),
    ("<proxies", "</proxies>"),
    ("<properties", "</properties>"),
];

/// How a toolchain's settings are written.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    /// TOML, as cargo's settings are.
    Toml,
    /// A setting a line, as in INI files and simple YAML.
    Lines,
    /// ccache's lines, where the address of a remote cache has its token among its attributes.
    Ccache,
    /// The XML of Maven's settings.
    Maven,
    /// Any text whose only credentials are in its URLs.
    Urls,
}

/// `None` if `text` is malformed, because then no part of it is known to be harmless.
pub fn redacted(text: &str, syntax: Syntax) -> Option<String> {
    let text = text.trim_start_matches('\u{feff}');
    match syntax {
        Syntax::Toml => {
            let mut table = text.parse().ok()?;
            redact_table(&mut table);
            toml::to_string(&table).ok()
        }
        Syntax::Lines => Some(redacted_lines(text)),
        Syntax::Ccache => {
            let local: Vec<_> = text.lines().filter(|line| !line.contains("_storage")).collect();
            Some(redacted_lines(&local.join("\n")))
        }
        Syntax::Maven => redacted_maven(text),
        Syntax::Urls => Some(without_logins(text)),
    }
}

/// Whether a URL in this redacted `copy` lost a token from its path.
pub fn lost_a_token(copy: &str) -> bool {
    copy.contains(&format!("/{WITHHELD}"))
}

fn redact_table(table: &mut Table) {
    // Other tables are named after crates and registries. Cargo's `[env]` has `{ value = … }`.
    let is_section = |value: &Value| value.as_table().is_some_and(|it| !it.contains_key("value"));
    table.retain(|key, value| is_section(value) || !mentions_a_credential(key));
    table.iter_mut().for_each(|(_, value)| redact_value(value));
    // Cargo names a replaced source by its URL.
    let entries = std::mem::take(table).into_iter();
    *table = entries.map(|(key, value)| (without_logins(&key), value)).collect();
}

fn redact_value(value: &mut Value) {
    match value {
        Value::String(text) => *text = without_logins(text),
        Value::Array(values) => values.iter_mut().for_each(redact_value),
        Value::Table(table) => redact_table(table),
        _ => {}
    }
}

fn redacted_lines(text: &str) -> String {
    let mut kept = String::new();
    // The indentation of a dropped line, while deeper ones continue its value.
    let mut dropping = None;
    for line in text.lines().map(|line| without_logins(&without_token_in_key(line))) {
        let setting = line.trim_start();
        let depth = line.len() - setting.len();
        let continues = dropping.is_some_and(|dropped| depth > dropped);
        if setting.is_empty() || setting.starts_with(['#', ';']) || continues {
            continue;
        }
        let key = setting.trim_start_matches(['-', ' ']).split(['=', ' ', '\t']).next();
        let is_url = setting.starts_with("https://") || setting.starts_with("http://");
        dropping = (!is_url && key.is_some_and(mentions_a_credential)).then_some(depth);
        if dropping.is_none() {
            let comment = [" #", " ;"].iter().filter_map(|mark| line.find(mark)).min();
            kept.push_str(&line[..comment.unwrap_or(line.len())]);
            kept.push('\n');
        }
    }
    kept
}

/// npm and Yarn name a registry without its scheme, as in `//host/path/:always-auth=true`.
fn without_token_in_key(line: &str) -> String {
    let Some(rest) = line.trim_start_matches([' ', '\t', '"', '\'']).strip_prefix("//") else {
        return line.to_owned();
    };
    let (address, after) = rest.split_at(rest.find(['=', ' ', '\t']).unwrap_or(rest.len()));
    [&line[..line.len() - rest.len()], &without_tokens(address), after].concat()
}

fn redacted_maven(text: &str) -> Option<String> {
    let mut text = text.to_owned();
    for (open, close) in SECRET_MAVEN_ELEMENTS {
        while let Some(start) = text.find(open) {
            let rest = &text[start..];
            let tag = &rest[..=rest.find('>')?];
            let is_empty = open != "<!--" && tag.ends_with("/>");
            let length = if is_empty { tag.len() } else { rest.find(close)? + close.len() };
            text.replace_range(start..start + length, "");
        }
    }
    Some(without_logins(&text))
}

/// `text`, with the user-info, the query and the tokens in the path taken from each URL in it.
fn without_logins(text: &str) -> String {
    let mut kept = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        let end = after.find(|c: char| c.is_whitespace() || "\"<>".contains(c));
        let mut url = &after[..end.unwrap_or(after.len())];
        // In a list of URLs, this one ends at the separator before the next.
        if let Some(next) = url.find("://") {
            url = &url[..url[..next].rfind([',', '|']).unwrap_or(url.len())];
        }
        rest = &after[url.len()..];
        let (_, address) = split_login(before, url);
        let place = address.split('?').next().unwrap_or_default();
        let is_local = before.ends_with("file");
        let place = if is_local { place.to_owned() } else { without_tokens(place) };
        kept.extend([before, "://", &place]);
        if address.contains('?') && address.ends_with('\'') {
            kept.push('\'');
        }
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(syntax: Syntax, text: &str, kept: &[&str]) {
        let copy = redacted(text, syntax).unwrap();
        assert!(!copy.contains("SECRET"), "{copy}");
        for part in kept {
            assert!(copy.contains(part), "{part} is missing from {copy}");
        }
    }

    #[test]
    fn toml_loses_credentials_in_every_spelling() {
        let text = r#"
            # token = "SECRET"
            registry.token = "SECRET"
            registries = { auth-team = { index = "sparse+https://SECRET@a.test/i/", "token" = """
            SECRET""" } }
            [env]
            PGPASSWORD = { value = "SECRET", force = true }
            RUST_LOG = "info"
            [[index]]
            url = "https://me:SECRET@b.test/simple?sig=SECRET"
        "#;
        let kept = ["auth-team", "sparse+https://a.test/i/", "RUST_LOG", "https://b.test/simple"];
        check(Syntax::Toml, text, &kept);
        assert_eq!(redacted("token = \"SECRET", Syntax::Toml), None);
    }

    #[test]
    fn lines_lose_credentials_and_their_continuations() {
        let text = "registry=https://a.test/ ; SECRET\r\n//a.test/:_authToken=SECRET\n_auth = SECRET\n\
                    ; SECRET\ninit-author-name=Ada\nnpmAuthIdent: >\n  SECRET\nnodeLinker: pnp\n\
                    extra-index-url =\n  https://me:SECRET@auth.test/simple\n\
                    \"//a.test/:_password\" \"SECRET\"\n";
        let kept = ["registry=https://a.test/\n", "Ada", "pnp", "  https://auth.test/simple"];
        check(Syntax::Lines, text, &kept);
    }

    #[test]
    fn maven_keeps_its_mirrors() {
        let text = "<settings><!-- SECRET --><proxies/><servers><server><password>SECRET</password>\
                    </server></servers><mirror><url>https://u:SECRET@a.test/m</url></mirror></settings>";
        check(Syntax::Maven, text, &["<settings><mirror><url>https://a.test/m</url>"]);
        assert_eq!(redacted("<servers>SECRET", Syntax::Maven), None);
    }

    #[test]
    fn urls_lose_their_logins_only() {
        for (url, plain) in [
            ("https://u:p@ss@a.test:8443/x", "https://a.test:8443/x"),
            ("https://u:p/q@a.test/x", "https://a.test/x"),
            ("https://u:p@a.test,https://t@b.test,direct", "https://a.test,https://b.test,direct"),
            ("https://a.test/@scope/x", "https://a.test/@scope/x"),
            ("'https://a.test/?t=1'", "'https://a.test/'"),
            ("ssh://git@a.test/x", "ssh://git@a.test/x"),
        ] {
            assert_eq!(without_logins(url), plain);
        }
    }
}
