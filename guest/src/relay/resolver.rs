//! The cell's name server. It knows what the brain tells it, and asks nobody else.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hotcell_protocol::message::RESOLVER;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{PAUSE, Relay, bind};

pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(RESOLVER, 53));

/// For each of UDP and TCP. Further askers wait in the kernel's queue.
const MOST_ASKERS: usize = 64;
const LARGEST_QUERY: usize = 1232;
const IDLE: Duration = Duration::from_secs(5);
/// Of a message. Its flags are followed by the counts of its four sections.
const HEADER: usize = 12;

pub fn start(relay: &Rc<Relay>) -> io::Result<()> {
    let datagrams = std::net::UdpSocket::bind(ADDRESS)?;
    datagrams.set_nonblocking(true)?;
    spawn_local(serve_datagrams(relay.clone(), Rc::new(UdpSocket::from_std(datagrams)?)));
    spawn_local(serve_streams(relay.clone(), bind(ADDRESS)?));
    Ok(())
}

async fn serve_datagrams(relay: Rc<Relay>, socket: Rc<UdpSocket>) {
    let places = Arc::new(Semaphore::new(MOST_ASKERS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let mut query = Vec::with_capacity(LARGEST_QUERY);
        let Ok((_, asker)) = socket.recv_buf_from(&mut query).await else { continue };
        let (relay, socket) = (relay.clone(), socket.clone());
        spawn_local(async move {
            if let Some(reply) = answer(&relay, &query).await {
                let _ = socket.send_to(&reply, asker).await;
            }
            drop(place);
        });
    }
}

async fn serve_streams(relay: Rc<Relay>, listener: TcpListener) {
    let places = Arc::new(Semaphore::new(MOST_ASKERS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        let relay = relay.clone();
        spawn_local(async move {
            let _ = stream.set_nodelay(true);
            while let Ok(Some(())) = timeout(IDLE, serve_one(&relay, &mut stream)).await {}
            drop(place);
        });
    }
}

async fn serve_one(relay: &Relay, stream: &mut TcpStream) -> Option<()> {
    let length = usize::from(stream.read_u16().await.ok()?);
    let mut query = (length <= LARGEST_QUERY).then(|| vec![0; length])?;
    stream.read_exact(&mut query).await.ok()?;
    let reply = answer(relay, &query).await?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await.ok()
}

pub(super) async fn answer(relay: &Relay, query: &[u8]) -> Option<Vec<u8>> {
    let query = question_alone(query)?;
    let query = Packet::parse(&query).ok()?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER
            | PacketFlag::RECURSION_DESIRED
            | PacketFlag::RECURSION_AVAILABLE,
    );
    reply.questions.push(question.clone());
    // Other kinds of record are empty for every name, and are no reason to ask a person.
    if let QTYPE::TYPE(kind @ (TYPE::A | TYPE::AAAA)) = question.qtype {
        let name = dotted(&question.qname).to_ascii_lowercase();
        match if is_own(&name) { Some(Ipv4Addr::LOCALHOST) } else { relay.look_up(name).await } {
            Some(address) if kind == TYPE::A => {
                // It is not to be kept, since the policy may change.
                let record = RData::A(address.into());
                let name = question.qname.clone();
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, 0, record));
            }
            Some(_) => {}
            None => *reply.rcode_mut() = RCODE::NameError,
        }
    }
    reply.build_bytes_vec().ok()
}

/// A plain query of one question, with its other sections counted as empty. So PID 1 parses no
/// record that work has made up.
fn question_alone(message: &[u8]) -> Option<Vec<u8>> {
    const REPLY_OR_OPCODE: u8 = 0xf8;
    let (header, rest) = message.split_first_chunk::<HEADER>()?;
    let is_plain = header[2] & REPLY_OR_OPCODE == 0 && header[4..6] == [0, 1];
    is_plain.then(|| [&header[..2], &[0, 0, 0, 1], &[0; 6], rest].concat())
}

/// A container's `/etc/hosts` may lack its name, and some programs do not read that file.
fn is_own(name: &str) -> bool {
    name == "localhost"
        || name.as_bytes().eq_ignore_ascii_case(rustix::system::uname().nodename().to_bytes())
}

fn dotted(name: &Name) -> String {
    let labels: Vec<_> = name.as_bytes().map(String::from_utf8_lossy).collect();
    labels.join(".")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_question_panics(rest in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..40)) {
            let message = [&[0, 7, 1, 0, 0, 1, 0, 9, 0, 9, 0, 9][..], &rest].concat();
            let query = question_alone(&message).unwrap();
            if let Ok(packet) = Packet::parse(&query) {
                prop_assert!(packet.answers.is_empty() && packet.questions.len() == 1);
                prop_assert!(dotted(&packet.questions[0].qname).len() < 1024);
            }
        }
    }
}
