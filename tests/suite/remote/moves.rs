//! A move in the copy to a path that does not come back costs the host no byte.

use super::*;

/// On another machine, and on an engine elsewhere.
fn labs() -> impl Iterator<Item = Lab> {
    [unshared()].into_iter().chain(Lab::on_far_engine("docker"))
}

#[test]
fn a_file_that_is_moved_to_a_private_or_protected_path_stays_on_the_host() {
    for lab in labs() {
        let cases = [
            ("a/local", "mv a/local a/.env"),
            ("b/local", "mv b/local b/.envrc"),
            ("c/conf/tasks.json", "mv c/conf c/.vscode"),
            ("d/local", "mkdir d/.vscode && mv d/local d/.vscode/tasks.json"),
            ("e/local", "mv e/local e/x && mv e/x e/.env && sed -i s/only/other/ e/.env"),
            ("f/local", "mv f/local /tmp/x && mv /tmp/x f/.env"),
            ("g/local", "mv g/local g/.env && echo next >g/local"),
        ];
        cases.iter().for_each(|(path, _)| _ = lab.write(path, format!("only in {path}")));
        let mut mcp = Mcp::start(&lab);
        for (path, line) in cases {
            mcp.exec(line).notes(&format!("{path} is kept")).stdout();
            let bytes = format!("only in {path}");
            assert_eq!(mcp.exec(&format!("cat {path}")).stdout(), bytes);
            assert_eq!(lab.read(path), bytes);
        }
        assert_eq!(lab.host("cat g/local.conflict-*; find . -name '.env*'").ok(), "next");
        assert_eq!(mcp.exec("cat a/.env && rm a/local").stdout(), "only in a/local");
        assert!(!lab.exists("a/local"));
        mcp.finish();
    }
}

#[test]
fn what_the_cell_writes_at_such_a_path_has_one_copy_in_the_quarantine() {
    for lab in labs() {
        lab.host("echo A=1 >first && echo B=2 >second && echo C=3 >third").ok();
        let mut mcp = Mcp::start(&lab);
        mcp.exec("cp first .env.local").notes("quarantine has a copy").stdout();
        mcp.exec("rm first && mv third /tmp/third").stdout();
        mcp.exec("cat second >>.env.local && rm second").notes("quarantine has a copy").stdout();
        mcp.exec("mv /tmp/third .envrc").notes("quarantine has a copy").stdout();
        mcp.exec("head -c 1048577 /dev/zero >.env").notes("no copy of it: it is over 1 MiB");
        mcp.finish();
        assert_eq!(lab.host("ls -A").ok(), ".git\nREADME");
        let listed = lab.hotcell(&["quarantine", "--json"]).json();
        let entries = listed["entries"].as_array().unwrap();
        assert_eq!(entries.len(), 2, "{listed}");
        for entry in entries {
            lab.hotcell(&["quarantine", "restore", "--yes", entry["id"].as_str().unwrap()]).ok();
        }
        assert_eq!(lab.host("cat .env.local .envrc").ok(), "A=1\nB=2\nC=3");
    }
}

#[test]
fn other_deletions_and_moves_go_through_beside_a_refused_file() {
    for lab in labs() {
        lab.host("echo B=2 >old && echo moved >from && mkdir dir && echo in >dir/file").ok();
        // The new file has the size of the deleted one, and is likely to get its inode.
        lab.cell("rm old && echo A=1 >.env && mv from to && mv dir gone && rm -r gone").ok();
        assert_eq!(lab.host("ls -A; cat to").ok(), ".git\nREADME\nto\nmoved");
    }
}

#[test]
fn a_move_that_a_cut_link_left_in_the_copy_deletes_nothing() {
    let lab = unshared();
    lab.host("echo A=1 >local && echo other >deleted").ok();
    lab.cell("true").ok();
    let left = "mv local .env && echo B=2 >>.env && rm deleted";
    lab.host(&format!("cd '{}' && {left}", copy(&lab).display())).ok();
    lab.cell("true").says("local is kept").ok();
    assert_eq!(lab.host("ls; cat local").ok(), "README\nlocal\nA=1");
}

#[test]
fn a_file_is_deleted_only_once_its_new_name_has_landed() {
    let lab = unshared();
    lab.host("echo other >deleted && mkfifo taken").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("mv README taken && rm deleted").notes("taken was not brought back");
    assert!(lab.exists("README") && !lab.exists("deleted"));
    lab.host("rm taken").ok();
    mcp.exec("true").stdout();
    assert_eq!(lab.host("ls; cat taken").ok(), "taken\nread me");
}

#[test]
fn no_set_id_bit_comes_back() {
    let lab = unshared();
    lab.cell("true").ok();
    let left = "mkdir dir && echo new >tool && chmod 6755 README tool dir";
    lab.host(&format!("cd '{}' && {left}", copy(&lab).display())).ok();
    lab.cell("true").ok();
    assert_eq!(lab.host("stat -c %a README tool dir").ok(), "755\n755\n755");
}
