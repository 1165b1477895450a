//! Has an adapter for the Agent Client Protocol start the agent as the agent's table says.
//!
//! An adapter takes the path of the agent's program from a variable, and no arguments for it. So
//! the variable names a script, written in the cell, that adds the table's arguments to the
//! adapter's own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Gives the words to put before the adapter's command, so that `variable` leads to `own`.
pub fn prefix(variable: &str, own: &[OsString]) -> Vec<OsString> {
    // The table's arguments come last, where they override the adapter's.
    let mut words: Vec<_> = own.iter().map(|word| quoted(word)).collect();
    words.insert(1, b"\"$@\"".to_vec());
    let script = [b"#!/bin/sh\nexec ", &words.join(&b' ')[..], b"\n"].concat();
    let line = format!(
        "file=$(mktemp) && printf %s \"$1\" >\"$file\" && chmod 700 \"$file\" && shift && \
         export {variable}=\"$file\" && exec \"$@\""
    );
    vec!["sh".into(), "-c".into(), line.into(), "hotcell".into(), OsString::from_vec(script)]
}

fn quoted(word: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_adapters_arguments_come_before_the_tables() {
        let own = ["printf", "it's", "$HOME \"x\"\n"].map(OsString::from);
        let prefix = prefix("PROGRAM", &own);
        let adapter = ["sh", "-c", "\"$PROGRAM\" '<%s>' 'a b'; rm \"$PROGRAM\""];
        let ran = Command::new(&prefix[0]).args(&prefix[1..]).args(adapter).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&ran.stdout), "<a b><it's><$HOME \"x\"\n>");
    }
}
