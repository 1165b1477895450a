//! What one container is made of: its image, its hands and its mounts, and the command that runs it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hotcell_git::Outside;
use hotcell_link::Wire;
use hotcell_places::Places;
use hotcell_policy::{Backend, Hands, Policy, machine_memory};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{
    Adoption, Expected, HANDS_FOLDER, HANDS_PROGRAM, Limits, Reach, Request, Shields,
};
use hotcell_text::shell_word;
use tokio::task::JoinHandle;

use super::binds::Binds;
use super::client::Container;
use super::covers::Covers;
use super::engine::{self, Engine};
use super::image::{BAKED_HANDS, Image};
use super::mounts::FixedMounts;
use super::named_pipes::NamedPipes;
use super::scratch::Scratch;
use super::sync_container::SyncContainer;
use super::view::{PUBLISHED_IN_SCRATCH, View};
use super::{LABEL, devices, image_name, options, subscriptions};
use crate::boot::SILENCE_MS;
use crate::devices::Devices;
use crate::pipes::Pipes;
use crate::{Instance, Started, Workspace, hands};

pub const HANDS_IN_SCRATCH: &str = "hands";

/// A container that is ready to be launched, once the guard has seen its view.
pub struct Plan {
    pub engine: Engine,
    pub image: Image,
    pub view: View,
    pub scratch: Arc<Scratch>,
    /// What the cell's first result is to say.
    pub notes: Vec<String>,
    hands: PathBuf,
    devices: Devices,
    /// The folder of drafts in the container, if it has the host's own folders.
    drafts: Option<PathBuf>,
    clearing: Option<JoinHandle<()>>,
    /// What an engine on this machine is told before `run`.
    global_option: Option<&'static str>,
}

/// A container whose hands have yet to check it.
pub struct Launch {
    pub container: Container,
    streams: Pipes,
    adoption: Request,
}

impl Plan {
    pub async fn new(places: &Places, policy: &Policy, outside: &Outside) -> Result<Self> {
        let engine = Engine::find(policy.backend, places, policy)?;
        let name = image_name(places, policy)?;
        let or_build = if policy.container.base.is_some() {
            ", or build it with `hotcell image build`"
        } else {
            ""
        };
        let image = Image::demand(&engine, &name, or_build).await?;
        let clearing = tokio::spawn(Scratch::clear_abandoned(engine.clone(), places.clone()));
        let prepared = Self::plan(engine, image, places, policy, outside).await?;
        Ok(Self { clearing: Some(clearing), ..prepared })
    }

    /// For another try, after a launch has used up the scratch folder.
    pub async fn afresh(self, places: &Places, policy: &Policy, outside: &Outside) -> Result<Self> {
        Self::plan(self.engine, self.image, places, policy, outside).await
    }

    async fn plan(
        engine: Engine,
        image: Image,
        places: &Places,
        policy: &Policy,
        outside: &Outside,
    ) -> Result<Self> {
        let name = image_name(places, policy)?;
        let scratch = Scratch::new(&engine, places)?;
        let contents = image.contents(&engine, places, &scratch).await?;
        let mut view = View::plan(places, policy, outside, (&image, &contents), &scratch)?;
        // Hands of another version would be refused, and ours can serve in their place.
        let are_best = contents.protocol == Some(hotcell_protocol::VERSION) || !image.is_native();
        let hands = match (policy.container.hands, contents.has_hands) {
            (Hands::Auto, true) if are_best => PathBuf::from(BAKED_HANDS),
            (Hands::Image, true) => PathBuf::from(BAKED_HANDS),
            (Hands::Image, false) => bail!(
                "the image {name} has no {BAKED_HANDS}\n\
                 Bake the hands in with `hotcell image build`, or set container.hands = \"host\"."
            ),
            (Hands::Auto | Hands::Host, _) => {
                ensure!(
                    image.is_native(),
                    "the image {name} is for {}, and this hotcell's hands cannot run in it\n\
                     On such a machine, run `hotcell image build` with container.base = {}, and use that image.",
                    image.architecture,
                    shell_word(&name)
                );
                let guest = PathBuf::from(HANDS_PROGRAM);
                view.binds.add(
                    &scratch.file(HANDS_IN_SCRATCH, hands::BINARY, 0o555)?,
                    &guest,
                    Reach::ReadOnly,
                );
                guest
            }
        };
        let devices = Devices::of(policy)?;
        devices::add_libraries(&mut view, &devices);
        let mut global_option = None;
        if engine.backend == Backend::Podman {
            subscriptions::cover(&mut view.binds, &scratch)?;
            global_option = subscriptions::option(&view.binds, places);
        }
        Ok(Self {
            global_option,
            devices,
            engine,
            image,
            view,
            scratch: Arc::new(scratch),
            notes: Vec::new(),
            hands,
            drafts: None,
            clearing: None,
        })
    }

