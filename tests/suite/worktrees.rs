//! Saved grants, trust and caches serve every work tree of a repository, and no other folder.

use std::process::Stdio;

use hotcell_tests::{HttpMock, Lab, Mcp, Outcome, Process, hotcell_binary};

const UNTRUSTED: &str = "not trusted";

/// A repository at `~/project`, with the linked work trees `~/one` and `~/two`.
pub fn lab_with_work_trees() -> Lab {
    let lab = Lab::with_repository();
    lab.host("git worktree add -q ../one && git worktree add -q ../two").ok();
    lab
}

#[track_caller]
fn hotcell_in(lab: &Lab, folder: &str, args: &[&str]) -> Outcome {
    Outcome::of(lab.command(hotcell_binary()).current_dir(lab.home.join(folder)).args(args))
}

#[track_caller]
pub fn cell_in(lab: &Lab, folder: &str, line: &str) -> Outcome {
    hotcell_in(lab, folder, &["run", "--", "bash", "-c", line])
}

/// A session whose cell is up.
#[track_caller]
fn session_in(lab: &Lab, folder: &str) -> Mcp {
    let mut command = lab.command(hotcell_binary());
    command.current_dir(lab.home.join(folder)).arg("mcp");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut mcp = Mcp::over(Process::spawn(&mut command)).shake_hands();
    mcp.exec("true").stdout();
    mcp
}

/// Saves a grant of `~/data` in `folder`, and returns the line that reads it.
#[track_caller]
fn save_data(lab: &Lab, folder: &str) -> &'static str {
    let data = lab.write("~/data/file", "granted");
    let session = session_in(lab, folder);
    hotcell_in(lab, folder, &["grant", data.parent().unwrap().to_str().unwrap(), "--save"]).ok();
    session.finish().ok();
    "cat ~/data/file"
}

#[test]
fn a_saved_destination_reaches_every_work_tree_and_is_revoked_from_any() {
    let (lab, server) = (lab_with_work_trees(), HttpMock::start("served"));
    lab.policy("network.pin.'api.test' = '127.0.0.1'");
    let (place, fetch) =
        (format!("api.test:{}", server.port), format!("curl -sS {}", server.url("api.test")));
    let (mut main, _one) = (session_in(&lab, "project"), session_in(&lab, "one"));
    assert_ne!(main.exec(&fetch)["exit_code"], 0);

    hotcell_in(&lab, "one", &["grant", "--network", &place, "--save"]).ok();
    assert_eq!(main.exec(&fetch).stdout(), "served");
    assert_eq!(cell_in(&lab, "two", &fetch).ok(), "served");
    lab.host("git clone -q . ../clone").ok();
    cell_in(&lab, "clone", &fetch).denied("was refused");

    hotcell_in(&lab, "two", &["revoke", &place]).ok();
    assert_ne!(main.exec(&fetch)["exit_code"], 0);
    cell_in(&lab, "one", &fetch).denied("was refused");
}

#[test]
fn the_work_trees_of_a_bare_repository_and_a_nested_one_share_grants() {
    let lab = Lab::with_repository();
    lab.host(
        "git worktree add -q trees/nested && git clone -q --bare . ../bare.git && cd ../bare.git && \
         git worktree add -q ../left && git worktree add -q ../right",
    )
    .ok();
    let read = save_data(&lab, "left");
    assert_eq!(cell_in(&lab, "right", read).ok(), "granted");
    lab.cell(read).denied("No such file");
    save_data(&lab, "project");
    assert_eq!(cell_in(&lab, "project/trees/nested", read).ok(), "granted");
}

#[test]
fn a_grant_of_one_work_tree_to_another_takes_nothing_from_it() {
    let lab = lab_with_work_trees();
    for (from, to) in [("project", "one"), ("one", "project")] {
        let file = lab.write(format!("~/{from}/docs/file"), "");
        let _session = session_in(&lab, to);
        hotcell_in(&lab, to, &["grant", file.parent().unwrap().to_str().unwrap(), "--save"]).ok();
        cell_in(&lab, from, "echo written >docs/file").ok();
        assert_eq!(cell_in(&lab, to, &format!("cat ~/{from}/docs/file")).ok(), "written");
    }
}

