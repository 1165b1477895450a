//! The cell's git behaves as the person set theirs up.

use hotcell_tests::on_every_backend;

use super::*;

on_every_backend!(
    conditions_and_named_files_hold,
    global_hooks_run,
    hooks_come_without_secrets_or_history,
    hooks_outside_run
);

fn configure(lab: &Lab, more: &str) {
    lab.write("~/.gitconfig", lab.read("~/.gitconfig") + more);
}

/// Runs `line` outside and in a cell, which must print the same.
#[track_caller]
fn same_inside(lab: &Lab, line: &str) -> String {
    let outside = lab.host(line).ok();
    assert_eq!(lab.cell(line).ok(), outside);
    outside
}

/// All that the cell was given of the person's settings.
fn published(lab: &Lab) -> String {
    lab.cell("git config --list; grep -r -D skip '' /run/hotcell").ok()
}

fn conditions_and_named_files_hold(lab: Lab) {
    configure(
        &lab,
        "[includeIf \"hasconfig:remote.*.url:https://forge.test/work/**\"]\npath = work\n\
         [url \"https://forge.test/\"]\ninsteadOf = forge:\n[alias]\nwho = config user.email\n",
    );
    lab.write("~/work", "[user]\nemail = work@example.org\n[core]\nexcludesFile = ~/at-work\n");
    lab.write("~/at-work", "*.log\n");
    lab.write("~/.config/git/attributes", "*.bin -diff\n");
    lab.write(".env", "A=1\n");
    let work = "git who; git remote add origin https://forge.test/work/a; git who
        git ls-remote --get-url forge:b; git check-attr diff a.bin
        touch a.log new && git add -A && git commit -qm x && git show --name-only --format=%ae";
    assert_eq!(
        lab.cell(work).ok(),
        "lab@example.org\nwork@example.org\nhttps://forge.test/b\na.bin: diff: unset\n\
         work@example.org\n\nnew"
    );
}

#[test]
fn a_branchs_settings_follow_a_switch_in_either_format_of_refs() {
    let lab = Lab::new();
    configure(&lab, "[includeIf \"onbranch:release/**\"]\npath = ~/.config/git/release\n");
    lab.write("~/.config/git/release", "[includeIf \"gitdir:~/project/\"]\npath = inner\n");
    lab.write("~/.config/git/inner", "[user]\nemail = release@example.org\n");
    // A git before 2.45 passes over the variable.
    for format in ["files", "reftable"] {
        let make = "git init -q && git commit -q --allow-empty -m x && git branch release/1";
        lab.host(&format!("rm -rf .git; export GIT_DEFAULT_REF_FORMAT={format}; {make}")).ok();
        let line = "for b in release/1 main; do git switch -q $b; git config user.email; done";
        assert_eq!(same_inside(&lab, line), "release@example.org\nlab@example.org");
    }
}

#[test]
fn each_repository_gets_the_settings_of_its_own_folder() {
    let lab = Lab::with_repository();
    configure(&lab, "[includeIf \"gitdir:./project/client/\"]\npath = client\n");
    lab.write("~/client", "[user]\nemail = client@example.org\n");
    lab.host("git init -q client/a").ok();
    let line = "git config user.email; git -C client/a config user.email";
    assert_eq!(same_inside(&lab, line), "lab@example.org\nclient@example.org");
}

#[test]
fn a_repositorys_own_includes_and_files_are_followed_out_of_the_cell() {
    let lab = Lab::with_repository();
    lab.write("~/identity", "[user]\nname = Included\nemail = included@example.org\n");
    lab.write("~/more.gitignore", "far\n");
    lab.write("~/.config/git/ignore", "global\n");
    lab.write(".git/near", "near\n");
    lab.host(
        "git init -q sub && git -C sub config core.excludesFile '~/more.gitignore' &&
         git config core.excludesFile .git/near && git config user.email early@example.org &&
         printf '[include]\\npath = ~/identity\\n[user]\\nname = Late\\n' >>.git/config",
    )
    .ok();
    let line = "git config user.name; git config user.email
        for at in . sub; do git -C $at check-ignore far near global; done";
    let expected = "Late\nincluded@example.org\nnear\nfar";
    assert_eq!(same_inside(&lab, line), expected);
    // Private files stay ignored beside those.
    lab.write(".env", "A=1\n");
    assert_eq!(same_inside(&lab, line), expected);
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo later >>.git/near").stdout();
    assert_eq!(mcp.exec("git check-ignore .env later").stdout(), ".env\nlater");
}

