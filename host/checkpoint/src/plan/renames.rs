//! A change names each path as it was at that step. Where an undo does not take back a rename, the
//! steps on one side of it must go to the place that the files have now.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hotcell_store::{Change, Move, Step};
use hotcell_text::escaped_path;

use super::RevertRequest;

/// Fails if the request has a path in a folder that `change` renamed and then made anew. The undo
/// would take the new file away, and leave the old one in the renamed folder.
pub fn require_one_meaning(change: &Change, request: &RevertRequest) -> Result<()> {
    let mut vacated = Vec::<(&Path, &Path)>::new();
    for step in &change.0 {
        let made = match step {
            Step::Edit(it) => it.after.is_some().then_some(&it.path),
            Step::Move(it) => Some(&it.to),
        };
        if let Some((folder, path)) =
            vacated.iter().find(|it| made.is_some_and(|made| it.0 == made))
        {
            let (folder, path) = (escaped_path(folder), escaped_path(path));
            bail!(
                "the change replaced the folder {folder}, so {path} names two files. Name {folder}"
            );
        }
        if let Step::Move(Move { from, to }) = step
            && !request.selects(from)
            && !request.selects(to)
        {
            let within = request.paths.iter().find(|path| path.starts_with(from));
            vacated.extend(within.map(|path| (&**from, &**path)));
        }
    }
    Ok(())
}

/// Takes the renames out of `change` that stay, or that someone has taken back already.
pub fn settle(change: &mut Change, request: &RevertRequest, exists: impl Fn(&Path) -> bool) {
    let mut steps = Vec::with_capacity(change.0.len());
    for step in std::mem::take(&mut change.0) {
        match step {
            Step::Move(it) if !request.selects(&it.from) && !request.selects(&it.to) => {
                carry_earlier(&mut steps, &it)
            }
            step => steps.push(step),
        }
    }
    // These come from the last to the first.
    let mut later = Vec::with_capacity(steps.len());
    for step in steps.into_iter().rev() {
        match step {
            Step::Move(it) if !exists(&it.to) && exists(&it.from) && !explain(&later, &it) => {
                let back = it.reversed();
                later.iter_mut().for_each(|step| carry(step, &back));
            }
            step => later.push(step),
        }
    }
    later.reverse();
    change.0 = later;
}

/// Has `steps` name their paths as if `rename` had come before them.
fn carry_earlier(steps: &mut [Step], rename: &Move) {
    for step in steps.iter_mut().rev() {
        // Before this step, that name was another folder's.
        let is_first = match step {
            Step::Edit(it) => it.path == rename.from && it.before.is_none(),
            Step::Move(it) => rename.from.starts_with(&it.to),
        };
        carry(step, rename);
        if is_first {
            return;
        }
    }
}

/// Whether the `later` steps may be why the old name of `rename` is taken, or its new one free.
fn explain(later: &[Step], rename: &Move) -> bool {
    later.iter().any(|step| {
        let (gone, made) = match step {
            Step::Edit(it) => (it.after.is_none().then_some(&it.path), &it.path),
            Step::Move(it) => (Some(&it.from), &it.to),
        };
        gone.is_some_and(|it| rename.to.starts_with(it)) || rename.from.starts_with(made)
    })
}

fn carry(step: &mut Step, rename: &Move) {
    let carry = |path: &mut PathBuf| {
        if path.starts_with(&rename.from) {
            *path = rename.carry(path);
        }
    };
    match step {
        Step::Edit(it) => carry(&mut it.path),
        Step::Move(it) => [&mut it.from, &mut it.to].into_iter().for_each(carry),
    }
}
