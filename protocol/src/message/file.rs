//! Describes the operations behind the file tools, and their outcomes.

use bincode::{Decode, Encode};

use super::{Fault, Fence, Guidance};
use crate::WirePath;

/// The most bytes in an image.
pub const MAX_IMAGE: u64 = 10 << 20;
/// The most bytes in a file that is read whole.
pub const MAX_WHOLE_FILE: u64 = 30 << 20;
/// The most names in a folder that is read whole.
pub const MAX_NAMES: usize = 65_536;

/// Work for a file tool. It runs confined like a command.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct FileCall {
    /// Where relative paths start.
    pub cwd: WirePath,
    /// Whether the operation sees every mount read-only.
    pub read_only: bool,
    /// What to do.
    pub op: FileOp,
    /// The gate notes the changes of the operation under this name, if it has one.
    pub author: Option<super::journal::Author>,
    /// The bounds that the client has asked for, if any.
    pub fence: Option<Fence>,
}

impl FileCall {
    /// An operation that may do all that the cell allows.
    pub fn new(cwd: WirePath, op: FileOp) -> Self {
        Self { cwd, read_only: false, op, author: None, fence: None }
    }
}

/// One operation on files. A relative path starts at the call's `cwd`.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum FileOp {
    /// Reads as many whole lines as fit in `max_bytes`, or else part of the first.
    Read {
        /// The text file to read.
        path: WirePath,
        /// The line to start at, counted from 1.
        first_line: u64,
        /// How many bytes of the first line to pass over.
        skip: u64,
        /// The most lines to return.
        lines: Option<u64>,
        /// The most bytes to return.
        max_bytes: u64,
    },
    /// Gives a file its whole content, and makes it if it is missing.
    Write {
        /// The file to write.
        path: WirePath,
        /// All that the file is to hold.
        content: Vec<u8>,
    },
    /// Replaces `old`, which must occur once unless `all` is set.
    Edit {
        /// The text file to change.
        path: WirePath,
        /// The text to find.
        old: Vec<u8>,
        /// The text that takes its place.
        new: Vec<u8>,
        /// Whether every occurrence is replaced.
        all: bool,
    },
    /// Applies a patch in either format, whole or not at all.
    Patch {
        /// The text of a unified diff, or of the `*** Begin Patch` format.
        patch: Vec<u8>,
        /// What `~` means in its paths.
        home: WirePath,
    },
    /// Finds files, or lines in them.
    Search(Query),
    /// Lists a folder level by level.
    List {
        /// The folder to list.
        path: WirePath,
        /// How many levels to list. At 1 those are the folder's own entries.
        depth: u64,
        /// The room for the answer. The deepest entries are left out first.
        max_bytes: u64,
    },
    /// Reads an image of at most [`MAX_IMAGE`] bytes.
    Image {
        /// The file of the image.
        path: WirePath,
    },
    /// Finds the folder that `path` leads to, which must be `cwd` or lie beneath it.
    Scope {
        /// The folder as the caller named it.
        path: WirePath,
    },
    /// Gathers the guidance files and skills from `cwd` up to `top`, or the file of one skill.
    Context {
        /// The highest folder to look in.
        top: WirePath,
        /// The name of the one skill to read.
        skill: Option<String>,
        /// The room that the files and the list of skills share.
        max_bytes: u64,
    },
    /// Reads a whole file of at most [`MAX_WHOLE_FILE`] bytes.
    Bytes(WirePath),
    /// Tells what a path leads to.
    Examine(WirePath),
    /// Reads all names of a folder, which has at most [`MAX_NAMES`].
    Names(WirePath),
    /// Makes a folder.
    MakeFolder {
        /// The folder to make.
        path: WirePath,
        /// Whether those above it are made too, and it may exist already.
        with_parents: bool,
    },
    /// Removes a file, a symlink or a folder.
    Remove {
        /// The name to remove.
        path: WirePath,
        /// Whether a folder that is not empty goes too.
        with_content: bool,
    },
}

impl FileOp {
    /// Whether the operation changes nothing, so that it can be stopped at any moment.
    pub fn only_reads(&self) -> bool {
        match self {
            Self::Read { .. } | Self::Search(_) | Self::List { .. } | Self::Image { .. } => true,
            Self::Scope { .. } | Self::Context { .. } => true,
            Self::Bytes(_) | Self::Examine(_) | Self::Names(_) => true,
            Self::MakeFolder { .. } | Self::Remove { .. } => false,
            Self::Write { .. } | Self::Edit { .. } | Self::Patch { .. } => false,
        }
    }
}

/// Says what a search looks for, and where.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Query {
    /// The folder to search, or one file.
    pub path: WirePath,
    /// A regular expression. Without it, each file is a hit.
    pub pattern: Option<String>,
    /// Only files that match this pattern are searched.
    pub glob: Option<String>,
    /// Whether `pattern` matches letters of either case.
    pub ignore_case: bool,
    /// How many lines to show on each side of a match.
    pub context: u64,
    /// Whether the files that git ignores are searched too.
    pub include_ignored: bool,
    /// The most hits to return, not counting the lines of context.
    pub limit: u64,
    /// The room for the answer.
    pub max_bytes: u64,
}

