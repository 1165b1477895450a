//! `checkpoint`, `diff`, `undo` and `restore`, as a person and an agent use them.

use hotcell_tests::{Lab, Lasting, Mcp, Screen};
use serde_json::json;

use super::{assert_is, change, checkpoints, copy, paths, redo, tool, undo, why};

#[test]
fn undo_brings_back_all_that_rm_rf_took_byte_for_byte() {
    let lab = Lab::with_repository();
    lab.host(
        r"mkdir -p src/deep/er empty locked && echo one >src/a.rs && echo KEY=fake >src/.env.test &&
        printf '*.log\nvendor/\n' >.gitignore && echo tracked >kept.log && mkdir vendor &&
        echo patched >vendor/lib.c && git add -Af && git commit -qm second &&
        echo uncommitted >>src/a.rs && echo staged >b && git add b && echo more >>b &&
        head -c 5000000 /dev/urandom >src/deep/er/blob && : >nothing && ln -s src/a.rs link &&
        ln -s /nowhere dangling && install -m 751 README run.sh && echo s >$'caf\xe9 100%\n' &&
        echo ro >locked/file && chmod 400 locked/file && chmod 750 locked && chmod 2770 empty",
    )
    .ok();
    let (before, status) = (copy(&lab), lab.host("git status --porcelain -uall").ok());
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("rm -rf ./*; ls").stdout(), "");

    let told = lab.hotcell(&["undo", "--yes"]).ok();
    assert!(told.contains("exec `rm -rf ./*; ls` (job 1)"), "{told}");
    assert_is(&lab, &before, "after the undo");
    assert_eq!(lab.host("git status --porcelain -uall").ok(), status);
    assert_eq!(mcp.exec("cat link").stdout(), "one\nuncommitted");
}

#[test]
fn each_undo_goes_one_further_back_and_can_be_undone() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": "f", "content": "1"})).ok();
    mcp.call("edit_file", json!({"path": "f", "old": "1", "new": "2"})).ok();
    mcp.exec("printf 3 >f").stdout();
    mcp.exec("cat f; touch f").stdout();
    assert_eq!(checkpoints(&lab).len(), 4);

    assert_eq!(undo(&lab)["work"][0]["what"], "printf 3 >f");
    let second = undo(&lab);
    assert_eq!((&*lab.read("f"), &second["work"][0]["tool"]), ("1", &json!("edit_file")));
    redo(&lab, &second);
    assert_eq!(lab.read("f"), "2");
    undo(&lab);
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["f"]);
    assert!(!lab.exists("f"));
    lab.hotcell(&["undo", "--yes"]).refused("no change to undo");
    tool(&mut mcp, "undo", None).refused("no change to undo");
}

#[test]
fn a_persons_edits_stay_and_one_to_the_same_file_is_a_conflict() {
    let lab = Lab::new();
    for name in ["a", "b", "mine"] {
        lab.write(name, "old");
    }
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    lab.write("mine", "before the call");
    mcp.exec("printf agent | tee a b; mkdir new; touch new/file").stdout();
    lab.write("b", "person");
    lab.write("new/notes", "person");
    let before = copy(&lab);

    lab.hotcell(&["undo", "--yes"]).denied("conflict").says("\n  b\n");
    assert_eq!(tool(&mut mcp, "undo", None).refused("conflict")["conflicts"], json!(["b"]));
    assert_is(&lab, &before, "after a conflict");

    lab.hotcell(&["undo", "--yes", "--path", "a"]).says("outside of any call").ok();
    assert_eq!([lab.read("a"), lab.read("b")], ["old", "person"]);
    let forced = lab.hotcell(&["undo", "--yes", "--force", "--json"]).json();
    assert_eq!(why(&forced, "new"), Some("not_empty"));
    assert_eq!(
        ["b", "mine", "new/notes"].map(|it| lab.read(it)),
        ["old", "before the call", "person"]
    );
    assert!(!lab.exists("new/file"));
    lab.hotcell(&["undo", "--yes"]).refused("no change to undo");
    redo(&lab, &forced);
    assert_eq!(lab.read("b"), "person");
}

