//! The file tools beside each other, beside commands, and when cancelled.

use std::fs::File;

use hotcell_tests::{Lab, Mcp, eventually};
use serde_json::json;

use crate::edits::edit;
use crate::patches::envelope;

#[test]
fn concurrent_edits_from_two_cells_lose_no_update() {
    let lab = Lab::new();
    lab.write("a", "end\n");
    lab.write("b", "end\n");
    lab.host("ln b twin").ok();
    let mut servers = [Mcp::start(&lab), Mcp::start(&lab)];
    let mut calls = Vec::new();
    for number in 0..120 {
        let server = &mut servers[number % 2];
        let update = |name| format!("*** Update File: {name}\n+{number}\n end\n");
        let patch = |first, second| json!({"patch": update(first) + &update(second)});
        let change = |name| json!({"path": name, "old": "end", "new": format!("{number}\nend")});
        let ids = match number % 3 {
            0 => vec![server.begin("apply_patch", patch("a", "b"))],
            1 => vec![server.begin("apply_patch", patch("twin", "a"))],
            _ => {
                vec![server.begin("edit_file", change("a")), server.begin("edit_file", change("b"))]
            }
        };
        calls.extend(ids.into_iter().map(|id| (number % 2, id)));
    }
    for (server, id) in calls {
        servers[server].answer(id).ok();
    }
    for name in ["a", "b"] {
        let mut numbers: Vec<usize> = lab.read(name).lines().flat_map(str::parse).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..120));
    }
    assert_eq!(lab.host("ls -A").ok(), "a\nb\ntwin");
}

#[test]
fn a_lock_that_is_never_released_is_an_error_and_not_a_hang() {
    let lab = Lab::new();
    let holder = File::open(lab.write("f", "old\n")).unwrap();
    holder.lock().unwrap();
    let mut mcp = Mcp::start(&lab);
    let cancelled = mcp.begin("edit_file", json!({"path": "f", "old": "old", "new": "cancelled"}));
    assert_eq!(mcp.call("read_file", json!({"path": "f"}))["content"], "old\n");
    mcp.cancel(cancelled);
    edit(&mut mcp, "f", "old", "new").refused("keeps it locked");
    drop(holder);
    edit(&mut mcp, "f", "old", "new").ok();
    assert_eq!(lab.read("f"), "new\n");
}

#[test]
fn a_patch_that_is_cancelled_half_way_is_finished() {
    let lab = Lab::new();
    let names = || (0..600).map(|number| format!("f{number}"));
    names().for_each(|name| drop(lab.write(name, "old\n")));
    let patch: String =
        names().map(|name| format!("*** Update File: {name}\n-old\n+new\n")).collect();
    let mut mcp = Mcp::start(&lab);
    let id = mcp.begin("apply_patch", json!({"patch": patch + "*** Add File: .envrc\n+x\n"}));
    eventually("the first file changes", || lab.read("f0") == "new\n");
    mcp.cancel(id);
    eventually("the patch is whole", || {
        names().all(|name| lab.read(name) == "new\n") && !lab.proposals().is_empty()
    });
    // The protected file is not taken for a person's.
    lab.assert_waiting(&["add .envrc"]);
    mcp.finish();
    assert_eq!(lab.workspace.read_dir().unwrap().count(), 600);
}

#[test]
fn a_symlink_that_is_swapped_during_calls_leads_nowhere_new() {
    let lab = Lab::new();
    lab.policy("[paths]\nprivate = [\"vault/\"]\nprotected = [\"fixed/\"]\n");
    for (folder, text) in
        [("open", "public"), ("vault", "secret"), ("~/outside", "secret"), ("fixed", "public")]
    {
        lab.write(format!("{folder}/f"), format!("{text} text\n"));
        lab.write(
            format!("{folder}/i"),
            format!("GIF89a{}", if text == "secret" { "too long" } else { "" }),
        );
    }
    lab.write("vault/secret-name", "");
    // Or a write that came before the first swap would make it a folder.
    lab.host("ln -s open way").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.background("while :; do for to in open vault open ../outside open fixed; do ln -sfn $to next; mv -T next way; done; done");
    let (mut rounds, mut allowed, mut refused) = (0, 0, 0);
    eventually("the calls met both kinds of target", || {
        for _ in 0..10 {
            let answers = [
                mcp.call("read_file", json!({"path": "way/f"})),
                mcp.call("search", json!({"path": "way", "pattern": "text"})),
                mcp.call("search", json!({"pattern": "text"})),
                mcp.call("list_dir", json!({"path": "way"})),
                mcp.call("view_image", json!({"path": "way/i"})),
                edit(&mut mcp, "way/f", "text", "text!"),
                envelope(&mut mcp, "*** Update File: way/f\n+more\n"),
                mcp.call("write_file", json!({"path": "way/w", "content": ""})),
            ];
            for answer in &answers {
                let leaked = ["secret text", "secret-name", "14 bytes"]
                    .iter()
                    .any(|words| answer.text.contains(words));
                assert!(!leaked, "{answer:?}");
            }
            assert!(lab.exists("open/f"), "{:?}", answers[6]);
            *if answers[5].is_error { &mut refused } else { &mut allowed } += 1;
        }
        rounds += 1;
        rounds >= 10 && allowed >= 10 && refused >= 10
    });
    mcp.finish();
    assert_eq!(
        ["vault/f", "~/outside/f", "fixed/f"].map(|path| lab.read(path)),
        ["secret text\n", "secret text\n", "public text\n"]
    );
    assert!(["vault/w", "~/outside/w", "fixed/w"].iter().all(|path| !lab.exists(path)));
}
