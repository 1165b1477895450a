//! Decides which of a cell's escape codes reach the person's terminal.
//!
//! Codes that draw pass. A control string can also use the clipboard, move files, or carry any
//! other code through tmux, so only the listed kinds pass. A sequence leaves whole or not at all,
//! and without the controls that stood in it. The terminal is therefore between sequences after
//! each write, and no quirk of its parser can join two harmless pieces into a harmful one.

const BELL: u8 = 0x07;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;
/// Ends a control string.
const TERMINATOR: &[u8] = b"\x1b\\";
/// The one-byte forms of the terminator, and of what opens an operating system command.
const C1_TERMINATOR: u8 = 0x9c;
const C1_COMMAND: u8 = 0x9d;

/// A longer sequence is dropped. Only images come near it.
const LONGEST: usize = 4 << 20;

#[derive(Default, Clone, Copy)]
enum State {
    #[default]
    Text,
    /// Within a character of several bytes.
    Character,
    Escape,
    /// After `ESC [`.
    Control,
    String,
    /// After an escape in a string, which either ends the string or gives it up.
    StringEscape,
}

/// One for each terminal, whichever streams lead there.
#[derive(Default)]
pub struct Filter {
    state: State,
    /// The character or sequence so far.
    held: Vec<u8>,
    /// A terminal that does not read UTF-8 took part of a recent character for [`C1_COMMAND`].
    may_be_in_command: bool,
}

impl Filter {
    /// What may be shown of `bytes`, and of what earlier calls held back.
    pub fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = Vec::with_capacity(bytes.len());
        bytes.iter().for_each(|&byte| self.take(byte, &mut shown));
        shown
    }

    fn take(&mut self, byte: u8, shown: &mut Vec<u8>) {
        match (self.state, byte) {
            (State::Character, 0x80..=0xbf) => self.continue_character(byte, shown),
            (State::Character, _) => {
                self.end_broken_character(shown);
                self.take(byte, shown);
            }
            (State::String, ESCAPE) => self.state = State::StringEscape,
            (State::StringEscape, b'\\') => self.end_string(TERMINATOR, shown),
            (State::StringEscape, _) => {
                self.begin(State::Escape, ESCAPE);
                self.take(byte, shown);
            }
            (_, ESCAPE) => self.begin(State::Escape, byte),

            // The C1 controls are second spellings of escape sequences, and none passes.
            (State::Text, 0x80..=0x9f) => {}
            (State::Text, 0xc2..=0xf4) => self.begin(State::Character, byte),
            (State::Text, _) => {
                if byte.is_ascii_graphic()
                    && std::mem::take(&mut self.may_be_in_command)
                    && byte.is_ascii_digit()
                {
                    shown.extend(TERMINATOR);
                }
                shown.push(byte);
            }

            (_, CANCEL | SUBSTITUTE) => self.state = State::Text,
            (State::String, BELL) if self.held.starts_with(b"\x1b]") => {
                self.end_string(&[BELL], shown)
            }
            (State::String, C1_TERMINATOR) if matches!(self.held.last(), Some(..0x80 | 0xc2)) => {
                self.held.pop_if(|last| *last == 0xc2);
                self.end_string(TERMINATOR, shown);
            }
            // A stray opening must not swallow all later output.
            (State::String, b'\n') if !is_sixel(&self.held[1..]) => {
                self.state = State::Text;
                shown.push(byte);
            }
            (State::String, ..0x20) | (_, DELETE) => {}
            (State::String, _) => self.hold(byte),

            // A terminal obeys these in the middle of a sequence.
            (_, ..0x20) => shown.push(byte),
            (_, 0x80..) => {
                self.state = State::Text;
                self.take(byte, shown);
            }
            (State::Escape, b'[' | b']' | b'P' | b'X' | b'^' | b'_') if self.held.len() == 1 => {
                self.hold(byte);
                self.state = if byte == b'[' { State::Control } else { State::String };
            }
            (State::Escape, ..0x30) | (State::Control, ..0x40) => self.hold(byte),
            (State::Escape | State::Control, _) => {
                self.hold(byte);
                self.end(is_harmless_sequence(&self.held), shown);
            }
        }
    }

    fn begin(&mut self, state: State, byte: u8) {
        self.state = state;
        self.held.clear();
        self.held.push(byte);
    }

    fn hold(&mut self, byte: u8) {
        if self.held.len() <= LONGEST {
            self.held.push(byte);
        }
    }

    fn end(&mut self, passes: bool, shown: &mut Vec<u8>) {
        if passes && self.held.len() <= LONGEST {
            shown.extend(&self.held);
        }
        self.state = State::Text;
    }

    fn continue_character(&mut self, byte: u8, shown: &mut Vec<u8>) {
        self.held.push(byte);
        match str::from_utf8(&self.held).map(|text| text.contains(char::is_control)) {
            Ok(is_control) => {
                self.may_be_in_command |= !is_control && self.held.contains(&C1_COMMAND);
                self.end(!is_control, shown);
            }
            Err(error) if error.error_len().is_some() => self.end_broken_character(shown),
            Err(_) => {}
        }
    }

    /// Text in an older encoding passes, but for what a terminal could take for a C1 control.
    fn end_broken_character(&mut self, shown: &mut Vec<u8>) {
        self.held.retain(|&byte| byte >= 0xa0);
        self.end(true, shown);
    }

    fn end_string(&mut self, terminator: &[u8], shown: &mut Vec<u8>) {
        let passes = !hides_command(&self.held)
            && str::from_utf8(&self.held[1..])
                .is_ok_and(|text| !text.contains(char::is_control) && is_harmless_string(text));
        self.held.extend(terminator);
        self.end(passes, shown);
    }
}