#[test]
fn restore_returns_the_tree_or_a_path_without_git() {
    let lab = Lab::new();
    lab.write("src/a", "a");
    lab.write("src/sub/b", "b");
    lab.write("file", "f");
    lab.hotcell(&["undo", "--yes"]).refused("no checkpoints");
    assert_eq!(lab.hotcell(&["checkpoint", "--label", "good"]).ok(), "1");
    let good = copy(&lab);
    lab.cell("rm -r src file; echo now >src; mkdir -p file/in; touch file/in/x").ok();
    let bad = copy(&lab);

    lab.hotcell(&["restore", "--yes", "good", "--path", "src/sub/b"]).ok();
    assert!(lab.read("src/sub/b") == "b" && !lab.exists("src/a") && lab.exists("file/in/x"));
    undo(&lab);
    assert_is(&lab, &bad, "after the restore was undone");
    lab.hotcell(&["restore", "--yes", "1"]).ok();
    assert_is(&lab, &good, "after the restore");

    let in_folder =
        format!("cd src && {:?} restore --yes 2 --path ../file", hotcell_tests::hotcell_binary());
    lab.host(&in_folder).ok();
    assert!(lab.exists("file/in/x") && lab.exists("src/a"));
    lab.hotcell(&["restore", "--yes", "1", "--path", "../x"]).refused("outside the workspace");
    lab.hotcell(&["restore", "--yes", "1", "--path", "typo"]).refused("neither end");
    lab.hotcell(&["restore", "--yes", "99"]).refused("no checkpoint 99");
    lab.hotcell(&["undo", "--yes", "good"]).refused("restore 1");
    for label in ["7", "", &"x".repeat(201)] {
        lab.hotcell(&["checkpoint", "--label", label]).refused("1 to 200 characters");
    }
}

#[test]
fn after_a_checkpoint_by_hand_undo_takes_back_whatever_changed() {
    let lab = Lab::new();
    change(&lab, "echo 1 >f");
    lab.hotcell(&["checkpoint"]).ok();
    lab.cell("echo 2 >f").ok();
    assert!(lab.hotcell(&["diff"]).ok().ends_with("-1\n+2"));
    undo(&lab);
    assert_eq!(lab.read("f"), "1\n");
    undo(&lab);
    assert!(!lab.exists("f"));
}

#[test]
fn undo_names_the_work_and_asks() {
    let lab = Lab::new();
    change(&lab, "echo 1 >f # \x1b[2J");
    lab.hotcell(&["undo"]).refused("--yes").says("delete f");
    let mut screen =
        Screen::open(&lab, "$HOTCELL undo; echo \"status $?\"; $HOTCELL undo; echo over");
    let asked = screen.await_text("[y/N]");
    assert!(asked.contains(r"echo 1 >f # \u{1b}[2J") && !asked.contains('\x1b'), "{asked}");
    screen.press("n\n");
    screen.await_text("status 1");
    screen.await_text("[y/N]");
    assert!(lab.exists("f"));
    screen.press("y\n");
    screen.await_text("over");
    assert!(!lab.exists("f"));
}

#[test]
fn diff_is_a_patch_that_git_applies_and_is_safe_on_a_terminal() {
    let lab = Lab::with_repository();
    lab.write("gone", "a\r\nb");
    lab.write("tool", "x\n");
    change(
        &lab,
        r"rm gone; chmod +x tool; printf 'two\033[2J\n' >>README; mkdir d; echo n >d/$'\xff'; ln -s tool l",
    );
    let (after, patch) = (copy(&lab), lab.hotcell(&["diff"]).ok());
    assert!(
        patch.contains(" read me\n+two\x1b[2J\n") && patch.contains("new mode 100755"),
        "{patch}"
    );
    let stat = lab.hotcell(&["diff", "--stat"]).ok();
    assert!(
        stat.contains(" gone   | 2 --\n") && stat.contains("6 paths changed, 3 lines added"),
        "{stat}"
    );
    let one = lab.hotcell(&["diff", "2", "--json", "--path", "README"]).json();
    assert_eq!((paths(&one["changed"]), &one["changed"][0]["added"]), (vec!["README"], &json!(1)));

    let mut screen =
        Screen::open(&lab, "$HOTCELL diff; echo plain; NO_COLOR=1 $HOTCELL diff; echo over");
    assert!(screen.await_text("plain").contains("\x1b[32m+two\\u{1b}[2J\x1b[0m"));
    let plain = screen.await_text("over");
    assert!(plain.contains("+two") && !plain.contains('\x1b'), "{plain}");

    undo(&lab);
    assert_eq!(lab.hotcell(&["diff", "1", "--since"]).ok(), "");
    lab.write("~/patch", patch + "\n");
    lab.host("git apply ~/patch").ok();
    assert_is(&lab, &after, "after the patch was applied");
}

#[test]
fn restore_prints_the_command_that_returns_gits_head() {
    let lab = Lab::with_repository();
    let state = || lab.host("git status --porcelain -b && git rev-parse HEAD").ok();
    lab.host("git pack-refs --all").ok();
    change(&lab, "echo 1 >a");
    assert!(lab.hotcell(&["restore", "--yes", "--json", "1"]).json()["git_command"].is_null());
    for (start, moves) in [
        ("true", "git add -A && git commit -qm x"),
        ("git switch -qc 'it'\\''s;$(x)'", "git switch -qc side && git add -A && git commit -qm x"),
        ("git switch -q --detach", "git switch -q main"),
    ] {
        lab.host(start).ok();
        let (before, id) = (state(), lab.hotcell(&["checkpoint"]).ok());
        change(&lab, &format!("echo 1 >a && {moves}"));
        let told = lab.hotcell(&["restore", "--yes", &id]).ok();
        assert_ne!(state(), before);
        lab.host(told.split_once("To return it: ").unwrap().1).ok();
        assert_eq!(state(), before);
    }
}

