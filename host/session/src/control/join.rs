//! Joins a cell, or starts it as a lasting one.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use tokio::time::{Instant, sleep};

use super::client::{CellEnded, KeepAlive};
use super::lasting::{Report, launch};
use super::registry::{Entry, several};
use super::{Client, Kind, Name, Registry};
use crate::CellConfig;

/// How long a cell that is stopping may keep its name from a new one.
const SUCCESSION: Duration = Duration::from_secs(120);

/// A cell that works, and that does not idle while this is kept.
pub struct Joined {
    /// The way to the cell.
    pub client: Client,
    /// Whether this process started the cell.
    pub is_new: bool,
    pub(super) keep_alive: KeepAlive,
}

impl CellConfig {
    /// Joins the cell `name`, or else the workspace's lasting cell. If there is none, it is
    /// started as a lasting cell.
    pub async fn join_or_start(&self, name: Option<&Name>) -> Result<Joined> {
        let places = Places::find(self.workspace.as_deref())?;
        let (mut ours, mut deadline) = (None, None);
        loop {
            match self.join_in(&places, ours.as_ref().or(name), ours.is_some()).await {
                Ok(Some(joined)) => return Ok(joined),
                Ok(None) if ours.is_some() => bail!("the cell stopped as soon as it was up"),
                Ok(None) => match launch(self.options(&places, name)?).await? {
                    Report::Up(name) => ours = Some(name),
                    Report::Taken => {}
                    Report::Failed(why) => bail!(why),
                },
                Err(error) if error.is::<CellEnded>() => {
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
    pub(super) async fn join(&self, name: &Name) -> Result<Option<Joined>> {
        match self.join_in(&Places::find(self.workspace.as_deref())?, Some(name), false).await {
            Err(error) if error.is::<CellEnded>() => Ok(None),
            joined => joined,
        }
    }

    /// Whether the cell runs under the policy that this configuration would give it now.
    pub fn has_policy_of(&self, joined: &Joined) -> Result<bool> {
        let places = Places::find(Some(joined.client.entry().workspace()))?;
        Ok(self.policy_for(&places)?.digest() == joined.keep_alive.digest)
    }

    async fn join_in(
        &self,
        places: &Places,
        name: Option<&Name>,
        is_new: bool,
    ) -> Result<Option<Joined>> {
        let mut cells = Registry::of(places).live().await?;
        cells.retain(|entry| match name {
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
        let joined = Joined { keep_alive: client.join().await?, client, is_new };
        if !is_new && (self.policy.is_some() || self.backend.is_some() || self.image.is_some()) {
            ensure!(
                self.has_policy_of(&joined)?,
                "the cell {0} runs under another policy than these options give\n\
                 Leave them out, choose another name, or end it with `hotcell down --cell {0}`.",
                entry.name
            );
        }
        Ok(Some(joined))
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

    /// The arguments for a brain, whose folder is `/`.
    fn options(&self, places: &Places, name: Option<&Name>) -> Result<Vec<OsString>> {
        // It is told its workspace, and so cannot know that nobody named it.
        if self.workspace.is_none() {
            hotcell_policy::check_found_workspace(places)?;
        }
        let policy = self.policy.as_deref().map(hotcell_policy::absolute_policy_file).transpose();
        let all: [(_, Option<OsString>); 5] = [
            ("--cell=", name.map(|name| name.to_string().into())),
            ("--workspace=", Some(places.as_reached(&places.workspace).into())),
            ("--policy=", policy.context("cannot find the policy file")?.map(Into::into)),
            ("--backend=", self.backend.clone().map(Into::into)),
            ("--image=", self.image.clone().map(Into::into)),
        ];
        let given = all.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        Ok(given.map(OsString::from_iter).collect())
    }
}
