//! `read_file` and `write_file`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use hotcell_tests::{Answer, Lab, Mcp};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;

#[track_caller]
fn read(mcp: &mut Mcp, path: &str) -> Answer {
    mcp.call("read_file", json!({"path": path}))
}

#[track_caller]
fn write(mcp: &mut Mcp, path: &str, content: &str) -> Answer {
    mcp.call("write_file", json!({"path": path, "content": content}))
}

#[test]
fn a_write_makes_its_folders_and_reads_back_exactly() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    let content = "\u{feff}a\r\n\x1b[1mñ\r\nlast";
    assert_eq!(write(&mut mcp, "a/b/c", content).ok()["path"], lab.path("a/b/c").to_str().unwrap());
    assert_eq!(lab.read("a/b/c"), content);
    let answer = read(&mut mcp, "a/../a/b/c");
    assert_eq!(answer.fields, json!({"content": content, "total_lines": 3, "next_offset": null}));
    assert_eq!(answer.text, content);
    let modes = mcp.exec("mkdir d; touch d/f; stat -c %a a a/b/c; echo; stat -c %a d d/f");
    let (by_tool, by_command) = modes.stdout().split_once("\n\n").unwrap();
    assert_eq!(by_tool, by_command);

    write(&mut mcp, "large", &"x".repeat(5 << 20)).ok();
    assert_eq!(lab.read("large").len(), 5 << 20);
}

#[test]
fn tools_and_commands_share_tmp_and_home() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("echo hi >/tmp/note").stdout();
    assert_eq!(read(&mut mcp, "/tmp/note")["content"], "hi\n");
    write(&mut mcp, "~/memo", "mine").ok();
    assert_eq!(mcp.exec("cat ~/memo").stdout(), "mine");
    assert!(!lab.exists("~/memo"));
}

#[test]
fn a_long_file_comes_in_pages() {
    let lab = Lab::new();
    let text: String = (1..=10_000).map(|number| format!("line {number}\n")).collect();
    lab.write("long", &text);
    let mut mcp = Mcp::start(&lab);
    let some = mcp.call("read_file", json!({"path": "long", "offset": 7, "limit": 2}));
    assert_eq!(some.text, "line 7\nline 8\n[more at offset=9; total lines: 10000]");
    let (mut whole, mut offset) = (String::new(), json!(1));
    while !offset.is_null() {
        let page = mcp.call("read_file", json!({"path": "long", "offset": offset}));
        assert!(page.string("content").len() <= 16 << 10 && page["total_lines"] == 10_000);
        whole += page.string("content");
        offset = page["next_offset"].clone();
    }
    assert!(whole == text);
    let past = mcp.call("read_file", json!({"path": "long", "offset": 20_000}));
    assert_eq!(past.text, "[end of file; total lines: 10000]");
}

#[test]
fn a_long_line_is_cut_and_can_be_read_on() {
    let lab = Lab::new();
    let line = "€".repeat(20_000) + "\n";
    lab.write("min.js", format!("{line}next\n"));
    let mut mcp = Mcp::start(&lab);
    assert_eq!(read(&mut mcp, "min.js")["next_offset"], 2);
    let (mut whole, mut column) = (String::new(), json!(1));
    while !column.is_null() {
        let page = mcp.call("read_file", json!({"path": "min.js", "limit": 1, "column": column}));
        assert!(page.string("content").len() <= 16 << 10);
        whole += page.string("content");
        column = page["next_column"].clone();
    }
    assert!(whole == line);
}

#[test]
fn what_is_not_a_text_file_gets_a_prompt_answer() {
    let lab = Lab::new();
    lab.host("mkfifo fifo; mkdir folder; ln -s loop loop; truncate -s 10G sparse").ok();
    lab.write("program", b"\x7fELF\0\0");
    lab.write("latin", b"caf\xe9\n");
    let mut mcp = Mcp::start(&lab);
    for (path, words) in [
        ("fifo", "a FIFO"),
        ("folder", "a folder"),
        ("/dev/zero", "a device"),
        ("loop", "too many levels"),
        ("program/", "not a directory"),
        ("a\0b", "NUL"),
    ] {
        read(&mut mcp, path).refused(words);
        write(&mut mcp, path, "x").refused(words);
    }
    read(&mut mcp, "program").refused("binary file of 6 bytes");
    read(&mut mcp, "sparse").refused("binary file of 10737418240 bytes");
    assert_eq!(read(&mut mcp, "latin").notes("not UTF-8")["content"], "caf\u{fffd}\n");
}

#[test]
fn a_huge_text_file_is_read_only_so_far() {
    let lab = Lab::new();
    let path = lab.write("log", "line\n".repeat(10_000));
    File::options().write(true).open(path).unwrap().set_len(10 << 30).unwrap();
    let mut mcp = Mcp::start(&lab);
    let first = mcp.call("read_file", json!({"path": "log", "limit": 1}));
    assert_eq!(first.fields, json!({"content": "line\n", "total_lines": null, "next_offset": 2}));
    mcp.call("read_file", json!({"path": "log", "offset": 20_000})).refused("beyond its first");
}

#[test]
fn a_write_is_atomic_and_keeps_mode_and_attributes() {
    let lab = Lab::new();
    let path = lab.write_program("script", "old");
    let tagged = setxattr(&path, "user.tag", b"kept", XattrFlags::empty()).is_ok();
    let mut reader = File::open(&path).unwrap();
    write(&mut Mcp::start(&lab), "script", "new").ok();
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!((seen.as_str(), lab.read("script").as_str()), ("old", "new"));
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, 0o755);
    assert_eq!(lab.host("ls -A").ok(), "script");
    if !tagged {
        return hotcell_tests::skip("the scratch folder has no extended attributes");
    }
    let mut tag = [0; 4];
    getxattr(&path, "user.tag", &mut tag).unwrap();
    assert_eq!(&tag, b"kept");
}

