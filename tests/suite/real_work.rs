//! A working day under the default policy, with the machine's own toolchains.

use std::fs;

use hotcell_tests::{Lab, repository};

const RUST_TEST: &str = r#"
#[test]
fn runs_as_built() {
    assert_eq!(hotcell_protocol::WirePath::new("a").to_string(), "a");
}
"#;

const PYTHON_SUITE: &str = "\
import unittest


class Sums(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(sum(range(4)), 6)
";

#[test]
fn a_cell_builds_tests_and_commits_and_leaves_nothing_else() {
    let mut lab = Lab::new();
    lab.use_installed_toolchains();
    if !lab.needs(&["cargo", "python3", "node"]) {
        return;
    }
    lab.set_env("SOURCE", repository());
    lab.host(r#"cp -r "$SOURCE"/{protocol,Cargo.lock} . && git init -q"#).ok();
    let manifest = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let (head, members) = manifest.split_once("\nmembers = [").unwrap();
    let rest = members.split_once(']').unwrap().1;
    lab.write("Cargo.toml", format!("{head}\nmembers = ['protocol']{rest}"));
    lab.write(".gitignore", "/target\n__pycache__\n");
    lab.write("protocol/tests/added.rs", RUST_TEST);
    lab.write("test_sums.py", PYTHON_SUITE);
    lab.write("answer.js", "require('fs').writeFileSync('answer', String(6 * 7));\n");

    let tested = lab.cell("cargo test --offline -p hotcell-protocol").ok();
    assert!(tested.contains("test runs_as_built ... ok"), "{tested}");
    lab.cell("python3 -m unittest").says("Ran 1 test").ok();
    lab.cell("node answer.js && git add -A && git commit -qm 'Do the work'").ok();

    assert_eq!(lab.host("git log --format='%an: %s'").ok(), "Lab: Do the work");
    assert_eq!(lab.host("git show HEAD:answer").ok(), "42");
    assert_eq!(lab.host("git status --porcelain -uall").ok(), "");
    assert_eq!(
        lab.host("LC_ALL=C ls -A | xargs").ok(),
        ".git .gitignore Cargo.lock Cargo.toml __pycache__ answer answer.js protocol target \
         test_sums.py"
    );
}
