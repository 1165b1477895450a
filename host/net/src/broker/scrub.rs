//! Overwrites secrets with stars, one for each byte, so that every length and offset stays true.

use std::ops::Range;

use memchr::memmem::Finder;

use super::SecretForms;

const STAR: u8 = b'*';
/// The fewest bytes that a secret can have. A piece of a value counts as a secret from this length
/// on.
pub const SHORTEST_SECRET: usize = 4;

impl SecretForms {
    /// Overwrites each form in bytes that are complete, and says whether there was one.
    pub fn scrub(&self, bytes: &mut [u8]) -> bool {
        let found = self.found_in(bytes);
        found.iter().for_each(|range| bytes[range.clone()].fill(STAR));
        !found.is_empty()
    }

    /// Scrubs a piece of something longer, where a cut may have gone through a value.
    pub fn scrub_piece(&self, bytes: &mut [u8], cut_before: bool, cut_after: bool) {
        let length = bytes.len();
        let mut ends = Vec::new();
        if cut_before {
            ends.push(0..self.ending_in(bytes));
        }
        if cut_after {
            ends.push(length - self.begun_in(bytes)..length);
        }
        let holds = |form| memchr::memmem::find(form, bytes).is_some();
        if cut_before && cut_after && self.iter().any(holds) {
            ends.push(0..length);
        }
        self.scrub(bytes);
        ends.into_iter()
            .filter(|end| end.len() >= SHORTEST_SECRET)
            .for_each(|end| bytes[end].fill(STAR));
    }

    /// As [`Self::scrub`], for text.
    pub fn scrub_text(&self, text: &mut String) {
        if !self.found_in(text.as_bytes()).is_empty() {
            let mut bytes = std::mem::take(text).into_bytes();
            self.scrub(&mut bytes);
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
    }

    /// Finds every place where a form is. The places may overlap.
    fn found_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for form in self.iter().filter(|form| form.len() <= bytes.len()) {
            let (finder, mut from) = (Finder::new(form), 0);
            while let Some(at) = finder.find(&bytes[from..]) {
                found.push(from + at..from + at + form.len());
                from += at + 1;
            }
        }
        found
    }

    /// The length of the longest end of `bytes` that more bytes could make into a form.
    fn begun_in(&self, bytes: &[u8]) -> usize {
        let begun = |form: &[u8]| {
            let end = &bytes[bytes.len().saturating_sub(form.len() - 1)..];
            let mut starts = memchr::memchr_iter(form[0], end);
            starts.find(|&at| form.starts_with(&end[at..])).map(|at| end.len() - at)
        };
        self.iter().filter_map(begun).max().unwrap_or(0)
    }

    /// The length of the longest start of `bytes` that is the end of a form.
    fn ending_in(&self, bytes: &[u8]) -> usize {
        let ending = |form: &[u8]| {
            (1..=form.len().min(bytes.len())).rev().find(|&end| form.ends_with(&bytes[..end]))
        };
        self.iter().filter_map(ending).max().unwrap_or(0)
    }
}

/// Scrubs a stream. It holds back only an end that could be the start of a form.
pub struct Scrubber {
    forms: SecretForms,
    /// That end as it came, and as it is to be shown.
    raw: Vec<u8>,
    scrubbed: Vec<u8>,
    /// How much of it has been shown.
    shown: usize,
}

impl Scrubber {
    /// Starts a stream in which `forms` are overwritten.
    pub fn new(forms: SecretForms) -> Self {
        Self { forms, raw: Vec::new(), scrubbed: Vec::new(), shown: 0 }
    }

