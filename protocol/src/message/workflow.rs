//! Describes what agents keep between calls, and the guidance that a project gives them.

use bincode::{Decode, Encode};

use crate::WirePath;

/// Work on the workspace's stored state. These are served in their order, and
/// cannot be cancelled: an `Unlock` always finds what its `Lock` did.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum StateOp {
    /// Reads one owner's list, and is answered with `Todos`.
    ReadTodos(TodoOwner),
    /// Replaces one owner's list, and is answered with `Todos` as they were stored.
    WriteTodos(TodoList),
    /// Reads the lists of all owners, and is answered with `TodoLists`. Those that were changed
    /// last come first.
    ListTodos,
    /// Reads a document, and is answered with `Document`.
    ReadDocument {
        /// The document's name.
        name: String,
        /// Whether a corrupt document is an error. Otherwise it reads as absent.
        strict: bool,
    },
    /// Writes or clears a document, and is answered with `Revision`.
    WriteDocument {
        /// The document's name.
        name: String,
        /// The new value. Without one, the document is cleared.
        json: Option<String>,
        /// If this is given, the write fails unless the document is at this revision.
        if_revision: Option<u64>,
    },
    /// Lists the documents, and is answered with `Documents`.
    ListDocuments,
    /// Takes a lock, and fails at once if it is held. The lock lasts until `Unlock` or the cell's
    /// end.
    Lock {
        /// The lock's name, which all cells of the workspace share.
        name: String,
        /// The secret that `Unlock` must show.
        token: String,
    },
    /// Frees a lock that this cell holds.
    Unlock {
        /// The lock's name.
        name: String,
        /// The token that `Lock` was given.
        token: String,
    },
    /// Stores a memory, and is answered with `Memories`, as are `Recall` and `Forget`.
    Record {
        /// A short heading, whose words count more in a query.
        title: String,
        /// The text of the memory.
        body: String,
        /// Further words by which a query can find it.
        tags: Vec<String>,
    },
    /// Finds memories, with the best matches first.
    Recall {
        /// The words to look for. With none, the newest memories come first.
        query: String,
        /// The room for the answer.
        max_bytes: u64,
    },
    /// Removes a memory.
    Forget {
        /// The memory's [`Memory::id`].
        id: String,
    },
}

/// The outcome of a [`StateOp`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct StateReply {
    /// What the operation read or stored.
    pub found: Stored,
    /// Sentences on files that could not be read, or were moved aside.
    pub notes: Vec<String>,
}

/// What a [`StateOp`] read or stored.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Stored {
    /// A lock was taken or freed.
    Done,
    /// The items of one owner's list.
    Todos(Vec<Todo>),
    /// The lists of several owners.
    TodoLists(Vec<TodoList>),
    /// One document, as it is now.
    Document {
        /// Its value, unless it is absent or cleared.
        json: Option<String>,
        /// Its revision, which is 0 if it has no value.
        revision: u64,
    },
    /// The revision that a read would give after the write.
    Revision(u64),
    /// The name and the revision of each document.
    Documents(Vec<(String, u64)>),
    /// The memories that were recorded, recalled or forgotten.
    Memories {
        /// Those that fit in the answer.
        memories: Vec<Memory>,
        /// How many further matches did not fit.
        omitted: u64,
    },
}

/// Says whose a todo list is.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct TodoOwner {
    /// The folder that the list is for, as a path from the workspace if it lies there.
    pub scope: String,
    /// The name of a role that keeps its lists apart.
    pub role: Option<String>,
}

/// A todo list with its owner.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct TodoList {
    /// Whose list it is.
    pub owner: TodoOwner,
    /// The items, in their order.
    pub todos: Vec<Todo>,
}

/// One item of a todo list.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Todo {
    /// What is to be done.
    pub title: String,
    /// How far it has come.
    pub status: TodoStatus,
}

/// Says how far an item of a todo list has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub enum TodoStatus {
    /// Nobody has begun it.
    Pending,
    /// Work on it has begun.
    InProgress,
    /// It is finished.
    Done,
}

/// A short note that an agent has recorded.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Memory {
    /// A name that is made from the content, so the same note always has the same one.
    pub id: String,
    /// Its heading.
    pub title: String,
    /// Its text.
    pub body: String,
    /// Further words by which a query can find it.
    pub tags: Vec<String>,
    /// The body was cut to fit.
    pub cut: bool,
}

/// What a project tells its agents.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Guidance {
    /// The guidance files, from the workspace's top downwards.
    pub files: Vec<Guide>,
    /// The skills that fit in the answer, in the order of their names.
    pub skills: Vec<Skill>,
    /// How many further skills did not fit.
    pub omitted_skills: u64,
    /// Sentences on files that exist but could not be read.
    pub notes: Vec<String>,
}

/// One file of guidance, such as an `AGENTS.md`.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Guide {
    /// The file's absolute path.
    pub path: WirePath,
    /// As much of its text as fits.
    pub content: String,
    /// If it was cut, the first line that is not whole, counted from 1.
    pub next_line: Option<u64>,
}

/// One entry in a project's list of skills.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Skill {
    /// The name in its front matter, or else that of its folder.
    pub name: String,
    /// What its front matter says that it is for.
    pub description: String,
    /// The absolute path of its `SKILL.md`.
    pub path: WirePath,
}
