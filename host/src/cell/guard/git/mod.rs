//! Git, read from its files: the brain never runs it.

mod allowed;
mod config;
mod entries;
mod facts;
mod index;
mod layout;
mod made;
mod publish;
mod repositories;
mod user;
mod work_tree;

pub use facts::Facts;
pub use layout::{git_folders, is_git_folder};
pub use publish::CellGit;
pub use repositories::Repositories;
pub use user::UserGit;
