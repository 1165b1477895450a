//! Joins a cell, or starts it as a lasting one.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_policy::Request;
use tokio::time::{Instant, sleep};

use super::client::{Absent, Hold};
use super::launch::{Report, launch};
use super::registry::{Entry, several};
use super::{Client, Kind, Name, Registry};

/// How long a cell that is stopping may keep its name from a new one.
const SUCCESSION: Duration = Duration::from_secs(120);

/// A cell, as a command line describes it.
pub struct Wanted {
    /// Without one, the workspace's lasting cell.
    pub name: Option<Name>,
    pub workspace: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    pub backend: Option<String>,
    pub image: Option<String>,
}

pub struct Joined {
    pub client: Client,
    pub hold: Hold,
    /// Whether we started it.
    pub is_new: bool,
}

impl Wanted {
    pub async fn join_or_start(&self) -> Result<Joined> {
        let places = Places::find(self.workspace.as_deref())?;
        let (mut ours, mut deadline) = (None, None);
        loop {
            match self.join_in(&places, ours.as_ref()).await {
                Ok(Some(joined)) => return Ok(joined),
                Ok(None) if ours.is_some() => bail!("the cell stopped as soon as it was up"),
                Ok(None) => match launch(self.options(&places)?).await? {
                    Report::Up(name) => ours = Some(name),
                    Report::Taken => {}
                    Report::Failed(why) => bail!(why),
                },
                Err(error) if error.is::<Absent>() => {
                    if *deadline.get_or_insert(Instant::now() + SUCCESSION) < Instant::now() {
                        return Err(error);
                    }
                    sleep(Duration::from_millis(20)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if there is no such cell.
    pub async fn join(&self) -> Result<Option<Joined>> {
        match self.join_in(&Places::find(self.workspace.as_deref())?, None).await {
            Err(error) if error.is::<Absent>() => Ok(None),
            joined => joined,
        }
    }

    /// The digest of the policy that these options would give the cell of `entry` now.
    pub fn digest_for(&self, entry: &Entry) -> Result<String> {
        let (backend, image) = (self.backend.as_deref(), self.image.as_deref());
        let request = Request { file: self.policy.as_deref(), backend, image };
        Ok(hotcell_policy::load(&Places::find(Some(entry.workspace()))?, &request)?.digest())
    }

    async fn join_in(&self, places: &Places, ours: Option<&Name>) -> Result<Option<Joined>> {
        let mut cells = Registry::of(places).live().await?;
        cells.retain(|entry| match ours.or(self.name.as_ref()) {
            Some(name) => entry.name == *name,
            None => entry.kind == Kind::Lasting && entry.workspace() == places.workspace,
        });
        let entry = match &cells[..] {
            [] => return Ok(None),
            [only] => only,
            _ => return Err(several(&cells, &places.workspace)),
        };
        self.check_workspace(entry, places)?;
        let client = Client::new(entry.clone());
        let hold = client.join().await?;
        if ours.is_none()
            && (self.policy.is_some() || self.backend.is_some() || self.image.is_some())
        {
            ensure!(
                self.digest_for(entry)? == hold.digest,
                "the cell {0} runs under another policy than these options give\n\
                 Leave them out, choose another name, or end it with `hotcell down --cell {0}`.",
                entry.name
            );
        }
        Ok(Some(Joined { client, hold, is_new: ours.is_some() }))
    }

    /// Standing in another repository says as much as `--workspace` does. Any other folder says
    /// nothing: editors start their servers anywhere.
    fn check_workspace(&self, entry: &Entry, places: &Places) -> Result<()> {
        let (theirs, ours) = (entry.workspace(), &places.workspace);
        let speaks = match self.workspace {
            Some(_) => true,
            None => {
                !ours.starts_with(theirs)
                    && ours.join(".git").exists()
                    && places.check_workspace().is_ok()
            }
        };
        if speaks { entry.demand_workspace(ours) } else { Ok(()) }
    }

    /// For a brain, whose folder is `/`.
    fn options(&self, places: &Places) -> Result<Vec<OsString>> {
        // It is told its workspace, and so cannot know that nobody named it.
        if self.workspace.is_none() {
            hotcell_policy::check_found_workspace(places)?;
        }
        let policy = self.policy.as_deref().map(hotcell_policy::absolute_policy_file).transpose();
        let all: [(_, Option<OsString>); 5] = [
            ("--cell=", self.name.as_ref().map(|name| name.to_string().into())),
            ("--workspace=", Some(places.workspace.clone().into())),
            ("--policy=", policy.context("cannot find the policy file")?.map(Into::into)),
            ("--backend=", self.backend.clone().map(Into::into)),
            ("--image=", self.image.clone().map(Into::into)),
        ];
        let given = all.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        Ok(given.map(OsString::from_iter).collect())
    }
}
