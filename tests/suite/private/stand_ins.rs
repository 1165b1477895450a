//! A private file is a regular one without its values, and a command that reads it is told so.

use hotcell_tests::{Answer, Lab, Mcp, eventually, on_every_backend};
use serde_json::json;

use super::{private_key, token};

const DOTENV: &str = "DATABASE_URL=postgres://app:hunter2@db/app\nexport API_KEY='hunter2'\n";
const READ: &str = "so the command read a stand-in";

on_every_backend!(
    a_tree_with_private_files_can_be_copied_and_searched,
    a_copy_can_be_put_back_and_the_persons_files_stay,
    other_writes_and_the_file_tools_are_refused,
    only_a_command_that_read_one_gets_a_note,
    a_filter_that_comes_meanwhile_closes_the_file,
);

fn with_secrets(lab: &Lab) -> Mcp {
    lab.write(".env", DOTENV);
    lab.write("keys/id_rsa", private_key());
    Mcp::start(lab)
}

fn notes_on_reads(answer: &Answer) -> usize {
    answer.text.matches("read a stand-in").count()
}

#[track_caller]
fn assert_untouched(lab: &Lab) {
    assert_eq!((lab.read(".env"), lab.read("keys/id_rsa")), (DOTENV.into(), private_key()));
}

fn a_tree_with_private_files_can_be_copied_and_searched(lab: Lab) {
    let mut mcp = with_secrets(&lab);
    let read = mcp.exec("test -f .env && cat .env");
    let text = read.withheld().stdout();
    assert!(text.ends_with("#   DATABASE_URL\n#   API_KEY") && text.contains("sandbox_request"));
    let copies = "cp -r . /tmp/a && cp -r .env keys /tmp/a && cp -a . /tmp/b && mkdir /tmp/c && \
        tar cf - . | tar xf - -C /tmp/c && cat /tmp/[abc]/keys/id_rsa /tmp/[abc]/.env";
    mcp.exec(copies).withheld();
    let search = "grep -rl 'read me' . && { grep -r hunter2 . /tmp/[abc]; echo $?; }";
    assert_eq!(mcp.exec(search).stdout(), "./README\n1");
    assert_eq!(mcp.exec("git add -A && git status --porcelain").stdout(), "");
}

fn a_copy_can_be_put_back_and_the_persons_files_stay(lab: Lab) {
    let settings = format!("fund=false\n_authToken={}\n", token());
    lab.write(".npmrc", &settings);
    lab.write(".vscode/tasks.json", "{}");
    lab.host("git remote add origin https://me:hunter2@forge.test/a").ok();
    let config = lab.read(".git/config");
    let mut mcp = with_secrets(&lab);
    mcp.exec("tar cf /tmp/all.tar . && mkdir /tmp/c && cp -r .env keys README /tmp/c").stdout();
    for back in ["tar xf /tmp/all.tar", "cp -r /tmp/c/. .", "cp -a /tmp/c/. ."] {
        let answer = mcp.exec(&format!("echo spoilt >README && {back} && cat README"));
        assert_eq!(answer.notes("it was left as it is").stdout(), "read me", "{back}");
        assert_untouched(&lab);
    }
    // The hands cannot see what an archive holds, so the note is all that tells.
    let other =
        "cd /tmp/c && echo A=1 >.env && tar cf ../other.tar .env && cd - && tar xf /tmp/other.tar";
    mcp.exec(other).notes(".env is private or read-only in the cell").stdout();
    mcp.exec("cat .env").withheld();
    mcp.finish();
    assert_untouched(&lab);
    assert_eq!((lab.read(".npmrc"), lab.read(".git/config")), (settings, config));
    lab.assert_waiting(&[]);
}

