//! Stores named JSON documents, each with a revision that a write can insist on.

use anyhow::{Context, Result, bail};
use hotcell_protocol::message::Stored;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::store::{Found, Record, Store, VERSION, WriteLock, check_length, check_name, now};

pub const MOST_DOCUMENTS: usize = 1000;
pub const LARGEST_VALUE: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Document {
    version: u32,
    name: String,
    revision: u64,
    changed_us: u64,
    /// Null once it is cleared. The file stays, so that its revisions do not come round again.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<Box<RawValue>>,
}

impl Record for Document {
    const FOLDER: &str = "documents";
}

pub fn read(store: &Store, name: &str, strict: bool) -> Result<Stored> {
    check_name(name)?;
    match store.slot(name).load()? {
        Found::Sound(Document { value: Some(value), revision, .. }) => {
            return Ok(Stored::Document { json: Some(value.get().to_owned()), revision });
        }
        Found::Sound(_) | Found::Absent => {}
        Found::Corrupt(why) if strict => bail!(
            "the document `{name}` is corrupt ({why})\n\
             `strict: false` reads it as empty. A write or `clear` keeps the file aside."
        ),
        Found::Corrupt(why) => {
            store.note(format!("The document `{name}` is corrupt, and was read as empty ({why})."));
        }
    }
    Ok(Stored::Document { json: None, revision: 0 })
}

/// Returns the revision that a read would now give.
pub fn write(
    store: &Store,
    name: String,
    json: Option<String>,
    if_revision: Option<u64>,
) -> Result<u64> {
    check_name(&name)?;
    let value = json.map(|json| {
        check_length("the value", &json, LARGEST_VALUE)?;
        RawValue::from_string(json).context("the value is not JSON")
    });
    let value = value.transpose()?;
    let (slot, lock) = (store.slot::<Document>(&name), store.lock_for_writing()?);
    let found = slot.load()?;
    let (last, current) = match &found {
        Found::Sound(Document { revision, value: Some(_), .. }) => (*revision, *revision),
        Found::Sound(Document { revision, .. }) => (*revision, 0),
        Found::Absent | Found::Corrupt(_) => (0, 0),
    };
    match (if_revision.filter(|&expected| expected != current), &found) {
        (None, _) => {}
        (Some(_), Found::Corrupt(why)) => bail!(
            "the document `{name}` is corrupt ({why})\n\
             With `if_revision: 0` or none, a write keeps the file aside and starts afresh."
        ),
        (Some(expected), _) => bail!(
            "conflict: the document `{name}` is at revision {current}, not {expected}\n\
             Nothing was changed. Read it again, and redo the change."
        ),
    }
    match found {
        Found::Corrupt(_) => slot.set_aside(&lock)?,
        Found::Absent if value.is_some() => make_room(store, &lock)?,
        _ => {}
    }
    if value.is_none() && current == 0 {
        return Ok(0);
    }
    let revision = last.checked_add(1).context("the document has run out of revisions")?;
    let document = Document { version: VERSION, name, revision, changed_us: now(), value };
    slot.save(&document, &lock)?;
    Ok(if document.value.is_some() { revision } else { 0 })
}

/// When the folder is full, forgets the document that was cleared longest ago.
fn make_room(store: &Store, lock: &WriteLock) -> Result<()> {
    if store.slots::<Document>()?.len() < MOST_DOCUMENTS {
        return Ok(());
    }
    let cleared = store.all::<Document>()?.filter(|(_, document)| document.value.is_none());
    match cleared.min_by_key(|(_, document)| document.changed_us) {
        Some((oldest, _)) => oldest.remove(lock),
        None => {
            bail!("the workspace has {MOST_DOCUMENTS} documents, which is the limit\n`clear` some.")
        }
    }
}

pub fn list(store: &Store) -> Result<Vec<(String, u64)>> {
    let present = store.all::<Document>()?.filter(|(_, document)| document.value.is_some());
    let mut all: Vec<_> = present.map(|(_, found)| (found.name, found.revision)).collect();
    all.sort();
    Ok(all)
}
