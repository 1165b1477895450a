//! What a cell sees of the machine: system folders, its home, mounts and overlays.

use std::io::{BufRead, BufReader, Write};

use hotcell_tests::{Lab, Mcp, Outcome, Process, eventually, hotcell_binary};

/// A cell that has run `first`, and waits to run `then`.
struct Waiting(Process);

impl Waiting {
    fn start(lab: &Lab, first: &str, then: &str) -> Self {
        let line = format!("set -e; {first}; echo ready; read; {then}");
        let mut cell = lab.start(&["run", "--timeout", "180s", "--", "bash", "-c", &line]);
        let mut said = String::new();
        BufReader::new(cell.stdout.as_mut().unwrap()).read_line(&mut said).unwrap();
        assert!(said == "ready\n", "{:#?}", cell.finish());
        Self(cell)
    }

    fn resume(mut self) -> Outcome {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.0.finish()
    }
}

/// Runs `line` in a cell, on a machine whose mounts bubblewrap has changed by `options`.
fn cell_on_changed_machine(lab: &Lab, options: &[&str], line: &str) -> Outcome {
    let mut command = lab.command(hotcell_tests::bwrap());
    command.args(["--dev-bind", "/", "/"]).args(options).arg(hotcell_binary());
    Outcome::of(command.args(["run", "--", "bash", "-c", line]))
}

fn mount(host: &str, guest: &str, mode: &str) -> String {
    format!("[[mount]]\nhost = '{host}'\nguest = '{guest}'\nmode = '{mode}'\n")
}

#[test]
fn system_folders_are_the_hosts_and_read_only() {
    let lab = Lab::new();
    let look = "stat -c %N /bin /lib /usr; cat /etc/os-release; getconf _NPROCESSORS_CONF";
    assert_eq!(lab.cell(look).ok(), lab.host(look).ok());
    let options = lab.cell("for at in /usr /etc; do findmnt -no VFS-OPTIONS -T $at; done").ok();
    assert_eq!(options.lines().filter(|line| line.starts_with("ro,")).count(), 2, "{options}");
}

#[test]
fn the_rest_of_the_machine_is_absent() {
    let lab = Lab::new();
    let others = lab.write(lab.root.join("other-user/notes"), "private");
    lab.write("~/Documents/notes", "private");
    lab.write("~/sibling/notes", "private");
    lab.write("notes", "shared");
    assert_eq!(lab.cell("cat notes").ok(), "shared");
    for path in
        ["~/Documents", "../sibling", others.to_str().unwrap(), "/var/log", "/sys/kernel/notes"]
    {
        lab.host(&format!("ls {path}")).ok();
        lab.cell(&format!("ls {path}")).denied("No such file");
    }
}

#[test]
fn the_user_and_the_host_have_names() {
    let lab = Lab::new();
    let line = r#"[ "$(whoami)" = "$USER" ] && id -gn >/dev/null &&
                  getent hosts localhost "$(uname -n)" >/dev/null && id -u"#;
    assert_eq!(lab.cell(line).ok(), lab.host("id -u").ok());
}

#[test]
fn ssh_accepts_the_files_that_it_includes() {
    let lab = Lab::new();
    if !lab.needs(&["ssh"]) {
        return;
    }
    // `-G` only prints the settings. tests/scripts/as-ordinary-user provides this file.
    let settings = lab.cell("ssh -G included.test").ok();
    let included = lab.exists("/etc/ssh/ssh_config.d/included.conf");
    assert!(settings.contains(if included { "\nport 2222\n" } else { "\nport " }), "{settings}");
}

#[test]
fn the_home_lasts_per_workspace_and_is_not_the_users() {
    let mut lab = Lab::new();
    assert_eq!(lab.cell("echo kept >~/note; echo $HOME").ok(), lab.home.to_str().unwrap());
    assert_eq!(lab.cell("cat ~/note").ok(), "kept");
    assert!(!lab.exists("~/note"));

    lab.workspace = lab.root.join("outside-home");
    lab.write("file", "seen");
    assert_eq!(lab.cell("cat file").ok(), "seen");
    lab.cell("cat ~/note").denied("No such file");
}

