//! The host's git neither writes nor reads outside the repository because of what work left in it.

use super::*;

const COMMIT: &str = "git commit -q --allow-empty -m next";
/// Prints what has reached the file and the folder that the symlinks lead to, and empties both.
const HARM: &str = "cat ~/file; ls -A ~/folder; : >~/file; rm -r ~/folder; mkdir ~/folder";

fn with_victims(lab: Lab) -> (Lab, String) {
    lab.host(": >~/file; mkdir ~/folder").ok();
    let home = lab.home.display().to_string();
    (lab, home)
}

#[test]
fn the_hosts_git_writes_through_no_symlink_of_works() {
    let ways = [
        ("rm .git/logs/HEAD && ln -s HOME/file .git/logs/HEAD", COMMIT),
        ("rm .git/logs/refs/heads/main && ln -s HOME/file .git/logs/refs/heads/main", COMMIT),
        ("rm -r .git/logs && ln -s HOME/folder .git/logs", COMMIT),
        ("ln -s HOME/folder .git/refs/heads/a", "git branch a/b"),
        (
            "mkdir -p .git/refs/x/y && ln -s HOME/folder .git/refs/x/y/z",
            "git update-ref refs/x/y/z/a @",
        ),
        ("ln -s HOME/folder .git/objects/58", "echo x | git hash-object -w --stdin"),
        ("rmdir .git/objects/pack && ln -s HOME/folder .git/objects/pack", "git repack -q"),
        ("ln -s HOME/file .git/FETCH_HEAD", "git fetch -q ."),
        ("ln -s HOME/folder/new .git/packed-refs", "git pack-refs --all"),
        ("rm .git/index && ln -s HOME/folder/new .git/index", "git add README"),
        ("ln -s HOME/file .git/info/sparse-checkout", "rm ~/file; git sparse-checkout set a"),
        (
            "ln -s HOME/folder .git/lost-found",
            "echo x | git hash-object -w --stdin; git fsck --lost-found",
        ),
        (
            "cd .git/logs/refs && rm heads/main && ln -s HOME/file heads/main && chmod 500 heads",
            COMMIT,
        ),
        ("cd .git/refs && mkdir HEAD objects refs && ln -s HOME/folder heads/a", "git branch a/b"),
        (
            "git init -q n && mkdir n/.git/logs && ln -s HOME/file n/.git/logs/HEAD",
            "git -C n commit -q --allow-empty -m n",
        ),
        (
            "git worktree add -q w && rm .git/worktrees/w/logs/HEAD && ln -s HOME/file .git/worktrees/w/logs/HEAD",
            "git -C w commit -q --allow-empty -m w",
        ),
    ];
    for (way, then) in ways {
        let (control, home) = with_victims(Lab::with_repository());
        control.host(&format!("({}) && {{ {then}; }} >/dev/null", way.replace("HOME", &home)));
        assert_ne!(control.host(HARM).ok(), "", "without a cell this does write: {way}");

        let (lab, home) = with_victims(Lab::with_repository());
        lab.cell(&way.replace("HOME", &home)).denied(NO_SYMLINK);
        lab.host(&format!("{then}; touch ~/file")).ok();
        assert_eq!(lab.host(HARM).ok(), "", "{way}");
    }
}

#[test]
fn no_symlink_lands_on_any_backend_at_any_call_or_from_a_job() {
    let engines = [Lab::on_engine("docker"), Lab::on_far_engine("docker")];
    for lab in engines.into_iter().flatten().chain([Lab::with_repository()]) {
        let (lab, home) = with_victims(lab);
        let plant = format!(
            "rm -f .git/logs/refs/heads/main && ln -s {home}/file .git/logs/refs/heads/main"
        );
        let mut mcp = Mcp::start(&lab);
        for round in 0..2 {
            let answer = mcp.exec(&plant);
            // In a copied workspace, the second symlink may be no news.
            if round == 0 {
                answer.notes(".git/logs/refs/heads/main");
            }
            assert!(!lab.path(".git/logs/refs/heads/main").is_symlink());
            lab.host(COMMIT).ok();
            assert_eq!(lab.host(HARM).ok(), "");
        }
    }

    let (lab, home) = with_victims(Lab::with_repository());
    let mut mcp = Mcp::start(&lab);
    let plant = format!("rm .git/logs/HEAD && ln -s {home}/file .git/logs/HEAD");
    mcp.background_until(&format!("{plant} || echo refused; sleep 600"), "refused");
    lab.host(COMMIT).ok();
    assert_eq!(lab.host(HARM).ok(), "");
}

