//! Layers, `extends`, mounts, and what a file may say.

use super::*;
use crate::Mode;

#[test]
fn each_layer_wins_over_the_one_before() {
    let machine = Machine::new();
    assert_eq!(machine.load().limits.pids, 4096);
    let grants = format!("home/.config/hotcell/grants/{}.toml", machine.places.workspace_key());
    for (file, pids) in [(OPERATOR, 900), (USER, 950), (WORKSPACE, 700), (&grants, 800)] {
        machine.write(file, &format!("limits.pids = {pids}\npaths.private = ['{pids}']"));
        assert_eq!(machine.load().limits.pids, pids);
    }
    let file = machine.write("flag.toml", "limits.pids = 5000");
    let policy =
        machine.loader().load(&Request { file: Some(&file), ..Request::default() }).unwrap();
    assert_eq!(policy.limits.pids, 5000);
    assert!(["900", "950", "700", "800", ".env"].iter().all(|name| is_private(&policy, name)));
    assert_eq!(policy.files.len(), 5);
}

#[test]
fn bases_come_first_and_their_paths_start_at_their_own_folder() {
    let machine = Machine::with(&[
        (USER, "extends = ['readonly', '~/team/base.toml']\nlimits.pids = 10"),
        ("home/team/base.toml", "limits = { pids = 20, cpus = 1.5 }\n[[mount]]\nhost = 'data'"),
        ("home/team/data/file", ""),
    ]);
    let policy = machine.load();
    assert!(!policy.workspace_writable);
    assert_eq!((policy.limits.pids, policy.limits.millicpus), (10, Some(1500)));
    assert_eq!(policy.mounts[0].host, machine.root.join("home/team/data"));
}

#[test]
fn a_cycle_is_refused_and_a_diamond_is_not() {
    let machine = Machine::with(&[
        (USER, "extends = ['~/a.toml', '~/b.toml']"),
        ("home/a.toml", "extends = 'b.toml'"),
        ("home/b.toml", "limits.pids = 7"),
    ]);
    assert_eq!(machine.load().limits.pids, 7);
    machine.write("home/b.toml", "\nextends = './a.toml'");
    assert!(machine.refuses("in a cycle").contains("b.toml:2: "));
    machine.write("home/b.toml", "extends = 'read-only'");
    machine.refuses("a shipped policy: default, readonly");
}

#[test]
fn files_that_multiply_each_other_are_cut_short() {
    let machine = Machine::with(&[(WORKSPACE, "extends = '0'"), ("home/project/30", "")]);
    for level in 0..30 {
        let text = format!("extends = ['{0}', '{0}']", level + 1);
        machine.write(&format!("home/project/{level}"), &text);
    }
    machine.refuses("over 64 files");
}

#[test]
fn a_dangling_layer_is_not_skipped() {
    let machine = Machine::with(&[(USER, "")]);
    machine.link(USER, "gone.toml");
    machine.refuses("cannot read");
    machine.write("gone.toml", "limits.pids = 9");
    assert_eq!(machine.load().limits.pids, 9);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let machine = Machine::new();
    for (text, words) in [
        ("[limits]\nmemroy = '1G'", "nearest known key is \"limits.memory\""),
        ("\n[limit]", "nearest known key is \"limits\""),
        ("[paths]\nmemory = '1G'", "nearest known key is \"limits.memory\""),
        ("[env]\nextends = []", "\"extends\", at the top of the file"),
        ("[[mount]]\nhots = '/'", "nearest known key is \"mount.host\""),
        ("\n[netwrok]", "nearest known key is \"network\""),
        ("\n'limits.pids' = 1", "without quotes"),
        ("\n[[mount]]\nmode = 'ro'", "\"host\" is missing"),
        ("[limits]\nmemory = 2 GB", "Put a size in quotes"),
        ("[limits]\nmemory = “2G”", "curly quotes"),
        ("[limits]\npids =\u{a0}5", "unusual space"),
        ("[limits]\nmemory = 512", "A number alone is bytes"),
        ("[limits]\ntmp = 0", "less than 64KiB"),
        ("[limits]\ndisk = 5", "A number alone is bytes"),
        ("[limits]\npids = 0", "not between 1 and"),
        ("[limits]\npids = 1.5", "not a whole number"),
        ("[limits]\ncpus = nan", "not a plain number"),
        ("[limits]\ncpus = '1,5'", "not a plain number"),
        ("[workspace]\nmode = 'write'", "not one of \"rw\", \"ro\""),
        ("\nworkspace = 'ro'", "expected a table"),
        ("future = 1\nversion = 2", "reads version 1, not 2"),
        ("[env]\npass = ['A=1']", "values go in env.set"),
        ("[env]\nset = { 'A=B' = '1' }", "not a variable's name"),
        ("[env]\nset = { A = \"\\u0000\" }", "NUL"),
        ("[env]\nfiles = ['gone']", "does not exist"),
        ("[paths]\npersist = ['/var/cache']", "not beneath ~/"),
        ("[paths]\npersist = ['~/../other']", "not beneath ~/"),
        ("paths.private = ['fine',\n7]", "expected a string"),
        ("\npaths.private = ['*.{key,pem}']", "braces"),
        ("\npaths.private = ['secrets\\prod']", "Separate folders with /"),
        ("\npaths.private = ['$HOME/x']", "not expanded"),
        ("\npaths.private = ['../x']", "has .."),
        ("\npaths.private = ['[ab']", "not closed"),
        ("\npaths.private = ['!']", "names no file"),
    ] {
        machine.write(USER, text);
        assert!(machine.refuses(words).contains("policy.toml:2: "), "{text}");
    }
}

