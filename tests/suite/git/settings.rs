//! The cell's git behaves as the person set theirs up.

use hotcell_tests::on_every_backend;

use super::*;

on_every_backend!(conditions_and_named_files_hold, global_hooks_run);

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
