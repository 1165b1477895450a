//! Servers on the host's loopback for cells to reach. Each connection has a thread.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

/// A port on which nothing listened a moment ago.
pub fn free_port() -> u16 {
    TcpMock::listener().1
}

/// It stops accepting when it is dropped.
pub struct TcpMock {
    pub port: u16,
    accepted: Arc<AtomicUsize>,
    closed: Arc<AtomicBool>,
}

impl TcpMock {
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let ((listener, port), serve) = (Self::listener(), Arc::new(serve));
        let mock = Self { port, accepted: Arc::default(), closed: Arc::default() };
        let (accepted, closed) = (mock.accepted.clone(), mock.closed.clone());
        thread::spawn(move || {
            let open = |_: &TcpStream| !closed.load(Ordering::SeqCst);
            for stream in listener.incoming().flatten().take_while(open) {
                accepted.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                thread::spawn(move || stream.set_nodelay(true).and_then(|()| serve(stream)));
            }
        });
        mock
    }

    /// Sends back what it gets, until that ends.
    pub fn echo() -> Self {
        Self::start(|stream| io::copy(&mut &stream, &mut &stream).map(drop))
    }

    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::SeqCst)
    }

    /// Lines of a policy that let a cell reach this server as `name`, at its port.
    pub fn allowed_as(&self, name: &str) -> String {
        let port = self.port;
        format!("network.allow = ['{name}:{port}']\nnetwork.pin.'{name}' = '127.0.0.1'\n")
    }

    fn listener() -> (TcpListener, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        rustix::net::listen(&listener, 1024).expect("lengthen the queue");
        let port = listener.local_addr().expect("an address").port();
        (listener, port)
    }
}

impl Drop for TcpMock {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        // Wakes the thread, which then leaves.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

#[derive(Debug, Clone)]
pub struct HttpRequest {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl HttpRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| &value[..])
    }

    fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if stream.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let pair =
            |it: &httparse::Header| (it.name.into(), String::from_utf8_lossy(it.value).into());
        let mut request = Self {
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.unwrap_or_default().into(),
            headers: parsed.headers.iter().map(pair).collect(),
            body: Vec::new(),
        };
        let length = request.header("content-length").and_then(|text| text.parse().ok());
        stream.take(length.unwrap_or(0)).read_to_end(&mut request.body)?;
        Ok(request)
    }
}

/// Plain HTTP, with one request for each connection.
pub struct HttpMock {
    server: TcpMock,
    requests: Arc<Mutex<Vec<HttpRequest>>>,
}

impl HttpMock {
    /// Answers every request with `body`.
    pub fn start(body: &str) -> Self {
        let body = body.as_bytes().to_vec();
        Self::answering(move |_| Some(body.clone()))
    }

    /// `answer` gives the body, or nothing for a 404.
    pub fn answering(
        answer: impl Fn(&HttpRequest) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self::serving(move |request, mut stream| {
            let body = answer(request);
            let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
            let body = body.unwrap_or_default();
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\
                 Connection: close\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.as_bytes(), &body].concat())
        })
    }

    /// `serve` writes the whole answer itself.
    pub fn serving(
        serve: impl Fn(&HttpRequest, TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = requests.clone();
        let server = TcpMock::start(move |stream| {
            let request = HttpRequest::read(&mut BufReader::new(&stream))?;
            seen.lock().expect("lock the requests").push(request.clone());
            serve(&request, stream)
        });
        Self { server, requests }
    }

    pub fn requests(&self) -> Vec<HttpRequest> {
        self.requests.lock().expect("lock the requests").clone()
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{name}:{}/", self.port)
    }
}

impl std::ops::Deref for HttpMock {
    type Target = TcpMock;

    fn deref(&self) -> &TcpMock {
        &self.server
    }
}

/// An HTTP proxy that joins every `CONNECT` to one port of loopback, whatever it names.
pub struct ProxyMock(pub HttpMock);

impl ProxyMock {
    pub fn to(port: u16) -> Self {
        Self(HttpMock::serving(move |_, client| {
            let server = TcpStream::connect(("127.0.0.1", port))?;
            (&client).write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
            let pour = |mut from: &TcpStream, mut to: &TcpStream| {
                let poured = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Write).and(poured.map(drop))
            };
            thread::scope(|scope| {
                scope.spawn(|| pour(&client, &server));
                pour(&server, &client)
            })
        }))
    }

    /// What it was asked to connect to.
    pub fn targets(&self) -> Vec<String> {
        let connects = self.0.requests().into_iter().filter(|request| request.method == "CONNECT");
        connects.map(|request| request.path).collect()
    }
}
