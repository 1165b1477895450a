//! Hooks and compilers find in a cell what they have cached on the host.

use hotcell_tests::Lab;

#[test]
fn a_commit_runs_the_hooks_that_pre_commit_has_fetched() {
    let lab = Lab::with_repository();
    if !lab.needs(&["pre-commit"]) {
        return;
    }
    lab.write(
        "~/hooks/.pre-commit-hooks.yaml",
        "- {id: tidy, name: tidy, entry: tidy, language: script}",
    );
    lab.write_program("~/hooks/tidy", "#!/bin/sh\n! grep untidy \"$@\"");
    let hooks = lab
        .host("cd ~/hooks; git init -q; git add -A; git commit -qm hooks; git tag v1.0; pwd")
        .ok();
    let config = format!("repos: [{{repo: '{hooks}', rev: v1.0, hooks: [{{id: tidy}}]}}]");
    lab.write(".pre-commit-config.yaml", config);
    // With a change that is not staged, which pre-commit keeps as a patch.
    lab.host(
        "pre-commit install && git add -A && echo UNSTAGED >>README && \
         git commit -qm hooks && git checkout -q README && grep -rq UNSTAGED ~/.cache/pre-commit",
    )
    .ok();

    lab.cell("echo untidy >new; git add new; git commit -m refused").denied("Failed");
    let committed = lab.cell("echo neat >new; git add new; echo more >>README; git commit -m neat");
    assert!(!committed.says("Passed").stderr.contains("Initializing"), "{committed:#?}");
    assert_eq!(lab.host("git log -1 --format=%s; tail -n1 README").ok(), "neat\nmore");
    assert_eq!(lab.cell("grep -rl UNSTAGED ~/.cache/pre-commit; echo $?").ok(), "1");
}

#[test]
fn ccache_hits_what_the_host_has_compiled() {
    for (cache, settings) in [("~/.cache/ccache", "~/.config/ccache"), ("~/.ccache", "~/.ccache")] {
        let lab = Lab::new();
        if !lab.needs(&["ccache", "cc"]) {
            return;
        }
        lab.write("a.c", "int a;\n");
        lab.write(format!("{settings}/ccache.conf"), "max_size = 7G\n");
        let compile = "ccache cc -c a.c && ccache --print-stats | grep ^direct_cache_hit | cut -f2";
        assert_eq!(lab.host(compile).ok(), "0");
        let remote = "remote_storage = http://cache.test|bearer-token=SECRET";
        lab.host(&format!("echo '{remote}' >>{settings}/ccache.conf")).ok();
        let files = || lab.host(&format!("ls -lRA --full-time {cache}")).ok();
        let before = files();

        assert_eq!(lab.cell(compile).ok(), "1");
        assert_eq!(
            lab.cell("ccache -k max_size; ! grep -r SECRET ~").ok(),
            lab.host("ccache -k max_size").ok()
        );
        assert_eq!(files(), before);
    }
}
