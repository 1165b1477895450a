//! Has the Java of an image, or of a read-only mount, trust the cell's authorities.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_fs::{LARGEST_JAVA_STORE, java_store_names, java_stores};
use hotcell_places::{Places, write_private_file};
use hotcell_policy::Backend;
use hotcell_protocol::message::Reach;
use hotcell_text::hex;
use sha2::{Digest, Sha256};

use super::plan::Plan;
use crate::CellSpec;
use crate::java::with_authorities;

/// Each with a path that leads to it in the container.
type Stores = Vec<(PathBuf, Vec<u8>)>;

impl Plan {
    /// Mounts a copy with the authorities of `spec` on each of Java's stores.
    pub async fn extend_java_stores(&mut self, spec: &CellSpec<'_>) -> Result<()> {
        if spec.authorities.is_empty() {
            return Ok(());
        }
        let mut stores = self.stores_of_image(spec.places).await?;
        stores.retain(|(path, _)| self.view.binds.around(path).is_none());
        let mounted_at = |host: &Path| {
            let found = spec.policy.explain(host, spec.places).ok()?;
            found.guest.filter(|_| found.access == "read-only")
        };
        let mounted = java_stores(&spec.places.home, |host| mounted_at(host).is_some());
        stores.extend(mounted.into_iter().filter_map(|(at, it)| Some((mounted_at(&at)?, it))));
        for (path, store) in stores {
            let Some(store) = with_authorities(&store, spec.authorities) else { continue };
            // Two paths may lead to one store, where the hands must then find one file.
            let name = format!("java-{}", hex(&Sha256::digest(&store)));
            let mut copy = self.scratch.path.join(&name);
            if !copy.exists() {
                copy = self.scratch.file(name, &store, 0o644)?;
            }
            self.view.binds.add(&copy, path, Reach::ReadOnly);
        }
        Ok(())
    }

    /// Read once for each image, and kept.
    async fn stores_of_image(&self, places: &Places) -> Result<Stores> {
        let Self { engine, image, scratch, .. } = self;
        let kept = image.kept_at(places).with_extension("java");
        if let Some(known) = fs::read(&kept).ok().and_then(|it| serde_json::from_slice(&it).ok()) {
            return Ok(known);
        }
        let variable = |wanted| image.env().filter(move |(name, _)| *name == wanted).map(|it| it.1);
        // Each look costs a call of the engine, so the system's own folders are left out.
        let on_path = variable("PATH").flat_map(|path| path.split(':'));
        let on_path = on_path.filter_map(|folder| folder.strip_suffix("/bin"));
        let on_path = on_path.filter(|top| !matches!(*top, "" | "/usr" | "/usr/local"));
        let mut names = java_store_names(variable("JAVA_HOME").chain(on_path).map(PathBuf::from));
        names.sort();
        names.dedup();

        let copy = fs::canonicalize(&scratch.path)?.join("its-store");
        let mut stores = Stores::new();
        image.open(engine, scratch).await?;
        let copying = async {
            for path in names {
                let from = format!("{}:{}", scratch.name, path.display());
                let mut command = vec!["cp".as_ref(), from.as_ref(), copy.as_os_str()];
                // Podman has no such flag, and always follows.
                if engine.backend == Backend::Docker {
                    command.insert(1, "--follow-link".as_ref());
                }
                if engine.try_ask(&command).await?.is_ok() {
                    let store = hotcell_fs::read(&copy, LARGEST_JAVA_STORE).ok();
                    stores.extend(store.map(|store| (path, store)));
                    hotcell_fs::remove_tree(&copy)?;
                }
            }
            anyhow::Ok(())
        };
        let copied = copying.await;
        ensure!(engine.remove(&scratch.name).await, "{} did not remove a container", engine.name());
        copied?;
        write_private_file(&kept, &serde_json::to_vec(&stores)?)?;
        Ok(stores)
    }
}
