//! Small blobs from git's object store, which work can write and which is therefore hostile.
//!
//! Libraries map packs into memory, so work could kill the brain by cutting one short, and they
//! open whatever has a pack's name. This reads regular files only, and within bounds.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::bufread::ZlibDecoder;
use hotcell_text::hex;
use rustix::fs::OFlags;

const LARGEST: usize = 1 << 20;
/// Git packs a repository again at 50 packs, and chains 50 deltas.
const MOST_PACKS: usize = 256;
const LONGEST_CHAIN: usize = 64;

const BLOB: u8 = 3;
const OFFSET_DELTA: u8 = 6;
const NAMED_DELTA: u8 = 7;
/// Where the hashes start in a pack's index: after its header and 256 counts.
const HASHES: u64 = 8 + 256 * 4;

/// What the store at `objects` has under `id`. Work can make that any bytes that it knows.
pub fn read(objects: &Path, id: &[u8]) -> Option<Vec<u8>> {
    let name = hex(id);
    if let Some(file) = open(&objects.join(name.get(..2)?).join(&name[2..])) {
        let object = inflate(BufReader::new(file))?;
        let header = object.strip_prefix(b"blob ")?;
        return Some(header[memchr::memchr(0, header)? + 1..].to_vec());
    }
    let names = std::fs::read_dir(objects.join("pack")).ok()?.flatten().map(|entry| entry.path());
    let indexes = names.filter(|path| path.extension().is_some_and(|end| end == "idx"));
    indexes.take(MOST_PACKS).find_map(|path| {
        let index = open(&path)?;
        let offset = offset_of(&index, id)?;
        unpack(&open(&path.with_extension("pack"))?, &index, offset, id.len(), LONGEST_CHAIN)
    })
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
    let (mut low, mut high, mut other) = (0, count, id.to_vec());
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
    mut pack: &File,
    index: &File,
    offset: u64,
    width: usize,
    links: usize,
) -> Option<Vec<u8>> {
    pack.seek(SeekFrom::Start(offset)).ok()?;
    let mut stream = BufReader::new(pack);
    let mut head = stream.by_ref().bytes().take(64).map_while(Result::ok);
    let first = head.next()?;
    if first & 0x80 != 0 {
        head.find(|byte| byte & 0x80 == 0)?;
    }
    let base = match first >> 4 & 7 {
        BLOB => return inflate(stream),
        OFFSET_DELTA => offset.checked_sub(distance(&mut head)?)?,
        NAMED_DELTA => offset_of(index, &head.take(width).collect::<Vec<_>>())?,
        _ => return None,
    };
    let delta = inflate(stream)?;
    patch(&unpack(pack, index, base, width, links.checked_sub(1)?)?, &delta)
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
                for (id, content) in &versions {
                    assert!(read(&objects, id).as_ref() == Some(content), "{format}, {step}");
                }
            }
            let bases =
                git(&top, "cat-file --batch-all-objects --batch-check=%(objecttype),%(deltabase)");
            let is_delta = |line: &str| line.starts_with("blob") && !line.ends_with("00000000");
            assert!(bases.lines().any(is_delta), "no blob is a delta");
            assert_eq!(read(&objects, &vec![7; versions[0].0.len()]), None);
        }
    }

    proptest! {
        #[test]
        fn no_delta_makes_more_than_the_limit(delta in prop::collection::vec(any::<u8>(), 0..200)) {
            prop_assert!(patch(&[7; 1 << 17], &delta).is_none_or(|it| it.len() <= LARGEST));
        }
    }
}
