//! The frame stream over two named pipes, past the engine. Its client, daemon and shim would
//! otherwise each copy every frame, which costs a call more than the command does.
//!
//! The pipes have names only until the hands speak, so no work can ever open them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hotcell_protocol::message::SHORTCUT;
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::net::unix::pipe;

use crate::pipes::Pipes;

pub struct NamedPipes {
    streams: Pipes,
    _names: Names,
}

struct Names([PathBuf; 2]);

impl NamedPipes {
    /// `folder` is what the container has at `PUBLISHED`.
    pub fn offer(folder: &Path) -> Result<Self> {
        let names = Names(SHORTCUT.map(|name| folder.join(name)));
        for path in &names.0 {
            mkfifoat(CWD, path, Mode::empty())?;
            // The container's user may be another. The folder above is ours alone.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
        }
        let streams = Pipes {
            // For reading too, since it has no other reader yet.
            to_hands: pipe::OpenOptions::new().read_write(true).open_sender(&names.0[0])?,
            from_hands: pipe::OpenOptions::new().open_receiver(&names.0[1])?,
        };
        Ok(Self { streams, _names: names })
    }

    /// The named pipes, once the hands speak on them. If the client's output ends or speaks first,
    /// the container has not come up as planned, and the client's streams are returned to say why.
    pub async fn or(self, clients: Pipes) -> Pipes {
        tokio::select! {
            biased;
            _ = self.streams.from_hands.readable() => self.streams,
            _ = clients.from_hands.readable() => clients,
        }
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
