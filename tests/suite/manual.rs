//! The manual points only at what exists.

use std::fs;
use std::path::{Path, PathBuf};

use hotcell_tests::repository;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"];
    let paths = docs.chain(top.map(|it| repository().join(it)));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// `anchor` is a heading's words, in lower case and joined by `-`.
fn has_heading(page: &Path, anchor: &str) -> bool {
    let page = fs::read_to_string(page).unwrap();
    page.lines().filter(|line| line.starts_with('#')).any(|heading| {
        // Every second piece is the target of a link.
        let words: String = heading.split(['(', ')']).step_by(2).collect();
        let kept = words.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "");
        kept.trim().to_lowercase().replace(' ', "-") == anchor
    })
}

/// Each row of each table that starts with `heading` must name one.
fn assert_rows_name_tests(page: &str, heading: &str) {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let tables = page.split("\n\n").map(str::lines);
    let tables = tables.filter_map(|mut rows| rows.next()?.starts_with(heading).then_some(rows));
    let rows: Vec<_> = tables.flat_map(|rows| rows.skip(1)).collect();
    assert!(rows.len() > 20, "{rows:?}");
    for row in rows {
        let code = row.split('`').skip(1).step_by(2);
        let named: Vec<_> = code.filter_map(|code| code.split_once("::")).collect();
        assert!(!named.is_empty(), "no test is named in {row}");
        for (module, test) in named {
            let folder = if module.contains("/src/") { "." } else { "tests/suite" };
            let source = fs::read_to_string(repository().join(format!("{folder}/{module}.rs")));
            let source = source.unwrap_or_default();
            let before = source.split_once(&format!("fn {test}(")).unwrap_or_default().0;
            let before = before.trim_end().trim_end_matches("async").trim_end();
            // A macro makes a test of each case in its list, for each backend.
            let is_case = source.contains(&format!("fn {test}(lab: Lab)"))
                && [",", ")", "\n)"].iter().any(|end| source.contains(&format!("{test}{end}")));
            assert!(before.ends_with("test]") || is_case, "no test {module}::{test}");
        }
    }
}

#[test]
fn each_guarantee_names_a_test_that_exists() {
    assert_rows_name_tests("docs/security.md", "| Guarantee |");
}

#[test]
fn each_limit_names_a_test_that_exists() {
    assert_rows_name_tests("docs/limits.md", "|");
}

#[test]
fn links_lead_to_files_and_headings_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    for (path, text) in pages() {
        let name = path.strip_prefix(repository()).unwrap().display().to_string();
        assert!(
            name == "README.md" || readme.contains(&format!("]({name})")),
            "the README lacks {name}"
        );
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = file.exists() && (anchor.is_empty() || has_heading(&file, anchor));
            assert!(is_there, "{name} links to {target}");
        }
    }
}
