//! Serves DNS in the cell, over UDP and TCP. The server knows what the brain tells it, and asks
//! nobody else.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hotcell_protocol::message::RESOLVER;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{PAUSE, Relay, bind, dns};

pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(RESOLVER, 53));

/// For each of UDP and TCP. Further askers wait in the kernel's queue.
const MOST_ASKERS: usize = 64;
const LARGEST_QUERY: usize = 1232;
const IDLE: Duration = Duration::from_secs(5);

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
            if let Some(reply) = answer(&relay, &query, Some(asker.port())).await {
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
    let reply = answer(relay, &query, None).await?;
    stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await.ok()
}

async fn answer(relay: &Relay, query: &[u8], port: Option<u16>) -> Option<Vec<u8>> {
    dns::answer(query, async |name| relay.look_up(name, port).await).await
}
