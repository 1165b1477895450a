//! The code that reads what work or a model has written, exported for the fuzz targets.

pub use crate::files::edit::file as edit_file;
pub use crate::files::patch::Source as Patch;
pub use crate::files::text::{Hunk, Mark, Text, apply as apply_hunks};
pub use crate::mount_table::parse as parse_mount_table;
pub use crate::processes::parse_stat;
pub use crate::relay::dns::answer as answer_dns_query;
pub use crate::workflow::ranking::Query as MemoryQuery;
pub use crate::workflow::skills::find as find_skills;
