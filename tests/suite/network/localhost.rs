//! Names beneath `localhost`.

use hotcell_tests::{HttpMock, Lab, Mcp};
use serde_json::json;

use super::{has_ipv6, on_both, python};

/// Node's `resolve` is c-ares, which asks the name server and reads no `/etc/hosts`.
const C_ARES: &str = r#"node -e '
const dns = require("dns").promises;
Promise.all([dns.resolve4("A.b.LocalHost"), dns.resolve6("a.b.localhost")]).then(all => console.log(all.join()))'"#;

fn they_are_the_cells_loopback(lab: Lab) {
    if !lab.needs(&["node", "python3"]) {
        return;
    }
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec(C_ARES).stdout().trim(), "127.0.0.1,::1");
    let mut families = vec![("AF_INET", "127.0.0.1")];
    families.extend(has_ipv6(&mut mcp).then_some(("AF_INET6", "::1")));
    for (family, address) in families {
        let reached = mcp.exec(&python(&format!(
            "server = socket.create_server(('{address}', 0), family=socket.{family})
print(socket.create_connection(('app.localhost', server.getsockname()[1])).getpeername()[0])"
        )));
        assert_eq!((reached.stdout().trim(), &reached["notes"]), (address, &json!(null)));
    }
    mcp.exec("getent hosts notlocalhost.test").notes("was refused");
}

#[test]
fn are_the_cells_loopback() {
    on_both(they_are_the_cells_loopback);
}

#[test]
fn are_the_loopback_of_a_remote_cell() {
    Lab::over_ssh().into_iter().for_each(they_are_the_cells_loopback);
}

#[test]
fn lead_to_the_host_only_as_the_policy_says() {
    let (lab, web) = (Lab::new(), HttpMock::start("hello"));
    let url = web.url("app.localhost");
    let fetch =
        format!("python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").status)'");
    lab.cell(&fetch).denied(&format!("the host's server at localhost:{}", web.port));
    for policy in
        [format!("network.allow = ['localhost:{}']", web.port), web.allowed_as("app.localhost")]
    {
        lab.policy(&policy);
        assert_eq!(lab.cell(&fetch).ok(), "200");
    }
}
