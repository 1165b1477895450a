//! Small objects from git's store, which work can write and which is therefore hostile.
//!
//! Libraries map packs into memory, so work could kill the brain by cutting one short, and they
//! open whatever has a pack's name. This reads regular files only, and within bounds.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::ZlibDecoder;
use gix_hash::ObjectId;
use hotcell_text::hex;
use rustix::fs::OFlags;

const LARGEST: usize = 1 << 20;
/// Git packs a repository again at 50 packs, and chains 50 deltas.
const MOST_PACKS: usize = 256;
const LONGEST_CHAIN: usize = 64;
const MOST_CACHED_BYTES: usize = 8 << 20;

const OFFSET_DELTA: u8 = 6;
const NAMED_DELTA: u8 = 7;
/// Where the hashes start in a pack's index: after its header and 256 counts.
const HASHES: u64 = 8 + 256 * 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Commit,
    Tree,
    Blob,
    Tag,
}

impl Kind {
    /// In the order of their numbers in a pack, which start at 1.
    const ALL: [Self; 4] = [Self::Commit, Self::Tree, Self::Blob, Self::Tag];

    fn name(self) -> &'static str {
        ["commit", "tree", "blob", "tag"][self as usize]
    }

    /// The id that an object of this kind has for its `content`.
    pub fn id(self, hash: gix_hash::Kind, content: &[u8]) -> Option<ObjectId> {
        let mut hasher = gix_hash::hasher(hash);
        hasher.update(format!("{} {}\0", self.name(), content.len()).as_bytes());
        hasher.update(content);
        hasher.try_finalize().ok()
    }
}

#[derive(Clone)]
pub struct Object {
    pub kind: Kind,
    pub content: Arc<[u8]>,
}

/// One repository's `objects` folder, without its alternates. It keeps the packs open.
pub struct Store {
    folder: PathBuf,
    packs: Vec<Pack>,
    is_listed: bool,
    cache: Cache,
}

struct Pack {
    path: PathBuf,
    index: File,
    data: File,
}

/// Recently unpacked objects, on which deltas may build, by their pack's number and their offset.
#[derive(Default)]
struct Cache {
    objects: HashMap<(usize, u64), Object>,
    bytes: usize,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, packs: Vec::new(), is_listed: false, cache: Cache::default() }
    }

    /// Makes the next object that is not found a reason to look for new packs.
    pub fn expect_new_packs(&mut self) {
        self.is_listed = false;
    }

    /// Whether the store claims to have `id`.
    pub fn has(&mut self, id: &ObjectId) -> bool {
        self.locate(id.as_bytes()).is_some() || self.loose(id.as_bytes()).is_some()
    }

    /// The object whose hash is `id`.
    pub fn read(&mut self, id: &ObjectId) -> Option<Object> {
        self.find(id.as_bytes(), |it| it.kind.id(id.kind(), &it.content).as_ref() == Some(id))
    }

    /// What git would give as the blob `id`. Work can make that any bytes that it knows.
    pub fn unchecked_blob(&mut self, id: &[u8]) -> Option<Vec<u8>> {
        Some(self.find(id, |it| it.kind == Kind::Blob)?.content.to_vec())
    }

    fn find(&mut self, id: &[u8], fits: impl Fn(&Object) -> bool) -> Option<Object> {
        self.loose(id).and_then(read_loose).filter(&fits).or_else(|| {
            let place = self.locate(id)?;
            unpack(&self.packs[place.0], place, id.len(), LONGEST_CHAIN, &mut self.cache)
                .filter(fits)
        })
    }

    fn loose(&self, id: &[u8]) -> Option<File> {
        let name = hex(id);
        open(&self.folder.join(name.get(..2)?).join(&name[2..]))
    }

    /// The number of a pack that has `id`, and the offset there.
    fn locate(&mut self, id: &[u8]) -> Option<(usize, u64)> {
        let search = |packs: &[Pack]| {
            packs.iter().enumerate().find_map(|(at, pack)| Some((at, offset_of(&pack.index, id)?)))
        };
        search(&self.packs).or_else(|| self.list_packs().then(|| search(&self.packs))?)
    }

    /// Opens the packs if they may have changed, and says whether they had.
    fn list_packs(&mut self) -> bool {
        if std::mem::replace(&mut self.is_listed, true) {
            return false;
        }
        let entries = std::fs::read_dir(self.folder.join("pack")).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        let indexes = paths.filter(|path| path.extension().is_some_and(|end| end == "idx"));
        let indexes: Vec<_> = indexes.take(MOST_PACKS).collect();
        if indexes.iter().eq(self.packs.iter().map(|pack| &pack.path)) {
            return false;
        }
        self.packs.clear();
        self.packs.extend(indexes.into_iter().filter_map(|path| {
            Some(Pack { index: open(&path)?, data: open(&path.with_extension("pack"))?, path })
        }));
        self.cache = Cache::default();
        true
    }
}