#[test]
fn the_return_of_gits_head_keeps_what_is_staged() {
    for is_undo in [true, false] {
        // The first call makes the repository's first commit.
        let lab = Lab::new();
        lab.host("git init -q").ok();
        for _ in 0..2 {
            let id = lab.hotcell(&["checkpoint"]).ok();
            change(&lab, "echo 1 >a && git add a && git commit -qm x a");
            lab.host("echo only staged >mine && git add mine && echo later >mine").ok();
            if is_undo {
                undo(&lab);
            } else {
                let told = lab.hotcell(&["restore", "--yes", &id, "--path", "a"]).ok();
                lab.host(told.split_once("To return it: ").unwrap().1).ok();
            }
            assert_eq!(lab.host("git ls-files; git show :mine").ok(), "mine\nonly staged");
            lab.host("git rm -qf mine && git commit -q --allow-empty -m next").ok();
        }
    }
}

#[test]
fn the_tool_creates_lists_shows_and_restores() {
    let lab = Lab::new();
    lab.write("f", "one\n");
    let mut mcp = Mcp::with_options(&lab, &["--max-output", "1KiB"]);
    let made = mcp.call("checkpoint", json!({"action": "create", "label": "start"}));
    mcp.exec("echo two >f; seq 1000 >long").stdout();
    let listed = tool(&mut mcp, "list", None);
    assert!(
        listed.ok().text.contains("[start]")
            && listed.text.contains("2 paths changed, exec `echo two")
    );
    let shown = tool(&mut mcp, "diff", None);
    assert_eq!(paths(&shown.notes("cut to fit")["changed"]), ["f", "long"]);
    assert!(shown.text.contains("-one\n+two\n") && shown.string("patch").len() <= 1024);
    let narrowed = mcp.call("checkpoint", json!({"action": "diff", "path": "f"}));
    assert_eq!(narrowed["truncated"], false);

    tool(&mut mcp, "restore", None).refused("`id` is missing");
    tool(&mut mcp, "restore", Some("nope")).refused("no checkpoint nope");
    let restored = tool(&mut mcp, "restore", Some(made.string("id")));
    assert_eq!(
        (paths(&restored.ok()["changed"]), &restored["not_restored"]),
        (vec!["f", "long"], &json!([]))
    );
    assert_eq!(mcp.exec("ls; cat f").stdout(), "f\none");
    tool(&mut mcp, "undo", Some(restored.string("id"))).ok();
    assert_eq!(mcp.exec("cat f").stdout(), "two");
}

#[test]
fn checkpoints_are_taken_where_the_policy_and_the_flag_say() {
    let lab = Lab::new();
    lab.write("plain", "");
    lab.cell("cat plain").ok();
    lab.hotcell(&["call", "read_file", r#"{"path": "plain"}"#]).ok();
    lab.policy("[checkpoint]\nauto = false");
    lab.cell("touch run").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("touch off").stdout();
    assert_eq!(checkpoints(&lab).len(), 0);
    change(&lab, "touch flag");
    assert_eq!(paths(&undo(&lab)["changed"]), ["flag"]);
    tool(&mut mcp, "create", None).ok();
    mcp.exec("rm off").stdout();
    assert_eq!(paths(&tool(&mut mcp, "undo", None).ok()["changed"]), ["off"]);
    mcp.finish();

    lab.policy("");
    lab.hotcell(&["call", "exec", r#"{"command": "touch call"}"#]).ok();
    let lab = Lasting::up(lab);
    lab.exec("touch lasting").ok();
    assert_eq!(paths(&undo(&lab)["changed"]), ["lasting"]);
    assert_eq!(paths(&undo(&lab)["changed"]), ["call"]);
}

#[test]
fn what_was_written_into_a_file_with_several_names_is_undone_under_all() {
    let lab = Lab::new();
    lab.host("echo old >a && ln a b && ln a c").ok();
    for line in [
        "echo broken >a",
        "echo 1 >>b; echo 2 >>a",
        "echo 1 >>a; echo 2 >>b",
        "echo 1 >a; chmod 444 a",
    ] {
        lab.cell(line).ok();
        undo(&lab);
        assert_eq!(lab.host("cat a b c; stat -c '%h %a' c").ok(), "old\nold\nold\n3 644", "{line}");
    }
}
