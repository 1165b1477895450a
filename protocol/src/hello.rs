use bincode::{Decode, Encode};

use crate::Error;

const MAGIC: [u8; 8] = *b"hotcell\0";

/// Changes when the framing or the bytes of a message do. New messages come as capabilities.
pub const VERSION: u32 = 2;

/// The hands' binary has this text, which ends in [`VERSION`]. So a brain can tell what an image's
/// hands speak without running them.
pub const VERSION_MARK: &str = "hotcell hands, protocol 2\0";

/// What a guest can list in its [`Hello`]. A peer ignores names that it does not know.
pub mod capability {
    /// Builds a cell from namespaces: `Boot` and `Shield`.
    pub const NATIVE: &str = "native";
    /// `Graft`, in a native cell.
    pub const GRAFT: &str = "graft";
    /// Runs commands under leases: `Exec`, `Usage` and `AwaitPort`.
    pub const LEASES: &str = "leases";
    /// `File`.
    pub const FILES: &str = "files";
    /// `State`, and the file operations `Scope` and `Context`.
    pub const WORKFLOW: &str = "workflow";
    /// Serves in a container: `Adopt`.
    pub const CONTAINER: &str = "container";
    /// `Sync`, if the hands were started for a brain on another machine.
    pub const SYNC: &str = "sync";
    /// `Frame::Relay` and `Channel::Socket`. The brain lists it too, since the hands send them unasked.
    pub const RELAY: &str = "relay";
}

/// The first frame in each direction.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Hello {
    magic: [u8; 8],
    version: u32,
    capabilities: Vec<String>,
}

impl Hello {
    pub fn new(capabilities: &[&str]) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION,
            capabilities: capabilities.iter().map(|&name| name.to_owned()).collect(),
        }
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|name| name == capability)
    }

    /// Checks the magic and the version first: another version may lay out the rest differently.
    pub(crate) fn parse(body: &[u8]) -> Result<Self, Error> {
        let version = body
            .strip_prefix(&MAGIC)
            .and_then(|rest| rest.first_chunk())
            .ok_or(Error::NotHotcell)?;
        match u32::from_le_bytes(*version) {
            VERSION => crate::decode(body),
            other => Err(Error::Version(other)),
        }
    }
}
