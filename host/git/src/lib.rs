//! Reads a git repository from its files. The brain never runs git, because a repository's
//! configuration can make git run any program, and work in a cell can write to the repository.
//! Every file is therefore taken for hostile, and is read within bounds.
//!
//! [`layout`] finds a repository's folders. [`config`] parses and writes its settings, [`paths`]
//! follows their includes, and [`allowed`] says which settings are harmless. [`Index`] and
//! [`tracked`] say what git has of a work tree's files. [`merge()`] takes over a cell's change to
//! the settings key by key, and [`History`] says which bytes the host's side had in its commits.
//! The guard uses all of these. Checkpoints need only a [`RepositoryReader`], which gives them the
//! [`Head`], the tracked paths and the excludes. [`undo`] takes a change out of git's own files.
//!
//! [`user`] finds the person's own configuration, [`outline`] spells out its includes, and
//! [`carried`] says which of it a cell gets. [`Outside`] lists the host's folders that a cell needs.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod allowed;
pub mod alternates;
pub mod carried;
pub mod commands;
pub mod config;
mod effective;
mod entries;
mod history;
pub mod hooks;
mod index;
pub mod jujutsu;
pub mod layout;
mod logins;
mod merge;
mod objects;
pub mod outline;
mod outside;
pub mod parsers;
pub mod paths;
mod reader;
#[cfg(test)]
mod testing;
pub mod tracked;
pub mod undo;
pub mod user;

pub use self::allowed::is_plain_url;
pub use self::effective::{Effective, current_branch};
pub use self::history::{BlobKind, Choice, History};
pub use self::index::Index;
pub use self::layout::{git_folders, is_git_folder};
pub use self::logins::{CleanedConfig, holds_credential, included_by, without_credentials};
pub use self::merge::{Merged, merge};
pub use self::outside::Outside;
pub use self::reader::{Head, LARGEST_PACKED_REFS, LARGEST_REF, RepositoryReader};
