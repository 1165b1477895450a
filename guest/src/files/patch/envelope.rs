//! Reads the `*** Begin Patch` format.

use std::path::PathBuf;

use super::names::path;
use super::unified::Header;
use super::{Action, Section, complaint, extend};
use crate::files::text::{Hunk, Mark};

pub fn parse<'a>(lines: &[&'a [u8]], first: usize) -> Result<Vec<Section<'a>>, String> {
    let mut sections = Vec::new();
    let (mut index, mut begun, mut ended) = (first, false, false);
    while let Some(line) = lines.get(index) {
        let at = index;
        index += 1;
        let named = |label: &str| name(line, label);
        let action = named("*** Add File:")
            .map(Action::Add)
            .or_else(|| named("*** Delete File:").map(Action::Delete))
            .or_else(|| named("*** Update File:").map(|path| Action::Update(vec![path])));
        let Some(mut action) = action else {
            if line.trim_ascii().ends_with(b"*** Begin Patch") {
                (begun, ended) = (true, false);
            } else if line.trim_ascii().starts_with(b"*** End Patch") {
                ended = true;
            } else if sections.is_empty() && named("*** Environment ID:").is_some() {
                // Codex names one of its machines so, and the patch has reached that one.
            } else if !ended && !line.trim_ascii().is_empty() {
                return Err(complaint(
                    lines,
                    at,
                    "should be `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`",
                ));
            }
            continue;
        };
        ended = false;
        if let Action::Update(from) = &mut action
            && let Some(to) = lines.get(index).and_then(|line| name(line, "*** Move to:"))
        {
            action = Action::Move { from: from.remove(0), to };
            index += 1;
        }
        let start = index;
        index += lines[start..].iter().take_while(|line| !ends_section(line)).count();
        // Empty lines before the next header only set it off.
        let end =
            index - lines[start..index].iter().rev().take_while(|line| **line == b"\n").count();
        let hunks = match action {
            Action::Add(_) => vec![added(&lines[..end], start)?],
            // Some models repeat what they delete.
            Action::Delete(_) => hunks(&lines[..end], start).map(|_| Vec::new())?,
            _ => hunks(&lines[..end], start)?,
        };
        if hunks.is_empty() && matches!(action, Action::Update(_)) {
            return Err(complaint(lines, at, "is followed by no change"));
        }
        sections.push(Section { hunks, ..Section::new(action) });
    }
    if begun && !ended {
        return Err("it lacks `*** End Patch`, so it may have been cut short".to_owned());
    }
    Ok(sections)
}

fn name(line: &[u8], label: &str) -> Option<PathBuf> {
    let name = line.trim_ascii().strip_prefix(label.as_bytes())?.trim_ascii();
    (!name.is_empty()).then(|| path(name))
}

fn ends_section(line: &[u8]) -> bool {
    line.starts_with(b"*** ") && !is_end_of_file(line)
}

fn is_end_of_file(line: &[u8]) -> bool {
    line.trim_ascii_end() == b"*** End of File"
}

fn added<'a>(lines: &[&'a [u8]], start: usize) -> Result<Hunk<'a>, String> {
    let mut hunk = Hunk::default();
    for (index, &line) in lines.iter().enumerate().skip(start) {
        let ignored = is_end_of_file(line) || index == start && line.starts_with(b"@@");
        let fits = matches!(line, [b'+' | b'\\' | b'\n', ..]);
        if !(ignored || fits && extend(&mut hunk, line)) {
            return Err(complaint(lines, index, "is in a new file, and so must start with `+`"));
        }
    }
    Ok(hunk)
}

fn hunks<'a>(lines: &[&'a [u8]], start: usize) -> Result<Vec<Hunk<'a>>, String> {
    let mut hunks = Vec::new();
    let mut hunk = Hunk::default();
    for (index, &line) in lines.iter().enumerate().skip(start) {
        let next = || lines[index..].iter().find(|line| **line != b"\n");
        if let Some(anchor) = line.strip_prefix(b"@@") {
            if !hunk.lines.is_empty() {
                hunks.push(std::mem::take(&mut hunk));
            }
            let anchor = anchor.trim_ascii();
            let anchor = anchor.strip_suffix(b"@@").unwrap_or(anchor).trim_ascii();
            match Header::parse(line) {
                Some(header) => hunk.stated = Some(header.start),
                None => hunk.anchors.extend(Some(anchor).filter(|anchor| !anchor.is_empty())),
            }
        } else if is_end_of_file(line) {
            hunk.at_end = true;
        } else if line == b"\n" && next().is_some_and(|next| next.starts_with(b"@@")) {
            // It only sets off the next hunk.
        } else if !extend(&mut hunk, line) {
            return Err(complaint(lines, index, "must start with a space, `-`, `+` or `@@`"));
        }
    }
    hunks.extend(Some(hunk).filter(|hunk| !hunk.lines.is_empty()));
    let changes = |hunk: &Hunk| hunk.lines.iter().any(|(mark, _)| *mark != Mark::Keep);
    Ok(if hunks.iter().any(changes) { hunks } else { Vec::new() })
}
