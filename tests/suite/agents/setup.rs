//! The person's instructions, skills and choice of model come along, and no credential does.

use hotcell_tests::{Lab, Mcp, Outcome, eventually};

use crate::init::init;

const TABLE: &str = "[agents.bot]\ncommand = ['sh', '-c']\nfolder = '~/.bot'\n\
    folder_env = 'BOT_HOME/bot'\n[agents.bot.setup]\nfiles = ['*.md', 'skills', '~/.shared/*']\n\
    project_settings = ['bot.json']\n\
    settings = ['settings.json', 'config.toml']\nenv = { MODEL = '{model.name}', EFFORT = '{effort}' }";
const ALL_FILES: &str = "cd && grep -rs . .bot .shared | sort";

fn run(lab: &Lab, line: &str) -> Outcome {
    lab.hotcell(&["agent", "bot", "--", line])
}

fn lab_with_dotfiles(lab: Lab) -> Lab {
    lab.policy(TABLE);
    lab.write("~/dotfiles/BOT.md", "rules\n");
    lab.write("~/dotfiles/skills/stowed/SKILL.md", "stowed\n");
    lab.write_program("~/code/linked/run", "#!/bin/sh\necho ran\n");
    lab.write("~/.bot/history", "private talk\n");
    lab.write("~/.shared/one", "shared\n");
    lab.host(
        "cd ~/.bot && mkdir -p skills/stowed && ln -s ../dotfiles/BOT.md . && \
         ln -s ~/dotfiles/skills/stowed/SKILL.md skills/stowed && ln -s ~/code/linked skills",
    )
    .ok();
    lab
}

fn comes_along_read_only(lab: &Lab) {
    let ran = run(
        lab,
        "cat ~/.bot/BOT.md ~/.bot/skills/stowed/SKILL.md ~/.shared/one; ~/.bot/skills/linked/run",
    );
    assert_eq!(ran.ok(), "rules\nstowed\nshared\nran");
    run(lab, "cat ~/.bot/history").denied("No such file");
    run(lab, "echo x >>~/.bot/BOT.md").denied("Read-only");
    run(lab, "touch ~/.bot/skills/new").denied("Read-only");
    run(lab, "touch ~/.bot/state ~/.shared/own").ok();
}

#[test]
fn symlinked_dotfiles_come_along_read_only_and_for_the_agent_alone() {
    let lab = lab_with_dotfiles(Lab::new());
    comes_along_read_only(&lab);
    assert_eq!(lab.cell(ALL_FILES).stdout, "");
    lab.write("~/dotfiles/BOT.md", "newer\n");
    assert_eq!(run(&lab, "cat ~/.bot/BOT.md").ok(), "newer");
    assert_eq!(lab.holders("~/.local/state/hotcell/agents", "stowed").len(), 1);
}

#[test]
fn they_come_into_a_container_too() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    comes_along_read_only(&lab_with_dotfiles(lab));
}

#[test]
fn a_running_agent_keeps_its_copy_through_a_reload_and_another_start() {
    let lab = lab_with_dotfiles(Lab::new());
    let line = "touch started; cat; cat ~/.bot/skills/stowed/SKILL.md";
    let first = lab.start(&["agent", "bot", "--", line]);
    eventually("it has started", || lab.exists("started"));
    eventually("it can be reloaded", || lab.hotcell(&["reload"]).status == 0);
    run(&lab, "true").ok();
    assert_eq!(first.finish().ok(), "stowed");
}

#[test]
fn no_symlink_and_no_file_brings_a_secret_in() {
    let lab = Lab::new();
    lab.policy(TABLE);
    lab.write("~/.ssh/config", "sesame\n");
    lab.write("~/taxes/2026", "sesame\n");
    lab.write("~/.bot/history", "sesame\n");
    lab.write("~/.bot/skills/good/SKILL.md", "good\n");
    lab.write("~/.bot/skills/good/.env", "KEY=sesame\n");
    lab.write("~/.bot/skills/good/call.py", "sesame('ghp_4fT9xQ2mL7vB1nR8cK3wZ6yH0dS5jA9eU2iO')\n");
    lab.write("~/.bot/skills/cloned/.git/config", "sesame\n");
    lab.write("~/.bot/skills/cloned/text", "cloned\n");
    lab.write("~/.bot/skills/huge/data", vec![b'x'; 17 << 20]);
    lab.write("~/.bot/skills/huge/a", "sesame\n");
    lab.write("skill/text", "project\n");
    lab.cell("ln -s ~/taxes skill/planted && ln -s ~/taxes/2026 NOTES.md").ok();
    lab.host(
        "cd ~/.bot && ln -s ~/.ssh/config ssh.md && ln -s ~/project/NOTES.md . && \
         ln -s gone gone.md && ln -s loop.md loop.md && mkfifo pipe.md && cd skills && \
         ln -s ~ home && ln -s .. own && ln -s ~/.ssh keys && ln -s ~/project/skill project && \
         ln -s ~/.config/hotcell policy && ln -s /proc/self/environ environ && \
         ln -s ~/taxes/2026 cloned/out && ln -s text cloned/within",
    )
    .ok();
    let ran = run(&lab, ALL_FILES);
    let expected =
        "cloned/text:cloned cloned/within:cloned good/SKILL.md:good project/text:project";
    assert_eq!(ran.ok().replace(".bot/skills/", "").replace('\n', " "), expected);
    ran.says("ssh.md is left out of the cell, because it is private").says("more parts");
}

