//! Keeps the host's git from obeying anything that work wrote.

mod links;
mod made;
mod publish;
mod repositories;
mod rerere;
mod sequencer;
mod user;
mod work_tree;

pub use made::direct;
pub use publish::CellGit;
pub use repositories::Repositories;
pub use user::UserGit;
