//! The `exec` lines of a rebase's todo list.
//!
//! Git reads the list again after each command, and nothing on disk tells a paused rebase from one
//! whose command lasts long. So no line is taken out. Each gets a start that ends its shell anywhere
//! but in a cell, which nothing that follows on the line can undo.

use std::collections::HashSet;

use std::sync::LazyLock;

use hotcell_protocol::message::PUBLISHED;

/// Every cell has that file, and none can make it on the host.
static ONLY_IN_A_CELL: LazyLock<String> = LazyLock::new(|| {
    format!(
        "[ -e {PUBLISHED}/gitconfig ] || {{ echo 'hotcell: skipped outside a cell' >&2; exit 0; }}; "
    )
});

fn lines(todo: &[u8]) -> impl Iterator<Item = &[u8]> {
    todo.split_inclusive(|&byte| byte == b'\n')
}

/// The end of `line` from its command on, if git takes it for an `exec` line.
fn command(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_start();
    let rest = line.strip_prefix(b"exec").or_else(|| line.strip_prefix(b"x"))?;
    let padding = rest.iter().take_while(|byte| b" \t".contains(byte)).count();
    (padding > 0).then(|| &rest[padding..])
}

pub fn commands(todo: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines(todo).filter_map(command).map(<[u8]>::trim_ascii_end)
}

pub fn first_confined(todo: &[u8]) -> Option<&[u8]> {
    commands(todo).find_map(|command| command.strip_prefix(ONLY_IN_A_CELL.as_bytes()))
}

/// `todo`, with every command confined to cells that is not one of the `persons`.
pub fn confined(todo: &[u8], persons: &HashSet<Vec<u8>>) -> Vec<u8> {
    let start = ONLY_IN_A_CELL.as_bytes();
    let is_works = |command: &&[u8]| {
        !command.starts_with(start) && !persons.contains(command.trim_ascii_end())
    };
    let confine = |line: &[u8]| match command(line).filter(is_works) {
        Some(command) => [b"exec ", start, command].concat(),
        None => line.to_vec(),
    };
    lines(todo).flat_map(confine).collect()
}
