//! Git over the real OpenSSH, with a key that only the person's agent has.

use hotcell_tests::{Lab, Mcp};

use super::keys::SshAgent;
use super::{approve_what_fails, search_for};

#[test]
fn an_allowed_branch_arrives_main_is_refused_and_the_cell_has_no_key() {
    let Some(mut lab) = Lab::over_ssh() else { return };
    lab.start_policies_with("");
    let _agent = SshAgent::start(&mut lab);
    let far = lab.far("").display().to_string();
    let key = lab.read(lab.far("user"));
    lab.host(&format!(
        "ssh-add -q {far}user && rm {far}user && sed -i /^Identit/d {far}ssh_config &&
         git clone -q --bare . \"{far}home/it's app.git\" &&
         git config core.sshCommand '{far}enter ssh -F {far}ssh_config' &&
         git config --global url.far@127.0.0.1:.insteadOf work: &&
         git remote add origin \"work:it's app.git\""
    ))
    .ok();
    let on_server = |command: &str| lab.host(&format!("git -C {far}home/it* {command}")).ok();

    let mut mcp = Mcp::start(&lab);
    mcp.exec("git switch -qc agent/x && git commit -q --allow-empty -m work").stdout();
    approve_what_fails(&lab, &mut mcp, "git push -u origin HEAD 2>&1", &["push:agent/x"]);
    mcp.exec("git push -qu origin HEAD").stdout();
    assert_eq!(on_server("log -1 --format=%s agent/x"), "work");
    mcp.exec("git push origin HEAD:main").notes("may not push main");
    assert_eq!(on_server("log --format=%s main"), "first");
    assert_eq!(mcp.exec("git fetch -q && git log --format=%s origin/main").stdout(), "first");
    assert_eq!(mcp.exec(&search_for(key.lines().nth(3).unwrap())).stdout(), "/tmp/control");

    lab.host("ssh-add -qD").ok();
    mcp.exec("git fetch").notes("Permission denied (publickey");
}
