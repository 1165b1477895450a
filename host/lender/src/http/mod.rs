//! A remote over HTTP, as gitprotocol-http(5) describes it, with the person's own settings.

mod client;
mod fetch;
mod login;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use gix_url::Url;
use hotcell_git::Effective;
use http_body_util::channel::Channel;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use hyper::{Method, Request, Response, StatusCode, Uri};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use self::client::{Body, Client};
use self::login::{HostGit, Login};
use crate::remote::NEWEST_PROTOCOL;
use crate::{Owner, packets};

/// A request up to this size is sent with its length, as git does, since some servers take no other.
const WHOLE_REQUEST: u64 = 1 << 20;
const PIECE: usize = 64 << 10;
const LARGEST_ADVERTISEMENT: usize = 128 << 20;
const LONGEST_COMPLAINT: usize = 1024;
const MOST_TRIES: usize = 5;

/// A server that has accepted the person for one service.
pub struct Server {
    client: Client,
    /// The repository's path, without a last slash.
    path: String,
    service: &'static str,
}

impl Server {
    /// Logs in if the server asks for that, and also returns what it advertises.
    pub async fn reach(
        owner: &dyn Owner,
        config: &Effective,
        url: Url,
        service: &'static str,
    ) -> Result<(Self, Vec<Vec<u8>>)> {
        let (mut bare, setting) = (url.clone(), owner.setting());
        bare.set_password(None);
        let git = HostGit { places: setting.places, config, url: bare.to_bstring().to_string() };
        bare.set_user(None);
        let uri: Uri = bare.to_bstring().to_string().parse().context("it is no URL")?;
        let client = Client::new(owner, &uri, &git.http_settings().await?)?;
        let mut server = Self { client, path: uri.path().trim_end_matches('/').into(), service };
        let mut login = None;
        for _ in 0..MOST_TRIES {
            let suffix = format!("/info/refs?service={service}");
            let request = server.request(Method::GET, &suffix, Either::Left(Full::default()))?;
            let response = server.client.send(request).await?;
            match (response.status(), &login) {
                (StatusCode::UNAUTHORIZED, None) => {
                    let found = Login::find(&git, &url).await?;
                    server.client.log_in(&login.insert(found).header())?;
                }
                (StatusCode::UNAUTHORIZED, Some(login)) => {
                    login.tell_helpers(&git, "reject").await;
                    bail!("the server refused the person's credentials");
                }
                (status, _) if status.is_redirection() => {
                    server.follow(&response, &uri, &suffix)?
                }
                _ => {
                    let advertisement = server.advertisement(response).await?;
                    if let Some(login) = login {
                        login.tell_helpers(&git, "approve").await;
                    }
                    return Ok((server, advertisement));
                }
            }
        }
        bail!("the server redirects without end")
    }

    /// A repository that was renamed stays on its server. The credentials go to no other.
    fn follow(&mut self, response: &Response<Incoming>, first: &Uri, suffix: &str) -> Result<()> {
        let location = response.headers().get(LOCATION).map(|it| Uri::try_from(it.as_bytes()));
        let location = location.and_then(Result::ok).context("the server redirects to nowhere")?;
        let origin = (location.scheme(), location.authority());
        let path = location.path_and_query().and_then(|it| it.as_str().strip_suffix(suffix));
        let stays = origin == (None, None) || origin == (first.scheme(), first.authority());
        self.path = path.filter(|_| stays).map(str::to_owned).context(
            "the server redirects to another; a person can set the remote's new address on the host",
        )?;
        Ok(())
    }

    async fn advertisement(&self, response: Response<Incoming>) -> Result<Vec<Vec<u8>>> {
        let body =
            Limited::new(self.accepted(response, "advertisement").await?, LARGEST_ADVERTISEMENT);
        let body = body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        let mut rest = &body[..];
        let first = packets::read_list(&mut rest).await?;
        let names_service = first.first().is_some_and(|it| packets::content(it).starts_with(b"# "));
        Ok(if names_service { packets::read_list(&mut rest).await? } else { first })
    }

    /// Sends all of `request`, and writes the server's answer to `answer`.
    pub async fn post(
        &mut self,
        mut request: impl AsyncRead + Unpin,
        answer: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let mut start = Vec::new();
        let is_whole = ((&mut request).take(WHOLE_REQUEST).read_to_end(&mut start).await? as u64)
            < WHOLE_REQUEST;
        let (mut rest, streamed) = Channel::new(1);
        let mut piece = Bytes::from(start);
        let body = match is_whole {
            true => Either::Left(Full::new(std::mem::take(&mut piece))),
            false => Either::Right(streamed),
        };
        let sending = async move {
            while !piece.is_empty() && rest.send_data(piece).await.is_ok() {
                let mut next = Vec::with_capacity(PIECE);
                // The server notices a pack that is cut short.
                let _ = request.read_buf(&mut next).await;
                piece = next.into();
            }
            drop(rest);
            std::future::pending().await
        };
        let request = self.request(Method::POST, &format!("/{}", self.service), body)?;
        let receiving = async {
            let response = self.client.send(request).await?;
            let mut body = self.accepted(response, "result").await?;
            while let Some(frame) = body.frame().await {
                answer.write_all(frame?.data_ref().map_or(&[][..], |data| data)).await?;
            }
            Ok(())
        };
        tokio::select! {
            received = receiving => received,
            never = sending => never,
        }
    }

    fn request(&self, method: Method, suffix: &str, body: Body) -> Result<Request<Body>> {
        let mut request = Request::builder().uri(format!("{}{suffix}", self.path));
        if self.service == "git-upload-pack" {
            request = request.header("Git-Protocol", NEWEST_PROTOCOL);
        }
        if method == Method::POST {
            request = request.header(CONTENT_TYPE, self.media_type("request"));
            request = request.header(ACCEPT, self.media_type("result"));
        }
        Ok(request.method(method).body(body)?)
    }

    /// The body of a `response` that has this `kind` of git's content.
    async fn accepted(&self, response: Response<Incoming>, kind: &str) -> Result<Incoming> {
        let (head, body) = response.into_parts();
        let has_type = |name: &str| {
            head.headers
                .get(CONTENT_TYPE)
                .is_some_and(|it| it.as_bytes().starts_with(name.as_bytes()))
        };
        if !head.status.is_success() {
            let text = Limited::new(body, LONGEST_COMPLAINT).collect().await.ok();
            let text = text.filter(|_| has_type("text/plain")).unwrap_or_default().to_bytes();
            bail!("the server answered {} {}", head.status, self.client.scrubbed(&text).trim());
        }
        ensure!(has_type(&self.media_type(kind)), "the server does not speak git's smart protocol");
        Ok(body)
    }

    fn media_type(&self, kind: &str) -> String {
        format!("application/x-{}-{kind}", self.service)
    }
}
