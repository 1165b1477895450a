//! What is particular to Docker and Podman. `conformance` has what they share with other backends.

use std::os::unix::fs::MetadataExt;

use hotcell_tests::{IMAGE, Lab, Mcp, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

fn docker() -> Option<Lab> {
    Lab::on_engine("docker")
}

fn both() -> impl Iterator<Item = (&'static str, Lab)> {
    ["docker", "podman"].into_iter().filter_map(|engine| Some((engine, Lab::on_engine(engine)?)))
}

#[test]
fn a_missing_engine_or_image_runs_nothing() {
    let Some(mut lab) = docker() else { return };
    let touch = |lab: &Lab, image| lab.hotcell(&["run", "--image", image, "--", "touch", "ran"]);
    touch(&lab, "localhost/no-such-image")
        .refused("pulls none")
        .says("docker pull localhost/no-such-image");
    touch(&lab, "a b").refused("not the name of an image");
    lab.set_env("DOCKER_HOST", format!("unix://{}/no.sock", lab.root.display()));
    touch(&lab, IMAGE).refused("docker info");
    // A cell could have written this one.
    lab.write_program("bin/docker", "#!/bin/sh\n/usr/bin/touch ran\n");
    lab.set_env("PATH", lab.path("bin"));
    touch(&lab, IMAGE).refused("no `docker` on PATH");
    assert!(!lab.exists("ran"));
}

#[test]
fn the_host_user_owns_what_is_made_and_has_a_name() {
    for (_, lab) in both() {
        let mut mcp = Mcp::start(&lab);
        mcp.call("write_file", json!({"path": "a", "content": ""})).ok();
        let shown =
            mcp.exec("chmod +x a && touch b && whoami >/dev/null && id -u && echo $FROM_IMAGE");
        let uid = rustix::process::geteuid().as_raw();
        assert_eq!(shown.stdout(), format!("{uid}\nyes"));
        assert_eq!(["a", "b"].map(|name| lab.path(name).metadata().unwrap().uid()), [uid, uid]);
    }
}

#[test]
fn the_policy_can_name_another_user() {
    let Some(lab) = docker() else { return };
    lab.policy("container.user = '1234:99'");
    lab.host("chmod 777 .").ok();
    assert_eq!(lab.cell("touch made ~/made && id -u && id -g && whoami").ok(), "1234\n99\nhotcell");
    assert_eq!(lab.path("made").metadata().unwrap().uid(), 1234);
}

#[test]
fn the_engine_is_given_every_wall_and_limit() {
    let Some(lab) = docker() else { return };
    lab.policy("[limits]\nmemory = '200MiB'\npids = 100\ncpus = 0.5");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let name = &lab.launched("docker")[0];
    let container = &lab.host(&format!("docker inspect {name}")).json()[0];
    let wanted = json!({
        "CapAdd": null, "CapDrop": ["ALL"], "NetworkMode": "none", "ReadonlyRootfs": true, "Privileged": false,
        "SecurityOpt": ["no-new-privileges", "label=disable"], "Memory": 200 << 20, "PidsLimit": 108, "CpuQuota": 50_000,
    });
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(&container["HostConfig"][key], value, "{key}");
    }
    assert_eq!(container["HostConfig"]["LogConfig"]["Type"], "none");
    assert!(container["Config"]["Image"].as_str().unwrap().starts_with("sha256:"));
    let limits = lab.hotcell(&["doctor", "--json"]).json()["enforcement"]["limits"].take();
    assert_eq!(
        limits,
        json!({"memory": "engine", "pids": "engine", "cpus": "engine", "disk": "watchdog"})
    );
}

#[test]
fn odd_paths_stay_paths() {
    for (_, mut lab) in both() {
        lab.workspace = lab
            .write("~/a, b:c \"d\",readonly/x,y=z/.env", "KEY=1")
            .ancestors()
            .nth(2)
            .unwrap()
            .to_owned();
        lab.cell("touch made && cat x,y=z/.env").withheld();
        assert!(lab.exists("made"));
    }
}

#[test]
fn mounts_have_their_modes_and_what_a_container_cannot_do_is_refused() {
    let Some(lab) = docker() else { return };
    lab.write("~/data/file", "data");
    let mount = |guest: &str, mode: &str| {
        lab.policy(&format!("[[mount]]\nhost = '~/data'\nguest = '{guest}'\nmode = '{mode}'"))
    };
    mount("/data", "ro");
    assert_eq!(lab.cell("cat /data/file; touch /data/new").denied("Read-only").stdout, "data");
    // What a cell leaves in its home must not steer the engine.
    lab.cell("ln -s /etc ~/shared").ok();
    mount("~/shared/data", "rw");
    lab.cell("touch ~/shared/data/new").ok();
    assert!(lab.exists("~/data/new"));
    mount("/data", "cow");
    lab.cell("true").refused("copy-on-write");
    lab.policy("");
    lab.host("ln -s README .envrc").ok();
    lab.cell("echo planted >>.envrc; ln -sf planted .envrc").says("proposal");
    assert_eq!(lab.host("readlink .envrc; cat README").ok(), "README\nread me");
}

