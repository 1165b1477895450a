//! The rest of `PATH`: installations that the catalogue does not know, and virtualenvs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hotcell_git::Outside;
use hotcell_policy::Mode;
use hotcell_text::escaped_path;

use super::catalogue::Catalogue;
use super::planner::Planner;
use super::resolve::{Node, read_settings};
use crate::outside::is_private;
use crate::system::is_kernels;

const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

impl Planner<'_> {
    pub fn add_search_path(&mut self, catalogue: &Catalogue, outside: &Outside) {
        let path = env::var_os("PATH").unwrap_or_else(|| USUAL_PATH.into());
        let mut entries: Vec<_> = env::split_paths(&path).collect();
        entries.retain(|entry| !self.policy.shuns(entry, self.places));
        let on_path = entries.len();
        self.env.insert("PATH".into(), env::join_paths(&entries).unwrap_or(path));
        for variable in &catalogue.installations {
            entries.extend(self.pass_folder(variable).map(|prefix| prefix.join("bin")));
        }
        self.pass_folder("LD_LIBRARY_PATH");
        let mut folders = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            if !entries[..index].contains(entry) {
                folders.extend(self.add_entry(entry, catalogue).filter(|it| !folders.contains(it)));
            }
        }
        for objects in &outside.objects {
            self.offer(objects, Mode::Ro);
        }
        for hooks in &outside.hooks {
            let found = self.resolve(hooks).filter(|found| self.offer_searched(found));
            folders.extend(found.map(|found| found.real));
        }
        for hook in &outside.hook_files {
            self.add_hook_file(hook, catalogue);
        }
        for program in &outside.programs {
            self.add_named_program(program, catalogue);
        }
        for name in &catalogue.virtualenvs {
            self.add_base_interpreter(&self.places.workspace.join(name), catalogue);
        }
        self.add_programs_in(folders, catalogue);
        self.note_namesakes(&entries[..on_path]);
    }

    /// A project's symlink may have chosen the file, so nothing beside it comes along.
    fn add_hook_file(&mut self, named: &Path, catalogue: &Catalogue) -> Option<()> {
        let found = self.resolve(named)?;
        if !is_private(&found.real, self.places, self.policy) {
            self.offer_resolved(&found, Mode::Ro);
            self.add_program(named, catalogue);
        }
        Some(())
    }

    /// Returns the real folder, if the cell sees it.
    fn add_entry(&mut self, entry: &Path, catalogue: &Catalogue) -> Option<PathBuf> {
        if let Some(prefix) = entry.parent() {
            self.add_base_interpreter(prefix, catalogue);
        }
        let found = self.resolver.resolve(entry).filter(|found| found.is_folder)?;
        if self.resolve(entry).is_none() {
            self.leave_out_steered_folder(entry, &found);
            return None;
        }
        let known = self.layout.shows(&found.real).is_some();
        if !known && !self.may_show(&found.real) {
            let entry = escaped_path(entry);
            self.notes.push(format!(
                "{entry} is on PATH but not in the cell, as it holds more than programs."
            ));
            return None;
        }
        if !known {
            self.add_prefix_of(&found.real, catalogue);
        }
        self.offer_folder(&found);
        Some(found.real)
    }

    /// Shows what the programs in the real folder `programs` need from beside it.
    pub fn add_prefix_of(&mut self, programs: &Path, catalogue: &Catalogue) {
        let is_bin = ["bin", "sbin", "condabin"].iter().any(|name| programs.ends_with(name));
        let Some(prefix) = programs.parent().filter(|prefix| is_bin && self.may_show(prefix))
        else {
            return;
        };
        // A cell can make any marker, so in a workspace one brings nothing but itself.
        let is_cells = self.is_cells(programs);
        let (mut parts, mut is_installation) = (Vec::from_iter(&catalogue.prefix), false);
        for (marker, more) in &catalogue.marked {
            if self.resolver.node(&prefix.join(marker)) != Node::Absent {
                parts.extend(more.iter().filter(|part| !is_cells || *part == marker));
                is_installation |= !is_cells && more.iter().any(|part| part != marker);
            }
        }
        self.add_prefix_parts(prefix, parts, is_installation);
    }

    /// A part that is a symlink, like a virtualenv's `lib64`, is repeated but not followed.
    fn add_prefix_parts(&mut self, prefix: &Path, parts: Vec<&String>, is_installation: bool) {
        for part in parts.iter().map(|part| prefix.join(part)) {
            match self.resolver.node(&part) {
                Node::Link(to) => self.layout.link(&part, &to),
                Node::Absent => {}
                Node::Folder if !is_installation => {
                    _ = self.resolve(&part).is_some_and(|found| self.offer_folder(&found));
                }
                Node::File if !is_installation && is_private(&part, self.places, self.policy) => {}
                Node::File | Node::Folder => drop(self.offer(&part, Mode::Ro)),
            }
        }
    }

    /// If `prefix` is a virtualenv, shows the Python that it was made from. A cell may have
    /// written any of this, so nothing is shown but a Python that no cell can have made.
    pub fn add_base_interpreter(&mut self, prefix: &Path, catalogue: &Catalogue) -> Option<()> {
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
            self.add_prefix_parts(base, catalogue.python.iter().collect(), true);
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
