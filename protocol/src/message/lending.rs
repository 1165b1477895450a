//! What the cell's git asks of the brain, which has the person's keys and credentials.
//!
//! Git runs the hands' program, as work. That connects to [`LENDER`], sends a [`Petition`] and reads
//! a [`Verdict`], both [prefixed](crate::prefixed). After [`Verdict::Connected`] the connection
//! carries git's own protocol. A push begins with a [`Push`], and its pack follows.
//!
//! Towards the brain, those bytes go in prefixed pieces, and an empty piece ends them. So the end of
//! the connection itself always means that git is gone, and that the host is to stop.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bincode::{Decode, Encode};

/// Where the hands listen for petitions, which they hand to the brain as any connection.
pub const LENDER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 127, 0, 1)), 19418);

/// The published file with the settings that lead git here. Its system configuration includes it last.
pub const LENT_CONFIG: &str = "gitconfig-lent";

/// The variable that has [`Petition::ticket`].
pub const TICKET: &str = "HOTCELL_GIT_TICKET";

/// The first argument with which git runs the hands' program as a remote helper.
pub const REMOTE_HELPER: &str = "git-remote";

/// The size in bytes of the largest commit or tag that is signed.
pub const LARGEST_SIGNED: usize = 4 << 20;

/// The size in bytes of the longest list of commands in one push.
pub const LARGEST_COMMANDS: usize = 1 << 20;

/// One request of the cell's git.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Petition {
    /// Shows that the command may write. Those of a read-only role have none.
    pub ticket: String,
    /// What git wants.
    pub wish: Wish,
}

/// What a [`Petition`] asks for.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Wish {
    /// A signature.
    Sign {
        /// The key that git named.
        key: SigningKey,
        /// The commit or tag, without a signature.
        payload: Vec<u8>,
    },
    /// A connection to a remote.
    Connect {
        /// The remote's name.
        remote: String,
        /// Its address, as the cell's git has it.
        url: String,
        /// Whether git wants to push, and not to fetch.
        pushes: bool,
    },
}

/// A key, as git names it to the program that signs.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum SigningKey {
    /// A key's id or a user's, for GPG.
    Gpg(String),
    /// The path of an ssh key, and the start of that file if the cell has one.
    Ssh(String, Option<String>),
}

/// The brain's answer to a [`Petition`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Verdict {
    /// The key is not the person's, so the cell's own program is to sign.
    NotTheirs,
    /// This is why nothing was done.
    Refused(String),
    /// This is the signature, in armour.
    Signed(Vec<u8>),
    /// The remote's list of refs or capabilities follows.
    Connected,
}

/// What git sends before a pack.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Push {
    /// The packet lines up to the first flush, without their lengths.
    pub lines: Vec<Vec<u8>>,
    /// The commits that lead from each ref's new tip to its old one. They prove that the push is not
    /// forced, since each names its parents by their hashes.
    pub commits: Vec<Vec<u8>>,
}
