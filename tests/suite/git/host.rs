//! Nothing done in a cell makes the host's git run a program.

use super::*;

/// A shell word for a program that leaves `ran` in the home folder.
const TRIPWIRE: &str = "'touch ~/ran; false'";

#[track_caller]
fn assert_host_runs_nothing(lab: &Lab) {
    lab.host("git status");
    assert!(!lab.exists("~/ran"));
}

#[test]
fn a_gitfile_does_not_bring_a_repository_that_does_not_name_it() {
    let mut lab = Lab::with_repository();
    lab.host("git worktree add -q ~/linked").ok();
    lab.workspace = lab.path("~/download");
    for target in ["../project/.git", "../project/.git/worktrees/linked"] {
        lab.write(".git", format!("gitdir: {target}\n"));
        lab.host("git log").ok();
        lab.cell("cat ../project/.git/HEAD")
            .denied("No such file")
            .says("does not name the workspace");
    }
}

#[test]
fn a_made_repository_gets_no_hooks_or_settings_that_run_programs() {
    let lab = Lab::with_repository();
    let make = format!(
        "git init -q n && git -C n commit -q --allow-empty -m x && git add n 2>/dev/null \
         && cp README n/.git/hooks/post-index-change && cd n && git config user.name Kept \
         && git config remote.o.url 'ext::sh' && git config core.fsmonitor {TRIPWIRE}"
    );
    lab.cell(&make).says("core.fsmonitor").says("remote.o.url").says(PROPOSED).ok();
    assert_host_runs_nothing(&lab);
    assert!(!lab.exists("n/.git/hooks/post-index-change"));
    assert_eq!(lab.host("git -C n config user.name").ok(), "Kept");

    lab.host(&format!("git -C n config core.fsmonitor {TRIPWIRE} && git status")).ok();
    assert!(lab.exists("~/ran"), "the tripwire works");
}

#[test]
fn a_made_repository_is_found_wherever_the_hosts_git_would_find_it() {
    let repository =
        |at: &str| format!("git init -q {at} && git -C {at} commit -q --allow-empty -m x");
    let arm = |file: &str| format!("git config -f {file} core.fsmonitor {TRIPWIRE}");
    let skipped = repository("node_modules/n");
    let armed = arm("node_modules/n/.git/config");
    let ways = [
        format!("{skipped} && git add node_modules/n && {armed}"),
        format!("{skipped} && git update-index --split-index && git add node_modules/n && {armed}"),
        format!(
            "{skipped} && {armed} && mkdir s && echo 'gitdir: ../node_modules/n/.git' >s/.git; git add s"
        ),
        format!(
            "{skipped} && {armed} && mkdir s && ln -s ../node_modules/n/.git s/.git; git add s"
        ),
        format!("{skipped} && {armed} && echo ../node_modules/n/.git >.git/commondir"),
        format!(
            "{} && git add n && mkdir target && ln n/.git/config target/c && {} && cat target/new >>target/c",
            repository("n"),
            arm("target/new")
        ),
        format!(
            "cp -r .git/objects .git/refs .git/HEAD . && git config -f config core.repositoryformatversion 0 && git config -f config core.worktree \"$PWD\" && {} && echo >.git/HEAD",
            arm("config")
        ),
    ];
    for way in ways {
        let control = Lab::with_repository();
        control.host(&format!("{way}; rm -f ~/ran; git status"));
        assert!(control.exists("~/ran"), "without a cell this does run: {way}");
        let lab = Lab::with_repository();
        let outcome = lab.cell(&way);
        let is_stopped = [PROPOSED, "only the host can make it", "failed to create hard link"]
            .map(|it| outcome.stderr.contains(it));
        assert!(is_stopped.contains(&true), "{way}: {outcome:#?}");
        assert_host_runs_nothing(&lab);
    }
}

#[test]
fn a_gitlink_into_a_skipped_folder_is_protected_by_later_cells() {
    let lab = Lab::with_repository();
    lab.cell(
        "git init -q target/n && git -C target/n commit -q --allow-empty -m x && git add target/n",
    )
    .ok();
    let arm = format!("git -C target/n config core.fsmonitor {TRIPWIRE}");
    lab.cell_proposes(&arm, "target/n/.git/config").ok();
    assert_host_runs_nothing(&lab);
}

#[test]
fn a_gitlink_in_a_shared_index_that_changes_alone_runs_nothing() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let prepare = format!(
        "git init -q target/n && git -C target/n commit -q --allow-empty -m x \
         && git -C target/n config core.fsmonitor {TRIPWIRE} && cp .git/index target/i \
         && GIT_INDEX_FILE=target/i git add target/n && git update-index --split-index"
    );
    mcp.exec(&prepare).notes("core.fsmonitor").stdout();
    let swap = "s=$(echo .git/sharedindex.*) && (head -c -20 target/i; tail -c 20 $s) >target/j \
                && cat target/j >$s";
    mcp.exec(swap).stdout();
    assert!(lab.host("git ls-files").ok().contains("target/n"));
    assert_host_runs_nothing(&lab);
}

#[test]
fn hooks_paths_and_included_files_are_protected() {
    let lab = Lab::with_repository();
    lab.write(".husky/pre-commit", "true\n");
    lab.write("shared.conf", "[core]\nhooksPath = .husky/_\n");
    lab.host(
        "git config include.path ../shared.conf && git config --add include.path ../local.conf",
    )
    .ok();
    lab.host("git config --global core.hooksPath tools/hooks").ok();
    for file in ["shared.conf", ".husky/pre-commit"] {
        lab.cell_proposes(&format!("echo '# more' >>{file}"), file).ok();
    }
    let work = "git worktree add -q tree && mkdir -p tools/hooks tree/.husky \
        && touch tools/kept tree/.husky/pre-push";
    lab.cell_proposes(work, "tree/.husky/pre-push").ok();
    assert!(lab.exists("tools/kept"));
    let setting = r"printf '[core]\npager = harm\n'";
    for file in ["local.conf", "tools/hooks/pre-commit"] {
        lab.cell_proposes(&format!("{setting} >{file}"), file).ok();
    }
    lab.cell(&format!("{setting} >.git/config.worktree")).says(PROPOSED).ok();
    assert!(!lab.host("cat .git/config.worktree").stdout.contains("harm"));
}

