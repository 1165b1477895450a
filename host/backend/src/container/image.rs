//! A local image: what the engine says of it, and what it holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hotcell_places::{Places, write_private_file};
use hotcell_protocol::VERSION_MARK;
use hotcell_text::shell_word;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::scratch::Scratch;

/// Where an image has its own hands.
pub const BAKED_HANDS: &str = "/usr/local/bin/hotcell-hands";

const LARGEST_HANDS: u64 = 256 << 20;
const LARGEST_ACCOUNT_FILE: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    /// Names the content. A tag could move between our look and the start.
    pub id: String,
    pub os: String,
    pub architecture: String,
    #[serde(default)]
    variant: Option<String>,
    #[serde(default)]
    config: Option<Config>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Config {
    env: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    volumes: Option<BTreeMap<String, serde_json::Value>>,
}

/// Read once for each image, and kept.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    /// Whether hands are baked into the image.
    pub has_hands: bool,
    /// The protocol's version that its hands speak, if they say so.
    pub protocol: Option<u32>,
    /// The text of the image's `/etc/passwd`.
    pub passwd: String,
    /// The text of the image's `/etc/group`.
    pub group: String,
}

impl Image {
    /// `None` if the engine answers and does not have it.
    pub async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let refusal = match engine.try_ask(&["image", "inspect", "--", name]).await? {
            Ok(json) => {
                let found: Vec<Self> = serde_json::from_str(&json)
                    .context("cannot read the engine's account of the image")?;
                return Ok(found.into_iter().next());
            }
            Err(refusal) => refusal,
        };
        let is_missing = ["no such image", "image not known", "failed to find image"];
        let engine = engine.name();
        ensure!(
            is_missing.iter().any(|words| refusal.to_lowercase().contains(words)),
            "{engine} cannot look up the image {name}: {refusal}\nCheck the name, and the engine with `{engine} info`."
        );
        Ok(None)
    }

    /// `or_else` is a further way to get a missing image.
    pub async fn demand(engine: &Engine, name: &str, or_else: &str) -> Result<Self> {
        let Some(image) = Self::find(engine, name).await? else {
            let (engine, word) = (engine.name(), shell_word(name));
            bail!(
                "{engine} has no image {name}, and hotcell pulls none\nFetch it with `{engine} pull {word}`{or_else}."
            );
        };
        ensure!(image.os == "linux", "the image {name} is for {}, not Linux", image.os);
        Ok(image)
    }

    pub fn platform(&self) -> String {
        let variant = self.variant.as_deref().filter(|variant| !variant.is_empty());
        let parts = [Some(self.os.as_str()), Some(&self.architecture), variant];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    /// Whether the hands that this brain embeds can run in it.
    pub fn is_native(&self) -> bool {
        self.architecture == native_architecture()
    }

    pub fn env(&self) -> impl Iterator<Item = (&str, &str)> {
        self.config
            .iter()
            .flat_map(|config| config.env.iter().flatten())
            .filter_map(|entry| entry.split_once('='))
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.config.as_ref()?.labels.as_ref()?.get(name).map(String::as_str)
    }

    /// Where the engine adds writable mounts of its own accord.
    pub fn volumes(&self) -> impl Iterator<Item = &Path> {
        self.config
            .iter()
            .flat_map(|config| config.volumes.iter().flatten())
            .map(|(path, _)| Path::new(path))
    }

    /// The file that keeps what was read from the image.
    pub fn kept_at(&self, places: &Places) -> PathBuf {
        let name: String = self.id.chars().filter(char::is_ascii_alphanumeric).collect();
        places.state.join("images/v1").join(name)
    }

    /// Makes a container to copy files from, which is never started. It has the cell's name, so
    /// the same hand clears it after a crash.
    pub async fn open(&self, engine: &Engine, scratch: &Scratch) -> Result<()> {
        let platform = format!("--platform={}", self.platform());
        let create = [
            "create",
            "--pull=never",
            "--network=none",
            &platform,
            "--name",
            &scratch.name,
            super::LABEL,
        ];
        engine.ask(&[&create[..], &[&self.id, "none"]].concat()).await.map(drop)
    }

    pub async fn contents(
        &self,
        engine: &Engine,
        places: &Places,
        scratch: &Scratch,
    ) -> Result<Contents> {
        let kept = self.kept_at(places);
        if let Some(contents) =
            fs::read(&kept).ok().and_then(|json| serde_json::from_slice(&json).ok())
        {
            return Ok(contents);
        }
        self.open(engine, scratch).await?;
        let copy = async |path: &str, name: &str| {
            let (from, to) = (format!("{}:{path}", scratch.name), scratch.path.join(name));
            engine.try_ask(&["cp".as_ref(), from.as_ref(), to.as_os_str()]).await.map(drop)?;
            // The image decides what arrives, and a symlink would lead to the host's file.
            anyhow::Ok(fs::symlink_metadata(&to).ok().map(|about| (to, about)))
        };
        let copies = tokio::try_join!(
            copy(BAKED_HANDS, "its-hands"),
            copy("/etc/passwd", "its-passwd"),
            copy("/etc/group", "its-group")
        );
        ensure!(engine.remove(&scratch.name).await, "{} did not remove a container", engine.name());
        let (hands, passwd, group) = copies?;
        let [passwd, group] = [passwd, group].map(|copy| {
            let file =
                copy.filter(|(_, about)| about.is_file() && about.len() <= LARGEST_ACCOUNT_FILE);
            file.and_then(|(path, _)| hotcell_text::read_lossy(path).ok()).unwrap_or_default()
        });
        let binary =
            hands.as_ref().filter(|(_, about)| about.is_file() && about.len() <= LARGEST_HANDS);
        let protocol = binary.and_then(|(path, _)| protocol_of(&fs::read(path).ok()?));
        let contents = Contents { has_hands: hands.is_some(), protocol, passwd, group };
        write_private_file(&kept, &serde_json::to_vec(&contents)?)?;
        Ok(contents)
    }
}

fn protocol_of(binary: &[u8]) -> Option<u32> {
    let start = VERSION_MARK.trim_end_matches(|c: char| c == '\0' || c.is_ascii_digit());
    let rest = &binary[memchr::memmem::find(binary, start.as_bytes())? + start.len()..];
    str::from_utf8(&rest[..memchr::memchr(0, rest)?]).ok()?.parse().ok()
}

/// As engines spell it.
pub fn native_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hands_say_which_protocol_they_speak() {
        let spoken = super::protocol_of(crate::hands::BINARY);
        assert_eq!(spoken, Some(hotcell_protocol::VERSION));
    }
}
