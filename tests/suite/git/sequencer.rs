//! The host continues what work left unfinished, and runs nothing of work's.

use hotcell_tests::eventually;

use super::*;

const PAUSE: &str = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi";
const TODO: &str = "$(git rev-parse --git-path rebase-merge/git-rebase-todo)";
const TWO_COMMITS: &str = "for n in 1 2; do echo $n >f$n; git add f$n; git commit -qm $n; done";
const CONFINED: &str = "run only in a cell";

fn with_history() -> Lab {
    let lab = Lab::with_repository();
    lab.host(TWO_COMMITS).ok();
    lab
}

/// Returns what the commands wrote to `ran`.
#[track_caller]
fn host_finishes(lab: &Lab, tree: &str) -> String {
    let finish = "git rebase --continue && git symbolic-ref -q HEAD >/dev/null && test -e f2";
    lab.host(&format!("cd {tree} && touch ran && {finish} >/dev/null")).ok();
    lab.read(format!("{tree}/ran"))
}

#[test]
fn a_paused_rebase_runs_its_commands_in_a_cell_and_not_on_the_host() {
    let engines = [Lab::on_engine("docker"), Lab::on_far_engine("docker")];
    for lab in engines.into_iter().flatten().chain([Lab::with_repository()]) {
        lab.host(TWO_COMMITS).ok();
        let pause = format!("{PAUSE} --exec 'echo cell >>ran' HEAD~2");
        lab.cell(&pause).says(CONFINED).says("`echo cell >>ran`").ok();
        assert_eq!(host_finishes(&lab, "."), "");

        lab.cell(&pause).ok();
        lab.cell("git rebase --continue").ok();
        assert_eq!(lab.read("ran"), "cell\ncell\n");
    }
}

#[test]
fn the_persons_commands_run_and_works_do_not_however_they_are_spelled() {
    let add = format!(
        r"printf 'x echo a >>ran\n \texec\t echo b >>ran\r\nexec false || echo c >>ran\nx echo d >>ran' >>{TODO}"
    );
    let pause = format!("{PAUSE} --exec 'echo mine >>ran' HEAD~2");
    let control = with_history();
    control.host(&format!("{pause} && {add}")).ok();
    assert_eq!(host_finishes(&control, "."), "mine\nmine\na\nb\nc\nd\n");

    let lab = with_history();
    lab.host(&pause).ok();
    lab.cell(&add).says(CONFINED).ok();
    assert_eq!(host_finishes(&lab, "."), "mine\nmine\n");

    // The person pauses between two calls, and work writes through another name.
    let mut mcp = Mcp::start(&lab);
    mcp.exec("rm ran").stdout();
    lab.host(&pause).ok();
    let linked = mcp.exec(&format!("mkdir target && ln {TODO} target/todo"));
    assert!(linked.string("stderr").contains("failed to create hard link"), "{linked:#?}");
    mcp.exec(&format!("ln -s ../{TODO} target/todo")).stdout();
    mcp.exec("echo 'x echo cell >>ran' >>target/todo").notes(CONFINED);
    assert_eq!(host_finishes(&lab, "."), "mine\nmine\n");
}

#[test]
fn a_rebase_is_confined_in_every_kind_of_repository() {
    let lab = with_history();
    lab.host(
        "git worktree add -q linked && git -c protocol.file.allow=always submodule add -q ./ sub",
    )
    .ok();
    lab.cell("git clone -q . made && git -C made worktree add -q ../made-linked").ok();
    for tree in ["linked", "sub", "made", "made-linked", "new"] {
        let pause = format!("{PAUSE} --exec 'echo cell >>ran' HEAD~2");
        let line = format!("[ -d {tree} ] || git clone -q . {tree}; cd {tree} && {pause}");
        lab.cell(&line).says(CONFINED).ok();
        assert_eq!(host_finishes(&lab, tree), "", "{tree}");
    }
}

#[test]
fn a_rebase_is_confined_while_the_job_that_paused_it_runs() {
    let lab = with_history();
    let mut mcp = Mcp::start(&lab);
    mcp.background(&format!("{PAUSE} --exec 'echo cell >>ran' HEAD~2; touch paused; sleep 600"));
    eventually("the list is confined", || {
        lab.exists("paused") && lab.read(".git/rebase-merge/git-rebase-todo").contains("hotcell")
    });
    assert_eq!(host_finishes(&lab, "."), "");
}

