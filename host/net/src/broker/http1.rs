//! HTTP/1 between one connection of the cell and one to the server.
//!
//! Nothing is spawned, so dropping the future cuts both, as a revocation needs.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::exchange::{Answer, Exchange, LARGEST_HEAD, MOST_FIELDS};
use super::{Problem, SecretForms, Stream, websocket};

struct Link {
    exchange: Exchange,
    server: Mutex<Result<SendRequest<Incoming>, Problem>>,
    /// Whether the server has answered a request, and whether the last one asked for a WebSocket.
    answered: AtomicBool,
    upgrading: AtomicBool,
    websocket: Mutex<Option<([OnUpgrade; 2], SecretForms)>>,
}

enum Failure {
    Told(Problem),
    /// The server closed a connection that was kept alive. Clients know that, and try again.
    Stale(hyper::Error),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Told(problem)
    }
}

/// Without a server, the first request is told why.
pub async fn carry(exchange: Exchange, cell: Stream, server: Result<Stream, Problem>) {
    let (sender, outward) = match connect(server).await {
        Ok((sender, connection)) => (Ok(sender), Some(connection)),
        Err(problem) => (Err(problem), None),
    };
    let has_server = outward.is_some();
    let link = Link {
        exchange,
        server: Mutex::new(sender),
        answered: AtomicBool::new(false),
        upgrading: AtomicBool::new(false),
        websocket: Mutex::new(None),
    };
    let mut outward = pin!(async {
        if let Some(connection) = outward {
            // Its errors reach the request that they concern.
            let _ = connection.with_upgrades().await;
        }
    });
    let inward = server::Builder::new()
        .preserve_header_case(true)
        .auto_date_header(false)
        .max_header_size(LARGEST_HEAD)
        .max_headers(MOST_FIELDS)
        .serve_connection(TokioIo::new(cell), service_fn(|request| link.answer(request)));
    let mut inward = pin!(inward.with_upgrades());
    let (served, server_done) = tokio::select! {
        served = &mut inward => (served, false),
        () = &mut outward => {
            // Also before the first request: a client's pool must learn that a spare one is dead.
            if has_server && !link.upgrading.load(Relaxed) {
                inward.as_mut().graceful_shutdown();
            }
            (inward.await, true)
        }
    };
    if let Err(cause) = served
        && cause.is_parse()
    {
        let why = format!("a host with a secret or with rules takes only proper HTTP ({cause})");
        link.exchange.refuse(Problem::new(StatusCode::BAD_REQUEST, why));
    }
    let Some(([cell, server], forms)) = link.websocket.lock().await.take() else { return };
    if !server_done {
        outward.await;
    }
    if let (Ok(cell), Ok(server)) = (cell.await, server.await) {
        let _ = websocket::carry(TokioIo::new(cell), TokioIo::new(server), forms).await;
    }
}

async fn connect(
    server: Result<Stream, Problem>,
) -> Result<(SendRequest<Incoming>, client::Connection<TokioIo<Stream>, Incoming>), Problem> {
    let mut builder = client::Builder::new();
    builder.preserve_header_case(true).max_header_size(LARGEST_HEAD).max_headers(MOST_FIELDS);
    builder.handshake(TokioIo::new(server?)).await.map_err(Problem::broken)
}

impl Link {
    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Answer> {
        let mut answer = match self.forward(request).await {
            Ok(answer) => return Ok(answer),
            Err(Failure::Stale(cause)) => return Err(cause),
            Err(Failure::Told(problem)) => self.exchange.refuse(problem),
        };
        answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        Ok(answer)
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Answer, Failure> {
        let cell_upgrade = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let admitted = self.exchange.admit(&mut head).await?;
        // Some servers leave the body of such a request unread, and would take it for the next
        // request, which no rule has judged.
        let is_odd = !body.is_end_stream()
            && ![Method::POST, Method::PUT, Method::PATCH].contains(&head.method);
        if is_odd && admitted.is_ruled {
            head.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        self.upgrading.store(admitted.is_websocket, Relaxed);
        let forms = admitted.forms.clone();

        let mut reply = self.send(Request::from_parts(head, body)).await?;
        let server_upgrade = hyper::upgrade::on(&mut reply);
        let answer = self.exchange.pass(admitted, reply).await?;
        let is_switching = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
        self.upgrading.store(is_switching, Relaxed);
        if is_switching {
            *self.websocket.lock().await = Some(([cell_upgrade, server_upgrade], forms));
        }
        Ok(answer)
    }

    async fn send(&self, request: Request<Incoming>) -> Result<Response<Incoming>, Failure> {
        let mut server = self.server.lock().await;
        let server = server.as_mut().map_err(|problem| problem.clone())?;
        let sent = async {
            server.ready().await?;
            server.send_request(request).await
        };
        match sent.await {
            Ok(reply) => {
                self.answered.store(true, Relaxed);
                Ok(reply)
            }
            Err(cause) if self.answered.load(Relaxed) && !cause.is_parse() => {
                Err(Failure::Stale(cause))
            }
            Err(cause) => Err(Problem::broken(cause).into()),
        }
    }
}