fn read_loose(file: File) -> Option<Object> {
    let object = inflate(BufReader::new(file))?;
    let name = &object[..memchr::memchr(b' ', &object)?];
    let kind = Kind::ALL.into_iter().find(|kind| kind.name().as_bytes() == name)?;
    Some(Object { kind, content: object[memchr::memchr(0, &object)? + 1..].into() })
}

fn open(path: &Path) -> Option<File> {
    hotcell_fs::open(path, OFlags::PATH).and_then(hotcell_fs::reopen).ok()
}

fn inflate(stream: BufReader<impl Read>) -> Option<Vec<u8>> {
    // Empty blocks inflate to nothing, so what goes in is bounded too.
    let decoder = ZlibDecoder::new(stream.take(2 * LARGEST as u64));
    let mut content = Vec::new();
    decoder.take(LARGEST as u64 + 1).read_to_end(&mut content).ok()?;
    (content.len() <= LARGEST).then_some(content)
}

fn number_at<const BYTES: usize>(file: &File, at: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes[8 - BYTES..], at).ok()?;
    Some(u64::from_be_bytes(bytes))
}

/// Where `id` is in the pack that this index of version 2 belongs to.
fn offset_of(index: &File, id: &[u8]) -> Option<u64> {
    let (count, width) = (number_at::<4>(index, HASHES - 4)?, id.len() as u64);
    // Each count says how many hashes start with that byte or a lower one.
    let up_to = |byte: u8| number_at::<4>(index, 8 + u64::from(byte) * 4);
    let mut low = id.first()?.checked_sub(1).map_or(Some(0), up_to)?;
    let (mut high, mut other) = (up_to(id[0])?, id.to_vec());
    while low < high {
        let middle = low.midpoint(high);
        index.read_exact_at(&mut other, HASHES + middle * width).ok()?;
        match other.as_slice().cmp(id) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => {
                let offsets = HASHES + count * (width + 4);
                return match number_at::<4>(index, offsets + middle * 4)? {
                    small @ ..0x8000_0000 => Some(small),
                    large => number_at::<8>(index, offsets + count * 4 + (large & 0x7fff_ffff) * 8),
                };
            }
        }
    }
    None
}

fn unpack(
    pack: &Pack,
    place @ (number, offset): (usize, u64),
    width: usize,
    links: usize,
    cache: &mut Cache,
) -> Option<Object> {
    if let Some(object) = cache.objects.get(&place) {
        return Some(object.clone());
    }
    (&pack.data).seek(SeekFrom::Start(offset)).ok()?;
    let mut stream = BufReader::with_capacity(1024, &pack.data);
    let mut head = stream.by_ref().bytes().take(64).map_while(Result::ok);
    let first = head.next()?;
    if first & 0x80 != 0 {
        head.find(|byte| byte & 0x80 == 0)?;
    }
    let code = first >> 4 & 7;
    let base = match code {
        OFFSET_DELTA => Some(offset.checked_sub(distance(&mut head)?)?),
        NAMED_DELTA => Some(offset_of(&pack.index, &head.take(width).collect::<Vec<_>>())?),
        _ => None,
    };
    let stored = inflate(stream)?;
    let object = match base {
        Some(base) => {
            let base = unpack(pack, (number, base), width, links.checked_sub(1)?, cache)?;
            Object { kind: base.kind, content: patch(&base.content, &stored)?.into() }
        }
        None => {
            let kind = *Kind::ALL.get(usize::from(code).checked_sub(1)?)?;
            Object { kind, content: stored.into() }
        }
    };
    if cache.bytes > MOST_CACHED_BYTES {
        *cache = Cache::default();
    }
    cache.bytes += size_of::<((usize, u64), Object)>() + object.content.len();
    cache.objects.insert(place, object.clone());
    Some(object)
}

