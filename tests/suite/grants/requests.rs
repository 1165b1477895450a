//! The book of requests: who sees and answers them, and its limits.

use hotcell_tests::{Lab, Lasting, Mcp, Screen, eventually, hotcell_binary};
use serde_json::json;

use super::{ask, fails, grant, pending, request, started, state, status};

#[test]
fn what_no_cell_may_have_is_refused_before_anyone_sees_it() {
    let lab = Lab::new();
    lab.policy("paths.private = ['vault/']\nnetwork.deny = ['admin.test']");
    for file in ["~/.ssh/key", "vault/key", ".envrc", "~/data/rows"] {
        lab.write(file, "text");
    }
    let mut mcp = started(&lab);
    for (what, words) in [
        (json!({"path": "/"}), "whole machine"),
        (json!({"path": "~"}), "home folder"),
        (json!({"path": lab.root}), "home folder"),
        (json!({"path": "~/.ssh"}), "private"),
        (json!({"path": "~/data/../.ssh/key"}), "private"),
        (json!({"path": "~/.config/hotcell", "mode": "rw"}), "private"),
        (json!({"path": "vault"}), "private"),
        (json!({"path": ".envrc", "mode": "rw"}), "protected"),
        (json!({"path": "~/missing"}), "does not exist"),
        (json!({"path": "x".repeat(5000)}), "4096 bytes"),
        (json!({"network": "admin.test"}), "network.deny"),
        (json!({"network": "a b"}), "a b"),
        (json!({"publish": 70000}), "1 to 65535"),
        (json!({"publish": 0}), "1 to 65535"),
        (json!({"path": "~/data", "publish": 80}), "exactly one"),
        (json!({}), "exactly one"),
        (json!({"path": "~/data", "reason": "x".repeat(501)}), "500 characters"),
    ] {
        request(&mut mcp, what).refused(words);
    }
    mcp.call("sandbox_request", json!({"action": "wait", "id": "r0"})).refused("no request r0");
    lab.hotcell(&["grant", lab.path("~/.ssh").to_str().unwrap()]).refused("private");
    lab.hotcell(&["approve", "r0"]).refused("no running cell has the request");
    assert!(pending(&lab).is_empty());

    let id = ask(&mut mcp, json!({"path": "~/data"}));
    lab.policy("paths.private = ['~/data']");
    lab.hotcell(&["approve", &id]).refused("private");
    assert_eq!(state(&mut mcp, &id), "stale");
}

#[test]
fn a_request_tells_the_agent_little_about_the_host() {
    let lab = Lab::new();
    lab.write("~/.ssh/there", "key");
    lab.write("~/hidden-name/file", "text");
    lab.host("cd; ln -s .ssh keys; ln -s hidden-name link; mkfifo pipe").ok();
    let mut mcp = started(&lab);
    let mut refusal = |name: &str| {
        let refused = request(&mut mcp, json!({"path": format!("~/{name}")}));
        refused.refused("cannot be granted").text.replace(name, "NAME")
    };
    assert_eq!(refusal(".ssh/there"), refusal(".ssh/missing"));
    assert_eq!([refusal("keys"), refusal("pipe")], [refusal("absent"), refusal("absent")]);
    let asked = request(&mut mcp, json!({"path": "~/link"}));
    let seen = mcp.call("sandbox_request", json!({"action": "status"}));
    assert!(!format!("{asked:?}{seen:?}").contains("hidden-name"));
    assert_eq!(pending(&lab)[0]["path"], lab.path("~/hidden-name").to_str().unwrap());
}

#[test]
fn no_tool_and_nothing_in_a_cell_can_approve() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    lab.host(&format!("ln '{0}' hc || cp '{0}' hc", hotcell_binary().display())).ok();
    let mut mcp = started(&lab);
    let id = ask(&mut mcp, json!({"path": "~/data"}));
    mcp.call("sandbox_request", json!({"action": "approve", "id": id})).refused("must be one of");
    let forged = json!({"action": "request", "path": "~/data", "state": "approved"});
    assert_ne!(mcp.call("sandbox_request", forged)["state"], "approved");
    fails(&mut mcp, &format!("./hc approve {id}"), "no running cell");
    fails(&mut mcp, "./hc grant ~/data", "has no cell");
    // Not even with the folder around the sockets.
    grant(&lab, "~/.local", "rw");
    fails(&mut mcp, &format!("./hc approve {id}"), "hotcell:");
    assert_eq!(state(&mut mcp, &id), "pending");
    lab.hotcell(&["approve", &id]).ok();
    assert_eq!(state(&mut mcp, &id), "approved");
}

