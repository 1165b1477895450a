//! Opens, examines, walks and watches files by descriptor.
#![forbid(unsafe_code)]

mod disk;
mod feed;
mod sockets;

pub use self::disk::*;
pub use self::feed::{Drained, Event, Feed};
pub use self::sockets::{bound_name, bound_sockets};
