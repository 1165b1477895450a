//! Floods and slow servers get a clear error, and other traffic carries on.

use hotcell_tests::{HttpMock, Lab, Mcp, TcpMock};

use super::python;

#[test]
fn connections_beyond_the_limits_are_reset_and_the_others_live() {
    let (lab, echo) = (Lab::new(), TcpMock::echo());
    let port = echo.port;
    lab.policy(&format!(
        "[network]\nallow = ['*.test:{port}']\n\
         pin = {{ 'a.test' = '127.0.0.1', 'b.test' = '127.0.0.1', 'c.test' = '127.0.0.1' }}\n"
    ));
    let program = format!(
        "def works(s):
    try:
        s.send(b'x')
        return s.recv(1) == b'x'
    except OSError: return False
def flood(name, count):
    live = []
    for _ in range(count):
        try: s = socket.create_connection((name, {port}))
        except OSError: continue
        if works(s): live.append(s)
    return live
a, b, c = flood('a.test', 300), flood('b.test', 256), flood('c.test', 9)
print(len(a), len(b), len(c), all(map(works, a + b)))
for s in a:
    s.shutdown(socket.SHUT_WR)
    s.recv(1)
print(len(flood('c.test', 9)))"
    );
    let flooded = lab.cell(&python(&program));
    assert_eq!(flooded.ok(), "256 256 0 True\n9");
    flooded.says(&format!("a.test:{port} failed: a cell may have 256")).says("512 in all");
}

#[test]
fn a_flood_of_lookups_leaves_a_few_notes_and_a_working_resolver() {
    let (lab, web) = (Lab::new(), HttpMock::start("hello"));
    lab.policy(&format!(
        "network.allow = ['*.wild.test:{}']\nnetwork.pin.'www.wild.test' = '127.0.0.1'\n",
        web.port
    ));
    let program = "
import contextlib
first = socket.gethostbyname('www.wild.test')
for n in range(600):
    socket.gethostbyname(f'n{n}.wild.test')
    with contextlib.suppress(OSError): socket.gethostbyname(f'n{n}.test')
print(sum(row.split()[3] == '0A' for row in open('/proc/net/tcp')))";
    let mut mcp = Mcp::start(&lab);
    let flooded =
        mcp.call("exec", serde_json::json!({"command": python(program), "wait_ms": 170_000}));
    assert_eq!(
        flooded.stdout(),
        "258",
        "one for each name that is kept, the resolver and the lender"
    );
    assert_eq!(flooded.notes("at most 16 notes")["notes"].as_array().unwrap().len(), 17);
    assert_eq!(mcp.exec(&format!("curl -sS {}", web.url("www.wild.test"))).stdout(), "hello");
}

#[test]
fn the_record_has_connections_and_refusals_and_thins_a_flood() {
    let (lab, web) = (Lab::new(), HttpMock::start(""));
    lab.policy(&web.allowed_as("api.test"));
    lab.cell(&format!("curl -s no.test; curl -sS '{}[1-40]'", web.url("api.test"))).ok();
    let record = lab.hotcell(&["logs", "--json"]).json();
    let counts = |kind: &str, destination: &str| -> Vec<_> {
        let events = record["events"].as_array().unwrap().iter();
        events
            .filter(|it| it["kind"] == kind && it["fields"]["destination"] == destination)
            .filter_map(|it| it["fields"]["count"].as_u64())
            .collect()
    };
    let allowed = format!("api.test:{}", web.port);
    assert_eq!(counts("connection", &allowed), [1, 2, 3, 4, 5, 6, 7, 8, 16, 32]);
    assert_eq!(counts("refusal", "no.test").first(), Some(&1));
}
