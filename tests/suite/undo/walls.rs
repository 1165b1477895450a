//! Checkpoints are no way to a secret, out of the workspace, or past a role.

use hotcell_tests::{Lab, Lasting, Mcp};
use serde_json::json;

use super::{change, paths, stored, tool, undo, why};

#[test]
fn no_private_bytes_are_stored_under_any_name() {
    let lab = Lab::with_repository();
    lab.policy("[paths]\nprivate = ['vault/', '~/project/by-host']");
    for name in [".env", "app/.env.local", "vault/key", "real", "by-host", "own-policy"] {
        lab.write(name, "KEY=hunter2");
    }
    lab.write("~/outside", "KEY=hunter2");
    lab.write("~/strict.toml", "[paths]\nprivate = ['own-policy']");
    lab.host("ln .env alias && ln -s real .env.prod").ok();
    let mut mcp =
        Mcp::with_options(&lab, &["--policy", lab.path("~/strict.toml").to_str().unwrap()]);
    mcp.exec("ln -s .env link; ln -s ~/outside out; ln -s ~ up; echo plain words >public").stdout();
    lab.host("mv app/.env.local app/renamed && mv vault moved && ln .env later").ok();
    mcp.exec("touch more").stdout();
    mcp.finish();
    // This one has another policy.
    lab.hotcell(&["checkpoint"]).ok();
    assert!(stored(&lab, "plain words") && !stored(&lab, "hunter2"));
    let result = lab.hotcell(&["restore", "--yes", "--json", "1"]).json();
    for name in [".env", "alias", "later", "app/renamed", "moved", "real", "by-host", "own-policy"]
    {
        assert_eq!(why(&result, name), Some("private"), "{name}");
    }
}

#[test]
fn a_copy_of_a_granted_key_is_not_stored_when_work_removes_it() {
    let lab = Lab::new();
    let body = "MC4CAQAwBQYDK2VwBCIEIHunter2Hunter2Hunter2Hunter2Hunter2Hunter2Hu";
    let marker = |word| format!("-----{word} PRIVATE KEY-----");
    lab.write("keys/deploy.pem", format!("{}\n{body}\n{}\n", marker("BEGIN"), marker("END")));
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.hotcell(&["grant", "keys/deploy.pem"]).ok();
    mcp.exec("cp -r keys copies && grep -q Hunter copies/deploy.pem").stdout();
    mcp.exec("rm -r copies; echo plain words >public").stdout();
    assert!(stored(&lab, "plain words") && !stored(&lab, "Hunter2"));
}

#[test]
fn a_granted_private_file_is_not_stored() {
    for (flags, line) in [
        (&["--checkpoint"][..], "ln .env linked && mv .env renamed"),
        (&[], "ln .env linked && echo more >>linked"),
        (&[], "mv .env renamed"),
        (&[], "sed -i.bak s/KEY/OTHER/ .env && cp .env .env.old"),
    ] {
        let lab = Lab::new();
        lab.write(".env", "KEY=hunter2");
        lab.hotcell(&["checkpoint"]).ok();
        let key = super::store_of(&lab).parent().unwrap().file_name().unwrap().to_owned();
        let grants = lab.path("~/.config/hotcell/grants").join(key).with_extension("toml");
        lab.write(grants, "[paths]\nprivate = ['!./.env']");
        // It is another inode, which no checkpoint has seen.
        lab.host("cp .env new && mv new .env").ok();
        let line = format!("grep -q hunter .env && {line} && echo plain words >public");
        lab.hotcell(&[&["run"], flags, &["--", "bash", "-c", &line]].concat()).ok();
        assert!(stored(&lab, "plain words") && !stored(&lab, "hunter2"), "{line}");
        undo(&lab);
        assert!(lab.host("cat .env renamed").stdout.contains("hunter2") && !lab.exists("public"));
    }
}

#[test]
fn work_that_deletes_or_overwrites_private_files_puts_none_in_the_store() {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "app/\n");
    ["app/.env", "app/id_rsa", ".env"].iter().for_each(|name| _ = lab.write(name, "KEY=hunter2"));
    lab.write("app/plain", "plain words");
    lab.host("git remote add origin https://me:hunter2@example.test/x && ln app/.env alias").ok();
    for line in
        ["git config a.b c", "echo x | tee .env app/.env alias", "rm -rf app .git .env alias"]
    {
        lab.cell(line);
    }
    assert!(stored(&lab, "plain words") && !stored(&lab, "hunter2"));
    undo(&lab);
    assert_eq!(lab.host("git log --format=%s | wc -l; cat app/plain").ok(), "1\nplain words");
}

