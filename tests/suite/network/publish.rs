//! Who may use a published port.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use hotcell_tests::{Lab, Mcp, eventually, free_port, needs_root};
use serde_json::json;

use super::{on_both, python};

/// Publishes a server that greets, and adds what it hears to the file `heard`.
fn serve(lab: &Lab) -> (Mcp, u16) {
    let port = free_port();
    lab.policy(&format!("network.publish = [{port}]\n"));
    let mut mcp = Mcp::start(lab);
    let job = mcp.background(&python(&format!(
        "server = socket.create_server(('127.0.0.1', {port}))
while True:
    with server.accept()[0] as visitor, open('heard', 'ab') as heard:
        heard.write(visitor.recv(100))
        heard.flush()
        visitor.send(b'served\\n')"
    )));
    assert_eq!(mcp.job("wait", &job, json!({"port": port}))["state"], "running");
    (mcp, port)
}

#[test]
fn the_owner_is_served_from_either_kind_of_socket() {
    on_both(|lab| {
        let (_mcp, port) = serve(&lab);
        for address in [Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()] {
            let mut visitor = TcpStream::connect(std::net::SocketAddr::new(address, port)).unwrap();
            let mut greeting = String::new();
            visitor.write_all(b"owner\n").unwrap();
            visitor.read_to_string(&mut greeting).unwrap();
            assert_eq!(greeting, "served\n");
        }
        assert_eq!(lab.read("heard"), "owner\nowner\n");
    });
}

#[test]
fn another_user_is_refused() {
    if !needs_root("only root can be another user") {
        return;
    }
    on_both(|lab| {
        let (mcp, port) = serve(&lab);
        let visit = |user: u32, host: &str, then: &str| {
            let line = format!("exec 3<>/dev/tcp/{host}/{port}; echo {user} >&3; {then}");
            lab.host(&format!("cd /; setpriv --reuid {user} bash -c '{line}'")).stdout
        };
        for host in ["127.0.0.1", "::ffff:127.0.0.1"] {
            assert_eq!(visit(54321, host, "cat <&3"), "");
            assert_eq!(visit(0, host, "cat <&3"), "served\n");
        }
        // Once its program has closed it, a socket soon seems to be root's.
        mcp.process.signal(rustix::process::Signal::STOP);
        visit(54321, "127.0.0.1", "");
        let towards_port = format!("0100007F:{port:04X} 05 ");
        eventually("the kernel forgets whose it was", || {
            std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&towards_port)
        });
        mcp.process.signal(rustix::process::Signal::CONT);
        assert_eq!(visit(0, "127.0.0.1", "cat <&3"), "served\n");
        assert_eq!(lab.read("heard"), "0\n0\n0\n");
        mcp.finish().ok();
        assert!(lab.hotcell(&["logs", "--json"]).ok().contains("another user, 54321"));
    });
}
