//! Setting editors and agents up to work through hotcell, and taking that back.
//!
//! The `catalogue` says what each client needs. A `plan` makes those `edit`s to the text of each
//! `file`, through its `syntax`, and keeps `receipts` from which they can be undone. The settings
//! name no path of this machine: `launch` keeps those. `audit` reads the settings for `doctor`.
//! When a client starts the server, `corrections` vets the `variables` that came with it.
#![forbid(unsafe_code)]

mod audit;
mod catalogue;
mod corrections;
mod dotenv;
mod edit;
mod file;
pub mod launch;
mod opencode;
mod plan;
mod receipts;
mod server;
mod syntax;
mod variables;

pub use self::audit::{Audit, audit, is_set_up};
pub use self::catalogue::Editor;
pub use self::corrections::Corrections;
pub use self::plan::{Change, Plan};

/// The server's name in every client. What bears it in a settings file is hotcell's own.
const NAME: &str = "hotcell";