#[test]
fn a_rebase_that_lasts_long_runs_every_command_once() {
    let lab = with_history();
    // The first command lasts until the host has a list that differs from the cell's.
    let wait = "until [ -e go ]; do sleep .05; done";
    let rebase = format!("git rebase -q --exec '{wait}; git log -1 --format=%s >>ran' HEAD~2");
    let run = lab.start(&["run", "--", "bash", "-c", &rebase]);
    eventually("the list is confined", || {
        lab.host("grep -q hotcell .git/rebase-merge/git-rebase-todo").status == 0
    });
    lab.write("go", "");
    let outcome = run.finish();
    outcome.ok();
    assert!(!outcome.stderr.contains(CONFINED), "{}", outcome.stderr);
    assert_eq!(lab.read("ran"), "1\n2\n");
}

#[test]
fn a_rebase_that_the_person_starts_while_work_runs_keeps_its_commands() {
    let lab = with_history();
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    let command = "echo mine >>ran; until [ -e go ]; do sleep .05; done";
    std::thread::scope(|scope| {
        let rebase =
            scope.spawn(|| lab.host(&format!("git rebase --exec '{command}' HEAD~2")).ok());
        eventually("the first command runs", || lab.exists("ran"));
        mcp.exec(&format!("echo 'x echo cell >>ran' >>{TODO}")).notes(CONFINED);
        lab.write("go", "");
        rebase.join().unwrap();
    });
    assert_eq!(lab.read("ran"), "mine\nmine\n");
}

#[test]
fn saved_options_neither_run_a_program_nor_write_a_file() {
    let prepare = "git switch -qc side HEAD~2 && echo other >f1 && git add f1 && git commit -qm side \
        && mkdir git-merge-x && printf '#!/bin/sh\\ntouch ran; exit 2' >git-merge-x/y && chmod +x git-merge-x/y";
    let resolve = "git add f1 && GIT_EDITOR=true git";
    let ways = [
        ("git switch -q - && git rebase side; echo x/y >.git/rebase-merge/strategy", "rebase"),
        (
            "git cherry-pick ..@{-1}; git config -f .git/sequencer/opts options.strategy x/y",
            "cherry-pick",
        ),
        (
            "git switch -q - && git rebase side; cd .git/rebase-merge; rm done; ln -s ../../ran done; cd ../..",
            "rebase",
        ),
        (
            "git switch -q - && git rebase side; rm .git/COMMIT_EDITMSG; ln -s ../ran .git/COMMIT_EDITMSG",
            "rebase",
        ),
        (
            "git format-patch --stdout ..@{-1} | git am; echo \"'--build-fake-ancestor=ran'\" >.git/rebase-apply/apply-opt",
            "am",
        ),
    ];
    for (way, operation) in ways {
        let way = format!("{prepare} && {way}; echo resolved >f1");
        let finish = format!("{resolve} {operation} --continue");
        let control = with_history();
        control.host(&format!("{way}; {finish}"));
        assert!(control.exists("ran"), "without a cell this does run: {way}");

        let lab = with_history();
        let said = if way.contains("ln -s") { NO_SYMLINK } else { "continues without it" };
        lab.cell(&way).says(said).ok();
        lab.host(&finish).ok();
        assert!(lab.exists("f2") && !lab.exists("ran"), "{way}");
    }
}

#[test]
fn gits_own_strategies_and_the_persons_stay() {
    let lab = with_history();
    let saved = "cd .git/rebase-merge && touch strategy && cat strategy strategy_opts";
    lab.cell(&format!("{PAUSE} -s recursive -X theirs -X find-renames=50 HEAD~2")).ok();
    assert!(lab.host(saved).ok().contains("find-renames=50"));
    lab.host(&format!("git rebase --abort && {PAUSE} -s mine -X special HEAD~2")).ok();
    assert_eq!(lab.cell(saved).ok(), lab.host(saved).ok());
    lab.assert_waiting(&[]);
}