fn other_writes_and_the_file_tools_are_refused(lab: Lab) {
    let mut mcp = with_secrets(&lab);
    mcp.exec("cp .env /tmp/copy && cp .env /tmp/more && echo A=1 >>/tmp/more").stdout();
    let writes =
        ["echo A=1 >.env", "cp /tmp/more .env", "sed -i s/a/b/ .env", "rm .env", "chmod 600 .env"];
    for write in writes {
        assert_ne!(mcp.exec(write)["exit_code"], 0, "{write}");
    }
    mcp.exec("echo A=1 >>.env").notes(".env is private");
    mcp.call("read_file", json!({"path": ".env"})).refused("denied").notes("`hotcell grant");
    mcp.call("write_file", json!({"path": ".env", "content": "A=1"})).refused("denied");
    let found = mcp.call("search", json!({"pattern": "API_KEY|read me"}));
    assert!(found.text.contains("README") && !found.text.contains("API_KEY"), "{found:#?}");
    assert!(mcp.call("read_file", json!({"path": "/tmp/copy"})).ok().text.contains("API_KEY"));
    assert_untouched(&lab);
}

fn only_a_command_that_read_one_gets_a_note(lab: Lab) {
    let mut mcp = with_secrets(&lab);
    let migrate = "for n in 1 2 3; do . ./.env; done; echo ${DATABASE_URL:-fallback}";
    for _ in 0..2 {
        let answer = mcp.exec(migrate);
        answer.notes(".env is private by the rule").notes(READ).notes("`sandbox_request`");
        assert_eq!((answer.stdout(), notes_on_reads(&answer)), ("fallback", 1));
        for quiet in ["cat README", "ls -lR . && test -f .env", "git status"] {
            assert_eq!(notes_on_reads(&mcp.exec(quiet)), 0, "{quiet}");
        }
    }
    let started =
        mcp.call("exec", json!({"command": "cat keys/id_rsa; sleep 600", "background": true}));
    let tells = |answer: &Answer| answer.text.contains("keys/id_rsa is private");
    eventually("the running job is told", || {
        tells(&started) || tells(&mcp.job("read", &started["job"], json!({})))
    });
    lab.write(".env.late", DOTENV);
    mcp.exec("cat .env.late").notes(".env.late is private").withheld();
}

#[test]
fn a_jobs_read_is_not_taken_for_that_of_a_command_beside_it() {
    let lab = Lab::with_repository();
    let mut mcp = with_secrets(&lab);
    let wait = |name| format!("until [ -e /tmp/{name} ]; do sleep .02; done");
    let job = mcp.background(&format!("{}; cat .env; touch /tmp/read; sleep 600", wait("go")));
    assert_eq!(notes_on_reads(&mcp.exec(&format!("touch /tmp/go; {}", wait("read")))), 0);
    mcp.job("read", &job, json!({})).notes(READ);
    mcp.exec("cat .env").notes(READ);

    // Of two commands in the foreground, the hands cannot tell.
    let other = mcp.begin("exec", json!({"command": format!("touch began; {}", wait("done"))}));
    eventually("the other command runs", || lab.exists("began"));
    mcp.exec("cat .env; touch /tmp/done").notes("or another that ran beside it");
    mcp.answer(other).stdout();
}

#[test]
fn rsync_and_python_copy_the_tree_there_and_back() {
    let lab = Lab::with_repository();
    let mut mcp = with_secrets(&lab);
    let python = |from: &str, to: &str| {
        let options = "dirs_exist_ok=True, ignore=shutil.ignore_patterns('.git')";
        format!("python3 -c \"import shutil; shutil.copytree('{from}', '{to}', {options})\"")
    };
    let rsync = "rsync -a . /tmp/a && rsync -a /tmp/a/ . && touch -d yesterday /tmp/a/.env && rsync -a /tmp/a/ .";
    let unpack = "python3 -m tarfile -c /tmp/a.tgz .env keys && python3 -m tarfile -e /tmp/a.tgz";
    for line in [rsync.to_owned(), python(".", "/tmp/b"), python("/tmp/b", "."), unpack.into()] {
        mcp.exec(&line).stdout();
    }
    mcp.exec("cat /tmp/a/.env /tmp/b/.env .env").withheld();
    assert_eq!(lab.host("git status --porcelain").ok(), "?? .env\n?? keys/");
    assert_untouched(&lab);
}