#[test]
fn no_link_of_a_cells_brings_in_what_its_workspace_hides() {
    let lab = Lab::new();
    lab.policy(TABLE);
    lab.write("skill/SKILL.md", "skill\n");
    lab.write("conf/open", "open\n");
    lab.write("conf/target", "KEY=sesame\n");
    lab.write(".env.local", "OTHER=sesame\n");
    lab.write("~/elsewhere/file", "");
    lab.host(
        "git init -q && ln -s conf/target .env && ln .env.local conf/twin && \
         mkdir -p ~/.bot/skills && ln -s ~/project/skill ~/.bot/skills",
    )
    .ok();
    lab.cell("ln -s ../conf/open ../conf/target ../conf/twin skill").ok();
    for workspace in [".", "../elsewhere"] {
        let ran = lab.hotcell(&["agent", "bot", "--workspace", workspace, "--", ALL_FILES]);
        let expected = "skill/SKILL.md:skill\nskill/open:open";
        assert_eq!(ran.ok().replace(".bot/skills/", ""), expected);
        ran.says("twin is left out of the cell, because it is private");
    }
}

#[test]
fn a_container_on_another_machine_says_that_it_lacks_them() {
    let Some(lab) = Lab::on_far_engine("docker") else { return };
    run(&lab_with_dotfiles(lab), "true").says("do not reach an engine on another machine").ok();
}

#[test]
fn the_cell_of_an_editor_has_the_skills_that_the_editor_names_to_its_model() {
    let mut lab = Lab::new();
    lab.write_program("~/.claude/skills/okapi/feed", "#!/bin/sh\necho fed\n");
    lab.write("~/.claude/skills/okapi/.env", "KEY=sesame\n");
    let printed = |lab: &Lab| {
        let line = "cd ~/.claude/skills/okapi && ./feed; grep -s sesame .env; true";
        Mcp::start(lab).exec(line).stdout().to_owned()
    };
    assert_eq!(printed(&lab), "");
    init(&lab, &["--editor", "claude"]).ok();
    assert_eq!(printed(&lab), "fed");
    lab.set_env("CLAUDE_CONFIG_DIR", "relative");
    Mcp::start(&lab).exec("true").ok();
}

#[test]
fn only_the_named_settings_are_taken_and_a_projects_own_go_first() {
    let mut lab = Lab::new();
    lab.policy(TABLE);
    lab.set_env("BOT_HOME", lab.path("~/moved"));
    let json = "\u{feff}{\r\n// mine\r\n\"model\": {\"name\": \"big[1m]\"}, \"key\": \"sesame\",}";
    lab.write("~/moved/bot/settings.json", json);
    lab.write("~/moved/bot/config.toml", "effort = 'high'\ntoken = 'sesame'");
    lab.write("~/moved/bot/BOT.md", "moved");
    let line = "echo ${MODEL-none} ${EFFORT-none} $(cat ~/.bot/*) $(env | grep sesam[e])";
    assert_eq!(run(&lab, line).ok(), "big[1m] high moved");

    lab.write("bot.json", r#"{"model": {"name": "small"}}"#);
    assert_eq!(run(&lab, line).ok(), "none high moved");
    lab.write("bot.json", "{}");

    lab.write(".bot/config.toml", "effort = 'low'");
    lab.write("~/moved/bot/settings.json", "{\"key\": \"sesame");
    let ran = run(&lab, line);
    assert_eq!(ran.says("settings.json: it is not valid JSON").ok(), "none none moved");
    assert!(!ran.stderr.contains("sesame"));
}
