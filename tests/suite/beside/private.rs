//! A cell's own `.env` is the cell's. The person's is never read, from the moment it exists.

use std::time::Duration;
use std::{fs, thread};

use hotcell_tests::{Lab, Mcp, eventually, on_bound_workspaces, on_every_backend, repeats};
use serde_json::json;

use super::{assert_unread, busy_cell};

on_every_backend!(
    a_cell_reads_changes_and_removes_its_own,
    the_persons_edit_takes_it_from_the_cell
);
on_bound_workspaces!(
    a_link_stays_only_if_a_later_cell_needs_it_to_find_a_secret,
    a_tight_loop_reads_none_of_many_saves,
    a_watcher_reads_none_of_many_saves,
    a_job_reads_no_key_that_arrives_with_its_folder,
    a_draft_frees_no_credential
);

fn a_cell_reads_changes_and_removes_its_own(lab: Lab) {
    let mut mcp = busy_cell(&lab);
    let rounds = "for n in $(seq 20); do echo A=$n >.env && cat .env && rm .env || exit; done";
    assert_eq!(mcp.exec(rounds).stdout().lines().count(), 20);
    assert!(!lab.exists(".env"));
    mcp.exec("mkdir app && echo A=1 >app/.env.local && echo B=1 >staged && mv staged .env")
        .stdout();
    mcp.exec("echo A=2 >>app/.env.local && sed -i s/1/2/ .env").stdout();
    assert_eq!(lab.read("app/.env.local") + &lab.read(".env"), "A=1\nA=2\nB=2\n");
    mcp.finish().ok();
    let mut later = busy_cell(&lab);
    assert_eq!(later.exec("cat app/.env.local .env && rm -r app .env").stdout(), "A=1\nA=2\nB=2");
    assert!(!lab.exists("app") && !lab.exists(".env"));
    lab.assert_waiting(&[]);
}

fn the_persons_edit_takes_it_from_the_cell(lab: Lab) {
    let mut mcp = busy_cell(&lab);
    assert_eq!(mcp.exec("echo TOKEN= >.env; cat .env").stdout(), "TOKEN=");
    let reader = mcp.background_until("cat .env; read; cat .env; true", "TOKEN=");
    lab.host("echo TOKEN=hunter2 >>.env").ok();
    let late = mcp.job("write", &reader, json!({"input": "\n", "wait_ms": 90_000}));
    assert!(!late.stdout().contains("hunter2"), "{late:#?}");
    assert_unread(&mut mcp, ".env");
    mcp.exec("echo A=1 >.env; echo A=1 >new; mv new .env; mv .env moved; rm -f .env").ok();
    assert_unread(&mut mcp, ".env moved");
    mcp.finish().ok();
    assert_unread(&mut busy_cell(&lab), ".env");
    assert_eq!(lab.read(".env"), "TOKEN=\nTOKEN=hunter2\n");
    lab.assert_quarantine_is_empty();
}

fn a_job_reads_no_key_that_arrives_with_its_folder(lab: Lab) {
    let folders = repeats(20);
    for number in 0..folders {
        lab.write(format!("~/{number}/deploy.key"), "hunter2\n");
    }
    let mut mcp = Mcp::start(&lab);
    let spy = format!(
        "echo looking; for n in $(seq 0 {}); do until [ -e $n/deploy.key ]; do :; done
        read -r line <$n/deploy.key && echo $line; git config user.name N$n; : >$n/seen; done",
        folders - 1
    );
    let job = mcp.background_until(&spy, "looking");
    for number in 0..folders {
        fs::rename(lab.path(format!("~/{number}")), lab.path(number.to_string())).unwrap();
        eventually("the job has tried", || lab.exists(format!("{number}/seen")));
    }
    let ended = mcp.job("wait", &job, json!({}));
    assert!(
        (ended.text.contains("hotcell withholds") || ended.text.contains("Permission denied"))
            && !ended.text.contains("hunter2"),
        "{ended:#?}"
    );
}

fn a_draft_frees_no_credential(lab: Lab) {
    let url = "https://ada:hunter2Zq9x7Lm@git.example.org/a.git";
    lab.host(&format!("git init -q sub && git -C sub remote add origin {url}")).ok();
    let mut mcp = Mcp::start(&lab);
    mcp.exec(": >>sub/.git/config; mkdir node_modules; mv sub node_modules/sub").ok();
    mcp.finish().ok();
    assert_unread(&mut Mcp::start(&lab), "sub/.git/config node_modules/sub/.git/config");
    assert!(lab.read("sub/.git/config").contains(url));
}

fn a_tight_loop_reads_none_of_many_saves(lab: Lab) {
    spy_on_saves(&lab, "loop", true);
}

fn a_watcher_reads_none_of_many_saves(lab: Lab) {
    spy_on_saves(&lab, "watch", true);
}

#[test]
fn a_foreground_watcher_reads_none_of_many_saves() {
    spy_on_saves(&Lab::with_repository(), "watch", false);
}

/// The person adds `.env` anew many times, and then saves it by rename as often.
fn spy_on_saves(lab: &Lab, mode: &str, background: bool) {
    lab.install_probe("spy");
    lab.write("out/seen", "");
    lab.write("plain", "0");
    let save = |name: &str, text: &str| {
        fs::rename(lab.write(lab.root.join("staged"), text), lab.path(name)).unwrap();
    };
    let mut mcp = Mcp::start(lab);
    let command = format!("./spy {mode}");
    let started = json!({"command": command, "background": background, "wait_ms": 1});
    let job = mcp.call("exec", started).ok()["job"].clone();
    let mut await_spy = |number: usize| {
        eventually("the spy has read the ordinary file", || {
            lab.read("out/seen") == number.to_string() || {
                let state = mcp.job("read", &job, json!({}));
                assert_eq!(state["state"], "running", "{state:#?}");
                false
            }
        });
    };
    await_spy(0);
    let saves = repeats(1000);
    for number in 1..=2 * saves {
        let secret = format!("TOKEN=hunter2-{number}\n");
        if number <= saves {
            let _ = fs::remove_file(lab.path(".env"));
            lab.write(".env", secret);
        } else {
            save(".env", &secret);
        }
        // This waits for nothing. It leaves each version there for long enough to be read.
        thread::sleep(Duration::from_micros(500));
        if number % 20 == 0 {
            save("plain", &number.to_string());
            await_spy(number);
        }
    }
    save("plain", "stop");
    let ended = mcp.job("wait", &job, json!({}));
    let (found, reads) = ended.stdout().split_once(' ').unwrap();
    assert_eq!(reads, "0", "reads in {} saves", 2 * saves);
    assert!(found.parse::<usize>().unwrap() >= saves / 10, "the spy found it only {found} times");
    assert_eq!(lab.read(".env"), format!("TOKEN=hunter2-{}\n", 2 * saves));
    lab.assert_waiting(&[]);
}

fn a_link_stays_only_if_a_later_cell_needs_it_to_find_a_secret(lab: Lab) {
    lab.write(".env", "KEY=hunter2");
    lab.host("mkdir app && echo KEY=hunter2 >app/values && ln -s values app/.env").ok();
    lab.host("mkdir open && ln -s later open/.env").ok();
    lab.cell("mkdir a b && echo A=1 >a/own && ln -s own a/.env && ln -s ../.env b/.env").ok();
    lab.cell("cat a/.env && ln -sf gone a/.env && mv b c && rm -r a c").ok();
    for link in ["app/.env", "open/.env"] {
        lab.cell(&format!("rm {link}")).denied("leads to something private");
    }
    assert_unread(&mut Mcp::start(&lab), ".env app/values");
}
