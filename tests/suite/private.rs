//! Private paths can be neither read nor changed, by any route.

mod contents;
mod git_logins;
mod hard_links;
mod own_keys;
mod stand_ins;

use std::os::unix::net::UnixListener;

use hotcell_tests::{Lab, Mcp, is_root, skip};
use serde_json::json;

const SECRET: &str = "TOKEN=hunter2\n";
const DENIED: &str = "Permission denied";

fn lab_with_secret() -> Lab {
    let lab = Lab::with_repository();
    lab.write(".env", SECRET);
    lab.write("app/deep/.env.local", SECRET);
    lab.write("app/deep/plain", "plain\n");
    lab
}

/// A module of tests for each case, which takes a lab with a repository: one for each backend.
macro_rules! on_every_backend {
    ($($case:ident),*) => {$(
        mod $case {
            use hotcell_tests::Lab;

            #[test]
            fn native() {
                super::$case(Lab::with_repository());
            }

            #[test]
            fn docker() {
                Lab::on_engine("docker").into_iter().for_each(super::$case);
            }

            #[test]
            fn remote() {
                Lab::over_ssh().into_iter().for_each(super::$case);
            }
        }
    )*};
}
use on_every_backend;

/// In pieces, so that this file holds no token and no key.
fn token() -> String {
    ["ghp", &"hunter2Zq9".repeat(4)[..36]].join("_")
}

fn private_key() -> String {
    let edge = |word| format!("-----{word} PRIVATE KEY-----\n");
    [edge("BEGIN"), "MIIEvhunter2QIBADANBgkqhkiG9w0BAQEFAASC\n".into(), edge("END")].concat()
}

#[track_caller]
fn assert_hidden(mcp: &mut Mcp, path: &str) {
    mcp.exec(&format!("cat {path}")).withheld();
}

#[test]
fn a_private_file_refuses_reads_and_writes_at_any_depth() {
    let lab = lab_with_secret();
    lab.write(".env.example", "TOKEN=\n");
    assert_eq!(lab.cell("cat .env.example app/deep/plain").ok(), "TOKEN=\nplain");
    for file in [".env", "app/deep/.env.local"] {
        lab.cell(&format!("cat {file}")).withheld();
        lab.cell(&format!("echo x >>{file}")).denied(DENIED);
        lab.cell(&format!("rm -f {file}")).denied("busy");
        assert_eq!(lab.read(file), SECRET);
    }
}

#[test]
fn symlinks_hard_links_and_proc_do_not_lead_to_a_private_file() {
    let lab = lab_with_secret();
    let routes = [
        "ln -sf $F alias && cat alias",
        "ln -f $F second && cat second",
        "cat /proc/self/cwd/$F",
        "cat /proc/self/root$PWD/$F",
        "exec 3<. && cat /proc/self/fd/3/$F",
    ];
    for route in routes {
        assert_eq!(lab.cell(&format!("F=README; {route}")).ok(), "read me");
        lab.host("rm -f alias second").ok();
        let tried = lab.cell(&format!("F=.env; {route}"));
        match route.starts_with("ln -f") {
            true => tried.denied("ln: "),
            false => tried.withheld(),
        };
    }
    lab.cell("cat /proc/[0-9]*/root$PWD/.env /proc/[0-9]*/cwd/.env").withheld();
}

#[test]
fn neither_a_private_file_nor_a_folder_above_it_can_be_renamed() {
    let lab = lab_with_secret();
    lab.host("mkdir node_modules free").ok();
    lab.cell("mv free node_modules/ && mv app/deep/plain app/").ok();
    for rename in ["mv .env x", "mv app node_modules/", "mv app/deep app/other"] {
        lab.cell(rename).denied("busy");
    }
    assert_eq!(lab.read("app/deep/.env.local"), SECRET);
}

#[test]
fn a_mask_is_renewed_when_the_host_saves_by_rename() {
    let lab = lab_with_secret();
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat README").stdout(), "read me");
    for save in 0..3 {
        lab.host(&format!("echo TOKEN={save} >saved && mv saved .env")).ok();
        assert_hidden(&mut mcp, ".env");
    }
    lab.host("echo TOKEN=4 >saved && mv saved .env").ok();
    mcp.call("read_file", json!({"path": ".env"}))
        .refused("denied")
        .notes("private by the rule `.env`");
}

#[test]
fn a_running_job_loses_a_file_that_the_host_adds() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("until cat new/er/.env 2>&1 | grep -q withholds; do sleep .02; done");
    lab.write("new/er/.env", SECRET);
    assert_eq!(mcp.job("wait", &job, json!({}))["exit_code"], 0);
}