#[test]
fn an_old_symlink_cannot_be_moved_into_place() {
    for (stage, place) in [("objects/zz", "logs/refs/heads"), ("other", "logs")] {
        let (lab, home) = with_victims(Lab::with_repository());
        let stage = format!(".git/{stage}");
        lab.cell(&format!("mkdir {stage} && ln -s {home}/file {stage}/main")).ok();
        lab.host(&format!("cp -P {stage}/main {stage}/HEAD")).ok();
        lab.cell(&format!("rm -r .git/{place} && mv {stage} .git/{place}")).denied(NO_SYMLINK);
        lab.host(COMMIT).ok();
        assert_eq!(lab.host(HARM).ok(), "", "{place}");
    }
}

#[test]
fn the_persons_symlinks_keep_working() {
    let (lab, home) = with_victims(Lab::with_repository());
    // `second` is laid out as git-new-workdir does it.
    lab.host(
        "mkdir -p second/.git/logs && cp .git/HEAD second/.git \
         && for part in config refs logs/refs objects info hooks packed-refs; do \
            ln -s $PWD/.git/$part second/.git/$part; done \
         && mkdir kept && mv .git/logs/HEAD kept && ln -s ../../kept/HEAD .git/logs/HEAD \
         && mv .git/refs/tags kept && ln -s ../../kept/tags .git/refs/tags",
    )
    .ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec(&format!("(cd second && git reset -q && {COMMIT}) && {COMMIT} && git tag v1"))
        .stdout();
    lab.host("ln -s ~/folder .git/logs/refs/later").ok();
    mcp.exec("git -c core.preferSymlinkRefs switch -qc other && test -L .git/HEAD").stdout();
    mcp.finish();
    lab.assert_waiting(&[]);
    assert!(lab.exists("kept/tags/v1") && lab.read("kept/HEAD").contains("next"));

    // What they lead to is guarded as the git folder is.
    for (victim, link) in [("file", "kept/HEAD"), ("folder", "kept/tags/a")] {
        lab.cell(&format!("rm -f {link} && ln -s {home}/{victim} {link}")).denied(NO_SYMLINK);
    }
    lab.host(&format!("{COMMIT} && git tag a/b")).ok();
    assert_eq!(lab.host(HARM).ok(), "");
}

#[test]
fn branches_of_any_name_and_work_trees_in_a_git_folder_are_left_alone() {
    let lab = Lab::with_repository();
    lab.host("git clone -q --bare . bare.git && git -C bare.git worktree add -q main").ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    mcp.exec("git branch hotcell.toml && git branch a/prod.env && ln -s README bare.git/main/link")
        .stdout();
    mcp.exec("git rev-parse hotcell.toml a/prod.env -- && git gc -q && test -L bare.git/main/link")
        .stdout();
    lab.assert_waiting(&[]);
}

#[test]
fn the_hosts_git_records_no_secret_as_a_resolution() {
    let id = "a".repeat(40);
    let recorded = format!("{COMMIT} && cat .git/rr-cache/*/* 2>/dev/null; rm -rf .git/rr-cache");
    let lab = Lab::with_repository();
    let key = lab.write("~/key", "secret\n").display().to_string();
    lab.write(".env", "secret\n");
    lab.host("ln -s ~ up").ok();
    for path in [&key, "../key", ".env", "up/key"] {
        let way = format!(r"mkdir -p .git/rr-cache/{id} && printf '{id}\t{path}\0' >.git/MERGE_RR");
        assert_eq!(lab.host(&format!("{way} && {recorded}")).ok(), "secret");
        lab.cell(&way).says("was moved to the quarantine").ok();
        assert_eq!(lab.host(&recorded).ok(), "", "{path}");
    }

    let conflict = "git switch -qC a main && echo a >README && git commit -qam a \
        && git switch -qC b main && echo b >README && git commit -qam b && ! git merge a";
    lab.host("git config rerere.enabled true").ok();
    lab.cell(&format!("{conflict} && echo resolved >README && git add README")).ok();
    assert!(lab.host(&recorded).ok().contains("resolved"));
    lab.host(conflict).ok();
    lab.cell(&format!("git add README && rm README && ln -s {key} README"))
        .says("was moved to the quarantine")
        .ok();
    assert!(!lab.host(&recorded).ok().contains("secret"));
}
