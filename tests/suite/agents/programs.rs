//! An agent's program runs wherever it was installed, and brings no login along.

use std::fs;
use std::os::unix::fs::symlink;

use hotcell_tests::Lab;

/// Prints a file of its package, and tries the user's login.
const PROGRAM: &str = "#!/bin/sh\n[ -z \"$1\" ] || cat \"$(dirname \"$(readlink -f \"$0\")\")/$1\"\n\
                       cat ~/.bot/login 2>/dev/null || echo walled\n";

fn lab_with(program: &str, link: &str, command: &str) -> Lab {
    let mut lab = Lab::new();
    lab.write("~/.bot/login", "sesame");
    let program = lab.write_program(program, PROGRAM);
    if !link.is_empty() {
        fs::create_dir_all(lab.path(link).parent().unwrap()).unwrap();
        symlink(program, lab.path(link)).unwrap();
    }
    lab.put_on_path(&["~/.local/bin", "~/bin", "~/npm/bin", "~/tools", "~/venv/bin", "bin"]);
    lab.policy(&format!("agents.bot.command = ['{command}']"));
    lab
}

#[test]
fn a_program_under_the_home_folder_runs_and_the_login_stays_out() {
    for (program, link, command, part) in [
        ("~/.local/share/bot/versions/1", "~/.local/bin/bot", "bot", ""),
        ("~/npm/lib/node_modules/bot/bin/cli", "~/npm/bin/bot", "bot", "../package.json"),
        ("~/.bot/local/node_modules/bot/cli", "~/bin/bot", "bot", "../other/index.js"),
        ("~/venv/bin/bot", "", "bot", "../lib/bot.py"),
        ("~/.bot/bin/bot", "~/tools/bot", "bot", "helper"),
        ("~/.bot/bot", "", "~/.bot/bot", ""),
        ("scripts/bot", "", "scripts/bot", "helper"),
    ] {
        let lab = lab_with(program, link, command);
        let content = if part.is_empty() { "" } else { "part\n" };
        if !part.is_empty() {
            lab.write(lab.path(program).with_file_name(part), content);
        }
        let printed = lab.hotcell(&["agent", "bot", "--", part]).ok();
        assert_eq!(printed, format!("{content}walled"), "{program}");
    }
}

#[test]
fn a_symlink_in_the_workspace_brings_no_program_in() {
    let lab = lab_with("~/.bot/bin/bot", "bin/bot", "bot");
    lab.write("~/.bot/bin/helper", "part\n");
    assert_eq!(lab.hotcell(&["agent", "bot", "--", "helper"]).status, 127);
    fs::remove_file(lab.path("bin/bot")).unwrap();
    symlink(lab.path("~/.bot/bin/bot"), lab.write("~/tools/other", "").with_file_name("bot"))
        .unwrap();
    assert_eq!(lab.hotcell(&["agent", "bot", "--", "helper"]).ok(), "part\nwalled");
}

#[test]
fn an_agents_fragment_goes_into_the_image() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    let tag = format!("hotcell-agent-{}", lab.root.file_name().unwrap().to_str().unwrap());
    let tag = tag.to_lowercase();
    let bot = "[agents.bot]\ncommand = ['/bin/bot']\n\
               image = \"RUN (echo '#!/bin/sh'; echo 'echo $1') >/bin/bot && chmod 755 /bin/bot\"";
    lab.policy(bot);
    let missing = lab.hotcell(&["agent", "bot"]);
    assert_eq!(missing.says("Add \"bot\" to container.agents").status, 127);

    let base = hotcell_tests::IMAGE;
    let built = format!("[container]\nbase = '{base}'\nimage = '{tag}'\nagents = ['bot']");
    lab.write("~/built.toml", built);
    lab.hotcell(&["image", "build", "--policy", "../built.toml"]).ok();
    let ran = lab.hotcell(&["agent", "bot", "--policy", "../built.toml", "--", "baked"]);
    lab.host(&format!("docker rmi {tag}")).ok();
    assert_eq!(ran.ok(), "baked");
}
