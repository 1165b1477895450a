//! Stores short notes, and recalls them by their relevance to a query.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use hotcell_protocol::message::{Memory, Stored};
use hotcell_protocol::room::{fitting, size};
use serde::{Deserialize, Serialize};

use super::ranking::Query;
use super::store::{Found, Record, Store, VERSION, check_length, digest, now};

pub const MOST_MEMORIES: usize = 2000;
const LONGEST_TITLE: usize = 300;
pub const LONGEST_BODY: usize = 8 << 10;
const MOST_TAGS: usize = 16;
const LONGEST_TAG: usize = 64;

/// What a result spends on a memory beside its words.
const FRAMING: usize = 60;
/// How many times a word of the title or of a tag counts.
const HEADING: f64 = 3.0;

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    id: String,
    changed_us: u64,
    title: String,
    body: String,
    tags: Vec<String>,
}

impl Record for Note {
    const FOLDER: &str = "memories";
}

impl From<Note> for Memory {
    fn from(Note { id, title, body, tags, .. }: Note) -> Self {
        Self { id, title, body, tags, cut: false }
    }
}

fn only(note: Note) -> Stored {
    Stored::Memories { memories: vec![note.into()], omitted: 0 }
}

pub fn record(store: &Store, title: String, body: String, tags: Vec<String>) -> Result<Stored> {
    check_length("the title", &title, LONGEST_TITLE)?;
    if !body.trim().is_empty() || body.len() > LONGEST_BODY {
        check_length("the body", &body, LONGEST_BODY)?;
    }
    ensure!(tags.len() <= MOST_TAGS, "there are {} tags, and the limit is {MOST_TAGS}", tags.len());
    tags.iter().try_for_each(|tag| check_length("a tag", tag, LONGEST_TAG))?;
    // From the content, so that cells need no counter and a repeated call adds nothing.
    let id = format!("m{}", digest(&serde_json::to_vec(&(&title, &body, &tags))?, 6));
    let (slot, lock) = (store.slot(&id), store.lock_for_writing()?);
    match slot.load()? {
        Found::Corrupt(_) => slot.set_aside(&lock)?,
        Found::Absent => ensure!(
            store.slots::<Note>()?.len() < MOST_MEMORIES,
            "the workspace has {MOST_MEMORIES} memories, which is the limit\n`forget` some."
        ),
        Found::Sound(_) => {}
    }
    let note = Note { version: VERSION, id, changed_us: now(), title, body, tags };
    slot.save(&note, &lock)?;
    Ok(only(note))
}

pub fn forget(store: &Store, id: &str) -> Result<Stored> {
    check_length("the id", id, 64)?;
    let (slot, lock) = (store.slot(id), store.lock_for_writing()?);
    match slot.load()? {
        Found::Absent => bail!("no memory has the id `{id}`\n`recall` shows the ids."),
        Found::Sound(note) => slot.remove(&lock).map(|()| only(note)),
        Found::Corrupt(_) => {
            slot.set_aside(&lock).map(|()| Stored::Memories { memories: Vec::new(), omitted: 0 })
        }
    }
}

pub fn recall(store: &Store, query: &str, max_bytes: u64) -> Result<Stored> {
    let mut notes: Vec<Note> = store.all()?.map(|(_, note)| note).collect();
    notes.sort_by_key(|note| Reverse(note.changed_us));
    if let Some(query) = Query::new(query) {
        let scores = query.scores(notes.iter().map(|note| {
            let headings = note.tags.iter().chain([&note.title]).map(|text| (&**text, HEADING));
            headings.chain([(&*note.body, 1.0)])
        }));
        let mut matches: Vec<_> = scores.into_iter().zip(notes).filter(|it| it.0 > 0.0).collect();
        matches.sort_by(|a, b| b.0.total_cmp(&a.0));
        notes = matches.into_iter().map(|(_, note)| note).collect();
    }
    let (matches, mut room) = (notes.len(), max_bytes as usize);
    let mut memories = Vec::new();
    for mut memory in notes.into_iter().map(Memory::from) {
        let tags: usize = memory.tags.iter().map(|tag| size(tag) + 3).sum();
        let heading = FRAMING + size(&memory.title) + tags;
        let Some(rest) = room.checked_sub(heading + size(&memory.body)) else {
            // The best match is worth having in part.
            if memories.is_empty() && heading <= room {
                memory.body.truncate(fitting(&memory.body, room - heading));
                memories.push(Memory { cut: true, ..memory });
            }
            break;
        };
        room = rest;
        memories.push(memory);
    }
    Ok(Stored::Memories { omitted: (matches - memories.len()) as u64, memories })
}
