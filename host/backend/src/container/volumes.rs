//! The volumes that hold copies on an engine elsewhere.

use anyhow::Result;
use hotcell_places::Places;
use hotcell_policy::Backend;

use super::engine::Engine;
use crate::copies::Route;

const NAMES: &str = "--format={{.Names}}";

pub fn volume_of(copy: &str) -> String {
    format!("hotcell-{copy}")
}

/// Succeeds once the engine has no volume for `copy`. The engine refuses while a container uses it.
pub async fn remove_volume(
    backend: Backend,
    route: &Route,
    copy: &str,
    places: &Places,
) -> Result<()> {
    let (engine, volume) = (Engine::by(backend, route.clone(), places)?, volume_of(copy));
    let listed =
        engine.ask(&["volume", "ls", "--quiet", &format!("--filter=name={volume}")]).await?;
    if !listed.lines().any(|name| name == volume) {
        return Ok(());
    }
    // A brain that was killed may have left a container that never started.
    let filter = format!("--filter=volume={volume}");
    let users = engine.ask(&["ps", "--all", "--filter=label=hotcell.cell", &filter, NAMES]).await?;
    for container in users.lines() {
        engine.remove(container).await;
    }
    engine.ask(&["volume", "rm", &volume]).await.map(drop)
}
