//! Both patch formats. An input is a patch, a NUL, and the text that its hunks are applied to.
//! No file is touched.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../guest/src/files"]
mod files {
    mod cause;
    mod change;
    mod locate;
    pub mod patch;
    mod read;
    pub mod text;
}

use files::patch::Source;
use files::text::{self, Hunk, Mark, Text};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut halves = input.splitn(2, |&byte| byte == 0);
    let source = Source::new(halves.next().unwrap_or_default());
    let content = halves.next().unwrap_or_default();
    for section in source.parse().iter().flatten() {
        apply(&section.hunks, content);
        // Few patches fit a text by chance, so they also get the one that they describe.
        let old: Vec<_> = section.hunks.iter().flat_map(|hunk| hunk.side(Mark::Add)).collect();
        apply(&section.hunks, &old.concat());
    }
});

/// Whatever happens to the whitespace, just the removed lines go and the added ones come.
fn apply(hunks: &[Hunk], before: &[u8]) {
    let Ok(text) = Text::new(before) else { return };
    let Ok(after) = text::apply(&text, hunks) else { return };
    let ink = |bytes: &[u8]| bytes.iter().filter(|byte| byte.is_ascii_graphic()).count();
    let marked = |wanted: Mark| -> usize {
        let lines = hunks.iter().flat_map(|hunk| &hunk.lines);
        lines.filter(|(mark, _)| *mark == wanted).map(|(_, line)| ink(line)).sum()
    };
    assert_eq!(ink(&after.content) + marked(Mark::Remove), ink(before) + marked(Mark::Add));
}
