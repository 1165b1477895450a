//! A cell made of namespaces on another machine, which the policy's `remote.command` leads to.

mod bootstrap;
mod connection;
mod removal;
mod view;

use std::time::Duration;

use anyhow::{Result, anyhow};
use hotcell_link::{CallError, Wire};
use hotcell_policy::Exposed;
use hotcell_protocol::message::{HANDS_PROGRAM, Machine, Request, Shields, Survey};
use tokio::time::timeout;

use self::connection::Connection;
pub use self::removal::remove_copy;
use self::view::{Draft, View};
use crate::copies::{self, Copies, CopySlot};
use crate::{
    Backend, BoxFuture, CellSpec, Features, Instance, Mounts, Prepared, Programs, Renewal, Start,
    Started, Workspace, boot,
};

/// The other machine may have to wait for an earlier cell to notice that its link is gone.
const SURVEYING: Duration = Duration::from_secs(90);

pub struct Remote;

/// A cell whose hands run on the other machine, and have described it.
struct Surveyed {
    wire: Wire,
    connection: Connection,
    slot: CopySlot,
    exposed: Vec<Exposed>,
    view: View,
}

/// The brain keeps nothing of a remote cell's mounts, since the hands make every change.
struct RemoteMounts;

impl Backend for Remote {
    fn features(&self) -> Features {
        Features { live_masks: true, live_mounts: false, programs: Programs::OtherMachine }
    }

    fn prepare<'a>(&self, spec: &'a CellSpec<'a>) -> BoxFuture<'a, Result<Box<dyn Prepared>>> {
        Box::pin(prepare(spec))
    }
}

async fn prepare(spec: &CellSpec<'_>) -> Result<Box<dyn Prepared>> {
    let (places, policy) = (spec.places, spec.policy);
    let mut draft = Draft::new(places, policy, spec.outside())?;
    let slot = CopySlot::take(places, &policy.remote_command, policy)?;
    let (mut connection, transport) = Connection::open(places, policy).await?;
    let mut wire = Wire::over(transport);
    let machine = match survey(&mut wire, draft.survey(&slot, spec.authorities)).await {
        Ok(machine) => machine,
        Err(CallError::Lost(why)) => return Err(connection.failure(&why).await),
        Err(CallError::Fault(fault)) => {
            let remedy = connection.remedies()(Some(fault.kind));
            let remedy = remedy.map(|remedy| format!("\n{remedy}")).unwrap_or_default();
            return Err(anyhow!("cannot start the cell: {fault}{remedy}"));
        }
    };
    let view = draft.complete(machine, spec.authorities)?;
    Ok(Box::new(Surveyed { wire, connection, slot, exposed: draft.exposed, view }))
}

/// Listens to `wire` until the survey is answered, since nobody else does yet.
async fn survey(wire: &mut Wire, survey: Survey) -> Result<Machine, CallError> {
    let link = wire.link().clone();
    tokio::select! {
        biased;
        answer = timeout(SURVEYING, copies::survey(&link, survey)) => {
            answer.map_err(|_| CallError::Lost("the hands did not answer".into()))?
        }
        heard = wire.listen() => Err(CallError::Lost(match heard {
            Ok(()) => "the hands died".into(),
            Err(cause) => cause.to_string(),
        })),
    }
}

impl Prepared for Surveyed {
    fn exposed(&self) -> &[Exposed] {
        &self.exposed
    }

    fn has_gates(&self) -> bool {
        false
    }

    fn start<'a>(
        self: Box<Self>,
        spec: &'a CellSpec<'a>,
        mut masks: Shields,
    ) -> BoxFuture<'a, Result<Start>> {
        let Self { wire, connection, slot, view, .. } = *self;
        Box::pin(async move {
            let View { mounts, masks: machines_masks, state, env, copied } = view;
            masks.raise.extend(machines_masks);
            let link = wire.link().clone();
            let booting = link.open(&boot::request(spec, mounts, state, None), None)?;
            let masking = Some(link.open(&Request::Shield(masks), None)?);
            Ok(Start::Started(Box::new(Started {
                wire,
                booting,
                masking,
                instance: Box::new(connection),
                mounts: Box::new(RemoteMounts),
                mount_helper: None,
                hands: HANDS_PROGRAM.into(),
                workspace: Workspace::Copied(Copies { slot: slot.into(), folders: copied, link }),
                env,
                notes: Vec::new(),
            })))
        })
    }
}

impl Mounts for RemoteMounts {
    fn renew(&mut self, shields: Shields) -> Result<Renewal> {
        Ok(Renewal::by_hands(shields))
    }
}