#[test]
fn a_home_named_through_a_symlink_keeps_that_name() {
    let mut lab = Lab::new();
    lab.write_program("~/.cargo/bin/tool", "#!/bin/sh\necho works");
    lab.host("ln -s home ~/../named").ok();
    let named = lab.root.join("named");
    lab.set_env("HOME", &named);
    lab.put_on_path(&[named.join(".cargo/bin").to_str().unwrap()]);
    let line = "echo $HOME; command -v tool; tool; ls -d ~/project";
    assert_eq!(lab.cell(line).ok(), lab.host(line).ok());
}

#[test]
fn a_home_beneath_a_system_folder_is_still_private() {
    let mut lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    lab.write("~/diary", "private");
    lab.write("~/../installed", "system ");
    lab.write("file", "work");
    lab.set_env("HOME", "/opt/home");
    let options = ["--bind", lab.root.to_str().unwrap(), "/opt", "--chdir", "/opt/home/project"];
    let run = |line| cell_on_changed_machine(&lab, &options, line);
    assert_eq!(run("touch new ~/new && cat /opt/installed file").ok(), "system work");
    run("cat ~/diary").denied("No such file");
    run("touch /opt/new").denied("Read-only");
    assert!(lab.exists("new") && !lab.exists("~/new"));
}

#[test]
fn a_home_that_is_the_root_folder_gets_a_stand_in() {
    let mut lab = Lab::new();
    lab.set_env("HOME", "/");
    lab.set_env("XDG_STATE_HOME", lab.root.join("state"));
    lab.set_env("XDG_CONFIG_HOME", lab.root.join("config"));
    assert_eq!(lab.cell("touch ~/new && echo $HOME").says("HOME is").ok(), "/home/hotcell");
}

#[test]
fn what_a_cell_leaves_in_its_home_misleads_no_later_cell() {
    let lab = Lab::new();
    let outside = lab.root.join("outside");
    lab.write(outside.join("keep"), "untouched");
    let outside = outside.display();
    lab.cell(&format!(
        "cd; ln -s {outside} .cargo; ln -s {outside}/keep .npmrc; mkfifo .cache; \
         mkdir -p .m2/settings.xml/full; mkdir -m 0 .npm; chmod 0 ."
    ))
    .ok();

    let files =
        ["~/.cargo/bin/a", "~/.npmrc", "~/.cache/pip/a", "~/.m2/settings.xml", "~/.npm/_npx/a"];
    for file in files {
        lab.write(file, "host\n");
    }
    assert_eq!(lab.cell(&format!("cat {}", files.join(" "))).ok(), ["host"; 5].join("\n"));
    assert_eq!(lab.host(&format!("cd {outside}; ls -A; cat keep")).ok(), "keep\nuntouched");
}

#[test]
fn mounts_have_their_modes_and_nest() {
    let lab = Lab::new();
    for file in ["~/data/file", "~/data/out/file", "~/data/out/scratch/file", "~/one", "~/two"] {
        lab.write(file, "host\n");
    }
    let mounts = [
        mount("~/data/out/scratch", "/data/out/scratch", "cow"),
        mount("~/data", "/data", "ro"),
        mount("~/data/out", "/data/out", "rw"),
        mount("~/one", "/files/one", "ro"),
        mount("~/two", "/files/two", "rw"),
    ];
    lab.policy(&mounts.concat());

    lab.cell("cat /data/file && echo cell >/data/file").denied("Read-only");
    let changed = "/data/out/file /data/out/scratch/file /files/two";
    lab.cell(&format!("echo cell | tee {changed}")).ok();
    assert_eq!(lab.cell(&format!("cat {changed} /files/one | xargs")).ok(), "cell cell cell host");
    let on_host = lab.host("cd; cat data/out/file data/out/scratch/file two | xargs").ok();
    assert_eq!(on_host, "cell host cell");
    lab.cell("echo cell >/files/one").denied("Read-only");
}