#[test]
fn a_credential_in_a_command_is_not_stored() {
    let lab = Lab::new();
    change(&lab, "API_TOKEN=hunter2hunter2 touch made");
    assert!(stored(&lab, "touch made") && !stored(&lab, "hunter2"));
}

#[test]
fn undo_follows_no_symlink_and_writes_through_no_hard_link() {
    let lab = Lab::new();
    for name in ["dir/file", "plain", "linked"] {
        lab.write(name, "inside");
    }
    lab.write("~/out/file", "outside");
    change(&lab, "rm -r dir plain; ln -s ../out dir; ln -s ../out/file plain");
    undo(&lab);
    assert_eq!([lab.read("dir/file"), lab.read("plain")], ["inside"; 2]);

    change(&lab, "echo new | tee dir/file dir/added linked");
    lab.host("rm -r dir; ln -s ../out dir; ln -f ~/out/file linked; touch ~/out/added").ok();
    lab.hotcell(&["undo", "--yes"]).denied("conflict");
    lab.hotcell(&["undo", "--yes", "--force"]).ok();
    assert_eq!([lab.read("dir/file"), lab.read("linked")], ["inside"; 2]);
    assert_eq!(lab.host("ls ~/out; cat ~/out/file").ok(), "added\nfile\noutside");
}

#[test]
fn a_job_that_swaps_a_folder_leads_neither_a_read_nor_a_write_outside() {
    let lab = Lab::new();
    (0..40).for_each(|number| _ = lab.write(format!("dir/{number}"), "inside"));
    lab.write("~/out/0", "hunter2");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let job = mcp.background(
        "while :; do mv -T dir aside; ln -sT ../out dir; rm -rf aside; rm dir; mkfifo dir; rm dir; \
         mkdir dir; echo x >dir/0; done 2>/dev/null",
    );
    for _ in 0..15 {
        let restored = lab.hotcell(&["restore", "--yes", "1"]);
        assert!(restored.status <= 1, "{restored:?}");
    }
    mcp.job("kill", &job, json!({})).ok();
    // The job may have died with its FIFO in place, which a restore leaves alone.
    lab.host("[ ! -p dir ] || rm dir").ok();
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_eq!(lab.host("ls ~/out; cat ~/out/0 dir/39").ok(), "0\nhunter2inside");
    assert!(!stored(&lab, "hunter2"));
}

#[test]
fn the_tool_restores_only_what_its_role_could_write() {
    let lab = Lab::new();
    for name in ["source", ".envrc", ".vscode/tasks.json"] {
        lab.write(name, "old");
    }
    lab.write("later.key", "hunter2");
    let lab = Lasting::up(lab);
    assert_eq!(lab.call("checkpoint", json!({"action": "diff"}))["id"], "1");
    lab.host("echo new | tee source .envrc .mcp.json; rm -r .vscode later.key").ok();
    lab.policy("[paths]\nprivate = ['*.key']");
    lab.hotcell(&["reload"]).ok();

    let mut reviewer = Mcp::with_options(&lab, &["--cell", "project", "--role", "reviewer"]);
    tool(&mut reviewer, "restore", Some("1")).refused("read-only");
    let shown = tool(&mut reviewer, "diff", Some("1"));
    assert!(shown.ok().text.contains("+new") && !format!("{shown:?}").contains("hunter2"));
    tool(&mut Mcp::with_options(&lab, &["--policy", "readonly"]), "restore", Some("1"))
        .refused("read-only");
    assert_eq!(lab.read("source"), "new\n");

    let restored = tool(&mut Mcp::with_options(&lab, &["--cell", "project"]), "restore", Some("1"));
    assert_eq!(paths(&restored.ok()["changed"]), [".vscode", "source"]);
    for name in [".envrc", ".mcp.json", ".vscode/tasks.json"] {
        assert_eq!(why(&restored.fields, name), Some("protected"), "{name}");
    }
    assert_eq!(why(&restored.fields, "later.key"), Some("private"));
    assert_eq!(
        lab.host("ls -A; cat .envrc source").ok(),
        ".envrc\n.mcp.json\n.vscode\nsource\nnew\nold"
    );
}

#[test]
fn nothing_comes_back_with_a_set_id_bit() {
    let lab = Lab::new();
    lab.host("echo old >tool && chmod 6755 tool && cp -p tool gone").ok();
    lab.hotcell(&["checkpoint"]).ok();
    lab.host("echo new >tool && chmod 6755 tool && rm gone").ok();
    undo(&lab);
    assert_eq!(lab.host("stat -c %a tool gone; cat tool").ok(), "755\n755\nold");
}
