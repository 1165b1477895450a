//! Holds an answer to what sound hands could send. A message's size alone does not: an empty item
//! of a list grows a hundredfold in a result, and notes and endings are kept for long.

use hotcell_protocol::Error;
use hotcell_protocol::message::{Answer, FileReply, Reply, Stored};

/// In all the lists of one answer. Hits and entries are held to the room that their call gave.
const MOST_ITEMS: usize = 65_536;
/// Notes and survivors beyond this are dropped.
const MOST_KEPT: usize = 64;
/// Of a cause or a note, in bytes.
const LONGEST_TEXT: usize = 8 << 10;
/// Of a process.
const LONGEST_NAME: usize = 64;

pub fn vet(mut answer: Answer) -> Result<Answer, Error> {
    if answer.as_ref().is_ok_and(|reply| items(reply) > MOST_ITEMS) {
        return Err(Error::Violation("an answer that lists more than it may"));
    }
    match &mut answer {
        Err(fault) | Ok(Reply::File(FileReply::Failed { fault, .. })) => {
            cut(&mut fault.message, LONGEST_TEXT);
        }
        Ok(Reply::Booted(enforcement)) => cut_notes(&mut enforcement.notes),
        Ok(Reply::State(reply)) => cut_notes(&mut reply.notes),
        Ok(Reply::File(FileReply::Context(guidance))) => cut_notes(&mut guidance.notes),
        Ok(Reply::Ended(ending)) => {
            ending.residual.truncate(MOST_KEPT);
            ending.residual.shrink_to_fit();
            ending.residual.iter_mut().for_each(|it| cut(&mut it.name, LONGEST_NAME));
        }
        Ok(_) => {}
    }
    Ok(answer)
}

fn items(reply: &Reply) -> usize {
    match reply {
        Reply::Ended(ending) => ending.residual.len(),
        Reply::Usage(usage) => usage.leases.len(),
        Reply::File(FileReply::Patched { changes, .. }) => changes.len(),
        Reply::File(FileReply::Names(names)) => names.len(),
        Reply::File(FileReply::Context(guidance)) => guidance.files.len() + guidance.skills.len(),
        Reply::State(reply) => match &reply.found {
            Stored::Todos(todos) => todos.len(),
            Stored::TodoLists(lists) => lists.iter().map(|list| 1 + list.todos.len()).sum(),
            Stored::Documents(documents) => documents.len(),
            Stored::Memories { memories, .. } => memories.iter().map(|it| 1 + it.tags.len()).sum(),
            Stored::Done | Stored::Document { .. } | Stored::Revision(_) => 0,
        },
        Reply::Done | Reply::Booted(_) | Reply::File(_) | Reply::Sync(_) => 0,
    }
}

fn cut_notes(notes: &mut Vec<String>) {
    notes.truncate(MOST_KEPT);
    notes.iter_mut().for_each(|note| cut(note, LONGEST_TEXT));
}

fn cut(text: &mut String, longest: usize) {
    text.truncate(text.floor_char_boundary(longest));
    text.shrink_to_fit();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_64_notes_are_kept() {
        let mut notes: Vec<_> = (1..=65).map(|number| number.to_string()).collect();
        cut_notes(&mut notes);
        assert_eq!((notes.len(), &*notes[63]), (64, "64"));
    }
}
