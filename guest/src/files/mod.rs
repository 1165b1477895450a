//! Implements the file tools. They run in a file worker that is confined like a
//! command, so the kernel decides what they may touch.

mod cause;
mod change;
pub mod edit;
mod image;
mod locate;
pub mod patch;
mod plain;
mod read;
pub mod text;
mod tree;

use std::fs::File;
use std::path::Path;

use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Fault, FaultKind, FileCall, FileOp, FileReply};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::workflow::{context, scope};
use cause::{Cause, Failure};
pub use locate::refuse;
use locate::{Goal, Place, locate};

/// An operation that writes asks `cancelled` before it begins to, and not again.
pub fn perform(call: &FileCall, cancelled: &dyn Fn() -> bool) -> Result<FileReply, Fault> {
    let cwd = call.cwd.as_path();
    if !cwd.is_absolute() {
        return Err(Fault::new(FaultKind::BadFolder, "the working folder is not absolute"));
    }
    // From the root and not from our own folder, whose way may have led through /proc.
    let whole = |path: &WirePath| cwd.join(path.as_path());
    let done = match &call.op {
        &FileOp::Read { ref path, first_line, skip, lines, max_bytes } => {
            let range = read::Range { first_line, skip, lines, max_bytes };
            at(&whole(path), Goal::File, |place| read::page(place, range).map(FileReply::Read))
        }
        FileOp::Write { path, content } => change::write(&whole(path), content, cancelled),
        FileOp::Edit { path, old, new, all } => edit::file(&whole(path), old, new, *all, cancelled),
        FileOp::Patch { patch, home } => {
            let source = patch::Source::new(patch);
            let sections = source.parse().map_err(|why| {
                Fault::new(FaultKind::Other, format!("cannot read the patch: {why}"))
            })?;
            patch::apply(&sections, cwd, home.as_path(), cancelled)
        }
        FileOp::Search(query) => {
            at(&whole(&query.path), Goal::Tree, |place| tree::search(place, query))
        }
        FileOp::List { path, depth, max_bytes } => {
            at(&whole(path), Goal::Tree, |place| tree::list(place, *depth, *max_bytes))
        }
        FileOp::Image { path } => at(&whole(path), Goal::File, image::read),
        FileOp::Bytes(path) => plain::bytes(&whole(path)),
        FileOp::Examine(path) => plain::examine(&whole(path)),
        FileOp::Names(path) => plain::names(&whole(path)),
        FileOp::MakeFolder { path, with_parents } => {
            plain::make_folder(&whole(path), *with_parents)
        }
        FileOp::Remove { path, with_content } => plain::remove(&whole(path), *with_content),
        FileOp::Scope { path } => Ok(FileReply::Scope(scope::resolve(path.as_path())?)),
        FileOp::Context { top, skill, max_bytes } => Ok(FileReply::Context(context::gather(
            top.as_path(),
            cwd,
            skill.as_deref(),
            *max_bytes,
        )?)),
    };
    Ok(done.unwrap_or_else(|(path, cause)| FileReply::Failed {
        path: WirePath::new(path),
        fault: cause.into(),
    }))
}

/// Does `work` where `path` leads, and blames a failure on that place.
fn at(
    path: &Path,
    goal: Goal,
    work: impl FnOnce(&Place) -> Result<FileReply, Cause>,
) -> Result<FileReply, Failure> {
    let place = locate(path, goal)?;
    work(&place).map_err(|cause| (place.path, cause))
}

/// Opens `path` as the file tools would. None if nothing or a folder is there.
pub fn open_if_present(path: &Path) -> Result<Option<File>, Fault> {
    let place = locate(path, Goal::Tree).map_err(|(_, cause)| cause);
    match place.and_then(|it| (!it.is_folder()).then(|| it.open(OFlags::RDONLY)).transpose()) {
        Err(Cause::System(Errno::NOENT | Errno::NOTDIR)) => Ok(None),
        opened => Ok(opened?),
    }
}
