//! The host's own proxy. Its address and credentials stay in the brain.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::authority;

const LARGEST_ANSWER: usize = 16 << 10;

/// An HTTP proxy that the host's variables name.
pub struct Proxy {
    variable: String,
    /// The proxy's own name or address.
    pub host: String,
    /// The port that the proxy listens on.
    pub port: u16,
    /// The value of `Proxy-Authorization`.
    credentials: Option<String>,
}

impl fmt::Display for Proxy {
    /// Notes carry this to the agent, so it names neither the credentials nor the address.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy in the host's {}", self.variable)
    }
}

impl Proxy {
    /// The proxy for a destination. One that is set and cannot be used is an error, not a reason
    /// to go direct.
    pub fn choose(
        variable: impl Fn(&str) -> Option<String>,
        host: &str,
        port: u16,
    ) -> Result<Option<Self>> {
        let either_case = |name: &&str| {
            [name.to_string(), name.to_lowercase()].into_iter().find_map(|name| {
                let value = variable(&name)?.trim().to_owned();
                (!value.is_empty()).then_some((name, value))
            })
        };
        let names = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
        let Some((name, value)) = names[usize::from(port != 80)..].iter().find_map(either_case)
        else {
            return Ok(None);
        };
        let target: Uri = format!("https://{}", authority(host, port)).parse()?;
        let exempt = either_case(&"NO_PROXY").map(|(_, list)| list).unwrap_or_default();
        if is_exempt(&exempt, &target) {
            return Ok(None);
        }
        let found = Matcher::builder().all(value).build().intercept(&target);
        let found = found.with_context(|| format!("the host's {name} is not a proxy's URL"))?;
        ensure!(
            found.uri().scheme_str() == Some("http"),
            "the host's {name} is not an http:// proxy, which is the only kind that hotcell can use"
        );
        let credentials = found.basic_auth().and_then(|value| value.to_str().ok());
        Ok(Some(Self {
            variable: name,
            host: found.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: found.uri().port_u16().unwrap_or(80),
            credentials: credentials.map(str::to_owned),
        }))
    }

    /// Has the proxy at the other end of `socket` join it to `target`.
    pub async fn tunnel(&self, mut socket: TcpStream, target: &str) -> Result<TcpStream> {
        let credentials = self.credentials.as_ref();
        let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let credentials = credentials.unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{credentials}\r\n");
        let asking = async {
            socket.write_all(request.as_bytes()).await?;
            read_status(&mut socket).await
        };
        match asking.await.with_context(|| format!("{self} gave no usable answer"))? {
            200..300 => Ok(socket),
            407 => bail!("{self} wants other credentials (status 407)"),
            status => bail!("{self} refused it with status {status}"),
        }
    }
}

/// Beyond what the library knows, an entry may have a port, or start with `*.`.
fn is_exempt(list: &str, target: &Uri) -> bool {
    let port = format!(":{}", target.port_u16().unwrap_or_default());
    let entries = list.split([',', ' ']).map(|entry| {
        let is_bare_v6 = entry.parse::<std::net::Ipv6Addr>().is_ok();
        let entry = entry.strip_suffix(&port).filter(|_| !is_bare_v6).unwrap_or(entry);
        entry.strip_prefix("*.").unwrap_or(entry).trim_matches(['[', ']'])
    });
    let entries: Vec<_> = entries.filter(|entry| !entry.is_empty()).collect();
    let matcher = Matcher::builder().all("http://any").no(entries.join(",")).build();
    entries.contains(&"*") || matcher.intercept(target).is_none()
}

/// Reads the answer's head and not a byte more: a server may speak first, right behind it.
async fn read_status(socket: &mut TcpStream) -> Result<u16> {
    let (mut head, mut piece) = (Vec::new(), vec![0; 1024]);
    while head.len() < LARGEST_ANSWER {
        let (before, seen) = (head.len(), socket.peek(&mut piece).await?);
        ensure!(seen > 0, "it hung up");
        head.extend_from_slice(&piece[..seen]);
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut answer = httparse::Response::new(&mut headers);
        if let httparse::Status::Complete(length) = answer.parse(&head)? {
            socket.read_exact(&mut piece[..length - before]).await?;
            return answer.code.context("it has no status");
        }
        socket.read_exact(&mut piece[..seen]).await?;
    }
    bail!("its head is longer than {} KiB", LARGEST_ANSWER >> 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)], host: &str, port: u16) -> Result<Option<String>> {
        let variable =
            |name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.to_owned());
        Ok(Proxy::choose(variable, host, port)?.map(|proxy| authority(&proxy.host, proxy.port)))
    }

    #[test]
    fn the_port_chooses_the_variable() {
        let all = [("http_proxy", "a:1"), ("HTTPS_PROXY", "http://[::1]:2/"), ("ALL_PROXY", "c")];
        let by = |set, port| chosen(set, "api.test", port).unwrap();
        assert_eq!(by(&all, 80).unwrap(), "a:1");
        assert_eq!(by(&all, 22).unwrap(), "[::1]:2");
        assert_eq!(by(&all[1..], 80).unwrap(), "[::1]:2");
        assert_eq!(by(&all[2..], 443).unwrap(), "c:80");
        assert_eq!(by(&all[..1], 443), None);
    }

    #[test]
    fn no_proxy_is_read_in_its_usual_spellings() {
        let is_direct = |list, host| {
            chosen(&[("HTTPS_PROXY", "p:1"), ("no_proxy", list)], host, 443).unwrap().is_none()
        };
        for list in ["*", "a.test", ".test", "*.test", "x, a.test", "x a.test", "a.test:443"] {
            assert!(is_direct(list, "a.test"), "{list}");
        }
        for list in ["", "b.test", "est", "a.test:80"] {
            assert!(!is_direct(list, "a.test"), "{list}");
        }
        assert!(is_direct("192.0.2.0/24", "192.0.2.1") && is_direct("*", "2001:db8::1"));
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error_without_its_password() {
        for value in ["socks5://u:hunter2@p:1", "ftp://u:hunter2@p", "u:hunter2@not a url"] {
            let error = format!("{:#}", chosen(&[("ALL_PROXY", value)], "a.test", 1).unwrap_err());
            assert!(error.contains("ALL_PROXY") && !error.contains("hunter2"), "{error}");
        }
    }
}
