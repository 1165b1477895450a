//! A cell in a Docker or Podman container. The engine builds the walls, and the hands check them.
//! Our child is the engine's client. When the frame stream closes, the hands leave and the engine
//! removes the container.

mod account;
mod bake;
mod binds;
mod client;
mod covers;
mod engine;
mod ferry;
mod fixtures;
mod home;
mod image;
mod options;
mod scratch;
mod shortcut;
mod view;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::Places;
use hotcell_policy::{Exposed, Hands, Policy, machine_memory};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{
    Adoption, Expected, HANDS_FOLDER, Limits, Reach, Request, Shields,
};
use hotcell_text::shell_word;
use tokio::task::JoinHandle;

pub use self::bake::{Freshness, Recipe};
use self::binds::Binds;
pub use self::client::Container;
use self::covers::Covers;
use self::engine::Engine;
pub use self::ferry::Ferry;
pub use self::fixtures::Fixtures;
use self::image::{BAKED_HANDS, Image};
use self::scratch::Scratch;
use self::shortcut::Shortcut;
use self::view::{PUBLISHED_IN_SCRATCH, View};
use super::{Streams, hands};

const LABEL: &str = "--label=hotcell.cell";
const HANDS_IN_SCRATCH: &str = "hands";

/// A container that is ready to be launched, once the guard has seen its view.
pub struct Prepared {
    engine: Engine,
    image: Image,
    view: View,
    scratch: Arc<Scratch>,
    hands: PathBuf,
    clearing: Option<JoinHandle<()>>,
}

/// A container whose hands have yet to check it.
pub struct Launch {
    pub container: Container,
    pub streams: Streams,
    pub adoption: Request,
}

impl Prepared {
    pub async fn new(places: &Places, policy: &Policy, git_folders: &[PathBuf]) -> Result<Self> {
        let engine = Engine::find(policy.backend, places, policy)?;
        let name = image_name(places, policy)?;
        let or_build = if policy.container.base.is_some() {
            ", or build it with `hotcell image build`"
        } else {
            ""
        };
        let image = Image::demand(&engine, &name, or_build).await?;
        let clearing = tokio::spawn(Scratch::clear_abandoned(engine.clone(), places.clone()));
        let prepared = Self::plan(engine, image, places, policy, git_folders).await?;
        Ok(Self { clearing: Some(clearing), ..prepared })
    }

    /// For another try, after a launch has used up the scratch folder.
    pub async fn afresh(
        self,
        places: &Places,
        policy: &Policy,
        git_folders: &[PathBuf],
    ) -> Result<Self> {
        Self::plan(self.engine, self.image, places, policy, git_folders).await
    }

    async fn plan(
        engine: Engine,
        image: Image,
        places: &Places,
        policy: &Policy,
        git_folders: &[PathBuf],
    ) -> Result<Self> {
        let name = image_name(places, policy)?;
        let scratch = Scratch::new(&engine, places)?;
        let contents = image.contents(&engine, places, &scratch).await?;
        let mut view = View::plan(places, policy, git_folders, (&image, &contents), &scratch)?;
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
                let guest = Path::new(HANDS_FOLDER).join("hotcell-hands");
                view.binds.add(
                    &scratch.file(HANDS_IN_SCRATCH, hands::BINARY, 0o555)?,
                    &guest,
                    Reach::ReadOnly,
                );
                guest
            }
        };
        Ok(Self { engine, image, view, scratch: Arc::new(scratch), hands, clearing: None })
    }

    pub fn exposed(&self) -> &[Exposed] {
        &self.view.exposed
    }

    pub fn take_env(&mut self) -> BTreeMap<OsString, OsString> {
        std::mem::take(&mut self.view.env)
    }

    /// Adds the mounts for `shields`.
    pub fn cover(&mut self, shields: &Shields) -> Result<Fixtures> {
        let covers = Covers::raise(shields, &mut self.view.binds, &self.scratch)?;
        Fixtures::new(covers, self.scratch.clone(), shields)
    }

    /// What is to be mounted, by its path on this machine.
    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.view.binds.targets().map(|(_, host)| host)
    }

    /// `None` if the engine turns out not to see this machine's files.
    pub async fn launch(&mut self, policy: &Policy, silence_ms: u64) -> Result<Option<Launch>> {
        let shortcut = Shortcut::offer(&self.scratch.path.join(PUBLISHED_IN_SCRATCH))
            .context("cannot make the pipes to the container")?;
        let binds = self.view.binds.clone();
        let Launch { mut container, streams, adoption } =
            self.run(&binds, &binds.identities(), policy, silence_ms)?;
        let Ok(streams) = tokio::time::timeout(engine::PATIENCE, shortcut.or(streams)).await else {
            container.end(false).await;
            bail!(self.engine.silence(engine::PATIENCE));
        };
        let said_nothing = rustix::io::ioctl_fionread(&streams.from_hands) == Ok(0);
        if said_nothing && (container.was_elsewhere().await || !self.is_seen().await?) {
            container.end(true).await;
            return Ok(None);
        }
        Ok(Some(Launch { container, streams, adoption }))
    }

    /// On the copies that `ferry` keeps. `identities` are theirs, in the order of [`Self::sources`].
    pub fn launch_beside(
        mut self,
        (ferry, its_container): (&Ferry, &mut Option<Container>),
        identities: &[Option<(u64, u64)>],
        policy: &Policy,
        silence_ms: u64,
    ) -> Result<Launch> {
        let binds = self.view.binds.moved(|host| ferry.source(host))?;
        let mut launch = self.run(&binds, identities, policy, silence_ms)?;
        launch.container.ferry = its_container.take().map(Box::new);
        Ok(launch)
    }

    /// An engine refuses to make a container whose mounts it cannot find.
    async fn is_seen(&self) -> Result<bool> {
        let mut binds = Binds::default();
        let trees = self.exposed().iter().map(|tree| &tree.host).chain([&self.scratch.path]);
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
        policy: &Policy,
        silence_ms: u64,
    ) -> Result<Launch> {
        let Self { engine, image, view, scratch, hands, clearing } = self;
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
            .args(["run", "--sig-proxy=false", "--name", &scratch.name, LABEL])
            .arg(format!("--platform={}", image.platform()))
            .args(options::walls(engine.backend, &view.account))
            .args(options::limits(&limits))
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
            limits,
            landlock_optional: policy.landlock_optional,
            silence_ms,
            state: Some(WirePath::new(&view.state)),
        });
        Ok(Launch { container, streams, adoption })
    }
}

/// The policy's image, or the one that `image build` makes for this workspace.
pub fn image_name(places: &Places, policy: &Policy) -> Result<String> {
    let built =
        || format!("hotcell-{}", places.workspace_key().rsplit('-').next().unwrap_or_default());
    let name =
        policy.container.image.clone().or_else(|| policy.container.base.as_ref().map(|_| built()));
    name.context("a container needs an image\nName a local one with --image, or with container.image in the policy.")
}