#[test]
fn templates_filters_and_drivers_work() {
    let lab = Lab::with_repository();
    lab.write_program("~/tools/upper", "#!/bin/sh\ntr a-z A-Z");
    lab.write("~/message", "From the template\n");
    lab.write("~/kinds", "*.up filter=up\n*.keep merge=keep\n*.rev diff=rev\n");
    configure(
        &lab,
        "[core]\nattributesFile = ~/kinds\n[commit]\ntemplate = ~/message\n\
         [filter \"up\"]\nclean = ~/tools/upper\nrequired\n[merge \"keep\"]\ndriver = true\n\
         [diff \"rev\"]\ntextconv = rev\n",
    );
    let line = "set -e; cd $(mktemp -d); git init -q; echo abc | tee a.up a.keep >a.rev; git add .
        GIT_EDITOR='sed -i s/From/Of/' git commit -q; git log --format=%s; git show :a.up
        git show --format= a.rev | tail -1
        git switch -qc side; echo side >a.keep; git commit -qm side a.keep; git switch -q main
        echo main >a.keep; git commit -qm main a.keep; git merge -q --no-edit side >/dev/null
        cat a.keep; rm -rf $PWD";
    assert_eq!(same_inside(&lab, line), "Of the template\nABC\n+cba\nmain");
}

fn global_hooks_run(lab: Lab) {
    lab.write_program("~/.githooks/commit-msg", "#!/bin/sh\necho checked >$1");
    configure(&lab, "[core]\nhooksPath = ~/.githooks\n");
    lab.cell("git commit -q --allow-empty -m x").ok();
    assert_eq!(lab.host("git log -1 --format=%s").ok(), "checked");
    lab.cell("touch ~/.githooks/pre-commit").denied("Read-only");
}

#[test]
fn a_running_cell_follows_the_persons_changes_and_has_their_variables() {
    let mut lab = Lab::with_repository();
    lab.set_env("GIT_AUTHOR_NAME", "By Variable");
    let mut mcp = Mcp::start(&lab);
    let commit = "git commit -q --allow-empty -m x && git log -1 --format='%an %ae'";
    assert_eq!(mcp.exec(commit).stdout(), "By Variable lab@example.org");
    lab.host("git config --global user.email new@example.org").ok();
    assert_eq!(mcp.exec(commit).stdout(), "By Variable new@example.org");
}

#[test]
fn no_credential_comes_along() {
    let lab = Lab::with_repository();
    configure(
        &lab,
        "[url \"https://me:hunter2@forge.test/\"]\ninsteadOf = forge:\n\
         [url \"https://forge.test/Xk3vQ9mTz7LpW2aB/\"]\ninsteadOf = path:\n\
         [alias]\nst = status\nup = !curl -u me:hunter2 forge.test\npr = !GH_TOKEN=hunter2 gh pr\n\
         [filter \"c\"]\nclean = crypt --password=hunter2\n[github]\ntoken = hunter2\n\
         [credential]\nhelper = store --file hunter2\n[sendemail]\nsmtpPass = hunter2\n\
         [core]\nsshCommand = sshpass -p hunter2 ssh\n[gpg]\nprogram = hunter2\nformat = ssh\n\
         [commit]\ntemplate = ~/.ssh/note\n[includeIf \"onbranch:x\"]\npath = more\n",
    );
    lab.write("~/more", "[http]\nextraHeader = hunter2\n[alias]\nco = checkout\n");
    lab.write("~/.ssh/note", "hunter2");
    let all = published(&lab);
    assert!(!all.contains("hunter2") && !all.contains("Xk3vQ"), "{all}");
    for kept in ["url.https://forge.test/.insteadof", "alias.st", "checkout", "gpg.format=ssh"] {
        assert!(all.contains(kept), "{kept}: {all}");
    }
    lab.cell("true").says("filter.c.clean").says("that file is private");
    lab.policy("paths.private = ['~/more']");
    assert!(!published(&lab).contains("checkout"));
}

#[test]
fn neither_work_nor_a_projects_settings_bring_in_another_file() {
    let lab = Lab::with_repository();
    lab.write("~/diary", "dear-diary\n");
    lab.write("~/other/.gitignore", "dear-diary\n");
    lab.write(".env", "A=dear-diary\n");
    lab.write("list", "listed\n");
    configure(&lab, "[core]\nexcludesFile = ~/project/list\n");
    assert!(published(&lab).contains("listed"));
    for target in ["~/diary", ".env"] {
        lab.cell(&format!("ln -sf {target} list")).ok();
        assert!(!published(&lab).contains("dear-diary"));
    }
    lab.cell_proposes("git config core.excludesFile ~/other/.gitignore", ".git/config").ok();
    assert!(!published(&lab).contains("dear-diary"));
    for file in ["~/diary", ".env"] {
        lab.host(&format!("git config core.excludesFile {file}")).ok();
        assert!(!published(&lab).contains("dear-diary"));
        lab.cell("true").says("goes without");
    }
}