#[test]
fn a_later_mount_at_the_same_place_replaces_the_earlier() {
    let machine = Machine::with(&[
        (OPERATOR, "mount = [{ host = '~/a', guest = '/d/in' }, { host = '~/a', guest = '/d' }]"),
        (USER, "[[mount]]\nhost = '~/b'\nguest = '/d/'\nmode = 'cow'"),
        ("home/a/file", ""),
        ("home/b/file", ""),
    ]);
    let mounts = machine.load().mounts;
    let mounts: Vec<_> = mounts.iter().map(|m| (m.guest.to_str().unwrap(), m.mode)).collect();
    assert_eq!(mounts, [("/d", Mode::Cow), ("/d/in", Mode::Ro)]);
}

#[test]
fn a_mount_keeps_the_name_that_it_was_given() {
    let machine = Machine::with(&[(USER, "mount.host = '~/data'"), ("disk/file", "")]);
    machine.link("home/data", "disk");
    let mount = &machine.load().mounts[0];
    assert_eq!(mount.host, machine.root.join("disk"));
    assert_eq!(mount.guest, machine.root.join("home/data"));
}

#[test]
fn mounts_that_would_undo_a_wall_are_refused() {
    let machine = Machine::with(&[
        ("home/data/file", ""),
        ("home/dotfiles/ssh/id", ""),
        ("home/project/.env", ""),
        ("home/project/.git/hooks/pre-commit", ""),
        ("home/project/.vscode/tasks.json", ""),
    ]);
    machine.link("home/.ssh", "home/dotfiles/ssh");
    machine.link("home/loop", "home/loop");
    for (mount, words) in [
        ("host = '/', guest = '/host'", "the whole machine"),
        ("host = '/proc', guest = '/host'", "the host's processes"),
        ("host = '~/gone'", "does not exist"),
        ("host = '~/loop'", "loop of symlinks"),
        ("host = '~/.ssh'", "add \"!~/.ssh\" to paths.private"),
        ("host = '~/dotfiles/ssh/id'", "is private"),
        ("host = '~/project/.env', guest = '/e'", "is private"),
        ("host = '~/.config/hotcell'", "no policy can lift"),
        ("host = '~/project/.vscode', guest = '/v', mode = 'rw'", "is protected"),
        ("host = '~/project/.git/hooks', guest = '/h', mode = 'rw'", "is protected"),
        ("host = '~/data/file', mode = 'cow'", "only a folder"),
        ("host = '~/data', guest = 'data'", "must start with /"),
        ("host = '~/data', guest = '/a/../proc'", "have no .."),
        ("host = '~/data', guest = '/'", "overlaps"),
        ("host = '~/data', guest = '//proc/./sys'", "overlaps the cell's own /proc"),
        ("host = '~/data', guest = '/dev'", "overlaps the cell's own /dev"),
        ("host = '~/data', guest = '/run'", "overlaps the cell's own /run/hotcell"),
        ("host = '~/data', guest = '~/project'", "hide the workspace"),
        ("host = '~/data', guest = '~/project/data'", "writes nothing into a workspace"),
    ] {
        machine.write(USER, &format!("mount = [{{ {mount} }}]"));
        assert!(machine.refuses(words).contains("policy.toml:1: "), "{mount}");
    }
    machine
        .write(USER, "paths.private = '!~/.ssh'\nmount = { host = '~/.ssh', guest = '/device' }");
    assert_eq!(machine.load().mounts.len(), 1);
}

#[test]
fn a_symlink_in_the_workspace_leads_no_layer_out_of_it() {
    let machine = Machine::with(&[("home/secret", "A=1"), ("home/project/plain", "")]);
    machine.link("home/outer", "home/project/link");
    for text in ["mount.host = '~/project/link'", "env.files = '~/outer'", "extends = '~/outer'"] {
        machine.write(USER, text);
        machine.link("home/project/link", "home/project/plain");
        machine.load();
        machine.link("home/project/link", "home/secret");
        machine.refuses("leads out of the workspace");
    }
}

#[test]
fn an_env_file_may_be_private_but_not_a_link_to_one() {
    let machine = Machine::with(&[
        (USER, "[env]\nfiles = '~/project/.env.sandbox'\nset = { B = 3.10, C = true }"),
        ("home/project/.env.sandbox", "\u{feff}A=fake\r\nB=1\r\n"),
        ("home/project/.env", "A=real"),
    ]);
    let env = machine.load().env.for_cell(&machine.places).unwrap();
    let values = ["A", "B", "C"].map(|name| env[std::ffi::OsStr::new(name)].to_str().unwrap());
    assert_eq!(values, ["fake", "3.10", "true"]);
    machine.link("home/project/.env.sandbox", "home/project/.env");
    machine.refuses("which is private");
}