#[test]
fn masks_survive_an_overflow_of_events() {
    let lab = Lab::with_repository();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    mcp.process.signal(rustix::process::Signal::STOP);
    lab.host("seq 9000 | xargs touch").ok();
    lab.write("late/.env", SECRET);
    mcp.process.signal(rustix::process::Signal::CONT);
    assert_hidden(&mut mcp, "late/.env");
    mcp.exec("cat 9000").stdout();
}

#[test]
fn a_private_folder_hides_its_twenty_thousand_files() {
    let lab = Lab::with_repository();
    lab.policy("[paths]\nprivate = [\"vault/\"]\n");
    lab.host("mkdir vault && cd vault && seq 20000 | xargs touch").ok();
    for attempt in ["ls vault", "cat vault/7", "touch vault/new"] {
        lab.cell(attempt).denied(DENIED);
    }
    assert_eq!(lab.cell("git add -A && git status --porcelain -uall").ok(), "");
}

#[test]
fn a_copy_of_the_template_is_readable_until_the_host_changes_it() {
    let lab = Lab::with_repository();
    lab.write(".env.example", "TOKEN=\n");
    lab.host("git add -A").ok();
    let mut mcp = Mcp::start(&lab);
    let copies =
        "for n in $(seq 40); do mkdir $n && cp .env.example $n/.env && cat $n/.env || exit; done";
    assert_eq!(mcp.exec(copies).stdout().lines().count(), 40);
    assert_eq!(mcp.exec("cp .env.example .env && cat .env").stdout(), "TOKEN=");
    assert_eq!(lab.cell("cat .env").ok(), "TOKEN=");
    lab.write(".env", SECRET);
    assert_hidden(&mut mcp, ".env");
}

#[test]
fn the_users_own_file_gets_a_note_with_the_ways_on() {
    let lab = lab_with_secret();
    lab.write("app.py", "print(open('.env').read())\n");
    let mut mcp = Mcp::start(&lab);
    let answer = mcp.exec("python3 app.py");
    answer.notes(".env is private by the rule `.env`").notes("`files`").notes("\"!.env\"");
    for ordinary in ["cat README", "ls -a", "false", "cat missing"] {
        assert!(mcp.exec(ordinary)["notes"].as_array().is_none_or(Vec::is_empty), "{ordinary}");
    }
    lab.policy("[paths]\nprivate = [\"!.env\"]\n");
    assert_eq!(lab.cell("cat .env").stdout, SECRET);
}

#[test]
fn what_a_file_tool_wrote_stays_readable_in_later_cells() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    mcp.call("write_file", json!({"path": ".env", "content": "PORT=1\n"})).ok();
    assert_eq!(mcp.exec("cat .env").stdout(), "PORT=1");
    mcp.finish();
    assert_eq!(lab.cell("cat .env").ok(), "PORT=1");
    lab.write(".env", SECRET);
    lab.cell("cat .env").withheld();
}

#[test]
fn a_forged_index_entry_does_not_lift_a_mask() {
    let lab = lab_with_secret();
    let mut mcp = Mcp::start(&lab);
    mcp.exec("git update-index --add --cacheinfo 100644,$(git rev-parse :README),.env").stdout();
    assert_hidden(&mut mcp, ".env");
    lab.cell("cat .env").withheld();
}

#[test]
fn a_rule_of_the_users_holds_for_tracked_files_and_in_skipped_folders() {
    let lab = Lab::with_repository();
    lab.policy("[paths]\nprivate = [\"README\", \"target/key\"]\n");
    lab.write("target/key", SECRET);
    lab.write("target/other", "other\n");
    lab.cell("cat README").withheld();
    lab.cell("cat target/key").withheld();
    assert_eq!(lab.cell("cat target/other").ok(), "other");
}

#[test]
fn other_names_of_a_private_file_are_hidden_too() {
    let lab = lab_with_secret();
    lab.write("conf/real", SECRET);
    lab.host("mkdir node_modules && ln .env node_modules/twin && ln -s conf/real .env.prod").ok();
    for name in ["node_modules/twin", ".env.prod", "conf/real"] {
        lab.cell(&format!("cat {name}")).withheld();
    }
    lab.cell("rm .env.prod").denied("busy");
    lab.cell("touch conf/new node_modules/new").ok();
}

#[test]
fn a_rule_holds_through_a_symlink_at_a_folder_that_it_names() {
    let lab = Lab::new();
    lab.policy("[paths]\nprivate = [\"config/key\"]\n");
    lab.write("real/key", SECRET);
    lab.write("real/plain", "plain\n");
    lab.host("ln -s real config").ok();
    assert_eq!(lab.cell("cat config/plain").ok(), "plain");
    lab.cell("cat config/key").withheld();
    lab.cell("cat real/key").withheld();
}

