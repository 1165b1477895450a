//! A link that breaks.

use std::collections::HashSet;

use hotcell_tests::Dice;
use rustix::process::Signal;

use super::*;

#[test]
fn cutting_the_link_at_100_points_of_a_harvest_tears_no_file() {
    /// Each is one line, its version, over and over. The last two are state.
    const FILES: [(&str, usize); 6] = [
        ("a", 600_000),
        ("b", 400),
        ("c", 1_200_000),
        ("d", 40_000),
        ("~/.agent/e", 700_000),
        ("~/.agent/f", 500_000),
    ];
    let lab = linked_by("exec 3<&0; exec stdbuf -o0 head -c \"$(cat ~/budget)\" < <(far <&3)");
    lab.policy("paths.persist = ['~/.agent']");
    let write = |version: usize, budget: usize| {
        lab.write("~/budget", budget.to_string());
        let one = |(name, size)| format!("yes {version:03} | head -c {size} >{name};");
        lab.cell(&format!("mkdir -p ~/.agent; {}", FILES.map(one).concat()))
    };
    write(0, 1 << 30).ok();
    let home = PathBuf::from(lab.host("echo ~/.local/state/hotcell/workspaces/v1/*/home").ok());
    let versions = || {
        FILES.map(|(name, size)| {
            let content =
                lab.read(name.strip_prefix("~/").map_or(name.into(), |name| home.join(name)));
            assert!(content == content[..4].repeat(size / 4), "{name} is torn");
            content[..3].to_owned()
        })
    };

    // What one cut leaves, the next cell begins with. So all but the first bytes are a harvest's.
    let (first, all) = (20_000, FILES.iter().map(|(_, size)| size).sum::<usize>());
    let mut dice = Dice(0x5eed);
    let mut seen = HashSet::new();
    for version in 1..=100 {
        write(version, first + dice.below(all - first)).says("the other machine");
        let now = versions();
        assert_eq!(now[4], now[5], "state came back in part");
        seen.insert(now);
        assert_eq!(
            lab.host(&format!("ls -A; ls -A '{}'", home.display())).ok().matches("staged").count(),
            0
        );
    }
    assert!(seen.len() > 20 && seen.iter().any(|now| now[0] != now[3]), "{seen:?}");
    write(101, 1 << 30).ok();
    assert_eq!(versions(), ["101"; 6]);
    assert_eq!(lab.host("LC_ALL=C ls").ok(), "README\na\nb\nc\nd");
}

fn a_broken_link_loses_the_call(signal: Signal) {
    let Some(lab) = Lab::over_ssh() else { return };
    let mut mcp = Mcp::start(&lab);
    mcp.exec("true").stdout();
    let name = lab.far("sleeper").display().to_string();
    let command = format!("echo once >>log; exec -a {name} sleep 600");
    let call = mcp.begin("exec", json!({"command": command, "wait_ms": 150_000}));
    let is_running = || lab.host(&format!("pgrep -f '^{name}'")).status == 0;
    eventually("the command runs", is_running);
    lab.sshd.as_ref().unwrap().signal(signal);
    assert_eq!(mcp.answer(call)["state"], "lost");
    eventually("the far cell has ended", || !is_running());
    lab.sshd.as_ref().unwrap().signal(Signal::KILL);
    assert_eq!(mcp.exec("cat log").notes("was lost").stdout(), "once");
    assert_eq!(lab.read("log"), "once\n");
}

#[test]
fn a_cut_link_loses_the_call_and_the_next_cell_brings_its_work_back() {
    a_broken_link_loses_the_call(Signal::KILL);
}

#[test]
fn a_stalled_link_ends_the_cell_by_heartbeat() {
    a_broken_link_loses_the_call(Signal::STOP);
}
