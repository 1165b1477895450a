//! Paths, which the protocol has as `file:` URIs.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// Codex compares URIs as text, so this is the set that it encodes.
#[rustfmt::skip]
const ENCODED: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?').add(b'\\').add(b'`')
    .add(b'{').add(b'}');

/// An absolute path in the cell.
#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct FileUri(pub PathBuf);

impl TryFrom<String> for FileUri {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = text.strip_prefix("file://").filter(|path| path.starts_with('/'));
        let bytes = percent_decode_str(path.ok_or("a path must start with file:///")?).collect();
        Ok(Self(OsString::from_vec(bytes).into()))
    }
}

impl From<FileUri> for String {
    fn from(FileUri(path): FileUri) -> Self {
        format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ENCODED))
    }
}
