//! Git's configuration with its includes spelled out, and their conditions still open.
//!
//! Only git can say whether a condition holds: that depends on the repository, its remotes and its
//! branch at the moment of the command. So [`lines`] keeps each setting's conditions, and [`render`]
//! writes files that put the same conditions to the cell's git.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hotcell_places::Places;

use super::config::{self, Setting};
use super::paths::{self, DEEPEST};

/// Bounds a file that includes itself many times.
const MOST_FILES: usize = 256;

/// One setting, and how git comes to it.
#[derive(Debug, Clone)]
pub struct Line {
    /// The setting. It is never an include.
    pub setting: Setting,
    /// The conditions that must all hold, outermost first. None depends on where its file is.
    pub conditions: Vec<Vec<u8>>,
    /// The files that include one another on the way, ending with the one that has the setting.
    pub files: Vec<PathBuf>,
}

impl Line {
    /// A line of no file, which always holds.
    pub fn new(section: &str, key: &str, path: &Path) -> Self {
        let value = Some(path.as_os_str().as_bytes().to_vec());
        let setting = Setting { section: section.into(), subsection: None, key: key.into(), value };
        Self { setting, conditions: Vec::new(), files: Vec::new() }
    }

    /// The value as a path, with `~` and git's other spellings filled in. It may be relative.
    pub fn path(&self, places: &Places) -> Option<PathBuf> {
        let path = self.setting.path(&places.home_as_named)?;
        Some(paths::expanded(&path, &places.home_as_named).unwrap_or(path))
    }

    /// Whether the setting comes with a project, and so perhaps with an archive from anywhere.
    pub fn is_of_a_project(&self, places: &Places) -> bool {
        self.files.iter().map(|file| hotcell_fs::trace(file).end).any(|file| {
            places.is_in_a_workspace(&file) || file.parent().is_some_and(super::is_git_folder)
        })
    }
}

/// What [`lines`] found.
#[derive(Default)]
pub struct Outline {
    /// The settings, in the order in which git meets them.
    pub lines: Vec<Line>,
    /// Every file that was looked for.
    pub files: Vec<PathBuf>,
    /// Those of them that exist, and are not valid or are too large.
    pub invalid: Vec<PathBuf>,
}

/// Reads `files` and all that they include.
pub fn lines(files: &[PathBuf], places: &Places) -> Outline {
    let mut outline = Outline::default();
    files.iter().for_each(|file| outline.read(file, &[], &[], places));
    outline
}

impl Outline {
    fn read(&mut self, file: &Path, above: &[PathBuf], conditions: &[Vec<u8>], places: &Places) {
        if above.len() > DEEPEST || self.files.len() >= MOST_FILES {
            return;
        }
        self.files.push(file.to_owned());
        let real = hotcell_fs::trace(file).end;
        let settings = match hotcell_fs::read(&real, config::LARGEST) {
            Ok(text) => config::parse(&text),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => None,
            Err(_) => return,
        };
        let Some(settings) = settings else { return self.invalid.push(file.to_owned()) };
        let files = [above, &[file.to_owned()]].concat();
        for setting in settings {
            let mut line = Line { setting, conditions: conditions.to_vec(), files: files.clone() };
            let Setting { section, subsection, key, .. } = &line.setting;
            match (&**section, subsection, &**key) {
                ("include", None, "path") => {}
                ("includeif", Some(condition), "path") => {
                    line.conditions.push(anchored(condition, &real, places));
                }
                _ => {
                    self.lines.push(line);
                    continue;
                }
            }
            if let Some(path) = line.path(places) {
                self.read(&file.with_file_name("").join(path), &files, &line.conditions, places);
            }
        }
    }
}

/// `condition` with `~/` and `./` filled in, since a cell may have another home and has the file
/// elsewhere. Git takes the real path of both.
fn anchored(condition: &[u8], real_file: &Path, places: &Places) -> Vec<u8> {
    for keyword in [&b"gitdir:"[..], b"gitdir/i:"] {
        let (folder, rest) = match condition.strip_prefix(keyword) {
            Some([b'~', b'/', rest @ ..]) => (&*places.home, rest),
            Some([b'.', b'/', rest @ ..]) => (real_file.parent().unwrap_or(real_file), rest),
            _ => continue,
        };
        return [keyword, &literal(&folder.join("")), rest].concat();
    }
    condition.to_vec()
}

/// The condition that holds for the git folder `path`, or for all beneath it if it ends in a slash.
pub fn in_git_folder(path: &Path) -> Vec<u8> {
    [&b"gitdir:"[..], &literal(path)].concat()
}

fn literal(path: &Path) -> Vec<u8> {
    let quoted = |&byte: &u8| match byte {
        // The header of a section cannot hold these.
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    };
    path.as_os_str().as_bytes().iter().flat_map(quoted).collect()
}

/// Writes `lines` as a file. `include` takes the text for each condition, and says where git will
/// find it.
pub fn render(lines: &[Line], include: &mut dyn FnMut(Vec<u8>) -> PathBuf) -> Vec<u8> {
    render_within(lines, 0, include)
}

fn render_within(
    lines: &[Line],
    depth: usize,
    include: &mut dyn FnMut(Vec<u8>) -> PathBuf,
) -> Vec<u8> {
    let mut settings = Vec::new();
    for run in lines.chunk_by(|a, b| a.conditions.get(depth) == b.conditions.get(depth)) {
        let Some(condition) = run[0].conditions.get(depth) else {
            settings.extend(run.iter().map(|line| line.setting.clone()));
            continue;
        };
        let text = render_within(run, depth + 1, include);
        let setting = Line::new("includeif", "path", &include(text)).setting;
        settings.push(Setting { subsection: Some(condition.clone()), ..setting });
    }
    config::render(&settings)
}
