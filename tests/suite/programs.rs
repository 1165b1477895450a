//! A program that starts from `PATH` outside starts inside.

use hotcell_tests::Lab;

/// A lab with the empty folder `~/path` on its `PATH`.
fn lab() -> Lab {
    let mut lab = Lab::new();
    lab.host("mkdir ~/path").ok();
    lab.put_on_path(&["~/path"]);
    lab
}

/// Runs `line` outside and in two cells, of which the second goes by what the first has found.
#[track_caller]
fn same_inside(lab: &Lab, line: &str) -> String {
    let outside = lab.host(line).ok();
    assert_eq!([lab.cell(line).ok(), lab.cell(line).ok()], [outside.as_str(); 2]);
    outside
}

#[test]
fn symlinks_lead_to_programs_from_any_folder() {
    let mut lab = lab();
    let script = "#!/bin/sh\ncat $(dirname $(readlink -f $0))/../share/data";
    for (prefix, name) in
        [("~/stow/a", "stowed"), ("~/brew/Cellar/b/1", "brewed"), ("~/store/c", "nixed")]
    {
        lab.write_program(format!("{prefix}/bin/{name}"), script);
        lab.write(format!("{prefix}/share/data"), format!("{name} "));
        lab.write(format!("{prefix}/notes"), "private");
    }
    lab.host(
        "cd; mkdir -p brew/bin store/env/bin && ln -s ../stow/a/bin/stowed path &&
         ln -s ../Cellar/b/1/bin/brewed brew/bin && ln -s ~/store/c/bin/nixed store/env/bin &&
         ln -s store/env generation-1 && ln -s generation-1 .profile-link",
    )
    .ok();
    lab.put_on_path(&["~/path", "~/brew/bin", "~/.profile-link/bin"]);
    assert_eq!(same_inside(&lab, "stowed; brewed; nixed").trim(), "stowed brewed nixed");
    lab.cell("cat ~/stow/a/notes").denied("No such file");
}

#[test]
fn scripts_get_their_interpreters_and_what_they_hand_over_to() {
    let lab = lab();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.host("python3 -m venv --without-pip ~/envs/a && cd ~/envs/a/lib/*/site-packages && echo 'print(1)' >one.py").ok();
    lab.write_program(
        "~/path/first",
        format!("#!{}/envs/a/bin/python\nimport one", lab.home.display()),
    );
    lab.write_program("~/apps/b/second", "#!/bin/sh\necho 2");
    lab.write_program("~/path/second", "#!/bin/sh\nexec \"$HOME/apps/b/second\" \"$@\"");
    lab.write("~/apps/c/third.py", "print(3)");
    lab.write_program("~/path/third", "#!/bin/sh\nexit 1");
    assert_eq!(same_inside(&lab, "first; second"), "1\n2");
    // A change in place is noticed too.
    lab.write_program("~/path/third", "#!/bin/sh\npython3 ~/apps/c/third.py \"$@\"");
    assert_eq!(same_inside(&lab, "third"), "3");
}

