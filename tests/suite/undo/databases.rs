//! A SQLite database with a write-ahead log is undone as one thing.

use hotcell_tests::{Lab, Mcp};
use serde_json::{Value, json};

use super::{paths, undo, why};

/// Runs each line that it gets. When it is ended, SQLite moves the log into the database.
const SERVER: &str = r#"
import signal, sqlite3, sys
db = sqlite3.connect("app.db", isolation_level=None)
db.execute("select * from rows").fetchall()
signal.signal(signal.SIGTERM, lambda *_: (db.close(), sys.exit()))
print("up", flush=True)
for line in sys.stdin:
    db.execute(line)
    print("done", flush=True)
"#;

const ONE_ROW: &str = "pragma journal_mode=wal;create table rows(n);insert into rows values (1)";

/// A shell line that runs `statements`, and prints the rows of the last.
fn sql(statements: &str) -> String {
    format!(
        "python3 -c \"import sqlite3; db = sqlite3.connect('app.db', isolation_level=None); \
         print(*[[row[0] for row in db.execute(it)] for it in '{statements}'.split(';')][-1]); \
         db.close()\""
    )
}

/// As [`sql`], but it leaves its log behind.
fn killed_after(statements: &str) -> String {
    sql(statements).replace("db.close()", "__import__('os')._exit(0)")
}

fn rows(lab: &Lab) -> String {
    assert_eq!(lab.host(&sql("pragma integrity_check")).ok(), "ok");
    lab.host(&sql("select * from rows")).ok()
}

fn with_server() -> (Lab, Mcp, Value) {
    let lab = Lab::with_repository();
    lab.write(".gitignore", "*.db*\n");
    lab.write("server.py", SERVER);
    lab.host(&sql("pragma journal_mode=wal;create table rows(n);insert into rows values (1), (2)"))
        .ok();
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background_until("exec python3 server.py", "up");
    (lab, mcp, job)
}

#[test]
fn a_commit_is_undone_after_the_server_has_moved_it_out_of_the_log() {
    let (lab, mut mcp, _) = with_server();
    mcp.exec(&sql("delete from rows")).stdout();
    lab.hotcell(&["undo", "--yes"]).denied("--end-jobs");
    lab.hotcell(&["undo", "--yes", "--end-jobs", "--path", "app.db"]).ok();
    assert_eq!(rows(&lab), "1 2");
}

#[test]
fn later_rows_are_a_conflict_and_force_returns_the_whole_database() {
    let (lab, mut mcp, job) = with_server();
    mcp.exec(&sql("delete from rows")).stdout();
    lab.host(&sql("insert into rows values (3)")).ok();
    mcp.job("kill", &job, json!({})).ok();
    lab.hotcell(&["undo", "--yes"]).denied("conflict").says("app.db\n");
    assert_eq!(rows(&lab), "3");
    lab.hotcell(&["undo", "--yes", "--force"]).ok();
    assert_eq!(rows(&lab), "1 2");
}

#[test]
fn a_query_beside_the_server_is_no_change() {
    let (lab, mut mcp, _) = with_server();
    lab.host(&sql("insert into rows values (3)")).ok();
    mcp.exec("touch mistake").stdout();
    assert_eq!(mcp.exec(&sql("select * from rows")).stdout().trim(), "1 2 3");
    assert_eq!(paths(&undo(&lab)["changed"]), ["mistake"]);
}

#[test]
fn a_database_does_not_come_back_beneath_a_later_log() {
    let lab = Lab::new();
    lab.host(&sql(ONE_ROW)).ok();
    lab.cell(&sql("insert into rows values (2)")).ok();
    lab.host(&killed_after("insert into rows values (3)")).ok();
    lab.hotcell(&["undo", "--yes"]).denied("conflict").says("app.db");
    lab.hotcell(&["undo", "--yes", "--force"]).ok();
    assert_eq!(rows(&lab), "1");
}

#[test]
fn a_reader_that_leaves_a_log_or_moves_one_has_not_changed_the_database() {
    let lab = Lab::new();
    lab.host(&killed_after(ONE_ROW)).ok();
    for (number, query) in [(2, sql("select * from rows")), (3, killed_after("select * from rows"))]
    {
        lab.cell(&format!("touch mistake; {query}")).ok();
        lab.host(&sql(&format!("insert into rows values ({number})"))).ok();
        assert_eq!(paths(&undo(&lab)["changed"]), ["mistake"]);
    }
    assert_eq!(rows(&lab), "1 2 3");
}

#[test]
fn naming_the_log_undoes_the_whole_database() {
    let lab = Lab::new();
    lab.host(&killed_after(ONE_ROW)).ok();
    lab.cell(&killed_after("insert into rows values (hex(randomblob(30000)))")).ok();
    lab.host(&sql("select count(*) from rows")).ok();
    lab.hotcell(&["undo", "--yes", "--path", "app.db-wal"]).ok();
    assert_eq!(rows(&lab), "1");
}

#[test]
fn a_restore_leaves_a_database_alone_unless_its_checkpoints_have_all_of_it() {
    for (ignored, left_alone) in
        [("*.db", Some("app.db-wal")), ("*.db-*", Some("app.db")), ("", None)]
    {
        let lab = Lab::new();
        lab.write(".gitignore", ignored);
        lab.host(&killed_after(ONE_ROW)).ok();
        lab.hotcell(&["checkpoint"]).ok();
        lab.host(&sql("create table more(n);insert into more values (randomblob(30000))")).ok();
        lab.host(&killed_after("insert into rows values (2)")).ok();
        let result = lab.hotcell(&["restore", "1", "--yes", "--json"]).json();
        assert!(left_alone.is_none_or(|path| why(&result, path) == Some("database")), "{result}");
        assert_eq!(rows(&lab), if left_alone.is_some() { "1 2" } else { "1" });
    }
}

#[test]
fn a_log_from_before_the_call_stays_with_the_database_that_comes_back() {
    let lab = Lab::new();
    lab.host(&killed_after(ONE_ROW)).ok();
    lab.cell("rm app.db").ok();
    undo(&lab);
    assert_eq!(rows(&lab), "1");
}
