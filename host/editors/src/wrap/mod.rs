//! Other MCP servers, and how one is put into a cell of its own.
//!
//! A wrapped `entry` starts `hotcell wrapped` with the server's own command behind it, and keeps its
//! variables. What the cell may do is not in the entry, which may be shared: it is in a policy file
//! of the user's, which `terms` writes. `checks` refuses what could not work, or would widen the cell.

mod checks;
mod entry;
mod paths;
mod terms;

use std::path::PathBuf;

use hotcell_places::Places;

pub(crate) use self::checks::check;
pub(crate) use self::entry::OtherServer;
pub use self::terms::Terms;
pub(crate) use self::terms::{TEMPLATE, implied};

/// Spells a server's name as a file name.
pub fn file_name(name: &str) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(spell).collect()
}

/// The policy of the server `name`, which is the workspace's own unless it `is_users` for every
/// project. A name alone would let a clone's server claim the keys of another project's.
pub fn policy_file(places: &Places, name: &str, is_users: bool) -> PathBuf {
    let all = places.config.join("servers");
    let folder = if is_users { all } else { all.join(places.workspace_key()) };
    folder.join(file_name(name) + ".toml")
}
