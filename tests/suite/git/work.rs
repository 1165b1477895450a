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
        "[user]\nname = \"A \\\"B\\\" C\"\nemail = home@example.org\n\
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
    lab.cell_proposes("echo x >>.git", ".git").ok();
    for file in ["config", "hooks/pre-commit", "worktrees/linked/commondir"] {
        let path = format!("~/project/.git/{file}");
        lab.cell_proposes(&format!("echo x >>../project/.git/{file}"), &path).ok();
    }
    lab.cell("cat ../project/README").denied("No such file");
}

#[test]
fn submodules_commit_and_are_protected() {
    let mut lab = lab_with_submodule();
    lab.cell("git -C sub commit --allow-empty -m inner && git commit -am outer").ok();
    for file in ["sub/.git", ".git/modules/sub/config", ".git/modules/sub/hooks/pre-commit"] {
        lab.cell_proposes(&format!("echo x >>{file}"), file).ok();
    }
    lab.workspace = lab.path("sub");
    lab.cell("git commit --allow-empty -m alone").ok();
    assert_eq!(lab.host("git log -1 --format=%s").ok(), "alone");
}

#[test]
fn a_push_works_and_hooks_are_left_to_the_host() {
    let lab = Lab::with_repository();
    lab.host("git init -q --bare remote.git && git remote add origin remote.git").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git checkout -b x && git push").stdout();
    assert_eq!(lab.host("git -C remote.git branch").ok(), "  x");
    mcp.finish().ok();
    for folder in [".git", "remote.git"] {
        let hook = format!("{folder}/hooks/pre-commit");
        lab.cell_proposes(&format!("cp README {hook}"), &hook).ok();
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
    lab.assert_waiting(&[]);
    let log =
        "for r in tree n n/copy n/sub; do git -C $r log -1 --format=%s; done; git -C n remote";
    assert_eq!(lab.host(log).ok(), "t\nsub\nfirst\nfirst\norigin");
}

#[test]
fn a_clone_of_the_workspace_has_the_persons_protected_files() {
    let lab = Lab::with_repository();
    lab.host("mkdir -p .vscode/deep && for n in $(seq 60); do echo $n >.vscode/deep/$n; done").ok();
    lab.host("echo A= >.env.test && ln -s README .envrc && git add -A && git commit -qm settings")
        .ok();
    let cloned = lab.cell("git clone -q . copy && cat copy/.env.test");
    assert_eq!(cloned.ok(), "A=");
    assert_eq!(lab.host("git -C copy status --porcelain && cat copy/.vscode/deep/60").ok(), "60");
    lab.assert_waiting(&[]);
    // The link makes the host obey what it leads to.
    lab.cell_proposes("echo x >>copy/README", "copy/README").ok();
}
