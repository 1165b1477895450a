//! Runs the person's programs on the host: in `/`, with no terminal, and only while they are needed.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_places::Places;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

/// Long enough for a person to touch a key or answer a dialog.
pub const PATIENCE: Duration = Duration::from_secs(60);
const LARGEST_OUTPUT: u64 = 1 << 20;
const LONGEST_COMPLAINT: u64 = 1024;
/// A daemon that the program left may keep its standard error open.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// These would point a git on the host at the repository from which hotcell was started.
const OF_A_REPOSITORY: [&str; 8] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PROTOCOL",
];

/// The program of this `name`, which `purpose` needs.
pub fn command(places: &Places, name: &str, purpose: &str) -> Result<Command> {
    let program =
        places.host_program(name).with_context(|| places.no_host_program(name, purpose))?;
    let mut command = Command::new(program);
    command.current_dir("/").env("PATH", places.host_path()).process_group(0);
    OF_A_REPOSITORY.iter().for_each(|name| _ = command.env_remove(name));
    // The terminal is the cell's or an editor's, so a question can only come in a dialog.
    command.env("GIT_TERMINAL_PROMPT", "0").env_remove("GPG_TTY");
    command.env("SSH_ASKPASS_REQUIRE", "force");
    Ok(command)
}

/// A line for the shell from the person's settings. Further arguments are added to it as words.
pub fn shell(places: &Places, line: &str, purpose: &str) -> Result<Command> {
    let mut command = self::command(places, "sh", purpose)?;
    command.arg("-c").arg(format!("{line} \"$@\"")).arg("sh");
    Ok(command)
}

/// A running program. Dropping it kills its process group.
pub struct Program {
    child: Child,
    complaint: JoinHandle<String>,
}

impl Program {
    pub fn start(mut command: Command) -> Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let name = hotcell_text::escaped_path(command.as_std().get_program().as_ref());
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.context("no pipes")?;
        Ok((Self { child, complaint: tokio::spawn(start_of(errors)) }, input, output))
    }

    /// Waits for its end. A failure is an error with what it said.
    pub async fn finish(mut self) -> Result<()> {
        let status = self.child.wait().await?;
        if status.success() {
            return Ok(());
        }
        let said = tokio::time::timeout(LAST_WORDS, &mut self.complaint).await;
        Err(match said.ok().and_then(Result::ok).filter(|said| !said.is_empty()) {
            Some(said) => anyhow!(said),
            None => anyhow!("it ended with {status}"),
        })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // It has an id until it is reaped, so the group is still its own.
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.complaint.abort();
    }
}

/// Gives `command` this input, and returns what it prints.
pub async fn run(command: Command, input: &[u8]) -> Result<Vec<u8>> {
    let (program, mut stdin, stdout) = Program::start(command)?;
    let running = async {
        let (mut printed, mut stdout) = (Vec::new(), stdout.take(LARGEST_OUTPUT));
        // Its status says why it did not read.
        let writing = async move { stdin.write_all(input).await.is_ok() };
        tokio::join!(writing, stdout.read_to_end(&mut printed)).1?;
        ensure!(stdout.limit() > 0, "it printed over {} KiB", LARGEST_OUTPUT >> 10);
        program.finish().await.map(|()| printed)
    };
    patiently(running).await
}

/// Gives up on `work` once a person has had the time to answer a dialog.
pub async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("no answer came in {} s", PATIENCE.as_secs());
    tokio::time::timeout(PATIENCE, work).await.map_err(late)?
}

/// Reads to the end, so that the program never waits, and keeps the first lines as one.
async fn start_of(mut errors: impl AsyncRead + Unpin) -> String {
    let mut start = Vec::new();
    let _ = (&mut errors).take(LONGEST_COMPLAINT).read_to_end(&mut start).await;
    let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
    let text = String::from_utf8_lossy(&start);
    let lines = text.lines().map(|line| line.trim().trim_end_matches('.'));
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ")
}
