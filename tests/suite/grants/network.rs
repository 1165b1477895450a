//! Destinations and ports. No grant of one relaunches a cell.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use hotcell_tests::{Lab, TcpMock};
use serde_json::json;

use super::{Shell, ask, fails, pending, request, started, state, waiting_for};

pub fn a_refused_destination_is_approved_and_revoked(lab: &Lab) {
    let server = TcpMock::echo();
    lab.policy("network.pin.'api.test' = '127.0.0.1'");
    let mut mcp = started(lab);
    let old = Shell::start(&mut mcp);
    let place = format!("api.test:{}", server.port);
    let talk = format!("exec 7<>/dev/tcp/api.test/{} && echo hi >&7 && head -n1 <&7", server.port);
    let id = ask(&mut mcp, json!({"network": place}));
    assert_ne!(mcp.exec(&talk)["exit_code"], 0);
    let approved = lab.hotcell(&["approve", &id, "--json"]).json();
    assert_eq!(approved["relaunched_for"], json!([]));
    assert_eq!(old.run(&mut mcp, &talk), "hi");

    let revoked = lab.hotcell(&["revoke", &place, "--json"]).json();
    assert_eq!((&revoked["connections_cut"], &revoked["gone"]), (&json!(1), &json!(true)));
    assert_eq!(old.run(&mut mcp, "cat <&7 2>&-; echo cut"), "cut");
    assert_ne!(mcp.exec(&talk)["exit_code"], 0);
    assert_eq!(server.connections(), 1);
}

#[test]
fn a_destination_is_granted_live_and_its_connections_are_cut_with_it() {
    a_refused_destination_is_approved_and_revoked(&Lab::new());
}

#[test]
fn a_refused_destination_is_one_request_however_often_it_is_tried() {
    let mut lab = Lab::new();
    lab.write("~/source", "#!/bin/sh\necho \"$@\" >>\"$HOME/told\"\n");
    lab.host("install -D ~/source ~/bin/notify-send").ok();
    lab.set_env("PATH", format!("{}/bin:/usr/bin:/bin", lab.home.display()));
    let mut mcp = started(&lab);
    let tried = mcp.exec("for n in 1 2 3 4 5; do : <>/dev/tcp/api.test/443; done");
    let listed = pending(&lab);
    let id = listed[0]["id"].as_str().unwrap();
    assert_eq!((listed.len(), &listed[0]["explicit"]), (1, &json!(false)), "{listed:?}");
    tried.notes(&format!("hotcell approve {id}"));

    // They cannot crowd the agent's own requests out, and raise no notification.
    for batch in 0..4 {
        mcp.exec(&format!("for n in $(seq 10); do : <>/dev/tcp/h{batch}$n.test/443; done"));
    }
    assert_eq!(pending(&lab).len(), 32);
    let own = ask(&mut mcp, json!({"publish": 8080}));
    let told = || std::fs::read_to_string(lab.path("~/told")).unwrap_or_default();
    hotcell_tests::eventually("the desktop is told", || told().contains(&own));
    assert!(!told().contains(".test"), "{}", told());

    assert_eq!(ask(&mut mcp, json!({"network": listed[0]["network"], "reason": "why"})), id);
    lab.hotcell(&["deny", id]).ok();
    fails(&mut mcp, ": <>/dev/tcp/api.test/443", "api.test");
    assert_eq!(state(&mut mcp, id), "denied");
    assert!(pending(&lab).iter().all(|it| it["network"] != listed[0]["network"]));
}

#[test]
fn a_long_command_makes_requests_beyond_the_notes_that_its_result_has_room_for() {
    let lab = Lab::new();
    let mut mcp = started(&lab);
    // Files set the pace, since any result would take the notes.
    mcp.background(
        "after() { until [ -e $1 ]; do sleep .05; done; }
         after go; for n in $(seq 20); do getent hosts h$n.test; done
         after go-on; getent hosts last.test; after never",
    );
    lab.write("go", "");
    hotcell_tests::eventually("each is a request", || pending(&lab).len() == 20);
    lab.write("go-on", "");
    hotcell_tests::eventually("so is a later one", || pending(&lab).len() == 21);
}

#[test]
fn a_published_port_has_a_url_even_if_the_host_uses_that_port() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    lab.write("page", "served");
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = busy.local_addr().unwrap().port();
    let mut mcp = started(&lab);
    let server = mcp.background(&format!("python3 -m http.server -b 127.0.0.1 {port}"));
    mcp.job("wait", &server, json!({"port": port})).ok();
    let id = ask(&mut mcp, json!({"publish": port}));
    lab.hotcell(&["approve", &id]).ok();
    let approved = mcp.call("sandbox_request", waiting_for(&id));
    let theirs: u16 =
        approved.string("url").trim_end_matches('/').rsplit(':').next().unwrap().parse().unwrap();
    assert_ne!(theirs, port);
    assert_eq!(request(&mut mcp, json!({"publish": port}))["url"], approved["url"]);
    let mut stream = TcpStream::connect(("127.0.0.1", theirs)).unwrap();
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("served"), "{reply}");
    lab.hotcell(&["revoke", &port.to_string()]).ok();
    assert_eq!(mcp.call("sandbox_request", json!({"action": "status"}))["published"], json!([]));
    assert_eq!(mcp.job("read", &server, json!({}))["state"], "running");
}
