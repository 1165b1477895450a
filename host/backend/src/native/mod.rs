//! A cell made of Linux namespaces.

mod hands_file;
mod keeper;
mod lender;
mod remedy;
pub mod view;

pub use keeper::Keeper;
pub use lender::Lender;
pub use remedy::remedy;
