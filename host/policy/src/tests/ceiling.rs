//! The operator's ceiling. `merge` checks that it holds; these check what it still allows.

use super::*;

#[test]
fn numbers_clamp_and_a_default_is_not_raised() {
    let machine = Machine::with(&[
        (CEILING, "limits = { memory = '16G', pids = 100, cpus = 2, tmp = '1G' }"),
        (USER, "limits.cpus = 0.5"),
    ]);
    let limits = machine.load().limits;
    assert_eq!((limits.memory, limits.tmp), (Some(DEFAULT_MEMORY), Some(1 << 30)));
    assert_eq!((limits.pids, limits.millicpus), (100, Some(500)));
    machine.write(USER, "limits.memory = '1T'");
    assert_eq!(machine.load().limits.memory, Some(16 << 30));
}

#[test]
fn idle_time_clamps_and_hooks_must_be_listed() {
    let machine = Machine::with(&[
        (CEILING, "limits.idle = '5m'\nhooks = { start = ['make deps'], stop = [] }"),
        (USER, "hooks.start = 'make deps'"),
    ]);
    let policy = machine.load();
    assert_eq!((policy.idle.as_secs(), policy.start_hooks.len()), (300, 1));
    machine.write(USER, "hooks.stop = 'make deps'");
    machine.refuses("beyond the operator's ceiling");
}

#[test]
fn what_git_is_lent_stays_within_the_ceiling() {
    let bound = "[git]\nsign = false\npush = ['agent/*']\nforce = ['agent/tmp/*']\nremotes = []";
    let machine = Machine::with(&[(CEILING, bound)]);
    assert_eq!(machine.load().git, Default::default());
    machine.write(USER, "[git]\npush = ['agent/a/*']\nforce = ['agent/tmp/x']");
    assert!(machine.load().git.gives(&"push:agent/a/b".parse().unwrap()));
    for key in ["sign = true", "push = '*'", "force = 'agent/a'", "remotes = 'host:a'"] {
        machine.write(USER, &format!("git.{key}"));
        machine.refuses("beyond the operator's ceiling");
    }
    machine.write(CEILING, "git.fetch = false");
    machine.write(USER, "git.push = 'agent/a'");
    machine.refuses("beyond the operator's ceiling");
}

#[test]
fn the_ceiling_grants_nothing() {
    let machine = Machine::with(&[("home/data/file", "")]);
    let before = machine.load().digest();
    machine.write(CEILING, "landlock = 'optional'\nlimits.pids = 9999\nmount.host = '~/data'");
    assert_eq!(machine.load().digest(), before);
}

#[test]
fn mounts_stay_within_the_ceilings() {
    let bound = "mount = [{ host = '~/data', mode = 'rw' }, { host = '~/data/ref' }]";
    let machine = Machine::with(&[(CEILING, bound)]);
    for folder in ["data/out", "data/ref", "database"] {
        machine.write(&format!("home/{folder}/file"), "");
    }
    machine.link("home/data/link", "home/database");
    let ask = |host, mode| {
        machine.write(USER, &format!("mount = {{ host = '~/{host}', mode = '{mode}' }}"));
    };
    for (host, mode) in [("data/out", "rw"), ("data/ref", "ro"), ("data", "ro")] {
        ask(host, mode);
        assert_eq!(machine.load().mounts.len(), 1);
    }
    for (host, mode) in
        [("data/ref", "cow"), ("data", "rw"), ("database", "ro"), ("data/link", "ro")]
    {
        ask(host, mode);
        machine.refuses("beyond the operator's ceiling");
    }
}

#[test]
fn a_mount_does_not_reopen_a_read_only_workspace() {
    let machine = Machine::with(&[(CEILING, "workspace.mode = 'ro'"), ("home/project/a/b", "")]);
    machine.write(USER, "mount = { host = '~/project/a', guest = '/a', mode = 'cow' }");
    assert!(!machine.load().workspace_writable);
    machine.write(USER, "mount = { host = '~/project/a', guest = '/a', mode = 'rw' }");
    machine.refuses("would open the workspace");
}

#[test]
fn shipped_variables_are_cut_down_and_others_refused() {
    let machine = Machine::with(&[
        (CEILING, "[env]\npass = ['TERM', 'LC_ALL', 'RUST_*']\nfiles = []"),
        (USER, "env.pass = ['RUST_LOG']"),
        ("home/values", ""),
    ]);
    let passed = &machine.load().to_json()["env"]["pass"];
    assert_eq!(*passed, serde_json::json!(["LC_ALL", "RUST_LOG", "TERM"]));
    machine.write(USER, "env.pass = ['RUST*']");
    machine.refuses("passing \"RUST*\" is beyond");
    machine.write(USER, "env.files = ['~/values']");
    machine.refuses("values is beyond");
}

#[test]
fn a_broken_ceiling_stops_everything() {
    Machine::with(&[(CEILING, "limits.pid = 5")]).refuses("ceiling.toml:1: unknown key");
    Machine::with(&[(CEILING, "extends = 'readonly'")]).refuses("cannot extend");
}

#[test]
fn the_ceilings_remote_command_is_the_only_one() {
    let allowed = "remote.command = ['ssh', 'box']";
    let machine = Machine::with(&[(CEILING, allowed), (USER, allowed)]);
    assert_eq!(machine.load().remote_command, ["ssh", "box"]);
    machine.write(USER, "remote.command = ['ssh', 'box', '-A']");
    machine.refuses("beyond the operator's ceiling");
}

#[test]
fn the_ceiling_raises_a_disks_reserve_and_never_lowers_it() {
    let machine = Machine::with(&[(CEILING, "limits.disk = '100M'")]);
    let on_small_and_large =
        || [200 << 20, 1 << 40].map(|size| machine.load().limits.disk.on(size));
    assert_eq!(on_small_and_large(), [100 << 20, 1 << 30]);
    machine.write(USER, "limits.disk = 0");
    assert_eq!(on_small_and_large(), [100 << 20; 2]);
    machine.write(USER, "limits.disk = '5G'");
    assert_eq!(on_small_and_large(), [5 << 30; 2]);
}

#[test]
fn devices_stay_within_the_ceilings() {
    let machine = Machine::with(&[(CEILING, "devices = ['gpu', '/dev/board']")]);
    assert!(machine.load().devices.is_empty());
    machine.write(USER, "devices = ['gpu', '/dev/nvidia7', '/dev//board']");
    assert_eq!(machine.load().devices.len(), 3);
    for device in ["/dev/dri/card0", "/dev/nvidia-caps/nvidia-cap1", "/dev/other"] {
        machine.write(USER, &format!("devices = ['{device}']"));
        machine.refuses("beyond the operator's ceiling");
    }
    machine.write(CEILING, "devices = ['/dev/nvidia0']");
    machine.write(USER, "devices = ['gpu']");
    machine.refuses("beyond the operator's ceiling");
}
