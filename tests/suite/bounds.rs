//! Limits of docs/limits.md that no test of their own subject meets: each at its value, and beyond.

use std::io::{BufRead, BufReader, Write};

use hotcell_tests::{Lab, Lasting, Mcp, TcpMock};
use serde_json::{Value, json};

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

#[test]
fn a_policys_lists_roles_and_stars_are_counted() {
    let lab = Lab::new();
    let check = |most: usize, words: &str, policy: &dyn Fn(usize) -> String| {
        lab.policy(&policy(most));
        lab.hotcell(&["policy", "check"]).ok();
        lab.policy(&policy(most + 1));
        lab.hotcell(&["policy", "show"]).refused(words);
    };
    check(1000, "over 1000 entries", &|count| {
        format!("env.pass = [{}]", lines(count, |it| format!("'V{it}',")))
    });
    check(100, "over 100 roles", &|count| lines(count, |it| format!("[roles.r{it}]")));
    check(16, "over 16 stars", &|count| format!("paths.private = ['{}']", "a*".repeat(count)));
}

#[test]
fn each_field_of_the_workflow_state_is_measured() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let mut check = |tool: &str, most: usize, arguments: &dyn Fn(usize) -> Value| {
        mcp.call(tool, arguments(most)).ok();
        mcp.call(tool, arguments(most + 1)).refused(&most.to_string());
    };
    let text = |length| "x".repeat(length);
    let write = |name: String, value| json!({"action": "write", "name": name, "value": value});
    let record = |title: String, tags: Vec<String>| json!({"action": "record", "title": title, "body": "b", "tags": tags});
    check("todo", 1000, &|length| json!({"todos": [text(length)]}));
    check("workflow", 200, &|length| write(text(length), json!(1)));
    check("workflow", 64, &|depth| write(text(1), (0..depth).fold(json!(1), |it, _| json!([it]))));
    check("memory", 300, &|length| record(text(length), Vec::new()));
    check("memory", 16, &|count| record(text(1), (1..=count).map(text).collect()));
    check("memory", 64, &|length| record(text(1), vec![text(length)]));
}

#[test]
fn a_cell_holds_a_thousand_locks() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let mut lock =
        |number: u32| mcp.call("workflow", json!({"action": "lock", "name": format!("l{number}")}));
    (0..1000).for_each(|number| _ = lock(number).ok());
    lock(1000).refused("1000 locks");
}

#[test]
fn an_edit_is_held_to_its_lines_and_its_result() {
    let lab = Lab::new();
    lab.policy("checkpoint.max_file = '1KiB'");
    let mut mcp = Mcp::start(&lab);
    let patch = json!({"patch": "--- a/tall\n+++ b/tall\n@@ -1 +1 @@\n-top\n+new\n"});
    lab.write("tall", "top\n".to_owned() + &"\n".repeat(2_000_000));
    mcp.call("apply_patch", patch.clone()).refused("over 2000000 lines");
    lab.write("tall", "top\n\n");
    mcp.call("apply_patch", patch).ok();

    lab.write("wide", "a".repeat(1025));
    let mut grow = |length| {
        let new = "b".repeat(length);
        mcp.call("edit_file", json!({"path": "wide", "old": "a", "new": new, "all": true}))
    };
    grow(64 << 10).refused("limit of 64 MiB");
    grow(64).ok();
}

#[test]
fn a_search_is_held_to_its_context_its_pattern_and_its_line() {
    let lab = Lab::new();
    lab.write("a", lines(500, |number| format!("<{number}>")));
    let mut mcp = Mcp::start(&lab);
    let around = mcp.call("search", json!({"pattern": "<250>", "context": 200})).ok().text.clone();
    assert!(around.contains("<150>") && !around.contains("<149>"), "{around}");
    mcp.call("search", json!({"pattern": "((a{99}){99}){999}"})).refused("bad pattern");
    mcp.call("read_file", json!({"path": "a/".repeat(2048)})).refused("too long");

    lab.write("b", "b".repeat((32 << 20) + 1));
    let searched = mcp.call("search", json!({"pattern": "<250>"}));
    assert!(searched.notes("too large to be read whole").text.contains("<250>"));
}

#[test]
fn context_looks_at_two_thousand_skills() {
    let lab = Lab::new();
    for number in 0..2001 {
        let skill = format!("---\nname: s{number}\ndescription: d\n---\n");
        lab.write(format!(".claude/skills/s{number}/SKILL.md"), skill);
    }
    let context = lab.hotcell(&["call", "context"]).json();
    let listed = context["skills"].as_array().unwrap().len() as u64;
    assert_eq!(listed + context["omitted_skills"].as_u64().unwrap_or(0), 2000);
}

#[test]
fn context_gives_64_guidance_files() {
    let lab = Lab::new();
    (0..65).for_each(|depth| _ = lab.write("d/".repeat(depth) + "AGENTS.md", depth.to_string()));
    let context = lab.hotcell(&["call", "--cwd", &"d/".repeat(64), "context"]).json();
    assert_eq!(context["files"].as_array().unwrap().len(), 64);
}

