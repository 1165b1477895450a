//! Gathers what a project tells its agents, from the working folder up to the workspace's top.

use std::io::Read;
use std::path::{Path, PathBuf};

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Fault, FaultKind, Guidance, Guide, Skill};
use hotcell_protocol::room::{fitting, size};

use super::skills;
use crate::files;

const NAMES: [&str; 10] = [
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    ".github/copilot-instructions.md",
    ".cursorrules",
    ".windsurfrules",
    ".clinerules",
];

const MOST_FILES: usize = 64;
const MOST_BYTES: u64 = 4 << 20;
const MOST_NOTES: usize = 8;
/// What a result spends on a file or a skill beside its words and its path.
const FRAMING: usize = 50;

/// With a `skill`, the one file of the result is that skill's.
pub fn gather(
    top: &Path,
    folder: &Path,
    skill: Option<&str>,
    max_bytes: u64,
) -> Result<Guidance, Fault> {
    let room = max_bytes.min(MOST_BYTES) as usize;
    let mut nearest_first: Vec<_> = folder.ancestors().filter(|at| at.starts_with(top)).collect();
    if nearest_first.is_empty() {
        nearest_first = vec![folder, top];
    }
    let mut reader = Reader::default();
    let mut skills = skills::find(&nearest_first, |path, room| reader.head(path, room));
    let mut files = Vec::new();
    if let Some(name) = skill {
        let path = choose(&skills, name)?.path.as_path().to_owned();
        files.extend(reader.head(&path, room).map(|text| (path, text)));
        skills.clear();
    } else {
        for path in nearest_first.iter().rev().flat_map(|at| NAMES.map(|name| at.join(name))) {
            // CLAUDE.md is often a link to AGENTS.md, or a copy of it.
            if files.len() < MOST_FILES
                && let Some(text) = reader.head(&path, room)
                && !text.trim().is_empty()
                && files.iter().all(|(_, earlier)| *earlier != text)
            {
                files.push((path, text));
            }
        }
    }
    Ok(Guidance { notes: reader.notes, ..fit(files, skills, room) })
}

fn choose<'a>(skills: &'a [Skill], name: &str) -> Result<&'a Skill, Fault> {
    let exact = skills.iter().find(|skill| skill.name == name);
    let near = || skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(name.trim()));
    exact.or_else(near).ok_or_else(|| {
        let names: Vec<_> = skills.iter().take(30).map(|skill| &*skill.name).collect();
        let known = match skills.len() {
            0 => "This project has none.".to_owned(),
            count if count > names.len() => format!("Among the skills are {}.", names.join(", ")),
            _ => format!("The skills are {}.", names.join(", ")),
        };
        let name = &name[..name.floor_char_boundary(100)];
        Fault::new(FaultKind::NotFound, format!("there is no skill `{name}`\n{known}"))
    })
}

/// The catalogue may have a third of the room, or all that the files leave. The files share the
/// rest evenly, and what a short one does not need goes to the longer ones.
fn fit(files: Vec<(PathBuf, String)>, mut skills: Vec<Skill>, room: usize) -> Guidance {
    let label = |path: &Path| FRAMING + path.as_os_str().len();
    let labels: usize = files.iter().map(|(path, _)| label(path)).sum();
    let wanted = labels + files.iter().map(|(_, text)| size(text)).sum::<usize>();
    let allowed = room.saturating_sub(wanted).max(room / 3);
    let (found, mut catalogue) = (skills.len(), 0);
    skills.retain(|skill| {
        let needed = label(skill.path.as_path()) + size(&skill.name) + size(&skill.description);
        let fits = catalogue + needed <= allowed;
        catalogue += if fits { needed } else { 0 };
        fits
    });

    let mut left = room.saturating_sub(catalogue + labels);
    let mut shortest_first: Vec<_> = files.into_iter().enumerate().collect();
    shortest_first.sort_by_cached_key(|(_, (_, text))| size(text));
    let mut guides = Vec::new();
    let waiting = (1..=shortest_first.len()).rev();
    for (waiting, (place, (path, text))) in waiting.zip(shortest_first) {
        let guide = cut(&path, text, left / waiting);
        left -= size(&guide.content);
        guides.push((place, guide));
    }
    guides.sort_by_key(|(place, _)| *place);
    Guidance {
        files: guides.into_iter().map(|(_, guide)| guide).collect(),
        omitted_skills: (found - skills.len()) as u64,
        skills,
        notes: Vec::new(),
    }
}

/// At the end of a line, if one fits.
fn cut(path: &Path, mut content: String, room: usize) -> Guide {
    let end = fitting(&content, room);
    let next_line = (end < content.len()).then(|| {
        content.truncate(content[..end].rfind('\n').map_or(end, |at| at + 1));
        content.matches('\n').count() as u64 + 1
    });
    Guide { path: WirePath::new(path), content, next_line }
}

#[derive(Default)]
struct Reader {
    notes: Vec<String>,
}

impl Reader {
    /// The start of a text file: over `room` bytes of it, if it has that many.
    fn head(&mut self, path: &Path, room: usize) -> Option<String> {
        read(path, room as u64 + 8).unwrap_or_else(|cause| {
            if self.notes.len() < MOST_NOTES {
                self.notes.push(format!("{} is left out: {cause}.", path.display()));
            }
            None
        })
    }
}

fn read(path: &Path, most: u64) -> anyhow::Result<Option<String>> {
    let Some(file) = files::open_if_present(path)? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    anyhow::ensure!(!bytes.contains(&0), "it is not text");
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(Some(String::from_utf8_lossy(bytes).into_owned()))
}