#[test]
fn trust_serves_every_work_tree_and_outlasts_the_one_where_it_was_given() {
    let lab = lab_with_work_trees();
    let policy = |folder: &str, text: &str| lab.write(format!("~/{folder}/hotcell.toml"), text);
    for folder in ["project", "one", "two"] {
        policy(folder, "env.files = ['values']");
        lab.write(format!("~/{folder}/values"), format!("TREE={folder}"));
    }
    cell_in(&lab, "two", "true").refused(UNTRUSTED);
    hotcell_in(&lab, "one", &["trust", "--yes"]).ok();
    lab.host("git worktree remove --force ../one").ok();
    for folder in ["project", "two"] {
        assert_eq!(cell_in(&lab, folder, "echo $TREE").ok(), folder);
    }

    // Another branch may widen more, and trust in it takes none from this one.
    policy("project", "env.pass = ['MORE']");
    lab.cell("true").refused(UNTRUSTED);
    lab.hotcell(&["trust", "--yes"]).ok();
    policy("two", "env.pass = ['MORE']\nenv.files = ['values']");
    cell_in(&lab, "two", "true").ok();
    // Each was trusted with a file of its own, and not with another's.
    policy("two", "env.files = ['../one/values']");
    cell_in(&lab, "two", "true").refused(UNTRUSTED);
}

#[test]
fn a_folder_that_only_points_at_a_repository_gains_nothing() {
    let lab = lab_with_work_trees();
    lab.write("hotcell.toml", "env.pass = ['A']");
    lab.hotcell(&["trust", "--yes"]).ok();
    let read = save_data(&lab, "project");
    for (folder, pointing) in [
        ("copy", "cp ../one/.git .git"),
        ("link", "ln -s ../one/.git .git"),
        ("main", "echo gitdir: ../project/.git >.git"),
        (
            "own",
            "cp -r ../project/.git/worktrees/one .own; echo $PWD/.git >.own/gitdir; \
                 echo ../../project/.git >.own/commondir; echo gitdir: .own >.git",
        ),
    ] {
        lab.host(&format!("mkdir ~/{folder}; cd ~/{folder}; {pointing}")).ok();
        cell_in(&lab, folder, read).denied("No such file");
        lab.host(&format!("cp hotcell.toml ~/{folder}")).ok();
        cell_in(&lab, folder, "true").refused(UNTRUSTED);
    }
    lab.host("cp hotcell.toml ~/one").ok();
    assert_eq!(cell_in(&lab, "one", read).ok(), "granted");
}

#[test]
fn a_cell_cannot_make_a_folder_elsewhere_a_work_tree() {
    let lab = Lab::with_repository();
    let read = save_data(&lab, "project");
    lab.write("~/unpacked/.git", "gitdir: ../project/.git/worktrees/x");
    let fill = |folder: &str| {
        format!(
            "mkdir -p .git/worktrees {folder} && echo ../.. >{folder}/commondir && \
             echo ref: refs/heads/main >{folder}/HEAD && echo ~/unpacked/.git >{folder}/gitdir"
        )
    };
    for line in [fill("made") + "; mv made .git/worktrees/x", fill(".git/worktrees/x")] {
        lab.cell(&line);
        cell_in(&lab, "unpacked", read).denied("No such file");
        lab.host("rm -rf made .git/worktrees").ok();
    }
    lab.host(&fill(".git/worktrees/x")).ok();
    lab.host("cp -r ~/unpacked ~/new && rm -r ~/unpacked && mv ~/new ~/unpacked").ok();
    assert_eq!(cell_in(&lab, "unpacked", read).ok(), "granted");
}

#[test]
fn a_cell_that_may_write_in_a_repository_cannot_join_it() {
    let lab = Lab::with_repository();
    let read = save_data(&lab, "project");
    let wider = lab.write("~/wider.toml", "mount = { host = '~/project', mode = 'rw' }");
    for (workspace, tree) in [("itself", "itself"), ("outer", "outer/inner")] {
        lab.host(&format!("mkdir ~/{workspace}")).ok();
        let join = format!("git -C ~/project worktree add -q ~/{tree}");
        hotcell_in(
            &lab,
            workspace,
            &["run", "--policy", wider.to_str().unwrap(), "--", "bash", "-c", &join],
        )
        .ok();
        assert_eq!(cell_in(&lab, tree, "git log --format=%s").ok(), "first");
        cell_in(&lab, tree, read).denied("No such file");
    }
    // A work tree that the person makes at such a path is another folder.
    lab.host("git worktree remove ~/itself && git worktree add -q ~/itself").ok();
    assert_eq!(cell_in(&lab, "itself", read).ok(), "granted");
}

