//! Git, read from its files: the brain never runs it.
#![forbid(unsafe_code)]

pub mod allowed;
mod blobs;
pub mod config;
pub mod entries;
pub mod index;
pub mod layout;
mod logins;
pub mod paths;
mod reader;
pub mod tracked;

pub use self::allowed::is_plain_url;
pub use self::layout::{git_folders, is_git_folder};
pub use self::logins::{included_by, without_credentials};
pub use self::reader::{Head, RepositoryReader};
