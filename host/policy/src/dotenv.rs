//! Files of `NAME=value` lines.
//!
//! The usual libraries expand `$NAME` from this process's environment, which would let a file in
//! the workspace fetch the host's secrets, and they quote the line in their errors. This does neither.

use anyhow::{Result, anyhow};

/// Whether a variable may have this name.
pub fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Parses text that [`hotcell_text::decode`] gave, which has no NUL and no CR. Errors name `file`.
pub fn parse(text: &str, file: &str) -> Result<Vec<(String, String)>> {
    let mut values = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if rest.starts_with('#') {
            rest = split_line(rest).1;
        } else {
            let (name, value, after) = assignment(rest).map_err(|fault| {
                let line = text[..text.len() - rest.len()].split('\n').count();
                anyhow!("{file}:{line}: {fault}")
            })?;
            values.push((name.to_owned(), value));
            rest = after;
        }
        rest = rest.trim_start();
    }
    Ok(values)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The name and value at the start of `text`, and what follows them.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    let text = text.strip_prefix("export ").unwrap_or(text);
    let (name, raw) = text
        .split_once('=')
        .map(|(name, raw)| (name.trim_matches([' ', '\t']), raw))
        .filter(|(name, _)| is_name(name))
        .ok_or("expected NAME=value")?;
    let start = raw.trim_start_matches([' ', '\t']);
    let (value, after) = match start.chars().next() {
        Some(quote @ ('"' | '\'')) => in_quotes(&start[1..], quote)?,
        _ => {
            let (line, after) = split_line(raw);
            let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
            (line[..comment.unwrap_or(line.len())].trim().to_owned(), after)
        }
    };
    Ok((name, value, after))
}

fn in_quotes(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let mut value = String::new();
    let mut characters = text.chars();
    let mut next = || characters.next().ok_or("a quote is not closed");
    loop {
        match next()? {
            end if end == quote => break,
            '\\' if quote == '"' => match next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                plain @ ('"' | '\\' | '$') => value.push(plain),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
    let (trailing, after) = split_line(characters.as_str());
    match trailing.trim_start().chars().next() {
        None | Some('#') => Ok((value, after)),
        Some(_) => Err("there is text after the closing quote"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_literal() {
        let text = "# note\n\nexport A = one two # why\nB=\nC='$HOME\\n'\nD=\"x\\n\\\"\ny\" # z\nE=a#b=$PATH";
        let values = parse(text, "f").unwrap();
        let values: Vec<_> = values.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
        let expected =
            [("A", "one two"), ("B", ""), ("C", "$HOME\\n"), ("D", "x\n\"\ny"), ("E", "a#b=$PATH")];
        assert_eq!(values, expected);
    }

    #[test]
    fn lines_may_end_in_lf_or_crlf() {
        let decoded =
            |end| hotcell_text::decode(["# note", "A=1", "B='2'", ""].join(end).as_bytes());
        for end in ["\n", "\r\n"] {
            let values = parse(&decoded(end).unwrap(), "f").unwrap();
            assert_eq!(values, [("A".into(), "1".into()), ("B".into(), "2".into())], "{end:?}");
        }
        assert!(decoded("\r").is_err());
    }

    #[test]
    fn an_error_names_the_line_and_not_its_text() {
        let error = |text| parse(text, "f").unwrap_err().to_string();
        assert_eq!(error("A=1\nhunter2\nB=2"), "f:2: expected NAME=value");
        assert_eq!(error("\n\nA=\"hunter2"), "f:3: a quote is not closed");
        assert_eq!(error("A='x'hunter2"), "f:1: there is text after the closing quote");
    }
}
