//! Takes in the files of notes that the gates of a workspace have written. The hands may have put
//! anything there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_guard::DraftFolder;
use hotcell_places::Places;
use hotcell_protocol::decode;
use hotcell_protocol::message::journal::{Author, LARGEST_NOTED, Mark, NOTES_PREFIX, Note, Sight};
use hotcell_store::{Entry, LONGEST_PATH, Move, Why, is_plain_path};
use rustix::fs::OFlags;

use super::{Input, Place, Seen};
use crate::looker::Looker;

/// Beside a file's bytes, a note has no more than two paths.
const LONGEST_NOTE: u64 = LARGEST_NOTED + (1 << 20);
/// A gate begins another file long before this.
const LONGEST_FILE: u64 = 64 << 20;

/// One file of notes.
pub struct NoteFile {
    pub author: Author,
    number: u64,
    pub name: String,
    path: PathBuf,
}

/// The files of notes in one cell's `folder` of drafts.
pub fn in_folder(folder: &Path) -> impl Iterator<Item = NoteFile> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (author, number) = name.strip_prefix(NOTES_PREFIX)?.split_once('-')?;
        let (author, number) = (author.parse().ok()?, number.parse().ok()?);
        Some(NoteFile { author, number, name, path: entry.path() })
    })
}

/// Those of all cells, live or not, each author's in their order.
pub fn of_all_cells(places: &Places) -> Vec<NoteFile> {
    let folders = fs::read_dir(DraftFolder::all_in(places)).into_iter().flatten().flatten();
    let mut files: Vec<_> = folders.flat_map(|folder| in_folder(&folder.path())).collect();
    files.sort_by_key(|file| (file.author, file.number));
    files
}

/// Reads what `files` have beyond their `cursors`, and moves those on. The bytes go to the looker.
pub fn read(
    files: &[NoteFile],
    cursors: &mut BTreeMap<String, u64>,
    looker: &mut Looker,
) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for NoteFile { author, name, path, .. } in files {
        let cursor = cursors.entry(name.clone()).or_default();
        let opened = hotcell_fs::open(path, OFlags::PATH).and_then(hotcell_fs::reopen);
        let Ok(mut file) = opened else { continue };
        file.seek(SeekFrom::Start(*cursor))?;
        let (mut file, mut bytes) = (BufReader::with_capacity(64 << 10, file), Vec::new());
        while *cursor < LONGEST_FILE && next_note(&mut file, &mut bytes).is_some() {
            *cursor += 4 + bytes.len() as u64;
            if let Ok(note @ Note { time, .. }) = decode(&bytes) {
                inputs.extend(input_of(*author, note, looker)?.map(|input| (time, input)));
            }
        }
    }
    inputs.sort_by_key(|(time, _)| *time);
    Ok(inputs.into_iter().map(|(_, input)| input).collect())
}

/// None at the end, and for a note that is still being written.
fn next_note(file: &mut BufReader<File>, bytes: &mut Vec<u8>) -> Option<()> {
    let mut length = [0; 4];
    file.read_exact(&mut length).ok()?;
    let length = Some(u32::from_le_bytes(length)).filter(|&it| u64::from(it) <= LONGEST_NOTE)?;
    bytes.resize(length as usize, 0);
    file.read_exact(bytes).ok()
}

/// Whether the journal takes `path`.
pub fn is_fit(path: &Path) -> bool {
    is_plain_path(path) && path.as_os_str().len() <= 4 * LONGEST_PATH
}

fn input_of(author: Author, note: Note, looker: &mut Looker) -> Result<Option<Input>> {
    let path = note.path.as_path().to_owned();
    if !is_fit(&path) {
        return Ok(None);
    }
    Ok(Some(match note.mark {
        Mark::Before(sight) => {
            let seen = seen(sight, &path, looker)?;
            Input::Before { author, path: Place(path), seen, obeyed: false }
        }
        Mark::After(sight) => {
            Input::After { author, seen: seen(sight, &path, looker)?, path: Place(path) }
        }
        Mark::Detached => Input::Detached { author, path: Place(path) },
        Mark::Moved { to, is_left_out } if is_fit(to.as_path()) => {
            let step = Move { from: path, to: to.as_path().to_owned() };
            Input::Moved { author, step, is_left_out }
        }
        Mark::Moved { .. } => return Ok(None),
    }))
}

fn seen(sight: Sight, path: &Path, looker: &mut Looker) -> Result<Seen> {
    Ok(match sight {
        Sight::Nothing => Seen::NOTHING,
        Sight::File { mode, look, bytes: None } => Seen::Unread(mode & 0o777, look.into()),
        Sight::File { mode, look, bytes: Some(bytes) } => {
            looker.keep_noted(path, mode & 0o777, look.into(), &bytes)?
        }
        Sight::Symlink(target) => Seen::of(Entry::Symlink { target: target.as_path().into() }),
        Sight::Folder(mode) => Seen::of(Entry::folder(mode & 0o7777)),
        Sight::LeftOut => Seen::of(Entry::LeftOut(Why::Ignored)),
        Sight::Special => Seen::of(Entry::LeftOut(Why::Special)),
        Sight::Lost => Seen::LOST,
    })
}

/// Of `files` that were all read, those that no gate writes to any more.
pub fn spent(files: &[NoteFile], is_over: impl Fn(Author) -> bool) -> Vec<&NoteFile> {
    let has_next = |at: usize| files.get(at + 1).is_some_and(|it| it.author == files[at].author);
    let spent = files.iter().enumerate().filter(|(at, file)| is_over(file.author) || has_next(*at));
    spent.map(|(_, file)| file).collect()
}

impl NoteFile {
    /// Its folder goes too, if that was left only for its sake.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
        self.path.parent().into_iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}
