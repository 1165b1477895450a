//! The sync container: a second container that runs no work, for an engine that does not see this
//! machine's files.
//!
//! Its hands keep copies of our folders in a volume, as they do for a remote cell. The cell's
//! container then gets the same mounts as ever, but from where the engine's machine has that volume.

use std::fs;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hotcell_places::Places;
use hotcell_policy::Policy;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{HANDS_FOLDER, Survey};
use hotcell_text::escaped_path;
use serde::Deserialize;
use tar::{EntryType, Header};

use super::client::Container;
use super::engine::Engine;
use super::image::BAKED_HANDS;
use super::plan::{HANDS_IN_SCRATCH, Plan};
use super::scratch::Scratch;
use super::view::PUBLISHED_IN_SCRATCH;
use super::volumes::volume_of;
use super::{LABEL, options};
use crate::copies::{CopiedFolder, CopySlot};
use crate::hands;
use crate::pipes::Pipes;

/// Where the sync container has the volume of the copies.
const COPIES: &str = "/.hotcell/copies";
/// Where it has the volume that stands for the cell's scratch folder. That volume ends with it.
const SCRATCH: &str = "/.hotcell/scratch";

pub struct SyncContainer {
    engine: Engine,
    name: String,
    owner: (u32, u32),
    /// The volumes.
    mounts: Vec<Mounted>,
    /// Each folder of ours, with its copy in the sync container.
    copied: Vec<(PathBuf, PathBuf)>,
    survey: Survey,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mounted {
    source: PathBuf,
    destination: PathBuf,
}

impl Plan {
    /// The folders that have copies, each with a name that the next cell gives it too.
    pub fn copied_folders(
        &self,
        places: &Places,
        policy: &Policy,
    ) -> Result<(CopySlot, Vec<CopiedFolder>)> {
        if let Some(mount) = policy.mounts.first() {
            bail!(
                "{} does not see this machine's files, so it cannot mount {}\n\
                 Remove that [[mount]], or use an engine on this machine.",
                self.engine.name(),
                escaped_path(&mount.host)
            );
        }
        let trees = self.view.exposed.iter().map(|tree| CopiedFolder::tree(&tree.host));
        let mut folders = trees.collect::<Result<Vec<_>>>()?;
        // After the trees, since the guard's look at those may change what it publishes.
        folders.push(CopiedFolder::published(self.scratch.path.join(PUBLISHED_IN_SCRATCH)));
        let (home, state) = self.view.kept.clone();
        folders.extend(CopiedFolder::state(state, home, policy.persist.clone()));
        let destination = [self.engine.name().into(), self.view.account.uid.to_string()];
        Ok((CopySlot::take(places, &destination, policy)?, folders))
    }

    /// The streams lead to hands that serve `Sync`.
    pub async fn start_sync_container(
        &self,
        places: &Places,
        policy: &Policy,
        (slot, folders): &(CopySlot, Vec<CopiedFolder>),
    ) -> Result<(SyncContainer, Container, Pipes)> {
        let (engine, account) = (&self.engine, &self.view.account);
        let scratch = Arc::new(Scratch::new(engine, places)?);
        let copy = Path::new(COPIES).join("copies").join(&slot.copy);
        let copied = folders.iter().map(|folder| (folder.root.clone(), copy.join(&folder.area)));
        let mut holder = SyncContainer {
            engine: engine.clone(),
            name: scratch.name.clone(),
            owner: (account.uid, account.gid),
            mounts: Vec::new(),
            copied: copied.chain([(self.scratch.path.clone(), SCRATCH.into())]).collect(),
            survey: Survey {
                copy: slot.copy.clone(),
                areas: folders.iter().map(|folder| folder.area.clone()).collect(),
                system: Vec::new(),
                private: Vec::new(),
                home: WirePath::new("/"),
                probes: Vec::new(),
                wants_java_stores: false,
            },
        };
        let baked = !self.image.is_native();
        let program =
            if baked { BAKED_HANDS.into() } else { format!("{SCRATCH}/{HANDS_IN_SCRATCH}") };
        // A volume with no name goes with its container.
        let name = policy.cell_state_lasts().then(|| format!(",source={}", volume_of(&slot.copy)));
        let volumes = [
            format!("--mount=type=volume{},target={COPIES}", name.unwrap_or_default()),
            format!("--mount=type=volume,target={SCRATCH}"),
        ];
        let mut create = ["create", "--name", &holder.name, LABEL].map(String::from).to_vec();
        create.push(format!("--platform={}", self.image.platform()));
        create.extend(options::walls(engine.backend, account).into_iter().chain(volumes));
        create.extend(["--entrypoint", &program, &self.image.id, "sync", COPIES].map(Into::into));
        engine.ask(&create).await?;

        if let Err(cause) = holder.furnish(baked).await {
            if engine.remove(&scratch.name).await {
                scratch.remove();
            }
            return Err(cause);
        }
        let mut client = engine.command();
        client.args(["start", "--attach", "--interactive", &holder.name]);
        let (container, streams) = Container::spawn(engine, &mut client, scratch, baked)?;
        Ok((holder, container, streams))
    }
}

impl SyncContainer {
    /// Gives it its program and a folder that its user may write to, and learns where its volumes are.
    async fn furnish(&mut self, baked: bool) -> Result<()> {
        let mut copies = self.archive()?;
        copies.add(Path::new("copies"), 0o700, 0, None)?;
        let mut program = self.archive()?;
        if !baked {
            let content = (hands::BINARY.len() as u64, &mut &*hands::BINARY as &mut dyn Read);
            program.add(Path::new(HANDS_IN_SCRATCH), 0o555, 0, Some(content))?;
        }
        let inspect = ["container", "inspect", "--format={{json .Mounts}}", &self.name];
        let (mounts, ..) = tokio::try_join!(
            self.engine.ask(&inspect),
            self.unpack(copies, COPIES),
            self.unpack(program, SCRATCH)
        )?;
        self.mounts =
            serde_json::from_str(&mounts).context("cannot read the sync container's mounts")?;
        Ok(())
    }