/// The outcome of a [`FileOp`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum FileReply {
    /// The operation failed at one path.
    Failed {
        /// The absolute path, with symlinks resolved as far as they could be.
        path: WirePath,
        /// What went wrong. Its message is the cause alone.
        fault: Fault,
    },
    /// Answers `Read` with part of the file.
    Read(Page),
    /// Answers `Write` and `MakeFolder` with the absolute path, with symlinks resolved.
    Written(WirePath),
    /// Answers `Edit`.
    Edited {
        /// The file's absolute path, with symlinks resolved.
        path: WirePath,
        /// How many occurrences were replaced.
        replacements: u64,
        /// The line where the first one starts, counted from 1.
        line: u64,
        /// Whether the old text matched only with whitespace ignored.
        drifted: bool,
    },
    /// Answers `Patch`.
    Patched {
        /// What the patch did to each path.
        changes: Vec<Change>,
        /// Whether some hunk matched only with whitespace ignored.
        drifted: bool,
    },
    /// Answers `Search`.
    Found {
        /// The files or the lines that were found.
        hits: Vec<Hit>,
        /// Why hits may be missing, if any may be.
        cut: Option<Cut>,
    },
    /// Answers `List`.
    Listed {
        /// What lies in the folder, down to the depth that was asked for.
        entries: Vec<Entry>,
        /// Why entries are missing, if any are.
        cut: Option<Cut>,
    },
    /// Answers `Image`.
    Image {
        /// The absolute path of the file, with symlinks resolved.
        path: WirePath,
        /// The format that the file's first bytes show.
        format: ImageFormat,
        /// The whole file.
        content: Vec<u8>,
    },
    /// Answers `Scope` with the folder's absolute path, with symlinks resolved.
    Scope(WirePath),
    /// Answers `Context`.
    Context(Guidance),
    /// Answers `Bytes`.
    Bytes(Vec<u8>),
    /// Answers `Examine`.
    Examined(About),
    /// Answers `Names`, in their order.
    Names(Vec<Name>),
    /// Answers `Remove`.
    Removed,
}

/// What a path leads to.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct About {
    /// The absolute path, with symlinks resolved.
    pub real: WirePath,
    /// Whether it leads to a folder.
    pub is_folder: bool,
    /// Whether it leads to a regular file.
    pub is_file: bool,
    /// Whether the path's last name is a symlink.
    pub is_symlink: bool,
    /// The length in bytes.
    pub size: u64,
    /// In milliseconds since 1970, or 0 where the file system does not tell.
    pub created_ms: u64,
    /// In milliseconds since 1970.
    pub modified_ms: u64,
}

/// One name in a folder, and what it leads to.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Name {
    /// The name alone.
    pub name: WirePath,
    /// Whether it leads to a folder.
    pub is_folder: bool,
    /// Whether it leads to a regular file.
    pub is_file: bool,
    /// Whether it is a symlink.
    pub is_symlink: bool,
}

/// Part of a text file.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Page {
    /// The bytes that were read, with their line endings.
    pub content: Vec<u8>,
    /// How many lines the file has, unless it is too large to count.
    pub total_lines: Option<u64>,
    /// The line after the last one of `content`, unless the file ends first.
    pub next_line: Option<u64>,
    /// If the first line did not fit, the `skip` that reads on in it.
    pub next_skip: Option<u64>,
}

/// What a patch did to one path.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Change {
    /// The absolute path, with symlinks resolved.
    pub path: WirePath,
    /// What happened there.
    pub kind: ChangeKind,
}

/// Says what a patch did to a path.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum ChangeKind {
    /// The patch made the file.
    Added,
    /// The patch changed a file that was there.
    Updated,
    /// The patch removed the file.
    Deleted,
    /// The patch moved a file to this path, and may have changed it too.
    Moved {
        /// The path that the file had before.
        from: WirePath,
    },
}

/// A line that a search found, or without a pattern a file.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Hit {
    /// The file's path from the query's, which is empty if the query names the file.
    pub path: WirePath,
    /// The line, if the query has a pattern.
    pub line: Option<FoundLine>,
}

/// A line that matched a search, or stands near one that did.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct FoundLine {
    /// The line's number, counted from 1.
    pub number: u64,
    /// The line without its ending. A long one is cut.
    pub text: String,
    /// This is false for a line of context.
    pub matched: bool,
}

/// Why an answer is not complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum Cut {
    /// The answer has as many items as it may.
    Count,
    /// The answer has as many bytes as it may.
    Size,
    /// The operation ran out of time.
    Time,
    /// A file has a line, or a folder has more names, than can be held.
    Oversized,
}

/// One name in a listing.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Entry {
    /// Its path from the listed folder.
    pub path: WirePath,
    /// What it is.
    pub kind: EntryKind,
}

/// Says what an [`Entry`] is. A symlink is not followed.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum EntryKind {
    /// It is a regular file.
    File {
        /// The file's length in bytes.
        size: u64,
    },
    /// It is a folder.
    Folder,
    /// It is a symbolic link.
    Symlink {
        /// The link's target, as it is stored.
        to: WirePath,
    },
    /// It is something else, such as a socket, a named pipe or a device.
    Other,
}

/// The formats of image that models take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum ImageFormat {
    /// The media type is `image/png`.
    Png,
    /// The media type is `image/jpeg`.
    Jpeg,
    /// The media type is `image/gif`.
    Gif,
    /// The media type is `image/webp`.
    Webp,
}
