//! The user's toolchains work in a cell, and bring nothing else with them.

use hotcell_tests::{Lab, Outcome, hotcell_binary, test_virtualenv};

const NVM_BIN: &str = "~/.nvm/versions/node/v22.1.0/bin";

/// Copies the system's Python to `~/opt/python`, where no list of toolchains expects one.
fn install_python(lab: &Lab) {
    lab.host(
        r#"set -e; real=$(realpath /usr/bin/python3); name=${real##*/}; top=~/opt/python
        mkdir -p $top/bin $top/lib/$name; cp $real $top/bin; ln -s $name $top/bin/python3
        ln -s /usr/lib/$name/* $top/lib/$name"#,
    )
    .ok();
    lab.write("~/opt/python/notes", "private");
}

#[track_caller]
fn same_inside(lab: &Lab, line: &str) -> String {
    let outside = lab.host(line).ok();
    assert_eq!(lab.cell(line).ok(), outside);
    outside
}

#[test]
fn programs_are_found_where_they_are_outside() {
    let mut lab = Lab::new();
    lab.use_installed_toolchains();
    if !lab.needs(&["node", "python3", "cargo"]) {
        return;
    }
    lab.host(&format!(
        "python3 -m venv --without-pip ~/envs/app && mkdir -p {NVM_BIN} && \
         cp \"$(command -v node)\" {NVM_BIN} && ln -s ../lib/cli.js {NVM_BIN}/npm"
    ))
    .ok();
    lab.write_program(format!("{NVM_BIN}/../lib/cli.js"), "#!/usr/bin/env node\nconsole.log(7)");
    let path = lab.host(&format!("echo {NVM_BIN}:$HOME/envs/app/bin:$PATH")).ok();
    lab.set_env("PATH", path);

    let found = same_inside(&lab, "command -v node python3 cargo; echo $PATH");
    assert!(found.contains(".nvm/versions") && found.contains("envs/app/bin/python3"), "{found}");
    same_inside(&lab, "npm && python3 -c 'import sys; print(sys.prefix, sys.base_prefix)'");
}

#[test]
fn rustup_shows_the_same_toolchain() {
    let mut lab = Lab::new();
    lab.use_installed_toolchains();
    if lab.needs(&["rustup"]) {
        same_inside(&lab, "rustup show && rustc -V && cargo -V");
    }
}

#[test]
fn pyenv_rehashes_without_touching_the_users_shims() {
    let mut lab = Lab::new();
    lab.use_installed_toolchains();
    if !lab.needs(&["pyenv"]) {
        return;
    }
    let shims = || lab.host("ls -lA --full-time $PYENV_ROOT/shims").ok();
    let before = shims();
    lab.cell("pyenv rehash && touch $PYENV_ROOT/shims/made-in-a-cell").ok();
    assert_eq!(shims(), before);
    same_inside(&lab, "pyenv versions && python3 -V");
}

#[test]
fn uv_runs_and_installs_from_the_users_cache() {
    let Some(venv) = test_virtualenv() else { return };
    let mut lab = Lab::new();
    lab.put_on_path(&[venv.join("bin").to_str().unwrap()]);
    same_inside(&lab, "uv run --offline python -V");

    // The wheel is served once, on the host, so the cell can only have it from the cache.
    lab.write("~/wheel/tiny.py", "print('from the cache')\n");
    let info = "~/wheel/tiny-1.dist-info";
    lab.write(format!("{info}/METADATA"), "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n");
    lab.write(format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    lab.write(format!("{info}/RECORD"), "");
    lab.write(
        "~/serve.py",
        "import http.server as h, subprocess, threading\n\
         server = h.ThreadingHTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n\
         threading.Thread(target=server.serve_forever, daemon=True).start()\n\
         url = f'http://127.0.0.1:{server.server_port}/tiny-1-py3-none-any.whl'\n\
         subprocess.run(['uv', 'pip', 'install', '--no-index', '--target', 'x', url], check=True)\n\
         print(url)\n",
    );
    let serve = "cd ~/wheel && python -m zipfile -c tiny-1-py3-none-any.whl * && python ~/serve.py";
    let url = lab.host(serve).ok();
    let cache = || lab.host("ls -lRA --full-time ~/.cache/uv").ok();
    let before = cache();
    let line = format!("uv venv -q && uv pip install --offline {url} && .venv/bin/python -m tiny");
    let installed = lab.cell(&line);
    assert_eq!(installed.ok(), "from the cache");
    assert!(!installed.stderr.contains("warning"), "{installed:#?}");
    assert_eq!(cache(), before);
}

#[test]
fn a_virtualenv_brings_its_base_interpreter_and_no_more() {
    let mut lab = Lab::new();
    install_python(&lab);
    lab.host("~/opt/python/bin/python3 -m venv --without-pip .venv").ok();
    let base = same_inside(&lab, ".venv/bin/python -c 'import sys; print(sys.base_prefix)'");
    assert!(base.ends_with("opt/python"), "{base}");
    lab.cell("cat ~/opt/python/notes").denied("No such file");

    lab.host("rm -r .venv; ~/opt/python/bin/python3 -m venv --without-pip ~/other/env").ok();
    lab.write("~/other/plans", "private");
    lab.put_on_path(&["~/other/env/bin"]);
    same_inside(&lab, "python -c 'import sys; print(sys.prefix, sys.base_prefix)'");
    lab.cell("cat ~/other/plans").denied("No such file");
}

#[test]
fn a_cell_cannot_steer_what_the_next_one_is_shown() {
    let mut lab = Lab::new();
    lab.write("~/diary/bin/monday", "private");
    lab.write("~/diary/lib/tuesday", "private");
    lab.write("~/diary/registry/wednesday", "private");
    lab.put_on_path(&["tools", "env/bin"]);
    lab.set_env("CARGO_HOME", lab.path("cargo"));
    lab.cell(
        "ln -s ~/diary/bin tools && ln -s ~/diary cargo && mkdir -p env/bin .venv && \
         echo home = ~/diary/bin >env/pyvenv.cfg && mkfifo .venv/pyvenv.cfg",
    )
    .ok();
    lab.cell("ls ~/diary").denied("No such file");

    // The same links count for nothing in a cell of another workspace.
    lab.write("~/second/file", "");
    let second = lab.path("~/second");
    let run = |lab: &Lab| {
        let line = "cat ~/diary/bin/monday";
        let mut command = lab.command(hotcell_binary());
        Outcome::of(command.current_dir(&second).args(["run", "--", "bash", "-c", line]))
    };
    run(&lab).denied("No such file");
    lab.put_on_path(&["~/diary/bin"]);
    assert_eq!(run(&lab).ok(), "private");
}

#[test]
fn an_unknown_installation_comes_with_its_libraries_read_only() {
    let mut lab = Lab::new();
    lab.write_program("~/sdk/tool-2/bin/tool", "#!/bin/sh\ncat \"${0%/*}/../lib/data\"");
    lab.write("~/sdk/tool-2/lib/data", "works");
    lab.write("~/sdk/tool-2/licence.key", "private");
    lab.host("ln -s tool-2 ~/sdk/current").ok();
    lab.put_on_path(&["~/sdk/current/bin"]);

    assert_eq!(same_inside(&lab, "tool"), "works");
    lab.cell("cat ~/sdk/current/licence.key").denied("No such file");
    lab.cell("touch ~/sdk/current/bin/tool").denied("Read-only");
}

#[test]
fn path_never_brings_the_home_folder_or_all_of_dot_local() {
    let mut lab = Lab::new();
    lab.write_program("~/bin/first", "#!/bin/sh\necho 1");
    lab.write_program("~/.local/bin/second", "#!/bin/sh\necho 2");
    lab.write_program("~/unpacked/third", "#!/bin/sh\necho 3");
    let private = ["~/diary", "~/lib/diary", "~/.local/share/diary", "~/unpacked/diary"];
    for path in private {
        lab.write(path, "private");
    }
    lab.host("ln -s ~/unpacked/third ~/unpacked/diary ~/.local/bin").ok();
    lab.put_on_path(&["~/bin", "~/.local/bin", "~", "~/..", "~/.local", "~/.local/share"]);

    assert_eq!(lab.cell("first; second; third").says("holds more than programs").ok(), "1\n2\n3");
    for path in private {
        lab.cell(&format!("cat {path}")).denied("No such file");
    }
}

#[test]
fn the_users_caches_are_readable_and_never_change() {
    let lab = Lab::new();
    let caches = "~/.cargo/registry ~/.cargo/git ~/.npm/_cacache ~/.cache/pip ~/.cache/uv \
                  ~/go/pkg/mod ~/.m2/repository ~/.gradle/caches ~/.local/share/pnpm/store";
    let in_each = |line: &str| format!("set -e; for at in {caches}; do {line}; done");
    lab.host(&in_each("mkdir -p $at; cd $at; echo host | tee changed >removed")).ok();

    let change = in_each("cd $at; grep -q host removed; rm removed; echo cell | tee new >>changed");
    lab.cell(&change).ok();
    let look = in_each("cd $at; echo * $(cat changed)");
    assert_eq!(lab.host(&look).ok(), ["changed removed host"; 9].join("\n"));
    assert_eq!(lab.cell(&look).ok(), ["changed new host cell"; 9].join("\n"));
}

#[test]
fn tokens_beside_toolchains_stay_outside() {
    let lab = Lab::new();
    lab.write("~/.cargo/registry/index", "public");
    for (path, content) in [
        ("~/.cargo/credentials.toml", "[registry]\ntoken = 'SECRET'"),
        ("~/.cargo/config.toml", "[registries.a]\nindex = 'https://public.test'\ntoken = 'SECRET'"),
        ("~/dotfiles/npmrc", "registry=https://public.test\n//public.test/:_authToken=SECRET"),
        ("~/.config/pip/pip.conf", "[global]\nindex-url = https://me:SECRET@public.test"),
        ("~/.m2/settings.xml", "<settings><servers>SECRET</servers><id>public</id></settings>"),
        ("~/.npm/_logs/debug.log", "SECRET"),
        ("~/.gem/credentials", "SECRET"),
        ("~/.gradle/gradle.properties", "signing=SECRET"),
        ("~/.local/share/uv/credentials/credentials.toml", "SECRET"),
    ] {
        lab.write(path, content);
    }
    lab.host("ln -s dotfiles/npmrc ~/.npmrc").ok();

    let holding = |word| lab.cell(&format!("cd; grep -Rl {word} . | LC_ALL=C sort | xargs")).ok();
    assert_eq!(holding("SECRET"), "");
    assert_eq!(
        holding("public"),
        "./.cargo/config.toml ./.cargo/registry/index ./.config/pip/pip.conf ./.m2/settings.xml \
         ./.npmrc"
    );

    lab.policy("[paths]\nprivate = ['~/.npmrc', '~/.cargo/registry', '~/.m2']");
    assert_eq!(holding("public"), "./.cargo/config.toml ./.config/pip/pip.conf");
}

#[test]
fn a_token_in_the_path_of_a_registry_is_withheld() {
    let lab = Lab::new();
    let settings = [
        ("~/.npmrc", "registry=https://a.test/PATH/me/\n//a.test/PATH/me/:email=a@b.test"),
        ("~/.yarnrc.yml", "npmRegistries:\n  \"//a.test/PATH\":\n    npmMinimalAgeGate: 1"),
        ("~/.config/pip/pip.conf", "[global]\nindex-url = https://a.test/PATH/simple"),
        ("~/.config/go/env", "GOPROXY=https://a.test/PATH,https://b.test/PATH|direct"),
        ("~/.cargo/config.toml", "[source.\"https://a.test/PATH\"]\ngit = \"https://a.test/PATH\""),
        ("~/.m2/settings.xml", "<url>https://a.test/PATH</url>"),
    ];
    let check = |path: &str, shown: &str| {
        for (file, text) in settings {
            lab.write(file, text.replace("PATH", path) + "\n");
        }
        let (files, texts): (Vec<_>, Vec<_>) = settings.into_iter().unzip();
        let seen = lab.cell(&format!("cat {}", files.join(" "))).ok();
        assert_eq!(seen, texts.join("\n").replace("PATH", shown));
    };
    for token in [
        "Xk3vQ9mTz7LpW2aB",
        "1aB9cD-Rk4tYw8_Hn2sLe5Vu",
        "0123456789abcdef0123456789abcdef",
        "me-3f2b8c1e-7a4d-4e9b-b6c0-5d1e8f7a2c3b",
        "k7f2m9x4w1r8t5y3b6n0",
    ] {
        check(&format!("t/{token}"), "t/withheld");
    }
    for path in [
        "artifactory/api/npm/third-party-dependencies-remote-cache-2024",
        "EnterpriseSharedLibrariesReleaseCandidates/DataScienceMLPlatformV2",
        "api/v4/projects/12345678/whl/cp311-manylinux_2_17_x86_64",
        "org/3f2b8c1e-7a4d-4e9b-b6c0-5d1e8f7a2c3b/_packaging/feed",
    ] {
        check(path, path);
    }
}

#[test]
fn a_token_stays_out_of_the_caches_that_record_it() {
    let lab = Lab::new();
    let url = "https://a.test/Xk3vQ9mTz7LpW2aB/r";
    lab.write("~/.npm/_cacache/index-v5/entry", format!("public {url}"));
    lab.write("~/.cache/pip/wheel", "public");
    lab.write("~/.cargo/registry/index/a/config.json", format!(r#"{{"dl":"{url}","public":1}}"#));
    lab.write("~/.nvm/versions/node/v1/etc/npmrc", format!("public={url}\n_auth=Xk3vQ"));
    lab.write("~/.npmrc", format!("registry={url}"));
    for policy in ["", "[[mount]]\nhost = '~'\nmode = 'ro'"] {
        lab.policy(policy);
        lab.cell("! grep -rs Xk3vQ ~/.npm ~/.cargo ~/.nvm | grep .")
            .says("a cache of its own")
            .ok();
        let count =
            "mkdir -p ~/.npm/_cacache/new && grep -rl public ~/.cache ~/.cargo ~/.nvm | wc -l";
        assert_eq!(lab.cell(count).ok(), "3");
    }
}

#[test]
fn variables_move_toolchains() {
    let mut lab = Lab::new();
    let (cargo, cache) = (lab.root.join("data/cargo"), lab.root.join("data/cache"));
    lab.write(cargo.join("registry/crate"), "crate ");
    lab.write(cargo.join("credentials.toml"), "SECRET");
    lab.write(cache.join("pip/wheel"), "wheel");
    lab.write(cache.join("browser/cookies"), "SECRET");
    lab.set_env("CARGO_HOME", &cargo);
    lab.set_env("XDG_CACHE_HOME", &cache);

    same_inside(&lab, "cat $CARGO_HOME/registry/crate $XDG_CACHE_HOME/pip/wheel");
    lab.cell("! grep -r SECRET $CARGO_HOME $XDG_CACHE_HOME").ok();
    lab.cell("echo kept >$XDG_CACHE_HOME/new").ok();
    assert_eq!(lab.cell("cat $XDG_CACHE_HOME/new").ok(), "kept");
    assert!(!cache.join("new").exists());

    // A mount that shows the whole folder still does not show the token.
    lab.policy(&format!("[[mount]]\nhost = '{}'", lab.root.join("data").display()));
    lab.cell("grep -q SECRET $XDG_CACHE_HOME/browser/cookies && ! grep -r SECRET $CARGO_HOME").ok();
}

#[test]
fn a_cache_folder_that_is_a_symlink_works() {
    let lab = Lab::new();
    lab.write("~/disk/cache/pip/wheel", "wheel");
    lab.host("ln -s disk/cache ~/.cache; mkdir ~/disk/config; ln -s disk/config ~/.config").ok();
    let line = "mkdir ~/.cache/new ~/.config/new && cat ~/.cache/pip/wheel";
    assert_eq!(lab.cell(line).ok(), "wheel");
    assert!(!lab.exists("~/.cache/new"));
}

#[test]
fn no_private_rule_brings_back_a_redacted_token() {
    let lab = Lab::new();
    lab.write("~/.config/pip/pip.conf", "[global]\npassword = SECRET\n");
    lab.policy("mount.host = '~/.config/pip'");
    let read = || lab.cell("cat ~/.config/pip/pip.conf");
    assert_eq!(read().ok(), "[global]");
    // Globs differ on a backslash in a class.
    lab.write("hotcell.toml", r"paths.private = ['~/.config/pip/pi[p\].con[f]']");
    assert!(!read().ok().contains("SECRET"));
    lab.write("hotcell.toml", "paths.private = ['~/.config/pip/pip.conf']");
    read().withheld();
}
