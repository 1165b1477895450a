//! The folders that mirror the brain's. They outlast the cell, so that the next one copies only
//! what changed, and finds the work that a cut link left behind.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_fs::random_name;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{Node, Step, Survey, SyncReply};
use hotcell_sync::{Found, Scope, Tree};

/// Longer than a cell takes to notice that its link has stalled.
const TIME_LIMIT: Duration = Duration::from_secs(45);
/// So many of the longest paths still fit in one message.
const PAGE: usize = 2048;
/// For one report, while work keeps deleting.
const MOST_LOOKS: usize = 4;

pub struct Areas {
    folder: PathBuf,
    _lock: File,
    open: HashMap<String, Area>,
}

struct Area {
    tree: Tree,
    untold: VecDeque<(WirePath, Option<Node>)>,
}

impl Area {
    /// A file that is gone may have been renamed during the look, so its new name is sought too.
    fn find_changes(&mut self) -> Result<()> {
        let mut all = Found::new();
        for _ in 0..MOST_LOOKS {
            let found = self.tree.changes().context("cannot search the copy")?;
            let has_deletion = found.values().any(Option::is_none);
            all.extend(found);
            if !(has_deletion && self.tree.has_events()) {
                break;
            }
        }
        self.untold.extend(all.into_iter().map(|(path, node)| (WirePath::new(path), node)));
        Ok(())
    }
}

impl Areas {
    pub fn take(top: &Path, survey: &Survey) -> Result<Self> {
        let folder = top.join("copies").join(plain(&survey.copy)?);
        for area in &survey.areas {
            let path = folder.join(plain(area)?);
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
            // An earlier cell may have closed it.
            made.and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o700)))
                .with_context(|| format!("cannot make {}", path.display()))?;
        }
        let lock = File::create(folder.join("lock"))?;
        let begun = Instant::now();
        while let Err(cause) = lock.try_lock() {
            ensure!(
                begun.elapsed() < TIME_LIMIT,
                "an earlier cell still has {}: {cause}",
                folder.display()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self { folder: fs::canonicalize(folder)?, _lock: lock, open: HashMap::new() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn open(
        &mut self,
        area: String,
        only: Option<Vec<WirePath>>,
        resume: Option<String>,
    ) -> Result<SyncReply> {
        let root = self.folder.join(plain(&area)?);
        let owned =
            |paths: Vec<WirePath>| paths.iter().map(|path| path.as_path().to_owned()).collect();
        let scope = only.map(owned).map_or(Scope::Whole, Scope::State);
        let file = self.token_file(&area);
        // After a crash of this machine, what never reached its disk would pass for the cell's changes.
        let boot = boot_id()?;
        let held = fs::read_to_string(&file).ok().filter(|token| token.starts_with(&boot));
        let token = match held.filter(|held| Some(held) == resume.as_ref()) {
            Some(token) => token,
            None => {
                // First, so that a copy that is half emptied is never resumed.
                fs::write(&file, "")?;
                empty(Tree::open(&root, scope.clone())?)?;
                let token = format!("{boot}.{}", random_name()?);
                fs::write(&file, &token)?;
                token
            }
        };
        self.open.insert(area, Area { tree: Tree::open(&root, scope)?, untold: VecDeque::new() });
        Ok(SyncReply::Opened { token })
    }

    pub fn changes(&mut self, name: &str) -> Result<SyncReply> {
        let token = self.token_file(name);
        let area = self.area(name)?;
        if area.untold.is_empty() {
            area.find_changes()?;
        }
        let untold = &mut area.untold;
        // That is no reason to delete the originals.
        ensure!(token.exists(), "the copy was removed while the cell ran");
        let found = untold.drain(..untold.len().min(PAGE)).collect();
        Ok(SyncReply::Changes { found, more: !untold.is_empty() })
    }

    pub fn tree(&mut self, name: &str) -> Result<&mut Tree> {
        Ok(&mut self.area(name)?.tree)
    }

    fn area(&mut self, name: &str) -> Result<&mut Area> {
        self.open.get_mut(name).with_context(|| format!("the area {name} is not open"))
    }

    fn token_file(&self, area: &str) -> PathBuf {
        self.folder.join(format!("{area}.token"))
    }
}

fn empty(mut tree: Tree) -> Result<()> {
    for (path, over) in tree.changes()?.into_iter().rev() {
        let step = Step { path: WirePath::new(path), over, to: None, offset: 0, bytes: Vec::new() };
        tree.apply(&step)
            .map_err(|miss| anyhow!("cannot remove {} from the copy: {miss:?}", step.path))?;
    }
    Ok(())
}

fn boot_id() -> Result<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    Ok(id.context("cannot read the kernel's boot id")?.trim().to_owned())
}

fn plain(name: &str) -> Result<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    ensure!(!name.is_empty() && name.bytes().all(is_plain), "{name:?} is not a plain name");
    Ok(name)
}
