//! Sets editors and other MCP clients up to work through hotcell, and takes that back.
//!
//! The `catalogue` says, as data, what each [`Editor`] needs. A [`Plan`] works out every [`Change`]
//! to the settings files before it makes one, edits the text through its `syntax` so that comments
//! survive, and keeps `receipts` from which `init --remove` undoes just those edits. [`audit`]
//! reads the same settings to tell `doctor` what still bypasses the cell. Codex can also
//! keep its own tools, and have a cell as their `executor`, [`claude`] has what Claude Code's hooks
//! need, and [`wrap`] puts another server into a cell.
//!
//! Settings are shared with teammates, so they name no path of this machine: `launch` keeps those.
//! When a client starts the server, [`project_workspace`] finds the workspace again, and
//! [`Corrections`] vets the variables that came with the client.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod audit;
mod catalogue;
pub mod claude;
mod corrections;
mod dotenv;
mod edit;
mod evidence;
mod executor;
mod file;
mod launch;
mod opencode;
pub mod parsers;
mod plan;
mod receipts;
mod server;
mod syntax;
mod variables;
pub mod wrap;

pub use self::audit::{Audit, audit, is_set_up};
pub use self::catalogue::Editor;
pub use self::corrections::Corrections;
pub use self::launch::project_workspace;
pub use self::plan::{Change, Choices, Plan};

/// The server's name in every client. What bears it in a settings file is hotcell's own.
const NAME: &str = "hotcell";
