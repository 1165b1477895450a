//! What a client may ask of a cell. Every front end is a thin layer on this library.
//!
//! A [`Session`] acts for one [`Principal`], a person or an agent, perhaps under a role. It calls
//! [`tools`], streams a command ([`Exec`], [`Running`]), runs one to its end ([`Finished`]), works
//! on whole files ([`FileRequest`]) and attaches to a job. It works alike on an [`OwnCell`], which this process starts and ends, and
//! on a cell that another process keeps, which it reaches through the socket of [`control`].
//!
//! Either way the request is carried out in the process that keeps the cell, by the one `local`
//! session. That asks the `supervisor` for a cell, which starts or relaunches one as needed, and
//! passes each command through the principal's `rights`, where roles are enforced. The job then
//! carries its principal, and its output is redacted unless it is streamed to a person.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod access;
mod attachment;
mod command;
mod config;
pub mod control;
mod files;
mod local;
mod locks;
mod own;
pub mod parsers;
pub mod proposals;
mod rights;
mod running;
mod session;
mod settings;
mod status;
mod supervisor;
pub mod tools;

pub use hotcell_cell::jobs::Principal;

pub use self::access::{AccessCommand, AccessState, AnswerSource, forget_saved_grants};
pub use self::attachment::{AttachEvent, AttachInput, Attachment};
pub use self::command::{Exec, Finished};
pub use self::config::CellConfig;
pub use self::files::{FileAnswer, FileRequest};
pub use self::locks::token;
pub use self::own::{Adapt, Checkpoints, Learning, OwnCell, SideCell};
pub use self::running::{Controls, Events, Running};
pub use self::session::Session;
pub use self::settings::{DEFAULT_MAX_OUTPUT, Folder, Settings};
pub use self::status::{JobStatus, LimitsStatus, PolicyStatus, Status, Used};
pub use self::supervisor::{Change, Closed, Residual};