#[test]
fn a_mount_that_has_no_place_is_refused() {
    let lab = Lab::new();
    lab.write("~/data/file", "data");
    lab.host("mkdir there; ln -s /etc link").ok();
    let at = |guest: &str| {
        lab.policy(&mount("~/data", lab.path(guest).to_str().unwrap(), "ro"));
        lab.cell("cat there/file")
    };
    assert_eq!(at("there").ok(), "data");
    at("missing").refused("Create");
    at("/usr/no-such-folder").refused("Create that on the host");
    at("link").refused("symlink");
    assert!(!lab.exists("missing"));
}

#[test]
fn the_home_folder_itself_can_be_mounted() {
    for mode in ["ro", "cow"] {
        let lab = Lab::new();
        lab.write("~/diary", "shown");
        lab.write("~/.cargo/registry/crate", "");
        lab.write("~/.cargo/credentials.toml", "SECRET");
        lab.policy(&format!("[[mount]]\nhost = '~'\nmode = '{mode}'"));

        let line = "touch new ~/.cargo/registry/new && cat ~/diary";
        assert_eq!(lab.cell(line).ok(), "shown");
        assert_eq!(lab.cell("touch ~/new").status == 0, mode == "cow");
        lab.cell("! grep -s SECRET ~/.cargo/credentials.toml").ok();
        lab.cell("ls ~/.local/state/hotcell/workspaces").denied("Permission denied");
        assert!(lab.exists("new") && !lab.exists("~/new") && !lab.exists("~/.cargo/registry/new"));
    }
}

#[test]
fn agents_logins_stay_private_under_a_mount_of_the_home_folder() {
    let lab = Lab::new();
    let logins = ".gemini/gemini-credentials.json .gemini/mcp-oauth-tokens.json .gemini/.env \
        .gemini/a2a-oauth-tokens.json .codex/.credentials.json .codex/.env .codex/secrets/a.age \
        .copilot/config.json .copilot/mcp-oauth-config/a.json .copilot/mcp-secrets/a \
        .claude/backups/a .claude.json.backup .local/share/opencode/mcp-auth.json \
        .qwen/oauth_creds.json .local/share/amp/secrets.json .config/goose/secrets.yaml \
        .cline/data/secrets.json .config/Cursor/User/globalStorage/state.vscdb.backup";
    for login in logins.split(' ') {
        lab.write(format!("~/{login}"), "SECRET");
    }
    lab.write("~/.gemini/GEMINI.md", "shown");
    lab.policy("[[mount]]\nhost = '~'\nmode = 'ro'");
    let read = lab.cell(&format!("cd && cat {logins} | grep -v ^#; cat .gemini/GEMINI.md"));
    assert_eq!(read.says("Permission denied").ok(), "shown");
}

#[test]
fn concurrent_cells_have_overlays_of_their_own() {
    let lab = Lab::new();
    lab.write("~/.cache/pip/wheel", "host");
    let wheel = "~/.cache/pip/wheel";
    let first = Waiting::start(&lab, &format!("echo first >{wheel}"), &format!("cat {wheel}"));
    let second = Waiting::start(
        &lab,
        &format!("grep -q host {wheel}; echo second >{wheel}"),
        &format!("cat {wheel}"),
    );
    assert_eq!(first.resume().ok(), "first");
    assert_eq!(second.resume().ok(), "second");

    let copies = || lab.host("find ~/.local/state -name wheel | wc -l").ok();
    assert_eq!(copies(), "2");
    assert_eq!(lab.cell(&format!("cat {wheel}")).ok(), "first");
    assert_eq!(copies(), "1", "the second cell's changes are cleared away");
}

#[test]
fn what_the_kernel_leaves_of_an_overlay_does_not_pile_up() {
    let lab = Lab::new();
    lab.write("~/.cache/pip/wheel", "host");
    for _ in 0..3 {
        assert_eq!(lab.cell("cat ~/.cache/pip/wheel").ok(), "host");
    }
    let left = || lab.host("ls -A ~/.local/state/hotcell/workspaces/v1/*/overlays/spent").ok();
    eventually("the monitor empties the trash", || left().is_empty());
}

#[test]
fn the_hands_do_not_answer_to_the_projects_name() {
    let lab = Lab::new();
    assert!(lab.cell("pgrep -f 'hotcell-hand[s]'").ok().starts_with("1\n"));
    assert_eq!(lab.cell("pgrep -af 'projec[t]'").status, 1);
}