#[test]
fn what_was_stored_for_one_work_tree_holds_there_alone() {
    let lab = lab_with_work_trees();
    lab.write("~/.cache/pip/wheel", "");
    // While its link is cut, a work tree stores all under its own name, as each did in the last release.
    lab.host(
        "mv ../one/.git ../pointer && echo \"env.pass = ['A']\" | tee ../{one,two}/hotcell.toml",
    )
    .ok();
    hotcell_in(&lab, "one", &["trust", "--yes"]).ok();
    let read = save_data(&lab, "one");
    cell_in(
        &lab,
        "one",
        "echo layer >~/.cache/pip/new; mkdir ~/.cache/uv; echo home >~/.cache/uv/new",
    )
    .ok();
    lab.host(
        "mv ../pointer ../one/.git && cd ~/.local/state/hotcell/workspaces/v1/one-* && \
         rm unlinked-v1 && mv caches/0/*/ overlays/0 && rm -r caches",
    )
    .ok();

    let all = format!("{read} ~/.cache/{{pip,uv}}/new");
    assert_eq!(cell_in(&lab, "one", &all).ok(), "grantedlayer\nhome");
    cell_in(&lab, "two", "true").refused(UNTRUSTED);
    lab.cell(read).denied("No such file");
    hotcell_in(&lab, "one", &["revoke", "--all"]).ok();
    cell_in(&lab, "one", read).denied("No such file");
}

#[test]
fn caches_are_shared_and_the_rest_of_the_home_is_not() {
    let lab = lab_with_work_trees();
    // The host has the first cache, and lacks the second.
    lab.write("~/.cache/pip/wheel", "");
    lab.write("~/.local/bin/tool", "");
    let fill = |name| {
        format!(
            "for at in .cache/pip .cache/uv .local/bin .; do mkdir -p ~/$at; touch ~/$at/{name}.new; done"
        )
    };
    let list = "cd; echo $(find .cache .local/bin *.new -name '*.new' 2>&- | LC_ALL=C sort)";
    lab.cell(&fill("a")).ok();
    cell_in(&lab, "one", &fill("b")).ok();
    let shared = ".cache/pip/a.new .cache/pip/b.new .cache/uv/a.new .cache/uv/b.new";
    assert_eq!(cell_in(&lab, "two", list).ok(), shared);
    assert_eq!(lab.cell(list).ok(), format!("{shared} .local/bin/a.new a.new"));
    assert_eq!(lab.host(list).ok(), "");

    lab.host("git worktree remove ../one").ok();
    assert_eq!(
        lab.hotcell(&["gc", "--max-age", "1ms", "--json"]).json()["workspaces"]["removed"],
        1
    );
    assert_eq!(cell_in(&lab, "two", list).ok(), shared);
}

#[test]
fn what_two_work_trees_fetch_at_once_is_all_kept() {
    let lab = lab_with_work_trees();
    lab.write("~/go/pkg/mod/host", "");
    let fetch = |name| {
        format!(
            "cd ~/go/pkg/mod; mkdir -p site/{name}; touch site/{name}/file; chmod a-w site/{name}"
        )
    };
    let mut one = session_in(&lab, "one");
    one.exec(&fetch("a")).stdout();
    cell_in(&lab, "two", &fetch("b")).ok();
    one.finish().ok();
    assert_eq!(
        lab.cell("cd ~/go/pkg/mod; echo host site/*/file").ok(),
        "host site/a/file site/b/file"
    );
}

#[test]
fn a_link_in_the_main_work_trees_home_brings_nothing_into_another() {
    let lab = lab_with_work_trees();
    lab.write("~/diary/monday", "private");
    lab.cell("ln -s ~/diary ~/.cache; mkdir ~/.npm; ln -s ~/diary ~/.npm/_cacache").ok();
    cell_in(
        &lab,
        "one",
        "mkdir -p ~/.cache/pip ~/.npm/_cacache && ! grep -r private ~/.cache ~/.npm",
    )
    .ok();
    assert_eq!(lab.host("ls ~/diary").ok(), "monday");
}

#[test]
fn gc_keeps_a_repositorys_caches_for_as_long_as_it_is_there() {
    let lab = Lab::with_repository();
    lab.host("git clone -q --bare . ../bare.git && git -C ../bare.git worktree add -q ../one").ok();
    cell_in(&lab, "one", "echo kept >~/.cache/pip/wheel").ok();
    let removed_after = |line| {
        lab.host(line).ok();
        lab.hotcell(&["gc", "--max-age", "1ms", "--json"]).json()["workspaces"]["removed"].clone()
    };
    assert_eq!(
        removed_after("cd ../bare.git; git worktree add -q ../two; git worktree remove ../one"),
        1
    );
    assert_eq!(cell_in(&lab, "two", "cat ~/.cache/pip/wheel").ok(), "kept");
    assert_eq!(removed_after("rm -rf ../bare.git ../two"), 2);
    assert_eq!(lab.host("find ~/.local/state -name wheel").ok(), "");
}