    /// Makes the folders of the copies, and asks for the identity of those of `sources`.
    pub fn survey<'a>(&self, sources: impl IntoIterator<Item = &'a Path>) -> Result<Survey> {
        let probes = sources.into_iter().map(|host| self.inside(host).map(WirePath::new));
        Ok(Survey { probes: probes.collect::<Result<_>>()?, ..self.survey.clone() })
    }

    /// Where the engine's machine has the copy of our `host`.
    pub(super) fn source(&self, host: &Path) -> Result<PathBuf> {
        let inside = self.inside(host)?;
        let volumes =
            self.mounts.iter().filter(|mount| mount.destination.starts_with(HANDS_FOLDER));
        rebased(&inside, volumes.map(|mount| (&mount.destination, &mount.source)))
            .context("the engine does not say where its volumes are")
    }

    fn inside(&self, host: &Path) -> Result<PathBuf> {
        rebased(host, self.copied.iter().map(|(ours, theirs)| (ours, theirs)))
            .with_context(|| format!("the engine has no copy of {}", escaped_path(host)))
    }

    /// Sends what the cell is to mount from its scratch folder.
    pub(super) async fn send_scratch(&self, scratch: &Scratch, points: &[PathBuf]) -> Result<()> {
        let mut archive = self.archive()?;
        let mut folders = vec![scratch.path.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let (name, about) = (path.strip_prefix(&scratch.path)?, path.symlink_metadata()?);
                let (mode, mtime) = (about.mode() & 0o777, about.mtime().try_into().unwrap_or(0));
                if about.is_dir() {
                    archive.add(name, mode, mtime, None)?;
                    let is_entered = mode != 0 && name != Path::new(PUBLISHED_IN_SCRATCH);
                    folders.extend(is_entered.then_some(path));
                } else if about.is_symlink() {
                    archive.add_symlink(name, &fs::read_link(&path)?)?;
                } else if name != Path::new(HANDS_IN_SCRATCH) {
                    // Masks and decoys hold nothing, and cannot be opened.
                    let content: &mut dyn Read = match mode & 0o400 {
                        0 => &mut io::repeat(0).take(about.len()),
                        _ => &mut fs::File::open(&path)?,
                    };
                    archive.add(name, mode, mtime, Some((about.len(), content)))?;
                }
            }
        }
        // These lie in a folder that is closed to us too.
        points.iter().try_for_each(|name| archive.add(name, 0o700, 0, None))?;
        self.unpack(archive, SCRATCH).await
    }

    fn archive(&self) -> Result<Archive> {
        Ok(Archive { builder: tar::Builder::new(tempfile::tempfile()?), owner: self.owner })
    }

    async fn unpack(&self, archive: Archive, folder: &str) -> Result<()> {
        let mut file = archive.builder.into_inner()?;
        file.rewind()?;
        self.engine.feed(&["cp", "-", &format!("{}:{folder}", self.name)], file).await
    }
}

/// `path`, with the longest of the first folders that it lies in replaced by the second.
fn rebased<'a>(
    path: &Path,
    pairs: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>,
) -> Option<PathBuf> {
    let beneath = pairs.filter_map(|(from, to)| Some((path.strip_prefix(from).ok()?, to)));
    let (rest, to) = beneath.min_by_key(|(rest, _)| rest.as_os_str().len())?;
    Some(to.iter().chain(rest).collect())
}

/// What `cp` takes. All in it belongs to the cell's user.
struct Archive {
    builder: tar::Builder<fs::File>,
    owner: (u32, u32),
}

impl Archive {
    fn add_symlink(&mut self, name: &Path, target: &Path) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_size(0);
        self.builder.append_link(&mut header, name, target)
    }

    /// Without a size and content, it is a folder.
    fn add(
        &mut self,
        name: &Path,
        mode: u32,
        mtime: u64,
        file: Option<(u64, &mut dyn Read)>,
    ) -> Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(if file.is_some() { EntryType::file() } else { EntryType::dir() });
        header.set_mode(mode);
        header.set_mtime(mtime);
        header.set_uid(self.owner.0.into());
        header.set_gid(self.owner.1.into());
        let mut nothing = io::empty();
        let (size, content) = file.unwrap_or((0, &mut nothing));
        header.set_size(size);
        Ok(self.builder.append_data(&mut header, name, content)?)
    }
}