#[test]
fn the_hands_refuse_a_container_that_differs_from_the_policy() {
    for (change, complaint) in [
        (
            "[[ $word == *.env\\\",readonly ]] && continue",
            ".env is not as the policy asks: nothing is mounted",
        ),
        ("[[ $word == */data\\\",readonly ]] && word=${word%,readonly}", "it is writable"),
        ("word=${word/source=$HOME\\/project\\\"/source=$HOME\\/other\\\"}", "not the host's file"),
        ("[[ $word == --rm ]] && words+=(--volume=$HOME/other:/extra)", "mount at /extra"),
        ("[[ $word == --read-only ]] && continue", "root is writable"),
        ("[[ $word == --cap-drop=ALL ]] && continue", "has capabilities"),
    ] {
        let Some(mut lab) = docker() else { return };
        lab.write(".env", "KEY=1");
        lab.host("cp -a . ~/other && mkdir ~/data").ok();
        lab.policy("[[mount]]\nhost = '~/data'");
        lab.wrap(
            "docker",
            &format!("for word; do {change}; words+=(\"$word\"); done; set -- \"${{words[@]}}\""),
        );
        lab.cell("touch ran").refused(complaint);
        assert!(!lab.exists("ran") && !lab.exists("~/other/ran"));
    }
}

#[test]
fn a_new_cover_holds_without_a_relaunch() {
    let Some(lab) = docker() else { return };
    lab.policy("[hooks]\nstart = ['echo started >>starts']");
    lab.write(".env", "KEY=old");
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": ".env.test", "content": "KEY=known"})).ok();
    let reader = "echo up; until [ -e saved ]; do grep -v ^# .env; done 2>/dev/null
        grep -hv ^# .env .env.local .env.test; true";
    let job = mcp.background_until(reader, "up");

    // A save drops the engine's mask.
    lab.host("echo KEY=new | tee .env.local >saving && mv saving .env && touch saved").ok();
    assert_eq!(mcp.job("wait", &job, json!({})).stdout(), "KEY=known");
    assert_eq!(mcp.exec("grep -v ^# .env .env.local; cat starts").stdout(), "started");
}

#[test]
fn a_mask_that_must_go_relaunches_the_cell_and_says_so() {
    let Some(lab) = docker() else { return };
    lab.policy("[hooks]\nstart = ['echo started >>starts']");
    lab.write(".npmrc", "//registry.test/:_authToken=npm_hunter2hunter2hunter2\n");
    let mut mcp = Mcp::start(&lab);
    assert!(!mcp.exec("cat .npmrc").ok().text.contains("hunter2"));
    lab.write(".npmrc", "fund=false\n");
    // It waits until the last call's lease has ended.
    eventually("a note tells of it", || mcp.exec("true").ok().text.contains(".npmrc"));
    assert_eq!(mcp.exec("cat .npmrc; wc -l <starts").stdout(), "fund=false\n2");
}

#[test]
fn a_container_is_gone_at_the_end_and_after_its_brain_is_killed() {
    for (engine, lab) in both() {
        for is_killed in [false, true] {
            let mut mcp = Mcp::start(&lab);
            mcp.background("trap '' TERM; sleep 600");
            let names = lab.launched(engine);
            assert_eq!(lab.containers(engine, &names).len(), 1);
            if is_killed {
                mcp.process.signal(Signal::KILL);
                eventually("the container is gone", || lab.containers(engine, &names).is_empty());
            }
            mcp.finish();
            assert_eq!(lab.containers(engine, &names), [""; 0]);
            assert_eq!(lab.launched(engine).len(), usize::from(is_killed));
        }
        lab.cell("true").ok();
        assert_eq!(lab.launched(engine), [""; 0]);
    }
}

#[test]
fn an_engine_that_stops_answering_gives_an_unconfirmed_end() {
    let Some(mut lab) = docker() else { return };
    lab.wrap("docker", "[[ -e $HOME/stalled ]] && exec sleep 170");
    lab.hotcell(&["up"]).ok();
    lab.write("~/stalled", "");
    let down = lab.hotcell(&["down", "--json"]);
    let report: Value = serde_json::from_str(&down.stdout).unwrap_or_else(|_| panic!("{down:#?}"));
    assert_eq!(report["gone"], false, "{down:#?}");
}

/// An image of one test's own, removed when the test ends.
struct Own<'a>(&'a Lab, &'a str, String);

