//! Machines on which a wall cannot be built, and what `doctor` says of them.

use std::process::Command;

use hotcell_tests::{Lab, Outcome, hotcell_binary};
use serde_json::Value;

const TOUCH: [&str; 4] = ["run", "--", "touch", "ran"];

/// Runs hotcell on this machine as bubblewrap's `options` change it. They may read a filter from descriptor 9.
fn on_changed_machine(lab: &Lab, options: &[&str], args: &[&str]) -> Outcome {
    let mut command = lab.command("bash");
    command.args([
        "-c",
        "touch ~/filter; exec \"$0\" \"$@\" 9<~/filter",
        &hotcell_tests::bwrap(),
        "--unshare-user",
        "--dev-bind",
        "/",
        "/",
    ]);
    // Root needs this one to map itself in a nested namespace.
    Outcome::of(
        command.args(["--cap-add", "CAP_SETFCAP"]).args(options).arg(hotcell_binary()).args(args),
    )
}

/// Writes the seccomp filter for descriptor 9, which fails one system call.
fn filter_out(lab: &Lab, call: libc::c_long, errno: i32) {
    let steps = [
        (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        (libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        (libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        (libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let bytes = steps.map(|(code, skip, k)| {
        [&(code as u16).to_ne_bytes()[..], &[0, skip], &k.to_ne_bytes()].concat()
    });
    lab.write("~/filter", bytes.concat());
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).expect(name)
}

#[test]
fn restricted_user_namespaces_get_the_apparmor_profile_and_nothing_runs() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    lab.write("~/kernel/apparmor_restrict_unprivileged_userns", "1\n");
    lab.write("~/kernel/random/boot_id", "00000000-0000-0000-0000-000000000000\n");
    filter_out(&lab, libc::SYS_unshare, libc::EPERM);
    let kernel = lab.path("~/kernel");
    let ubuntu = ["--seccomp", "9", "--ro-bind", kernel.to_str().unwrap(), "/proc/sys/kernel"];
    let refusal = on_changed_machine(&lab, &ubuntu, &TOUCH);
    refusal.refused("cannot make a user namespace").says("hotcell doctor --apparmor-profile");
    assert_eq!(refusal.stderr.matches("hotcell: ").count(), 1, "{refusal:#?}");
    assert!(!lab.exists("ran"));

    let doctor = on_changed_machine(&lab, &ubuntu, &["doctor"]);
    assert!(doctor.status == 1 && doctor.stdout.contains("apparmor_parser"), "{doctor:#?}");
    let profile = lab.hotcell(&["doctor", "--apparmor-profile"]).ok();
    let program = hotcell_binary().canonicalize().unwrap();
    assert!(
        profile.contains("userns,") && profile.contains(program.to_str().unwrap()),
        "{profile}"
    );

    on_changed_machine(&lab, &[], &TOUCH).ok();
    assert!(lab.exists("ran"));
}

#[test]
fn a_covered_proc_is_named_and_nothing_runs() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    let covered = on_changed_machine(&lab, &["--ro-bind", "/dev/null", "/proc/keys"], &TOUCH);
    covered.refused("cannot mount a fresh /proc").says("systempaths=unconfined");
    assert!(!lab.exists("ran"));
}

#[test]
fn a_default_container_is_named_and_nothing_runs() {
    let mut lab = Lab::new();
    if !lab.has_engine("docker") {
        return;
    }
    let mut docker = Command::new("docker");
    docker.args(["run", "--rm", "--network=none", "--env=HOME=/home", "--workdir=/project"]);
    for system in ["/usr", "/lib", "/lib64", "/bin"].into_iter().filter(|path| lab.exists(path)) {
        docker.arg(format!("--volume={system}:{system}:ro"));
    }
    docker.arg(format!("--volume={}:/hotcell:ro", hotcell_binary().display()));
    docker.arg(format!("--volume={}:/project", lab.workspace.display()));
    let refusal = Outcome::of(docker.arg(hotcell_tests::IMAGE).arg("/hotcell").args(TOUCH));
    refusal.refused("cannot make a user namespace").says("inside a container");
    assert!(!lab.exists("ran"));
}

#[test]
fn a_cell_in_a_cell_is_refused_with_the_reason() {
    let lab = Lab::new();
    lab.policy(&format!("[[mount]]\nhost = '{}'\nguest = '/hotcell'", hotcell_binary().display()));
    lab.cell("/hotcell run -- touch ran").refused("another cell");
    assert!(!lab.exists("ran"));
}

#[test]
fn without_landlock_a_cell_starts_only_if_the_policy_allows() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    filter_out(&lab, libc::SYS_landlock_create_ruleset, libc::ENOSYS);
    let old_kernel = |args: &[&str]| on_changed_machine(&lab, &["--seccomp", "9"], args);
    old_kernel(&TOUCH).refused("no Landlock").says("landlock = \"optional\"");
    assert!(!lab.exists("ran"));

    lab.policy("landlock = 'optional'");
    old_kernel(&TOUCH).ok();
    // The other walls hold without it.
    let report = old_kernel(&["doctor", "--json"]).json();
    assert_eq!(check(&report, "landlock")["status"], "warning");
    assert_eq!(report["enforcement"]["landlock_abi"], Value::Null);
}

#[test]
fn without_seccomp_nothing_runs() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap"]) {
        return;
    }
    filter_out(&lab, libc::SYS_seccomp, libc::ENOSYS);
    on_changed_machine(&lab, &["--seccomp", "9"], &TOUCH).refused("seccomp");
    assert!(!lab.exists("ran"));
}

#[test]
fn the_root_and_the_home_folder_are_no_workspace() {
    let lab = Lab::new();
    let home = lab.home.to_str().unwrap();
    lab.hotcell(&["run", "--workspace", "/", "--", "true"]).refused("root folder");
    lab.hotcell(&["run", "--workspace", home, "--", "true"]).refused("home folder");
    lab.hotcell(&["run", "--workspace", "../..", "--", "true"]).refused("home folder");
    lab.hotcell(&["run", "--workspace", ".", "--", "true"]).ok();
}

#[test]
fn doctor_tries_each_wall_and_leaves_nothing() {
    let lab = Lab::new();
    let report = lab.hotcell(&["doctor", "--json"]).json();
    for wall in [
        "cell",
        "outside files",
        "private paths",
        "protected paths",
        "network",
        "leases",
        "landlock",
    ] {
        assert_eq!(check(&report, wall)["status"], "ok", "{report:#}");
    }
    assert!(report["enforcement"]["landlock_abi"].as_u64() >= Some(2));
    assert_eq!(
        lab.host("ls -A . ~/.local/state/hotcell/workspaces/v1 | grep -c ^workspace-").stdout,
        "0\n"
    );
}

#[test]
fn doctor_reports_a_broken_policy_and_a_missing_wall() {
    let mut lab = Lab::new();
    lab.write("hotcell.toml", "[limts]\n");
    let broken = lab.hotcell(&["doctor"]);
    assert!(broken.status == 1 && broken.stdout.contains("hotcell.toml:1"), "{broken:#?}");

    // A mount that shows the trial's own scratch folder opens the wall that it tries first.
    lab.write("hotcell.toml", "");
    let scratch = lab.write(lab.root.join("shown/keep"), "").with_file_name("");
    lab.set_env("TMPDIR", &scratch);
    lab.policy(&format!("[[mount]]\nhost = '{}'", scratch.display()));
    let open = lab.hotcell(&["doctor"]);
    assert!(open.status == 1 && open.stdout.contains("FAILED  outside files"), "{open:#?}");
}
