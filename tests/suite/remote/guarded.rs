//! What a harvest does with guarded paths, beyond what `beside` asks of every backend.

use std::mem::MaybeUninit;

use rustix::fs::inotify;

use super::*;

const SETTINGS: &str = ".vscode/settings.json";
const KEY: &str = "printf -- '-----BEGIN %s KEY-----\\n%s\\n-----END %s KEY-----\\n' \
                   PRIVATE \"$(seq 200 | tr -d '\\n' | base64)\" PRIVATE";

#[test]
fn nothing_is_written_in_a_protected_folder_even_for_a_moment() {
    let lab = unshared();
    lab.write(SETTINGS, "person\n");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let watcher = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    for folder in [".vscode", ".git/hooks"] {
        fs::create_dir_all(lab.path(folder)).unwrap();
        let writes = inotify::WatchFlags::CREATE
            | inotify::WatchFlags::MODIFY
            | inotify::WatchFlags::MOVED_TO;
        inotify::add_watch(&watcher, lab.path(folder), writes).unwrap();
    }
    let has_heard =
        || inotify::Reader::new(&watcher, &mut [MaybeUninit::uninit(); 4096]).next().is_ok();
    mcp.exec(&format!("echo cell | tee {SETTINGS} .vscode/tasks.json .git/hooks/pre-push"))
        .stdout();
    assert_eq!(lab.proposals().len(), 3);
    assert!(!has_heard());
    mcp.exec("echo cell >.git/hooks/pre-push.sample").stdout();
    assert!(has_heard());
}

#[test]
fn a_bare_repository_and_a_clone_arrive_whole_and_without_their_hooks() {
    for lab in labs() {
        lab.write(SETTINGS, "person\n");
        lab.host("git add -A && git commit -qm settings").ok();
        let line = "set -e; git init -q --bare bare; git clone -qu 'git upload-pack' . clone
            git -C clone push -q --receive-pack='git receive-pack' ../bare main
            git -C bare config core.fsmonitor planted; mkdir -p bare/hooks; echo planted >bare/hooks/update";
        lab.cell(line).ok();
        lab.assert_waiting(&["change bare/config", "add bare/hooks/update"]);
        assert_eq!(lab.host("grep -rl planted .").stdout, "");
        assert_eq!(lab.host("git -C bare log -1 --format=%s main").ok(), "settings");
        assert_eq!(lab.host("git -C clone status -sb").ok(), "## main...origin/main");
    }
}

#[test]
fn the_cells_own_secrets_come_back_and_stay_its_own() {
    for lab in labs() {
        let files = "id_rsa notes.txt node_modules/p/.env";
        lab.cell(&format!("mkdir -p node_modules/p && {KEY} | tee {files}")).ok();
        lab.host(&format!("{KEY} | tr M N | tee persons.pem >persons.txt")).ok();
        let count = format!("cat {files} | grep -c BEGIN");
        assert_eq!(lab.host(&count).ok(), "3");
        let line = format!(
            "{count} && grep -q withholds persons.pem && grep -q withholds persons.txt && rm -r {files}"
        );
        assert_eq!(lab.cell(&line).ok(), "3");
        assert_eq!(lab.host("find . -name .git -prune -o -type f -print | wc -l").ok(), "3");
    }
}

#[test]
fn an_answer_between_two_cells_reaches_the_copy_and_makes_no_conflict() {
    for lab in labs() {
        lab.write(SETTINGS, "person\n");
        lab.cell(&format!("echo cell | tee {SETTINGS} .envrc .mcp.json")).ok();
        for path in [SETTINGS, ".envrc"] {
            lab.hotcell(&["deny", &lab.proposal(path).id]).ok();
        }
        lab.hotcell(&["approve", "--yes", &lab.proposal(".mcp.json").id]).ok();
        let line = format!("cat {SETTINGS} .mcp.json; ls -A . .vscode");
        let seen = lab.cell(&line);
        assert_eq!(seen.stderr, "");
        assert_eq!(seen.ok(), lab.host(&line).ok());
        assert_eq!(lab.read(SETTINGS) + &lab.read(".mcp.json"), "person\ncell\n");
        lab.assert_waiting(&[]);
    }
}

