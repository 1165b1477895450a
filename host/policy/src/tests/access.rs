//! Grants: laid over a policy, saved and forgotten.

use super::*;
use crate::{Access, Mode, forget_grant, grants_file, save_grant};

impl Machine {
    fn path(&self, path: &str, writable: bool) -> Access {
        Access::Path { path: self.root.join(path), writable }
    }

    fn granting(&self, accesses: &[Access]) -> anyhow::Result<Policy> {
        self.load().with_access(&self.places, accesses)
    }

    fn saved(&self) -> String {
        fs::read_to_string(grants_file(&self.places)).unwrap()
    }

    fn write_saved(&self, text: &str) {
        self.write(grants_file(&self.places).to_str().unwrap(), text);
    }
}

fn network(text: &str) -> Access {
    Access::Network(text.parse().unwrap())
}

#[test]
fn a_grant_opens_what_it_names_in_its_mode() {
    let files = ["home/project/.env", "home/project/a/.env", "home/data/file"];
    let machine = Machine::with(&files.map(|file| (file, "")));
    let (read, write) = (machine.path(files[0], false), machine.path(files[0], true));
    let policy = machine.granting(&[read.clone(), machine.path("home/data", true)]).unwrap();
    assert_eq!(files.map(|it| machine.access(&policy, it)), ["protected", "private", "writable"]);

    let more = [write, read, machine.path("home/data", false), network("a.test")];
    let policy = policy.with_access(&machine.places, &more).unwrap();
    assert_eq!(machine.access(&policy, files[0]), "writable");
    assert_eq!(policy.mounts.iter().map(|mount| mount.mode).collect::<Vec<_>>(), [Mode::Rw]);
    assert!(more.iter().all(|access| policy.gives(&machine.places, access)));
    assert!(!more.iter().any(|access| machine.load().gives(&machine.places, access)));
}

#[test]
fn what_no_grant_may_give_is_refused_with_the_cause() {
    let files = "home/.ssh/id home/project/vault/key home/project/.envrc home/project/token \
                 home/project/a.pem home/project/.git/config home/data/file other/file";
    let machine = Machine::with(&files.split(' ').map(|file| (file, "")).collect::<Vec<_>>());
    machine.write(
        USER,
        "paths.private = ['vault/']\nnetwork.deny = ['no.test']\n\
         secrets.K = { from_file = '~/project/token', hosts = 'a.test' }",
    );
    machine.write(
        CEILING,
        "mount = [{ host = '~/data' }]\npaths.private = ['*.pem']\n\
         network = { allow = ['*.test'], publish = [3000] }",
    );
    machine.link("home/project/link", "home/data");
    let _socket = std::os::unix::net::UnixListener::bind(machine.root.join("home/data/s")).unwrap();
    for (access, words) in [
        (Access::Path { path: "/".into(), writable: false }, "the whole machine"),
        (Access::Path { path: "data".into(), writable: false }, "not absolute"),
        (machine.path("home", false), "the home folder"),
        (machine.path("home/data/../..", false), "the home folder"),
        (machine.path("home/.ssh/id", false), "is private"),
        (machine.path("home/.config/hotcell", false), "no policy can lift"),
        (machine.path("home/data/s", false), "a socket"),
        (machine.path("home/data/gone", false), "does not exist"),
        (machine.path("home/data", true), "ceiling"),
        (machine.path("other", false), "ceiling"),
        (machine.path("home/project/link", false), "through a symlink"),
        (machine.path("home/project/vault", false), "one named file"),
        (machine.path("home/project/vault/key", false), "a folder around it"),
        (machine.path("home/project/.env", false), "does not exist"),
        (machine.path("home/project/token", false), "no policy can lift"),
        (machine.path("home/project/a.pem", false), "no policy can lift"),
        (machine.path("home/project/.envrc", true), "is protected"),
        (machine.path("home/project/.git/config", true), "is protected"),
        (network("no.test:443"), "network.deny"),
        (network("a.example"), "ceiling"),
        (Access::Publish(3001), "ceiling"),
    ] {
        let Err(error) = machine.granting(std::slice::from_ref(&access)) else {
            panic!("{access:?}")
        };
        assert!(format!("{error:#}").contains(words), "{access:?}: {error:#}");
    }
    let fine = [machine.path("home/data", false), network("b.test"), Access::Publish(3000)];
    assert_ne!(machine.granting(&fine).unwrap().digest(), machine.load().digest());
}

