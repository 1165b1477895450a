use std::process::{Command, Stdio};

use crate::Process;

/// How a process ended.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// The exit status, or the negated number of the signal that ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end, with no input.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Process::spawn(command).finish()
    }

    /// Asserts success, and returns stdout without its last newline.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.strip_suffix('\n').unwrap_or(&self.stdout).to_owned()
    }

    /// Asserts that the command ran and failed, with `words` on stderr.
    #[track_caller]
    pub fn denied(&self, words: &str) -> &Self {
        assert!(self.status != 0 && self.status != 125, "{self:#?}");
        self.says(words)
    }

    /// Asserts that the command printed the stand-in of a private file, and nothing else.
    #[track_caller]
    pub fn withheld(&self) -> &Self {
        assert!(is_stand_in(&self.stdout), "{self:#?}");
        self
    }

    /// Asserts that hotcell itself refused, with `words` on stderr.
    #[track_caller]
    pub fn refused(&self, words: &str) -> &Self {
        assert_eq!(self.status, 125, "{self:#?}");
        self.says(words)
    }

    /// Asserts that stderr holds `words`.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "stderr lacks {words:?}: {self:#?}");
        self
    }

    /// Asserts success, and parses stdout.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// That of a tracked file may be cut short.
pub(crate) fn is_stand_in(text: &str) -> bool {
    let starts_so =
        text.bytes().zip("# hotcell withholds".bytes()).all(|(one, other)| one == other);
    !text.is_empty()
        && starts_so
        && text.lines().all(|line| line.is_empty() || line.starts_with('#'))
}
