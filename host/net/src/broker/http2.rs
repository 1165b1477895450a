//! HTTP/2 between one connection of the cell and one to the server.
//!
//! hyper runs each stream as a task. All of them belong to the future of [`carry`], so dropping
//! that cuts both connections, as a revocation needs.

use std::error::Error as _;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use h2::Reason;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper::http::request::Parts;
use hyper::http::uri::Scheme;
use hyper::rt::Executor;
use hyper::server::conn::http2 as server;
use hyper::service::service_fn;
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::exchange::{Answer, Exchange, LARGEST_HEAD};
use super::grpc::is_grpc;
use super::{Problem, Stream};

/// How many requests one connection has under way. A client holds further ones back.
const MOST_STREAMS: u32 = 100;
/// These bound what the brain holds for a side that does not read. The server is far away, and so
/// needs wider windows than the cell.
const SEND_BUFFER: usize = 32 << 10;
const CELLS_STREAM_WINDOW: u32 = 256 << 10;
const SERVERS_STREAM_WINDOW: u32 = 1 << 20;
const STREAMS_PER_WINDOW: u32 = 4;

/// Spawns into a set that aborts its tasks when it is dropped.
#[derive(Clone)]
struct Tasks(Weak<Mutex<JoinSet<()>>>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let Some(tasks) = self.0.upgrade() else { return };
        let mut tasks = tasks.lock().unwrap_or_else(PoisonError::into_inner);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }
}

/// Without a server, each request is told why.
pub async fn carry(exchange: Exchange, cell: Stream, server: Result<Stream, Problem>) {
    let running = Arc::default();
    let tasks = Tasks(Arc::downgrade(&running));
    let (sender, outward) = match connect(server, tasks.clone()).await {
        Ok((sender, connection)) => (Ok(sender), Some(connection)),
        Err(problem) => (Err(problem), None),
    };
    let (exchange, outward) = (Arc::new(exchange), async {
        match outward {
            // Its errors reach the requests that they concern.
            Some(connection) => drop(connection.await),
            None => std::future::pending().await,
        }
    });
    // A connection without a server ends after its first answer, so that the client dials again.
    let answered = Notify::new();
    let service = service_fn(|request| {
        if sender.is_err() {
            answered.notify_one();
        }
        answer(exchange.clone(), sender.clone(), request)
    });
    let inward = server::Builder::new(tasks)
        .auto_date_header(false)
        .max_concurrent_streams(MOST_STREAMS)
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_send_buf_size(SEND_BUFFER)
        .initial_stream_window_size(CELLS_STREAM_WINDOW)
        .initial_connection_window_size(CELLS_STREAM_WINDOW * STREAMS_PER_WINDOW)
        .serve_connection(TokioIo::new(cell), service);
    let mut inward = pin!(inward);
    tokio::select! {
        _ = &mut inward => return,
        () = outward => {}
        () = answered.notified() => {}
    }
    inward.as_mut().graceful_shutdown();
    let _ = inward.await;
}

async fn connect(
    server: Result<Stream, Problem>,
    tasks: Tasks,
) -> Result<(SendRequest<Incoming>, client::Connection<TokioIo<Stream>, Incoming, Tasks>), Problem>
{
    let mut builder = client::Builder::new(tasks);
    builder
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_send_buf_size(SEND_BUFFER)
        .initial_stream_window_size(SERVERS_STREAM_WINDOW)
        .initial_connection_window_size(SERVERS_STREAM_WINDOW * STREAMS_PER_WINDOW);
    builder.handshake(TokioIo::new(server?)).await.map_err(Problem::broken)
}

/// An error resets the cell's stream, with that reason.
async fn answer(
    exchange: Arc<Exchange>,
    server: Result<SendRequest<Incoming>, Problem>,
    request: Request<Incoming>,
) -> Result<Answer, h2::Error> {
    let (mut head, body) = request.into_parts();
    let named = head.uri.clone();
    let refuse = if is_grpc(&head.headers) { Exchange::refuse_call } else { Exchange::refuse };
    let admitted = exchange.admit(&mut head).await.and_then(|admitted| {
        restore_origin(&mut head, &named)?;
        Ok((admitted, server?))
    });
    let (admitted, mut server) = match admitted {
        Ok(both) => both,
        Err(problem) => return Ok(refuse(&exchange, problem)),
    };
    let passed = match server.try_send_request(Request::from_parts(head, body)).await {
        Ok(reply) => exchange.pass(admitted, reply).await,
        Err(mut failure) => {
            let is_unsent = failure.take_message().is_some();
            let cause = failure.into_error();
            match reset_for(&cause).or(is_unsent.then_some(Reason::REFUSED_STREAM)) {
                Some(reason) => return Err(reason.into()),
                None => Err(Problem::broken(cause)),
            }
        }
    };
    Ok(passed.unwrap_or_else(|problem| refuse(&exchange, problem)))
}

/// HTTP/2 has the scheme and the host in the URI. The host has been checked.
fn restore_origin(head: &mut Parts, named: &Uri) -> Result<(), Problem> {
    let host = head.headers.remove(header::HOST);
    let host = host.and_then(|host| host.as_bytes().try_into().ok());
    let mut parts = std::mem::take(&mut head.uri).into_parts();
    parts.authority = named.authority().cloned().or(host);
    // Some servers join these parts as text, so a scheme of work's choice could hold a whole URL.
    let is_plain = named.scheme() == Some(&Scheme::HTTP);
    parts.scheme = Some(if is_plain { Scheme::HTTP } else { Scheme::HTTPS });
    head.uri = Uri::from_parts(parts)
        .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the request has no proper URL"))?;
    Ok(())
}

/// The server's own reset is passed on. A request that it turned away as it closed the connection
/// was not acted on, and clients try such a one again.
fn reset_for(cause: &hyper::Error) -> Option<Reason> {
    let cause = cause.source()?.downcast_ref::<h2::Error>().filter(|cause| cause.is_remote())?;
    match cause.reason()? {
        Reason::NO_ERROR if cause.is_go_away() => Some(Reason::REFUSED_STREAM),
        reason => Some(reason).filter(|_| cause.is_reset()),
    }
}