#[test]
fn a_saved_path_is_that_path_alone_whatever_its_name() {
    let machine = Machine::with(&[(USER, "paths.private = ['k*']"), ("home/project/ka", "")]);
    let before = machine.load().digest();
    for name in
        ["k*", "k?", "k[a]", "k{a,b}", "k\"'''", "k\na = 1", "k\\a", "ka ", "ka\u{a0}", "k\u{85}"]
    {
        for (folder, writable) in [("project", false), ("project", true), ("data", false)] {
            let path = format!("home/{folder}/{name}");
            machine.write(&path, "");
            let access = machine.path(&path, writable);
            let live = machine.granting(std::slice::from_ref(&access)).unwrap();
            save_grant(&machine.places, &access).unwrap();
            for policy in [live, machine.load()] {
                assert!(policy.gives(&machine.places, &access), "{path:?}");
                assert_eq!(policy.gives(&machine.places, &machine.path(&path, true)), writable);
                assert!(is_private(&policy, "ka"), "{path:?}");
            }
            assert!(forget_grant(&machine.places, &access).unwrap());
            assert_eq!(machine.load().digest(), before, "{path:?}");
        }
    }
}

#[test]
fn saving_and_forgetting_keep_comments_and_other_entries() {
    let machine = Machine::with(&[("home/data/file", ""), ("home/old/file", "")]);
    let grants = [network("new.test"), Access::Publish(3000), machine.path("home/data", true)];
    for text in [
        "# top\n[[mount]] # why\nhost = '~/old'\n[network]\nallow = [\n  'a.test', # why\n]\n",
        "mount = [{ host = '~/old' }] # why\nnetwork = { allow = 'a.test', publish = 1 } # why\n",
        "mount.host = '~/old' # why\nnetwork.allow = ['a.test' # why\n]\n",
        "# top\n[mount]\nhost = '~/old' # why\n",
        "\u{feff}mount = { host = '~/old' } # why\r\n",
    ] {
        machine.write_saved(text);
        let before = machine.load().digest();
        for access in grants.iter().chain(&grants) {
            save_grant(&machine.places, access).unwrap();
        }
        assert!(grants.iter().all(|access| machine.load().gives(&machine.places, access)));
        assert_eq!(machine.saved().matches("new.test").count(), 1);
        for access in &grants {
            assert!(forget_grant(&machine.places, access).unwrap());
            assert!(!forget_grant(&machine.places, access).unwrap());
        }
        assert_eq!(machine.load().digest(), before, "{}", machine.saved());
        assert_eq!(machine.saved().matches('#').count(), text.matches('#').count(), "{text}");
    }
}

#[test]
fn a_file_that_does_not_load_is_left_as_it_is() {
    let machine = Machine::new();
    let full: Vec<_> = (1..=1000).collect();
    for text in ["version = 2", "network = [", &format!("network.publish = {full:?}")] {
        machine.write_saved(text);
        assert!(save_grant(&machine.places, &Access::Publish(3000)).is_err());
        assert_eq!(machine.saved(), text);
    }
}

#[test]
fn grants_saved_at_once_are_all_kept() {
    let machine = Machine::new();
    std::thread::scope(|scope| {
        for port in 1..=8 {
            let places = &machine.places;
            scope.spawn(move || save_grant(places, &Access::Publish(port)).unwrap());
        }
    });
    assert_eq!(machine.load().network.publish.len(), 8);
}
