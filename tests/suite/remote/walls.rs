//! What never leaves this machine, and what never lands on it.

use super::*;

#[test]
fn the_other_machines_secrets_are_hidden() {
    let lab = unshared();
    lab.cell("cat /etc/group && ! cat /etc/shadow").ok();
    lab.cell(&format!("ls '{}'", lab.far("home").display())).denied("No such file");
    lab.policy("paths.private = ['/etc/group']");
    lab.cell("cat /etc/group").denied("Permission denied");
}

#[test]
fn a_running_jobs_files_arrive_and_its_repositorys_hook_is_proposed() {
    let lab = unshared();
    let mut mcp = Mcp::start(&lab);
    let plant = "git init -q made && echo planted >made/.git/hooks/pre-commit";
    let job = mcp.background(&format!("{plant} && touch zero; sleep 600"));
    eventually("the job's file has come", || lab.exists("zero"));
    assert_eq!(mcp.job("read", &job, json!({}))["state"], "running");
    mcp.finish();
    assert!(lab.exists("made/.git/HEAD") && !lab.exists("made/.git/hooks/pre-commit"));
    lab.assert_waiting(&["add made/.git/hooks/pre-commit"]);
}

#[test]
fn private_bytes_never_reach_the_other_machine() {
    let lab = unshared();
    lab.policy("paths.private = ['vault/']");
    for path in [".env", "vault/key", "node_modules/a/.env", "target.txt"] {
        lab.write(path, "hunter2");
    }
    lab.host("ln .env twin && ln -s target.txt .env.local && echo plain2 >plain").ok();
    let mut mcp = Mcp::start(&lab);
    for path in [".env", "twin", ".env.local"] {
        mcp.exec(&format!("cat {path}")).withheld();
    }
    for path in ["vault/key", "node_modules/a/.env"] {
        assert!(
            mcp.exec(&format!("cat {path}")).string("stderr").contains("Permission denied"),
            "{path}"
        );
    }
    let holders = |word| lab.host(&format!("grep -rls {word} '{}'", copy(&lab).display())).stdout;
    assert_eq!((holders("hunter2"), holders("plain2").lines().count()), (String::new(), 1));
}

#[test]
fn a_copy_that_was_tampered_with_changes_no_private_or_protected_path() {
    let lab = unshared();
    lab.write(".env", "KEY=secret");
    lab.write(".vscode/tasks.json", "{}");
    lab.host("mkdir ~/outside && ln -s ~/outside out").ok();
    let config = lab.read(".git/config");
    lab.cell("true").ok();
    lab.host(&format!(
        "cd '{}' && rm -rf .env .vscode out && mkdir out && ln -s /tmp .idea && for file in .env .git/config \
         .git/commondir .git/hooks/pre-commit hotcell.toml out/file plain; do echo planted >>$file; done",
        copy(&lab).display()
    ))
    .ok();
    let next = lab.cell("cat .vscode/tasks.json; grep -q withholds .env");
    assert_eq!(next.says(".git/config is protected").says(".env is private").ok(), "{}");
    assert_eq!(lab.host("grep -rl planted . ~/outside | sort").ok(), "./out/file\n./plain");
    assert_eq!((lab.read(".git/config"), lab.read(".env")), (config, "KEY=secret".into()));
    assert!(lab.exists(".vscode/tasks.json") && !lab.exists(".idea"));
}

#[test]
fn a_forged_path_lands_nowhere() {
    const FORGE: &str = "import os, sys\n\
        while data := os.read(0, 1 << 20):\n \
        os.write(1, data.replace(b'aaa/evil', os.environb[b'FORGED']))";
    for (forged, said) in [
        ("../.evil", "broke the protocol"),
        ("a//.evil", "broke the protocol"),
        ("out/evil", "out/evil was not brought back"),
        ("a/b/fine", ""),
    ] {
        let mut lab = linked_by("far | python3 -c \"$FORGE\"");
        lab.set_env("FORGE", FORGE);
        lab.set_env("FORGED", forged);
        if !lab.needs(&["python3"]) {
            return;
        }
        lab.host("mkdir ~/outside && ln -s ~/outside out").ok();
        lab.cell("mkdir aaa && touch aaa/evil").says(said);
        assert_eq!(lab.host("find ~ -name '*evil'").ok(), "", "{forged}");
        assert_eq!(lab.exists("a/b/fine"), said.is_empty());
    }
}

#[test]
fn a_new_match_of_a_host_rule_travels_in_neither_direction() {
    let lab = unshared();
    lab.policy("[paths]\nprivate = ['~/**/*.pem']");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.write("key.pem", "secret");
    lab.write("plain", "open");
    assert_eq!(
        mcp.exec("cat plain; grep -v ^# key.pem; echo made | tee made.pem >made; true").stdout(),
        "open"
    );
    assert!(!fs::read_to_string(copy(&lab).join("key.pem")).unwrap_or_default().contains("secret"));
    assert!(lab.exists("made") && !lab.exists("made.pem"));
}

#[test]
fn a_private_file_in_a_workspace_that_was_moved_does_not_travel() {
    let lab = unshared();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("cp README twin").stdout();
    fs::rename(&lab.workspace, lab.path("~/moved")).unwrap();
    lab.write("~/moved/.env", "hunter2");
    mcp.exec("cat .env").refused("project was moved");
    fs::rename(lab.path("~/moved"), &lab.workspace).unwrap();
    assert_eq!(lab.host(&format!("grep -rls hunter2 '{}'", copy(&lab).display())).stdout, "");
    assert_eq!(mcp.exec("cat twin; grep -q withholds .env").stdout(), "read me");
}
