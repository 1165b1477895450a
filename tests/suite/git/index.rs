//! The guard reads git's index, so that git does not trip on private files.

use super::*;

#[test]
fn status_stays_empty_inside_and_outside() {
    let lab = Lab::with_repository();
    let status = "git status --porcelain -uall";
    let mut mcp = Mcp::start(&lab);
    mcp.background("sleep 600");
    assert_eq!(mcp.exec(status).stdout(), "");
    assert_eq!(lab.host(status).ok(), "");
    mcp.finish();
    assert_eq!(lab.host(status).ok(), "");
}

#[test]
fn git_neither_stages_nor_trips_on_private_files() {
    let lab = Lab::with_repository();
    lab.write(".env.tracked", "A=\n");
    lab.host("touch -d '1 hour ago' .env.tracked && git add -A && git commit -qm env").ok();
    assert_eq!(lab.cell("cat .env.tracked").ok(), "A=");
    for file in [".env.tracked", ".env", "odd [a]*/.env"] {
        lab.write(file, "A=hunter2\n");
    }
    lab.cell("cat .env.tracked").withheld();
    assert_eq!(lab.cell("git status --porcelain -uall").ok(), "");
    lab.cell("echo 1 >a && git add -A && echo 2 >>README && git commit -qam more").ok();
    assert_eq!(lab.host("git show --name-only --format=").ok(), "README\na");
}

#[test]
fn an_index_with_endlessly_nested_trees_does_not_stop_the_guard() {
    let lab = Lab::with_repository();
    let trees = [b"d\0-1 1\n".repeat(300_000), b"d\0-1 0\n".to_vec()].concat();
    let length = u32::try_from(trees.len()).unwrap().to_be_bytes();
    lab.write("deep", [b"DIRC\0\0\0\x02\0\0\0\0TREE", &length[..], &trees, &[0; 20]].concat());
    lab.write(".mcp.json", "{}\n");
    lab.cell_proposes("cp deep .git/index && touch .envrc", ".envrc").ok();
    lab.cell_proposes("rm .mcp.json", ".mcp.json");
}

#[test]
fn every_kind_of_index_is_understood() {
    let kinds = [
        ("", "git update-index --index-version 4"),
        ("", "git update-index --split-index"),
        ("", "git config feature.manyFiles true && git status -s"),
        ("", "git sparse-checkout set --sparse-index in"),
        ("", "git config index.threads 2 && git update-index --index-version 4"),
        ("", "git config index.threads 2 && touch in/new && git add -N in/new"),
        ("--object-format=sha256", "true"),
    ];
    for (init, kind) in kinds {
        let lab = Lab::new();
        for file in ["in/a", "out/b", ".env.test"] {
            lab.write(file, file);
        }
        lab.host(&format!("git init -q {init} && git add -A && git commit -qm 1 && {kind}")).ok();
        let work = lab
            .cell("echo 2 >in/a && git commit -qam 2 && touch in/c && git add in && cat .env.test");
        assert_eq!((&*work.ok(), &*work.stderr), (".env.test", ""), "{kind}");
    }
}

#[test]
fn tracked_files_in_a_private_folder_are_not_committed_as_deleted() {
    let lab = Lab::with_repository();
    lab.write("vault/key", "hunter2\n");
    lab.host("git add -A && git commit -qm vault").ok();
    lab.policy("[paths]\nprivate = [\"vault/\"]\n");
    lab.cell("echo 1 >a && git add -A && echo 2 >>README && git commit -qam more").ok();
    assert_eq!(lab.host("git show --name-only --format=").ok(), "README\na");
}

#[test]
fn a_filtered_private_file_as_new_as_the_index_gets_a_note_whose_command_helps() {
    let lab = Lab::with_repository();
    lab.write(".gitattributes", ".env.* filter=crypt\n");
    lab.host(
        "echo A= >.env.new && git add -A && git commit -qm env && touch -r .env.new .git/index",
    )
    .ok();
    lab.write(".env.new", "A=hunter2\n");
    let remedy = "git update-index --assume-unchanged -- .env.new";
    lab.cell("echo 2 >>README && git commit -qam more").denied(remedy);
    lab.cell(&format!("{remedy} && git commit -qam more")).ok();
    assert_eq!(lab.host("git show --name-only --format=").ok(), "README");
}
