//! How the person has set git up for the workspace's repository.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use hotcell_git::{Choice, Effective, History, config, layout};
use hotcell_places::Places;
use hotcell_policy::Policy;

/// What all lending is judged by.
pub struct Setting<'a> {
    /// The workspace and the person's home.
    pub places: &'a Places,
    /// The policy in force.
    pub policy: Arc<Policy>,
    /// The folder of the logs that say what cells did to a repository.
    pub logs: PathBuf,
}

/// The repository and the settings as they are now.
pub struct Setup {
    /// The workspace's git folder.
    pub folder: Option<PathBuf>,
    pub config: Effective,
    history: Option<History>,
}

impl Setup {
    pub fn read(setting: &Setting) -> Result<Self> {
        let places = setting.places;
        // A `.git` file that leads to a repository which does not name the workspace gains nothing.
        let is_sound = hotcell_git::git_folders(places).1.is_empty();
        let folder = layout::folder_of(&places.workspace).filter(|_| is_sound);
        let common = folder.as_deref().map(layout::common_folder);
        let mut history = common.as_ref().and_then(|common| History::open(&setting.logs, common));
        if let Some(log) = &mut history
            && log.is_made_by_a_cell()?
        {
            history = None;
        }
        let persons = folder.as_deref().filter(|_| history.is_some());
        let mut config = Effective::read(places, persons).map_err(Error::msg)?;
        ensure!(
            history.as_ref().is_none_or(History::is_current),
            "the repository was replaced while its settings were read"
        );
        if let Some(common) = common.filter(|_| history.is_none()) {
            // Of a cell's repository only the addresses count, and each needs a person's word.
            let own = config::read(&common.join("config")).into_iter();
            let is_address = |it: &config::Setting| matches!(&*it.key, "url" | "pushurl");
            config.0.extend(own.filter(|it| it.section == "remote" && is_address(it)));
        }
        Ok(Self { folder, config, history })
    }

    /// Whether a cell may have made this `choice`.
    pub fn is_a_cells(&mut self, choice: Choice) -> Result<bool> {
        let Some(history) = &mut self.history else { return Ok(true) };
        Ok(history.was_left_to_a_cell(choice)?)
    }
}
