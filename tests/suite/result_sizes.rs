//! `--max-output` bounds a result as a client receives it, in JSON.

use hotcell_tests::{Answer, Lab, Mcp};
use serde_json::json;

const ROOM: usize = 4096;

#[track_caller]
fn assert_fills_its_room(answer: &Answer, field: &str) {
    let size = answer.ok()[field].to_string().len();
    assert!((ROOM * 3 / 4..=ROOM + 32).contains(&size), "{field} has {size} bytes");
}

#[test]
fn the_cap_counts_escaped_bytes() {
    let lab = Lab::with_repository();
    let json = "\t\t\t\t\"a\": \"\\\"b\\\"\",\n".repeat(1000);
    let controls = "\x01".repeat(3000);
    lab.write("data.json", &json);
    lab.write("controls", &controls);
    lab.write("AGENTS.md", &json);
    lab.host("mkdir many-files-with-a-long-way && cd many* && touch {1..300}").ok();
    let mut mcp = Mcp::with_options(&lab, &["--max-output", "4KiB"]);
    for (path, whole) in [("data.json", &json), ("controls", &controls)] {
        let (mut read, mut next) = (String::new(), Some(json!({"path": path})));
        assert_fills_its_room(&mcp.call("read_file", json!({"path": path})), "content");
        while let Some(arguments) = next {
            let page = mcp.call("read_file", arguments);
            read += page.string("content");
            next = match (page["next_column"].as_u64(), page["next_offset"].as_u64()) {
                (Some(column), _) => Some(json!({"path": path, "column": column})),
                (_, offset) => offset.map(|offset| json!({"path": path, "offset": offset})),
            };
        }
        assert!(read == *whole, "the pages of {path} do not add up");
    }
    let printed = mcp.exec("cat data.json; cp data.json copy");
    assert_fills_its_room(&printed, "stdout");
    assert_fills_its_room(&mcp.job("read", &printed["job"], json!({"offset": 0})), "stdout");
    assert_fills_its_room(&mcp.call("checkpoint", json!({"action": "diff"})), "patch");
    assert_fills_its_room(&mcp.call("context", json!({})), "files");
    mcp.call("memory", json!({"action": "record", "title": "t", "body": &json[..3900]})).ok();
    assert_fills_its_room(&mcp.call("memory", json!({"action": "recall"})), "memories");
    for (tool, arguments, field) in [
        ("search", json!({"pattern": "a", "path": "data.json"}), "matches"),
        ("list_dir", json!({"path": "many-files-with-a-long-way"}), "entries"),
    ] {
        let answer = mcp.call(tool, arguments);
        assert_fills_its_room(answer.notes("more than fits"), field);
    }
}
