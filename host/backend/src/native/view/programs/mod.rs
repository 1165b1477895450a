//! Shows what the programs on `PATH` need in order to start: the targets of their symlinks, their
//! interpreters and their libraries.
//!
//! A file that a cell could have written is shown if the person put it on `PATH`, but nothing that
//! it names is.

mod folders;
mod namesakes;
mod needs;
mod unmet;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use hotcell_git::commands::is_code;
use hotcell_policy::Mode;

use self::needs::{Libraries, Needs};
pub use self::unmet::Unmet;
use self::unmet::Why;
use super::catalogue::Catalogue;
use super::planner::Planner;
use super::resolve::{Node, Resolved};
use crate::outside::is_private;

/// How many wrappers, interpreters and libraries may need one another in a row.
const DEEPEST: usize = 8;
/// What lies here came with the distribution, and needs only its like.
#[rustfmt::skip]
const DISTRIBUTION: [&str; 10] = [
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/bin", "/sbin",
    "/nix/store", "/gnu/store",
];
/// The loader looks here too, and `stow` fills it with symlinks.
const LOCAL_LIBRARIES: &str = "/usr/local/lib";

/// The search for the needs of one program on `PATH`.
struct Search<'a, 'b> {
    planner: &'a mut Planner<'b>,
    catalogue: &'a Catalogue,
    program: &'a Path,
    /// The real files that were read.
    read: Vec<PathBuf>,
}

impl Planner<'_> {
    /// Shows `program` and what it needs. Returns whether that took anything, or left anything out.
    pub fn add_program(&mut self, program: &Path, catalogue: &Catalogue) -> bool {
        let before = (self.layout.size(), self.unmet.len());
        Search { planner: self, catalogue, program, read: Vec::new() }
            .add_runnable(program, 0, false);
        before != (self.layout.size(), self.unmet.len())
    }

    /// Shows a program that a setting names, which may be code for an interpreter.
    pub fn add_named_program(&mut self, program: &Path, catalogue: &Catalogue) {
        Search { planner: self, catalogue, program, read: Vec::new() }.add_runnable(
            program,
            0,
            is_code(program),
        );
    }
}

impl Search<'_, '_> {
    /// Shows a file that is run. Code that `is_interpreted` need not be executable.
    fn add_runnable(&mut self, named: &Path, depth: usize, is_interpreted: bool) -> Option<()> {
        let file = self.find(named)?;
        if self.planner.layout.shows(&file.real).is_none() {
            let mode = fs::metadata(&file.real).ok()?.permissions().mode();
            (is_interpreted || mode & 0o111 != 0).then_some(())?;
            self.add_surroundings(&file);
        }
        self.show(&file)?;
        // The interpreter of a virtualenv is a symlink, and finds its packages from where that lies.
        for (link, _) in &file.links {
            let Some(programs) = link.parent().filter(|it| it.ends_with("bin")) else { continue };
            if self.planner.resolver.node(&programs.with_file_name("pyvenv.cfg")) == Node::File {
                self.add_installation(programs);
            }
        }
        self.add_needs(&file.real, depth, &[])
    }

    /// Resolves `named` to a file that a cell may get.
    fn find(&mut self, named: &Path) -> Option<Resolved> {
        let found = self.planner.resolver.resolve(named).filter(|found| !found.is_folder)?;
        let is_shown = self.planner.layout.shows(&found.real).is_some();
        let Planner { places, policy, .. } = *self.planner;
        if self.planner.resolve(named).is_none() {
            if let Some(absent) = self.planner.lacks(&found) {
                self.leave_out(absent, Why::Steered);
            }
            return None;
        }
        if !is_shown && is_private(&found.real, places, policy) {
            self.leave_out(&found.real, Why::Private);
            return None;
        }
        Some(found)
    }

    fn show(&mut self, file: &Resolved) -> Option<()> {
        self.planner.offer_resolved(file, Mode::Ro).then_some(())
    }

