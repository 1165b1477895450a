//! Keeps the host's git from obeying anything that work wrote.

mod cell_made;
mod links;
mod publish;
mod repositories;
mod rerere;
mod sequencer;
mod user;
mod work_tree;

pub use cell_made::resolve_without_symlinks;
pub use publish::CellGit;
pub use repositories::Repositories;
pub use user::UserGit;
