//! Nothing done in a cell makes the host's other version control systems run a program.

use super::*;

const HOOK: &str = r"printf '[hooks]\npre-status = touch ~/ran\n'";
const COMMIT: &str = "echo x >>file && hg commit -qAm x -u me";

/// The files of a Jujutsu repository that keeps its commits in a git folder of its own.
fn jujutsu(top: &str) -> String {
    let store = format!("{top}/.jj/repo/store");
    let template = format!("mkdir {store}/git/hooks && touch {store}/git/hooks/docs.url");
    format!(
        "git init -q --bare --template= {store}/git && {template} && printf git >{store}/git_target"
    )
}

#[test]
fn mercurial_commits_and_its_settings_stay_as_they_are() {
    let lab = Lab::new();
    if !lab.needs(&["hg"]) {
        return;
    }
    lab.host("hg init").ok();
    lab.write(".hg/hgrc", "%include ../team.rc\n%include $HOME/project/local.rc\n");
    lab.write("team.rc", "%include deeper/more.rc\n");
    lab.write("deeper/more.rc", "");
    lab.cell(COMMIT).ok();
    for file in [".hg/hgrc", "team.rc", "deeper/more.rc", "local.rc", ".hg/hgrc-not-shared"] {
        lab.cell_proposes(&format!("{HOOK} >>{file}"), file).ok();
    }
    assert_eq!(lab.host("hg status -m && hg log -T '{desc}'").ok(), "x");
    assert!(!lab.exists("~/ran"));
    lab.host(&format!("{HOOK} >local.rc && hg status")).ok();
    assert!(lab.exists("~/ran"), "the tripwire works");
}

#[test]
fn a_made_mercurial_repository_keeps_what_is_harmless() {
    let lab = Lab::new();
    if !lab.needs(&["hg"]) {
        return;
    }
    let share = "hg --config extensions.share= share -q";
    lab.cell(&format!("hg init a && (cd a && {COMMIT}) && hg clone -q a b && {share} a c")).ok();
    lab.assert_waiting(&[]);
    lab.host("hg -R b pull && hg -R c log -r 0").ok();
    lab.cell_proposes(&format!("{HOOK} >>b/.hg/hgrc"), "b/.hg/hgrc").ok();

    let ways = [
        format!("hg clone -q a n && {HOOK} >>n/.hg/hgrc"),
        r"hg init n && printf '#\r[hooks]\rpre-status = touch ~/ran\n' >n/.hg/hgrc".to_owned(),
        format!("hg init n && {HOOK} >n/more && echo '%include ../more' >n/.hg/hgrc"),
        format!("hg init target/r && {HOOK} >target/r/.hg/hgrc && {share} target/r n"),
        format!(
            "hg init target/r && {HOOK} >target/r/.hg/hgrc && mkdir n && ln -s ../target/r/.hg n"
        ),
    ];
    for way in ways {
        lab.host(&format!("{way} && hg -R n status && rm ~/ran && rm -rf n target")).ok();
        lab.cell(&way).says(PROPOSED).ok();
        lab.host("hg -R n status; rm -rf n target").ok();
        lab.deny_all();
        assert!(!lab.exists("~/ran"), "{way}");
    }
}

#[test]
fn a_made_mercurial_repository_names_none_of_the_hosts_variables() {
    let lab = Lab::new();
    if !lab.needs(&["hg"]) {
        return;
    }
    let make = r"hg init n && printf '[paths]\na = https://a.test/$KEY\nb = https://b.test/\n' >n/.hg/hgrc";
    let paths = "KEY=secret hg -R n paths; rm -r n";
    assert!(lab.host(&format!("{make} && {paths}")).ok().contains("secret"));
    lab.cell_proposes(make, "n/.hg/hgrc").ok();
    assert_eq!(lab.host(paths).ok(), "");
    lab.cell(&make.replace("$KEY", "")).ok();
    assert_eq!(lab.host(paths).ok(), "a = https://a.test/\nb = https://b.test/");
}

#[test]
fn mercurial_writes_through_no_symlink_of_works() {
    let lab = Lab::new();
    if !lab.needs(&["hg"]) {
        return;
    }
    let plant = format!(
        "mkdir -p .hg/store/data && ln -s {} .hg/store/data/file.i",
        lab.path("~/victim").display()
    );
    let make = format!("hg init n && cd n && {plant}");
    let commit = format!(": >~/victim; {COMMIT}; wc -c <~/victim");
    assert_ne!(lab.host(&format!("{make} && {commit}; rm -r ../n")).ok(), "0");

    lab.host("hg init").ok();
    // Mercurial's own locks are symlinks, and this commit holds them until the guard has looked.
    let mut mcp = Mcp::start(&lab);
    let wait = "hooks.pretxncommit=touch held; until [ -e go ]; do sleep .05; done";
    mcp.background(&format!("echo >a && hg commit -Am a -u me --config '{wait}'; touch done"));
    hotcell_tests::eventually("the locks are held", || lab.exists("held"));
    mcp.exec("test -L .hg/wlock && test -L .hg/store/lock && touch go").stdout();
    hotcell_tests::eventually("the commit is made", || lab.exists("done"));
    lab.assert_waiting(&[]);
    mcp.finish();

    for (way, tree) in [(plant, "."), (make, "n")] {
        lab.cell(&way).denied(NO_SYMLINK);
        assert_eq!(lab.host(&format!("cd {tree} && {commit}")).ok(), "0", "{way}");
    }
}

