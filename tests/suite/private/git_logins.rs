//! A cell's git has the repository's configuration, without the credentials in it.

use hotcell_tests::{Lab, Mcp};
use serde_json::json;

use super::{on_every_backend, token};

on_every_backend!(the_cell_sees_the_config_without_credentials);

fn the_cell_sees_the_config_without_credentials(lab: Lab) {
    lab.write(
        ".git/credentials",
        "[http]\nextraHeader = Authorization: hunter2\n[a]\nb = included\n",
    );
    lab.host(&format!(
        "git init -q ~/lib && git -C ~/lib commit -q --allow-empty -m one &&
         git -c protocol.file.allow=always submodule -q add ~/lib lib && git commit -qm lib &&
         git -C lib remote set-url origin https://me:hunter2@forge.test/lib &&
         git remote add origin https://{}@forge.test/a.git && git remote add ssh git@forge.test:a &&
         git config http.https://forge.test/.extraheader 'AUTHORIZATION: basic hunter2' &&
         git config url.https://oauth2:hunter2@other.test/.insteadOf other: &&
         git config http.proxy me:hunter2@proxy.test:3128 && git config github.token hunter2 &&
         git config credential.helper '!f() {{ echo password=hunter2; }}; f' &&
         git config user.email project@example.org && git config include.path credentials &&
         echo '# url = https://me:hunter2@old.test/' >>.git/config",
        token()
    ))
    .ok();
    let config = lab.read(".git/config");
    let mut mcp = Mcp::start(&lab);
    let urls =
        "git remote get-url origin; git remote get-url ssh; git -C lib remote get-url origin";
    assert_eq!(
        mcp.exec(urls).stdout(),
        "https://forge.test/a.git\ngit@forge.test:a\nhttps://forge.test/lib"
    );
    assert_eq!(
        mcp.exec("git config a.b; git config http.proxy").stdout(),
        "included\nproxy.test:3128"
    );
    let all =
        mcp.exec("git config --list; cat $(find .git -type f ! -path '*/objects/*' ! -name index)");
    assert!(all.stdout().contains("forge.test") && !all.stdout().contains("hunter2"), "{all:#?}");
    let read = mcp.call("read_file", json!({"path": ".git/config"}));
    assert!(!format!("{:?}", read.ok()).contains("hunter2"));
    mcp.exec("echo more >>README && git commit -qam more && git status --porcelain").stdout();
    assert_eq!(lab.host("git log -1 --format=%ae").ok(), "project@example.org");
    mcp.exec("git config a.c 1").notes("proposal");
    assert_eq!(lab.read(".git/config"), config);

    lab.host("git remote set-url ssh https://x:hunter2@new.test/a").ok();
    assert_eq!(mcp.exec("git remote get-url ssh").stdout(), "https://new.test/a");
}

#[test]
fn a_token_that_the_person_adds_or_removes_beside_a_job_is_followed() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("sleep 600");
    for (url, shown) in [
        ("https://me:hunter2@a.test/", "https://a.test/"),
        ("https://me:hunter2@b.test/", "https://b.test/"),
        ("https://c.test/", "https://c.test/"),
    ] {
        lab.host(&format!("git config remote.origin.url {url}")).ok();
        assert_eq!(mcp.exec("git remote get-url origin").stdout(), shown);
        let saved = lab.read(".git/config");
        mcp.exec("echo >>.git/config").stdout();
        assert_eq!(lab.read(".git/config").trim_end(), saved.trim_end());
    }
    assert_eq!(mcp.job("kill", &job, json!({}))["gone"], true);
    assert_eq!(lab.hotcell(&["quarantine", "--json"]).json()["entries"], json!([]));
}

#[test]
fn a_linked_worktree_a_read_only_workspace_and_a_mounted_home_show_none_either() {
    let mut lab = Lab::with_repository();
    lab.host(
        "git remote add origin https://me:hunter2@forge.test/a && git worktree add -q ../side &&
         git config --global http.extraheader 'Authorization: hunter2'",
    )
    .ok();
    lab.workspace = lab.path("~/side");
    let mount = "[[mount]]\nhost = '~/.gitconfig'\nguest = '/gitconfig'\nmode = 'ro'\n";
    for mode in ["rw", "ro"] {
        lab.policy(&format!("workspace.mode = '{mode}'\n{mount}"));
        let all = lab.cell("git config --list; cat /gitconfig").ok();
        assert!(all.contains("https://forge.test/a") && !all.contains("hunter2"), "{all}");
    }
    lab.policy("paths.private = ['!~/project/.git/config']");
    assert_eq!(lab.cell("git remote get-url origin").ok(), "https://me:hunter2@forge.test/a");
}

#[test]
fn settings_that_only_resemble_credentials_keep_their_meaning() {
    let lab = Lab::with_repository();
    lab.host(
        "git remote add -t fix-token origin git@forge-pat:org/a.git &&
         git remote add azure https://org@dev.azure.test/org/a/_git/a &&
         git config alias.up 'push -u origin:main' && git config filter.a.clean 'sed s/password=.*//' &&
         git config branch.feat/sk-1234-AddSomethingVeryLongHere.remote origin",
    )
    .ok();
    let settings = lab.host("git config --local --list").ok();
    assert_eq!(lab.cell("cat .git/config").stdout, lab.read(".git/config"));
    lab.host("git config http.extraheader hunter2").ok();
    assert_eq!(lab.cell("git config --local --list").ok(), settings);
}

#[test]
fn a_login_that_fails_for_it_gets_a_note() {
    let lab = Lab::with_repository();
    let fail = "echo \"fatal: could not read Username for 'https://forge.test'\" >&2; exit 128";
    assert!(!lab.cell(fail).stderr.contains("[secrets]"));
    lab.host("git remote add origin https://me:hunter2@forge.test/a").ok();
    lab.cell(fail).says(".git/config holds a credential").says("[secrets]");
}
