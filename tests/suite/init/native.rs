//! `init --editor codex --native`, which changes the user's own `environments.toml`.

use super::clients::{Client, MODEL};
use super::*;

const FILE: &str = "~/.codex/environments.toml";
const NATIVE: [&str; 4] = ["--editor", "codex", "--native", "--yes"];
const OWN: &str = "\u{feff}# mine\r\ndefault = 'box' # why\r\n\r\n[[environments]]\r\nid = 'box'\r\n\
    program = 'ssh'\r\n";

fn init_in(lab: &Lab, folder: &str, arguments: &[&str]) -> Outcome {
    init(lab, &[arguments, &["--workspace", lab.path(folder).to_str().unwrap()]].concat())
}

#[test]
fn the_real_codex_runs_its_own_tools_in_a_cell_from_a_bare_path() {
    let Some(mut codex) = Client::new("codex_cli_bin/bin/codex") else { return };
    let lab = &mut codex.lab;
    let provider = format!("[model_providers.local]\nname = 'local'\nbase_url = '{MODEL}/v1'");
    let trusted = format!("[projects.{:?}]\ntrust_level = 'trusted'", lab.workspace);
    lab.write("~/.codex/config.toml", format!("model_provider = 'local'\n{provider}\n{trusted}"));
    lab.write_program("~/tools/bin/own-tool", "#!/bin/sh\necho toolchain-$((6 * 7))");
    lab.write("~/other/.env", "KEY=sesame\n");
    lab.put_on_path(&["~/tools/bin"]);
    init(lab, &NATIVE[..2]).ok();
    init(lab, &NATIVE).ok();
    lab.set_env("PATH", "/usr/bin:/bin");
    let lab = &codex.lab;

    let script = |code: String| json!(["functions.exec", format!("text({code})")]);
    let run =
        |line: &str| script(format!("await tools.exec_command({{cmd: {line:?}, login: false}})"));
    let patch = "*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch";
    let calls = json!([
        script("ALL_TOOLS.map(tool => tool.name).join(' ')".into()),
        run("own-tool; cat ../.env"),
        script(format!("await tools.apply_patch({patch:?})")),
    ]);
    let (.., results) = codex.run("sub", &["exec", "--strict-config", "go"], calls);
    assert!(results[0].contains("view_image") && !results[0].contains("mcp__"), "{results:?}");
    assert_has(&results[1], &["toolchain-42", "withholds"]);
    assert!(lab.exists("sub/patched"), "{results:?}");
    let (_, tools, _) = codex.run(".", &["exec", "--model", "other", "go"], json!([]));
    assert!(!tools.as_array().unwrap().contains(&json!("web_search")), "{tools}");

    // It holds where `init` has not run, too.
    let read_elsewhere = || {
        let arguments = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "go"];
        codex.run("~/other", &arguments, json!([run("cat .env")])).2.remove(0)
    };
    assert_has(&read_elsewhere(), &["withholds"]);
    init(lab, &["--remove"]).ok();
    assert_has(&read_elsewhere(), &["sesame"]);
}

#[test]
fn the_real_codex_needs_nothing_but_one_init() {
    let Some(codex) = Client::new("codex_cli_bin/bin/codex") else { return };
    let lab = &codex.lab;
    init(lab, &NATIVE).ok();
    let provider = format!("model_providers.local={{name='local',base_url='{MODEL}/v1'}}");
    let arguments = ["exec", "-c", "model_provider=local", "-c", &provider, "go"];
    let code = "text(await tools.exec_command({cmd: 'cat README .env'}))";
    let (.., results) = codex.run(".", &arguments, json!([["functions.exec", code]]));
    assert_has(&results[0], &["read me", "withholds"]);
}

#[test]
fn the_users_file_changes_only_on_their_word() {
    let lab = Lab::new();
    let before = tree(&lab);
    init(&lab, &NATIVE[..3]).refused("--yes").says("holds in every project");
    init(&lab, &["--editor", "claude", "--native"]).refused("--native is for Codex");
    let diff = init(&lab, &["--editor", "codex", "--native", "--dry-run"]).ok();
    assert_has(&diff, &["+include_local = false", "+[[environments]]", "exec-server"]);
    let mut screen = hotcell_tests::Screen::open(&lab, "$HOTCELL init --editor codex --native");
    screen.await_text("[y/N]");
    screen.press("n\r");
    screen.await_text("No file was changed.");
    assert_eq!(tree(&lab), before);

    init(&lab, &NATIVE).ok();
    assert_eq!(lab.read(".codex/config.toml"), "web_search = \"disabled\"\n");
    assert!(init(&lab, &NATIVE[..3]).ok().contains("Nothing to change"));
    let trust = format!("[projects.{:?}]\ntrust_level = 'trusted'", lab.workspace);
    let config = lab.write("~/.codex/config.toml", trust);
    assert_has(&findings(&lab), &["codex its own shell, patch and image tools work in a cell"]);
    fs::remove_file(config).unwrap();
    init(&lab, &["--remove"]).says("outside a cell").ok();
    assert_eq!(tree(&lab), before);
}

