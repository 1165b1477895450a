//! A reply on its way into the cell, scrubbed as it streams.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::response::Parts;
use tokio::sync::OwnedSemaphorePermit;

use super::grpc::{Messages, is_grpc};
use super::{Problem, Scrubber, SecretForms};

/// Refuses a body that the scrubber could not see through.
pub fn check_readable(headers: &HeaderMap) -> Result<(), Problem> {
    let only = |name: HeaderName, plain: &[u8]| {
        let values = headers.get_all(name).iter();
        let codings = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let mut codings = codings.map(<[u8]>::trim_ascii);
        codings.all(|coding| coding.is_empty() || coding.eq_ignore_ascii_case(plain))
    };
    if only(header::CONTENT_ENCODING, b"identity")
        && only(header::TRANSFER_ENCODING, b"chunked")
        && only(HeaderName::from_static("grpc-encoding"), b"identity")
        && !headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS)
    {
        return Ok(());
    }
    let why = "the server compressed its reply though it was asked not to, so a secret could not \
               be scrubbed from it";
    Err(Problem::new(StatusCode::BAD_GATEWAY, why))
}

/// Takes each form of the secrets out of a reply's head.
pub fn scrub_head(reply: &mut Parts, forms: &SecretForms) {
    let reason = reply.extensions.get::<ReasonPhrase>();
    if reason.is_some_and(|reason| forms.scrub(&mut reason.as_bytes().to_vec())) {
        reply.extensions.remove::<ReasonPhrase>();
    }
    // No range of a secret's host gets through, and no HTTP/3.
    if !forms.is_empty() {
        reply.headers.remove(header::ACCEPT_RANGES);
    }
    reply.headers.remove(header::ALT_SVC);
    scrub_fields(&mut reply.headers, forms);
}

fn scrub_fields(fields: &mut HeaderMap, forms: &SecretForms) {
    // Names were put in lower case when they were parsed.
    let tells = |name: &[u8]| {
        forms
            .iter()
            .any(|form| name.windows(form.len()).any(|part| part.eq_ignore_ascii_case(form)))
    };
    let telling: Vec<_> = fields.keys().filter(|name| tells(name.as_ref())).cloned().collect();
    for name in telling {
        fields.remove(name);
    }
    for value in fields.values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        if forms.scrub(&mut bytes) {
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static("*"));
        }
    }
}

/// If the server breaks off, what was held back is dropped.
pub struct Scrubbed {
    body: Incoming,
    forms: SecretForms,
    scrubber: Scrubber,
    /// Once the data has ended: the trailers, until they are passed on.
    ending: Option<Option<HeaderMap>>,
    messages: Option<Messages>,
    /// The request is under way until its reply has ended.
    _place: OwnedSemaphorePermit,
}

impl Scrubbed {
    pub fn new(
        body: Incoming,
        headers: &HeaderMap,
        forms: SecretForms,
        place: OwnedSemaphorePermit,
    ) -> Self {
        let messages = (is_grpc(headers) && !forms.is_empty()).then(Messages::default);
        let scrubber = Scrubber::new(forms.clone());
        Self { body, scrubber, forms, ending: None, messages, _place: place }
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        loop {
            if let Some(trailers) = &mut this.ending {
                return Poll::Ready(trailers.take().map(|mut trailers| {
                    scrub_fields(&mut trailers, &this.forms);
                    Ok(Frame::trailers(trailers))
                }));
            }
            let frame = ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()?;
            let ready = match frame.as_ref().and_then(Frame::data_ref) {
                Some(data) => match &mut this.messages {
                    Some(messages) => messages.scrub(data, &mut this.scrubber)?,
                    None => this.scrubber.feed(data),
                },
                None => {
                    this.ending = Some(frame.and_then(|frame| frame.into_trailers().ok()));
                    this.scrubber.release()
                }
            };
            if !ready.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(ready.into()))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
            && self.scrubber.holding().is_none()
            && !matches!(self.ending, Some(Some(_)))
    }

    /// The server's own `Content-Length` is passed on, and stays true.
    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}
