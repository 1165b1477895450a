//! HTTP/1 between one connection of the cell and one to the server.
//!
//! Nothing is spawned, so dropping the future cuts both, as a revocation needs.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::reply::{self, Scrubbed};
use super::target::Target;
use super::{Broker, Problem, SecretForms, Stream, request, websocket};

/// The most bytes, and the most fields, in the head of a request or a reply.
pub const LARGEST_HEAD: usize = 64 << 10;
pub const MOST_FIELDS: usize = 256;

type Answer = Response<Either<Scrubbed, Full<Bytes>>>;

struct Exchange<'a> {
    broker: &'a Broker,
    target: &'a Target,
    /// Whether what is sent to the server is safe from onlookers.
    confidential: bool,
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
pub async fn carry(
    broker: &Broker,
    target: &Target,
    confidential: bool,
    cell: Stream,
    server: Result<Stream, Problem>,
) {
    let (sender, outward) = match connect(server).await {
        Ok((sender, connection)) => (Ok(sender), Some(connection)),
        Err(problem) => (Err(problem), None),
    };
    let has_server = outward.is_some();
    let exchange = Exchange {
        broker,
        target,
        confidential,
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
        .serve_connection(TokioIo::new(cell), service_fn(|request| exchange.answer(request)));
    let mut inward = pin!(inward.with_upgrades());
    let (served, server_done) = tokio::select! {
        served = &mut inward => (served, false),
        () = &mut outward => {
            // Also before the first request: a client's pool must learn that a spare one is dead.
            if has_server && !exchange.upgrading.load(Relaxed) {
                inward.as_mut().graceful_shutdown();
            }
            (inward.await, true)
        }
    };
    if let Err(cause) = served
        && cause.is_parse()
    {
        broker
            .tell(target, &format!("a secret's host takes only proper HTTP/1 requests ({cause})"));
    }
    let Some(([cell, server], forms)) = exchange.websocket.lock().await.take() else { return };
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
    builder.handshake(TokioIo::new(server?)).await.map_err(|cause| broken(&cause))
}

fn broken(cause: &hyper::Error) -> Problem {
    Problem::new(StatusCode::BAD_GATEWAY, format!("the server gave no proper reply ({cause})"))
}

impl Exchange<'_> {
    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Answer> {
        let Problem { status, why } = match self.forward(request).await {
            Ok(answer) => return Ok(answer),
            Err(Failure::Stale(cause)) => return Err(cause),
            Err(Failure::Told(problem)) => problem,
        };
        let text = format!("hotcell: {}.\n", self.broker.tell(self.target, &why));
        let mut answer = Response::new(Either::Right(text.into()));
        *answer.status_mut() = status;
        let headers = answer.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        Ok(answer)
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Answer, Failure> {
        let cell_upgrade = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        request::check_destination(&mut head, self.target)?;
        let upgrading = request::ask_plainly(&mut head.headers);
        self.upgrading.store(upgrading, Relaxed);
        let swapped = request::swap(&mut head.headers, &self.broker.secrets_of(self.target))?;
        if let Some(name) = swapped.names.first().filter(|_| !self.confidential) {
            let why =
                format!("the secret {name} is not sent over a network in the clear. Use https");
            return Err(Problem::new(StatusCode::FORBIDDEN, why).into());
        }
        let forms = self.broker.forms.and(swapped.encoded);

        let mut reply = self.send(Request::from_parts(head, body)).await?;
        let server_upgrade = hyper::upgrade::on(&mut reply);
        let (mut head, body) = reply.into_parts();
        let switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
        if switching || !hyper::body::Body::is_end_stream(&body) {
            reply::check_readable(&head.headers)?;
        }
        if switching && !upgrading {
            let why = "the server switched to a protocol that is not carried";
            return Err(Problem::new(StatusCode::BAD_GATEWAY, why).into());
        }
        self.upgrading.store(switching, Relaxed);
        if switching {
            *self.websocket.lock().await = Some(([cell_upgrade, server_upgrade], forms.clone()));
        }
        reply::scrub_head(&mut head, &forms);
        Ok(Response::from_parts(head, Either::Left(Scrubbed::new(body, forms))))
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
            Err(cause) => Err(broken(&cause).into()),
        }
    }
}
