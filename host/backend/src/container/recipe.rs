//! Images with the hands in them, built from the policy's base and Dockerfile fragments.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};
use hotcell_places::Places;
use hotcell_policy::{Backend, Policy};
use hotcell_text::hex;
use sha2::{Digest, Sha256};

use super::engine::Engine;
use super::image::{BAKED_HANDS, Image, native_architecture};
use crate::hands;

const SIGNATURE: &str = "hotcell.signature";

/// How to build the policy's image, for `hotcell image build` and `hotcell doctor`.
pub struct Recipe {
    engine: Engine,
    /// The name that the image gets.
    pub tag: String,
    dockerfile: String,
    /// A hash of the base's content, the fragments and the hands. The image carries it as a label.
    pub signature: String,
}

/// How the image compares with its recipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// The engine has no image of that name.
    Missing,
    /// The image was built from another base, other fragments or other hands.
    Stale,
    /// The image is what the recipe would build.
    Current,
}

impl Recipe {
    /// Reads the recipe from the policy, and asks the engine for the base. The engine is Podman if
    /// the policy chooses that, and Docker otherwise.
    pub async fn of(places: &Places, policy: &Policy) -> Result<Self> {
        let backend =
            if policy.backend == Backend::Podman { Backend::Podman } else { Backend::Docker };
        let engine = Engine::find(backend, places, policy)?;
        let base = policy.container.base.as_deref();
        let base = base.context(
            "the policy has no container.base\nName a local image there, or \"scratch\".",
        )?;
        let tag = super::image_name(places, policy)?;
        ensure!(
            tag != base,
            "container.image is the base itself\nGive the image that hotcell builds a name of its own."
        );
        let base_id = if base == "scratch" {
            String::new()
        } else {
            let image = Image::demand(&engine, base, "").await?;
            ensure!(
                image.is_native(),
                "the base {base} is for {}, and this hotcell has hands only for {}\nRun `hotcell image build` on such a machine.",
                image.architecture,
                native_architecture()
            );
            image.id
        };
        // The hands go in last, so that a new hotcell reuses every layer before them.
        let lines =
            [format!("FROM {base}")].into_iter().chain(policy.container.setup.iter().cloned());
        let dockerfile = lines
            .chain([format!("COPY hotcell-hands {BAKED_HANDS}\n")])
            .collect::<Vec<_>>()
            .join("\n\n");
        let signature = hex(&Sha256::digest([&base_id, hands::DIGEST, &dockerfile].join("\0")));
        Ok(Self { engine, tag, dockerfile, signature })
    }

    /// Asks the engine whether the image must be built.
    pub async fn freshness(&self) -> Result<Freshness> {
        Ok(match Image::find(&self.engine, &self.tag).await? {
            None => Freshness::Missing,
            Some(image) if image.label(SIGNATURE) == Some(&self.signature) => Freshness::Current,
            Some(_) => Freshness::Stale,
        })
    }

    /// Builds the image. The build sees the hands and nothing of the workspace, and its progress
    /// goes to standard error.
    pub async fn build(&self) -> Result<()> {
        let context = tempfile::Builder::new()
            .prefix("hotcell-image-")
            .tempdir()
            .context("cannot make a scratch folder")?;
        let program = context.path().join("hotcell-hands");
        fs::write(&program, hands::BINARY)?;
        fs::set_permissions(&program, Permissions::from_mode(0o755))?;
        fs::write(context.path().join("Dockerfile"), &self.dockerfile)?;
        let mut build = self.engine.command();
        build.args([
            "build",
            "--force-rm",
            &format!("--tag={}", self.tag),
            &format!("--label={SIGNATURE}={}", self.signature),
        ]);
        if self.engine.backend == Backend::Podman {
            build.arg("--pull-never");
        }
        let status =
            build.arg(context.path()).stdout(std::io::stderr()).kill_on_drop(true).status().await;
        let name = self.engine.name();
        ensure!(
            status.with_context(|| format!("cannot run `{name}`"))?.success(),
            "{name} could not build {}\nIts output above names the step of container.setup that failed.",
            self.tag
        );
        Ok(())
    }
}