    /// Takes the stream's next bytes, and gives those that can be shown.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.raw.extend_from_slice(bytes);
        self.scrubbed.extend_from_slice(bytes);
        for range in self.forms.found_in(&self.raw) {
            self.scrubbed[range].fill(STAR);
        }
        let settled = self.raw.len() - self.forms.begun_in(&self.raw);
        let mut end = settled.max(self.shown);
        // A star stays a star, whatever follows.
        end += self.scrubbed[end..].iter().take_while(|&&byte| byte == STAR).count();
        let ready = self.scrubbed[self.shown..end].to_vec();
        self.raw.drain(..settled);
        self.scrubbed.drain(..settled);
        self.shown = end - settled;
        ready
    }

    /// How many bytes of a form may have come, if any of them are held back.
    pub fn holding(&self) -> Option<usize> {
        (self.shown < self.raw.len()).then_some(self.raw.len())
    }

    /// Gives up what is held back. If the rest of a form still follows, that rest is scrubbed.
    pub fn release(&mut self) -> Vec<u8> {
        let from = std::mem::replace(&mut self.shown, self.raw.len());
        self.scrubbed[from..].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;

    use super::*;

    fn scrubbed(value: &str, text: &str) -> String {
        let mut text = text.to_owned();
        SecretForms::of([value.as_bytes()]).scrub_text(&mut text);
        text
    }

    #[test]
    fn common_escapings_are_scrubbed() {
        let value = "k/é+y =<\"42";
        for form in [
            value,
            "k%2F%C3%A9%2By%20%3D%3C%2242",
            "k%2f%c3%a9%2by+%3d%3c%2242",
            r#"k/é+y =<\"42"#,
            r#"k\/é+y =<\"42"#,
            r#"k/\u00e9+y =<\"42"#,
            r#"k/é+y =\u003c\"42"#,
            "k/é+y =&lt;&quot;42",
            "6b2fc3a92b79203d3c223432",
        ] {
            let stars = "*".repeat(form.len());
            assert_eq!(scrubbed(value, &format!("({form})")), format!("({stars})"));
        }
        assert_eq!(scrubbed(value, "k/é+y =<\"43"), "k/é+y =<\"43");
    }

    #[test]
    fn base64_is_scrubbed_at_every_alignment() {
        for user in ["a:", "ab:", "abc:"] {
            let encoded = STANDARD.encode(format!("{user}correct-horse-battery!"));
            let stars = scrubbed("correct-horse-battery", &encoded).matches('*').count();
            assert!(stars >= 27, "{user} {stars}");
        }
    }

    #[test]
    fn only_a_real_start_is_held_back() {
        let mut scrubber = Scrubber::new(SecretForms::of([&b"token-value"[..]]));
        assert_eq!(scrubber.feed(b"data: tok\n\n"), b"data: tok\n\n");
        assert_eq!(scrubber.feed(b"data: tok"), b"data: ");
        assert_eq!(scrubber.holding(), Some(3));
        assert_eq!(scrubber.feed(b"en-value"), b"***********");
        assert_eq!(scrubber.feed(b" to"), b" ");
        assert_eq!(scrubber.release(), b"to");
        assert_eq!(scrubber.holding(), None);
        assert_eq!(scrubber.feed(b"ken-value."), b"*********.");
    }

    #[test]
    fn a_cut_through_a_value_leaves_no_telling_piece() {
        let piece = |text: &str, before, after| {
            let mut bytes = text.as_bytes().to_vec();
            SecretForms::of([&b"token-value"[..]]).scrub_piece(&mut bytes, before, after);
            String::from_utf8(bytes).unwrap()
        };
        assert_eq!(piece("value and token-", true, true), "***** and ******");
        assert_eq!(piece("value and token-", false, false), "value and token-");
        assert_eq!(piece("ken-val", true, true), "*******");
        assert_eq!(piece("ue and to", true, true), "ue and to");
    }

    proptest! {
        #[test]
        fn a_stream_is_scrubbed_alike_however_it_is_cut(
            values in prop::collection::vec("[ab*]{2,6}", 1..3),
            pieces in prop::collection::vec("[abc*]{0,7}", 0..12),
        ) {
            let forms = SecretForms::of(values.iter().map(String::as_bytes));
            let mut whole = pieces.concat().into_bytes();
            forms.scrub(&mut whole);
            let mut scrubber = Scrubber::new(forms);
            let mut streamed: Vec<u8> =
                pieces.iter().flat_map(|piece| scrubber.feed(piece.as_bytes())).collect();
            streamed.extend(scrubber.release());
            prop_assert_eq!(streamed, whole);
        }
    }
}
