//! `gc`.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use hotcell_tests::{Lab, Mcp, eventually};

use super::{assert_sound, folder, latest, runs};

#[test]
fn gc_keeps_an_age_and_a_size_and_every_live_run() {
    let lab = Lab::new();
    let mut server = Mcp::start(&lab);
    server.exec("true").ok();
    (0..3).for_each(|_| drop(lab.cell("true").ok()));
    let gc = |options: &[&str]| lab.hotcell(&[&["gc", "--json"], options].concat()).json();
    let (all, newest) = (gc(&[]), latest(&lab));
    assert_eq!([&all["runs"]["removed"], &all["runs"]["kept"]], [0, 4]);

    let less = (all["runs"]["kept_bytes"].as_u64().unwrap() - 1).to_string();
    assert_eq!(gc(&["--max-size", &less])["runs"]["removed"], 1);
    assert_eq!(latest(&lab), newest);
    assert_eq!(gc(&["--max-age", "1ms"])["runs"]["removed"], 2);
    assert_eq!(runs(&lab)[0]["state"], "running");
    lab.hotcell(&["gc", "--max-age", "soon"]).refused("is not a duration");
    server.finish().ok();
    assert_sound(&lab);
}

#[test]
fn gc_runs_by_itself_once_a_day_and_the_next_run_tells_what_went_wrong() {
    let lab = Lab::new();
    lab.cell("true").ok();
    lab.cell("true").ok();
    let (stamp, database) = (folder(&lab).join("last-gc"), folder(&lab).join("runs.db"));
    assert!(!database.exists());
    fs::write(&database, "no database, but long enough to be taken for one".repeat(9)).unwrap();
    let yesterday = SystemTime::now() - Duration::from_secs(25 * 3600);
    File::open(&stamp).unwrap().set_modified(yesterday).unwrap();
    lab.cell("true").ok();
    eventually("gc has run", || lab.read(&stamp).contains("set aside"));
    assert!(fs::read_dir(folder(&lab).join("spool")).unwrap().count() <= 1);
    lab.cell("true").says("set aside").ok();
    assert!(!lab.cell("true").stderr.contains("set aside"));
}
