//! What a checkpoint of the whole workspace does not hold, and `restore` does not touch.

use hotcell_tests::{Lab, Mcp};
use serde_json::Value;

use super::{change, paths, stored, undo, why};

#[track_caller]
fn restore_first(lab: &Lab) -> Value {
    lab.hotcell(&["restore", "--yes", "--json", "1"]).json()
}

#[test]
fn what_is_left_out_is_reported_and_never_touched() {
    let lab = Lab::with_repository();
    lab.policy("[checkpoint]\nmax_file = '1KiB'");
    lab.write(".gitignore", "*.log\nbuild/\n");
    for name in ["app.log", "gone.log", "build/out", ".env"] {
        lab.write(name, "unstored words");
    }
    lab.write("big", "unstored words".repeat(74));
    lab.write("shrinks", "unstored words".repeat(74));
    lab.write("grows", "x".repeat(1024));
    lab.host("mkfifo pipe && git init -q inner && echo 1 >inner/file").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    assert!(!stored(&lab, "unstored words") && stored(&lab, "read me"));

    let line = "echo README >.gitignore; rm gone.log; echo new | tee app.log build/out build/new shrinks \
        inner/file >>grows; echo new >>big";
    lab.host(line).ok();
    mcp.exec("true").stdout();
    let result = restore_first(&lab);
    assert_eq!(paths(&result["changed"]), [".gitignore", "inner/file"]);
    for name in ["app.log", "build/out", "build/new", "shrinks", "grows", "big"] {
        assert!(lab.read(name).ends_with("new\n"), "{name}");
    }
    assert!(!lab.exists("gone.log") && lab.exists("pipe"));
    let reasons = [
        ("ignored", &["app.log", "gone.log", "build"][..]),
        ("too_large", &["big", "shrinks", "grows"]),
        ("git", &[".git", "inner/.git"]),
        ("private", &[".env"]),
        ("special", &["pipe"]),
    ];
    for (reason, names) in reasons {
        names.iter().for_each(|name| assert_eq!(why(&result, name), Some(reason), "{name}"));
    }
}

#[test]
fn a_file_that_is_ignored_at_the_end_or_by_now_stays() {
    let lab = Lab::new();
    lab.write("notes", "old");
    lab.write("later", "old");
    change(&lab, "printf new | tee notes later made; printf 'notes\nmade\n' >.gitignore");
    lab.write("~/.config/git/ignore", "later\n");
    let result = restore_first(&lab);
    assert_eq!(paths(&result["changed"]), [".gitignore"]);
    for name in ["notes", "later", "made"] {
        assert_eq!((&*lab.read(name), why(&result, name)), ("new", Some("ignored")));
    }
}

#[test]
fn a_checkpoint_holds_what_git_would_list() {
    let lab = Lab::with_repository();
    lab.hotcell(&["checkpoint"]).ok();
    lab.write(
        ".gitignore",
        "\u{feff}*.o\r\n!keep.o\n/top\n# c\n\\#hash\nsp\\ \ntrail  \nd/\na/**/z\nx/*\n!x/y\n",
    );
    lab.write("sub/.gitignore", "!*.o\n/only\n");
    lab.write(".git/info/exclude", "local\n");
    lab.write("~/.config/git/ignore", "*.swp\n!local\n");
    let names = "1.o,keep.o,top,sub/top,# c,#hash,sp ,trail,d/f,d/forced,sub/d,a/b/c/z,a/y,x/n,x/y/f,\
        sub/2.o,sub/only,sub/in/only,local,sub/local,f.swp,forced.o";
    names.split(',').for_each(|name| _ = lab.write(name, "x"));
    lab.host("git add -f forced.o d/forced").ok();
    let shown = lab.hotcell(&["diff", "--json", "--stat"]).json();
    let files = shown["changed"].as_array().unwrap().iter().filter(|it| it["kind"] == "file");
    let mut ours: Vec<_> = files.map(|it| it["path"].as_str().unwrap()).chain(["README"]).collect();
    ours.sort_unstable();
    assert_eq!(
        ours.join("\n"),
        lab.host("git ls-files -co --exclude-standard | LC_ALL=C sort").ok()
    );
}

#[test]
fn include_adds_ignored_files_but_no_private_one() {
    let lab = Lab::new();
    lab.policy("[checkpoint]\ninclude = ['var/db/dev.db', '*.sqlite', 'uploads/', '.env']");
    lab.write(".gitignore", "var/\ntmp/\nuploads/\nnode_modules/\n.env\n");
    let held = ["var/db/dev.db", "tmp/x/a.sqlite", "uploads/p/q"];
    let others = ["var/db/other", "node_modules/b.sqlite"];
    [&held[..], &others].concat().iter().for_each(|name| _ = lab.write(name, "old"));
    lab.write(".env", "KEY=unstored");
    change(&lab, &format!("printf new | tee {} {}", held.join(" "), others.join(" ")));
    restore_first(&lab);
    assert_eq!(held.map(|name| lab.read(name)), ["old"; 3]);
    assert_eq!(others.map(|name| lab.read(name)), ["new"; 2]);
    assert!(!stored(&lab, "unstored"));
}

#[test]
fn a_call_that_changed_only_build_folders_is_passed_over() {
    let lab = Lab::new();
    lab.write(".gitignore", "target/\n");
    change(&lab, "echo 1 >source");
    change(&lab, "mkdir target; touch target/x");
    assert_eq!(paths(&undo(&lab)["changed"]), ["source"]);
    assert!(lab.exists("target/x"));
}

#[test]
fn include_has_the_changes_in_a_build_folder_kept() {
    let lab = Lab::new();
    lab.policy("[checkpoint]\ninclude = ['target/notes/']");
    lab.write(".gitignore", "target/\n");
    lab.write("target/notes/idea", "words");
    lab.cell("rm -r target/notes").ok();
    undo(&lab);
    assert_eq!(lab.read("target/notes/idea"), "words");
}

#[test]
fn what_lies_too_deep_for_a_restore_is_still_undone() {
    let lab = Lab::new();
    let (deepest, mut mcp) = ("d/".repeat(128), Mcp::start(&lab));
    mcp.exec(&format!("mkdir -p {deepest}; echo 1 >{deepest}f")).stdout();
    mcp.exec(&format!("rm {deepest}f; mkdir {deepest}e")).stdout();
    let restored = lab.hotcell(&["restore", "--yes", "--json", "2", "--path", "d"]).json();
    assert_eq!(why(&restored, &format!("{deepest}e")), Some("too_deep"));
    assert_eq!(lab.read(format!("{deepest}f")), "1\n");
    lab.hotcell(&["undo", "--yes", "3"]).ok();
    assert!(!lab.exists(deepest + "e"));
}