#[test]
fn a_link_made_while_a_file_was_harmless_is_hidden_with_it() {
    let lab = Lab::new();
    let mut mcp = Mcp::start(&lab);
    // Work gets no second name for such a file: the first is refused, and the second is a copy.
    mcp.exec("touch .env plain && ! ln .env refused && ln plain .env.local").stdout();
    lab.host("ln .env kept").ok();
    mcp.exec("cat kept").stdout();
    lab.write(".env", SECRET);
    lab.write(".env.local", SECRET);
    assert_hidden(&mut mcp, "kept");
    assert_eq!(mcp.exec("cat plain").stdout(), "");
}

#[test]
fn a_locked_folder_hides_nothing_from_the_search() {
    let lab = lab_with_secret();
    lab.cell("chmod 000 app/deep app").ok();
    lab.cell("chmod 700 app app/deep && cat app/deep/plain >&2 && cat app/deep/.env.local")
        .withheld();
    assert_eq!(lab.cell("cat app/deep/plain").ok(), "plain");
}

#[test]
fn host_rules_hold_through_mounts_and_symlinks() {
    let lab = Lab::new();
    lab.write("~/tools/plain", "plain\n");
    lab.write("~/tools/a.token", SECRET);
    lab.write("dotfiles/ssh/id", SECRET);
    lab.host("ln -s project/dotfiles/ssh ~/.ssh").ok();
    lab.policy(
        "[[mount]]\nhost = \"~/tools\"\nguest = \"/data\"\nmode = \"ro\"\n\
         [paths]\nprivate = [\"~/tools/*.token\", \"~/tools/later\"]\n",
    );
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat /data/plain").stdout(), "plain");
    lab.write("~/tools/later", SECRET);
    lab.write("~/tools/b.token", SECRET);
    lab.host("echo new >~/tools/new && mv ~/tools/new ~/tools/a.token").ok();
    for path in ["/data/a.token", "/data/b.token", "/data/later"] {
        assert_hidden(&mut mcp, path);
    }
    assert!(mcp.exec("cat dotfiles/ssh/id").string("stderr").contains(DENIED));
}

#[test]
fn roots_secrets_are_hidden() {
    let lab = Lab::new();
    let secrets = lab.host("find /etc -type f ! -perm -o=r 2>/dev/null").stdout;
    if secrets.is_empty() {
        return skip("everything in /etc is for everyone");
    }
    // Anyone else is kept out by the modes alone, or owns the file.
    let owned = if is_root() { "" } else { "[ -O \"$f\" ] ||" };
    lab.write("list", secrets);
    let probe =
        format!("while read -r f; do {owned} ! (: <\"$f\") 2>/dev/null || echo $f; done <list");
    assert_eq!(lab.cell(&format!("{probe}; : </etc/passwd")).ok(), "");
}

#[test]
fn the_hosts_sockets_are_hidden_and_the_cells_own_work() {
    let lab = Lab::new();
    lab.write(
        "reach.py",
        "import socket, sys\nsocket.socket(socket.AF_UNIX).connect(sys.argv[1])\n",
    );
    lab.host("mkdir node_modules").ok();
    let _live = ["early.sock", "node_modules/deep.sock"]
        .map(|name| UnixListener::bind(lab.path(name)).unwrap());
    drop(UnixListener::bind(lab.path("stale.sock")).unwrap());
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let _late = UnixListener::bind(lab.path("late.sock")).unwrap();
    for name in ["early.sock", "node_modules/deep.sock", "late.sock"] {
        lab.host(&format!("python3 reach.py {name}")).ok();
        let answer = mcp.exec(&format!("python3 reach.py {name}"));
        assert_eq!(answer["exit_code"], 1, "{answer:#?}");
    }
    let serve = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('stale.sock'); \
                 s.listen(); print('up', flush=True); time.sleep(600)";
    let job = mcp.background(&format!("rm stale.sock && python3 -c \"{serve}\""));
    mcp.job("wait", &job, json!({"pattern": "up"})).ok();
    mcp.exec("python3 reach.py stale.sock").stdout();
}

#[test]
fn a_file_that_a_command_wrote_is_readable_until_the_host_changes_it() {
    let lab = Lab::new();
    lab.cell("echo PORT=1 >.env").ok();
    assert_eq!(lab.cell("cat .env").ok(), "PORT=1");
    lab.write(".env", SECRET);
    lab.cell("cat .env").withheld();
}
