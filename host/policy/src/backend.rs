//! The keys that choose what builds a cell: `backend`, `[container]` and `[remote]`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::ceiling::confine;
use super::document::Item;
use super::layer::{Listing, Setting, Sourced, add, entries, replace, value};
use super::pattern::glob_matches;
use super::wording::quoted;

/// The value of the key `backend`, which says what builds a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// Namespaces of this machine's kernel.
    Native,
    /// A container that docker runs.
    Docker,
    /// A container that podman runs.
    Podman,
    /// A cell on the machine that `remote.command` reaches.
    Remote,
}

/// Whose hands a container runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Hands {
    /// The image's hands if they fit, or else the host's.
    #[default]
    Auto,
    /// The image's hands, or no cell.
    Image,
    /// The host's hands, mounted into the container.
    Host,
}

/// The `[container]` keys in force.
#[derive(Debug, Clone, Default)]
pub struct Container {
    /// The local image that the cell runs.
    pub image: Option<String>,
    /// Whose hands the container runs.
    pub hands: Hands,
    /// The uid and gid that work runs as, in place of the host user's.
    pub user: Option<(u32, u32)>,
    /// The image that `hotcell image build` starts from.
    pub base: Option<String>,
    /// The Dockerfile fragments that `hotcell image build` applies, the agents' included.
    pub setup: Vec<String>,
}

/// The keys `backend`, `[container]` and `[remote]` in one layer or several.
#[derive(Debug, Clone, Default)]
pub struct BackendKeys {
    pub backend: Setting<Backend>,
    pub image: Setting<String>,
    pub hands: Setting<Hands>,
    pub user: Setting<(u32, u32)>,
    pub base: Setting<String>,
    pub setup: Listing<String>,
    /// Their fragments join `setup` once every layer is laid.
    pub agents: Listing<String>,
    pub remote_command: Setting<Vec<String>>,
    /// Only the ceiling may set this list and the next.
    pub allowed_backends: Listing<Backend>,
    pub allowed_images: Listing<String>,
}

pub const BACKENDS: &[&str] = &["native", "docker", "podman", "remote"];
pub const HANDS: [(&str, Hands); 3] =
    [("auto", Hands::Auto), ("image", Hands::Image), ("host", Hands::Host)];

impl Backend {
    /// Gives the name that policies and `--backend` use.
    pub fn name(self) -> &'static str {
        BACKENDS[self as usize]
    }

    /// Reads a name in any case. The error lists the backends.
    pub fn parse(name: &str) -> Result<Self> {
        let all = [Self::Native, Self::Docker, Self::Podman, Self::Remote];
        match all.into_iter().find(|backend| backend.name().eq_ignore_ascii_case(name)) {
            Some(backend) => Ok(backend),
            None => bail!(
                "there is no backend {}\nThe backends are {}.",
                quoted(name),
                BACKENDS.join(", ")
            ),
        }
    }

    pub(super) fn read(item: &Item) -> Result<Sourced<Self>> {
        Ok(item.sourced(item.blame(Self::parse(item.word()?))?))
    }
}

/// The name goes on a command line and into a Dockerfile, so it has only an image name's characters.
pub fn image_name(name: &str) -> Result<String> {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "._-/:@".contains(character);
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(is_plain),
        "{} is not the name of an image",
        quoted(name)
    );
    Ok(name.to_owned())
}

pub fn read_image(item: &Item) -> Result<Sourced<String>> {
    Ok(item.sourced(item.blame(image_name(item.word()?))?))
}

pub fn read_user(item: &Item) -> Result<Sourced<(u32, u32)>> {
    let text = item.text()?;
    let (uid, gid) = text.split_once(':').unwrap_or((&text, &text));
    match (uid.trim().parse(), gid.trim().parse()) {
        (Ok(uid), Ok(gid)) => Ok(item.sourced((uid, gid))),
        _ => Err(item.error(format!(
            "{} is not a user's number\nWrite \"1000\" or \"1000:1000\".",
            quoted(&text)
        ))),
    }
}

/// A program and its arguments, which no shell of the host reads.
pub fn read_command(item: &Item) -> Result<Sourced<Vec<String>>> {
    let words = item.list(Item::text)?;
    match words.first() {
        Some(program) if !program.is_empty() => Ok(item.sourced(words)),
        _ => Err(item.error("it names no program\nWrite it as [\"ssh\", \"build-box\"].")),
    }
}

