//! Git, read from its files: the brain never runs it.

mod allowed;
mod blobs;
mod config;
mod entries;
mod facts;
mod index;
mod layout;
mod links;
mod logins;
mod made;
mod paths;
mod publish;
mod repositories;
mod rerere;
mod sequencer;
pub mod tracked;
mod user;
mod work_tree;

pub use allowed::is_plain_url;
pub use facts::Facts;
pub use layout::{git_folders, is_git_folder};
pub use logins::{included_by, without_credentials};
pub use made::direct;
pub use publish::CellGit;
pub use repositories::Repositories;
pub use user::UserGit;
