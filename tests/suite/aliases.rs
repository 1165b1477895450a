//! The workspace answers at every path by which the person reached it.

use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, hotcell_binary, on_every_backend};
use serde_json::json;

on_every_backend!(a_symlink_outside_the_home_folder_is_repeated);

/// Makes a symlink to `target` at `link`, which starts at the lab's root.
fn link(lab: &Lab, link: &str, target: &str) -> PathBuf {
    let link = lab.root.join(link);
    lab.host(&format!("mkdir -p $(dirname {0}) && ln -s {target} {0}", link.display())).ok();
    link
}

fn a_symlink_outside_the_home_folder_is_repeated(mut lab: Lab) {
    let named = link(&lab, "links/all", "../home").join("project");
    lab.write(".env", "A=1\n");
    lab.write("~/diary", "private");
    lab.set_env("PWD", &named);
    let named = named.display();
    let line = format!("pwd; echo new >{named}/new; cd {named} && git status --porcelain");
    assert_eq!(lab.cell(&line).ok(), format!("{named}\n?? new"));
    assert_eq!(lab.read("new"), "new\n");
    lab.cell(&format!("! grep -s A=1 {named}/.env && ! cat {named}/../diary")).ok();
    lab.cell_proposes(&format!("echo x >{named}/.envrc"), ".envrc").ok();
}

#[test]
fn each_way_of_naming_the_workspace_holds_and_is_remembered() {
    let lab = Lab::with_repository();
    lab.write("deep/file", "deep");
    let given = link(&lab, "a/given", "~/project");
    let (inner, lasting) = (link(&lab, "b/in", "~/project/deep"), link(&lab, "c/up", "~/project"));
    let (given, inner, lasting) = (given.display(), inner.display(), lasting.display());
    let hotcell = hotcell_binary();
    let hotcell = hotcell.display();
    lab.cell(&format!("ls {given}")).denied("No such file");

    let run = format!("cd ~ && {hotcell} run --workspace ../a/given -- cat {given}/README");
    assert_eq!(lab.host(&run).ok(), "read me");
    let run = format!("cd {inner} && {hotcell} run -- sh -c 'pwd; cat $PWD/file'");
    assert_eq!(lab.host(&run).ok(), format!("{inner}\ndeep"));
    let run = format!(
        "cd {lasting}; {hotcell} up >&2 && {hotcell} exec -- sh -c pwd; {hotcell} down >&2"
    );
    assert_eq!(lab.host(&run).ok(), lasting.to_string());

    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": format!("{given}/made"), "content": "x"})).ok();
    assert_eq!(mcp.exec(&format!("cat {inner}/file {lasting}/made")).stdout(), "deepx");
    mcp.finish().ok();
    // A symlink that has been turned elsewhere is an alias no more.
    lab.host(&format!("mkdir ~/other && ln -sfn ~/other {lasting}")).ok();
    lab.cell(&format!("ls {lasting}")).denied("No such file");
}

fn a_symlink_in_the_home_folder_needs_no_telling(mut lab: Lab) {
    let named = link(&lab, "home/code", "../disk/code").join("app");
    lab.workspace = lab.root.join("disk/code/app");
    lab.write_program("env/interpreter", "#!/bin/sh\necho started");
    lab.write_program("tool", format!("#!{}/env/interpreter", named.display()));
    assert_eq!(lab.cell("./tool").ok(), "started");
}

hotcell_tests::on_bound_workspaces!(a_symlink_in_the_home_folder_needs_no_telling);
