//! Tells the person's desktop of a request, or of proposals.

use std::process::Stdio;
use std::time::Duration;

use hotcell_guard::proposals::Proposal;
use hotcell_places::resolved;
use hotcell_policy::Mode;
use hotcell_text::escaped_path;
use tokio::process::Command;

use super::RequestStatus;
use crate::Cell;

const PATIENCE: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 3;

pub fn request(cell: &Cell, request: &RequestStatus) {
    let answer = format!("hotcell approve {}", request.id);
    raise(cell, "hotcell: a request for access", &request.question(), &answer);
}

/// One notification tells of all that are `new`.
pub fn proposals(cell: &Cell, new: &[Proposal]) {
    let paths = new.iter().take(MOST_NAMED).map(Proposal::path);
    let paths = paths.map(|path| path.strip_prefix(&cell.places().workspace).unwrap_or(path));
    let mut names = paths.map(escaped_path).collect::<Vec<_>>().join(", ");
    if let others @ 1.. = new.len().saturating_sub(MOST_NAMED) {
        names += &format!(" and {others} more");
    }
    let answer = match new {
        [only] => format!("hotcell approve {}", only.id()),
        _ => "hotcell requests".to_owned(),
    };
    raise(cell, "hotcell: a proposal", &format!("A cell proposes to change {names}"), &answer);
}

/// A machine without `notify-send` or a desktop gets none, and that is no error.
fn raise(cell: &Cell, title: &str, news: &str, answer: &str) {
    let (places, policy) = (cell.places(), cell.policy());
    let Some(program) = places.host_program("notify-send") else { return };
    // A writable mount may hold a folder of PATH, and work would then choose the program.
    let writable = || policy.mounts.iter().filter(|mount| mount.mode == Mode::Rw);
    let is_cells = |path: &std::path::Path| {
        writable().any(|it| path.starts_with(&it.host) || resolved(path).starts_with(&it.host))
    };
    if is_cells(&program) || program.parent().is_some_and(is_cells) {
        return;
    }
    let safe = std::env::split_paths(&places.host_path()).collect::<Vec<_>>();
    let Ok(path) = std::env::join_paths(safe.iter().filter(|folder| !is_cells(folder))) else {
        return;
    };
    let mut body = format!("{news}\nWorkspace: {}\n{answer}", escaped_path(&places.workspace));
    cell.secrets().redact_text(&mut body);
    let mut command = Command::new(program);
    command
        .args(["--app-name=hotcell", "--", title, &literal(&body)])
        .env("PATH", path)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    match command.spawn() {
        Ok(mut child) => {
            tokio::spawn(async move { tokio::time::timeout(PATIENCE, child.wait()).await });
        }
        Err(error) => tracing::debug!(%error, "cannot run notify-send"),
    }
}

/// `notify-send` expands backslashes in a body, and the desktop then reads it as markup.
fn literal(text: &str) -> String {
    text.replace('\\', r"\\").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
