//! A cell made of Linux namespaces on this machine.
//!
//! The brain and the hands work side by side: the hands make their namespaces while the view is
//! planned, and attach its mounts while the guard searches.

mod hands_file;
mod monitor;
mod mount_helper;
mod remedy;
pub(crate) mod view;

use std::mem::take;

use anyhow::Result;
use hotcell_link::{Call, SILENCE, Wire};
use hotcell_places::{make_private_folder, resolved};
use hotcell_policy::Exposed;
use hotcell_protocol::WirePath;
use hotcell_protocol::message::{HANDS_PROGRAM, Request, Shields};
use tokio::time::timeout;

use self::monitor::Monitor;
pub use self::remedy::host_remedy;
use self::view::View;
pub use self::view::toolchain_variables;
use crate::{
    Backend, BoxFuture, CellSpec, Features, Instance, Prepared, Programs, Start, Started,
    Workspace, boot,
};

pub struct Native;

/// A cell whose hands are attaching its mounts.
struct Booting {
    booting: Call,
    wire: Wire,
    view: View,
    monitor: Monitor,
}

impl Backend for Native {
    fn features(&self) -> Features {
        Features { live_masks: true, live_mounts: true, programs: Programs::Host }
    }

    fn prepare<'a>(&self, spec: &'a CellSpec<'a>) -> BoxFuture<'a, Result<Box<dyn Prepared>>> {
        Box::pin(prepare(spec))
    }
}

async fn prepare(spec: &CellSpec<'_>) -> Result<Box<dyn Prepared>> {
    let (places, policy) = (spec.places, spec.policy);
    let (monitor, pipes) = Monitor::start(places, &View::trash(places, policy))?;
    let mut view = View::plan(places, policy, spec.outside(), spec.authorities)?;
    let state = places.workflow_state();
    make_private_folder(&state)?;
    let request = boot::request(
        spec,
        take(&mut view.mounts),
        WirePath::new(resolved(&state)),
        Some(spec.drafts),
    );
    view.locks().into_iter().for_each(|lock| monitor.keep_open(lock));
    let mut wire = Wire::over(pipes.into());
    let booting = send_now(&mut wire, &request).await?;
    Ok(Box::new(Booting { booting, wire, view, monitor }))
}

impl Prepared for Booting {
    fn exposed(&self) -> &[Exposed] {
        &self.view.exposed
    }

    fn has_gates(&self) -> bool {
        true
    }

    fn start<'a>(
        self: Box<Self>,
        _: &'a CellSpec<'a>,
        masks: Shields,
    ) -> BoxFuture<'a, Result<Start>> {
        let Self { booting, mut wire, mut view, monitor } = *self;
        Box::pin(async move {
            let masking = Some(send_now(&mut wire, &Request::Shield(masks)).await?);
            Ok(Start::Started(Box::new(Started {
                wire,
                booting,
                masking,
                mount_helper: Some(monitor.mount_helper.clone()),
                instance: Box::new(monitor),
                workspace: Workspace::Shared,
                hands: HANDS_PROGRAM.into(),
                env: take(&mut view.env),
                notes: take(&mut view.notes),
                mounts: Box::new(view),
            })))
        })
    }
}

/// Opens a call and waits until it is written, since the brain's one thread is about to be busy.
async fn send_now(wire: &mut Wire, request: &Request) -> Result<Call> {
    let link = wire.link().clone();
    let call = link.open(request, None)?;
    let _ = timeout(SILENCE, link.sender().flush()).await;
    Ok(call)
}