    /// Shows the package or the installation that `file` belongs to.
    fn add_surroundings(&mut self, file: &Resolved) -> Option<()> {
        let folder = file.real.parent()?;
        let is_package_name = |link: &Path| {
            let mut above = link.ancestors().skip(1);
            let is_scope =
                |it: &Path| it.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'@');
            above.find(|it| !is_scope(it)).is_some_and(|it| it.ends_with("node_modules"))
        };
        let linked = file.links.iter().rfind(|(link, _)| is_package_name(link));
        if let Some(packages) = folder.ancestors().filter(|it| it.ends_with("node_modules")).last()
        {
            self.planner.offer(packages, Mode::Ro);
        } else if let Some((link, _)) = linked {
            self.add_linked_package(link);
        } else {
            self.add_installation(folder);
        }
        if self.planner.layout.shows(folder).is_none() && self.planner.may_show(folder) {
            self.leave_out(folder, Why::MoreThanPrograms);
        }
        Some(())
    }

    fn add_installation(&mut self, programs: &Path) {
        self.planner.add_prefix_of(programs, self.catalogue);
        self.planner.add_base_interpreter(&programs.join(".."), self.catalogue);
    }

    /// After `npm link`, a package is a project's own folder. So the guard searches it for private
    /// files, and its history stays out.
    fn add_linked_package(&mut self, link: &Path) -> Option<()> {
        let planner = &mut *self.planner;
        let package = planner.resolve(link)?;
        let is_fit = planner.resolver.node(&package.real.join("package.json")) == Node::File
            && !planner.places.workspace.starts_with(&package.real);
        (is_fit && planner.offer_searched(&package)).then_some(())
    }

    /// `inherited` are the folders in which what loads `real` looks for libraries.
    fn add_needs(&mut self, real: &Path, depth: usize, inherited: &[PathBuf]) -> Option<()> {
        if depth == DEEPEST || is_distributions(real) || self.read.iter().any(|it| it == real) {
            return None;
        }
        self.read.push(real.to_owned());
        let Needs { programs, code, mentioned, libraries } = Needs::of(real, self.planner.places)?;
        if self.planner.is_cells(real) {
            programs.iter().for_each(|path| self.leave_out_if_absent(path, Why::Steered));
            let named = code.iter().chain(&mentioned).chain(&libraries.folders);
            named.for_each(|path| self.leave_out_if_absent(path, Why::Mentioned));
            return None;
        }
        programs.iter().for_each(|program| _ = self.add_runnable(program, depth + 1, false));
        code.iter().for_each(|file| _ = self.add_runnable(file, depth + 1, true));
        mentioned.iter().for_each(|path| self.leave_out_if_absent(path, Why::MoreThanPrograms));
        let Libraries { names, mut folders } = libraries;
        folders.extend_from_slice(inherited);
        let by_variable = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let more = env::split_paths(&by_variable).chain([LOCAL_LIBRARIES.into()]);
        let all: Vec<_> = folders.iter().cloned().chain(more).collect();
        for name in &names {
            let Some(library) = all.iter().find_map(|it| self.find(&it.join(name))) else {
                continue;
            };
            if self.add_library(&library).is_some() {
                self.add_needs(&library.real, depth + 1, &folders);
            }
        }
        Some(())
    }

    /// A folder that is for libraries comes whole, since they load others from it as they run.
    fn add_library(&mut self, library: &Resolved) -> Option<()> {
        if self.planner.layout.shows(&library.real).is_none() {
            needs::is_elf(&library.real).then_some(())?;
            let is_for_libraries = |it: &&Path| it.ends_with("lib") || it.ends_with("lib64");
            let is_own = |it: &&Path| it.parent().is_some_and(|top| self.planner.may_show(top));
            if let Some(folder) = library.real.parent().filter(is_for_libraries).filter(is_own) {
                _ = self.planner.resolve(folder).is_some_and(|it| self.planner.offer_folder(&it));
            }
        }
        self.show(library)
    }

    fn leave_out_if_absent(&mut self, named: &Path, why: Why) {
        let Some(Resolved { real, .. }) = self.planner.resolver.resolve(named) else { return };
        if self.planner.layout.shows(&real).is_none() && self.planner.may_show(&real) {
            let is_private = self.planner.policy.paths.private_by_host_rule(&real);
            self.leave_out(&real, if is_private { Why::Private } else { why });
        }
    }

    fn leave_out(&mut self, path: &Path, why: Why) {
        let unmet = Unmet { program: self.program.to_owned(), path: path.to_owned(), why };
        self.planner.unmet.push(unmet);
    }
}

fn is_distributions(real: &Path) -> bool {
    DISTRIBUTION.iter().any(|top| real.starts_with(top))
}
