//! Colours the lines of a diff.

use std::io::IsTerminal;

use clap::ColorChoice;
use hotcell_store::LineKind;
use hotcell_text::escaped;

/// What one output stream can show.
pub struct Screen {
    is_terminal: bool,
    has_colour: bool,
}

impl Screen {
    pub fn of(stream: &impl IsTerminal, choice: ColorChoice) -> Self {
        let is_terminal = stream.is_terminal();
        let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let has_colour = match choice {
            ColorChoice::Auto => is_terminal && !is_declined,
            other => other == ColorChoice::Always,
        };
        Self { is_terminal, has_colour }
    }

    /// A patch that goes to a file or a program must apply, so there it is left as it is.
    pub fn paint(&self, line: LineKind, text: &str) -> String {
        if !self.is_terminal && !self.has_colour {
            return text.to_owned();
        }
        let text = text.split('\t').map(escaped).collect::<Vec<_>>().join("\t");
        let code = match line {
            LineKind::Heading => "1",
            LineKind::Hunk => "36",
            LineKind::Added => "32",
            LineKind::Removed => "31",
            LineKind::Kept => return text,
        };
        if self.has_colour && !text.is_empty() {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text
        }
    }
}
