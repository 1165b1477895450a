//! `hotcell agent NAME --install`.

use hotcell_tests::{HttpMock, Lab, eventually};
use serde_json::json;

/// The program prints a file that lies beside it. `release` in the table's mock has that text.
fn table(mock: &HttpMock) -> String {
    format!(
        r#"[agents.bot]
command = ['bot']
install_hosts = ['localhost:{}']
install = '''
mkdir $PREFIX/bin && printf '#!/bin/sh\neval "$1"; cat %s/text\n' $PREFIX >$PREFIX/bin/bot &&
chmod +x $PREFIX/bin/bot && curl -fsS {}release >$PREFIX/text && sh -c "$(head -n 1 $PREFIX/text)"
'''"#,
        mock.port,
        mock.url("localhost")
    )
}

/// A lab whose file `~/release` is what the mock serves.
fn lab_with_a_release(text: &str) -> (Lab, HttpMock) {
    let lab = Lab::new();
    let release = lab.write("~/release", text);
    let mock = HttpMock::answering(move |_| std::fs::read(&release).ok());
    lab.policy(&table(&mock));
    (lab, mock)
}

#[test]
fn an_agent_is_installed_for_cells_alone_and_updated_whole_or_not_at_all() {
    let (lab, mock) = lab_with_a_release(": one");
    let install = || lab.hotcell(&["agent", "bot", "--install"]);
    lab.hotcell(&["agent", "bot"]).refused("hotcell agent bot --install");
    assert!(install().ok().starts_with("Installed bot"));
    assert_eq!(lab.hotcell(&["agent", "bot"]).ok(), ": one");
    assert!(lab.hotcell(&["agent", "--list"]).ok().starts_with("bot       ready"));
    lab.hotcell(&["agent", "bot", "--", "touch $0 || exit"]).denied("Read-only");
    let fetch = format!("curl -fsS {} || exit", mock.url("localhost"));
    lab.hotcell(&["agent", "bot", "--", &fetch]).denied("curl");
    assert_eq!(lab.host("command -v bot; ls -A").stdout, "");

    lab.write("~/release", "exit 3");
    assert_eq!(install().says("nothing has changed").status, 3);
    lab.write("~/release", "rm $PREFIX/bin/bot");
    assert_eq!(install().says("no program is at $PREFIX/bin/bot").status, 1);

    let running = lab.start(&["agent", "bot", "--", "touch started; cat"]);
    eventually("it has started", || lab.exists("started"));
    lab.write("~/release", ": two");
    install().ok();
    assert_eq!(lab.hotcell(&["agent", "bot"]).ok(), ": two");
    assert_eq!(running.finish().ok(), ": one");
    install().ok();
    assert_eq!(lab.holders("~/.local/state/hotcell/agents", "eval").len(), 1);
    assert_eq!(lab.host("ls ~/.local/state/hotcell/workspaces/v1 | wc -l").ok(), "1");
}

#[test]
fn no_workspace_and_no_secret_reaches_an_installation() {
    let (mut lab, mock) =
        lab_with_a_release("echo ${MOOD-calm} ${KEY-none} $(cat ~/project/file ~/planted)");
    lab.set_env("KEY", "sesame-0123456789");
    lab.policy(&format!("secrets.KEY = {{ from_env = 'KEY', expose = true }}\n{}", table(&mock)));
    lab.write("file", "project");
    lab.write("hotcell.toml", "env.set.MOOD = 'wild'");
    lab.hotcell(&["trust", "--yes"]).ok();
    assert_eq!(lab.cell("echo planted >~/planted; echo $MOOD ${#KEY}").ok(), "wild 17");
    assert!(lab.hotcell(&["agent", "bot", "--install"]).ok().starts_with("calm none\n"));

    // Another command makes another copy, which only the workspaces with that table run.
    let other = "mkdir $PREFIX/bin; ln -s /bin/false $PREFIX/bin/bot";
    lab.write("hotcell.toml", format!("agents.bot.install = '{other}'"));
    lab.hotcell(&["trust", "--yes"]).ok();
    lab.hotcell(&["agent", "bot", "--install"]).ok();
    assert_eq!(lab.hotcell(&["agent", "bot"]).status, 1);
    lab.write("hotcell.toml", "");
    lab.hotcell(&["agent", "bot"]).ok();
}

