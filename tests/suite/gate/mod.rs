//! The gate makes a job's calls on files for it. They behave as the kernel's own, under any strain.

mod faults;
mod rights;
mod sameness;

use hotcell_tests::{Answer, Mcp};
use serde_json::json;

/// The gate sees more of a background job's calls than of a foreground command's.
#[derive(Debug, Clone, Copy)]
enum Ground {
    Fore,
    Back,
}

const GROUNDS: [Ground; 2] = [Ground::Fore, Ground::Back];

impl Ground {
    /// Runs a line to its end.
    #[track_caller]
    fn run(self, mcp: &mut Mcp, line: &str) -> Answer {
        println!("{self:?}ground: {line}");
        match self {
            Self::Fore => mcp.exec(line),
            Self::Back => {
                // The line waits for its input, so that one result has all of its output.
                let job = mcp.background(&format!("read; {line}"));
                let input = json!({"input": "\n", "eof": true, "wait_ms": 90_000});
                mcp.job("write", &job, input)
            }
        }
    }

    /// As [`Self::run`], in the folder that is named after this ground.
    #[track_caller]
    fn run_apart(self, mcp: &mut Mcp, line: &str) -> Answer {
        self.run(mcp, &format!("mkdir -p {self:?} && cd {self:?} || exit; {line}"))
    }
}
