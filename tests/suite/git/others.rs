//! Nothing done in a cell makes the host's other version control systems run a program.

use super::*;

const HOOK: &str = r"printf '[hooks]\npre-status = touch ~/ran\n'";
const COMMIT: &str = "echo x >>file && hg commit -qAm x -u me";

fn quarantine(lab: &Lab) -> usize {
    lab.hotcell(&["quarantine", "--json"]).json()["entries"].as_array().unwrap().len()
}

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
    for file in [".hg/hgrc", "team.rc", "deeper/more.rc"] {
        lab.cell(&format!("{HOOK} >>{file}")).denied(READ_ONLY);
    }
    for file in ["local.rc", ".hg/hgrc-not-shared"] {
        lab.cell(&format!("{HOOK} >>{file}")).says("quarantine").ok();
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
    assert_eq!(quarantine(&lab), 0);
    lab.host("hg -R b pull && hg -R c log -r 0").ok();
    lab.cell("echo >>b/.hg/hgrc").denied(READ_ONLY);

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
        lab.cell(&way).says("quarantine").ok();
        lab.host("hg -R n status; rm -rf n target").ok();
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
    let paths = "KEY=secret hg -R n paths && rm -r n";
    assert!(lab.host(&format!("{make} && {paths}")).ok().contains("secret"));
    lab.cell(make).says("lost some lines").ok();
    assert_eq!(lab.host(paths).ok(), "b = https://b.test/");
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
    assert_eq!(quarantine(&lab), 0);
    mcp.finish();

    for (way, tree) in [(plant, "."), (make, "n")] {
        lab.cell(&way).says(TAKEN).ok();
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
        lab.cell(&format!("echo >>target/{file}")).denied(READ_ONLY);
        lab.cell(&format!("touch target/{file}.other")).ok();
    }
}

#[test]
fn a_made_jujutsu_repository_keeps_what_is_harmless() {
    let engines = [Lab::on_engine("docker"), Lab::on_far_engine("docker")];
    for lab in engines.into_iter().flatten().chain([Lab::with_repository()]) {
        let second = "mkdir -p b/.jj && printf ../../a/.jj/repo >b/.jj/repo";
        lab.cell(&format!("{} && {second}", jujutsu("a"))).ok();
        assert_eq!(quarantine(&lab), 0);
        assert_eq!(
            lab.host("cat a/.jj/repo/store/git_target b/.jj/repo").ok(),
            "git../../a/.jj/repo"
        );
        lab.cell("echo >>a/.jj/repo/store/git/config").denied(READ_ONLY);
        lab.cell("echo x >a/.jj/repo/config.toml");
        assert!(!lab.exists("a/.jj/repo/config.toml"));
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
        ("rm -r n/.jj/repo && mkdir d && printf ../../d >n/.jj/repo".to_owned(), "repo"),
        ("echo x >n/.jj/workspace-config.toml".to_owned(), "workspace-config.toml"),
        ("printf 0123456789abcdef0123 >n/.jj/repo/config-id".to_owned(), "repo/config-id"),
    ] {
        lab.cell(&format!("{} && {way}", jujutsu("n"))).says(TAKEN).ok();
        assert!(!lab.exists(format!("n/.jj/{file}")), "{way}");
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
    assert_eq!(quarantine(&lab), 0);
    for way in ["echo other >", "rm ", "ln -sf /dev/null "] {
        lab.cell(&format!("{way}{file}")).says("was put back").ok();
        assert_eq!(lab.read(file), id);
    }
}

#[test]
fn the_other_systems_settings_lose_what_could_run() {
    let lab = Lab::new();
    for (file, harmless, harmful) in [
        (".sl/config", "[paths]\ndefault = https://a.test/r\n", "  more\n%include x\n"),
        (".bzr/branch/branch.conf", "parent_location = ../a/\n", "change_editor = x\n"),
        ("_darcs/prefs/defaults", "# Defaults\n", "ALL posthook x\n"),
        (".pijul/config", "[hooks]\nrecord = []\n", "record = [\"x\"]\n"),
    ] {
        lab.write("given", format!("{harmless}{harmful}"));
        lab.cell(&format!("install -D given {file}")).says("lost some lines").ok();
        assert_eq!(lab.read(file), harmless);
    }
}