#[test]
fn an_earlier_cells_changes_never_hide_the_hosts_newer_files() {
    let lab = Lab::new();
    let files = "changed removed remade/deep/file gone/deep/file";
    lab.host(&format!(
        "mkdir -p ~/.cache/pip/{{remade,gone}}/deep; cd ~/.cache/pip; \
         echo old | tee {files} stays-changed stays-removed"
    ))
    .ok();
    lab.cell(
        "cd ~/.cache/pip && rm -r removed stays-removed remade gone && mkdir remade both && \
         echo cell | tee changed stays-changed added both/cells",
    )
    .ok();
    // With an old mtime, as unpacking an archive leaves.
    let update =
        format!("mkdir both; echo new | tee {files} added both/hosts; touch -d 2001-01-01 changed");
    lab.host(&format!("cd ~/.cache/pip; {update}")).ok();

    let look = |line: &str| lab.cell(&format!("cd ~/.cache/pip; {line} | xargs")).ok();
    assert_eq!(look(&format!("cat {files} added both/hosts")), ["new"; 6].join(" "));
    assert_eq!(look("cat stays-*"), "cell");
}

#[test]
fn an_overlay_that_a_cell_closed_does_not_stop_the_next() {
    let lab = Lab::new();
    lab.write("~/.cache/pip/folder/wheel", "host");
    lab.cell("chmod 0 ~/.cache/pip/folder ~/.cache/pip").ok();
    assert_eq!(lab.cell("chmod 700 ~/.cache/pip{,/folder}; cat ~/.cache/pip/*/wheel").ok(), "host");
}

#[test]
fn a_cache_with_a_mount_inside_is_read_only_with_a_note() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    lab.write("~/disk/wheel", "seen");
    lab.write("~/.cache/pip/inner/covered", "");
    let (disk, inner) = (lab.path("~/disk"), lab.path("~/.cache/pip/inner"));
    let options = ["--bind", disk.to_str().unwrap(), inner.to_str().unwrap()];
    let run = |line| cell_on_changed_machine(&lab, &options, line);
    assert_eq!(run("cat ~/.cache/pip/inner/wheel").says("read-only").ok(), "seen");
    run("touch ~/.cache/pip/inner/new").denied("Read-only");
}

#[test]
fn a_second_cell_cannot_remove_the_firsts_mount_points() {
    let lab = Lab::new();
    lab.write("~/sets/data/file", "still here");
    lab.policy("[[mount]]\nhost = '~/sets/data'");
    let first = Waiting::start(&lab, "mkdir ~/plain", "cat ~/sets/data/file");

    lab.policy("");
    lab.cell("rmdir ~/plain").ok();
    lab.cell("rmdir ~/sets/data").denied("busy");
    lab.cell("mv ~/sets ~/moved").denied("busy");
    assert_eq!(first.resume().ok(), "still here");
    lab.cell("[ ! -e ~/sets/data ] && mv ~/sets ~/moved").ok();
}

#[test]
fn a_running_cell_cannot_remove_a_later_cells_mount_points() {
    let lab = Lab::new();
    let mut earlier = Mcp::start(&lab);
    assert_eq!(earlier.exec("mkdir ~/plain && echo made").stdout(), "made");

    lab.write("~/data/file", "still here");
    lab.policy("[[mount]]\nhost = '~/data'");
    let later = Waiting::start(&lab, "true", "cat ~/data/file");
    let left = earlier.exec("cd; rmdir plain data; ls");
    assert_eq!(left.stdout(), "data\nproject");
    assert_eq!(later.resume().ok(), "still here");
}

#[test]
fn an_account_file_in_latin_1_keeps_its_accounts() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    lab.write("~/passwd", b"root:x:0:0::/root:/bin/sh\nrene:x:7:7:Ren\xe9:/home/rene:/bin/sh\n");
    let machine = hotcell_tests::bwrap()
        + " --dev-bind / / --ro-bind ~/passwd /etc/passwd --unshare-user --uid 7";
    let names = "run -- sh -c 'echo $USER; id -nu 0'";
    let ran = lab.host(&format!("{machine} {} {names}", hotcell_binary().display()));
    assert_eq!(ran.ok(), "rene\nroot");
}