/// Whether a terminal that does not read UTF-8 could find a command's number after part of a character.
fn hides_command(string: &[u8]) -> bool {
    let parameters = string.iter().rposition(|&byte| byte == b';').unwrap_or(0);
    let is_numbered =
        |rest: &[u8]| rest.iter().find(|it| it.is_ascii_graphic()).is_some_and(u8::is_ascii_digit);
    string.windows(2).any(|pair| matches!(pair, [C1_COMMAND, b'0'..=b'9']))
        || string[..parameters].split(|&byte| byte == C1_COMMAND).skip(1).any(is_numbered)
}

/// `string` lacks its escape. An image has only a few short parameters.
fn is_sixel(string: &[u8]) -> bool {
    let [b'P', rest @ ..] = string else { return false };
    rest.iter().take(32).find(|byte| !matches!(byte, b'0'..=b'9' | b';')) == Some(&b'q')
}

fn is_harmless_sequence(sequence: &[u8]) -> bool {
    match sequence {
        // It prints, which some terminals do by running a command.
        [ESCAPE, b'[', .., b'i'] => false,
        // The terminal would type its title, which the cell can choose.
        [ESCAPE, b'[', parameters @ .., b't'] => {
            let first = parameters.split(|byte| !byte.is_ascii_digit()).next().unwrap_or_default();
            matches!(String::from_utf8_lossy(first).parse::<u8>(), Ok(..20 | 22 | 23))
        }
        // To a terminal that overlooks the bytes between, these would open a string.
        [ESCAPE, 0x20..0x30, .., b'[' | b']' | b'P' | b'X' | b'^' | b'_'] => false,
        _ => true,
    }
}

/// `string` lacks its escape and its terminator.
fn is_harmless_string(string: &str) -> bool {
    if let Some(command) = string.strip_prefix(']') {
        let (number, rest) = command.split_once(';').unwrap_or((command, ""));
        match number {
            // Titles, links, the pointer's shape, notifications and the marks of a prompt.
            "0" | "1" | "2" | "8" | "22" | "99" | "133" => true,
            // Colours.
            "4" | "10" | "11" | "12" | "17" | "19" | "104" | "110" | "111" | "112" | "117"
            | "119" => true,
            // A notification or progress. ConEmu's other numbers here run programs.
            "9" => match rest.split_once(';') {
                Some((first, _)) => first == "4" || first.starts_with(char::is_alphabetic),
                None => rest.contains(char::is_alphabetic),
            },
            "777" => rest.starts_with("notify;"),
            _ => false,
        }
    } else if let Some(image) = string.strip_prefix("_G") {
        // Any other medium of kitty's images is a file of the host, which it reads and may delete.
        let keys = image.split_once(';').map_or(image, |(keys, _)| keys);
        keys.split(',').all(|key| key == "t=d" || !key.contains("t="))
    } else {
        is_sixel(string.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_sequence_over_4_mib_is_dropped_and_not_kept() {
        let image = |length| [b"\x1bPq", &vec![b'~'; length][..], TERMINATOR].concat();
        let mut filter = Filter::default();
        assert!(filter.pass(&image(LONGEST - 5)) == image(LONGEST - 5));
        assert_eq!(filter.pass(&[&image(2 * LONGEST)[..], b"after"].concat()), b"after");
        assert!(filter.held.len() < LONGEST + 8);
    }

    proptest! {
        #[test]
        fn no_mix_of_pieces_opens_the_clipboard(
            pieces in proptest::collection::vec(proptest::sample::select(vec![
                &b"\x1b"[..], b"]", b"52;", b"0;", b"\x07", b"\\", b"P", b"[", b"\n", b"\x18",
                b"\xc2", b"\x9d", b"\x9c", b"\xe2\x80", b"\x1b]", b"m", b"\x7f",
            ]), 0..24),
        ) {
            let mut filter = Filter::default();
            let shown: Vec<u8> = pieces.iter().flat_map(|piece| filter.pass(piece)).collect();
            prop_assert_eq!(&shown, &Filter::default().pass(&pieces.concat()));
            let obeyed: Vec<u8> = shown.into_iter().filter(|byte| !b"\n\x7f".contains(byte)).collect();
            for opening in [&b"\x1b]52"[..], b"\x9d52", b"\xc2\x9d"] {
                prop_assert!(memchr::memmem::find(&obeyed, opening).is_none(), "{:?}", obeyed);
            }
        }
    }
}