#[test]
fn a_denial_is_remembered_until_a_person_grants() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    let mut mcp = started(&lab);
    let id = ask(&mut mcp, json!({"path": "~/data"}));
    assert_eq!(ask(&mut mcp, json!({"path": "~/data/"})), id);
    lab.hotcell(&["deny", &id]).ok();
    for mode in ["ro", "rw"] {
        let again = request(&mut mcp, json!({"path": "~/data/.", "mode": mode}));
        assert_eq!((again.string("id"), again.string("state")), (&*id, "denied"));
    }
    assert!(pending(&lab).is_empty());
    lab.hotcell(&["approve", &id]).refused("denied already");
    fails(&mut mcp, "cat ~/data/rows", "No such file");
    grant(&lab, "~/data", "ro");
    assert_eq!(mcp.exec("cat ~/data/rows").notes("A person granted").stdout(), "1");
}

#[test]
fn a_person_sees_the_path_and_the_reason_escaped() {
    let mut lab = Lab::new();
    let fake = "#!/bin/sh\nprintf '%s\\n' \"$@\" >>\"$HOME/told\"; echo END >>\"$HOME/told\"\n";
    lab.write("~/source", fake);
    lab.host("install -D ~/source ~/bin/notify-send; install -D /bin/false bin/notify-send").ok();
    lab.set_env("PATH", format!("{0}/project/bin:{0}/bin:/usr/bin:/bin", lab.home.display()));
    lab.write("~/a\u{1b}[2J/file", "");
    let mut mcp = started(&lab);
    let id =
        ask(&mut mcp, json!({"path": "~/a\u{1b}[2J", "mode": "rw", "reason": "<b>x\ny\u{202e}"}));
    for shown in [lab.hotcell(&["requests"]).ok(), lab.hotcell(&["status"]).ok()] {
        for words in [&id, "read-write", r"a\u{1b}[2J", r"<b>x\ny\u{202e}"] {
            assert!(shown.contains(words) && !shown.contains('\u{1b}'), "{words}: {shown}");
        }
    }
    let told = || std::fs::read_to_string(lab.path("~/told")).unwrap_or_default();
    eventually("the desktop is told", || told().contains("END"));
    for words in [&format!("hotcell approve {id}"), r"&lt;b&gt;x\\ny", r"a\\u{1b}"] {
        assert!(told().contains(words), "{words}: {}", told());
    }

    lab.policy("grants.notify = false");
    lab.hotcell(&["reload"]).ok();
    let quiet = ask(&mut mcp, json!({"network": "quiet.test"}));
    lab.policy("");
    lab.hotcell(&["reload"]).ok();
    let ids: Vec<_> = (1..=6).map(|port| ask(&mut mcp, json!({"publish": port}))).collect();
    eventually("five were told", || told().matches("END").count() >= 5);
    assert!([&quiet, &ids[4], &ids[5]].iter().all(|id| !told().contains(*id)), "{}", told());
}

#[test]
fn a_flood_of_requests_meets_the_limits() {
    let lab = Lab::new();
    let mut mcp = started(&lab);
    let ids: Vec<_> =
        (0..32).map(|n| ask(&mut mcp, json!({"network": format!("h{n}.test")}))).collect();
    request(&mut mcp, json!({"network": "more.test"})).refused("32 requests are pending");
    lab.hotcell(&["deny", &ids[0]]).ok();
    ask(&mut mcp, json!({"network": "more.test"}));
    let mut probes = (0..1000).map(|n| request(&mut mcp, json!({"path": format!("~/no{n}")})));
    assert!(probes.any(|refused| refused.text.contains("60 requests a minute")));
    assert_eq!(mcp.exec("echo alive").stdout(), "alive");
    assert_eq!(state(&mut mcp, &ids[1]), "pending");
}

#[test]
fn a_cell_takes_64_grants() {
    let lab = Lasting::up(Lab::new());
    let grant = |number: u32| lab.hotcell(&["grant", "--network", &format!("h{number}.test")]);
    (0..64).for_each(|number| drop(grant(number).ok()));
    grant(64).refused("64 grants");
    lab.hotcell(&["revoke", "h0.test"]).ok();
    grant(64).ok();
}

