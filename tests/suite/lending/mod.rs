//! Signing, fetching and pushing with the person's credentials, which stay on the host.

mod https;
mod keys;
mod policy;
mod pushing;
mod signing;
mod ssh;

use hotcell_tests::{Lab, Mcp};

/// The pending requests for git, as `(right, id)`.
#[track_caller]
fn asked(lab: &Lab) -> Vec<(String, String)> {
    let all = lab.hotcell(&["requests", "--json"]).json();
    let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
    let requests = all["requests"].as_array().unwrap().iter();
    requests.filter_map(|it| text(&it["git"]).zip(text(&it["id"]))).collect()
}

/// Runs `command`, which must fail for want of exactly these `rights`, and approves them.
#[track_caller]
fn approve_what_fails(lab: &Lab, mcp: &mut Mcp, command: &str, rights: &[&str]) {
    let ran = mcp.exec(command);
    assert_ne!(ran.ok()["exit_code"], 0, "{ran:#?}");
    let (asked, ids): (Vec<_>, Vec<_>) = asked(lab).into_iter().unzip();
    assert_eq!(asked, rights, "{ran:#?}");
    for id in ids {
        ran.notes(&format!("hotcell approve {id}"));
        lab.hotcell(&["approve", &id]).ok();
    }
}

/// A line that prints each place of the cell that has `secret`. The line itself does not.
fn search_for(secret: &str) -> String {
    let (start, rest) = secret.split_at(1);
    format!(
        "echo '{start}''{rest}' >/tmp/control
         {{ env; git config --list; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; }} >/tmp/seen 2>&1
         find . ~ /tmp /run -type f 2>/dev/null | xargs grep -lF -f /tmp/control 2>/dev/null | sort -u"
    )
}
