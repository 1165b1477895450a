//! What happens to each request and its reply, in HTTP/1 and HTTP/2 alike.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use tokio::sync::OwnedSemaphorePermit;

use super::reply::{self, Scrubbed};
use super::target::Target;
use super::{Broker, MOST_REQUESTS, Problem, SecretForms, grpc, request, rules};

/// The most bytes, and the most fields, in the head of a request or a reply.
pub const LARGEST_HEAD: usize = 64 << 10;
pub const MOST_FIELDS: usize = 256;

pub type Answer = Response<Either<Scrubbed, Full<Bytes>>>;

/// One connection of the cell, and the server that it was dialled to.
pub struct Exchange {
    pub broker: Arc<Broker>,
    pub target: Target,
    /// Whether what is sent to the server is safe from onlookers.
    pub confidential: bool,
}

/// A request that may be sent.
pub struct Admitted {
    /// What its reply is scrubbed of. A host without secrets has nothing to give back.
    pub forms: SecretForms,
    pub is_websocket: bool,
    /// Whether the connection has rules.
    pub is_ruled: bool,
    place: OwnedSemaphorePermit,
}

impl Exchange {
    /// Judges a request, and makes it what the server is to get. Its URI is then a path and a query.
    pub fn admit(&self, head: &mut Parts) -> Result<Admitted, Problem> {
        let place = self.broker.requests.clone().try_acquire_owned().map_err(|_| {
            let why = format!("a cell may have {MOST_REQUESTS} brokered requests under way");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)
        })?;
        if head.headers.len() > MOST_FIELDS {
            let why = format!("a request may have at most {MOST_FIELDS} headers");
            return Err(Problem::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, why));
        }
        request::check_destination(head, &self.target)?;
        // Else a rule for WebSockets would let any method through.
        if head.method != Method::GET {
            head.headers.remove(header::UPGRADE);
        }
        let is_websocket = request::keep_to_http(&mut head.headers);
        let secrets = self.broker.secrets_of(&self.target);
        let swapped = request::swap(&mut head.headers, &secrets)?;
        if let Some(name) = swapped.names.first().filter(|_| !self.confidential) {
            let why =
                format!("the secret {name} is not sent over a network in the clear. Use https");
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        let rules = self.target.owner.rules();
        rules::judge(head, is_websocket, &swapped.names, &rules)?;
        let mut forms = SecretForms::default();
        if !secrets.is_empty() {
            request::ask_plainly(&mut head.headers);
            forms = self.broker.forms.and(swapped.encoded);
        }
        Ok(Admitted { forms, is_websocket, is_ruled: rules.lists().next().is_some(), place })
    }

    /// Reports `problem`, and gives the answer that stands in for the server's.
    pub fn refuse(&self, problem: Problem) -> Answer {
        let status = problem.status;
        let text = format!("hotcell: {}\n", self.broker.tell(&self.target, problem));
        let mut answer = Response::new(Either::Right(text.into()));
        *answer.status_mut() = status;
        answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        answer
    }

    /// As [`Self::refuse`], for a call of gRPC.
    pub fn refuse_call(&self, problem: Problem) -> Answer {
        let status = problem.status;
        let text = format!("hotcell: {}", self.broker.tell(&self.target, problem));
        let mut answer = Response::new(Either::Right(Full::default()));
        *answer.headers_mut() = grpc::refusal(status, &text);
        answer
    }
}

impl Admitted {
    /// Gives the server's reply as the cell may have it.
    pub fn pass(self, reply: Response<Incoming>) -> Result<Answer, Problem> {
        let (mut head, body) = reply.into_parts();
        if head.headers.len() > MOST_FIELDS {
            return Err(Problem::broken("it has too many headers"));
        }
        let is_switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
        if !self.forms.is_empty() && (is_switching || !body.is_end_stream()) {
            reply::check_readable(&head.headers)?;
        }
        if is_switching && !self.is_websocket {
            let why = "the server switched to a protocol that is not carried";
            return Err(Problem::new(StatusCode::BAD_GATEWAY, why));
        }
        reply::scrub_head(&mut head, &self.forms);
        let body = Scrubbed::new(body, &head.headers, self.forms, self.place);
        Ok(Response::from_parts(head, Either::Left(body)))
    }
}