#[test]
fn a_request_of_a_single_call_says_that_it_has_ended() {
    let request = json!({"action": "request", "publish": 80}).to_string();
    let asked = Lab::new().hotcell(&["call", "sandbox_request", &request]);
    assert!(asked.ok().contains("so did the request"), "{asked:#?}");
}

#[test]
fn a_saved_grant_is_the_users_own_and_lasts_until_it_is_revoked() {
    let lab = Lasting::up(Lab::new());
    lab.write("~/data/rows", "1");
    lab.write(".env", "2");
    let asked = lab.call("sandbox_request", json!({"action": "request", "path": "~/data"}));
    let saved = lab.hotcell(&["approve", asked["id"].as_str().unwrap(), "--save", "--json"]).json();
    lab.hotcell(&["grant", ".env", "--save"]).ok();
    assert_eq!(lab.host("ls -A").ok(), ".env");
    assert_eq!(lab.cell("cat ~/data/rows .env").ok(), "12");
    lab.hotcell(&["up", "--cell", "second"]).ok();
    let listed = lab.hotcell(&["status", "--cell", "second", "--json"]).json();
    assert_eq!(listed["grants"][0]["id"], saved["grants"][0]["id"]);
    assert_eq!(listed["grants"][1]["mode"], "ro");

    lab.hotcell(&["revoke", saved["grants"][0]["id"].as_str().unwrap()]).ok();
    for cell in ["project", "second"] {
        let line = "cat .env; cat ~/data/rows";
        let ran = lab.hotcell(&["exec", "--cell", cell, "--", "sh", "-c", line]);
        assert_eq!(ran.denied("No such file").stdout, "2");
        lab.hotcell(&["down", "--cell", cell]).ok();
    }
    lab.hotcell(&["revoke", ".env"]).ok();
    lab.cell("cat .env ~/data/rows").denied("No such file").withheld();
}

#[test]
fn a_grant_does_not_make_a_cell_another_for_those_who_join() {
    let lab = Lasting::up(Lab::new());
    lab.write("~/data/rows", "1");
    grant(&lab, "~/data", "ro");
    let mut mcp = Mcp::with_options(&lab, &["--cell", "project", "--backend", "native"]);
    assert_eq!(mcp.exec("cat ~/data/rows").stdout(), "1");
}

#[test]
fn a_person_answers_in_top_and_is_asked_first_on_a_terminal() {
    let lab = Lab::new();
    lab.write("~/data/rows", "1");
    let mut mcp = started(&lab);
    let first = ask(&mut mcp, json!({"path": "~/data", "reason": "QQQQ\u{1b}"}));
    let second = ask(&mut mcp, json!({"network": "no.test", "reason": "ZZZZ"}));
    let mut screen = Screen::open(&lab, &format!("$HOTCELL approve {first}; $HOTCELL top"));
    assert!(screen.await_text("[y/N]").contains("read-only access to"));
    screen.press("n\n");
    screen.await_text("answer.");
    // A request that was not on the screen is not answered.
    screen.press("yry");
    screen.await_text(r"QQQQ\u{1b}");
    screen.press("r");
    screen.await_text("ZZZZ");
    screen.press("n");
    eventually("it is denied", || state(&mut mcp, &second) == "denied");
    assert_eq!(state(&mut mcp, &first), "pending");
    screen.await_text("Denied");
    screen.press("r");
    screen.await_text("QQQQ");
    screen.press("y");
    eventually("it is approved", || state(&mut mcp, &first) == "approved");
    assert_eq!(mcp.exec("cat ~/data/rows").stdout(), "1");
    assert_eq!(status(&lab)["grants"][0]["saved"], false);
}

#[test]
fn an_older_brain_gets_a_clear_message() {
    use std::io::{Read, Write};
    let lab = Lasting::up(Lab::new());
    let mut sockets = std::fs::read_dir(lab.path("~/.local/state/hotcell/run")).unwrap();
    let (socket, aside) = (sockets.next().unwrap().unwrap().path(), lab.path("~/aside"));
    std::fs::rename(&socket, &aside).unwrap();
    let older = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let reloading = lab.start(&["reload"]);
    let (mut stream, _) = older.accept().unwrap();
    std::fs::rename(&aside, &socket).unwrap();
    assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
    let body = br#"{"refused":"its brain is hotcell 0.1.0, and does not know this request: x"}"#;
    stream.write_all(&[&(body.len() as u32).to_le_bytes()[..], &[0], body].concat()).unwrap();
    reloading.finish().refused("older hotcell").refused("hotcell down --cell project");
    lab.hotcell(&["reload"]).ok();
}