#[test]
fn a_native_cells_proposal_is_copied_and_its_stand_in_is_not() {
    let lab = unshared();
    let mut native = Mcp::with_options(&lab, &["--backend", "native"]);
    native.exec("echo native >.envrc").stdout();
    assert_eq!(lab.read(".envrc"), "");
    let mut remote = Mcp::start(&lab);
    assert_eq!(remote.exec("cat .envrc").stdout(), "native");
    // This is what a draft that is still empty leaves: a stand-in, and no proposal.
    lab.host("touch -d @86400 .zed").ok();
    remote.exec("test ! -e .zed && rm .envrc").stdout();
    lab.assert_waiting(&[]);
}

#[test]
fn when_both_sides_change_a_guarded_file_the_persons_holds_and_the_cells_is_kept() {
    let lab = unshared();
    lab.write(SETTINGS, "old\n");
    lab.cell("true").ok();
    let theirs = format!("echo cell | tee {SETTINGS} .env >.envrc");
    lab.host(&format!("cd '{}' && {theirs}", copy(&lab).display())).ok();
    lab.host(&format!("echo person | tee {SETTINGS} >.env; echo cell >.envrc")).ok();
    let line = format!("cat {SETTINGS} {SETTINGS}.conflict-* && grep -q withholds .env");
    assert_eq!(lab.cell(&line).says("is in conflict").ok(), "person\ncell");
    assert_eq!(lab.host(&format!("cat {SETTINGS}* .env*")).ok(), "person\nperson\ncell");
    assert_eq!(lab.proposals().len(), 1);
}

#[test]
fn a_persons_saves_end_no_job_and_disturb_no_commit() {
    for lab in labs() {
        // Git reads a file again whose time is that of the index.
        lab.host("echo A=old >.env.tracked && touch -d yesterday .env.tracked").ok();
        lab.host("git add -f .env.tracked && git commit -qm env").ok();
        lab.host("git remote add origin https://ada:hunter2Zq9x7Lm@git.example.org/a.git").ok();
        lab.write(".env", "A=hunter2");
        let mut mcp = Mcp::start(&lab);
        let job = mcp.background_until("touch /tmp/kept; echo serving; sleep 600", "serving");
        for path in [".env", ".env.local", ".env.tracked", ".envrc"] {
            let text = if path == ".envrc" { "use nix" } else { "B=hunter2" };
            lab.host(&format!("echo {text} >~/saved && mv ~/saved {path}")).ok();
        }
        lab.host("git config user.name Person").ok();
        let line = "cat .env* .git/config; echo 1 >new && git add new && git commit -qm new";
        let seen = mcp.exec(line);
        assert!(seen.stdout().contains("Person") && !seen.text.contains("hunter2"), "{seen:#?}");
        assert_eq!(mcp.exec("git status --porcelain | grep -c '^??'; true").stdout(), "0");
        assert_eq!(mcp.job("read", &job, json!({}))["state"], "running");
        mcp.job("kill", &job, json!({})).ok();
        assert_eq!(mcp.exec("ls /tmp/kept; git status --porcelain").stdout(), "/tmp/kept");
    }
}

#[test]
fn when_both_sides_change_gits_config_both_changes_hold() {
    for url in ["https://git.example.org/a.git", "https://ada:hunter2Zq9x7Lm@git.example.org/a.git"]
    {
        let lab = unshared();
        lab.host(&format!("git remote add origin {url}")).ok();
        let mut mcp = Mcp::start(&lab);
        mcp.exec("true").stdout();
        lab.host(&format!("git -C '{}' config user.name Cell", copy(&lab).display())).ok();
        lab.host("git config core.pager less").ok();
        let line = "git config user.name; git config core.pager; ls .git | grep -c config";
        assert_eq!(mcp.exec(line).stdout(), "Cell\nless\n1");
        assert_eq!(lab.host(line).ok(), "Cell\nless\n1");
        assert_eq!(lab.host("git config remote.origin.url").ok(), url);
        lab.assert_waiting(&[]);
    }
}

#[test]
fn no_folder_comes_back_where_the_host_reads_a_file() {
    let lab = unshared();
    let line =
        "mkdir .git/commondir hotcell.toml config && touch {.git/commondir,hotcell.toml,config}/a";
    lab.cell(line).says("hotcell.toml was not brought back").ok();
    assert!(lab.exists("config/a") && !lab.exists(".git/commondir") && !lab.exists("hotcell.toml"));
}
