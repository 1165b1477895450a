//! A fetch over HTTP. The cell's git talks as on one connection, and the server remembers nothing
//! from one request to the next.

use anyhow::{Result, ensure};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::Server;
use crate::packets::{self, FLUSH, content, packet};

const LARGEST_REQUEST: usize = 32 << 20;

impl Server {
    /// Carries the requests of the cell's git, which has had this `advertisement`, until it is done.
    pub async fn fetch(
        mut self,
        advertisement: &[Vec<u8>],
        mut from_cell: impl AsyncRead + Unpin,
        mut to_cell: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        if advertisement.first().is_none_or(|first| content(first) != b"version 2") {
            return self.fetch_by_first_protocol(from_cell, to_cell).await;
        }
        // In version 2, each request is whole by itself.
        while let Some(request) = next_request(&mut from_cell).await? {
            self.post(&request[..], &mut to_cell).await?;
        }
        Ok(())
    }

    /// Each request repeats the wants, and the commits that both sides were found to have.
    async fn fetch_by_first_protocol(
        &mut self,
        mut from_cell: impl AsyncRead + Unpin,
        mut to_cell: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let Some(mut state) = next_request(&mut from_cell).await? else { return Ok(()) };
        // Every answer then starts with the list of shallow commits, which git expects only once.
        let mut repeated = Vec::new();
        let wants = packets::read_list(&mut &state[..]).await?;
        if wants.iter().any(|line| content(line).starts_with(b"deepen")) {
            self.post(&state[..], &mut repeated).await?;
            to_cell.write_all(&repeated).await?;
        }
        while let Some(haves) = next_request(&mut from_cell).await? {
            let request = [&state[..], &haves].concat();
            ensure!(request.len() <= LARGEST_REQUEST, "git's request is too long");
            let (mut near, mut far) = tokio::io::duplex(super::PIECE);
            let posting = async {
                let posted = self.post(&request[..], &mut far).await;
                far.shutdown().await?;
                posted
            };
            let passing = async {
                if !repeated.is_empty() {
                    packets::read_list(&mut near).await?;
                }
                while let Some(line) = packets::read(&mut near).await? {
                    to_cell.write_all(&line).await?;
                    let id = content(&line)
                        .strip_prefix(b"ACK ")
                        .and_then(|it| it.strip_suffix(b" common"));
                    let have = id.map(|id| packet(&[b"have ", id, b"\n"].concat()));
                    let is_new = |have: &Vec<u8>| !state.windows(have.len()).any(|it| it == have);
                    state.extend(have.filter(is_new).unwrap_or_default());
                }
                anyhow::Ok(())
            };
            tokio::try_join!(posting, passing)?;
            if !haves.ends_with(FLUSH) {
                break;
            }
        }
        Ok(())
    }
}

/// The packets up to a flush or `done` of the first protocol. None once git wants no more.
async fn next_request(from_cell: &mut (impl AsyncRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut request = Vec::new();
    while let Some(packet) = packets::read(from_cell).await? {
        request.extend(&packet);
        ensure!(request.len() <= LARGEST_REQUEST, "git's request is too long");
        let is_command = content(&request).starts_with(b"command=");
        if packet == FLUSH || content(&packet) == b"done" && !is_command {
            return Ok(Some(request).filter(|request| request != FLUSH));
        }
    }
    Ok(None)
}