#[test]
fn every_spelling_of_a_path_is_followed() {
    let spellings =
        [":(optional).githooks", ":(optional)~/project/.githooks", "%(prefix)/$PWD/.githooks"];
    for spelling in spellings {
        let lab = Lab::with_repository();
        lab.write(".githooks/pre-commit", "true\n");
        lab.host(&format!("git config core.hooksPath \"{spelling}\"")).ok();
        lab.cell_proposes("echo x >>.githooks/pre-commit", ".githooks/pre-commit")
            .says("git's hooks")
            .ok();
    }

    let lab = Lab::with_repository();
    lab.write("shared.conf", "[core]\nhooksPath = checks\n");
    lab.write("~/ignored", "*.log\n");
    lab.host(
        "git config include.path \"%(prefix)/../../../../..$PWD/shared.conf\" && git config core.hooksPath",
    )
    .ok();
    lab.host("git config --global core.excludesFile ':(optional)~/ignored'").ok();
    lab.cell_proposes("echo x >>shared.conf", "shared.conf").ok();
    let work = "git check-ignore a.log && mkdir checks && touch checks/pre-push";
    lab.cell_proposes(work, "checks/pre-push").ok();
}

#[test]
fn hooks_at_the_top_of_a_work_tree_are_protected_by_their_names() {
    let lab = Lab::with_repository();
    lab.host("git init -q sub").ok();
    for top in [".", "sub"] {
        lab.write(format!("{top}/pre-push"), "true\n");
        lab.host(&format!("git -C {top} config core.hooksPath .")).ok();
        lab.cell_proposes(&format!("echo x >>{top}/pre-push"), &format!("{top}/pre-push")).ok();
        let work = "touch kept && git add kept && git commit -qm kept && touch pre-commit";
        lab.cell_proposes(&format!("cd {top} && {work}"), &format!("{top}/pre-commit")).ok();
    }
}

#[test]
fn a_hooks_path_is_protected_through_a_symlink_that_was_there_before_its_work_tree() {
    let lab = Lab::with_repository();
    lab.host("git config core.hooksPath tools/hooks").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("mkdir s && ln -s other s/tools && echo 'gitdir: ../.git' >s/.git").stdout();
    let plant = "mkdir -p s/other/hooks && touch s/other/kept && echo x >s/other/hooks/pre-commit";
    mcp.exec(plant).notes(PROPOSED);
    mcp.finish().ok();
    assert_eq!(lab.host("find s/other -type f").ok(), "s/other/kept");
}

#[test]
fn a_hooks_path_stays_protected_after_a_repository_was_made_in_its_place() {
    let lab = Lab::with_repository();
    lab.host("git config core.hooksPath tools/hooks").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git init -q --bare --template= tools").stdout();
    mcp.exec("rm -r tools").stdout();
    mcp.exec("mkdir -p tools/hooks && touch tools/kept tools/hooks/pre-commit").notes(PROPOSED);
    mcp.finish().ok();
    assert_eq!(lab.host("find tools -type f").ok(), "tools/kept");
}

#[test]
fn no_tree_borrows_the_configuration_to_get_hooks_of_its_own() {
    let lab = Lab::with_repository();
    lab.host("git config core.hooksPath checks").ok();
    lab.cell("mkdir -p s/.git s/checks && cp .git/HEAD s/.git").ok();
    lab.cell("echo ../../.git >s/.git/commondir").denied("only the host can make it");
    assert!(!lab.exists("s/.git/commondir"));
    let hook_first =
        "mkdir -p t/checks && echo x >t/checks/pre-commit && echo 'gitdir: ../.git' >t/.git";
    lab.cell_proposes(hook_first, "t/.git").ok();
}

#[test]
fn a_symlink_in_place_of_an_included_file_is_proposed() {
    let lab = Lab::with_repository();
    lab.host("git config include.path ../local.conf").ok();
    lab.cell_proposes("ln -s README local.conf", "local.conf").ok();
}

#[test]
fn the_repository_of_a_writable_mount_is_protected() {
    let lab = Lab::new();
    lab.host("git init -q ~/other").ok();
    lab.policy("[[mount]]\nhost = \"~/other\"\nguest = \"/other\"\nmode = \"rw\"\n");
    lab.cell("git -C /other commit --allow-empty -m x").ok();
    lab.cell_proposes("git -C /other config core.pager harm", "~/other/.git/config").ok();
    lab.cell("echo x >/other/.git/commondir").denied("only the host can make it");
    assert!(!lab.exists("~/other/.git/commondir"));
}

#[test]
fn damaged_git_files_neither_hang_nor_stop_a_cell() {
    let lab = Lab::with_repository();
    lab.write(".env", "A=1\n");
    lab.host("mkdir -p a/.git b && mkfifo a/.git/config a/.git/index b/.git && truncate -s 40 .git/index").ok();
    lab.cell("cat README >&2 && cat .env").withheld();
    lab.cell("mkdir -p c/.git && mkfifo c/.git/config").denied("Operation not permitted");
    lab.cell("truncate -s 1T c/.git/index c/.git/config")
        .says("Only this cell has its version")
        .ok();
    assert!(!lab.exists("c/.git/config"));
    lab.cell("cat README >&2 && cat .env").withheld();
}
