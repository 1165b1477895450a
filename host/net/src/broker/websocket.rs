//! A WebSocket after its handshake. What the server sends is scrubbed message by message, so that
//! a value is found across fragments, and the end of a message is never held back.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::{Scrubber, SecretForms};

/// A larger frame is passed on in fragments of this size.
const LARGEST_FRAME: u64 = 1 << 20;
const LAST: u8 = 0x80;
const EXTENDED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
const MASKED: u8 = 0x80;

/// Carries a WebSocket both ways, and takes the secrets out of the server's frames.
pub async fn carry(
    cell: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    forms: SecretForms,
) -> io::Result<()> {
    let (mut from_cell, mut to_cell) = tokio::io::split(cell);
    let (from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        tokio::io::copy(&mut from_cell, &mut to_server).await?;
        to_server.shutdown().await
    };
    let inward = async {
        scrub_frames(BufReader::new(from_server), &mut to_cell, forms).await?;
        to_cell.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}

async fn scrub_frames(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    forms: SecretForms,
) -> io::Result<()> {
    let mut message = Scrubber::new(forms.clone());
    loop {
        let mut kind = match from.read_u8().await {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            kind => kind?,
        };
        let size = from.read_u8().await?;
        if kind & EXTENDED != 0 || size & MASKED != 0 || (kind & CONTROL != 0 && size > 125) {
            return Err(io::Error::other("a WebSocket frame that cannot be scrubbed"));
        }
        let mut left = match size {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            size => size.into(),
        };
        loop {
            let mut piece = vec![0; left.min(LARGEST_FRAME) as usize];
            left -= from.read_exact(&mut piece).await? as u64;
            let sent_as = if left == 0 { kind } else { kind & !LAST };
            if kind & CONTROL != 0 {
                forms.scrub(&mut piece);
            } else {
                piece = message.feed(&piece);
                if sent_as & LAST != 0 {
                    piece.extend(message.release());
                }
            }
            to.write_all(&frame(sent_as, &piece)).await?;
            to.flush().await?;
            if left == 0 {
                break;
            }
            kind &= !OPCODE;
        }
    }
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![kind];
    match payload.len() {
        size @ ..126 => frame.push(size as u8),
        size @ ..0x1_0000 => frame.extend([126].into_iter().chain((size as u16).to_be_bytes())),
        size => frame.extend([127].into_iter().chain((size as u64).to_be_bytes())),
    }
    frame.extend_from_slice(payload);
    frame
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn passed(frames: &[(u8, &[u8])]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        let forms = SecretForms::of([&b"token-value"[..]]);
        scrub_frames(&joined(frames)[..], &mut out, forms).await.map(|()| out)
    }

    fn joined(frames: &[(u8, &[u8])]) -> Vec<u8> {
        frames.iter().flat_map(|(kind, payload)| frame(*kind, payload)).collect()
    }

    #[tokio::test]
    async fn a_value_is_found_across_fragments_and_a_ping() {
        let sent: [(u8, &[u8]); 3] =
            [(1, b"a token"), (0x89, b"token-value"), (0x80, b"-value to")];
        let got: [(u8, &[u8]); 3] = [(1, b"a "), (0x89, b"***********"), (0x80, b"*********** to")];
        assert_eq!(passed(&sent).await.unwrap(), joined(&got));
    }

    #[tokio::test]
    async fn a_large_frame_goes_in_fragments() {
        let most = vec![0; LARGEST_FRAME as usize];
        let large = [&most[..], &[0; 300]].concat();
        let got = joined(&[(2, &most), (0x80, &[0; 300])]);
        assert!(passed(&[(0x82, &large)]).await.unwrap() == got);
    }

    #[tokio::test]
    async fn a_compressed_frame_ends_the_connection() {
        assert!(passed(&[(0xc1, b"packed")]).await.is_err());
    }
}
