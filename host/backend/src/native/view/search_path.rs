//! The rest of `PATH`: installations that the catalogue does not know, and virtualenvs.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

use hotcell_policy::Mode;
use hotcell_text::escaped_path;

use super::catalogue::Catalogue;
use super::planner::Planner;
use super::resolve::{Node, read_settings};
use crate::system::is_kernels;

const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Bounds the time that one folder of programs can take.
const MOST_PROGRAMS: usize = 512;

impl Planner<'_> {
    pub fn add_search_path(&mut self, catalogue: &Catalogue) {
        let path = env::var_os("PATH").unwrap_or_else(|| USUAL_PATH.into());
        let mut entries: Vec<_> = env::split_paths(&path).collect();
        self.env.insert("PATH".into(), path);
        for variable in &catalogue.installations {
            entries.extend(self.pass_folder(variable).map(|prefix| prefix.join("bin")));
        }
        for (index, entry) in entries.iter().enumerate() {
            if !entries[..index].contains(entry) {
                self.add_entry(entry, catalogue);
            }
        }
        for name in &catalogue.virtualenvs {
            self.add_base_interpreter(&self.places.workspace.join(name), catalogue);
        }
    }

    fn add_entry(&mut self, entry: &Path, catalogue: &Catalogue) {
        if let Some(prefix) = entry.parent() {
            self.add_base_interpreter(prefix, catalogue);
        }
        let Some(found) = self.resolve(entry).filter(|found| found.is_folder) else { return };
        let known = self.layout.shows(&found.real).is_some();
        if !known && !self.may_show(&found.real) {
            let entry = escaped_path(entry);
            self.notes.push(format!(
                "{entry} is on PATH but not in the cell, as it holds more than programs."
            ));
            return;
        }
        self.offer_resolved(&found, Mode::Ro);
        if !known {
            self.add_prefix_of(&found.real, catalogue);
        }
        // People link programs into `~/bin` and `~/.local/bin` from wherever they unpacked them.
        let home = &self.places.home_as_named;
        if entry == home.join("bin") || entry == home.join(".local/bin") {
            self.add_linked_programs(&found.real, catalogue);
        }
    }

    /// Shows what the programs in the real folder `programs` need from beside it.
    fn add_prefix_of(&mut self, programs: &Path, catalogue: &Catalogue) {
        let is_bin = ["bin", "sbin", "condabin"].iter().any(|name| programs.ends_with(name));
        let Some(prefix) = programs.parent().filter(|prefix| is_bin && self.may_show(prefix))
        else {
            return;
        };
        self.add_prefix_parts(prefix, &catalogue.prefix);
        for (marker, parts) in &catalogue.marked {
            if self.resolver.node(&prefix.join(marker)) != Node::Absent {
                self.add_prefix_parts(prefix, parts);
            }
        }
    }

    /// A part that is a symlink, like a virtualenv's `lib64`, is repeated but not followed.
    fn add_prefix_parts(&mut self, prefix: &Path, parts: &[String]) {
        for part in parts.iter().map(|part| prefix.join(part)) {
            match self.resolver.node(&part) {
                Node::Link(to) => self.layout.link(&part, &to),
                Node::Absent => {}
                Node::File | Node::Folder => drop(self.offer(&part, Mode::Ro)),
            }
        }
    }

    fn add_linked_programs(&mut self, folder: &Path, catalogue: &Catalogue) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MOST_PROGRAMS);
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let Some(program) = self.resolve(&link.path()) else { continue };
            let is_program = || {
                let about = fs::metadata(&program.real);
                about.is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
            };
            if self.layout.shows(&program.real).is_some() {
                self.add_links(&program);
            } else if is_program()
                && self.offer_resolved(&program, Mode::Ro)
                && let Some(programs) = program.real.parent()
            {
                self.add_prefix_of(programs, catalogue);
                self.add_base_interpreter(&programs.join(".."), catalogue);
            }
        }
    }

    /// If `prefix` is a virtualenv, shows the Python that it was made from. A cell may have
    /// written any of this, so nothing is shown but a Python that no cell can have made.
    fn add_base_interpreter(&mut self, prefix: &Path, catalogue: &Catalogue) -> Option<()> {
        let settings = self.resolver.resolve(&prefix.join("pyvenv.cfg"))?;
        let settings = read_settings(&settings.real)?;
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let (_, named) = pairs.find(|(key, _)| key.trim() == "home")?;
        // With `..`, the way could pass by any symlink of the host, which the cell would then see.
        named.split('/').all(|name| name.trim() != "..").then_some(())?;
        let programs = self.resolve(Path::new(named.trim()))?;
        let base = programs.real.parent().filter(|_| programs.real.ends_with("bin"))?;
        if self.layout.shows(&programs.real).is_none() {
            (!is_kernels(base) && !self.is_cells(&programs.real) && is_python(base))
                .then_some(())?;
            self.add_prefix_parts(base, &catalogue.python);
        }
        self.add_links(&programs);
        Some(())
    }
}

/// Looks for the landmark by which Python itself finds its library, and for the interpreter.
fn is_python(prefix: &Path) -> bool {
    let libraries = ["lib", "lib64"].into_iter().flat_map(|lib| fs::read_dir(prefix.join(lib)));
    libraries.flatten().flatten().any(|library| {
        let name = library.file_name();
        ["python", "pypy"].iter().any(|kind| name.to_string_lossy().starts_with(kind))
            && library.path().join("os.py").is_file()
            && prefix.join("bin").join(name).is_file()
    })
}
