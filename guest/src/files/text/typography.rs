//! Spells typographic punctuation in ASCII, for comparing lines.

/// `line` with the ASCII form of each dash, quote and space.
pub fn plain(line: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        for character in chunk.valid().chars() {
            plain.extend(ascii_form(character).encode_utf8(&mut [0; 4]).as_bytes());
        }
        plain.extend(chunk.invalid());
    }
    plain
}

fn ascii_form(character: char) -> char {
    match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        _ if character.is_whitespace() => ' ',
        _ => character,
    }
}
