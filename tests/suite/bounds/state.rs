//! The workflow state, and the guidance that `context` gathers.

use hotcell_tests::{Lab, Lasting, Mcp};
use serde_json::{Value, json};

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
fn a_skills_name_description_and_front_matter_are_cut() {
    let lab = Lab::new();
    let skill = |folder: &str, fields: String| {
        lab.write(format!("skills/{folder}/SKILL.md"), format!("---\n{fields}\n---\n"));
    };
    skill("a", format!("name: {}\ndescription: {}", "a".repeat(101), "d".repeat(1025)));
    skill("b", format!("other: {}\ndescription: read", "o".repeat(7 << 10)));
    skill("c", format!("other: {}\ndescription: unread", "o".repeat(8 << 10)));
    let context = lab.hotcell(&["call", "context"]).json();
    let skills = context["skills"].as_array().unwrap().iter();
    let skills: Vec<_> = skills.map(|it| json!([it["name"], it["description"]])).collect();
    assert_eq!(
        json!(skills),
        json!([["a".repeat(100), "d".repeat(1024)], ["b", "read"], ["c", ""]])
    );
}

#[test]
fn a_query_counts_256_words() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.call("memory", json!({"action": "record", "title": "quince", "body": "b"})).ok();
    for (before, found) in [(255, 1), (256, 0)] {
        let query: String = (0..before).map(|number| format!("{} ", 1000 + number)).collect();
        let recalled = mcp.call("memory", json!({"action": "recall", "query": query + "quince"}));
        assert_eq!(recalled.ok()["memories"].as_array().unwrap().len(), found);
    }
}

#[test]
fn status_shows_the_last_50_todo_lists_and_10_ended_jobs() {
    let lab = Lasting::up(Lab::new());
    let mut mcp = Mcp::with_options(&lab, &["--cell", "project"]);
    for number in 0..51 {
        lab.write(format!("s{number}/file"), "");
        mcp.call("todo", json!({"scope": format!("s{number}"), "todos": [format!("<{number}>")]}))
            .ok();
    }
    (0..11).for_each(|_| _ = mcp.exec("true").stdout());
    let status = lab.status();
    assert_eq!(["todos", "jobs"].map(|key| status[key].as_array().unwrap().len()), [50, 10]);
    assert!(!status["todos"].to_string().contains("<0>"), "{status}");
}
