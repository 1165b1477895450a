//! Encodes and reads frames. A frame is a little-endian `u32` length and a bincode body with
//! fixed-width integers.

use bincode::config::{Configuration, Fixint, LittleEndian, standard};
use bincode::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::bytes::{Buf, BufMut, BytesMut};

use crate::{CallId, Channel, Error, Frame, Hello, MAX_MESSAGE};

/// The largest body of a frame.
pub const MAX_FRAME: usize = 1 << 20;

const LAYOUT: Configuration<LittleEndian, Fixint> = standard().with_fixed_int_encoding();
const PREFIX: usize = size_of::<u32>();
const SMALLEST_READ: usize = 4096;

/// Encodes a value in the layout of the wire, with no length in front.
pub fn encode(value: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(value, &mut bytes);
    bytes
}

fn append(value: &impl Encode, bytes: &mut Vec<u8>) {
    bincode::encode_into_std_write(value, bytes, LAYOUT)
        .expect("plain data always encodes, and a Vec takes every write");
}

/// Decodes a value that fills `bytes` exactly.
pub fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<T, Error> {
    // bincode allocates what a length field claims, up to its limit. A value
    // takes a few times its encoded size in memory, so the limit follows the
    // size of the input, and a short lie cannot claim a large allocation.
    const GROWTH: usize = 8;
    const SMALL: usize = 64 << 10;
    let decoded = if bytes.len() <= SMALL {
        bincode::decode_from_slice(bytes, LAYOUT.with_limit::<{ GROWTH * SMALL }>())
    } else if bytes.len() <= MAX_FRAME {
        bincode::decode_from_slice(bytes, LAYOUT.with_limit::<{ GROWTH * MAX_FRAME }>())
    } else {
        bincode::decode_from_slice(bytes, LAYOUT.with_limit::<{ GROWTH * MAX_MESSAGE }>())
    };
    match decoded {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(Error::Malformed(format!("{} stray bytes", bytes.len() - used))),
        Err(cause) => Err(Error::Malformed(cause.to_string())),
    }
}

