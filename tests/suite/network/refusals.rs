//! What is not allowed fails at once, and the result says what to ask for.

use hotcell_tests::{HttpMock, Lab, Mcp, TcpMock, free_port};
use serde_json::json;

use super::{on_both, python};

#[test]
fn a_refused_name_has_one_note_with_its_port() {
    on_both(|lab| {
        lab.write("script", "curl -sS http://late.test:8444/\n");
        let mut mcp = Mcp::start(&lab);
        for (line, destination) in [
            ("for i in 1 2 3; do curl -s https://web.test/; done", "web.test"),
            ("curl -s http://odd.test:8443/", "odd.test:8443"),
            ("git ls-remote git@forge.test:a/b", "forge.test:22"),
            ("sh script", "late.test"),
        ] {
            let refused = mcp.exec(line);
            refused.notes(&format!("destination {destination} was refused"));
            assert_ne!(refused["exit_code"], 0);
            assert_eq!(refused["notes"].as_array().unwrap().len(), 1, "{refused:#?}");
        }
        assert_eq!(mcp.exec("getent hosts localhost $HOSTNAME")["notes"], json!(null));
    });
}

#[test]
fn a_denial_wins_over_an_allowance_and_names_its_rule() {
    let (lab, web) = (Lab::new(), HttpMock::start("hello"));
    let rules = |deny: &str| {
        lab.policy(&format!(
            "[network]\nallow = ['*.a.test:{}']\ndeny = ['{deny}']\n\
             pin = {{ 'www.a.test' = '127.0.0.1', 'admin.a.test' = '127.0.0.1' }}\n",
            web.port
        ));
    };
    let fetch = |name| lab.cell(&format!("curl -sS {}", web.url(name)));
    rules("admin.a.test");
    assert_eq!(fetch("www.a.test").ok(), "hello");
    fetch("admin.a.test").denied("denied by \"admin.a.test\" in `network.deny`");
    rules("127.0.0.1");
    fetch("www.a.test").denied("denied by \"127.0.0.1\"");
    assert_eq!(web.connections(), 1);
}

#[test]
fn a_cell_learns_of_only_a_few_ports_whether_the_host_serves_them() {
    let (lab, servers) = (Lab::new(), [(); 17].map(|()| TcpMock::echo()));
    let mut mcp = Mcp::start(&lab);
    let mut claim = |port: u16| mcp.exec(&format!("echo localhost:{port}: Connection refused"));
    assert_eq!(claim(free_port())["notes"], json!(null));
    for server in &servers[..15] {
        claim(server.port).notes(&format!("server at localhost:{}", server.port));
    }
    let beyond = claim(servers[16].port);
    assert_eq!(beyond.notes("localhost:PORT")["notes"], claim(free_port())["notes"]);
    assert!(servers.iter().all(|server| server.connections() == 0));
}

#[test]
fn an_allowed_name_opens_no_other_way_out() {
    on_both(|lab| {
        let (web, other) = (HttpMock::start("hello"), TcpMock::echo());
        lab.policy(&web.allowed_as("api.test"));
        let program = format!(
            "address = socket.gethostbyname('api.test')
for to in (address, {0}), (address, {1}), ('127.128.0.2', {0}), ('127.0.0.1', {0}):
    print(socket.socket().connect_ex(to), end=' ')
print(len(open('/proc/net/route').readlines()[1:]))",
            web.port, other.port
        );
        assert_eq!(lab.cell(&python(&program)).ok(), "0 111 111 111 0");
        assert_eq!(other.connections(), 0);
    });
}