#[test]
fn a_write_keeps_links_and_owner() {
    let lab = Lab::new();
    lab.write("real", "a longer text");
    lab.write("theirs", "old");
    lab.host("ln real hard; ln -s real soft; ln -s new/target dangling; chmod 666 theirs").ok();
    if hotcell_tests::is_root() {
        lab.host("chown 1234:1234 theirs").ok();
    }
    let owner = lab.host("stat -c %u:%g theirs").ok();
    let mut mcp = Mcp::start(&lab);
    assert_eq!(write(&mut mcp, "soft", "short")["path"], lab.path("real").to_str().unwrap());
    write(&mut mcp, "dangling", "made").ok();
    write(&mut mcp, "theirs", "new").ok();
    assert_eq!(
        ["hard", "new/target", "theirs"].map(|path| lab.read(path)),
        ["short", "made", "new"]
    );
    assert!(lab.path("soft").is_symlink() && lab.path("dangling").is_symlink());
    assert_eq!(lab.host("stat -c %u:%g theirs").ok(), owner);
}

#[test]
fn a_write_succeeds_exactly_where_a_command_would() {
    let lab = Lab::new();
    lab.write("locked", "old");
    lab.write("closed/open", "old");
    lab.host("chmod 444 locked; chmod 555 closed").ok();
    let mut mcp = Mcp::start(&lab);
    for (path, allowed) in
        [("locked", false), ("closed/new", false), ("/usr/new", false), ("closed/open", true)]
    {
        assert_eq!(mcp.exec(&format!(": >>{path}"))["exit_code"] == 0, allowed, "{path}");
        assert_eq!(!write(&mut mcp, path, "new").is_error, allowed, "{path}");
    }
    assert_eq!([lab.read("locked"), lab.read("closed/open")], ["old", "new"]);
}

#[test]
fn a_write_that_does_not_fit_loses_and_leaves_nothing() {
    let lab = Lab::new();
    lab.policy("[limits]\ntmp = \"1MiB\"\n");
    let mut mcp = Mcp::start(&lab);
    mcp.exec("mkdir /tmp/t; cd /tmp/t; echo old >one; echo old >two; ln two link").stdout();
    for path in ["/tmp/t/one", "/tmp/t/two", "/tmp/t/a/b/new"] {
        write(&mut mcp, path, &"x".repeat(2 << 20)).refused("no space");
    }
    assert_eq!(mcp.exec("cd /tmp/t; cat one two; ls -A").stdout(), "old\nold\nlink\none\ntwo");
}

#[test]
fn private_files_are_refused_and_protected_ones_proposed_with_their_rule() {
    let lab = Lab::with_repository();
    lab.write(".env", "TOKEN=secret\n");
    lab.write(".envrc", "old\n");
    lab.host("ln -s .env alias").ok();
    lab.policy("[paths]\nprivate = [\"README\", \"vault/\"]\n");
    lab.write("vault/key", "secret");
    let mut mcp = Mcp::start(&lab);
    // A tracked file and a folder are masked in other ways than a plain file.
    for path in ["README", "vault/key"] {
        read(&mut mcp, path).refused("cannot read").notes("private");
        write(&mut mcp, path, "x").refused("cannot write").notes("private");
    }
    let effective = format!("{}: permission denied", lab.path(".env").display());
    for path in [".env", "alias"] {
        read(&mut mcp, path).refused(&effective).notes("private");
        write(&mut mcp, path, "x").refused(&effective).notes("private");
    }
    assert_eq!(read(&mut mcp, ".envrc")["content"], "old\n");
    write(&mut mcp, ".envrc", "x").ok().notes("protected by the rule `.envrc`");
    write(&mut mcp, ".git/hooks/pre-commit", "x").ok().notes("protected as git's hooks");
    lab.assert_waiting(&["change .envrc", "add .git/hooks/pre-commit"]);
    lab.assert_not_landed(".git/hooks/pre-commit");
    assert_eq!([lab.read(".env"), lab.read(".envrc")], ["TOKEN=secret\n", "old\n"]);
}

#[test]
fn a_path_outside_the_cell_says_how_to_share_it() {
    let lab = Lab::new();
    let outside = lab.write("~/other/notes", "outside");
    lab.host("ln -s ../other/notes link").ok();
    let mut mcp = Mcp::start(&lab);
    read(&mut mcp, "link").refused(outside.to_str().unwrap()).notes("mount");
    assert!(read(&mut mcp, "typo").refused("no such file")["notes"].is_null());
    lab.policy("[[mount]]\nhost = \"~/other\"\n");
    assert_eq!(read(&mut Mcp::start(&lab), "link")["content"], "outside");
}

#[test]
fn the_tools_do_not_act_through_proc() {
    let lab = Lab::new();
    lab.write("file", "old");
    let mut mcp = Mcp::start(&lab);
    assert!(read(&mut mcp, "/proc/meminfo").string("content").starts_with("MemTotal"));
    let job = mcp.background("echo $$; exec sleep 600");
    mcp.job("wait", &job, json!({"pattern": r"\d\n"}));
    let pid = mcp.job("read", &job, json!({"offset": 0})).string("stdout").trim().to_owned();
    assert!(read(&mut mcp, &format!("/proc/{pid}/status")).string("content").contains("Pid:"));
    for path in ["/proc/self/status", "/dev/stdout", &format!("/proc/{pid}/cwd/file")] {
        read(&mut mcp, path).refused("links of /proc");
        write(&mut mcp, path, "x").refused("links of /proc");
    }
    assert_eq!(lab.read("file"), "old");
}
