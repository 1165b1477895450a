//! Properties of the merge, over generated policy files. Access is judged from the loaded policy,
//! by code that shares nothing with `widening` or `ceiling`.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;
use crate::Mode;

const FILES: [&str; 8] =
    [".env", "a/.env.test", ".env.example", "a.key", "a/b.key", "vault", ".envrc", "Makefile"];
const RULES: [&str; 12] = [
    "*.key",
    "a/*",
    "/vault",
    ".env*",
    "Makefile",
    "~/a",
    "*.example",
    "./a.key",
    "!*.key",
    "!.env*",
    "!Makefile",
    "!~/.aws",
];

/// The lines of a policy file, each with a key of its own.
fn lines() -> impl Strategy<Value = Vec<String>> {
    let one = |key: &'static str, values: &'static [&'static str]| {
        select(values).prop_map(move |value| format!("{key} = {value}")).boxed()
    };
    let some = |key: &'static str, values: &'static [&'static str]| {
        let list = subsequence(values, 0..=2).prop_shuffle();
        list.prop_map(move |list| format!("{key} = {list:?}")).boxed()
    };
    let mount = (select(&["a", "a/in", "b"][..]), select(&["ro", "cow", "rw"][..]));
    let mount =
        mount.prop_map(|(at, mode)| format!("mount = {{ host = '~/{at}/d', mode = '{mode}' }}"));
    let keys = [
        one("landlock", &["'required'", "'optional'"]),
        one("workspace.mode", &["'ro'", "'rw'"]),
        one("limits.memory", &["'1G'", "'4G'", "'9G'"]),
        one("limits.tmp", &["'256M'", "'2G'", "'3G'"]),
        one("limits.pids", &["64", "4096", "9000"]),
        one("limits.cpus", &["0.5", "2"]),
        one("limits.enforce", &["'any'", "'kernel'"]),
        some("paths.private", &RULES),
        some("paths.protected", &RULES),
        some("env.pass", &["TERM", "TOKEN", "KEY"]),
        some("env.files", &["~/one.env", "~/two.env"]),
        mount.boxed(),
    ];
    let keys = keys.map(|line| proptest::option::weighted(0.25, line));
    keys.prop_map(|lines| lines.into_iter().flatten().collect())
}

fn file() -> impl Strategy<Value = String> {
    lines().prop_map(|lines| lines.join("\n"))
}

fn machine(files: &[(&str, &str)]) -> Machine {
    let machine = Machine::with(files);
    for path in ["a/d/f", "a/in/d/f", "b/d/f", "one.env", "two.env"] {
        machine.write(&format!("home/{path}"), "");
    }
    machine
}

/// All that a policy allows.
#[derive(Debug, PartialEq)]
struct Access {
    rights: BTreeSet<String>,
    amounts: [u64; 4],
}

impl Access {
    fn of(policy: &Policy, machine: &Machine) -> Self {
        let mut rights = BTreeSet::new();
        let mut grant = |has: bool, right: String| has && rights.insert(right);
        grant(policy.workspace_writable, "write".into());
        grant(policy.landlock_optional, "no landlock".into());
        grant(!policy.limits.kernel_only, "watchdog".into());
        for file in FILES {
            grant(!is_private(policy, file), format!("read {file}"));
            grant(!is_protected(policy, file), format!("write {file}"));
        }
        for path in ["home/.aws/key", "home/a/key"] {
            grant(machine.access(policy, path) != "private", format!("read {path}"));
        }
        for mount in &policy.mounts {
            for mode in [Mode::Ro, Mode::Cow, Mode::Rw] {
                grant(mount.mode >= mode, format!("mount {:?} {mode:?}", mount.host));
            }
        }
        for key in ["pass", "files"] {
            for entry in policy.to_json()["env"][key].as_array().unwrap() {
                grant(true, format!("{key} {entry}"));
            }
        }
        let limits = policy.limits;
        let memory = limits.memory.unwrap_or(DEFAULT_MEMORY);
        let cpus = limits.millicpus.unwrap_or(u32::MAX).into();
        Self {
            rights,
            amounts: [memory, limits.tmp.unwrap_or(memory / 2), limits.pids.into(), cpus],
        }
    }

