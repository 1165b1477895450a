//! The SQLite database of runs: its schema, its migrations and its statements.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hotcell_text::escaped_path;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, Transaction, TransactionBehavior, params};
use serde_json::{Map, Value};

use super::event::Link;
use super::run::Run;

/// Step n takes the schema from version n to n + 1. A released step never changes.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, workspace TEXT NOT NULL, workspace_base64 TEXT, kind TEXT NOT NULL,
        backend TEXT, policies TEXT NOT NULL, state TEXT NOT NULL, started INTEGER NOT NULL,
        ended INTEGER, command TEXT, resumes TEXT, resumable INTEGER NOT NULL,
        events INTEGER NOT NULL, bytes INTEGER NOT NULL, head TEXT NOT NULL
    );
    CREATE TABLE events (
        run TEXT NOT NULL, seq INTEGER NOT NULL, hash TEXT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (run, seq)
    );
"];

#[rustfmt::skip]
const COLUMNS: [&str; 15] = [
    "id", "workspace", "workspace_base64", "kind", "backend", "policies", "state", "started",
    "ended", "command", "resumes", "resumable", "events", "bytes", "head",
];

/// How long another process may hold the database before we do without it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Newer(PathBuf, u32);

impl std::error::Error for Newer {}

impl std::fmt::Display for Newer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} has schema version {}, which is newer than this hotcell's {}\nUpgrade hotcell.",
            escaped_path(&self.0),
            self.1,
            MIGRATIONS.len()
        )
    }
}

/// Whether the file itself is at fault. A plain SQL error is a sign of that, as our SQL is fixed.
pub fn is_corruption(error: &anyhow::Error) -> bool {
    let code = match error.downcast_ref() {
        Some(rusqlite::Error::SqliteFailure(failure, _)) => failure.code,
        Some(rusqlite::Error::SqlInputError { error, .. }) => error.code,
        _ => return false,
    };
    matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
}

/// The database's file and the two that SQLite keeps beside it.
pub fn files(path: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

pub fn open(path: &Path) -> Result<Connection> {
    open_with(path, MIGRATIONS, "NORMAL").or_else(|error| {
        let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error);
        match code.is_some_and(|it| it.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE) {
            // A full disk has no room for the index that connections share. One alone needs none.
            true => open_with(path, MIGRATIONS, "EXCLUSIVE"),
            false => Err(error),
        }
    })
}

pub fn is_full(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) == Some(ErrorCode::DiskFull)
}

fn open_with(path: &Path, migrations: &[&str], locking: &str) -> Result<Connection> {
    let refuse_newer = |version: u32| match version as usize > migrations.len() {
        true => Err(anyhow!(Newer(path.to_owned(), version))),
        false => Ok(version as usize),
    };
    // SQLite would make it for all to read, and gives its other files the same mode.
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    let mut header = [0; 64];
    // From the file itself first, since even a look through SQLite leaves files beside it.
    match options.open(path).and_then(|mut file| file.read_exact(&mut header)) {
        Ok(()) if header.starts_with(b"SQLite format 3\0") => {
            refuse_newer(u32::from_be_bytes([header[60], header[61], header[62], header[63]]))?;
        }
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => {}
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(PATIENCE)?;
    db.pragma_update(None, "locking_mode", locking)?;
    // A newer version may still be in the log, which closing would then write into the file.
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let version = |db: &Connection| {
        refuse_newer(db.pragma_query_value(None, "user_version", |row| row.get(0))?)
    };
    let found = version(&db)?;
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    // A spool is deleted once it is folded, so each commit must reach the disk.
    db.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -512")?;
    if found < migrations.len() {
        if found == 0 {
            db.execute_batch("PRAGMA auto_vacuum = FULL")?;
            enter_wal(&db)?;
        }
        let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have been first.
        for step in &migrations[version(&change)?..] {
            change.execute_batch(step)?;
        }
        change.pragma_update(None, "user_version", migrations.len() as u32)?;
        change.commit()?;
    }
    Ok(db)
}

/// SQLite does not wait for the lock that this takes, if another process is doing the same.
fn enter_wal(db: &Connection) -> Result<()> {
    let began = std::time::Instant::now();
    loop {
        match db.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && began.elapsed() < PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            other => return Ok(other?),
        }
    }
}

