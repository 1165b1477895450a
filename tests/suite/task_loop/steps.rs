//! What each step is told, what it can do, and what becomes of a task that fails.

use hotcell_tests::Screen;

use super::*;

#[test]
fn only_execute_and_verify_can_write_the_workspace() {
    let probe = "for file in README new ~/shared/file /tmp/own ~/own; do \
        echo x >>$file && echo -n \"${file##*/} \"; done >~/$HOTCELL_STEP.wrote";
    let lab = scripted(&format!("*) {probe};;&"), &task("a", &[]));
    lab.write("~/shared/file", "");
    lab.policy(&format!("{POLICY}[[mount]]\nhost = '~/shared'\nmode = 'rw'"));
    run(&lab, &[]).ok();
    assert_eq!(kept(&lab, "execute.wrote"), "README new file own own ");
    for step in ["plan", "review", "validate"] {
        assert_eq!(kept(&lab, &format!("{step}.wrote")), "own own ", "{step}");
    }
}

#[test]
fn the_reviewer_gets_the_patch_and_the_reviser_its_reason() {
    let cases =
        "execute:a:1) echo first >a.txt; seq 99999 >large;; review:a:1) fail 'mind the gap';;";
    let lab = scripted(cases, &task("a", &[]));
    assert_prints(&run(&lab, &[]), 0, &["a: review failed\n  | mind the gap"]);
    let review = kept(&lab, "review:a:1");
    assert!(review.contains("+first\n") && review.contains("added large\n"), "{review}");
    assert!(!review.contains("the way of"));
    let revision = kept(&lab, "execute:a:2");
    assert!(revision.contains("mind the gap") && revision.contains("the way of plan:a:1"));
    assert!(kept(&lab, "review:a:2").contains("+made by a\n"));
}

#[test]
fn exit_codes_alone_decide_what_is_verified() {
    let tasks = "[[task]]\nid = 'a'\nprompt = 'A'\nverify = ['echo FAILED', 'test ! -e ~/tasks.toml']\n\
        [[task]]\nid = 'b'\nprompt = 'B'\nverify = ['true', 'echo all passed; exit 3', 'touch ~/third']\n";
    let lab = scripted("", &(tasks.to_owned() + NO_SECOND_TRY));
    assert_prints(&run(&lab, &[]), 1, &["a: done", "exited with 3\n  | all passed", "b: failed"]);
    assert!(!in_home(&lab, "third").unwrap().exists());
}

#[test]
fn a_failed_task_is_rolled_back_and_kept_while_only_its_dependents_are_skipped() {
    let cases = "execute:b:*) rm README; mkdir sub; echo wrong >sub/new; git add sub; git commit -qm oops;;";
    let tasks = [
        task("a", &[]),
        task("b", &["a"]),
        task("d", &["c"]),
        task("c", &["b"]),
        task("e", &["a"]),
    ];
    let lab = scripted(cases, &(tasks.concat() + NO_SECOND_TRY));
    let outcome = run(&lab, &[]);
    let skips =
        ["c: skipped: it needs b, which failed", "d: skipped: it needs c, which was skipped"];
    assert_prints(&outcome, 1, &skips);
    assert_prints(&outcome, 1, &["2 of 5 tasks done", "stay. To drop them now: git reset -q "]);
    assert!(lab.exists("README") && lab.exists("e.txt") && !lab.exists("sub"));
    let command = outcome.stdout.split("The attempt at b is kept: hotcell ").nth(1).unwrap();
    let patch = lab.hotcell(&command.lines().next().unwrap().split(' ').collect::<Vec<_>>()).ok();
    assert!(
        patch.contains("+wrong") && patch.contains("-read me") && !patch.contains("a.txt"),
        "{patch}"
    );
    lab.hotcell(&["diff", "1", "--from", "2"]).refused("checkpoint 2 is later than 1");
}

#[test]
fn a_question_is_asked_twice_at_most() {
    let cases =
        r#"plan:a:1) echo '{"plan": 7}';; review:a:1) pass; exit 9;; validate:b:*) echo yes;;"#;
    let lab = scripted(cases, &(task("a", &[]) + &task("b", &[])));
    assert_prints(
        &run(&lab, &[]),
        1,
        &["a: done", "b: failed: validate got no usable reply in 2 tries"],
    );
    assert_eq!(
        calls(&lab),
        "plan:a plan:a execute:a review:a review:a validate:a plan:b execute:b review:b validate:b validate:b"
    );
    assert!(kept(&lab, "plan:a:2").contains("expected a string") && !lab.exists("b.txt"));
}

#[test]
fn what_a_step_leaves_running_ends_with_it() {
    let cases = "execute:*) flock ~/held setsid -f sleep 600 &>/dev/null; flock -n ~/held true || touch a.txt;;";
    let lab = scripted(cases, &task("a", &[]).replace("a.txt", "a.txt && flock -n ~/held true"));
    assert_prints(&run(&lab, &["--max-revisions=0", "--max-replans=0"]), 0, &["a: done"]);
}

#[test]
fn text_stays_text_on_its_way_in_and_out() {
    let cases = r#"review:a:1) seq 900000; fail '\u001b[2J\u009b\u202e\u0000'$(printf 'x%.0s' {1..9000});;
        execute:*) echo "$1" >~/first; touch a.txt $'\e[31m';;"#;
    let outcome_text = "$(touch pwned) '; {context} `touch pwned`";
    for form in [&[][..], &["--json"]] {
        let lab = scripted(cases, &task("a", &[]));
        let printed = run(&lab, &[form, &[outcome_text, "--", "--model=a b"]].concat()).ok();
        assert!(printed.contains("[2J") && printed.contains("[31m"), "{printed}");
        assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}', '\0']));
        let revision = kept(&lab, "execute:a:2");
        assert!(revision.contains(outcome_text) && revision.contains("bytes left out]"));
        assert!(kept(&lab, "first") == "--model=a b\n" && !lab.exists("pwned"));
    }
}

#[test]
fn a_terminal_has_a_live_board_and_control_c_gives_the_way_back() {
    let lab = scripted("execute:b:1) hang;;", &(task("a", &[]) + &task("b", &[])));
    let mut screen = Screen::open(&lab, &format!("exec $HOTCELL {}", LOOP.join(" ")));
    screen.await_text("  a  done     Make a\r\n  b  active   execute 0s");
    eventually("the agent hangs", || in_home(&lab, "hanging").is_some_and(|it| it.exists()));
    screen.await_text("\x1b[3A\x1b[J");
    screen.press("\x03");
    screen.await_text("run `hotcell resume ");
    let id = screen.await_text("`");
    assert!(screen.is_cooked());
    assert_eq!(screen.process.finish().status, 130);
    assert_prints(&lab.hotcell(&["resume", &id]), 0, &["2 of 2 tasks done"]);
}
