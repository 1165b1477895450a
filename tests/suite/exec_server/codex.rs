//! The real Codex with its own tools and no MCP server. A scripted stand-in plays the model.

use hotcell_tests::hotcell_binary;
use serde_json::{Value, json};

use crate::init::clients::{Client, MODEL};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

fn codex() -> Option<Client> {
    let codex = Client::new("codex_cli_bin/bin/codex")?;
    let provider = format!("[model_providers.local]\nname = 'local'\nbase_url = '{MODEL}/v1'");
    codex.lab.write("~/.codex/config.toml", format!("model_provider = 'local'\n{provider}"));
    let environment =
        format!("id = 'cell'\nprogram = {:?}\nargs = ['exec-server']", hotcell_binary());
    codex.lab.write(
        "~/.codex/environments.toml",
        format!("default = 'cell'\ninclude_local = false\n[[environments]]\n{environment}"),
    );
    Some(codex)
}

fn call(tool: &str, arguments: Value) -> Value {
    json!(["functions.exec", format!("text(await tools.{tool}({arguments}))")])
}

fn command(line: &str) -> Value {
    call("exec_command", json!({"cmd": line, "yield_time_ms": 30_000}))
}

#[test]
fn codex_works_with_its_own_tools_through_a_cell_and_undo_takes_its_patch_back() {
    let Some(mut codex) = codex() else { return };
    codex.lab.set_env("HOST_TOKEN", "sesame");
    let lab = &codex.lab;
    lab.write("~/diary", "sesame");
    lab.write("~/.codex/.credentials.json", "sesame");
    lab.write("greeting", "helo\n");
    lab.write("AGENTS.md", "Mind the zebra.");
    lab.write(
        ".agents/skills/stripes/SKILL.md",
        "---\nname: stripes\ndescription: Paints them\n---\n",
    );
    lab.host(&format!("echo {PIXEL} | base64 -d | tee pixel.png >~/photo.png")).ok();
    let before = lab.host("git status --short; cat greeting README").ok();

    let terminal = r#"
        const shell = await tools.exec_command({cmd: 'read n; test -t 0 && echo $((n * 7))', tty: true, yield_time_ms: 300});
        text(await tools.write_stdin({session_id: shell.session_id, chars: '6\n', yield_time_ms: 30000}))"#;
    let patch = "*** Begin Patch\n*** Update File: greeting\n*** Move to: texts/greeting\n@@\n-helo\n+hello\n\
                 *** Add File: new\n+new\n*** Delete File: README\n*** End Patch";
    let calls = json!([
        command("echo sum-$((6 * 7)); env; cat .env ~/diary ~/.codex/.credentials.json"),
        ["functions.exec", terminal],
        call("view_image", json!({"path": "pixel.png"})),
        call("view_image", json!({"path": lab.path("~/photo.png")})),
        call("apply_patch", json!("*** Begin Patch\n*** Update File: .env\n@@\n+x\n*** End Patch")),
        call("apply_patch", json!(patch)),
    ]);
    let (printed, _, results) = codex.run(".", &["exec", "-s", "danger-full-access", "go"], calls);
    assert_eq!(printed, "done");
    let expected = ["sum-42", "\\n42", PIXEL, "No such file", ".env is private", "{}"];
    for (result, words) in results.iter().zip(expected) {
        assert!(result.to_lowercase().contains(&words.to_lowercase()), "{words}: {result}");
    }
    assert!(results.len() == 6 && results[0].contains("hotcell: note: .env is private"));
    let told = lab.read("~/report.json");
    assert!(told.contains("Mind the zebra.") && told.contains("Paints them"));
    assert!(!told.contains("sesame"));

    assert!(lab.read("texts/greeting") == "hello\n" && lab.exists("new") && !lab.exists("README"));
    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(lab.host("git status --short; cat greeting README").ok(), before);
    let run = lab.hotcell(&["logs", "--json"]).ok();
    assert!(run.contains("sum-$((6 * 7))") && run.contains("texts/greeting"), "{run}");
}

#[test]
fn the_sandbox_that_codex_asks_for_holds() {
    let Some(codex) = codex() else { return };
    let line = "touch made; git commit -qm more --allow-empty";
    for (mode, made, commits) in [
        ("read-only", false, "1"),
        ("workspace-write", true, "1"),
        ("danger-full-access", true, "2"),
    ] {
        let (.., results) = codex.run(".", &["exec", "-s", mode, "go"], json!([command(line)]));
        assert_eq!(codex.lab.exists("made"), made, "{results:?}");
        assert_eq!(codex.lab.host("git rev-list --count HEAD").ok(), commits, "{results:?}");
    }
}

#[test]
fn the_persons_own_skills_can_be_read_where_codex_says_that_they_are() {
    let Some(codex) = codex() else { return };
    let lab = &codex.lab;
    for folder in ["~/.codex/skills/one", "~/.agents/skills/two", "~/dotfiles/three"] {
        let name = folder.rsplit('/').next().unwrap();
        let skill = format!("---\nname: {name}\ndescription: Mine\n---\nbody of {name}\n");
        lab.write(format!("{folder}/SKILL.md"), skill);
    }
    lab.host("ln -s ~/dotfiles/three ~/.codex/skills").ok();
    lab.write("~/.codex/skills/one/.env", "KEY=sesame\n");
    let line =
        "cd ~; cat .codex/skills/*/{SKILL.md,.env} .agents/skills/*/*; touch .agents/skills/x";
    let (.., results) =
        codex.run(".", &["exec", "-s", "danger-full-access", "go"], json!([command(line)]));
    for words in ["body of one", "body of two", "body of three", "Read-only"] {
        assert!(results[0].contains(words) && !results[0].contains("sesame"), "{results:?}");
    }
    let told = lab.read("~/report.json");
    assert!(told.contains("/three/SKILL.md") && !told.contains("dotfiles"), "{told}");
}

#[test]
fn a_permission_profile_holds() {
    let Some(codex) = codex() else { return };
    let (lab, settings) = (&codex.lab, "~/.codex/config.toml");
    let profile = "[permissions.p]\nextends = ':workspace'\n\
                   [permissions.p.filesystem.':workspace_roots']\n'**/*.plan' = 'deny'";
    lab.write(settings, format!("default_permissions = 'p'\n{}\n{profile}", lab.read(settings)));
    lab.write("sub/next.plan", "sesame");
    let line = "cat README sub/next.plan; touch made; git commit -qm more --allow-empty";
    let (.., results) = codex.run(".", &["exec", "go"], json!([command(line)]));
    assert!(results[0].contains("read me") && !results[0].contains("sesame"), "{results:?}");
    assert!(lab.exists("made") && lab.host("git rev-list --count HEAD").ok() == "1");
}
