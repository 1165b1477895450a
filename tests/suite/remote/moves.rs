//! A move in the copy to a private or protected path costs the host no byte.

use super::*;

#[test]
fn a_file_that_is_moved_to_a_private_path_lands_and_to_a_protected_one_is_proposed() {
    for lab in labs() {
        let cases = [
            ("a/local", "mv a/local a/.env", "a/.env"),
            ("b/local", "mv b/local b/.envrc", "b/.envrc"),
            ("c/conf/tasks.json", "mv c/conf c/.vscode", "c/.vscode/tasks.json"),
            ("d/local", "mv d/local /tmp/x && mv /tmp/x d/.env.local", "d/.env.local"),
            ("e/local", "mv e/local e/.env && echo next >e/local", "e/.env"),
        ];
        cases.iter().for_each(|(from, ..)| _ = lab.write(from, format!("only in {from}")));
        let mut mcp = Mcp::start(&lab);
        cases.iter().for_each(|(_, line, _)| _ = mcp.exec(line).stdout());
        lab.assert_waiting(&["add b/.envrc", "add c/.vscode/tasks.json"]);
        for proposal in lab.proposals() {
            lab.hotcell(&["approve", &proposal.id, "--yes"]).ok();
        }
        for (from, _, to) in cases {
            assert_eq!(lab.read(to), format!("only in {from}"));
            assert_eq!(mcp.exec(&format!("cat {to}")).stdout(), lab.read(to));
        }
        assert_eq!(lab.host("find . -name local -o -name '*conflict*'").ok(), "./e/local");
        mcp.finish().ok();
        lab.assert_quarantine_is_empty();
    }
}

#[test]
fn a_file_is_kept_while_its_new_path_cannot_come_back() {
    let lab = unshared();
    lab.policy("paths.private = ['vault/']");
    lab.host("echo mine >small && truncate -s 9M large && touch deleted").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("mkdir vault && mv small vault && mv large .envrc && rm deleted")
        .notes("vault/small was not brought back")
        .notes("a proposal may have 8 MiB");
    assert_eq!(lab.host("ls -A").ok(), ".git\nREADME\nlarge\nsmall");
    assert_eq!(mcp.exec("cat vault/small; mv .envrc moved").stdout(), "mine");
    assert_eq!(lab.host("ls").ok(), "README\nmoved\nsmall");
}

#[test]
fn other_deletions_and_moves_go_through_beside_a_proposal() {
    for lab in labs() {
        lab.host("echo B=2 >old && echo moved >from && mkdir dir && echo in >dir/file").ok();
        // The new file has the size of the deleted one.
        lab.cell("rm old && echo A=1 >.envrc && mv from to && mv dir gone && rm -r gone").ok();
        assert_eq!(lab.host("ls -A; cat to").ok(), ".git\nREADME\nto\nmoved");
    }
}

#[test]
fn a_move_that_a_cut_link_left_in_the_copy_loses_nothing() {
    let lab = unshared();
    lab.host("echo A=1 >local && echo other >deleted").ok();
    lab.cell("true").ok();
    let left = "mv local .env && echo B=2 >>.env && rm deleted";
    lab.host(&format!("cd '{}' && {left}", copy(&lab).display())).ok();
    assert_eq!(lab.cell("cat .env").ok(), "A=1\nB=2");
    assert_eq!(lab.host("ls; cat .env").ok(), "README\nA=1\nB=2");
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
