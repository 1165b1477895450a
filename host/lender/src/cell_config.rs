//! The settings that make the cell's git turn to the hands' program.

use std::collections::BTreeMap;
use std::path::Path;

use hotcell_git::outline::in_git_folder;
use hotcell_git::{config, layout};
use hotcell_places::Places;
use hotcell_policy::GitRight;
use hotcell_protocol::message::PUBLISHED;
use hotcell_protocol::message::lending::{LENT_CONFIG, REMOTE_HELPER};
use hotcell_text::shell_word;

use crate::remotes;
use crate::setup::{Setting, Setup};
use crate::sign::DEFAULT_KEY;

/// Only the workspace's repository gets this.
const FOR_WORKSPACE: &str = "gitconfig-remotes";
const SIGNERS: [&str; 3] = ["gpg.program", "gpg.openpgp.program", "gpg.ssh.program"];

/// The files to publish in a cell whose work finds the hands' program at `hands`.
pub fn cell_config(setting: &Setting, hands: &Path) -> Vec<(String, Vec<u8>)> {
    let hands = hands.to_string_lossy();
    let mut all: Vec<_> = SIGNERS.iter().map(|name| set(name, &hands)).collect();
    all.push(set("gpg.ssh.defaultkeycommand", &format!("echo key::{DEFAULT_KEY}")));
    if setting.policy.git.unsigned {
        all.extend(
            ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"].map(|it| set(it, "false")),
        );
    }
    let mut own = Vec::new();
    // A configuration that cannot be read is reported when git fails without it.
    if setting.policy.git.gives(&GitRight::Fetch)
        && let Ok(mut setup) = Setup::read(setting)
        && let Some(common) = setup.folder.as_deref().map(layout::common_folder)
    {
        // Git runs a helper as `git remote-NAME`, so an alias serves, and `PATH` stays as it is.
        all.push(set("alias.remote-hotcell", &format!("!{} {REMOTE_HELPER}", shell_word(&hands))));
        for folder in [common.clone(), common.join("worktrees/")] {
            let condition = String::from_utf8_lossy(&in_git_folder(&folder)).into_owned();
            let file = format!("{PUBLISHED}/{FOR_WORKSPACE}");
            all.push(set(&format!("includeif.{condition}.path"), &file));
        }
        // Git reaches any other remote by itself, as far as the cell's network and mounts go.
        let mut is_lent = BTreeMap::new();
        for address in remotes::addresses(&setup.config) {
            *is_lent.entry(address.remote.clone()).or_insert(true) &=
                address.check_chosen(&mut setup, setting).is_ok() && address.route(setting).is_ok();
        }
        let lent = is_lent.into_iter().filter(|(_, is_lent)| *is_lent);
        own.extend(lent.map(|(name, _)| set(&format!("remote.{name}.vcs"), "hotcell")));
    }
    vec![(FOR_WORKSPACE.into(), config::render(&own)), (LENT_CONFIG.into(), config::render(&all))]
}

/// The settings that must outrank the repository's own, since it names a program that signs.
pub fn overrides(places: &Places, hands: &Path) -> Vec<(String, String)> {
    let common = layout::folder_of(&places.workspace).map(|it| layout::common_folder(&it));
    let own = common.map(|it| config::read(&it.join("config"))).unwrap_or_default();
    let names = own.iter().map(config::Setting::name).filter(|name| SIGNERS.contains(&&**name));
    names.map(|name| (name, hands.to_string_lossy().into_owned())).collect()
}

fn set(name: &str, value: &str) -> config::Setting {
    let (section, rest) = name.split_once('.').unwrap_or_default();
    let (subsection, key) =
        rest.rsplit_once('.').map_or((None, rest), |(sub, key)| (Some(sub), key));
    let (subsection, value) = (subsection.map(Vec::from), Some(value.into()));
    config::Setting { section: section.into(), subsection, key: key.into(), value }
}