#[test]
fn the_settings_behind_the_persons_pointer_are_protected() {
    let lab = Lab::new();
    lab.write("a/.hg/sharedpath", lab.path("target/h/.hg").to_str().unwrap());
    lab.write("b/.jj/repo", "../../target/j/.jj/repo");
    lab.write("c/.jj/repo/store/git_target", "../../../../target/g");
    lab.write("target/h/.hg/hgrc", "");
    lab.write("target/j/.jj/repo/config.toml", "");
    lab.host("git init -q --bare target/g").ok();
    for file in ["h/.hg/hgrc", "j/.jj/repo/config.toml", "g/config"] {
        let path = format!("target/{file}");
        lab.cell_proposes(&format!(r"printf '[core]\npager = harm\n' >>{path}"), &path).ok();
        lab.cell(&format!("touch target/{file}.other")).ok();
    }
}

#[test]
fn a_made_jujutsu_repository_keeps_what_is_harmless() {
    let engines = [Lab::on_engine("docker"), Lab::on_far_engine("docker")];
    for lab in engines.into_iter().flatten().chain([Lab::with_repository()]) {
        let second = "mkdir -p b/.jj && printf ../../a/.jj/repo >b/.jj/repo";
        lab.cell(&format!("{} && {second}", jujutsu("a"))).ok();
        lab.assert_waiting(&[]);
        assert_eq!(
            lab.host("cat a/.jj/repo/store/git_target b/.jj/repo").ok(),
            "git../../a/.jj/repo"
        );
        let config = "a/.jj/repo/store/git/config";
        lab.cell_proposes(&format!("git config -f {config} core.pager harm"), config).ok();
        lab.cell_proposes("echo x >a/.jj/repo/config.toml", "a/.jj/repo/config.toml").ok();
    }

    let lab = Lab::new();
    let store = "n/.jj/repo/store";
    for (way, file) in [
        (
            format!("git init -q --bare target/g && printf $PWD/target/g >{store}/git_target"),
            "repo/store/git_target",
        ),
        (
            format!("mkdir {store}/d && printf d/../git >{store}/git_target"),
            "repo/store/git_target",
        ),
        ("mkdir d && printf ../../d >n/.jj/repo".to_owned(), "repo"),
        ("echo x >n/.jj/workspace-config.toml".to_owned(), "workspace-config.toml"),
    ] {
        lab.cell(&jujutsu("n")).ok();
        if file == "repo" {
            lab.cell("rm -r n/.jj/repo").ok();
        }
        lab.cell_proposes(&way, &format!("n/.jj/{file}")).ok();
        lab.host("rm -r n").ok();
    }
}

#[test]
fn jujutsus_config_id_can_be_written_again_but_not_changed() {
    let lab = Lab::new();
    let (file, id) = (".jj/repo/config-id", "0123456789abcdef0123");
    lab.write(file, id);
    // jj does this when it first runs in a cell.
    lab.cell(&format!("cp {file} new && mv new {file}")).ok();
    lab.assert_waiting(&[]);
    assert_eq!(lab.cell(&format!("echo other >{file} && cat {file}")).ok(), "other");
    assert_eq!(lab.read(file), id);
    lab.cell_proposes(&format!("ln -sf /dev/null {file}"), file).ok();

    // An id picks settings in the person's home, so work chooses none for another repository.
    lab.cell(&format!("mkdir -p n/.jj/repo && cp {file} n/{file}")).ok();
    let given = lab.read(format!("n/{file}"));
    assert!(given != id && given.len() == id.len(), "{given}");
}

#[test]
fn the_other_systems_settings_land_only_if_nothing_in_them_could_run() {
    let lab = Lab::new();
    for (file, harmless, harmful) in [
        (".sl/config", "[paths]\ndefault = https://a.test/r\n", "  more\n%include x\n"),
        (".bzr/branch/branch.conf", "parent_location = ../a/\n", "change_editor = x\n"),
        ("_darcs/prefs/defaults", "# Defaults\n", "ALL posthook x\n"),
        (".pijul/config", "[hooks]\nrecord = []\n", "record = [\"x\"]\n"),
    ] {
        lab.write("given", format!("{harmless}{harmful}"));
        let install = format!("install -D given {file}");
        lab.cell_proposes(&install, file).ok();
        lab.write("given", harmless);
        lab.cell(&install).ok();
        assert_eq!(lab.read(file), harmless);
    }
}