    /// Gives the container's gates the host's folder of `drafts`.
    pub fn share_drafts(&mut self, drafts: &Path) -> Result<()> {
        let (uid, gid) = (self.view.account.uid, self.view.account.gid);
        if uid != rustix::process::geteuid().as_raw() {
            // The folder above it is closed to all others. Only root can give it away.
            std::fs::set_permissions(drafts, std::os::unix::fs::PermissionsExt::from_mode(0o777))?;
            let _ = std::os::unix::fs::chown(drafts, Some(uid), Some(gid));
        }
        let guest = self.drafts.insert(Path::new(HANDS_FOLDER).join("drafts"));
        self.view.binds.add(drafts, guest.clone(), Reach::Writable);
        Ok(())
    }

    /// Adds the mounts for `shields`.
    pub fn cover(&mut self, shields: &Shields) -> Result<FixedMounts> {
        let covers = Covers::raise(shields, &mut self.view.binds, &self.scratch)?;
        FixedMounts::new(covers, self.scratch.clone(), shields, self.drafts.is_some())
    }

    /// What is to be mounted, by its path on this machine.
    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.view.binds.targets().map(|(_, host)| host)
    }

    /// `None` if the engine turns out not to see this machine's files.
    pub async fn launch(&mut self, policy: &Policy) -> Result<Option<Launch>> {
        let named_pipes = NamedPipes::offer(&self.scratch.path.join(PUBLISHED_IN_SCRATCH))
            .context("cannot make the pipes to the container")?;
        let binds = self.view.binds.clone();
        let Launch { mut container, streams, adoption } =
            self.run(&binds, &binds.identities(), &[options::KEEP_LABELS.into()], policy)?;
        let Ok(streams) = tokio::time::timeout(engine::PATIENCE, named_pipes.or(streams)).await
        else {
            container.stop(false).await;
            bail!(self.engine.silence(engine::PATIENCE));
        };
        let said_nothing = rustix::io::ioctl_fionread(&streams.from_hands) == Ok(0);
        if said_nothing && (container.was_elsewhere().await || !self.is_seen().await?) {
            container.stop(true).await;
            return Ok(None);
        }
        Ok(Some(Launch { container, streams, adoption }))
    }

    /// Launches the container on the copies that `holder` keeps. `identities` are those of the
    /// copies, in the order of [`Self::sources`].
    pub fn launch_beside(
        &mut self,
        holder: &SyncContainer,
        identities: &[Option<(u64, u64)>],
        policy: &Policy,
    ) -> Result<Launch> {
        let binds = self.view.binds.moved(|host| holder.source(host))?;
        self.run(&binds, identities, &[], policy)
    }

    /// Asks the hands of `launch` to check their container and serve.
    pub fn adopt(
        &mut self,
        Launch { container, streams, adoption }: Launch,
        mounts: FixedMounts,
        workspace: Workspace,
        shields: Shields,
    ) -> Result<Started> {
        let wire = Wire::over(streams.into());
        let booting = wire.link().open(&adoption, None)?;
        let briefing = Request::Shield(Shields { publish: Vec::new(), ..shields });
        let masking = Some(wire.link().open(&briefing, None)?);
        Ok(Started {
            wire,
            booting,
            masking,
            instance: Box::new(container),
            mounts: Box::new(mounts),
            mount_helper: None,
            hands: self.hands.clone(),
            workspace,
            env: std::mem::take(&mut self.view.env),
            notes: self.notes.drain(..).chain(self.devices.notes.drain(..)).collect(),
        })
    }

    /// An engine refuses to make a container whose mounts it cannot find.
    async fn is_seen(&self) -> Result<bool> {
        let mut binds = Binds::default();
        let trees = self.view.exposed.iter().map(|tree| &tree.host).chain([&self.scratch.path]);
        for (number, tree) in trees.enumerate() {
            binds.add(tree, format!("{HANDS_FOLDER}/{number}"), Reach::ReadOnly);
        }
        let name = &self.scratch.name;
        let platform = format!("--platform={}", self.image.platform());
        let create = ["create", "--pull=never", "--name", name, LABEL, &platform].map(String::from);
        let create = [&create[..], &binds.arguments()?, &[self.image.id.clone(), "none".into()]];
        // The one that failed may still have the name.
        Ok(!self.engine.remove(name).await || self.engine.try_ask(&create.concat()).await?.is_ok())
    }

    fn run(
        &mut self,
        binds: &Binds,
        identities: &[Option<(u64, u64)>],
        further: &[String],
        policy: &Policy,
    ) -> Result<Launch> {
        let Self {
            engine,
            image,
            view,
            scratch,
            hands,
            drafts,
            clearing,
            global_option,
            devices,
            ..
        } = self;
        let memory = policy
            .limits
            .memory
            .or(machine_memory().map(|bytes| bytes >> 21 << 20))
            .context("set limits.memory")?;
        let limits = Limits {
            memory: Some(memory),
            tmp: policy.limits.tmp.or(Some(memory / 2)),
            ..policy.limits
        };
        let mut mounts = view.binds.expected(identities)?;
        let own = ["/tmp", "/var/tmp", "/dev/shm"].map(|path| (Path::new(path), Reach::Writable));
        let unbound = own.into_iter().chain(image.volumes().map(|path| (path, Reach::Tolerated)));
        let unbound = unbound.filter(|(path, _)| binds.targets().all(|(guest, _)| guest != *path));
        mounts.extend(unbound.map(|(path, reach)| Expected {
            path: WirePath::new(path),
            reach,
            identity: None,
        }));

        let mut client = engine.command();
        client
            .args(*global_option)
            .args(["run", "--sig-proxy=false", "--name", &scratch.name, LABEL])
            .arg(format!("--platform={}", image.platform()))
            .args(options::walls(engine.backend, &view.account))
            .args(options::limits(&limits))
            .args(devices::options(devices, engine.backend))
            .args(further)
            .args(binds.arguments()?)
            .arg("--entrypoint")
            .arg(&*hands)
            .args([&image.id, "container"]);
        let baked = hands == Path::new(BAKED_HANDS);
        let (mut container, streams) =
            Container::spawn(engine, &mut client, scratch.clone(), baked).with_context(|| {
                format!("cannot run `{}` with {} mounts", engine.name(), mounts.len())
            })?;
        container.clearing = clearing.take();
        let adoption = Request::Adopt(Adoption {
            mounts,
            devices: devices.nodes.iter().map(crate::devices::file).collect(),
            limits,
            landlock_optional: policy.landlock_optional,
            silence_ms: SILENCE_MS,
            state: Some(WirePath::new(&view.state)),
            drafts: drafts.as_ref().map(WirePath::new),
            surroundings: view.surroundings.clone(),
        });
        Ok(Launch { container, streams, adoption })
    }
}
