//! The one request for all the hosts of a package manager's download.

use std::fmt::Write;
use std::sync::Arc;

use hotcell_net::downloads::{Download, MOST_FILE_HOSTS, Surroundings};
use hotcell_policy::{Access, Destination};
use hotcell_text::escaped;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Claim, Grants, State};
use crate::Cell;
use crate::secrets::roots;

const LARGEST_SETTINGS: u64 = 256 << 10;

/// What a request covers beyond its own destination, because that is a package manager's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DownloadStatus {
    /// The kind of packages.
    pub kind: String,
    /// The manager's other indexes.
    pub also: Vec<NamedHost>,
    /// How many more hosts the indexes may name for their files.
    pub most_file_hosts: usize,
}

/// A destination in a package manager's settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NamedHost {
    /// The destination.
    pub network: String,
    /// Whose settings name it.
    pub named_by: String,
}

impl DownloadStatus {
    pub(super) fn of(download: &Download) -> Self {
        let mut also: Vec<NamedHost> = Vec::new();
        for index in &download.indexes {
            let network = index.destination.to_string();
            if also.iter().all(|known| known.network != network) {
                also.push(NamedHost { network, named_by: index.origin.to_string() });
            }
        }
        // The first is the request's own.
        also.remove(0);
        Self { kind: download.kind().into(), also, most_file_hosts: MOST_FILE_HOSTS }
    }

    /// The lines that go on from a request's question, safe to show.
    pub(super) fn terms(&self) -> String {
        let kind = escaped(&self.kind);
        let mut text =
            format!("\nThat is for a download of {kind} packages, so a yes also allows:");
        for NamedHost { network, named_by } in &self.also {
            let _ = write!(text, "\n  {}, an index from {}", escaped(network), escaped(named_by));
        }
        let _ = write!(
            text,
            "\n  up to {} hosts that {} for the files, which hotcell then asks for and lists",
            self.most_file_hosts,
            if self.also.is_empty() { "this index names" } else { "these indexes name" }
        );
        text
    }
}

impl Grants {
    /// Makes the one request for a destination that the relay refused to the command `line`, and
    /// returns the sentence for the note. It sends nothing anywhere.
    pub(super) fn refused(&self, cell: &Cell, place: &Destination, line: &str) -> Option<String> {
        self.offer_download(cell, place, line).or_else(|| {
            self.offer(cell, Access::Network(place.clone()), "list it under `network.allow`")
        })
    }

    fn offer_download(&self, cell: &Cell, place: &Destination, line: &str) -> Option<String> {
        let mut book = self.book();
        let standing = book.requests.iter().find(|request| {
            let mut indexes = request.download.iter().flat_map(|download| &download.indexes);
            matches!(request.state, State::Pending | State::Denied)
                && indexes.any(|index| index.stands_for(place))
        });
        let request = match standing {
            Some(known) => known.status(),
            None => {
                let is_new = book.requests.standing_for(&Access::Network(place.clone())).is_none();
                (is_new && book.requests.has_room(false)).then_some(())?;
                let download = download_of(cell, place, line, &book.requests.denied_places())?;
                let access = Access::Network(download.indexes[0].destination.clone());
                book.requests.standing_for(&access).is_none().then_some(())?;
                let added = book.requests.add(Claim::bare(access), String::new(), false).ok()?;
                added.download = Some(Arc::new(download));
                cell.recorder().event("request", json!(added.status()));
                added.status()
            }
        };
        Some(match request.state {
            State::Denied => "A person has denied it.".to_owned(),
            _ => format!(
                "A person can allow it, with the other hosts of this download, while this cell \
                 runs: `hotcell approve {} --save` does so for every work tree of the repository, \
                 and without `--save` for this cell. Or they can list each under `network.allow`.",
                request.id
            ),
        })
    }

    /// The other destinations that a person's yes to the request `id` covers. For a download this
    /// connects to its indexes, so the person must have answered.
    pub async fn covered_too(
        &self,
        cell: &Cell,
        id: &str,
        notes: &mut Vec<String>,
    ) -> Vec<Destination> {
        let (download, denied) = {
            let requests = &self.book().requests;
            (requests.get(id).and_then(|it| it.download.clone()), requests.denied_places())
        };
        let Some(download) = download else { return Vec::new() };
        let (places, policy) = (cell.places(), cell.policy());
        let may_allow = |place: &Destination| {
            is_undenied(place, &denied)
                && policy.with_access(places, &[Access::Network(place.clone())]).is_ok()
        };
        let asking =
            async { download.file_hosts(&policy, roots(places, &policy)?, &may_allow).await };
        let found = asking.await.unwrap_or_else(|cause| {
            notes.push(format!("The indexes could not be asked for their files' hosts: {cause:#}"));
            Default::default()
        });
        notes.extend(found.notes.iter().map(|note| escaped(note)));
        let (mut all, own) = (Vec::new(), &download.indexes[0].destination);
        for place in download.indexes.iter().map(|index| &index.destination).chain(&found.hosts) {
            if place != own && !all.contains(place) && may_allow(place) {
                all.push(place.clone());
            }
        }
        all
    }
}

/// Its indexes are those that the cell lacks and that a person could grant, `place` among them.
fn download_of(
    cell: &Cell,
    place: &Destination,
    line: &str,
    denied: &[Destination],
) -> Option<Download> {
    let (places, policy) = (cell.places(), cell.policy());
    let workspace_file = |name: &str| {
        let path = places.workspace.join(name);
        let bytes = hotcell_fs::read(&path, LARGEST_SETTINGS).ok()?;
        let is_open = policy.gives(places, &Access::Path { path, writable: false });
        is_open.then(|| String::from_utf8_lossy(&bytes).into_owned())
    };
    let around =
        Surroundings { home: &places.home, variables: &cell.env, workspace_file: &workspace_file };
    let mut download = Download::recognise(place, line, &around)?;
    download.indexes.retain(|index| {
        let access = Access::Network(index.destination.clone());
        is_undenied(&index.destination, denied)
            && !cell.secrets().appear_in(&index.destination.to_string())
            && !policy.gives(places, &access)
            && policy.with_access(places, &[access]).is_ok()
    });
    download.indexes.first()?.stands_for(place).then_some(download)
}

fn is_undenied(place: &Destination, denied: &[Destination]) -> bool {
    denied.iter().all(|it| !it.host.includes(&place.host))
}