#[test]
fn a_broken_include_is_named_and_a_cycle_ends() {
    let lab = Lab::with_repository();
    lab.write("~/broken", "[user\n");
    configure(&lab, "[include]\npath = broken\npath = .gitconfig\npath = .gitconfig\n");
    assert_eq!(lab.cell("git config user.name").says("broken").says("not valid").ok(), "Lab");
}

#[test]
fn mercurial_has_the_persons_name() {
    let lab = Lab::new();
    if !lab.needs(&["hg"]) {
        return;
    }
    lab.write("~/.hgrc", "[auth]\na.password = hunter2\n%include ~/name.rc\n");
    lab.write("~/name.rc", "[ui]\nusername = Lab <hg@example.org>\n");
    lab.host("hg init && touch a").ok();
    let line = "hg commit -qAm x && hg log -T '{author}' && ! grep -r hunter2 /run/hotcell";
    assert_eq!(lab.cell(line).ok(), "Lab <hg@example.org>");
}

const REJECTING: &str = "#!/bin/sh\necho rejected >&2; exit 1";
const COMMIT: &str = "git commit -q --allow-empty -m x";

fn hooks_come_without_secrets_or_history(lab: Lab) {
    lab.write_program("~/git-hooks/pre-commit", REJECTING);
    lab.write("~/git-hooks/.env", "KEY=hunter2\n");
    lab.host("cd ~/git-hooks; git init -q; git remote add a https://me:hunter2@forge.test").ok();
    lab.write("~/git-hooks/.git/objects/old", "hunter2");
    configure(&lab, "[core]\nhooksPath = ~/git-hooks\n");
    lab.cell(COMMIT).denied("rejected");
    assert_eq!(lab.cell("grep -rls hunter2 ~/git-hooks; true").ok(), "");
}

fn hooks_outside_run(lab: Lab) {
    lab.write_program("~/team/hooks/pre-commit", REJECTING);
    for setup in [
        "git config core.hooksPath ../team/hooks",
        "git config --unset core.hooksPath; rm -rf .git/hooks; ln -s ~/team/hooks .git",
        "rm .git/hooks; git config extensions.worktreeConfig true
         git config --worktree core.hooksPath ~/team/hooks",
    ] {
        lab.host(setup).ok();
        assert!(!lab.cell(COMMIT).denied("rejected").stderr.contains("does not run"));
    }
    lab.host("rm .git/config.worktree; mkdir .git/hooks; ln -s ~/team/hooks/* .git/hooks").ok();
    // A cell on copies gets them of folders only.
    let linked = lab.cell(COMMIT).stderr;
    assert!(linked.contains("rejected") != linked.contains("does not run the hook"), "{linked}");
}

#[test]
fn a_linked_work_tree_runs_its_own_hooks_and_misses_no_others() {
    let mut lab = Lab::with_repository();
    lab.write_program("hooks/pre-commit", REJECTING);
    lab.host("git add . && git commit -qm hooks && git config core.hooksPath hooks").ok();
    lab.host("git worktree add -q linked").ok();
    lab.workspace = lab.path("linked");
    assert!(!lab.cell(COMMIT).denied("rejected").stderr.contains("does not run"));
}

#[test]
fn a_hook_that_is_a_symlink_runs() {
    let mut lab = Lab::with_repository();
    lab.write_program("~/team/pre-commit.sh", REJECTING);
    lab.host("mkdir -p .git/hooks; ln -s ~/team/pre-commit.sh .git/hooks/pre-commit").ok();
    lab.cell(COMMIT).denied("rejected");

    lab.write_program("~/dot/scripts/check", "#!/bin/sh\necho checked >&2; exit 1");
    lab.host("mkdir ~/dot/hooks; ln -s ../scripts/check ~/dot/hooks/pre-commit").ok();
    configure(&lab, "[core]\nhooksPath = ~/dot/hooks\n");
    let project = lab.workspace.clone();
    lab.workspace = lab.path("~/dot");
    lab.cell("true").ok();
    lab.workspace = project;
    lab.cell(COMMIT).denied("checked");
    lab.write("~/dot/hotcell.toml", "paths.private = ['scripts']");
    lab.cell(COMMIT).says("does not run the hook").ok();
}