#[test]
fn no_program_that_a_cell_wrote_runs_in_an_installation() {
    let (mut lab, mock) = lab_with_a_release("own; planted; linked; shared; foreign; true");
    let mounts = "mount = [{ host = '~/shared', mode = 'rw' }]";
    lab.policy(&format!("{mounts}\n{}", table(&mock)));
    lab.write_program("~/tools/own", "#!/bin/sh\necho own\n");
    lab.write("~/shared/file", "");
    lab.write("~/other/file", "");
    let plant = |paths: &str| {
        format!("mkdir -p bin; for it in {paths}; do echo 'echo planted' >$it; chmod +x $it; done")
    };
    lab.cell(&plant("bin/planted linked ~/shared/shared")).ok();
    lab.hotcell(&["run", "--workspace", "../other", "sh", "-c", &plant("~/other/foreign")]).ok();
    lab.host("ln -s ~/project/linked ~/tools").ok();
    lab.put_on_path(&["bin", "~/tools", "~/shared", "~/other"]);
    assert_eq!(lab.cell("sh -c 'planted; linked; shared; foreign'").ok().lines().count(), 4);
    assert!(lab.hotcell(&["agent", "bot", "--install"]).ok().starts_with("own\nInstalled"));
}

#[test]
fn what_cannot_be_installed_is_refused_with_the_remedy() {
    let mut lab = Lab::new();
    lab.policy("agents.a.command = ['a']\nagents.b = { command = ['~/b'], install = 'true' }");
    lab.hotcell(&["agent", "a", "--install"]).refused("Set agents.a.install");
    lab.hotcell(&["agent", "b", "--install"]).refused("by its name alone");
    lab.hotcell(&["agent", "codex", "--install", "--backend", "docker"])
        .refused("container.agents");
    lab.set_env("PATH", lab.path("~/bin"));
    lab.hotcell(&["agent", "codex", "--install"]).refused("Install Node.js");
}

#[test]
fn a_shipped_agent_and_its_adapter_come_from_the_registry_that_npm_names() {
    let mut lab = Lab::new();
    if !lab.needs(&["npm", "node"]) {
        return;
    }
    let packages = [("@openai/codex", "codex"), ("@agentclientprotocol/codex-acp", "codex-acp")];
    let manifest = |name, program: &str| json!({ "name": name, "version": "1.0.0", "bin": { program: "cli.js" } });
    for (name, program) in packages {
        lab.write("~/package/package.json", manifest(name, program).to_string());
        lab.write("~/package/cli.js", format!("#!/usr/bin/env node\nconsole.log('{program} ran')"));
        lab.host(&format!("cd && tar czf {program}.tgz package")).ok();
    }
    let home = lab.home.clone();
    let registry = HttpMock::answering(move |request| {
        let path = request.path[1..].replace("%2f", "/");
        let Some((name, program)) = packages.into_iter().find(|it| it.0 == path) else {
            return std::fs::read(home.join(path)).ok();
        };
        let mut version = manifest(name, program);
        version["dist"] =
            json!({ "tarball": format!("http://{}/{program}.tgz", request.header("host")?) });
        let all = json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
        Some(all.to_string().into())
    });
    lab.write("~/.npmrc", format!("registry={}\nprefix=~/global\n", registry.url("localhost")));
    lab.hotcell(&["agent", "codex", "--install"]).ok();
    lab.set_env("OPENAI_API_KEY", "sesame-0123456789");
    assert_eq!(lab.hotcell(&["agent", "codex"]).ok(), "codex ran");
    let programs =
        lab.host("ls ~/.local/state/hotcell/agents/v1/programs/*/current/files/bin").ok();
    assert_eq!(programs, "codex\ncodex-acp");
    assert!(!lab.exists("~/global"));
}