/// Opens a database that was set aside, to read what can be read.
pub fn open_damaged(path: &Path) -> Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // Otherwise a file that was cut short is refused as a whole.
    db.execute_batch("PRAGMA writable_schema = ON")?;
    Ok(db)
}

pub fn begin(db: &Connection) -> Result<Transaction<'_>> {
    Ok(Transaction::new_unchecked(db, TransactionBehavior::Immediate)?)
}

/// What SQLite finds wrong with its own file.
pub fn damage(db: &Connection) -> Result<Option<String>> {
    let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    Ok((verdict != "ok").then_some(verdict))
}

/// Every row that makes sense.
pub fn runs(db: &Connection) -> Result<Vec<Run>> {
    let mut select = db.prepare(&format!("SELECT {} FROM runs", COLUMNS.join(", ")))?;
    let rows = select.query_map([], |row| Ok(decode(row)))?;
    Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
}

/// `None` also for a row that makes no sense.
pub fn run(db: &Connection, id: &str) -> Result<Option<Run>> {
    let mut select =
        db.prepare(&format!("SELECT {} FROM runs WHERE id = ?", COLUMNS.join(", ")))?;
    Ok(select.query([id])?.next()?.and_then(decode))
}

/// Every id that a row or an event has.
pub fn ids(db: &Connection) -> Result<Vec<String>> {
    let mut select = db.prepare("SELECT id FROM runs UNION SELECT DISTINCT run FROM events")?;
    let id = |row: &Row| Ok(String::from_utf8_lossy(&bytes(row, 0)).into_owned());
    Ok(select.query_map([], id)?.collect::<Result<_, _>>()?)
}

/// A link that is filed under the wrong number loses its hash, so that a check finds it.
pub fn links(db: &Connection, id: &str) -> Result<Vec<Link>> {
    let mut select = db.prepare("SELECT seq, hash, body FROM events WHERE run = ? ORDER BY seq")?;
    let mut place = 0;
    let links = select.query_map([id], |row| {
        place += 1;
        let mut link = Link { hash: bytes(row, 1), body: bytes(row, 2) };
        let seq = row.get::<_, i64>(0).ok();
        if seq != Some(place) && link.event().map(|event| event.seq as i64) != seq {
            link.hash.clear();
        }
        Ok(link)
    })?;
    Ok(links.collect::<Result<_, _>>()?)
}

/// The events of a damaged database, by run. It reads the table from both ends up to the damage,
/// and then looks each run up, since either the table or its index may still lead to an event.
pub fn readable(db: &Connection) -> impl Iterator<Item = (String, Vec<Link>)> {
    let mut runs = BTreeMap::<String, BTreeMap<i64, Link>>::new();
    let read = |runs: &mut BTreeMap<_, BTreeMap<_, _>>, clause: &str, id: Option<&str>| {
        let mut select =
            db.prepare(&format!("SELECT run, seq, hash, body FROM events {clause}"))?;
        let mut rows = select.query(rusqlite::params_from_iter(id))?;
        while let Some(row) = rows.next()? {
            if let (Ok(run), Ok(seq)) = (row.get::<_, String>(0), row.get::<_, i64>(1)) {
                let link = Link { hash: bytes(row, 2), body: bytes(row, 3) };
                runs.entry(run).or_default().insert(seq, link);
            }
        }
        Ok::<_, rusqlite::Error>(())
    };
    if read(&mut runs, "ORDER BY rowid", None).is_err() {
        let _ = read(&mut runs, "ORDER BY rowid DESC", None);
        for id in ids(db).unwrap_or_default() {
            let _ = read(&mut runs, "WHERE run = ?", Some(&id));
        }
    }
    runs.into_iter().map(|(id, links)| (id, links.into_values().collect()))
}

pub fn count_links(db: &Connection, id: &str) -> Result<usize> {
    let select = "SELECT count(*) FROM events WHERE run = ?";
    Ok(db.query_row(select, [id], |row| row.get::<_, u32>(0))? as usize)
}

