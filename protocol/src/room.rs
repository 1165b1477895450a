//! Measures text as a tool's result carries it, in a JSON string. Clients bound a result by that size.

/// How many bytes `text` takes once it is escaped. What is not UTF-8 counts as U+FFFD.
pub fn size(text: impl AsRef<[u8]>) -> usize {
    let of_chunk = |chunk: std::str::Utf8Chunk| {
        let replaced = if chunk.invalid().is_empty() { 0 } else { REPLACEMENT };
        chunk.valid().bytes().map(of_byte).sum::<usize>() + replaced
    };
    text.as_ref().utf8_chunks().map(of_chunk).sum()
}

/// The length of the longest start of `text` whose [`size`] is within `room`, in whole characters.
pub fn fitting(text: impl AsRef<[u8]>, mut room: usize) -> usize {
    let mut length = 0;
    for chunk in text.as_ref().utf8_chunks() {
        let characters = chunk.valid().chars().map(|character| match character.len_utf8() {
            1 => (1, of_byte(character as u8)),
            bytes => (bytes, bytes),
        });
        let invalid = Some((chunk.invalid().len(), REPLACEMENT)).filter(|it| it.0 > 0);
        for (bytes, size) in characters.chain(invalid) {
            let Some(left) = room.checked_sub(size) else { return length };
            (length, room) = (length + bytes, left);
        }
    }
    length
}

/// The [`size`] of the largest character, which is a control such as `\u001b`.
pub const LARGEST: usize = 6;
const REPLACEMENT: usize = char::REPLACEMENT_CHARACTER.len_utf8();

fn of_byte(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        ..0x20 => LARGEST,
        _ => 1,
    }
}