impl<'a> Own<'a> {
    fn new(lab: &'a Lab, engine: &'a str) -> Self {
        let unique = lab.root.file_name().unwrap().to_string_lossy();
        Self(lab, engine, format!("localhost/hotcell-tests:{unique}"))
    }

    fn policy(&self, keys: &str) {
        self.0.write(
            "~/.config/hotcell/policy.toml",
            format!("backend = '{}'\n[container]\nimage = '{}'\n{keys}", self.1, self.2),
        );
    }
}

impl Drop for Own<'_> {
    fn drop(&mut self) {
        self.0.host(&format!("{} rmi --force {}", self.1, self.2));
    }
}

#[test]
fn an_image_is_built_once_and_doctor_notices_when_it_is_stale() {
    for (engine, lab) in both() {
        let image = Own::new(&lab, engine);
        let recipe = |word| {
            image
                .policy(&format!("hands = 'image'\nbase = '{IMAGE}'\nsetup = ['ENV BAKED={word}']"))
        };
        let build = || lab.hotcell(&["image", "build", "--json"]).json()["built"].take();
        recipe("first");
        lab.cell("true").refused("hotcell image build");
        assert_eq!((build(), build()), (json!(true), json!(false)));
        assert_eq!(
            lab.cell("echo $BAKED; tr -d '\\0' </proc/1/cmdline").ok(),
            "first\n/usr/local/bin/hotcell-handscontainer"
        );
        assert!(!lab.hotcell(&["doctor"]).ok().contains("stale"));

        lab.host(&format!("{engine} tag {} {0}-old", image.2)).ok();
        let _old = Own(&lab, engine, format!("{}-old", image.2));
        recipe("second");
        assert!(lab.hotcell(&["doctor"]).ok().contains("stale"));
        assert_eq!(build(), true);
        assert_eq!(lab.cell("echo $BAKED").ok(), "second");
    }
}

#[test]
fn an_image_with_only_the_hands_serves_the_file_tools() {
    let Some(lab) = docker() else { return };
    let image = Own::new(&lab, "docker");
    image.policy("base = 'scratch'");
    lab.hotcell(&["image", "build"]).ok();
    let mut mcp = Mcp::start(&lab);
    mcp.call("edit_file", json!({"path": "README", "old": "me", "new": "this"})).ok();
    assert!(mcp.call("search", json!({"pattern": "read this"})).ok().text.contains("README"));
    mcp.exec("true").refused("neither bash nor sh");
    mcp.finish();
}

#[test]
fn an_images_hands_of_another_version_are_passed_over_unless_the_policy_insists() {
    let Some(lab) = docker() else { return };
    let image = Own::new(&lab, "docker");
    lab.write("~/old/Dockerfile", format!("FROM {IMAGE}\nCOPY hotcell-hands /usr/local/bin/\n"));
    // The handshake of version 1.
    lab.write_program(
        "~/old/hotcell-hands",
        "#!/bin/sh\nprintf '\\24\\0\\0\\0hotcell\\0\\1\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0'; cat\n",
    );
    lab.host(&format!("docker build -qt {} ~/old", image.2)).ok();
    image.policy("");
    assert_eq!(lab.cell("echo served").ok(), "served");
    image.policy("hands = 'image'");
    lab.cell("true").refused("protocol version 1").says("hotcell image build");
    image.policy("hands = 'host'");
    lab.cell("true").ok();
}

