//! The relay and its allow-list.

mod learning;
mod limits;
mod localhost;
mod proxy;
mod publish;
mod real_tools;
mod refusals;
mod streams;

use hotcell_tests::{IMAGE, Lab, Mcp};

/// What the machine's programs need beside `/usr`, with its place in a container.
const MACHINE: [(&str, &str); 5] = [
    ("/usr", "/usr"),
    ("/usr/lib", "/lib"),
    ("/usr/lib64", "/lib64"),
    ("/etc/alternatives", "/etc/alternatives"),
    ("/etc/java-17-openjdk", "/etc/java-17-openjdk"),
];

/// Runs `case` on native and on Docker, where the container has the machine's programs.
fn on_both(case: impl Fn(Lab)) {
    on_both_with(|| Some(Lab::with_repository()), |lab, _| case(lab));
}

/// `case` is told whether its cells are containers.
fn on_both_with(make: impl Fn() -> Option<Lab>, case: impl Fn(Lab, bool)) {
    let Some(mut lab) = make() else { return };
    println!("on native");
    lab.start_policies_with("");
    case(lab, false);

    let Some(mut lab) = make() else { return };
    if lab.has_engine("docker") {
        println!("on Docker");
        let present = MACHINE.iter().filter(|(host, _)| std::path::Path::new(host).exists());
        let mounts: String = present
            .map(|(host, guest)| format!("{{host = '{host}', guest = '{guest}'}},"))
            .collect();
        lab.start_policies_with(&format!(
            "backend = 'docker'\ncontainer.image = '{IMAGE}'\nmount = [{mounts}]\n"
        ));
        case(lab, true);
    }
}

/// Older Docker turns it off in a container without a network.
fn has_ipv6(cell: &mut Mcp) -> bool {
    cell.exec("grep -q lo /proc/net/if_inet6")["exit_code"] == 0
}

/// A bash line that runs `program` in Python, with `socket` imported.
fn python(program: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\nimport socket\n{program}\nEND")
}
