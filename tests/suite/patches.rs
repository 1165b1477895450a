//! `apply_patch`.

use hotcell_tests::{Answer, Dice, Lab, Mcp};
use serde_json::json;

#[track_caller]
pub fn apply(mcp: &mut Mcp, patch: &str) -> Answer {
    mcp.call("apply_patch", json!({"patch": patch}))
}

#[track_caller]
pub fn envelope(mcp: &mut Mcp, sections: &str) -> Answer {
    apply(mcp, &format!("*** Begin Patch\n{sections}*** End Patch"))
}

/// Every name beneath the workspace, with its kind, mode, links and content.
fn snapshot(lab: &Lab) -> String {
    lab.host("(find . -printf '%p %y %m %l\n'; find . -type f -printf '%p %i\n' -exec md5sum {} +) | sort").ok()
}

#[test]
fn a_patch_of_one_letter_changes_one_byte() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    for patch in [
        "*** Begin Patch\n*** Update File: f\n@@\n a\n-b\n+B\n c\n*** End Patch\n",
        "*** Begin Patch\r\n*** Update File: f\r\n-b\r\n+B\r\n*** End Patch\r\n",
        "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n",
    ] {
        lab.write("f", "\u{feff}a\r\nb\r\nc");
        let answer = apply(&mut mcp, patch);
        assert_eq!(
            answer.fields,
            json!({"changed": [{"path": lab.path("f"), "change": "updated"}]})
        );
        assert_eq!(lab.read("f"), "\u{feff}a\r\nB\r\nc");
    }
}

#[test]
fn a_patch_that_does_not_fit_changes_nothing_and_says_where() {
    let lab = Lab::new();
    lab.write("a", "a\n");
    lab.write("b", "one\ntwo\nthree\nsame\nsame\n");
    lab.write("d/kept", "");
    let before = snapshot(&lab);
    let mut mcp = Mcp::start(&lab);
    for (rest, words) in [
        ("*** Update File: b\n-one\n+1\n@@\n-threes\n+3\n", "b: hunk 2 of 2 does not match"),
        ("*** Update File: b\n-threes\n+3\n", "3: three"),
        ("*** Update File: b\n-same\n+x\n", "more than one place"),
        ("*** Update File: b\n@@ absent\n-one\n", "`@@ absent`"),
        ("*** Update File: b\n-one\n-two\n@@\n-two\n", "the same lines"),
        ("*** Add File: b\n+new\n", "exists already"),
        ("*** Add File: d\n+new\n", "a folder"),
        ("*** Delete File: d\n", "a folder"),
        ("*** Update File: b\n*** Move to: d/kept\n", "exists already"),
        ("*** Delete File: absent\n", "no such file"),
        ("*** Update File: b\n-one\ntwo\n", "line 5 must start"),
        ("*** Update File: b\n", "no change"),
        ("*** Rename File: b\n", "line 3 should be"),
    ] {
        envelope(&mut mcp, &format!("*** Delete File: a\n{rest}")).refused(words);
    }
    for (patch, words) in [
        ("*** Begin Patch\n*** Add File: c\n+half", "cut short"),
        ("please change b", "names no file"),
        ("--- a/b\n+++ b/b\n@@ -1,2 +1,2 @@\n-one\ntwo\n+more\n", "line 6 is in no hunk"),
        ("--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n", "more lines"),
        ("diff --git a/b b/b\nindex 1..2 100644\nGIT binary patch\nliteral 0\n", "binary"),
        ("diff --git a/b b/b\nindex 1..2 160000\n", "submodule"),
    ] {
        apply(&mut mcp, patch).refused(words);
    }
    assert_eq!(snapshot(&lab), before);
}

#[test]
fn a_write_that_fails_takes_the_earlier_ones_back() {
    let lab = Lab::new();
    for name in ["deleted", "updated", "moved", "linked"] {
        lab.write(name, "old\n");
    }
    lab.host("ln linked twin; mkdir -m 555 closed").ok();
    let before = snapshot(&lab);
    let mut mcp = Mcp::start(&lab);
    let sound = "*** Delete File: deleted\n*** Update File: updated\n-old\n+new\n\
        *** Update File: moved\n*** Move to: x/y/z\n-old\n+new\n\
        *** Update File: linked\n-old\n+longer\n*** Add File: p/q\n+new\n";
    envelope(&mut mcp, &format!("{sound}*** Add File: closed/new\n+x\n"))
        .refused("permission denied");
    assert_eq!(snapshot(&lab), before);
    assert_eq!(envelope(&mut mcp, sound)["changed"].as_array().unwrap().len(), 5);
    let after = lab.host("grep -r . | sort").ok();
    assert_eq!(after, "linked:longer\np/q:new\ntwin:longer\nupdated:new\nx/y/z:new");
}