/// How far back a delta's base is.
fn distance(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut byte = bytes.next()?;
    let mut distance = u64::from(byte & 0x7f);
    while byte & 0x80 != 0 {
        byte = bytes.next()?;
        distance = distance.checked_add(1)?.checked_mul(128)? | u64::from(byte & 0x7f);
    }
    Some(distance)
}

fn patch(base: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = delta.iter().copied();
    // It starts with the sizes of the base and of the result.
    for _ in 0..2 {
        bytes.find(|byte| byte & 0x80 == 0)?;
    }
    let mut result = Vec::new();
    while let Some(order) = bytes.next().filter(|_| result.len() <= LARGEST) {
        if order & 0x80 == 0 {
            result.extend(bytes.by_ref().take(order.into()));
            continue;
        }
        // Each bit of the order says whether one byte of the start or of the length follows.
        let mut number = |bits: std::ops::Range<u8>| {
            let mut present = bits.enumerate().filter(|(_, bit)| order >> bit & 1 == 1);
            present.try_fold(0, |sum, (place, _)| {
                Some(sum | usize::from(bytes.next()?) << (8 * place))
            })
        };
        let (start, length) = (number(0..4)?, number(4..7)?);
        result.extend(base.get(start..)?.get(..if length == 0 { 0x10000 } else { length })?);
    }
    (result.len() <= LARGEST).then_some(result)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    /// A repository with 20 versions of one file, and each version with its hash.
    fn history(top: &Path, format: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
        git(top, &format!("init --object-format={format}"));
        let version = |number: usize| {
            let lines = (0..3000 + number)
                .map(|line| format!("{}\n", line * line + usize::from(line == number * 40)));
            let content = lines.collect::<String>().into_bytes();
            std::fs::write(top.join("file"), &content).unwrap();
            git(top, "add file");
            git(top, "-c user.name=a -c user.email=a@a.test commit -m a");
            let id = gix_hash::ObjectId::from_hex(git(top, "rev-parse :file").trim().as_bytes());
            (id.unwrap().as_bytes().to_vec(), content)
        };
        (0..20).map(version).collect()
    }

    fn git(top: &Path, words: &str) -> String {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", "/usr/local/bin:/usr/bin").current_dir(top);
        let output = git.args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn loose_and_packed_blobs_are_gits() {
        for format in ["sha1", "sha256"] {
            let scratch = tempfile::tempdir().unwrap();
            let top = scratch.path().canonicalize().unwrap();
            let (versions, objects) = (history(&top, format), top.join(".git/objects"));
            for step in ["status", "repack -adf", "-c repack.useDeltaBaseOffset=false repack -adf"]
            {
                git(&top, step);
                let mut store = Store::new(objects.clone());
                for (id, content) in &versions {
                    assert!(store.unchecked_blob(id).as_ref() == Some(content), "{format}, {step}");
                }
            }
            let bases =
                git(&top, "cat-file --batch-all-objects --batch-check=%(objecttype),%(deltabase)");
            let is_delta = |line: &str| line.starts_with("blob") && !line.ends_with("00000000");
            assert!(bases.lines().any(is_delta), "no blob is a delta");
            assert_eq!(Store::new(objects).unchecked_blob(&vec![7; versions[0].0.len()]), None);
        }
    }

    proptest! {
        #[test]
        fn no_delta_makes_more_than_the_limit(delta in prop::collection::vec(any::<u8>(), 0..200)) {
            prop_assert!(patch(&[7; 1 << 17], &delta).is_none_or(|it| it.len() <= LARGEST));
        }
    }
}
