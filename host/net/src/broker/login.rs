//! Puts a login's access token into the requests that have its placeholder.

use std::sync::Arc;

use hotcell_policy::Destination;
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use super::Problem;
use crate::login::{Failure, Tokens};

/// A login, and the hosts that get its access token.
pub struct BrokeredLogin {
    /// The source of the token.
    pub tokens: Arc<Tokens>,
    /// Where the token may go.
    pub hosts: Vec<Destination>,
}

impl BrokeredLogin {
    pub(super) fn name(&self) -> &'static str {
        self.tokens.kind().secret()
    }

    pub(super) fn is_for(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|destination| destination.covers(host, port))
    }

    /// Only the whole of a bearer's credentials counts, so work cannot choose a header that the
    /// server would repeat.
    pub(super) fn is_asked_for(&self, headers: &HeaderMap) -> bool {
        let credentials = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok());
        credentials.and_then(|it| it.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && token == self.tokens.placeholder()
        })
    }

    /// Gives the request a token that is valid, and returns that token.
    pub(super) async fn lend(&self, headers: &mut HeaderMap) -> Result<String, Problem> {
        let token = self.tokens.access(None).await?;
        let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            Problem::new(StatusCode::BAD_REQUEST, "the login's token does not fit in a header")
        })?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
        Ok(token)
    }

    /// Takes note that the server has refused `token`, and says whether there is another now.
    pub(super) async fn replace(&self, token: &str) -> Result<bool, Problem> {
        Ok(self.tokens.access(Some(token)).await? != token)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Ended(why) => Self::new(StatusCode::UNAUTHORIZED, why),
            Failure::Passing(why) => Self::new(StatusCode::BAD_GATEWAY, why),
        }
    }
}
