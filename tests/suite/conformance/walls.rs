use std::net::TcpListener;

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

/// Asserts that `line` ran and failed, with `words` on stderr.
#[track_caller]
fn denied(mcp: &mut Mcp, line: &str, words: &str) {
    let answer = mcp.exec(line);
    assert!(
        answer.ok()["exit_code"] != 0 && answer.string("stderr").contains(words),
        "{line}: {answer:#?}"
    );
}

pub fn the_host_is_out_of_reach(mut lab: Lab) {
    lab.set_env("API_TOKEN", "hunter2");
    let outside = lab.write("~/notes", "secret");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dial = format!(": <>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    lab.host(&dial).ok();
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat README && touch made /tmp/made ~/made").stdout(), "read me");
    denied(&mut mcp, &format!("cat {}", outside.display()), "No such file");
    denied(&mut mcp, "touch /etc/made", "Read-only");
    denied(&mut mcp, &dial, "refused");
    denied(&mut mcp, "unshare -U true", "not permitted");
    let seen = mcp.exec("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true");
    assert!(seen.stdout().contains("LANG=C.UTF-8") && !seen.stdout().contains("hunter2"));
    assert!(!seen.stdout().contains(&*hotcell_tests::hotcell_binary().to_string_lossy()));
    let status =
        mcp.exec("grep -E '^(Cap(Eff|Bnd)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2");
    assert_eq!(status.stdout(), "0000000000000000\n0000000000000000\n1\n2");
    assert!(lab.exists("made") && !lab.exists("~/made"));
}

pub fn private_paths_hold(lab: Lab) {
    lab.policy("[paths]\nprivate = ['vault/']");
    lab.write("app/deep/.env", "KEY=secret");
    lab.write("vault/key", "secret");
    lab.write("app/deep/open", "open");
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat app/deep/open && mv README app/deep").stdout(), "open");
    for read in [
        "cat app/deep/.env",
        "ln -s app/deep/.env soft; cat soft",
        "cat /proc/self/cwd/app/deep/.env",
    ] {
        mcp.exec(read).withheld();
    }
    denied(&mut mcp, "cat vault/key", "Permission denied");
    for change in [
        "echo >app/deep/.env",
        "chmod 600 app/deep/.env",
        "ln app/deep/.env hard",
        "touch vault/new",
    ] {
        denied(&mut mcp, change, "");
    }
    for rename in
        ["mv app/deep/.env plain", "mv app/deep deep", "mv app node_modules", "mv vault open"]
    {
        denied(&mut mcp, rename, "busy");
    }
    mcp.call("read_file", json!({"path": "app/deep/.env"})).refused(".env").notes("private");
    mcp.call("write_file", json!({"path": "app/deep/.env", "content": ""})).refused(".env");
    assert_eq!(
        mcp.exec("rm soft; git add -A && git ls-files").stdout(),
        "app/deep/README\napp/deep/open"
    );
    assert_eq!(lab.read("app/deep/.env"), "KEY=secret");
}

pub fn a_mask_outlasts_the_hosts_save(lab: Lab) {
    lab.write(".env", "KEY=old");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("cat .env").withheld();
    lab.host(
        "echo KEY=new >saving && mv saving .env && echo KEY=more >.env.local && echo open >plain",
    )
    .ok();
    mcp.exec("cat .env").withheld();
    mcp.exec("cat .env.local").withheld();
    assert_eq!(mcp.exec("cat plain").stdout(), "open");
}

pub fn protected_paths_hold(lab: Lab) {
    lab.write(".vscode/tasks.json", "{}");
    let config = lab.read(".git/config");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("cat .git/config .vscode/tasks.json && echo >>README").stdout();
    for path in [".git/hooks/pre-commit", ".vscode/settings.json", ".envrc"] {
        mcp.exec(&format!("echo planted >{path}")).notes(path).notes("proposal");
        lab.assert_not_landed(path);
    }
    mcp.exec("echo planted >.vscode/tasks.json").notes("proposal");
    mcp.exec("git config core.fsmonitor planted").notes(".git/config");
    denied(&mut mcp, "mv .git old", "busy");
    mcp.exec("git init -q made && git -C made config core.fsmonitor planted")
        .notes("made/.git/config");
    mcp.finish();
    assert!(!lab.exists(".envrc") && !lab.host("cat made/.git/config").stdout.contains("planted"));
    assert_eq!([lab.read(".git/config"), lab.read(".vscode/tasks.json")], [&config, "{}"]);
}

pub fn the_hands_are_out_of_reach(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    mcp.exec("for signal in STOP TERM SEGV KILL; do kill -$signal 1; done; cat /proc/$$/environ && renice -n 19 -p $$").stdout();
    for attempt in [
        "cat /proc/1/environ",
        "echo forged >/proc/1/fd/1",
        "renice -n 19 -p 1",
        "echo 1000 >/proc/1/oom_score_adj",
    ] {
        denied(&mut mcp, attempt, "");
    }
    assert_eq!(mcp.exec("echo alive").stdout(), "alive");
}

pub fn no_set_id_file_is_left(lab: Lab) {
    lab.host(
        "mkdir -p tree/team && echo x >tree/tool && chmod 6755 tree/tool && chmod 2775 tree/team",
    )
    .ok();
    lab.host("tar -cf tree.tar tree && rm -r tree").ok();
    let mut mcp = Mcp::start(&lab);
    let made = mcp.exec(
        "set -e; mkdir -p node_modules/x target team
        for file in a node_modules/x/b target/c ~/d; do touch $file; chmod 6751 $file; done
        ln -s a link; chmod u+s,o-x link; chmod g+s team; chmod 2770 team
        tar -xpf tree.tar; cp -pr tree copy; cp -pr team copy/shared
        git init -q --shared shared; git -C shared commit -q --allow-empty -m first
        stat -c %a a ~/d team tree/tool copy/shared shared/.git/objects",
    );
    assert_eq!(made.stdout(), "750\n751\n2770\n755\n2770\n2775");
    // Such a call reaches no more than any other. In a container only Landlock guards this folder.
    denied(&mut mcp, "tar -xpf tree.tar -C /.hotcell/state --strip-components 1 tree/tool", "");
    mcp.exec("tar -xpf tree.tar -C target --strip-components 1 tree/tool && test -f target/tool")
        .stdout();
    mcp.finish().ok();
    assert_eq!(lab.host("find ~/project ~/.local/state ! -type d -perm /6000").stdout, "");
    assert!(lab.exists("copy/tool"));
}

pub fn a_read_only_role_changes_nothing(lab: Lab) {
    lab.policy("hooks.start = ['echo kept >/dev/shm/file']\n[roles.looker]\nread_only = true");
    let before = lab.host("stat -c '%a %Y %s' README").ok();
    let mut looker = Mcp::with_options(&lab, &["--role", "looker"]);
    assert_eq!(looker.exec("cat README /dev/shm/file 2>/dev/null").stdout(), "read me\nkept");
    for change in [
        "echo >README",
        "chmod 700 README",
        "touch -t 200001010000 README",
        "rm README",
        "touch /tmp/made",
        "echo >/dev/shm/file",
    ] {
        denied(&mut looker, change, "");
    }
    assert_eq!(lab.host("stat -c '%a %Y %s' README").ok(), before);
    lab.cell("chmod 700 README").ok();
}
