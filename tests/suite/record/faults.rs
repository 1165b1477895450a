//! Kills, damage, locks and full disks.

use std::fs;
use std::io::{BufRead, BufReader};

use hotcell_tests::{Lab, Mcp, eventually, hotcell_binary};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_found, assert_sound, database, events, folder, latest, of_kind, runs};

#[test]
fn a_killed_brains_run_shows_as_killed_and_keeps_its_events() {
    let lab = Lab::new();
    let brain = lab.start(&["run", "--", "sleep", "600"]);
    eventually("it runs", || runs(&lab).first().is_some_and(|run| run["command"] == "sleep 600"));
    assert_eq!(runs(&lab)[0]["state"], "running");
    let mut follower = lab.start(&["logs", "--follow"]);
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("sleep 600")));
    brain.signal(Signal::KILL);
    assert!(lines.last().unwrap().contains("killed"));
    follower.finish().ok();
    assert_eq!(runs(&lab)[0]["state"], "killed");
    assert_eq!(of_kind(&lab, "command").len(), 1);
    assert_sound(&lab);
}

/// Half of the kills hit a brain that is writing, and half a reader that is folding.
#[test]
fn two_hundred_kills_leave_a_record_that_verifies_and_has_lost_nothing() {
    let lab = Lab::new();
    // No cell can start under it, so each call is answered and recorded at once.
    lab.policy("unknown = 1\n");
    let mut seed = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % bound
    };
    let spool = folder(&lab).join("spool");
    lab.hotcell(&["call", "todo"]).refused("unknown");
    let began = std::time::Instant::now();
    lab.hotcell(&["runs"]).ok();
    // The delays choose where a kill lands. No result depends on them.
    let span = began.elapsed().as_micros().min(100_000) as u64;
    let mut written = Vec::new();
    for _ in 0..100 {
        let mut server = Mcp::start(&lab);
        let calls: Vec<_> =
            (0..20).map(|_| server.begin("read_file", json!({"path": "x".repeat(5000)}))).collect();
        server.answer(calls[below(20) as usize]);
        std::thread::sleep(std::time::Duration::from_micros(below(3000)));
        drop(server);
        for entry in fs::read_dir(&spool).unwrap().flatten() {
            let lines = fs::read(entry.path()).unwrap().iter().filter(|&&it| it == b'\n').count();
            written.push((entry.file_name().into_string().unwrap(), lines.saturating_sub(1)));
        }
        let reader = lab.start(&["runs"]);
        std::thread::sleep(std::time::Duration::from_micros(below(span)));
        drop(reader);
    }
    assert_sound(&lab);
    let runs = runs(&lab);
    written.retain(|&(_, events)| events > 0);
    assert!(written.len() > 10, "{written:?}");
    for (id, events) in written {
        let run = runs.iter().find(|run| run["id"] == id).expect(&id);
        assert!(run["state"] == "killed" && run["events"].as_u64() > Some(events as u64), "{run}");
    }
}

#[test]
fn many_brains_and_readers_work_at_once() {
    let lab = Lab::new();
    let start = |number: usize| match number % 3 {
        0 => lab.start(&["runs"]),
        _ => lab.start(&["run", "--", "true", &number.to_string()]),
    };
    for process in (0..18).map(start).collect::<Vec<_>>() {
        process.finish().ok();
    }
    let runs = runs(&lab);
    assert!(runs.len() == 12 && runs.iter().all(|run| run["events"] == 5), "{runs:?}");
    assert_sound(&lab);
}