#[test]
fn the_persons_own_environments_survive_and_doctor_names_them() {
    let lab = Lab::new();
    lab.write(FILE, OWN);
    init(&lab, &NATIVE).ok();
    let text = lab.read(FILE);
    assert_has(&text, &["\u{feff}# mine\r\ndefault = \"hotcell\" # why\r\n", "id = 'box'\r\n"]);
    assert_eq!(text.matches("[[environments]]\r\n").count(), 2, "{text}");
    assert_has(&findings(&lab), &["codex its other environments bypass the cell: box\n"]);

    lab.write(FILE, text.replace("include_local = false", "include_local = true") + "# later\r\n");
    assert_has(&findings(&lab), &["bypass the cell: box, local\n"]);
    init(&lab, &["--editor", "codex", "--remove"]).ok();
    let text = lab.read(FILE);
    assert!(!text.contains("hotcell"), "{text}");
    assert_has(&text, &["default = 'box' # why", "id = 'box'", "# later"]);

    for (text, words) in [
        ("[[environments]]\nid = 'hotcell'\nurl = 'ws://x'", "already has an environment"),
        ("environments = 1", "`environments` is not a list"),
        ("default = ", "cannot parse"),
    ] {
        lab.write(FILE, text);
        let before = tree(&lab);
        init(&lab, &NATIVE).refused(words);
        assert_eq!(tree(&lab), before);
    }
}

#[test]
fn a_switch_either_way_leaves_one_whole_set_up() {
    let lab = Lab::new();
    let bare = tree(&lab);
    init(&lab, &NATIVE[..2]).ok();
    let (through_mcp, hooks) = (lab.read(".codex/config.toml"), lab.read(".codex/hooks.json"));
    init(&lab, &NATIVE).ok();
    assert_eq!(lab.read(".codex/config.toml").trim(), "web_search = \"disabled\"");
    assert!(!lab.exists(".codex/hooks.json"));

    init(&lab, &NATIVE[..2]).refused("--yes").says("loses hotcell's environment");
    init(&lab, &["--editor", "codex", "--yes"]).ok();
    assert!(!lab.exists(FILE) && lab.read(".codex/config.toml").contains("shell_tool = false"));
    init(&lab, &["--remove"]).ok();
    assert_eq!(tree(&lab), bare);

    // As in a clone, which has no receipt.
    lab.write(".codex/hooks.json", hooks);
    lab.write(".codex/config.toml", through_mcp.replace("\"mcp\",", "\"mcp\", \"--role\", \"r\","));
    init(&lab, &NATIVE).refused("options that --native would drop: --role r");
    lab.write(".codex/config.toml", format!("model = 'x'\n{through_mcp}"));
    init(&lab, &NATIVE).ok();
    assert_eq!(lab.read(".codex/config.toml").trim(), "model = 'x'\nweb_search = \"disabled\"");
    assert!(!lab.exists(".codex/hooks.json"));
}

#[test]
fn other_projects_are_told_of_and_keep_the_environment() {
    let lab = Lab::new();
    lab.write("~/other/file", "");
    init(&lab, &NATIVE[..2]).ok();
    init_in(&lab, "~/other", &NATIVE).says("/project has Codex work through `hotcell mcp`").ok();
    assert_has(&findings(&lab), &["codex it has no tools here"]);
    init(&lab, &["--editor", "codex", "--yes"]).refused("would not start `hotcell mcp`");

    init(&lab, &NATIVE[..3]).ok();
    assert!(!findings(&lab).contains("no tools"));
    init(&lab, &["--remove"]).says("stays, because other workspaces").ok();
    // As in a workspace that was moved, or never set up.
    init(&lab, &["--remove"]).says("Codex still works in a cell here").ok();
    assert!(lab.exists(FILE));
    let written = lab.read(FILE);
    let everywhere = ["--editor", "codex", "--native", "--remove"];
    init(&lab, &everywhere).ok();
    assert!(!lab.exists(FILE));

    // As from a repository of dotfiles, which has no receipt.
    lab.write(FILE, written);
    init(&lab, &everywhere).ok();
    assert!(!lab.exists(FILE));
}

#[test]
fn codex_is_never_given_a_hotcell_that_a_cell_can_replace() {
    let lab = Lab::new();
    let copy = lab.path("hotcell");
    fs::copy(hotcell_tests::hotcell_binary(), &copy).unwrap();
    Outcome::of(lab.command(&copy).arg("init").args(NATIVE)).refused("a cell can replace it");
    assert!(!lab.exists(FILE));
    // Any set-up moves the link.
    let plain_init = || Outcome::of(lab.command(&copy).arg("init"));
    plain_init().says("a cell can replace it").ok();

    init(&lab, &NATIVE).ok();
    plain_init().refused("a cell can replace it");
    assert!(!lab.read(FILE).contains("exec hotcell"), "PATH may lead into a workspace");
    fs::remove_file(lab.path("~/.local/state/hotcell/launch/hotcell")).unwrap();
    assert_has(&findings(&lab), &["the link to hotcell leads nowhere"]);
}
