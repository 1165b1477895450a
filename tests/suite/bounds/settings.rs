//! Policies, and the other files of settings.

use hotcell_tests::{Lab, hotcell_binary};

use super::{lines, padded};

#[test]
fn a_policys_lists_roles_and_stars_are_counted() {
    let lab = Lab::new();
    let check = |most: usize, words: &str, policy: &dyn Fn(usize) -> String| {
        lab.policy(&policy(most));
        lab.hotcell(&["policy", "check"]).ok();
        lab.policy(&policy(most + 1));
        lab.hotcell(&["policy", "show"]).refused(words);
    };
    check(1000, "over 1000 entries", &|count| {
        format!("env.pass = [{}]", lines(count, |it| format!("'V{it}',")))
    });
    check(100, "over 100 roles", &|count| lines(count, |it| format!("[roles.r{it}]")));
    check(16, "over 16 stars", &|count| format!("paths.private = ['{}']", "a*".repeat(count)));
}

#[test]
fn a_loops_file_and_budgets_and_an_editors_file_are_measured() {
    let lab = Lab::new();
    lab.write("loop.toml", "#".repeat((1 << 20) + 1));
    lab.hotcell(&["loop", "--tasks", "loop.toml"]).refused("over 1 MiB");
    lab.hotcell(&["loop", "--max-tasks", "101", "an outcome"]).refused("over 100");

    lab.write(".mcp.json", " ".repeat(16 << 20) + "{}");
    lab.hotcell(&["init", "--editor", "claude"]).refused("larger than 16 MiB");
    lab.write(".mcp.json", "{}");
    lab.hotcell(&["init", "--editor", "claude"]).ok();
}

#[test]
fn a_toolchains_settings_may_have_128_kib() {
    let lab = Lab::new();
    lab.write("~/.npmrc", padded("fund=false", 128 << 10));
    assert_eq!(lab.cell("head -n 1 ~/.npmrc").ok(), "fund=false");
    lab.write("~/.npmrc", padded("fund=false", (128 << 10) + 1));
    assert_eq!(lab.cell("cat ~/.npmrc").says(".npmrc is empty in the cell").ok(), "");
}

#[test]
fn the_links_among_512_programs_of_a_folder_are_followed() {
    let mut lab = Lab::new();
    lab.host(
        "mkdir ~/bin ~/far && cd ~/far && touch {1..513} && chmod +x * && ln -s ~/far/* ~/bin",
    )
    .ok();
    lab.put_on_path(&["~/bin"]);
    assert_eq!(lab.cell("ls ~/far | wc -l").ok(), "512");
}

#[test]
fn the_users_git_excludes_may_have_256_kib() {
    let lab = Lab::with_repository();
    lab.write("stray", "");
    for (size, status) in [(256 << 10, ""), ((256 << 10) + 1, "?? stray")] {
        lab.write("~/.config/git/ignore", padded("stray", size));
        assert_eq!(lab.cell("git status --porcelain").ok(), status);
    }
}

#[test]
fn an_images_account_file_may_have_1_mib() {
    for (size, is_read) in [(1 << 20, true), ((1 << 20) + 1, false)] {
        let Some(mut lab) = Lab::on_engine("docker") else { return };
        lab.write("~/passwd", padded("guest:x:7:7::/:/bin/sh", size));
        lab.wrap("docker", "[[ $1 == cp && $2 == *:/etc/passwd ]] && exec cp ~/passwd \"$3\"");
        let accounts = lab.hotcell(&["run", "--", "cut", "-c1-6", "/etc/passwd"]).ok();
        assert_eq!(accounts.contains("guest:"), is_read, "{accounts}");
    }
}

#[test]
fn a_chain_of_sshs_includes_is_followed_for_64_files() {
    let lab = Lab::new();
    if !lab.needs(&["bwrap", "ssh"]) {
        return;
    }
    lab.write("~/ssh/ssh_config", "Include 1");
    (1..=65).for_each(|it| _ = lab.write(format!("~/ssh/{it}"), format!("Include {}", it + 1)));
    let machine =
        hotcell_tests::bwrap() + " --dev-bind / / --ro-bind ~/ssh /etc/ssh --unshare-user --uid 7";
    let count = "run -- grep -c ' /etc/ssh/[0-9]' /proc/self/mountinfo";
    assert_eq!(lab.host(&format!("{machine} {} {count}", hotcell_binary().display())).ok(), "64");
}