#[test]
fn a_flipped_byte_in_any_event_is_found() {
    let lab = Lab::new();
    lab.cell("touch a").ok();
    let db = database(&lab);
    for (seq, column) in
        (1..=events(&lab).len() as u32).flat_map(|seq| [(seq, "body"), (seq, "hash")])
    {
        let select = format!("SELECT CAST({column} AS BLOB) FROM events WHERE seq = ?");
        let update = format!("UPDATE events SET {column} = CAST(? AS TEXT) WHERE seq = ?");
        let whole: Vec<u8> = db.query_row(&select, [seq], |row| row.get(0)).unwrap();
        for (at, bit) in [(seq as usize * 7 % whole.len(), 0x80), (whole.len() - 2, 1)] {
            let mut flipped = whole.clone();
            flipped[at] ^= bit;
            db.execute(&update, (flipped, seq)).unwrap();
            assert_found(&lab, &[], &format!("event {seq} "));
        }
        lab.hotcell(&["logs"]).says("damaged");
        assert_found(&lab, &["--repair"], "0 repaired");
        db.execute(&update, (whole, seq)).unwrap();
    }
    assert_sound(&lab);
}

#[test]
fn a_changed_row_is_found_and_mended_from_the_events() {
    let lab = Lab::new();
    lab.cell("true").ok();
    let (db, before) = (database(&lab), runs(&lab));
    let mut columns =
        db.prepare("SELECT name FROM pragma_table_info('runs') WHERE name != 'id'").unwrap();
    let columns: Vec<String> = columns.query_map([], |row| row.get(0)).unwrap().flatten().collect();
    assert!(columns.len() > 10);
    let changes =
        columns.iter().map(|name| format!("UPDATE runs SET {name} = coalesce({name}, 0) + 1"));
    for change in changes.chain(["DELETE FROM runs".to_owned()]) {
        db.execute(&change, []).unwrap();
        assert_found(&lab, &[], "error: run ");
        assert!(lab.hotcell(&["verify", "--repair"]).ok().contains("1 repaired"), "{change}");
        assert_eq!(runs(&lab), before, "{change}");
    }
}

#[test]
fn a_removed_event_is_found_even_if_the_row_is_made_to_match() {
    let lab = Lab::new();
    lab.cell("true").ok();
    let db = database(&lab);
    db.execute("DELETE FROM events WHERE seq = 5", []).unwrap();
    assert_found(&lab, &["--repair"], "it has 4 of its 5 events");
    let cover_up = "UPDATE runs SET events = 4, state = 'running', ended = NULL,
        head = (SELECT hash FROM events WHERE seq = 4),
        bytes = (SELECT sum(length(hash) + length(CAST(body AS BLOB))) FROM events)";
    db.execute(cover_up, []).unwrap();
    assert_found(&lab, &["--repair"], "its last events are missing");
    db.execute("DELETE FROM events WHERE seq = 2", []).unwrap();
    assert_found(&lab, &[], "event 2 is missing");
}

#[test]
fn a_live_runs_damaged_event_is_mended_from_its_spool() {
    let lab = Lab::new();
    let mut server = Mcp::start(&lab);
    server.exec("true").ok();
    eventually("it is recorded", || !runs(&lab).is_empty() && !of_kind(&lab, "call").is_empty());
    database(&lab).execute("UPDATE events SET body = '{}' WHERE seq = 2", []).unwrap();
    server.finish().ok();
    assert_found(&lab, &[], "event 2 does not match its hash");
    lab.hotcell(&["verify", "--repair"]).ok();
    assert_sound(&lab);
}

#[test]
fn a_locked_database_fails_no_command_and_hides_no_run() {
    let lab = Lab::new();
    lab.cell("true").ok();
    let db = database(&lab);
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(lab.cell("echo worked").ok(), "worked");
    let listing = lab.hotcell(&["runs"]);
    assert!(listing.ok().contains("echo worked"));
    assert_eq!(listing.stderr.matches("database is locked").count(), 1);
    db.execute_batch("ROLLBACK").unwrap();
    assert_sound(&lab);
    assert_eq!(fs::read_dir(folder(&lab).join("spool")).unwrap().count(), 0);
}

