//! Finds what a git lacked that tried to reach a remote by itself, from its command and its output.

use hotcell_policy::{GitRight, RefPattern};

use crate::remotes::{self, Address, Route};
use crate::setup::{Setting, Setup};
use crate::{Lacking, without_credentials};

/// How git says that it did not reach a remote, or was not let in.
const NOT_REACHED: [&str; 5] = [
    "Could not read from remote repository",
    "fatal: unable to access '",
    "fatal: could not read Username",
    "fatal: Authentication failed",
    "fatal: unable to fork",
];
const VERBS: [&str; 5] = ["push", "fetch", "pull", "ls-remote", "remote"];

/// Says why the command `line` could not reach one of the repository's remotes, and which rights
/// would let it. None if its `output` shows no such failure.
pub fn needs_of_failure<'a>(
    line: &str,
    output: &[u8],
    setting: impl FnOnce() -> Setting<'a>,
) -> Option<(String, Vec<GitRight>)> {
    let output = String::from_utf8_lossy(output);
    NOT_REACHED.iter().any(|sign| output.contains(sign)).then_some(())?;
    let setting = setting();
    let mut setup = Setup::read(&setting).ok()?;
    let words = arguments_of_git(line);
    let pushes = words.first() == Some(&"push");
    let is_meant = |address: &Address| {
        let is_shown = |url: &str| output.contains(&format!("'{}", url.trim_end_matches('/')));
        let is_named = match words.get(1).filter(|_| words[0] != "remote") {
            Some(name) => **name == address.remote,
            None => !words.is_empty() && address.remote == "origin",
        };
        address.for_pushes == pushes && (is_named || is_shown(&address.shown()))
    };
    let addresses = remotes::addresses(&setup.config);
    let address = addresses.iter().find(|it| is_meant(it))?;
    let (name, shown) = (&address.remote, address.shown());
    let route = match address.route(&setting) {
        Ok(route) => route,
        Err(cause) => {
            let cause = without_credentials(&format!("{cause:#}"));
            let cause = cause.lines().next().unwrap_or_default();
            return Some((
                format!("the host cannot reach the remote {name} for git: {cause}"),
                vec![],
            ));
        }
    };
    let branch = || pushed_branch(words.get(2).copied(), &setup);
    let mut rights = vec![pushes.then(branch).flatten().map_or(GitRight::Fetch, GitRight::Push)];
    rights.retain(|right| !setting.policy.git.gives(right));
    let lacks = match route {
        Route::Folder(_) => "is a folder of the host, which the cell does not see",
        _ => "is beyond the cell, which has none of the person's credentials",
    };
    let mut reasons = Vec::new();
    // The host takes over a remote only as a whole.
    for address in addresses.iter().filter(|it| it.remote == *name) {
        match address.check_chosen(&mut setup, &setting).map_err(|it| it.downcast()) {
            Ok(()) => {}
            Err(Ok(Lacking { rights: more, .. })) if more.iter().all(|it| rights.contains(it)) => {}
            Err(Ok(Lacking { why, rights: more })) => {
                reasons.push(why);
                rights.extend(more);
            }
            Err(Err(cause)) => return Some((cause.to_string(), Vec::new())),
        }
    }
    if reasons.is_empty() {
        reasons.push(format!("the remote {name} ({shown}) {lacks}"));
    }
    (!rights.is_empty()).then(|| (reasons.join("; "), rights))
}

/// The verb of the last git command in `line` that reaches a remote, and the words that follow it
/// and are no options. This only chooses what a person is asked.
fn arguments_of_git(line: &str) -> Vec<&str> {
    let of_one = |command| {
        let words = str::split_whitespace(command).map(|word| word.trim_matches(['\'', '"']));
        let words =
            words.skip_while(|word| *word != "git").skip_while(|word| !VERBS.contains(word));
        let words: Vec<_> = words.filter(|it| !it.starts_with('-') && !it.contains('>')).collect();
        (!words.is_empty()).then_some(words)
    };
    line.rsplit([';', '&', '|', '\n', '(', ')']).find_map(of_one).unwrap_or_default()
}

fn pushed_branch(refspec: Option<&str>, setup: &Setup) -> Option<RefPattern> {
    match refspec.and_then(|refspec| refspec.trim_start_matches('+').rsplit(':').next()) {
        None | Some("HEAD" | "@") => {
            hotcell_git::current_branch(setup.folder.as_ref()?)?.parse().ok()
        }
        Some(name) => name.parse().ok().filter(|_| !name.contains(['*', '$', '`'])),
    }
}
