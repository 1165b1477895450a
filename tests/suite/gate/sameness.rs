//! A call that the gate makes for a job gives what it gives outside.

use hotcell_tests::{Lab, Mcp, on_bound_workspaces, repeats};
use serde_json::json;

use super::GROUNDS;

/// A checkpoint lifts a mode too, when a call ends.
const NO_CHECKPOINTS: &str = "checkpoint.auto = false";
const TOKEN: &str = concat!("token = ghp", "_R4nd0mT0k3nV4lu3aB9xQ7mZ2kL5pW8cY1dE");

on_bound_workspaces!(
    calls_on_files_give_what_they_give_outside,
    a_file_that_work_made_unreadable_keeps_its_mode,
    a_file_that_is_locked_later_is_refused_as_outside,
    the_persons_unreadable_secret_is_still_masked,
    a_shell_finds_its_own_descriptors_and_terminal,
    a_fifo_waits_for_its_other_end,
    the_gate_keeps_nothing_of_an_open,
);

fn calls_on_files_give_what_they_give_outside(lab: Lab) {
    lab.install_probe("calls");
    let outside = lab.host("./calls outside").ok();
    assert!(outside.ends_with("done") && outside.contains("EACCES"), "{outside}");
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        let answer = ground.run_apart(&mut mcp, "../calls inside");
        let pairs = outside.lines().zip(answer.stdout().lines());
        let differences: Vec<_> = pairs.filter(|(outside, inside)| outside != inside).collect();
        assert!(differences.is_empty(), "outside and inside: {differences:#?}");
        assert_eq!(answer.stdout(), outside);
    }
    lab.assert_waiting(&[]);
}

/// Root's brain reads any file, so only an ordinary user's has a mode to lift.
fn a_file_that_work_made_unreadable_keeps_its_mode(lab: Lab) {
    lab.policy(NO_CHECKPOINTS);
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("read");
    let make = format!("umask 777; echo x >plain; : >empty; echo '{TOKEN}' >credentials");
    mcp.exec(&make).stdout();
    // Each lease has a gate of its own, which asks the guard about these files.
    mcp.exec("cat plain empty credentials; true").stdout();
    // Any chmod, however brief, leaves a file changed later than it was written.
    let times = lab.host("stat -c '%n %.9Y %.9Z' plain empty credentials").ok();
    let is_untouched = |line: &str| line.split(' ').nth(1) == line.split(' ').nth(2);
    assert!(times.lines().all(is_untouched), "{times}");

    // The secret is work's own, for later cells too.
    mcp.job("kill", &job, json!({})).ok();
    mcp.finish().ok();
    assert_eq!(lab.cell("chmod 600 credentials; cat credentials").ok(), TOKEN);
}

fn a_file_that_is_locked_later_is_refused_as_outside(lab: Lab) {
    lab.policy(NO_CHECKPOINTS);
    lab.write("notes.txt", "plain");
    // The guard must search it once. After that its mode stays as it is.
    let line = "chmod 0 notes.txt; cat notes.txt || echo refused; then=$(stat -c %z notes.txt)
        cat notes.txt || echo refused; [[ $(stat -c %z notes.txt) == $then ]] && echo untouched
        chmod 600 notes.txt; cat notes.txt";
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        assert_eq!(ground.run(&mut mcp, line).stdout(), "refused\nrefused\nuntouched\nplain");
    }
}

fn the_persons_unreadable_secret_is_still_masked(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    mcp.background("read");
    lab.host(&format!("umask 777; echo '{TOKEN}' | tee credentials >notes.txt; echo x >plain"))
        .ok();
    let answer = mcp.exec("for f in credentials notes.txt plain; do chmod 600 $f; cat $f; done");
    let seen = answer.stdout();
    assert!(seen.ends_with('x') && !seen.contains(&TOKEN[8..]), "{seen}");
}

fn a_shell_finds_its_own_descriptors_and_terminal(lab: Lab) {
    let script = r#"
        echo out >/dev/stdout; { echo error >/dev/stderr; } 2>&1 | cat
        echo in | cat /dev/stdin; cat <(echo substituted); echo tee | tee /dev/fd/3 3>&1 | cat
        { echo first; echo second >>/dev/stdout; } >file; cat file
        (umask 027; : >masked; stat -c %a masked); (set -C; echo again >file) 2>/dev/null || echo kept
        mkdir sub; (cd sub; echo here >/proc/self/cwd/file); cat sub/file
        read pid _ </proc/self/stat; [ $pid = $BASHPID ] && echo myself
        echo in /tmp >/tmp/$$.probe && mv /tmp/$$.probe moved && cat moved"#;
    let outside = lab.host(&format!("mkdir outside; cd outside; {script}")).ok();
    assert_eq!(outside.lines().count(), 13, "{outside}");
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        assert_eq!(ground.run_apart(&mut mcp, script).stdout(), outside);
        let without = ground.run(&mut mcp, "echo nobody >/dev/tty");
        assert!(without.string("stderr").contains("No such device or address"), "{without:#?}");
    }

    let asking = "echo Name? >/dev/tty; read name </dev/tty; echo Hello $name >$(tty); echo Bye >/dev/stderr";
    let started = mcp.call("exec", json!({"command": asking, "tty": true, "background": true}));
    let job = &started.ok()["job"];
    assert_eq!(mcp.job("wait", job, json!({"pattern": "Name"}))["matched"], true);
    let answered = mcp.job("write", job, json!({"input": "Ada\n", "wait_ms": 90_000}));
    assert!(answered.stdout().replace('\r', "").ends_with("Hello Ada\nBye"), "{answered:#?}");
}

fn the_gate_keeps_nothing_of_an_open(lab: Lab) {
    lab.install_probe("strain");
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        let runs = format!("../strain runs {}", repeats(200));
        assert_eq!(ground.run_apart(&mut mcp, &runs).stdout(), "ran");
        assert_eq!(ground.run_apart(&mut mcp, "../strain full").stdout(), "nothing made");
        let parent = ground.run(&mut mcp, "read pid _ </proc/$PPID/stat; echo $((pid - PPID))");
        assert_eq!(parent.stdout(), "0");
    }
}

fn a_fifo_waits_for_its_other_end(lab: Lab) {
    let mut mcp = Mcp::start(&lab);
    for ground in GROUNDS {
        let mut run = |line: &str| ground.run_apart(&mut mcp, line).stdout().to_owned();
        assert_eq!(run("mkfifo one; echo written >one & cat one; wait"), "written");
        assert_eq!(run("cat one & echo read >one; wait"), "read");
        // More opens wait than the gate could have threads to spare, and other calls go on.
        let many = "for n in $(seq 80); do mkfifo w$n r$n; echo $n >w$n & cat r$n >got$n & done
            echo free >file; for n in $(seq 80 -1 1); do cat w$n >r$n; done; wait
            cat file; cat got* | wc -l";
        assert_eq!(run(many), "free\n80");
    }
    // The two ends are in different jobs, and a job that waits for ever can be ended.
    mcp.exec("mkfifo between lonely").stdout();
    let writer = mcp.background("echo across >between");
    assert_eq!(mcp.exec("cat between").stdout(), "across");
    mcp.job("wait", &writer, json!({})).stdout();
    let lonely = mcp.background_until("echo waiting; echo never >lonely", "waiting");
    assert_eq!(mcp.job("kill", &lonely, json!({}))["gone"], true);
}