#[test]
fn a_corrupt_database_is_set_aside_and_its_whole_runs_are_saved() {
    // The first page is the header and the schema, and the third the rows of the runs.
    for (page, saved) in [(0, 0), (2, 1)] {
        let lab = Lab::new();
        lab.cell("true before").ok();
        drop(database(&lab));
        let path = folder(&lab).join("runs.db");
        let mut bytes = fs::read(&path).unwrap();
        bytes[page * 4096..][..4096].fill(0xa5);
        fs::write(&path, &bytes).unwrap();

        assert_eq!(lab.cell("echo after").ok(), "after");
        assert_found(&lab, &[], "it is corrupt");
        let listing = lab.hotcell(&["runs"]);
        assert_eq!(listing.says("set aside").ok().lines().count(), 2 + saved, "{listing:?}");
        assert_eq!(lab.hotcell(&["runs"]).stderr, "");
        let findings = &lab.hotcell(&["verify", "--json"]).json()["findings"];
        assert_eq!((&findings[0]["severity"], &findings[1]), (&json!("warning"), &Value::Null));
        assert!(fs::read(findings[0]["subject"].as_str().unwrap()).unwrap() == bytes);
    }
}

#[test]
fn a_newer_schema_or_spool_is_refused_untouched_and_commands_still_run() {
    let lab = Lab::new();
    lab.cell("true").ok();
    let id = latest(&lab);
    let spool = lab.write(folder(&lab).join("spool/0123456789ab"), "hotcell-run 2 done\nnew\n");
    lab.hotcell(&["runs"]).says("has version 2").ok();
    lab.hotcell(&["gc"]).ok();
    assert_eq!(lab.read(&spool), "hotcell-run 2 done\nnew\n");

    database(&lab).pragma_update(None, "user_version", 2).unwrap();
    let stored = || lab.host(&format!("sha256sum {}/runs.db*", folder(&lab).display())).ok();
    let before = stored();
    for command in [&["runs"][..], &["logs", &id], &["artifacts"], &["verify", "--repair"], &["gc"]]
    {
        lab.hotcell(command).refused("schema version 2");
    }
    assert_eq!(lab.cell("echo worked").ok(), "worked");
    assert_eq!(stored(), before);
}

#[test]
fn a_full_disk_fails_no_command_is_told_once_and_loses_no_event_once_it_has_room() {
    let lab = Lab::new();
    lab.cell("true").ok();
    runs(&lab);
    let (hotcell, record) = (hotcell_binary(), folder(&lab));
    let (hotcell, record) = (hotcell.display(), record.display());
    // A small disk of its own for the spools, in a mount namespace of its own.
    let script = format!(
        "mount -t tmpfs -o size=64k,mode=700 small {record}/spool
         cat /dev/zero >{record}/spool/ballast 2>/dev/null
         {hotcell} run -- echo worked || exit
         mkfifo go; {hotcell} run -- sh -c 'echo waits; read x' <go | {{
             exec 3>go; read line; rm {record}/spool/ballast; echo >&3; }}
         {hotcell} logs && {hotcell} verify"
    );
    lab.write("~/script", script);
    let outcome = lab.host("unshare --user --map-current-user --keep-caps --mount bash ~/script");
    let shown = outcome.ok();
    assert!(shown.starts_with("worked") && shown.contains("echo waits") && shown.contains(" end "));
    let told = outcome.stderr.matches("No space left on device").count();
    assert!((1..=2).contains(&told), "{outcome:?}");
}

#[test]
fn a_disk_that_never_answers_holds_up_no_call() {
    let lab = Lab::new();
    lab.cell("true").ok();
    // The thread that writes the record opens this when `gc` is due, and so waits for ever.
    let stamp = folder(&lab).join("last-gc");
    lab.host(&format!("f={}; rm $f; mkfifo $f; touch -d '2 days ago' $f", stamp.display())).ok();
    let mut server = Mcp::start(&lab);
    for _ in 0..50 {
        assert_eq!(server.exec(&format!("echo ok #{}", "x".repeat(100_000))).stdout(), "ok");
    }
    server.finish().says("The disk does not answer").ok();
    assert_eq!(runs(&lab)[0]["state"], "killed");
}
