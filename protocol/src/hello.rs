//! The handshake, which admits only a peer of exactly this version.

use bincode::{Decode, Encode};

use crate::Error;

const MAGIC: [u8; 8] = *b"hotcell\0";

/// The version of the protocol. It changes whenever the framing or any message does, also when a
/// message is added.
pub const VERSION: u32 = 9;

/// The hands' binary has this text, which ends in [`VERSION`]. So a brain can tell what an image's
/// hands speak without running them.
pub const VERSION_MARK: &str = "hotcell hands, protocol 9\0";

/// The first frame in each direction.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Hello {
    magic: [u8; 8],
    version: u32,
}

impl Hello {
    /// The handshake that this build sends, and the only one that it accepts.
    pub const CURRENT: Self = Self { magic: MAGIC, version: VERSION };

    /// Checks the magic and the version first: another version may lay out the rest differently.
    pub(crate) fn check(body: &[u8]) -> Result<(), Error> {
        let version = body
            .strip_prefix(&MAGIC)
            .and_then(|rest| rest.first_chunk())
            .ok_or(Error::NotHotcell)?;
        match u32::from_le_bytes(*version) {
            VERSION => crate::decode::<Self>(body).map(drop),
            other => Err(Error::Version(other)),
        }
    }
}