#[test]
fn libraries_are_found_as_the_loader_finds_them() {
    let mut lab = lab();
    if !lab.needs(&["cc"]) {
        return;
    }
    lab.write("~/loose/notes", "private");
    lab.host(
        "cd; mkdir -p sdk/lib by-variable; set -e
         build() { echo \"$1\" | cc -x c - \"${@:2}\"; }
         build 'int a(void) { return 1; }' -shared -o loose/liba.so
         build 'int a(void); int b(void) { return a() + 2; }' -shared -o sdk/lib/libb.so -Lloose -la -Wl,-rpath,'$ORIGIN/../../loose'
         build 'int c(void) { return 4; }' -shared -o by-variable/libc4.so
         build 'int b(void), c(void); int main(void) { return b() + c(); }' -o path/sum -Lsdk/lib -lb -Lby-variable -lc4 -Wl,-rpath,$HOME/sdk/lib",
    )
    .ok();
    lab.set_env("LD_LIBRARY_PATH", lab.path("~/by-variable"));
    assert_eq!(same_inside(&lab, "sum; echo $?"), "7");
    lab.cell("cat ~/loose/notes").denied("No such file");
}

#[test]
fn a_linked_package_comes_without_its_secrets_and_its_history() {
    let mut lab = lab();
    if !lab.needs(&["node"]) {
        return;
    }
    lab.write_program("~/src/tool/cli.js", "#!/usr/bin/env node\nrequire('./src/main')");
    lab.write("~/src/tool/src/main.js", "console.log(require('../package.json').name)");
    lab.write("~/src/tool/package.json", r#"{"name": "tool"}"#);
    for file in [".env", "src/id_rsa", ".git/objects/old"] {
        lab.write(format!("~/src/tool/{file}"), "KEY=hunter2\n");
    }
    lab.host(
        "mkdir -p ~/npm/{bin,lib/node_modules/@me} && ln -s ~/src/tool ~/npm/lib/node_modules/@me &&
         ln -s ../lib/node_modules/@me/tool/cli.js ~/npm/bin/tool",
    )
    .ok();
    lab.put_on_path(&["~/npm/bin"]);
    assert_eq!(same_inside(&lab, "tool"), "tool");
    assert_eq!(
        lab.cell("cd ~/src/tool; grep -rls -e hunter2 -e console .; true").ok(),
        "./src/main.js"
    );
}

#[test]
fn a_note_says_what_a_program_lacks_and_how_to_ask() {
    let lab = lab();
    lab.write_program(
        "~/scripts/report",
        "#!/bin/sh\ncat $(dirname $(readlink -f $0))/data || $0.x",
    );
    lab.write("~/scripts/data", "data");
    lab.write_program("~/.ssh/helper", "#!/bin/sh\necho hunter2");
    lab.host("ln -s ~/scripts/report ~/.ssh/helper ~/path").ok();
    let grant = format!("hotcell grant {}", lab.path("~/scripts").display());
    lab.cell("report").says(&grant).denied("No such file");
    lab.cell("helper").says("it is private").denied("not found");
    lab.hotcell(&["run", "--", "helper"]).says("it is private");
    assert!(!lab.cell("ls missing").stderr.contains("may need"));
    lab.policy("[[mount]]\nhost = '~/scripts'");
    assert_eq!(lab.cell("report").ok(), "data");
}

#[test]
fn a_program_that_a_cell_wrote_brings_nothing_into_a_later_cell() {
    let mut lab = lab();
    lab.write_program("~/secret/bin/run", "#!/bin/sh\necho hunter2");
    lab.host("ln -s ~/project/script ~/project/link ~/path").ok();
    lab.cell(
        "echo \"#!$HOME/secret/bin/run\" >script; chmod +x script; ln -s ~/secret/bin/run link",
    )
    .ok();
    assert_eq!(lab.host("script; link").ok(), "hunter2\nhunter2");
    for workspace in ["~/project", "~/other"] {
        lab.workspace = lab.path(workspace);
        lab.write("file", "");
        lab.cell("test -f ~/path/script && test ! -e ~/secret").ok();
        lab.cell("script").says("a cell could have changed");
    }
}

/// Lists the files beneath `folder` in which a cell finds the secret.
fn leaked(lab: &Lab, folder: &str) -> String {
    lab.cell(&format!("grep -rls hunter2 {folder}; true")).ok()
}

#[test]
fn private_files_beside_a_program_stay_hidden() {
    for setup in ["true", "git init -q ~/api && touch ~/api/share/{1..300}"] {
        let lab = lab();
        lab.write_program("~/api/bin/ctl", "#!/bin/sh\ncat ~/api/share/data");
        lab.write("~/api/share/data", "data");
        for file in ["api/bin/.env", "api/lib/id_rsa", "api/share/prod.env", "path/.env"] {
            lab.write(format!("~/{file}"), "KEY=hunter2\n");
        }
        lab.host(&format!("ln -s ~/api/bin/ctl ~/path && {setup}")).ok();
        assert_eq!(same_inside(&lab, "ctl"), "data");
        assert_eq!(leaked(&lab, "~/api ~/path"), "");
    }
}

#[test]
fn a_marker_that_a_cell_made_widens_no_other_workspace() {
    let mut lab = lab();
    lab.write_program("~/project/bin/ctl", "#!/bin/sh\necho ran");
    for folder in ["src", "conf", "opt", "ssl"] {
        lab.write(format!("{folder}/notes"), "hunter2");
    }
    lab.host("ln -s ~/project/bin/ctl ~/path").ok();
    lab.cell("mkdir lib && touch go.env release lib/jvm.cfg Cellar conda-meta").ok();
    lab.workspace = lab.path("~/other");
    lab.write("file", "");
    assert_eq!(lab.cell("ctl").ok(), "ran");
    assert_eq!(leaked(&lab, "~/project"), "");
}

#[test]
fn no_history_comes_with_a_program() {
    let mut lab = lab();
    lab.write_program("~/cli/cli.js", "#!/bin/sh\necho ran");
    lab.write("~/cli/package.json", "{}");
    for store in ["cli/sub/.git", "cli/a/b/.hg", "cli/a/.jj", "cli/bare", "path/.git"] {
        lab.write(format!("~/{store}/objects/old"), "hunter2");
    }
    lab.host(
        "cd; git init -q --bare cli/bare && mkdir -p npm/{bin,lib/node_modules} &&
         ln -s ~/cli npm/lib/node_modules && ln -s ../lib/node_modules/cli/cli.js npm/bin/cli",
    )
    .ok();
    lab.put_on_path(&["~/path", "~/npm/bin"]);
    assert_eq!(same_inside(&lab, "cli"), "ran");
    assert_eq!(leaked(&lab, "~/cli ~/path"), "");
}

#[test]
fn a_note_says_when_a_namesake_runs_in_place_of_a_program() {
    let mut lab = lab();
    lab.write_program("~/path/tool", "#!/bin/sh\necho other");
    lab.write_program("~/opt/tool", "#!/bin/sh\necho mine");
    lab.host("mkdir -p ~/dot/bin && ln -s ~/opt/tool ~/dot/bin && ln -s ~/opt ~/dot/linked").ok();
    let (project, dot) = (lab.workspace.clone(), lab.path("~/dot"));
    lab.put_on_path(&["~/dot/bin", "~/path"]);
    let before = lab.cell("tool");
    assert!(before.ok() == "mine" && !before.stderr.contains("in place of"));
    lab.workspace = dot;
    lab.cell("true").ok();
    lab.workspace = project;
    let grant = format!("hotcell grant {}", lab.path("~/opt").display());
    for entry in ["~/dot/bin", "~/dot/linked"] {
        lab.put_on_path(&[entry, "~/path"]);
        for _ in 0..2 {
            assert_eq!(lab.cell("tool").says("may run in place of").says(&grant).ok(), "other");
        }
    }
}
