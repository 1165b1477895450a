//! A value that commands get, and that tools do not show.

use hotcell_tests::{Answer, HttpMock, Lab, Mcp, ProxyMock};
use serde_json::json;

use super::{VALUE, stars};

fn lab() -> Lab {
    let mut lab = Lab::new();
    lab.set_env("HOST_TOKEN", VALUE);
    lab.policy("[secrets.TOKEN]\nfrom_env = 'HOST_TOKEN'\nexpose = true\n");
    lab
}

#[track_caller]
fn shows_stars_and_no_piece(answer: &Answer) {
    let all = format!("{} {}", answer.text, answer.fields);
    let mut pieces = (0..=VALUE.len() - 4).map(|at| &VALUE[at..at + 4]);
    assert!(all.contains("****") && !pieces.any(|piece| all.contains(piece)), "{answer:#?}");
}

#[test]
fn output_is_redacted_however_it_is_read() {
    let lab = lab();
    let mut mcp = Mcp::start(&lab);
    let answer = mcp.exec("echo $TOKEN | tee kept; echo $TOKEN >&2; printf ses");
    assert_eq!(answer.string("stdout"), format!("{}\nses", stars(VALUE)));
    shows_stars_and_no_piece(&answer);
    assert_eq!(lab.read("kept"), format!("{VALUE}\n"));

    let flood = "for _ in {1..999}; do printf $TOKEN; done";
    let cut = mcp.call("exec", json!({"command": flood, "max_output": 100}));
    assert_ne!(cut["omitted_bytes"], 0);
    shows_stars_and_no_piece(&cut);
    shows_stars_and_no_piece(&mcp.job(
        "read",
        &cut["job"],
        json!({"stream": "stdout", "offset": 5}),
    ));
    shows_stars_and_no_piece(&mcp.call("exec", json!({"command": "echo $TOKEN", "tty": true})));
    shows_stars_and_no_piece(&mcp.exec("echo user:$TOKEN | base64"));
}

#[test]
fn a_value_is_redacted_across_two_reads() {
    let lab = lab();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background(r#"read; printf "half:${TOKEN:0:9}"; read; echo ${TOKEN:9}"#);
    let mut shown = String::new();
    for (action, arguments) in [
        ("write", json!({"input": "\n"})),
        ("wait", json!({"pattern": "half:"})),
        ("write", json!({"input": "\n"})),
        ("wait", json!({})),
    ] {
        shown += mcp.job(action, &job, arguments)["stdout"].as_str().unwrap_or_default();
    }
    assert_eq!(shown, format!("half:{}\n", stars(VALUE)));
}

#[test]
fn a_prompt_that_ends_like_a_values_start_is_shown() {
    Mcp::start(&lab()).background_until("printf 'say yes'; read", "say yes");
}

#[test]
fn file_tools_are_redacted_even_where_they_cut_a_line() {
    let lab = lab();
    let mut mcp = Mcp::with_options(&lab, &["--max-output", "1000"]);
    lab.write("short", format!("key = {VALUE}\n"));
    lab.write("long", format!("{}needle{}\n", VALUE.repeat(99), VALUE.repeat(99)));
    lab.write(format!("names/{}", VALUE.replace('/', "%2F").replace('+', "%2B")), "");
    for (tool, arguments) in [
        ("read_file", json!({"path": "short"})),
        ("read_file", json!({"path": "long"})),
        ("read_file", json!({"path": "long", "column": 8})),
        ("search", json!({"path": "short", "pattern": "key"})),
        ("search", json!({"path": "long", "pattern": "needle"})),
        ("edit_file", json!({"path": "short", "old": "key = sesam!", "new": ""})),
        ("list_dir", json!({"path": "names"})),
        ("todo", json!({"todos": [{"title": VALUE, "status": "pending"}]})),
    ] {
        shows_stars_and_no_piece(&mcp.call(tool, arguments));
    }
}

#[test]
fn each_line_of_a_long_key_is_redacted() {
    let mut lab = lab();
    lab.set_env("HOST_TOKEN", format!("first line of the key\n{VALUE}\nlast line of the key"));
    let mut mcp = Mcp::start(&lab);
    shows_stars_and_no_piece(
        &mcp.call("exec", json!({"command": r#"echo "$TOKEN" | tee key"#, "tty": true})),
    );
    shows_stars_and_no_piece(
        &mcp.call("read_file", json!({"path": "key", "offset": 2, "limit": 1})),
    );
}

#[test]
fn a_value_that_is_taken_for_a_hosts_name_is_in_no_note_or_record() {
    let mut lab = lab();
    lab.set_env("HOST_TOKEN", "Sesame4F1c9B27e6");
    let mut mcp = Mcp::start(&lab);
    let answer = mcp.exec("curl -sS $TOKEN");
    answer.notes("destination **************** was refused");
    let status = mcp.call("sandbox_request", json!({"action": "status"}));
    // It only looks like a token.
    mcp.exec("curl -sS pypi-mirror.eu-west-1.plain.test").notes("hotcell approve");
    let shown = [&["requests"][..], &["requests", "--json"], &["status"]];
    let shown = shown.map(|command| lab.hotcell(command).ok());
    assert!(shown.iter().all(|text| text.contains("plain.test")), "{shown:?}");
    mcp.finish().ok();
    let record = lab.hotcell(&["logs", "--json"]).ok();
    assert!(record.contains("the policy does not allow it"), "{record}");
    let all = format!("{answer:?} {status:?} {shown:?} {record}").to_lowercase();
    assert!(!all.contains("sesame4f1c9b27e6"), "{all}");
}

#[test]
fn a_value_that_is_taken_for_a_hosts_name_is_not_learnt() {
    let (mut lab, web) = (lab(), HttpMock::start("hello"));
    let proxy = ProxyMock::to(web.port);
    lab.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", proxy.0.port));
    lab.set_env("HOST_TOKEN", "Sesame4F1c9B27e6");
    let line = "curl -sS $TOKEN.test plain.test";
    let learnt = lab.hotcell(&["run", "--learn", "--yes", "--", "sh", "-c", line]);
    assert_eq!(learnt.says("[\"plain.test\"]").says("holds a secret").ok(), "hellohello");
    assert_eq!(lab.host("grep -rli sesame4f ~").stdout, "");
}
