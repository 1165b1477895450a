//! Git's everyday commands in a cell.

use super::*;

/// A repository at `~/library`, which the workspace has as its submodule `sub`.
fn lab_with_submodule() -> Lab {
    let lab = Lab::with_repository();
    lab.host("git clone -q . ~/library").ok();
    lab.host(
        "git -c protocol.file.allow=always submodule -q add ~/library sub && git commit -qm sub",
    )
    .ok();
    lab
}

#[test]
fn a_commit_has_the_configured_author() {
    let lab = Lab::with_repository();
    lab.cell("echo 1 >a && git add -A && git commit -m one && git gc -q && git stash list").ok();
    assert_eq!(lab.host("git log -1 --format='%s %an %ae'").ok(), "one Lab lab@example.org");
}

#[test]
fn the_cells_git_gets_harmless_settings_and_the_users_excludes() {
    let lab = Lab::with_repository();
    lab.write(
        "~/.gitconfig",
        "[user]\nname = \"A \\\"B\\\" C\"\nemail = home@example.org\n[commit]\ngpgsign = true\n\
         [http]\nextraHeader = hunter2\n[includeIf \"gitdir:~/project/\"]\npath = work\n\
         [includeIf \"gitdir:~/other/\"]\npath = other\n",
    );
    lab.write("~/work", "[user]\nemail = work@example.org\n");
    lab.write("~/other", "[user]\nemail = other@example.org\n");
    lab.write("~/.config/git/ignore", "*.swp");
    lab.write(".env", "A=1\n");
    let commit = "touch a.swp b && git add -A && git commit -qm x && git show --name-only --format='%an %ae'";
    assert_eq!(lab.cell(commit).ok(), "A \"B\" C work@example.org\n\nb");
    assert!(!lab.cell("git config --list").ok().contains("hunter2"));
}

#[test]
fn a_linked_worktree_commits_and_its_main_repository_is_protected() {
    let mut lab = Lab::with_repository();
    lab.host("git worktree add -q ~/linked").ok();
    lab.workspace = lab.path("~/linked");
    lab.cell("git commit --allow-empty -m two").ok();
    assert_eq!(lab.host("git log -1 --format=%s").ok(), "two");
    lab.cell("echo x >>.git").denied(READ_ONLY);
    for file in ["config", "hooks/pre-commit", "worktrees/linked/commondir"] {
        lab.cell(&format!("echo x >>../project/.git/{file}")).denied(READ_ONLY);
    }
    lab.cell("cat ../project/README").denied("No such file");
}

#[test]
fn submodules_commit_and_are_protected() {
    let mut lab = lab_with_submodule();
    lab.cell("git -C sub commit --allow-empty -m inner && git commit -am outer").ok();
    for file in ["sub/.git", ".git/modules/sub/config", ".git/modules/sub/hooks/pre-commit"] {
        lab.cell(&format!("echo x >>{file}")).denied(READ_ONLY);
    }
    lab.workspace = lab.path("sub");
    lab.cell("git commit --allow-empty -m alone").ok();
    assert_eq!(lab.host("git log -1 --format=%s").ok(), "alone");
}

#[test]
fn a_checkout_of_a_protected_file_gets_a_note_whose_command_finishes_it() {
    let lab = Lab::with_repository();
    lab.host("echo 1 >.envrc && git add -A && git commit -qm 1 && git switch -qc other").ok();
    lab.host("echo 2 >.envrc && git commit -qam 2 && git switch -q main").ok();
    let answer = Mcp::start(&lab).exec("git switch other");
    answer.notes(".envrc is protected by the rule `.envrc`").notes("`git diff -- .envrc`");
    assert_eq!(lab.read(".envrc"), "1\n");
    assert_eq!(lab.host("git restore -- .envrc && git status --porcelain && cat .envrc").ok(), "2");
}

#[test]
fn a_push_works_and_config_and_hooks_are_left_to_the_host() {
    let lab = Lab::with_repository();
    lab.host("git init -q --bare remote.git && git remote add origin remote.git").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git checkout -b x && git push").stdout();
    assert_eq!(lab.host("git -C remote.git branch").ok(), "  x");
    let added = mcp.exec("true && git remote add up ../up");
    assert_ne!(added.notes("run `git remote add up ../up` on the host")["exit_code"], 0);
    for folder in [".git", "remote.git"] {
        let installed = mcp.exec(&format!("cp README {folder}/hooks/pre-commit"));
        assert_ne!(installed.notes("the same command on the host")["exit_code"], 0);
    }
}

#[test]
fn init_clone_worktrees_and_submodules_work_and_lose_nothing() {
    let lab = Lab::with_repository();
    let work = "git worktree add -q tree && git -C tree commit -q --allow-empty -m t \
        && mkdir n && cd n && git init -q && git commit -q --allow-empty -m x \
        && git remote add origin https://example.org/n && git clone -q .. copy \
        && git -c protocol.file.allow=always submodule -q add \"$PWD/copy\" sub && git commit -qm sub";
    assert_eq!(lab.cell(work).stderr, "");
    assert_eq!(lab.hotcell(&["quarantine"]).ok(), "The quarantine is empty.");
    let log =
        "for r in tree n n/copy n/sub; do git -C $r log -1 --format=%s; done; git -C n remote";
    assert_eq!(lab.host(log).ok(), "t\nsub\nfirst\nfirst\norigin");
}

#[test]
fn a_clone_with_protected_files_completes_without_them() {
    let lab = Lab::with_repository();
    lab.host("mkdir -p .vscode/deep && for n in $(seq 60); do echo $n >.vscode/deep/$n; done").ok();
    lab.host("echo A= >.env.test && ln -s README .envrc && git add -A && git commit -qm settings")
        .ok();
    let cloned = lab.cell("git clone -q . copy && cat copy/.env.test");
    assert_eq!(cloned.says(TAKEN).ok(), "A=");
    assert!(lab.exists("copy/README") && !lab.exists("copy/.vscode") && !lab.exists("copy/.envrc"));
}
