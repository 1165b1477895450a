//! A reply on its way into the cell, scrubbed as it streams.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::response::Parts;

use super::{Problem, Scrubber, SecretForms};

/// Refuses a body that the scrubber could not see through.
pub fn check_readable(headers: &HeaderMap) -> Result<(), Problem> {
    let only = |name, plain: &[u8]| {
        let values = headers.get_all(name).iter();
        let codings = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let mut codings = codings.map(<[u8]>::trim_ascii);
        codings.all(|coding| coding.is_empty() || coding.eq_ignore_ascii_case(plain))
    };
    if only(header::CONTENT_ENCODING, b"identity")
        && only(header::TRANSFER_ENCODING, b"chunked")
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
    // Neither ranges nor HTTP/3 get through.
    reply.headers.remove(header::ACCEPT_RANGES);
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
}

impl Scrubbed {
    pub fn new(body: Incoming, forms: SecretForms) -> Self {
        Self { body, scrubber: Scrubber::new(forms.clone()), forms, ending: None }
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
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
                Some(data) => this.scrubber.feed(data),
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
