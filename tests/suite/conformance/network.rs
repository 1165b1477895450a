use std::io::{Read, Write};
use std::net::TcpStream;

use hotcell_tests::{HttpMock, Lab, Mcp, TcpMock};
use serde_json::json;

pub fn only_what_is_allowed_is_reached(lab: Lab) {
    let (named, local, other) =
        (HttpMock::start("named\n"), HttpMock::start("local\n"), HttpMock::start("other\n"));
    lab.policy(&format!(
        "[network]\nallow = ['api.test:{}', 'localhost:{}']\n\
         pin = {{ 'api.test' = '127.0.0.1', 'other.test' = '127.0.0.1' }}\n",
        named.port, local.port
    ));
    let get = |host: &str, port: u16| {
        format!(
            "(exec 3<>/dev/tcp/{host}/{port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n1 <&3)\n"
        )
    };
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec(&get("api.test", named.port)).stdout(), "named");
    assert_eq!(mcp.exec(&get("127.0.0.1", local.port)).stdout(), "local");
    for (host, noted) in
        [("other.test", "other.test"), ("api.test", "api.test"), ("127.0.0.1", "localhost")]
    {
        let refused = mcp.exec(&get(host, other.port));
        assert_eq!(refused.notes(&format!("{noted}:{}", other.port))["exit_code"], 1);
    }
    assert_eq!(other.connections(), 0);
}

pub fn a_published_port_reaches_the_cell(lab: Lab) {
    // The host's port is ours, so the cell's is published on another.
    let taken = TcpMock::echo();
    let port = taken.port;
    lab.policy(&format!("network.publish = [{port}]\n"));
    lab.write("page", "served\n");
    let mut mcp = Mcp::start(&lab);
    let command = format!("busybox httpd -f -p {port}");
    let started = mcp.call("exec", json!({"command": command, "background": true}));
    let notes = started["notes"].to_string();
    let at = notes.split("http://").nth(1).and_then(|rest| rest.split(".\"").next());
    let at = at.unwrap_or_else(|| panic!("no URL in {started:?}"));
    assert_eq!(mcp.job("wait", &started["job"], json!({"port": port}))["state"], "running");
    let (mut visitor, mut page) = (TcpStream::connect(at).unwrap(), String::new());
    visitor.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    visitor.read_to_string(&mut page).unwrap();
    assert!(page.ends_with("\r\nserved\n"), "{page}");
    assert_eq!(taken.connections(), 0);
}