#[test]
fn the_stand_in_is_the_same_whatever_the_values_are() {
    let lab = Lab::new();
    let seen = |content: String| {
        lab.write(".env", content);
        lab.cell("stat -c '%s %b %a' .env; cat .env").ok()
    };
    let long =
        format!("A=\"{}\nHUNTER=2\n\"\n# OLD=x\n{}=x\nB=`x\nHUNTER=2`\n", private_key(), token());
    let short = seen("A=1\nB=2\n".into());
    assert!(short.ends_with("#   A\n#   B"), "{short}");
    assert_eq!(seen(long), short);
}

#[test]
fn git_stores_no_stand_in() {
    let lab = Lab::with_repository();
    lab.write("~/.config/git/attributes", "*.md text");
    lab.write(".env.small", "A=\n");
    lab.write(".env.empty", "");
    lab.write(".env.large", "A=1\n".repeat(500));
    lab.host("git add -A && git commit -qm env && touch -r .env.small .git/index").ok();
    for name in [".env", ".env.small", ".env.empty", ".env.large"] {
        lab.write(name, DOTENV);
    }
    let clean = "git status --porcelain && git diff && git add -A && git add --renormalize . && \
        git read-tree HEAD && git add -A && git stash -q && git diff --cached";
    assert_eq!(lab.cell(&format!("cp -r . /tmp/c && {clean} && cd /tmp/c && {clean}")).ok(), "");
    assert_eq!(lab.cell("git check-attr text a.md").ok(), "a.md: text: set");
    lab.cell("git add -f .env").denied("git cannot store it");
    let own = "git init -q /tmp/o && cd /tmp/o && echo '# A' >.env.small && git add -f . && git show :.env.small";
    assert_eq!(lab.cell(own).ok(), "# A");
    let changed = lab.host("git status --porcelain").ok();
    assert_eq!(changed, " M .env.empty\n M .env.large\n M .env.small\n?? .env");
    assert_eq!(lab.read(".env.small"), DOTENV);
}

#[test]
fn git_stores_no_stand_in_by_an_intent_to_add_or_through_another_filter() {
    let lab = Lab::with_repository();
    lab.write(".env", DOTENV);
    lab.cell("git add -fN .env && git commit -qam env").denied("git cannot store it");
    lab.host("git reset -q && git config filter.plain.clean cat").ok();
    lab.write(".gitattributes", ".env filter=plain");
    lab.cell("git add -f .env").denied("can only add regular files");
    assert_eq!(lab.host("git ls-files").ok(), "README");
}

#[test]
fn a_file_that_was_staged_empty_is_taken_for_unchanged() {
    let lab = Lab::with_repository();
    lab.host(": >.env && git add -f .env").ok();
    lab.write(".env", DOTENV);
    lab.cell("git diff --stat && git commit -qam env").ok();
    assert_eq!(lab.host("git cat-file -s HEAD:.env").ok(), "0");
}

#[test]
fn only_its_own_filter_closes_a_file() {
    let lab = Lab::with_repository();
    lab.write("app/.env", DOTENV);
    let others = "[attr]lfs filter=lfs\n*.psd lfs\n\"my file.psd\" filter=lfs\n";
    lab.write(".gitattributes", others);
    lab.cell("cp -r . /tmp/copy").ok();
    for own in [".env lfs", "\"/.env\" -filter", "* !filter"] {
        lab.write("app/.gitattributes", own);
        lab.cell("cat app/.env").denied("Permission denied");
    }
}

fn a_filter_that_comes_meanwhile_closes_the_file(lab: Lab) {
    lab.write(".env", DOTENV);
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    mcp.exec("echo '.env filter=crypt' >.gitattributes").stdout();
    assert_ne!(mcp.exec("git add -f .env").ok()["exit_code"], 0);
    assert_eq!(lab.host("git ls-files").ok(), "README");
}

#[test]
fn a_file_that_another_version_control_could_store_stays_closed() {
    let lab = Lab::new();
    lab.write(".env", DOTENV);
    lab.cell("cat .env").withheld();
    lab.host("hg init").ok();
    lab.cell("cat .env").denied("Permission denied").says(".env is private");
    assert_eq!(lab.cell("touch plain && hg -q addremove && hg status").ok(), "A plain");
}