/// Writes the row, and the links but for the first `known`.
pub fn put(db: &Connection, run: &Run, links: &[Link], known: usize) -> Result<()> {
    let fields = serde_json::to_value(run)?;
    let values = COLUMNS.map(|column| match &fields[column] {
        Value::Null => Sql::Null,
        Value::Bool(flag) => Sql::Integer((*flag).into()),
        Value::Number(number) => Sql::Integer(number.as_i64().unwrap_or(i64::MAX)),
        Value::String(text) => Sql::Text(text.clone()),
        list => Sql::Text(list.to_string()),
    });
    let marks = COLUMNS.map(|_| "?").join(", ");
    let replace = format!("REPLACE INTO runs ({}) VALUES ({marks})", COLUMNS.join(", "));
    db.execute(&replace, rusqlite::params_from_iter(values))?;
    let mut insert =
        db.prepare("REPLACE INTO events VALUES (?, ?, CAST(? AS TEXT), CAST(? AS TEXT))")?;
    for (place, link) in links.iter().enumerate().skip(known) {
        insert.execute(params![run.id, place as i64 + 1, link.hash, link.body])?;
    }
    Ok(())
}

pub fn remove(db: &Connection, id: &str) -> Result<()> {
    db.execute("DELETE FROM events WHERE run = ?", [id])?;
    db.execute("DELETE FROM runs WHERE id = ?", [id])?;
    Ok(())
}

/// Moves the database to a name that nothing else has, and returns that.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let aside = path.with_added_extension(format!("corrupt-{}", super::event::now()));
    // The file itself goes last: a new one must not meet the old one's log.
    for (from, to) in files(path).into_iter().zip(files(&aside)).rev() {
        match fs::rename(&from, to) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.with_context(|| format!("cannot move {}", escaped_path(&from)))?,
        }
    }
    Ok(aside)
}

fn bytes(row: &Row, column: usize) -> Vec<u8> {
    row.get_ref(column).ok().and_then(|it| it.as_bytes().ok()).unwrap_or_default().to_vec()
}

fn decode(row: &Row) -> Option<Run> {
    let mut fields = Map::new();
    for (place, column) in COLUMNS.into_iter().enumerate() {
        let value = match (column, row.get_ref(place).ok()?) {
            (_, ValueRef::Null) => Value::Null,
            ("resumable", ValueRef::Integer(flag @ 0..=1)) => (flag == 1).into(),
            ("policies", ValueRef::Text(list)) => serde_json::from_slice(list).ok()?,
            (_, ValueRef::Integer(number)) => number.into(),
            (_, ValueRef::Text(text)) => str::from_utf8(text).ok()?.into(),
            _ => return None,
        };
        fields.insert(column.to_owned(), value);
    }
    serde_json::from_value(fields.into()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_one_run() -> (tempfile::TempDir, PathBuf, Run) {
        let folder = tempfile::tempdir().unwrap();
        let (path, run) = (folder.path().join("runs.db"), Run::of("0123456789ab", &[]));
        put(&open(&path).unwrap(), &run, &[], 0).unwrap();
        (folder, path, run)
    }

    #[test]
    fn a_later_version_migrates_in_place_and_this_one_then_refuses() {
        let (_folder, path, run) = with_one_run();
        let later = [MIGRATIONS, &["ALTER TABLE runs ADD COLUMN colour DEFAULT 'red'"]].concat();
        for _ in 0..2 {
            let db = open_with(&path, &later, "NORMAL").unwrap();
            let colour: String =
                db.query_row("SELECT colour FROM runs", [], |it| it.get(0)).unwrap();
            assert_eq!((colour.as_str(), runs(&db).unwrap()), ("red", vec![run.clone()]));
        }
        assert!(open(&path).unwrap_err().is::<Newer>());
    }

    #[test]
    fn a_migration_that_fails_changes_nothing() {
        let (_folder, path, run) = with_one_run();
        let later = [MIGRATIONS, &["DELETE FROM runs", "DROP TABLE missing"]].concat();
        assert!(open_with(&path, &later, "NORMAL").is_err());
        assert_eq!(runs(&open(&path).unwrap()).unwrap(), [run]);
    }

    #[test]
    fn a_newer_version_that_is_only_in_the_log_is_refused_untouched() {
        let (_folder, path, _) = with_one_run();
        let db = open(&path).unwrap();
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        db.pragma_update(None, "user_version", 99).unwrap();
        drop(db);
        let stored =
            || files(&path)[..2].iter().map(|it| fs::read(it).unwrap()).collect::<Vec<_>>();
        let before = stored();
        assert!(open(&path).unwrap_err().is::<Newer>());
        assert!(stored() == before);
    }
}