#[test]
fn a_projects_symlink_brings_in_only_a_hook_and_a_note_names_the_rest() {
    let lab = Lab::with_repository();
    for file in
        ["deploy", "team/hooks/pre-commit", "other/.git/hooks/pre-commit", "keys/pre-commit"]
    {
        lab.write_program(format!("~/{file}"), "#!/bin/sh\necho hunter2 >&2; exit 1");
    }
    for setup in [
        "ln -s ~/deploy .git/hooks/pre-commit",
        "ln -s ~/other/.git/hooks/pre-commit .git/hooks",
        "rmdir .git/hooks; ln -s ~/keys .git/hooks",
        // As an archive leaves it.
        "ln -s ~/team/hooks/pre-commit .git/hooks; touch -h -d 2020-01-01 .git/hooks/*",
        // As a cell can.
        "ln -s ~/team/hooks/pre-commit step; ln -s ../../step .git/hooks/pre-commit",
        "ln -s ~/team/hooks mine; git config core.hooksPath mine",
    ] {
        lab.host(&format!("rm -rf .git/hooks; mkdir .git/hooks; {setup}")).ok();
        lab.host(COMMIT).denied("hunter2");
        let look = format!("{COMMIT} && ! grep -rs hunter2 ~/deploy ~/team ~/other ~/keys");
        lab.cell(&look).says("does not run the hook").says("hotcell grant").ok();
    }
    lab.policy("[[mount]]\nhost = '~/team/hooks'");
    assert!(!lab.cell(COMMIT).denied("hunter2").stderr.contains("does not run"));
}

#[test]
fn a_filter_gets_its_script_or_a_note_says_what_it_lacks() {
    let lab = Lab::with_repository();
    lab.write("~/my dot/upper.sh", "tr a-z A-Z");
    lab.write("~/my dot/words", "abc");
    lab.write("~/env/pyvenv.cfg", "");
    lab.write(".gitattributes", "*.up filter=up\n");
    lab.host(r#"git config --global filter.up.clean 'sh "$HOME/my dot/upper.sh"'"#).ok();
    let added = lab.cell("echo abc >a.up; git add a.up; git show :a.up");
    assert!(added.ok() == "ABC" && !added.stderr.contains("cannot run"));

    lab.host(
        r#"git config --global filter.data.clean 'grep -f "$HOME/my dot/words"'
        mkdir ~/env/bin; ln -s /bin/cat ~/env/bin/python; git config filter.nb.clean ~/env/bin/python"#,
    )
    .ok();
    lab.cell("test ! -e ~/env && test ! -e ~/'my dot/words'")
        .says("cannot run filter.data.clean")
        .says("cannot run filter.nb.clean")
        .says(&format!("hotcell grant {}`", lab.path("~/env").display()))
        .ok();
    lab.policy("[[mount]]\nhost = '~/env'");
    assert!(!lab.cell("true").stderr.contains("filter.nb"));
}

#[test]
fn no_password_comes_along_in_a_command() {
    let lab = Lab::with_repository();
    let with = [
        "curl -ume:Zq81 a.test",
        "curl -sSu 'me:Zq81' a.test",
        "curl --user=me:Zq81 a.test",
        "/usr/bin/sshpass -p Zq81 git push",
        "SSHPASS=Zq81 sshpass -e ssh a",
        "mysql -uroot -pZq81 db",
        "openssl enc -d -k Zq81",
        "openssl enc -pass pass:Zq81",
        "gpg --batch --passphrase Zq81",
        "echo Zq81 | gpg --passphrase-fd 0",
        "echo Zq81 | sudo -S true",
        "docker login -u me -p Zq81",
    ];
    let without = [
        "git log -p | less",
        "curl -s a.test && git push -u origin",
        "sshpass -f ~/login ssh a",
        "sort -k 2",
    ];
    for (index, command) in with.iter().chain(&without).enumerate() {
        let alias = format!("[alias]\na{index} = !{command}\n");
        configure(&lab, &format!("{alias}[filter \"f{index}\"]\nclean = {command}\n"));
    }
    configure(&lab, "[filter \"g\"]\nclean = openssl enc -pass env:MINE\n");
    let all = published(&lab);
    assert!(!all.contains("Zq81") && all.contains("env:MINE"), "{all}");
    for command in without {
        assert!(all.contains(&format!("=!{command}")) && all.contains(&format!("clean={command}")));
    }
}
