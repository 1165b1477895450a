//! What a cell can leave behind to get a later cell a wider policy.

use hotcell_tests::{Lab, hotcell_binary};

/// Writes a policy that shows `~/Documents` to `planted/policy.toml`.
const PLANT: &str = r#"mkdir planted && echo 'mount.host = "~/Documents"' >planted/policy.toml"#;

fn lab_with_diary() -> Lab {
    let lab = Lab::new();
    lab.write("~/Documents/diary", "private");
    lab
}

#[test]
fn a_cell_cannot_make_the_users_config_folder() {
    let mut lab = lab_with_diary();
    lab.write("~/.config/editor", "");
    lab.workspace = lab.path("~/.config");
    lab.cell(PLANT).ok();
    lab.cell("mv -T planted hotcell").denied("Permission denied");
    lab.cell("cat ~/Documents/diary").denied("No such file");

    lab.host("cp planted/policy.toml hotcell/").ok();
    assert_eq!(lab.cell("cat ~/Documents/diary").ok(), "private");
}

#[test]
fn a_cell_cannot_replace_a_symlink_to_hotcells_own_folders() {
    let mut lab = Lab::new();
    lab.host("mkdir ~/config ~/state && ln -s ~/config ~/state . && ln -s ~/state other").ok();
    lab.set_env("XDG_CONFIG_HOME", lab.path("config"));
    lab.set_env("XDG_STATE_HOME", lab.path("state"));
    lab.cell("rm other").ok();
    for link in ["config", "state"] {
        lab.cell_proposes(&format!("rm {link}"), link).denied("Operation not permitted");
        lab.cell_proposes(&format!("ln -sfn elsewhere {link}"), link).ok();
    }
}

#[test]
fn a_cell_cannot_replace_a_symlink_to_its_policy() {
    let lab = lab_with_diary();
    lab.write("kept/policy.toml", "");
    lab.host("ln -s kept current").ok();
    let cell =
        |line| lab.hotcell(&["run", "--policy", "current/policy.toml", "--", "bash", "-c", line]);
    cell(PLANT).ok();
    cell("ln -sfn planted current").says("waits as a proposal").ok();
    cell("cat ~/Documents/diary").denied("No such file");

    lab.host("ln -sfn planted current").ok();
    assert_eq!(cell("cat ~/Documents/diary").ok(), "private");
}

#[test]
fn a_symlink_in_a_writable_mount_does_not_move_another_mount_or_an_env_file() {
    let lab = lab_with_diary();
    lab.write("~/Documents/values", "A=private");
    lab.write("~/shared/data/values", "A=open");
    let shared = "[[mount]]\nhost = '~/shared'\nmode = 'rw'\n";
    let with_mount = format!("{shared}[[mount]]\nhost = '~/shared/data'\nguest = '/data'");
    lab.policy(&with_mount);
    assert_eq!(lab.cell("cat /data/values").ok(), "A=open");
    let swap = "cd ~/shared && mv data old && ln -s ~/Documents data";
    lab.cell(swap).denied("busy");
    lab.policy(shared);
    lab.cell(swap).ok();
    lab.policy(&with_mount);
    lab.cell("cat /data/diary").refused("a cell can change");

    lab.policy(&format!("env.files = ['~/shared/data/values']\n{shared}"));
    lab.cell("echo $A").refused("a cell can change");
    lab.policy(&format!("env.files = ['~/shared/old/values']\n{shared}"));
    assert_eq!(lab.cell("echo $A").ok(), "open");
}

#[test]
fn a_symlink_in_another_workspace_does_not_move_a_mount() {
    let mut lab = lab_with_diary();
    lab.cell("ln -s ~/Documents assets").ok();
    lab.host("mkdir ~/second && ln -s Documents ~/mine").ok();
    lab.workspace = lab.path("~/second");
    lab.policy("mount = { host = '~/project/assets', guest = '/data' }");
    lab.cell("cat /data/diary").refused("a cell can change");
    lab.policy("mount = { host = '~/mine', guest = '/data' }");
    assert_eq!(lab.cell("cat /data/diary").ok(), "private");
}

#[test]
fn a_repository_made_in_a_subfolder_does_not_shed_the_workspaces_policy() {
    let lab = Lab::with_repository();
    lab.write("hotcell.toml", "paths.private = ['*.plan']");
    lab.write("app/a.plan", "private");
    let in_app = |options: &str, line: &str| {
        let hotcell = hotcell_binary();
        lab.host(&format!("cd app && '{}' run {options} -- {line}", hotcell.display()))
    };
    in_app("", "cat a.plan").withheld();
    in_app("", "git init -q").ok();
    in_app("", "cat a.plan").refused("--workspace");
    in_app("--workspace ..", "cat a.plan").withheld();

    in_app("--workspace .", "true").ok();
    assert_eq!(in_app("", "cat a.plan").ok(), "private");
}

#[test]
fn a_forged_virtualenv_reveals_no_symlink_of_the_host() {
    let lab = Lab::new();
    lab.host("mkdir -p ~/Documents/plans && ln -s plans ~/Documents/current").ok();
    let up = "../".repeat(lab.home.components().count() + 2);
    lab.cell(&format!(
        "mkdir .venv; echo home = ~/Documents/current/{up}usr/bin >.venv/pyvenv.cfg"
    ))
    .ok();
    lab.host("test -x $(cut -d' ' -f3 .venv/pyvenv.cfg)/env").ok();
    lab.cell("ls ~/Documents").denied("No such file");
}
