//! The files that steer Mercurial, Sapling, Jujutsu, Breezy, Darcs and Pijul.
//!
//! The default policy's rules find and protect them. This adds what a pattern cannot say: they lead
//! to further files, and some versions of them are harmless.

mod pointers;
mod settings;
pub mod user;

use std::path::Path;

use self::pointers::Pointer;
use self::settings::Dialect;
use super::pass::Pass;
use super::protected::{Protected, Reason};

const LARGEST: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Part {
    Settings(Dialect),
    Pointer(Pointer),
    ConfigId,
}

impl Part {
    /// What a file is, going by the reason for which it is protected.
    pub fn of(reason: &Reason) -> Option<Self> {
        let Reason::Rule(rule) = reason else { return None };
        Some(match rule.pattern.strip_prefix("**/")? {
            ".hg/hgrc" | ".hg/hgrc-not-shared" | ".sl/config" | ".git/sl/config" => {
                Self::Settings(Dialect::Mercurial)
            }
            ".bzr/branch/branch.conf" => Self::Settings(Dialect::Breezy),
            "_darcs/prefs/defaults" | "_darcs/prefs/prefs" => Self::Settings(Dialect::Darcs),
            ".pijul/config" | ".pijul/config.toml" => Self::Settings(Dialect::Pijul),
            ".hg/sharedpath" => Self::Pointer(Pointer::Share { folder: ".hg", settings: "hgrc" }),
            ".sl/sharedpath" => Self::Pointer(Pointer::Share { folder: ".sl", settings: "config" }),
            ".jj/repo" => Self::Pointer(Pointer::JujutsuRepository),
            ".jj/repo/store/git_target" | ".sl/store/gitdir" => Self::Pointer(Pointer::GitStore),
            ".jj/repo/config-id" | ".jj/workspace-config-id" => Self::ConfigId,
            _ => return None,
        })
    }
}

/// Protects what `file` leads to.
pub fn follow(file: &Path, reason: &Reason, protected: &mut Protected, pass: &mut Pass) {
    let content = || hotcell_fs::read(&hotcell_fs::trace(file).end, LARGEST).unwrap_or_default();
    match (Part::of(reason), reason) {
        (Some(Part::Settings(Dialect::Mercurial)), _) | (_, Reason::Included) => {
            for included in settings::includes(&content()) {
                protected.name(&file.with_file_name(included), &Reason::Included, pass);
            }
        }
        (Some(Part::Pointer(pointer)), _) => pointer.follow(file, &content(), protected, pass),
        _ => {}
    }
}