#[test]
fn hands_that_are_missing_or_foreign_get_the_command_that_mends_it() {
    let Some(lab) = docker() else { return };
    lab.policy("container.hands = 'image'");
    lab.cell("true").refused("has no /usr/local/bin/hotcell-hands").says("hotcell image build");

    let image = Own::new(&lab, "docker");
    image.policy("");
    let foreign = if cfg!(target_arch = "x86_64") { "arm64" } else { "amd64" };
    let config = json!({"architecture": foreign, "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}});
    lab.write("~/foreign/config.json", config.to_string());
    lab.write(
        "~/foreign/manifest.json",
        json!([{"Config": "config.json", "RepoTags": [image.2], "Layers": []}]).to_string(),
    );
    lab.host("tar -C ~/foreign -c . | docker load").ok();
    lab.cell("true").refused(foreign).says("hotcell image build");
}

#[test]
fn a_workspace_chooses_no_backend_or_image_untrusted_or_above_the_ceiling() {
    let lab = Lab::new();
    lab.write(
        "hotcell.toml",
        "backend = 'docker'\n[container]\nimage = 'theirs'\nsetup = ['RUN true']",
    );
    lab.cell("true").refused("hotcell trust").says("backend").says("theirs").says("RUN true");
    lab.hotcell(&["trust", "--yes"]).ok();
    lab.hotcell(&["policy", "check"]).ok();
    lab.policy("backends = ['docker']");
    lab.hotcell(&["policy", "check"]).refused("belongs in the operator's ceiling");
    lab.policy("");
    if !lab.needs(&["bwrap"]) {
        return;
    }
    let under = |ceiling: &str| {
        lab.write("~/etc/hotcell/ceiling.toml", ceiling);
        lab.host(&format!(
            "{} --dev-bind / / --bind ~/etc /etc {} policy check",
            hotcell_tests::bwrap(),
            hotcell_tests::hotcell_binary().display()
        ))
    };
    under("backends = ['native', 'podman']").refused("the docker backend is beyond");
    under("container.images = ['ours/*']").refused("the image theirs is beyond");
    under("container.images = ['the*']").refused("the set-up step");
    under("backend = 'docker'\n[container]\nimages = ['the*']\nsetup = ['RUN true']").ok();
}

#[test]
fn the_client_that_builds_an_image_inherits_no_secret() {
    let Some(mut lab) = docker() else { return };
    lab.set_env("MY_TOKEN", "token-51c7");
    lab.wrap("docker", "env >>~/inherited");
    let image = Own::new(&lab, "docker");
    image.policy("base = 'scratch'\n[secrets]\nTOKEN = { from_env = 'MY_TOKEN', expose = true }");
    lab.hotcell(&["image", "build"]).ok();
    let env = lab.read("~/inherited");
    assert!(env.contains("HOME=") && !env.contains("token-51c7"), "{env}");
}

#[test]
fn the_engines_client_finds_no_helper_in_the_workspace() {
    let Some(mut lab) = docker() else { return };
    lab.write_program(".venv/bin/helper", "#!/bin/sh\ntouch ~/planted\n");
    lab.write_program("~/wrappers/helper", "#!/bin/sh\ntouch ~/honest\n");
    lab.wrap("docker", "helper");
    lab.put_on_path(&[".venv/bin", "~/wrappers"]);
    lab.cell("true").ok();
    assert!(lab.exists("~/honest") && !lab.exists("~/planted"));
}

#[test]
fn no_job_changes_a_protected_file_that_was_approved_while_it_ran() {
    let Some(lab) = docker() else { return };
    lab.cell("echo mine >.envrc").ok();
    let mut mcp = Mcp::start(&lab);
    let writer = "exec 3>>.envrc; echo up; until [ -e approved ]; do sleep 0.05; done
        echo planted >&3; echo planted >>.envrc";
    let job = mcp.background_until(writer, "up");
    lab.hotcell(&["approve", &lab.proposal(".envrc").id, "--yes"]).ok();
    lab.write("approved", "");
    mcp.job("wait", &job, json!({})).stdout();
    mcp.finish();
    assert_eq!(lab.read(".envrc"), "mine\n");
    lab.assert_waiting(&["change .envrc"]);
}

#[test]
fn frames_pass_the_engine_by_on_pipes_that_work_cannot_name() {
    for (engine, mut lab) in both() {
        // The client keeps our pipes open, and carries nothing.
        lab.wrap(engine, "[[ $1 == run ]] && exec $REAL \"$@\" 3<&0 4>&1 </dev/null >/dev/null");
        assert_eq!(
            lab.cell("test -d /run/hotcell && find /run/hotcell -type p; echo served").ok(),
            "served"
        );
    }
}

#[test]
fn podman_starts_without_the_secrets_of_its_mounts_conf() {
    if !hotcell_tests::needs_root("only root can give Podman another /etc/containers") {
        return;
    }
    let Some(lab) = Lab::on_engine("podman") else { return };
    lab.write("~/rhel/entitlement.pem", "SUBSCRIPTION");
    lab.host("cp -r /etc/containers ~/containers").ok();
    for targets in ["/run/secrets", "/run/secrets /opt/keys"] {
        let line = format!(
            r#"for target in {targets}; do echo ~/rhel:$target; done >~/containers/mounts.conf
            unshare --mount bash -ec 'mount --bind ~/containers /etc/containers
                podman run --rm --network=none {IMAGE} cat /run/secrets/entitlement.pem
                {} run -- sh -c "echo /started; grep -rs SUB {targets}; true"'"#,
            hotcell_tests::hotcell_binary().display()
        );
        assert_eq!(lab.host(&line).ok(), "SUBSCRIPTION/started");
    }
}

#[test]
fn selinux_neither_shuts_a_container_out_of_the_workspace_nor_relabels_it() {
    for (engine, lab) in both() {
        let mut mcp = Mcp::start(&lab);
        mcp.exec("true").stdout();
        let format = "{{.HostConfig.SecurityOpt}} {{json .Mounts}}";
        let name = &lab.launched(engine)[0];
        let made = lab.host(&format!("{engine} inspect --format '{format}' {name}")).ok();
        assert!(made.contains("label=disable") && !made.to_lowercase().contains("\"z\""), "{made}");
        mcp.finish().ok();
    }
}
