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
    /// The access token of the login, if the request has it.
    token: Option<String>,
    place: OwnedSemaphorePermit,
}

impl Exchange {
    /// Judges a request, and makes it what the server is to get. Its URI is then a path and a query.
    pub async fn admit(&self, head: &mut Parts) -> Result<Admitted, Problem> {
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
        let mut swapped = request::swap(&mut head.headers, &secrets)?;
        let login = self.broker.login_of(&self.target);
        let borrowed = login.filter(|login| login.is_asked_for(&head.headers));
        swapped.names.extend(borrowed.map(|login| login.name()));
        if let Some(name) = swapped.names.first().filter(|_| !self.confidential) {
            let why =
                format!("the secret {name} is not sent over a network in the clear. Use https");
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        let rules = self.target.owner.rules();
        rules::judge(head, is_websocket, &swapped.names, &rules).map_err(|mut problem| {
            // Work must not be able to ask for the paths that make a key or end the login.
            problem.wanted.retain(|_| borrowed.is_none());
            problem
        })?;
        let token = match borrowed {
            Some(login) => Some(login.lend(&mut head.headers).await?),
            None => None,
        };
        let mut forms = SecretForms::default();
        if !secrets.is_empty() || login.is_some() {
            request::ask_plainly(&mut head.headers);
            forms = self.broker.forms().and(swapped.encoded);
        }
        let is_ruled = rules.lists().next().is_some();
        Ok(Admitted { forms, is_websocket, is_ruled, token, place })
    }

    /// Gives the server's reply as the cell may have it. The cell cannot renew a login, so where
    /// the server refused a token that now has a successor, the client is told to try again.
    pub async fn pass(
        &self,
        admitted: Admitted,
        reply: Response<Incoming>,
    ) -> Result<Answer, Problem> {
        if let Some((token, login)) = admitted.token.as_ref().zip(self.broker.login.as_ref())
            && reply.status() == StatusCode::UNAUTHORIZED
            && login.replace(token).await?
        {
            let text = "hotcell: the login has been renewed. Send the request again.\n";
            let mut answer = plain_answer(StatusCode::SERVICE_UNAVAILABLE, text.to_owned());
            answer.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("0"));
            return Ok(answer);
        }
        admitted.pass(reply)
    }

    /// Reports `problem`, and gives the answer that stands in for the server's.
    pub fn refuse(&self, problem: Problem) -> Answer {
        let status = problem.status;
        let text = format!("hotcell: {}\n", self.broker.tell(&self.target, problem));
        plain_answer(status, text)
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

fn plain_answer(status: StatusCode, text: String) -> Answer {
    let mut answer = Response::new(Either::Right(text.into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    answer
}

impl Admitted {
    fn pass(self, reply: Response<Incoming>) -> Result<Answer, Problem> {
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
