//! Holds a request to the policy's rules by method and path.

use hotcell_policy::{Exception, HttpRule, RequestRules, WEBSOCKET, normal_path};
use hotcell_text::escaped;
use hyper::http::request::Parts;
use hyper::{StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::Problem;

/// Headers and query keys by which some servers let a request name another method or path, in
/// lower case and with their letters alone.
const OVERRIDING_HEADERS: [&str; 11] = [
    "xhttpmethodoverride",
    "xhttpmethod",
    "xmethodoverride",
    "xoriginalmethod",
    "xforwardedmethod",
    "xoriginalurl",
    "xoriginaluri",
    "xrewriteurl",
    "xforwardeduri",
    "xforwardedprefix",
    "xforwardedhost",
];
const OVERRIDING_KEYS: [&str; 2] = ["httpmethod", "xhttpmethodoverride"];
/// How many characters of a request's method and path a refusal repeats.
const MOST_SHOWN: usize = 200;

/// Refuses a request that carries these secrets unless `rules` allow it. If any has a say, the
/// request gets the path that was judged.
pub fn judge(
    request: &mut Parts,
    is_websocket: bool,
    secrets: &[&str],
    rules: &RequestRules,
) -> Result<(), Problem> {
    if rules.judging(secrets).next().is_none() {
        return Ok(());
    }
    let method = if is_websocket { WEBSOCKET } else { request.method.as_str() };
    let unclear = |flaw: String| {
        let lists: Vec<_> = rules.judging(secrets).map(ToString::to_string).collect();
        let why = format!("{flaw}, so no rule can allow it: {}", lists.join("; "));
        Problem::refusal(StatusCode::BAD_REQUEST, shown(method, request.uri.path()), why)
    };
    let path = normal_path(request.uri.path()).map_err(|it| unclear(format!("its path {it}")))?;
    if let Some(name) = overriding(request) {
        return Err(unclear(format!("its {name} could stand for another method or path")));
    }
    if request.method.as_str() == WEBSOCKET {
        return Err(unclear("its method is only a word of the rules".into()));
    }
    let refusing = rules.refusing(method, &path, secrets);
    if !refusing.is_empty() {
        let mut why = refusing.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        if path.contains("%2F") {
            why += ". Its path has an encoded slash, which a rule must spell out";
        }
        let wanted = refusing.iter().filter_map(|list| {
            Some(Exception { scope: list.scope.clone(), rule: HttpRule::exactly(method, &path)? })
        });
        let refusal = Problem::refusal(StatusCode::FORBIDDEN, shown(method, &path), why);
        return Err(Problem { wanted: wanted.collect(), ..refusal });
    }
    let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let judged =
        Uri::try_from(path + &query).map_err(|_| unclear("its path is too long".into()))?;
    request.uri = judged;
    Ok(())
}

fn overriding(request: &Parts) -> Option<String> {
    let letters = |name: &str| name.to_ascii_lowercase().replace(|c: char| !c.is_alphabetic(), "");
    let mut names = request.headers.keys();
    if let Some(name) = names.find(|name| OVERRIDING_HEADERS.contains(&&*letters(name.as_str()))) {
        return Some(format!("header {}", shown_part(name.as_str())));
    }
    let mut keys = request.uri.query()?.split(['&', ';']).map(|pair| {
        percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy()
    });
    // PHP reads a dot or a space in a key as an underscore, and ends it at a NUL. A plain `method` is
    // an ordinary key.
    let key = keys.find(|key| match &*letters(key.split('\0').next().unwrap_or_default()) {
        "method" => !key.starts_with(char::is_alphabetic),
        other => OVERRIDING_KEYS.contains(&other),
    })?;
    Some(format!("query key {}", shown_part(&key)))
}

fn shown(method: &str, path: &str) -> String {
    shown_part(&format!("{method} {path}"))
}

fn shown_part(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(MOST_SHOWN)];
    format!("`{}{}`", escaped(head), if head.len() < text.len() { "…" } else { "" })
}
