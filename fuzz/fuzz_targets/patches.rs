//! Both patch formats. An input is a patch, a NUL, and the text that its hunks are applied to.
//! With a second NUL, it is an edit: the old text, the new one, and the file.
#![no_main]

mod scratch;

use hotcell_hands::parsers::{Hunk, Mark, Patch, Text, apply_hunks, edit_file};
use hotcell_protocol::message::FileReply;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let (patch, content) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if let Some(file) = parts.next() {
        return edit(patch, content, file);
    }
    let source = Patch::new(patch);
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
    let Ok(after) = apply_hunks(&text, hunks) else { return };
    let marked = |wanted: Mark| -> usize {
        let lines = hunks.iter().flat_map(|hunk| &hunk.lines);
        lines.filter(|(mark, _)| *mark == wanted).map(|(_, line)| ink(line)).sum()
    };
    assert_eq!(ink(&after.content) + marked(Mark::Remove), ink(before) + marked(Mark::Add));
}

/// The same holds for each replacement, and an edit that is refused changes nothing.
fn edit(old: &[u8], new: &[u8], before: &[u8]) {
    // An edit may make a file of their product.
    if new.len() * before.len() > 1 << 20 {
        return;
    }
    for all in [false, true] {
        let path = scratch::write("edited", before);
        let reply = edit_file(&path, old, new, all, &|| false);
        let after = std::fs::read(path).unwrap();
        let Ok(FileReply::Edited { replacements, .. }) = reply else {
            assert_eq!(after, before);
            continue;
        };
        let count = replacements as usize;
        assert!(all || count == 1);
        assert_eq!(ink(&after) + count * ink(old), ink(before) + count * ink(new));
    }
}

fn ink(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| byte.is_ascii_graphic()).count()
}
