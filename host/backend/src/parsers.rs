//! The code that reads an image's accounts and the host's settings, exported for the fuzz targets.

pub use crate::container::account::Account;
pub use crate::container::image::Contents as ImageContents;
pub use crate::java::with_authorities as java_store_with;
pub use crate::native::view::redact::{Syntax as SettingsSyntax, redacted as redacted_settings};
pub use crate::native::view::system_files::{ssh_includes, with_dns};