    fn is_within(&self, other: &Self) -> bool {
        self.rights.is_subset(&other.rights)
            && self.amounts.iter().zip(other.amounts).all(|(&ours, theirs)| ours <= theirs)
    }
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(0x6365_6c6c),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_untrusted_file_never_widens(user in file(), own in lines()) {
        let machine = machine(&[(USER, &user)]);
        let before = machine.try_load();
        prop_assume!(before.is_ok());
        let before = Access::of(&before.unwrap(), &machine);
        // Each line alone too: one that is rightly refused would hide one that wrongly is not.
        for text in own.iter().chain([&own.join("\n")]) {
            machine.write(WORKSPACE, text);
            if let Ok(policy) = machine.try_load() {
                prop_assert!(Access::of(&policy, &machine).is_within(&before), "{text}");
            }
        }
    }

    #[test]
    fn a_trusted_file_counts_like_any_other(user in file(), own in file()) {
        let machine = machine(&[(OPERATOR, &user), (USER, &own)]);
        let expected = machine.try_load();
        prop_assume!(expected.is_ok());
        machine.write(USER, "");
        machine.write(WORKSPACE, &own);
        machine.trust();
        prop_assert_eq!(machine.load().digest(), expected.unwrap().digest());
    }

    #[test]
    fn the_ceiling_always_holds(bound in file(), operator in file(), user in file()) {
        // The most that the ceiling allows: it, laid over a policy that allows everything.
        let everything = "landlock = 'optional'\n\
            limits = { memory = '1T', tmp = '1T', pids = 99999 }\n\
            paths = { private = ['!*', '!~/.aws'], protected = ['!*'] }";
        let machine = machine(&[(OPERATOR, everything), (USER, &bound)]);
        let most = machine.try_load();
        prop_assume!(most.is_ok());
        let most = Access::of(&most.unwrap(), &machine);

        for (path, text) in [(CEILING, &bound), (OPERATOR, &operator), (USER, &user)] {
            machine.write(path, text);
        }
        match machine.try_load() {
            Ok(policy) => {
                let mut access = Access::of(&policy, &machine);
                for (key, right) in [("mount", "mount"), ("env.pass", "pass"), ("env.files", "files")] {
                    access.rights.retain(|held| bound.contains(key) || !held.starts_with(right));
                }
                prop_assert!(access.is_within(&most), "{access:?}\n{most:?}");
            }
            Err(error) => {
                let error = error.to_string();
                prop_assert!(error.contains("ceiling") || error.contains("is private"), "{error}");
            }
        }
    }

    #[test]
    fn the_digest_ignores_layout(lines in lines(), cut in 0..4usize) {
        let machine = machine(&[(USER, &lines.join("\n"))]);
        let whole = machine.try_load();
        prop_assume!(whole.is_ok());
        let mut lines = lines;
        lines.reverse();
        let (first, second) = lines.split_at(cut.min(lines.len()));
        machine.write(OPERATOR, &format!("\u{feff}{}", first.join(" # why\r\n")));
        machine.write(USER, &second.join("\n\n").replace("G'", " gib'"));
        prop_assert_eq!(machine.load().digest(), whole.unwrap().digest());
    }

    #[test]
    fn the_digest_changes_with_meaning(base in file(), changes in lines()) {
        let machine = machine(&[(OPERATOR, &base)]);
        let before = machine.try_load();
        prop_assume!(before.is_ok());
        let before = before.unwrap();
        for change in changes {
            machine.write(USER, &change);
            let Ok(after) = machine.try_load() else { continue };
            if Access::of(&after, &machine) != Access::of(&before, &machine) {
                prop_assert_ne!(after.digest(), before.digest(), "{}", change);
            }
        }
    }

    #[test]
    fn a_mangled_file_gives_a_policy_or_a_placed_error(
        text in file(),
        at in any::<proptest::sample::Index>(),
        noise in proptest::collection::vec(select(&['"', '\'', '[', ']', '\\', '\n', '.', '~', '!', '/', 'ñ', '\x1b'][..]), 1..4),
    ) {
        let mut text: Vec<char> = text.chars().collect();
        let at = at.index(text.len() + 1);
        text.splice(at..at, noise);
        let machine = machine(&[(USER, &String::from_iter(text))]);
        if let Err(error) = machine.try_load() {
            let error = format!("{error:#}");
            prop_assert!(error.contains("policy.toml:") && !error.contains('\x1b'), "{error}");
        }
    }
}