#[test]
fn patches_apply_as_models_write_them() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let before = "class A:\n  def f():\n    pass\n\nclass B:\n  def f():\n    pass\n";
    let after = "class A:\n  def f():\n    pass\n\nclass B:\n  def f():\n    go\n";
    for patch in [
        "*** Begin Patch\n*** Update File: f\n@@ class B:\n@@   def f():\n-    pass\n+    go\n*** End Patch",
        "*** Begin Patch\n*** Update File: f\n@@ class B\n-    pass\n+    go\n\n*** End Patch",
        "*** Begin Patch\n*** Update File: f\n@@\n-    pass\n+    go\n*** End of File\n*** End Patch",
        "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: f\n\n class B:\n   def f():\n-    pass\n+    go\n*** End Patch\nEOF\n",
        "*** Begin Patch\n*** Update File: f\n class B: \n def f():\n-\tpass\n+\tgo\n*** End Patch",
        "Here:\n```diff\n--- f\n+++ f\n@@ -70,9 +70,2 @@\n\n class B:\n   def f():\n-    pass\n+    go\n```\n- done\n",
        "--- a/f\n+++ b/f\n@@ ... @@\n class B:\n   def f():\n-    pass\n+    go",
        "--- a/f\n+++ b/f\n@@ -7 +7 @@\n-    pass\n+    go\n",
        "--- old/f\t2020-01-01\n+++ new/f\t2020-01-02\n@@ -7 +7 @@\n-    pass\n+    go\n-- \n2.39\n",
    ] {
        lab.write("f", before);
        let answer = apply(&mut mcp, patch);
        assert_eq!(lab.read("f"), after, "{patch}\n{answer:?}");
    }
    lab.write("f", before);
    envelope(&mut mcp, "*** Update File: f\n@@ def f():\n-    pass\n+    go\n")
        .refused("more than one");
    apply(&mut mcp, "--- a/f\n+++ b/f\n@@ -5 +5 @@\n-    pass\n+    go\n").refused("more than one");

    lab.write_program("run", "old\n");
    envelope(&mut mcp, "*** Delete File: run\n*** Add File: run\n+new\n*** Update File: run\n+more\n*** Add File: empty\n").ok();
    assert_eq!(lab.host("stat -c %a run; cat run empty").ok(), "755\nnew\nmore");
    envelope(&mut mcp, "*** Update File: run\n*** Move to: ~/run\n").ok();
    envelope(&mut mcp, "*** Update File: ~/run\n*** Move to: /tmp/run\n").ok();
    assert_eq!(
        mcp.exec("stat -c %a /tmp/run; cat /tmp/run; ls -A").stdout(),
        "755\nnew\nmore\nempty\nf"
    );
}

#[test]
fn what_git_writes_gives_the_tree_that_git_has() {
    let lab = Lab::with_repository();
    lab.host(
        r#"for name in moved source swap1 swap2; do seq -f "$name %g" 50 >$name; done
        mkdir -p folder/deep gone; echo 1 | tee folder/deep/x gone/x file mode 'a b' typed >/dev/null
        printf 'a\r\nb\r\n' >crlf; printf 'a' >open; printf -- '-- x\n' >dashes; : >empty; printf '\0' >binary
        ln -s file link; ln -s gone dirlink; git add -A; git commit -qm before
        mv moved 'ñ "q"'; echo more >>'ñ "q"'; cp source zcopy; echo changed >>source
        mv swap1 t; mv swap2 swap1; mv t swap2
        rm -r folder gone file typed empty dirlink binary; echo 2 >folder; mkdir file dirlink; echo 3 >file/x; echo 5 >dirlink/x
        chmod +x mode; echo 4 >'a b'; ln -s mode typed; ln -sfn mode link; : >$'new\tempty'
        printf 'a\nb\n' >crlf; printf 'a\n' >open; printf '++ y' >dashes; echo x >tool; chmod +x tool
        git add -A; git commit -qm after; git tag after; git reset -q --hard HEAD~"#,
    )
    .ok();
    let mut mcp = Mcp::start(&lab);
    for options in ["-M -C -C -B", "--no-renames -U0", "--no-prefix"] {
        apply(&mut mcp, &lab.host(&format!("git diff {options} HEAD after")).stdout).ok();
        assert_eq!(lab.host("git add -A; git diff --cached after").ok(), "", "{options}");
        assert!(!lab.exists("gone"));
        lab.host("git reset -q --hard").ok();
    }
}

