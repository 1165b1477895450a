//! What Claude Code tells only its hooks: where each call comes from, and where its plan is kept.

mod checkout;
mod origin;
mod plan_file;

pub use self::checkout::{WORKTREES, branches_from_head, checkout_of, host_of, workspace_for};
pub use self::origin::Origin;
pub use self::plan_file::plan_file;
