//! The source keeps the shape that CONTRIBUTING.md draws.

use std::fs;
use std::path::Path;

use hotcell_tests::repository;

const MOST_LINES: usize = 20_000;

/// The folders of the product's crates, from the lowest up, as the workspace lists them.
fn crates() -> Vec<String> {
    let manifest = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let (_, members) = manifest.split_once("members = [").unwrap();
    let (members, _) = members.split_once(']').unwrap();
    let folders = members.split('"').skip(1).step_by(2);
    let crates: Vec<_> = folders.take_while(|&folder| folder != "tests").map(Into::into).collect();
    assert!(crates.len() > 10, "{crates:?}");
    crates
}

fn sources(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(fs::read_to_string(path).unwrap());
        }
    }
    found
}

fn sources_of(folder: &str) -> Vec<String> {
    sources(&repository().join(folder).join("src"))
}

#[test]
fn no_crate_imports_upward() {
    let (mut below, mut imports) = (Vec::new(), 0);
    for folder in crates() {
        let manifest = fs::read_to_string(repository().join(&folder).join("Cargo.toml")).unwrap();
        for line in manifest.lines().filter(|line| line.starts_with("hotcell-")) {
            let used = line.split(['.', ' ']).next().unwrap().to_owned();
            assert!(below.contains(&used), "{folder} imports {used}, which is not below it");
            assert_ne!(used, "hotcell-hands", "{folder} links the hands' code into the brain");
            imports += 1;
        }
        below.push(manifest.split('"').nth(1).unwrap().to_owned());
    }
    assert!(imports > below.len(), "the manifests were not understood");
}

#[test]
fn no_crate_outgrows_its_size() {
    for folder in crates() {
        let lines: usize = sources_of(&folder).iter().map(|text| text.lines().count()).sum();
        assert!((1..=MOST_LINES).contains(&lines), "{folder} has {lines} lines");
    }
}

#[test]
fn only_the_policy_and_the_backends_name_a_backend() {
    let names_one = |folder: &String| {
        let names = ["Native", "Docker", "Podman", "Remote"].map(|it| format!("Backend::{it}"));
        sources_of(folder).iter().any(|text| names.iter().any(|name| text.contains(name)))
    };
    let naming: Vec<_> = crates().into_iter().filter(names_one).collect();
    assert_eq!(naming, ["host/policy", "host/backend"]);
}
