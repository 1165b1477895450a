//! Reads from a program's file what it needs in order to start.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfStream, abi};
use hotcell_git::commands::is_code;
use hotcell_places::Places;
use rustix::fs::OFlags;

/// A script that is shorter may be a wrapper, and is read whole.
const LONGEST_WRAPPER: usize = 4096;

/// Every path here is absolute, and need not exist.
#[derive(Default)]
pub struct Needs {
    /// Its interpreter or loader, and what it hands its arguments to.
    pub programs: Vec<PathBuf>,
    /// What it has an interpreter run.
    pub code: Vec<PathBuf>,
    /// The other paths in a wrapper, which may be anything.
    pub mentioned: Vec<PathBuf>,
    pub libraries: Libraries,
}

#[derive(Default)]
pub struct Libraries {
    pub names: Vec<String>,
    /// Where the file says that they are.
    pub folders: Vec<PathBuf>,
}

impl Needs {
    pub fn of(real: &Path, places: &Places) -> Option<Self> {
        let (file, head) = head_of(real)?;
        match head.strip_prefix(b"#!") {
            Some(text) => {
                let is_whole = head.len() < LONGEST_WRAPPER;
                Some(Self::of_script(&String::from_utf8_lossy(text), is_whole, places))
            }
            None if head.starts_with(&abi::ELFMAGIC) => Self::of_elf(&file, real.parent()?),
            None => None,
        }
    }

    fn of_script(text: &str, is_whole: bool, places: &Places) -> Self {
        let mut lines = text.lines().map(str::trim);
        // With `env`, the interpreter is a later word.
        let first = lines.next().unwrap_or_default().split_whitespace();
        let programs = first.filter(|word| word.starts_with('/')).map(PathBuf::from).collect();
        let mut needs = Self { programs, ..Self::default() };
        for line in lines.filter(|line| is_whole && !line.starts_with('#')) {
            // pip writes the second form where a shebang would be too long.
            let command = ["exec ", "'''exec' "].iter().find_map(|exec| line.strip_prefix(exec));
            let command = command.or(line.contains("$@").then_some(line));
            needs.programs.extend(command.and_then(|it| places.path_in_shell(it)));
            for path in line.split([' ', '\t', '=']).filter_map(|word| places.path_in_shell(word)) {
                match is_code(&path) && command.is_some() {
                    true => needs.code.push(path),
                    false if needs.programs.contains(&path) => {}
                    false => needs.mentioned.push(path),
                }
            }
        }
        needs
    }

    fn of_elf(file: &File, origin: &Path) -> Option<Self> {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
        let mut needs = Self::default();
        if let Some(loader) = elf.segments().iter().find(|it| it.p_type == abi::PT_INTERP) {
            needs.programs.push(string_at(file, loader.p_offset)?.into());
        }
        let dynamic = elf.section_headers().iter().find(|it| it.sh_type == abi::SHT_DYNAMIC);
        let strings = dynamic.and_then(|it| elf.section_headers().get(it.sh_link as usize));
        let Some(strings) = strings.copied() else { return Some(needs) };
        let entries: Vec<_> = elf.dynamic().ok()??.iter().collect();
        for entry in entries {
            if ![abi::DT_NEEDED, abi::DT_RPATH, abi::DT_RUNPATH].contains(&entry.d_tag) {
                continue;
            }
            // The whole table can have megabytes.
            let text = string_at(file, strings.sh_offset.checked_add(entry.d_val())?)?;
            if entry.d_tag == abi::DT_NEEDED {
                needs.libraries.names.push(text);
                continue;
            }
            let origin = origin.to_str()?;
            let folders = text.split(':').map(|it| it.replace("${ORIGIN}", origin));
            needs.libraries.folders.extend(folders.map(|it| it.replace("$ORIGIN", origin).into()));
        }
        Some(needs)
    }
}

fn string_at(file: &File, offset: u64) -> Option<String> {
    let mut bytes = [0; 4096];
    let length = file.read_at(&mut bytes, offset).ok()?;
    Some(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_str().ok()?.to_owned())
}

pub fn is_elf(real: &Path) -> bool {
    head_of(real).is_some_and(|(_, head)| head.starts_with(&abi::ELFMAGIC))
}

fn head_of(real: &Path) -> Option<(File, Vec<u8>)> {
    let file = File::from(hotcell_fs::open(real, OFlags::RDONLY).ok()?);
    let mut head = vec![0; LONGEST_WRAPPER];
    let length = file.read_at(&mut head, 0).ok()?;
    head.truncate(length);
    Some((file, head))
}