#[test]
fn a_patch_does_not_get_past_the_guard() {
    let lab = Lab::with_repository();
    lab.write(".env", "TOKEN=secret\n");
    lab.write(".envrc", "old\n");
    lab.write("plain", "A=1\n");
    let mut mcp = Mcp::start(&lab);
    let copy = |from: &str| format!("diff --git a/{from} b/out\ncopy from {from}\ncopy to out\n");
    apply(&mut mcp, &copy(".env")).refused("permission denied").notes("private");
    for section in
        ["Update File: .env\n*** Move to: out", "Delete File: .env", "Update File: .env\n-T"]
    {
        let answer = envelope(&mut mcp, &format!("*** {section}\n"));
        assert!(!answer.refused("permission denied").notes("private").text.contains("secret\n"));
    }
    for section in ["Update File: .envrc\n*** Move to: out", "Delete File: .envrc"] {
        envelope(&mut mcp, &format!("*** Delete File: plain\n*** {section}\n"))
            .refused("cannot patch")
            .notes("protected");
    }
    crate::edits::edit(&mut mcp, ".envrc", "old", "new").ok().notes("proposal");
    apply(&mut mcp, &copy("plain")).ok();
    for section in [
        "Update File: .envrc\n-new",
        "Add File: .git/hooks/pre-commit\n+x",
        "Update File: out\n*** Move to: .mcp.json",
        "Add File: .vscode/tasks.json\n+{}",
    ] {
        envelope(&mut mcp, &format!("*** {section}\n")).ok().notes("proposal");
    }
    assert_eq!(lab.host("cat .env .envrc plain; ls").ok(), "TOKEN=secret\nold\nA=1\nREADME\nplain");
    for path in [".git/hooks/pre-commit", ".mcp.json", ".vscode/tasks.json"] {
        lab.assert_not_landed(path);
    }

    // What a tool wrote under a private name is no secret from the cell.
    envelope(&mut mcp, "*** Add File: a/.env\n+B=1\n*** Update File: plain\n*** Move to: b/.env\n")
        .ok();
    crate::edits::edit(&mut mcp, "a/.env", "1", "2").ok();
    assert_eq!(lab.cell("cat a/.env b/.env").ok(), "B=2\nA=1");
}

/// Lines marked as in a hunk. Most are unique, and the rest look like parts of a patch.
fn random_script(dice: &mut Dice) -> Vec<(&'static str, String)> {
    let traps = ["", "}", "-- a", "++ b", "@@ x", "*** End Patch", "\\ x", " ", "\tñ"];
    let line = |number| {
        let text =
            if dice.below(4) == 0 { dice.pick(&traps).into() } else { format!("line {number}") };
        (dice.pick(&[" ", " ", " ", " ", " ", " ", "-", "+"]), text)
    };
    let mut script: Vec<_> = (0..40).map(line).collect();
    script.truncate(dice.below(40));
    script
}

#[test]
fn random_edits_round_trip_as_unified_diffs() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let mut dice = Dice(4);
    for context in 0..4 {
        let scripts: Vec<_> = (0..100).map(|_| random_script(&mut dice)).collect();
        for without in ["+", "-"] {
            for (number, script) in scripts.iter().enumerate() {
                let endings = [&["\n"][..], &["\r\n"], &["\n", "\n", "\r\n"]][number % 3];
                let mut text = dice.pick(&["", "", "\u{feff}"]).to_owned();
                for (_, line) in script.iter().filter(|(mark, _)| *mark != without) {
                    text += &format!("{line}{}", dice.pick(endings));
                }
                lab.write(
                    format!("f{number}"),
                    text.strip_suffix(dice.pick(&["", "", "\n"])).unwrap_or(&text),
                );
            }
            lab.host("git add -A; git commit -qm step").ok();
        }
        for (from, to) in [("HEAD", "HEAD~"), ("HEAD~", "HEAD")] {
            apply(&mut mcp, &lab.host(&format!("git diff -U{context} {from} {to}")).stdout).ok();
            assert_eq!(lab.host(&format!("git diff {to}; git ls-files -o")).ok(), "");
        }
    }
}