impl BackendKeys {
    pub fn overlay(&mut self, over: Self) {
        // Taken apart, so that a new field cannot be forgotten here.
        let Self {
            backend,
            image,
            hands,
            user,
            base,
            setup,
            agents,
            remote_command,
            allowed_backends,
            allowed_images,
        } = over;
        replace(&mut self.backend, backend);
        replace(&mut self.image, image);
        replace(&mut self.hands, hands);
        replace(&mut self.user, user);
        replace(&mut self.base, base);
        replace(&mut self.remote_command, remote_command);
        add(&mut self.setup, setup, |_, _| false);
        add(&mut self.agents, agents, PartialEq::eq);
        add(&mut self.allowed_backends, allowed_backends, PartialEq::eq);
        add(&mut self.allowed_images, allowed_images, PartialEq::eq);
    }

    /// The keys that hold one value, each with that value and its origin if it is set.
    pub fn singles(&self) -> [(&'static str, Option<(Value, &str)>); 6] {
        fn shown<T>(setting: &Setting<T>, show: impl Fn(&T) -> Value) -> Option<(Value, &str)> {
            setting.as_ref().map(|set| (show(&set.value), &*set.origin))
        }
        [
            ("backend", shown(&self.backend, |backend| json!(backend.name()))),
            ("container.image", shown(&self.image, |name| json!(name))),
            ("container.hands", shown(&self.hands, |&hands| json!(HANDS[hands as usize].0))),
            ("container.user", shown(&self.user, |(uid, gid)| json!(format!("{uid}:{gid}")))),
            ("container.base", shown(&self.base, |name| json!(name))),
            ("remote.command", shown(&self.remote_command, |words| json!(words))),
        ]
    }

    /// Every change counts: an image may bring its own hands, a build runs on the host's engine,
    /// and the remote command runs on the host.
    pub fn widenings<'a>(&'a self, under: &Self) -> Vec<(&'static str, String, &'a str)> {
        let pairs = self.singles().into_iter().zip(under.singles());
        let changed = pairs.filter_map(|((key, set), (_, before))| {
            let (value, origin) =
                set.filter(|(value, _)| before.is_none_or(|(old, _)| old != *value))?;
            Some((key, value.to_string(), origin))
        });
        let lists = [("container.setup", &self.setup), ("container.agents", &self.agents)];
        let steps = lists.into_iter().flat_map(|(key, list)| {
            entries(list)
                .iter()
                .map(move |step| (key, json!(step.value).to_string(), &*step.origin))
        });
        changed.chain(steps).collect()
    }

    /// In the ceiling, a single backend, image or base is one more that is allowed.
    pub fn bound_by(&mut self, ceiling: &Self) -> Result<()> {
        let backends = entries(&self.allowed_backends).first().map(|set| &set.origin);
        if let Some(origin) =
            backends.or(entries(&self.allowed_images).first().map(|set| &set.origin))
        {
            bail!(
                "{origin}: this list belongs in the operator's ceiling\nSet `backend` or `container.image` instead."
            );
        }
        replace(&mut self.hands, ceiling.hands.clone());
        replace(&mut self.user, ceiling.user.clone());
        confine(
            &listed(&None, [&self.backend]),
            &listed(&ceiling.allowed_backends, [&ceiling.backend]),
            |backend, allowed| allowed.iter().any(|set| set.value == *backend),
            |backend| format!("the {} backend", backend.name()),
        )?;
        confine(
            &listed(&None, [&self.remote_command]),
            &listed(&None, [&ceiling.remote_command]),
            |command, allowed| allowed.iter().any(|set| set.value == *command),
            |command| format!("the remote command {}", quoted(&command.join(" "))),
        )?;
        let images = listed(&ceiling.allowed_images, [&ceiling.image, &ceiling.base]);
        confine(
            &listed(&None, [&self.image, &self.base]),
            &images,
            |name, allowed| {
                allowed.iter().any(|glob| glob_matches(glob.value.as_bytes(), name.as_bytes()))
            },
            |name| format!("the image {name}"),
        )?;
        // A fragment could start over from any image, so a bound on images bounds them too.
        let steps = ceiling.setup.clone().or(images.map(|_| Vec::new()));
        confine(
            &self.setup,
            &steps,
            |step, allowed| allowed.iter().any(|set| set.value == *step),
            |step| format!("the set-up step {}", quoted(step)),
        )
    }

    pub fn container(&self) -> Container {
        let text = |setting: &Setting<String>| setting.as_ref().map(|set| set.value.clone());
        Container {
            image: text(&self.image),
            hands: value(&self.hands).unwrap_or_default(),
            user: value(&self.user),
            base: text(&self.base),
            setup: entries(&self.setup).iter().map(|step| step.value.clone()).collect(),
        }
    }
}

fn listed<T: Clone, const N: usize>(list: &Listing<T>, singles: [&Setting<T>; N]) -> Listing<T> {
    let all: Vec<_> = entries(list).iter().chain(singles.into_iter().flatten()).cloned().collect();
    (list.is_some() || !all.is_empty()).then_some(all)
}