/// `value` with its length in front. `payload` is a guess at its size.
pub(crate) fn framed(value: &impl Encode, payload: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(payload + 64);
    bytes.extend_from_slice(&[0; PREFIX]);
    append(value, &mut bytes);
    let length = u32::try_from(bytes.len() - PREFIX).unwrap_or(u32::MAX);
    bytes[..PREFIX].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// A `Frame::Data` up to its payload, which comes last. Knowing this layout
/// lets both ends carry a payload without encoding or decoding it.
#[derive(Encode, Decode)]
struct DataHead {
    variant: u32,
    call: CallId,
    channel: Channel,
    length: u64,
}

impl DataHead {
    const SIZE: usize = 24;
    const VARIANT: u32 = 0;
}

/// What goes ahead of a payload of `length` bytes, to make a `Frame::Data` of it.
pub(crate) fn data_head(call: CallId, channel: Channel, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(PREFIX + DataHead::SIZE);
    bytes.put_u32_le(u32::try_from(DataHead::SIZE + length).unwrap_or(u32::MAX));
    let head = DataHead { variant: DataHead::VARIANT, call, channel, length: length as u64 };
    append(&head, &mut bytes);
    bytes
}

/// The reading half of the stream. Dropping one of its futures loses no bytes.
pub struct Receiver<R> {
    stream: R,
    buffer: BytesMut,
    /// A `Data` frame whose payload is being read straight into its own allocation.
    arriving: Option<(DataHead, Vec<u8>)>,
    /// How much one read may take beyond what is needed.
    read_ahead: usize,
}

/// Describes a large `Data` frame whose whole payload is still in the stream, so that the caller
/// can move it on without a copy.
pub struct Bulk {
    /// The call that the payload belongs to.
    pub call: CallId,
    /// The call's stream that the payload belongs to.
    pub channel: Channel,
    /// How many bytes the payload has.
    pub length: usize,
}

impl<R: AsyncRead + Unpin> Receiver<R> {
    /// Reads from `stream`, which must be at the peer's handshake or between two frames.
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new(), arriving: None, read_ahead: SMALLEST_READ }
    }

    /// Reads the peer's handshake, and refuses a peer of another version.
    pub async fn hello(&mut self) -> Result<(), Error> {
        match self.body().await {
            Ok(Some(body)) => Hello::check(&body),
            Ok(None) => Err(Error::Truncated),
            // Text, such as a login banner, reads as a huge length.
            Err(Error::FrameTooLarge(_)) => Err(Error::NotHotcell),
            Err(other) => Err(other),
        }
    }

    /// Returns the next frame, or `None` when the stream ends between frames.
    pub async fn frame(&mut self) -> Result<Option<Frame>, Error> {
        self.bulk().await?;
        while let Some((head, bytes)) = &mut self.arriving
            && let missing @ 1.. = head.length as usize - bytes.len()
        {
            if self.stream.read_buf(&mut bytes.limit(missing)).await? == 0 {
                return Err(Error::Truncated);
            }
        }
        match self.arriving.take() {
            Some((DataHead { call, channel, .. }, bytes)) => {
                Ok(Some(Frame::Data { call, channel, bytes }))
            }
            None => self.body().await?.map(|body| decode(&body)).transpose(),
        }
    }

    /// Waits for the next frame to begin, and says whether its payload can be diverted.
    pub async fn bulk(&mut self) -> Result<Option<Bulk>, Error> {
        if self.arriving.is_none()
            && let Some(length) = self.next_length().await?
        {
            if length > SMALLEST_READ && self.fill(PREFIX + DataHead::SIZE).await? {
                self.arriving = self.begin_data(length);
            }
            // One large payload is usually followed by another, which should stay in the stream.
            let in_flood = self.arriving.is_some();
            self.read_ahead = if in_flood { PREFIX + DataHead::SIZE } else { SMALLEST_READ };
        }
        let unread = self.arriving.as_ref().filter(|(_, bytes)| bytes.is_empty());
        Ok(unread.map(|&(DataHead { call, channel, length, .. }, _)| Bulk {
            call,
            channel,
            length: length as usize,
        }))
    }

    /// Lends the underlying stream, from which the caller may take the payload of a [`Bulk`].
    pub fn stream(&self) -> &R {
        &self.stream
    }

    /// Notes that the caller took this much of a [`Bulk`]'s payload from [`Self::stream`] by its
    /// own means. The next frame has the rest.
    pub fn diverted(&mut self, bytes: usize) {
        if let Some((head, _)) = &mut self.arriving {
            head.length = head.length.saturating_sub(bytes as u64);
        }
    }

    /// Reads to the end of the stream without looking at it.
    pub async fn discard_rest(&mut self) {
        let _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }

    /// Takes what is buffered of the next frame, if that is a well-formed `Data` frame.
    fn begin_data(&mut self, length: usize) -> Option<(DataHead, Vec<u8>)> {
        let head: DataHead = decode(&self.buffer[PREFIX..][..DataHead::SIZE]).ok()?;
        let payload = length - DataHead::SIZE;
        if head.variant != DataHead::VARIANT || head.length != payload as u64 {
            return None;
        }
        self.buffer.advance(PREFIX + DataHead::SIZE);
        let mut bytes = Vec::with_capacity(payload);
        bytes.put((&mut self.buffer).take(payload));
        Some((head, bytes))
    }

    /// The length of the next body. Its prefix stays in the buffer.
    async fn next_length(&mut self) -> Result<Option<usize>, Error> {
        if !self.fill(PREFIX).await? {
            return if self.buffer.is_empty() { Ok(None) } else { Err(Error::Truncated) };
        }
        match (&self.buffer[..]).get_u32_le() as usize {
            length @ ..=MAX_FRAME => Ok(Some(length)),
            length => Err(Error::FrameTooLarge(length)),
        }
    }

    async fn body(&mut self) -> Result<Option<BytesMut>, Error> {
        let Some(length) = self.next_length().await? else { return Ok(None) };
        if !self.fill(PREFIX + length).await? {
            return Err(Error::Truncated);
        }
        self.buffer.advance(PREFIX);
        Ok(Some(self.buffer.split_to(length)))
    }

    /// Reads until `wanted` bytes are buffered. False if the stream ends first.
    async fn fill(&mut self, wanted: usize) -> Result<bool, Error> {
        while self.buffer.len() < wanted {
            // No more, however large the buffer has grown: a payload that lands here is copied again.
            let most = (wanted - self.buffer.len()).max(self.read_ahead);
            self.buffer.reserve(most);
            if self.stream.read_buf(&mut (&mut self.buffer).limit(most)).await? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    fn data(length: usize) -> Frame {
        let bytes = (0..length).map(|at| (at % 251) as u8).collect();
        Frame::Data { call: 7, channel: Channel::Stderr, bytes }
    }

    async fn first_of(stream: &[u8]) -> Result<Option<Frame>, Error> {
        Receiver::new(stream).frame().await
    }

    #[test]
    fn a_head_and_a_payload_make_a_data_frame() {
        let made = [data_head(7, Channel::Stderr, 3), vec![0, 1, 2]].concat();
        assert_eq!(made, framed(&data(3), 0));
        assert_eq!(made.len(), PREFIX + DataHead::SIZE + 3);
    }

    #[tokio::test]
    async fn large_payloads_survive_dropped_reads() {
        let part = Frame::Reply { call: 1, last: true, part: vec![9; 9000] };
        let sent = [data(5000), Frame::Pong, data(70_000), part, data(1), data(4073)];
        let stream: Vec<u8> = sent.iter().flat_map(|frame| framed(frame, 0)).collect();
        for piece in [1, 13, 4096, 30_000, stream.len()] {
            let (mut writer, reader) = duplex(piece);
            let (mut receiver, mut received) = (Receiver::new(reader), Vec::new());
            for piece in stream.chunks(piece) {
                writer.write_all(piece).await.unwrap();
                while let Poll::Ready(frame) = pin!(tokio::task::unconstrained(receiver.frame()))
                    .poll(&mut Context::from_waker(Waker::noop()))
                {
                    received.extend(frame.unwrap());
                }
            }
            assert!(received == sent, "in pieces of {piece}");
        }
    }

    #[tokio::test]
    async fn the_start_of_a_payload_can_be_diverted_once_a_flood_has_begun() {
        let stream = [data(9000), data(9000), Frame::Pong].map(|frame| framed(&frame, 0)).concat();
        let mut receiver = Receiver::new(&stream[..]);
        assert!(receiver.bulk().await.unwrap().is_none(), "its start was read ahead");
        assert_eq!(receiver.frame().await.unwrap(), Some(data(9000)));
        assert_eq!(receiver.bulk().await.unwrap().map(|bulk| bulk.length), Some(9000));
        receiver.stream = &receiver.stream[2510..];
        receiver.diverted(2510);
        assert_eq!(receiver.frame().await.unwrap(), Some(data(9000 - 2510)));
        assert_eq!(receiver.frame().await.unwrap(), Some(Frame::Pong));
    }

    #[tokio::test]
    async fn a_large_payload_must_fill_its_frame() {
        let whole = framed(&data(9000), 0);
        assert_eq!(first_of(&whole).await.unwrap(), Some(data(9000)));
        for end in [PREFIX + 1, 100, whole.len() - 1] {
            assert!(matches!(first_of(&whole[..end]).await, Err(Error::Truncated)));
        }
        for claim in [8999, 9001, u64::MAX] {
            let mut lying = whole.clone();
            lying[PREFIX + DataHead::SIZE - 8..][..8].copy_from_slice(&claim.to_le_bytes());
            assert!(matches!(first_of(&lying).await, Err(Error::Malformed(_))));
        }
    }
}
