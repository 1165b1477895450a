//! A remote helper, as gitremote-helpers(7) describes them, whose one capability is `connect`.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use hotcell_protocol::message::lending::{LARGEST_COMMANDS, Push, Wish};
use hotcell_protocol::prefixed::send_blocking;

use super::{ancestry, ask};

const PIECE: usize = 64 << 10;

/// Takes the remote's name and address.
pub fn help_with_remote(mut arguments: impl Iterator<Item = String>) -> Result<()> {
    let (remote, url) = arguments.next().zip(arguments.next()).context("no remote is named")?;
    // Unbuffered, since git's packets do not end in line feeds.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let pushes = loop {
        let mut line = String::new();
        io::stdin().lock().read_line(&mut line)?;
        match line.trim_end() {
            "capabilities" => output.write_all(b"connect\n\n")?,
            "connect git-upload-pack" => break false,
            "connect git-receive-pack" => break true,
            "" => return Ok(()),
            other => bail!("only fetch and push go through the host, and not `{other}`"),
        }
    };
    let (_, mut brain) = ask(Wish::Connect { remote, url, pushes })?;
    output.write_all(b"\n")?;
    let to_brain = brain.try_clone()?;
    // The process ends with the brain's last byte, even if git has more to say.
    std::thread::spawn(move || {
        if let Err(error) = pass_on(&mut Pieces(&to_brain), pushes)
            && !error.is::<io::Error>()
        {
            let _ = writeln!(io::stderr(), "hotcell: {error:#}");
        }
        let _ = send_blocking(&to_brain, &Vec::<u8>::new());
    });
    match copy(&mut brain, &mut output) {
        // Git has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        copied => copied.context("the connection to the remote was cut"),
    }
}

/// `io::copy` would splice, which locks git's pipe while it waits for the socket.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut io::BufReader::with_capacity(PIECE, from), to).map(drop)
}

/// Sends what is written as prefixed pieces.
struct Pieces<'a>(&'a TcpStream);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        send_blocking(self.0, &piece).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn pass_on(brain: &mut Pieces, pushes: bool) -> Result<()> {
    let mut input = io::stdin().lock();
    if pushes {
        let lines = read_commands(&mut input)?;
        let commits = ancestry::between_tips(&lines);
        send_blocking(&mut *brain, &Push { lines, commits })?;
    }
    Ok(copy(&mut input, brain)?)
}

fn read_commands(input: &mut impl Read) -> Result<Vec<Vec<u8>>> {
    let (mut lines, mut total) = (Vec::new(), 0);
    loop {
        let mut digits = [0; 4];
        input.read_exact(&mut digits)?;
        let length = usize::from_str_radix(str::from_utf8(&digits)?, 16)?;
        let Some(rest) = length.checked_sub(digits.len()) else { return Ok(lines) };
        total += length;
        ensure!(total <= LARGEST_COMMANDS, "this push has too many refs; push fewer at a time");
        let mut line = vec![0; rest];
        input.read_exact(&mut line)?;
        lines.push(line);
    }
}
