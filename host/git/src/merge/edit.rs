//! Adds and removes settings in a person's file, and leaves its other lines as they are.

use std::collections::{HashMap, HashSet};

use gix_config::parse::{EventRef, Events};

use super::plain::is_name;
use crate::config::{self, Setting};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What to do to a file. The numbers are indexes into its settings.
#[derive(Default)]
pub struct Edits {
    pub removed: HashSet<usize>,
    pub before: HashMap<usize, Vec<Setting>>,
    pub after: HashMap<usize, Vec<Setting>>,
    /// These go to the end of the last section with their header, or to a new one.
    pub elsewhere: Vec<Setting>,
}

type Header = (String, Option<Vec<u8>>);

/// A header with all up to the next one. A file starts with a section that has no header.
#[derive(Default)]
struct Section {
    header: Header,
    /// The first is the header's.
    lines: Vec<Line>,
}

/// One line with those that continue it. A setting on a header's line counts as the next.
#[derive(Default)]
struct Line {
    text: Vec<u8>,
    setting: Option<usize>,
    /// Where in `text` a comment starts.
    comment: Option<usize>,
}

/// Whether git would read this setting back as it is.
pub fn can_write(setting: &Setting) -> bool {
    let mut bytes = setting.subsection.iter().chain(&setting.value).flatten();
    is_name(setting.section.as_bytes()) && !bytes.any(|byte| matches!(byte, b'\0' | b'\r'))
}

impl Edits {
    /// Edits `text`, which has these `settings`. None if the result would have other settings than
    /// it should, as after a last line that ends in a backslash.
    pub fn apply(&self, text: &[u8], settings: &[Setting]) -> Option<Vec<u8>> {
        let mut sections = sections(text)?;
        let mut last: HashMap<_, _> =
            sections.iter().enumerate().map(|(at, it)| (it.header.clone(), at)).collect();
        let mut appended = HashMap::<usize, Vec<Setting>>::new();
        for setting in &self.elsewhere {
            let header = (setting.section.clone(), setting.subsection.clone());
            let at = *last.entry(header.clone()).or_insert_with(|| {
                let line = Line { text: header_line(&header), ..Line::default() };
                sections.push(Section { header, lines: vec![line] });
                sections.len() - 1
            });
            appended.entry(at).or_default().push(setting.clone());
        }

        let mut output = Output::default();
        for (at, section) in sections.iter().enumerate() {
            self.write(section, appended.get(&at), settings, &mut output)?;
        }
        let mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { b"" };
        let edited = [mark, &output.text].concat();
        (config::parse(&edited)? == output.settings).then_some(edited)
    }

    fn write(
        &self,
        Section { lines, .. }: &Section,
        appended: Option<&Vec<Setting>>,
        settings: &[Setting],
        output: &mut Output,
    ) -> Option<()> {
        let start = (output.text.len(), output.settings.len());
        let last = lines.iter().rposition(|line| line.setting.is_some());
        if !lines[0].text.is_empty() {
            output.end_line();
        }
        for (at, line) in lines.iter().enumerate() {
            output.add(line.setting.and_then(|place| self.before.get(&place)));
            if line.setting.is_some_and(|place| self.removed.contains(&place)) {
                output.end_line();
                if let Some(comment) = line.comment {
                    output.text.extend([b"\t", &line.text[comment..]].concat());
                }
            } else {
                output.text.extend(&line.text);
                if let Some(place) = line.setting {
                    output.settings.push(settings.get(place)?.clone());
                }
            }
            output.add(line.setting.and_then(|place| self.after.get(&place)));
            output.add(appended.filter(|_| at == last.unwrap_or(0)));
        }
        let is_emptied = last.is_some() && output.settings.len() == start.1;
        if is_emptied && lines.iter().all(|line| line.comment.is_none()) {
            output.text.truncate(start.0);
        }
        Some(())
    }
}

/// The new text, and the settings that it is meant to have.
#[derive(Default)]
struct Output {
    text: Vec<u8>,
    settings: Vec<Setting>,
}

impl Output {
    fn end_line(&mut self) {
        if self.text.last().is_some_and(|&byte| byte != b'\n') {
            self.text.push(b'\n');
        }
    }

    fn add(&mut self, settings: Option<&Vec<Setting>>) {
        for setting in settings.into_iter().flatten() {
            self.end_line();
            self.text.extend(format!("\t{}", setting.key).bytes());
            if let Some(value) = &setting.value {
                self.text.extend(b" = ");
                let is_special = |byte: &u8| byte.is_ascii_control() || b"\"\\#;".contains(byte);
                match value.trim_ascii() != value || value.iter().any(is_special) {
                    true => config::quote(value, &mut self.text),
                    false => self.text.extend(value),
                }
            }
            self.text.push(b'\n');
            self.settings.push(setting.clone());
        }
    }
}

fn header_line((section, subsection): &Header) -> Vec<u8> {
    let mut text = format!("[{section}").into_bytes();
    if let Some(subsection) = subsection {
        text.push(b' ');
        config::quote(subsection, &mut text);
    }
    text.extend(b"]\n");
    text
}

fn sections(text: &[u8]) -> Option<Vec<Section>> {
    let events = Events::from_bytes(text, None).ok()?;
    let (mut sections, mut section) = (Vec::new(), Section::default());
    let (mut line, mut count, mut continues) = (Line::default(), 0, false);
    for event in events.iter() {
        match event {
            EventRef::SectionHeader { name, subsection_name, .. } => {
                // The indentation of a header belongs to it.
                if !line.text.trim_ascii().is_empty() || section.lines.is_empty() {
                    section.lines.push(std::mem::take(&mut line));
                }
                let name = name.to_string().to_ascii_lowercase();
                let header = (name, subsection_name.map(|name| name.to_vec()));
                sections.push(std::mem::replace(&mut section, Section { header, lines: vec![] }));
            }
            EventRef::SectionValueName(_) => {
                if !line.text.trim_ascii().is_empty() {
                    section.lines.push(std::mem::take(&mut line));
                }
                line.setting = Some(count);
                count += 1;
            }
            EventRef::Comment { .. } => line.comment = Some(line.text.len()),
            EventRef::ValueNotDone(_) => continues = true,
            EventRef::ValueDone(_) => continues = false,
            EventRef::Newline(ends) if !continues => {
                for end in ends.split_inclusive(|&byte| byte == b'\n') {
                    line.text.extend(end);
                    section.lines.push(std::mem::take(&mut line));
                }
                continue;
            }
            _ => {}
        }
        event.write_to(&mut line.text).ok()?;
    }
    section.lines.push(line);
    sections.push(section);
    Some(sections)
}
