//! Each backend's way to hands that have their first orders.

mod ferried;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hotcell_backend::container::{Fixtures, Launch, Prepared};
use hotcell_backend::native::Keeper;
use hotcell_backend::native::view::View;
use hotcell_backend::remote::{Connection, Sketch, Slot};
use hotcell_backend::{Fittings, Housing, Streams};
use hotcell_guard::Guard;
use hotcell_link::{Call, FromHands, SILENCE, Transport, Wire};
use hotcell_places::{Places, make_private_folder, resolved};
use hotcell_policy::{Backend, Policy};
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{
    Machine, Plan, Reply, Request, Shields, Survey, SyncOp, SyncReply,
};
use tokio::time::timeout;

use super::CallError;
use super::sync::Copies;

const SILENCE_MS: u64 = SILENCE.as_millis() as u64;
/// The other machine may have to wait for an earlier cell to notice that its link is gone.
const SURVEYING: Duration = Duration::from_secs(90);

pub struct Launched {
    pub wire: Wire,
    /// Answered with `Booted`.
    pub booting: Call,
    /// Nobody gets the cell before this is answered too.
    pub shielding: Option<Call>,
    pub guard: Guard,
    pub housing: Housing,
    pub fittings: Fittings,
    pub env: BTreeMap<OsString, OsString>,
    pub notes: Vec<String>,
    /// What a remote cell has copies of.
    pub copies: Option<Copies>,
}

fn wire_over(streams: Streams) -> Wire {
    Wire::over(Transport {
        from_hands: FromHands::Descriptor(streams.from_hands),
        to_hands: Box::new(streams.to_hands),
    })
}

async fn survey(wire: &mut Wire, survey: Survey) -> Result<Machine, CallError> {
    let call = wire.link().open(&Request::Sync(SyncOp::Survey(survey)), None)?;
    let answer = tokio::select! {
        biased;
        answer = timeout(SURVEYING, call.answer()) => answer,
        heard = wire.listen() => {
            return Err(CallError::Lost(heard.map_or_else(|cause| cause.to_string(), |()| "the hands died".into())));
        }
    };
    match answer.map_err(|_| CallError::Lost("the hands did not answer".into()))?? {
        Reply::Sync(SyncReply::Machine(machine)) => Ok(machine),
        _ => Err(wire.link().lied()),
    }
}

pub async fn launch(places: &Places, policy: &Policy) -> Result<Launched> {
    match policy.backend {
        Backend::Native => native(places, policy).await,
        Backend::Docker | Backend::Podman => container(places, policy).await,
        Backend::Remote => remote(places, policy).await,
    }
}

async fn native(places: &Places, policy: &Policy) -> Result<Launched> {
    // The hands make their namespaces while we plan.
    let (keeper, streams) = Keeper::start(places, &View::trash(places, policy))?;
    let (git_folders, git_notes) = hotcell_git::git_folders(places);
    let mut view = View::plan(places, policy, &git_folders)?;
    let state = places.workflow_state();
    make_private_folder(&state)?;
    let plan = Plan {
        mounts: std::mem::take(&mut view.mounts),
        shields: Shields::default(),
        limits: policy.limits,
        landlock_optional: policy.landlock_optional,
        silence_ms: SILENCE_MS,
        state: Some(WirePath::new(resolved(&state))),
    };
    // If this fails, the hands have died, and the stream is about to say so.
    let _ = view.locks().into_iter().try_for_each(|fd| keeper.park(fd));
    let wire = wire_over(streams);
    let booting = wire.link().open(&Request::Boot(plan), None)?;
    let _ = timeout(SILENCE, wire.link().sender().flush()).await;

    // They build the mounts while the guard searches.
    let (guard, changes) = Guard::start(places, policy, &view.exposed)?;
    let shielding = Some(wire.link().open(&Request::Shield(changes.shields), None)?);
    let _ = timeout(SILENCE, wire.link().sender().flush()).await;
    let _ = guard.watcher().map(|fd| keeper.park(fd));
    let notes = [git_notes, std::mem::take(&mut view.notes), changes.notes].concat();
    let env = std::mem::take(&mut view.env);
    let (housing, fittings) = (Housing::Native(keeper), Fittings::Native(view));
    Ok(Launched { wire, booting, shielding, guard, housing, fittings, env, notes, copies: None })
}

async fn container(places: &Places, policy: &Policy) -> Result<Launched> {
    let (git_folders, git_notes) = hotcell_git::git_folders(places);
    let mut prepared = Prepared::new(places, policy, &git_folders).await?;
    let (guard, changes) = Guard::start(places, policy, prepared.exposed())?;
    let env = prepared.take_env();
    let fixtures = prepared.cover(&changes.shields)?;
    let notes = [git_notes, changes.notes].concat();
    let Some(launch) = prepared.launch(policy, SILENCE_MS).await? else {
        let prepared = prepared.afresh(places, policy, &git_folders).await?;
        let mut launched = ferried::launch(places, policy, prepared, guard).await?;
        launched.notes.extend(notes);
        return Ok(launched);
    };
    adopting(launch, guard, fixtures, env, notes)
}

/// Asks a container's hands to check it and serve.
fn adopting(
    Launch { container, streams, adoption }: Launch,
    guard: Guard,
    fixtures: Fixtures,
    env: BTreeMap<OsString, OsString>,
    notes: Vec<String>,
) -> Result<Launched> {
    let wire = wire_over(streams);
    Ok(Launched {
        booting: wire.link().open(&adoption, None)?,
        shielding: None,
        wire,
        guard,
        housing: Housing::Container(Box::new(container)),
        fittings: Fittings::Container(fixtures),
        env,
        notes,
        copies: None,
    })
}

async fn remote(places: &Places, policy: &Policy) -> Result<Launched> {
    let (git_folders, git_notes) = hotcell_git::git_folders(places);
    let mut sketch = Sketch::new(places, policy, &git_folders)?;
    let slot = Slot::take(places, &policy.remote_command, policy)?;
    let (mut connection, streams) = Connection::open(places, policy).await?;
    let mut wire = wire_over(streams);
    let machine = match survey(&mut wire, sketch.survey(&slot)).await {
        Ok(machine) => machine,
        Err(CallError::Lost(why)) => return Err(connection.failure(&why).await),
        Err(CallError::Fault(fault)) => {
            let remedy =
                Connection::remedies()(Some(fault.kind)).map(|remedy| format!("\n{remedy}"));
            return Err(anyhow!("cannot start the cell: {fault}{}", remedy.unwrap_or_default()));
        }
    };
    let view = sketch.complete(machine)?;
    let (guard, changes) = Guard::start(places, policy, &sketch.exposed)?;
    let mut shields = changes.shields;
    shields.raise.extend(view.masks);
    let plan = Plan {
        mounts: view.mounts,
        shields,
        limits: policy.limits,
        landlock_optional: policy.landlock_optional,
        silence_ms: SILENCE_MS,
        state: Some(view.state),
    };
    let copies = Copies { slot: slot.into(), folders: view.mirrored, link: wire.link().clone() };
    Ok(Launched {
        booting: wire.link().open(&Request::Boot(plan), None)?,
        shielding: None,
        wire,
        guard,
        housing: Housing::Remote(Box::new(connection)),
        fittings: Fittings::Remote,
        env: view.env,
        notes: [git_notes, changes.notes].concat(),
        copies: Some(copies),
    })
}