#[test]
fn a_file_over_4_mib_is_not_compared_by_line() {
    let lab = Lab::new();
    let make = "printf %4194303s >fits; echo >>fits; printf %4194305s >over";
    lab.hotcell(&["run", "--checkpoint", "--", "sh", "-c", make]).ok();
    let diff = lab.hotcell(&["diff"]).ok();
    let binary: Vec<_> = diff.lines().filter(|line| line.starts_with("Binary")).collect();
    assert!(diff.contains("+++ b/fits") && binary.len() == 1 && binary[0].contains("over"));
}

#[test]
fn a_path_over_3000_bytes_stays_on_its_side_of_a_remote_cell() {
    let mut lab = Lab::with_far_machine();
    lab.reach_by(&[&lab.far("enter").to_string_lossy(), "sh"]);
    let folder = ("d".repeat(199) + "/").repeat(14);
    let [fits, over] = [200, 201].map(|length| folder.clone() + &"f".repeat(length));
    lab.cell(&format!("mkdir -p {folder} && touch {fits} {over}")).ok();
    assert!(lab.exists(fits) && !lab.exists(over));
}

#[test]
fn ended_jobs_and_changed_paths_are_listed_only_so_far() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let jobs: Vec<_> = (0..120).map(|_| mcp.exec("true")["job"].clone()).collect();
    mcp.job("read", &jobs[0], json!({})).refused("forgotten");
    mcp.job("read", &jobs[20], json!({})).ok();
    assert_eq!(mcp.call("job", json!({"action": "list"}))["jobs"].as_array().unwrap().len(), 20);

    for (count, is_cut) in [(100, false), (101, true)] {
        mcp.exec(&format!("touch {count}-{{1..{count}}}")).stdout();
        let shown = mcp.call("checkpoint", json!({"action": "diff"}));
        assert_eq!(shown.ok()["truncated"], is_cut, "{shown:#?}");
    }
}

#[test]
fn a_brain_serves_512_requests_at_once() {
    const CROWD: &str = r#"
import glob, os, socket, struct
os.chdir(os.path.expanduser("~/.local/state/hotcell"))
[path] = [it for it in glob.glob("**/*", recursive=True) if os.stat(it).st_mode >> 12 == 0o14]
body, held = b'{"version": 1, "request": {"attach": {"job": 1}}}', []
for _ in range(513):
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect(path)
    held[-1].sendall(struct.pack("<IB", len(body), 0) + body)
    if b"serving 512 requests" in held[-1].recv(4096):
        print(len(held))
"#;
    let lab = Lasting::up(Lab::new());
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.call("exec", json!({"command": "sleep 600", "background": true}));
    lab.write("~/crowd.py", CROWD);
    assert_eq!(lab.host("python3 ~/crowd.py").ok(), "513");
}

#[test]
fn a_loops_file_and_budgets_and_an_editors_file_are_measured() {
    let lab = Lab::new();
    lab.write("loop.toml", "#".repeat((1 << 20) + 1));
    lab.hotcell(&["loop", "--tasks", "loop.toml"]).refused("over 1 MiB");
    lab.hotcell(&["loop", "--max-tasks", "101", "an outcome"]).refused("over 100");

    lab.write(".mcp.json", " ".repeat(16 << 20) + "{}");
    lab.hotcell(&["init", "--editor", "claude"]).refused("larger than 16 MiB");
    lab.write(".mcp.json", "{}");
    lab.hotcell(&["init", "--editor", "claude"]).ok();
}

#[test]
fn a_proxys_answer_may_have_16_kib() {
    for (padding, is_taken) in [(15 << 10, true), (18 << 10, false)] {
        let proxy = TcpMock::start(move |mut stream| {
            let mut request = BufReader::new(&stream).lines();
            while request.next().transpose()?.is_some_and(|line| !line.is_empty()) {}
            write!(stream, "HTTP/1.1 200 OK\r\nA: {}\r\n\r\nthrough\n", "a".repeat(padding))
        });
        let mut lab = Lab::new();
        lab.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.port));
        lab.policy("network.allow = ['far.test']");
        let ran = lab.cell("head -n 1 </dev/tcp/far.test/443");
        assert_eq!(ran.stdout == "through\n", is_taken, "{ran:#?}");
        assert_eq!(ran.stderr.contains("longer than 16 KiB"), !is_taken, "{ran:#?}");
    }
}

#[test]
fn the_files_of_a_patch_may_have_256_mib() {
    let lab = Lab::new();
    lab.policy("checkpoint.max_file = '1KiB'");
    lab.host("for n in {1..9}; do seq 3000 >$n; truncate -s 32M $n; done").ok();
    let patch = lines(9, |it| format!("--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-1\n+x", it + 1));
    let refused = lab.hotcell(&["call", "apply_patch", &json!({"patch": patch}).to_string()]);
    refused.refused("/9: the files together exceed 256 MiB");
    assert_eq!(lab.host("head -qn 1 {1..9} | uniq").ok(), "1");
}
