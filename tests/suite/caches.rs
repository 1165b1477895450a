//! Tools find in a cell what they have cached on the host, and add to it.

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
    lab.write(".pre-commit-config.yaml", &config);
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

    // Another project fetches its hooks with a login, which the cache repeats.
    let url = "https://me:Zq81xxPw09aa@git.test/hooks";
    lab.write("~/other/.pre-commit-config.yaml", config.replace(&hooks, url));
    lab.host(&format!(
        "git config --global url.{hooks}.insteadOf {url} && cd ~/other && git init -q &&
         pre-commit install-hooks && grep -q Zq81 ~/.cache/pre-commit/db.db"
    ))
    .ok();
    let searched = lab.cell("grep -rl Zq81 ~/.cache/pre-commit | wc -l");
    assert_eq!(searched.says("a cache of its own").ok(), "0");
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

#[test]
fn a_cache_takes_folders_repositories_and_any_name_but_yields_nothing_private() {
    let lab = Lab::with_repository();
    lab.write("~/.cache/uv/old/key", "SECRET");
    lab.policy("paths.private = ['~/.cache/uv/old/key']");
    lab.host("git clone -q . ~/.cache/uv/hosts").ok();
    let files = || lab.host("ls -lRA --full-time ~/.cache/uv").ok();
    let before = files();
    let filled = lab.cell(
        "set -e; cd ~/.cache/uv; git clone -q ~/project staged; python3 -c \
         \"import os; os.rename('staged', 'old/new')\"; git -C old/new log --format=%s; \
         git -C hosts config alias.a log; git -C hosts config alias.a; \
         echo own | tee old/.env >old/.envrc; cat old/.env; rm old/.envrc",
    );
    assert_eq!((filled.ok(), &filled.stderr[..]), ("first\nlog\nown".into(), ""));
    let taking =
        "cd ~/.cache/uv; mv old/key a; ln old/key b; mv old c; cat <>old/key; cat a b c/key";
    assert!(!lab.cell(taking).stdout.contains("SECRET"));
    assert_eq!(files(), before);
    assert_eq!(lab.hotcell(&["requests"]).ok(), "no request is pending");
}
