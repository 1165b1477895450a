//! Framing, parts and credit, with seeded random input.

mod samples;

use std::time::Duration;

use hotcell_protocol::message::{Answer, FileCall, FileOp, Request};
use hotcell_protocol::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { timeout(Duration::from_secs(120), work).await.expect("a hang") })
}

/// A stream that holds `capacity` bytes, so that reads split the frames anywhere.
async fn connect(capacity: usize) -> (Sender, Receiver<DuplexStream>) {
    let (near, far) = duplex(capacity);
    let (sender, writing) = Sender::new(near);
    tokio::spawn(writing);
    let mut receiver = Receiver::new(far);
    receiver.hello().await.unwrap();
    (sender, receiver)
}

fn any_frame() -> impl Strategy<Value = Frame> {
    let known: Vec<Frame> = samples::frames().into_iter().map(|(_, frame)| frame).collect();
    let data = (any::<u64>(), prop::collection::vec(any::<u8>(), 0..5000));
    prop_oneof![
        select(known),
        data.prop_map(|(call, bytes)| Frame::Data { call, channel: Channel::Stdout, bytes })
    ]
}

fn any_encoding() -> impl Strategy<Value = Vec<u8>> {
    let frames = samples::frames().into_iter().map(|(_, frame)| encode(&frame));
    let requests = samples::requests().into_iter().map(|(_, request)| encode(&request));
    let answers = samples::answers().into_iter().map(|(_, answer)| encode(&answer));
    let notes = samples::gate::notes().into_iter().map(|(_, note)| encode(&note));
    select(frames.chain(requests).chain(answers).chain(notes).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn frames_arrive_whole_however_the_stream_is_split(frames in prop::collection::vec(any_frame(), 0..12), capacity in 1..9000usize) {
        let received = block_on(async {
            let (sender, mut receiver) = connect(capacity).await;
            frames.iter().for_each(|frame| sender.send(frame));
            drop(sender);
            let mut received = Vec::new();
            while let Some(frame) = receiver.frame().await.unwrap() {
                received.push(frame);
            }
            received
        });
        prop_assert_eq!(received, frames);
    }

    #[test]
    fn a_stream_cut_inside_a_frame_is_an_error(frame in any_frame(), cut: Index) {
        let body = encode(&frame);
        let bytes = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let part = &bytes[..1 + cut.index(bytes.len() - 1)];
        prop_assert!(matches!(block_on(Receiver::new(part).frame()), Err(Error::Truncated)));
    }

    #[test]
    fn damaged_bytes_are_refused_or_mean_exactly_themselves(mut bytes in any_encoding(), damage in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let again = [
            decode::<Frame>(&bytes).map(|value| encode(&value)),
            decode::<Request>(&bytes).map(|value| encode(&value)),
            decode::<Answer>(&bytes).map(|value| encode(&value)),
        ];
        for encoded in again.into_iter().flatten() {
            prop_assert_eq!(&encoded, &bytes);
        }
    }

    #[test]
    fn an_honest_stream_never_exceeds_its_credit_or_stalls(sizes in prop::collection::vec((1..=MAX_CHUNK, any::<bool>()), 1..200)) {
        let (mut allowance, mut credit, mut unread) = (Allowance::default(), WINDOW, Vec::new());
        for (size, reader_keeps_up) in sizes {
            if reader_keeps_up || size > credit {
                credit += unread.drain(..).filter_map(|size| allowance.consume(size)).sum::<u32>() as usize;
            }
            prop_assert!((size..=WINDOW).contains(&credit));
            credit -= size;
            prop_assert!(allowance.receive(size).is_ok());
            unread.push(size);
        }
        prop_assert!(allowance.receive(credit + 1).is_err());
    }
}

#[test]
fn an_oversized_frame_is_refused_by_its_length_alone() {
    block_on(async {
        let (mut near, far) = duplex(16);
        near.write_all(&(MAX_FRAME as u32 + 1).to_le_bytes()).await.unwrap();
        assert!(matches!(Receiver::new(far).frame().await, Err(Error::FrameTooLarge(_))));
    });
}

#[test]
fn a_short_frame_cannot_claim_a_large_allocation() {
    let mut bytes = encode(&Frame::Data { call: 1, channel: Channel::Stdout, bytes: Vec::new() });
    let length = bytes.len() - size_of::<u64>();
    bytes[length..].copy_from_slice(&(64u64 << 20).to_le_bytes());
    assert!(decode::<Frame>(&bytes).unwrap_err().to_string().contains("LimitExceeded"));
}

#[test]
fn a_large_message_goes_in_parts_up_to_its_limit() {
    let write = |size| {
        let op = FileOp::Write { path: WirePath::default(), content: vec![7; size] };
        Request::File(FileCall::new(WirePath::default(), op))
    };
    block_on(async {
        let (sender, mut receiver) = connect(1 << 16).await;
        assert!(matches!(sender.request(1, &write(MAX_MESSAGE)), Err(Error::MessageTooLarge)));
        sender.request(2, &write(3 * MAX_FRAME)).unwrap();
        let mut parts = Assembler::default();
        let body = loop {
            let Some(Frame::Request { call: 2, last, part }) = receiver.frame().await.unwrap()
            else {
                panic!("another frame")
            };
            if let Some(body) = parts.push(2, last, part).unwrap() {
                break body;
            }
        };
        assert!(decode::<Request>(&body).unwrap() == write(3 * MAX_FRAME));
    });
    let mut parts = Assembler::default();
    assert_eq!(parts.push(1, false, vec![0]).unwrap(), None);
    assert!(matches!(parts.push(2, true, vec![0]), Err(Error::Violation(_))));
}

#[test]
fn a_stream_without_credit_delays_no_other() {
    block_on(async {
        let (sender, mut receiver) = connect(1 << 16).await;
        let flooding = sender.clone();
        let flood = tokio::spawn(async move {
            flooding.data(1, Channel::Stdout, &Credit::default(), &vec![0; 2 * WINDOW]).await
        });
        let mut flooded = 0;
        while flooded < WINDOW {
            let Some(Frame::Data { call: 1, bytes, .. }) = receiver.frame().await.unwrap() else {
                panic!("another frame")
            };
            flooded += bytes.len();
        }
        assert!(sender.data(2, Channel::Stdout, &Credit::default(), b"prompt").await);
        assert!(matches!(receiver.frame().await, Ok(Some(Frame::Data { call: 2, .. }))));
        assert_eq!((flooded, flood.is_finished()), (WINDOW, false));
    });
}
