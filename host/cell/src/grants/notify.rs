//! Tells the person's desktop of a request.

use std::process::Stdio;
use std::time::Duration;

use hotcell_places::resolved;
use hotcell_policy::Mode;
use hotcell_text::escaped_path;
use tokio::process::Command;

use super::RequestStatus;
use crate::Cell;

const PATIENCE: Duration = Duration::from_secs(10);

/// A machine without `notify-send` or a desktop gets none, and that is no error.
pub fn raise(cell: &Cell, request: &RequestStatus) {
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
    let body = format!(
        "{}\nWorkspace: {}\nhotcell approve {}",
        request.question(),
        escaped_path(&places.workspace),
        request.id
    );
    let mut command = Command::new(program);
    command
        .args(["--app-name=hotcell", "--", "hotcell: a request for access", &literal(&body)])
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
