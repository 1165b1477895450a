//! Puts a script in the place of the hands, which joins the frame stream to a thread of the test.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::Deref;

use hotcell_protocol::message::{
    Answer, Ending, Enforcement, Event, Limits, Mechanism, Mechanisms, Relay, Reply, Request,
    Reserve,
};
use hotcell_protocol::{Assembler, CallId, Frame, Hello, MAX_CHUNK, decode, encode};
use hotcell_tests::{Lab, Lasting, TcpMock, memory_kib};

/// Each file outside the brain's own folder, with its size and time.
const FILES: &str =
    "cd ~/..; find -path ./home/.local/state -prune -o ! -type d -printf '%p %s %T@\\n' | sort";

/// A lab whose every cell has the test's hands.
pub struct Stage {
    lab: Lasting,
    files: String,
    _hands: TcpMock,
}

pub struct Guest(TcpStream);

impl Stage {
    /// `play` gets each request. If it gives no answer, that of sound hands with no work is sent.
    pub fn new(
        policy: &str,
        play: impl Fn(&mut Guest, CallId, &Request) -> io::Result<Option<Answer>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let hands = TcpMock::start(move |stream| {
            let (mut guest, mut parts) = (Guest(stream), Assembler::default());
            guest.write(&framed(encode(&Hello::CURRENT)))?;
            guest.body()?;
            loop {
                if let Frame::Request { call, last, part } = guest.next()?
                    && let Some(request) = parts.push(call, last, part).unwrap()
                {
                    let request = decode(&request).unwrap();
                    let answer = match play(&mut guest, call, &request)? {
                        Some(answer) => answer,
                        None => guest.sound_answer(call, &request)?,
                    };
                    guest.reply(call, &answer)?;
                }
            }
        });
        let lab = Lasting(Lab::new());
        lab.write("kept", "as it was");
        lab.write("~/kept", "as it was");
        lab.cell("true").ok();
        lab.policy(policy);
        let script = format!(
            "#!/bin/bash\nPATH=/usr/bin:/bin\nexec 2>/dev/null 3<>/dev/tcp/127.0.0.1/{}\n\
             cat <&3 &\nexec >&3\ncat\nkill $!\nexit\n",
            hands.port
        );
        lab.write("~/script", script);
        // The brain knows its hands by their size and mode.
        lab.host(
            "cd ~/.local/state/hotcell/hands/* && cp ~/script new && \
             truncate -r hotcell-hands new && chmod 500 new && mv -f new hotcell-hands",
        )
        .ok();
        Self { files: lab.host(FILES).ok(), lab, _hands: hands }
    }

    #[track_caller]
    pub fn assert_nothing_written(&self) {
        assert_eq!(self.host(FILES).ok(), self.files);
    }
}

impl Deref for Stage {
    type Target = Lasting;

    fn deref(&self) -> &Lasting {
        &self.lab
    }
}

impl Guest {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub fn send(&mut self, frames: impl IntoIterator<Item = Frame>) -> io::Result<()> {
        self.write(&wire(frames))
    }

    pub fn start(&mut self, call: CallId) -> io::Result<()> {
        self.send([Frame::Event { call, event: Event::Started }])
    }

    pub fn exit(&mut self, call: CallId) -> io::Result<Answer> {
        self.send([Frame::Event { call, event: Event::Exited { code: 0, left_running: false } }])?;
        Ok(Ok(Reply::Ended(Ending { gone: true, residual: Vec::new() })))
    }

    /// Returns once the brain has taken all that was sent, with the frames that it sent meanwhile.
    pub fn catch_up(&mut self) -> io::Result<Vec<Frame>> {
        self.send([Frame::Relay(Relay::Lookup { id: u64::MAX, name: String::new() })])?;
        let mut frames = Vec::new();
        loop {
            match self.next()? {
                Frame::Relay(Relay::Resolved { id: u64::MAX, .. }) => return Ok(frames),
                other => frames.push(other),
            }
        }
    }

    pub fn next(&mut self) -> io::Result<Frame> {
        let frame = decode(&self.body()?).unwrap();
        match frame {
            Frame::Ping => self.send([Frame::Pong])?,
            Frame::Relay(Relay::Listen(_)) => self.send([Frame::Relay(Relay::Listening)])?,
            _ => {}
        }
        Ok(frame)
    }

    fn body(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        self.0.read_exact(&mut body).map(|()| body)
    }

    fn reply(&mut self, call: CallId, answer: &Answer) -> io::Result<()> {
        let body = encode(answer);
        let count = body.len().div_ceil(MAX_CHUNK);
        let parts = body.chunks(MAX_CHUNK).zip(1..);
        self.send(parts.map(|(part, at)| Frame::Reply {
            call,
            last: at == count,
            part: part.into(),
        }))
    }

    fn sound_answer(&mut self, call: CallId, request: &Request) -> io::Result<Answer> {
        match request {
            Request::Boot(_) => Ok(Ok(booted(Vec::new()))),
            Request::Exec(_) => self.start(call).and_then(|()| self.exit(call)),
            _ => Ok(Ok(Reply::Done)),
        }
    }
}

pub const LIMITS: Limits = Limits {
    memory: None,
    pids: 64,
    millicpus: None,
    tmp: None,
    disk: Reserve::DEFAULT,
    kernel_only: false,
};

pub fn booted(notes: Vec<String>) -> Reply {
    let (memory, pids) = (Mechanism::Engine, Mechanism::Engine);
    let limits = Mechanisms { memory, pids, cpus: None, in_force: LIMITS };
    Reply::Booted(Enforcement { landlock: None, limits, notes })
}

pub fn wire(frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
    frames.into_iter().map(|frame| framed(encode(&frame))).collect::<Vec<_>>().concat()
}

pub fn framed(body: Vec<u8>) -> Vec<u8> {
    [(body.len() as u32).to_le_bytes().to_vec(), body].concat()
}

/// Whether this is the call that runs a command with `word` in it.
pub fn runs(request: &Request, word: &str) -> bool {
    use hotcell_protocol::message::Program::{Argv, Shell};
    let Request::Exec(exec) = request else { return false };
    match &exec.program {
        Argv(words) => words.contains(&word.into()),
        Shell(line) => line == word.as_bytes(),
    }
}

/// The most memory that a process has ever had, in MiB.
pub fn peak_memory(pid: u32) -> u64 {
    memory_kib(pid, "VmHWM") >> 10
}