#[test]
fn random_edits_round_trip_in_the_envelope() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let mut dice = Dice(4);
    for _ in 0..300 {
        let mut script = random_script(&mut dice);
        // An empty file has no endings to keep, and an empty last line cannot lack its own.
        script.insert(0, (" ", "first".into()));
        script.extend([("-", "old end".into()), ("+", "new end".into())]);
        let (start, ending) = (dice.pick(&["", "\u{feff}"]), dice.pick(&["\n", "\r\n"]));
        let last = dice.pick(&["", ending]);
        let side = |without: &str| {
            let lines =
                script.iter().filter(|(mark, _)| *mark != without).map(|(_, line)| line.as_str());
            format!("{start}{}{last}", lines.collect::<Vec<_>>().join(ending))
        };
        for (add, remove) in [("+", "-"), ("-", "+")] {
            let near_change = |at: usize| {
                script[at.saturating_sub(2)..]
                    .iter()
                    .take(at.min(2) + 3)
                    .any(|(mark, _)| *mark != " ")
            };
            let mut patch = "*** Update File: f\n".to_owned();
            for (at, (mark, line)) in script.iter().enumerate().filter(|(at, _)| near_change(*at)) {
                let header = if at == 0 || !near_change(at - 1) { "@@\n" } else { "" };
                let mark = if *mark == add {
                    "+"
                } else if *mark == remove {
                    "-"
                } else {
                    " "
                };
                patch += &format!("{header}{mark}{line}\n");
            }
            lab.write("f", side(add));
            envelope(&mut mcp, &patch).ok();
            assert_eq!(lab.read("f"), side(remove), "{patch}");
        }
    }
}

#[test]
fn ascii_stands_for_typographic_context_which_keeps_its_bytes() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let text = "# A \u{2014} B\n  \u{201c}it\u{2019}s\u{201d}\u{a0}here\n  1\u{2013}2\nend\n";
    for patch in [
        "*** Update File: f\n@@ # A - B\n   \"it's\" here\n-  1-2\n+  3\n end\n",
        "--- a/f\n+++ b/f\n@@ -2,2 +2,2 @@\n   \"it's\" here\n-  1-2\n+  3\n",
    ] {
        lab.write("f", text);
        apply(&mut mcp, patch).ok().notes("dashes and quotes");
        assert_eq!(lab.read("f"), text.replace("1\u{2013}2", "3"));
    }
    lab.write("f", text);
    mcp.call("edit_file", json!({"path": "f", "old": "# A - B\n", "new": "# A - B\nnew\n"})).ok();
    assert_eq!(lab.read("f"), text.replace("B\n", "B\nnew\n"));

    lab.write("f", "a\u{2013}b\na\u{2014}b\n");
    envelope(&mut mcp, "*** Update File: f\n-a-b\n+c\n").refused("more than one place");
    lab.write("f", "a\u{2013}b\na-b\n");
    envelope(&mut mcp, "*** Update File: f\n-a-b\n+c\n").ok();
    assert_eq!(lab.read("f"), "a\u{2013}b\nc\n");
}

#[test]
fn a_blank_line_past_the_end_and_an_environment_are_passed_over() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    for (before, hunk, after) in [
        ("a\nb\n", " a\n-b\n+c\n \n", "a\nc\n"),
        ("a\nb", " a\n-b\n+c\n \n", "a\nc"),
        ("a\nb\n", " a\n-b\n+c\n\n*** End of File\n", "a\nc\n"),
        ("a\nb\n", " b\n+c\n \n", "a\nb\nc\n"),
        ("a\nb\n", " b\n \n+c\n", "a\nb\n\nc\n"),
        ("a\nb\n", "-b\n-\n+c\n", "a\nc\n"),
        ("b\n\nb\n", "-b\n+c\n \n", "c\n\nb\n"),
    ] {
        lab.write("f", before);
        envelope(&mut mcp, &format!("*** Environment ID: remote\n*** Update File: f\n@@\n{hunk}"))
            .ok();
        assert_eq!(lab.read("f"), after, "{hunk:?}");
    }
    lab.write("f", "b\na\nb\na\n");
    envelope(&mut mcp, "*** Update File: f\n-b\n+c\n \n").refused("does not match");
    envelope(&mut mcp, "*** Add File: g\n+g\n*** Environment ID: late\n").refused("its line 4");
    assert!(lab.read("f") == "b\na\nb\na\n" && !lab.exists("g"));
}
