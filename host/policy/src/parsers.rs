//! The code that reads a policy's values, exported for the fuzz targets.

pub use crate::base_url::BaseUrl;
pub use crate::command_line::{Prefix, words as command_words};
pub use crate::dotenv::{is_name as is_variable_name, parse as parse_dotenv};
pub use crate::pattern::{Pattern, file_pattern};
