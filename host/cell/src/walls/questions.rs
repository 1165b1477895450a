//! Passes the gates' questions to the guard or to the journal, and the rulings back.

use std::collections::HashMap;
use std::time::SystemTime;

use hotcell_checkpoint::Errands;
use hotcell_guard::Answer;
use hotcell_link::Arbiter;
use hotcell_protocol::message::{Question, Ruling};
use hotcell_protocol::{CallId, Frame};

use super::{Role, Walls};

/// Of one lease. A loop can be refused without end.
const MOST_REFUSALS: usize = 3;
const MOST_DEVICES: usize = 16;

/// The notes on what was refused, for each lease whose command has not exited, and the paths of
/// the devices that work has missed.
#[derive(Default)]
pub struct Refusals(HashMap<CallId, Vec<String>>, Vec<String>);

impl Walls {
    /// Keeps the refusals of this lease for its own result.
    pub fn expect_refusals(&self, call: CallId) {
        self.state().refusals.0.insert(call, Vec::new());
    }

    /// From now on the journal hears of the gates' errands, and of each harvest.
    pub fn serve_errands(&self, errands: Option<Errands>) {
        let mut state = self.state();
        if state.instance.is_none() {
            state.errands = errands;
        }
    }

    pub fn errands(&self) -> Option<Errands> {
        self.state().errands.clone()
    }

    pub fn take_missed_devices(&self) -> Vec<String> {
        std::mem::take(&mut self.state().refusals.1)
    }

    /// Later ones go to whichever result is next.
    pub fn take_refusals(&self, call: CallId) -> Vec<String> {
        self.state().refusals.0.remove(&call).unwrap_or_default()
    }
}

impl Arbiter for Walls {
    fn ask(&self, id: u64, call: Option<CallId>, question: &Question) {
        let judged_until = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let mut state = self.state();
        if !self.folders_in_place(&mut state, &[Role::Workspace, Role::Mount]) {
            return;
        }
        if let Question::Share(path) = question
            && path.as_path().starts_with("/dev")
            && !path.as_path().starts_with("/dev/shm")
        {
            let missed = &mut state.refusals.1;
            missed.extend((missed.len() < MOST_DEVICES).then(|| path.to_string()));
        }
        let (mut ruling, mut refusal) =
            (Ruling::Refuse(rustix::io::Errno::IO.raw_os_error()), None);
        let changes = state.guard.rule(question).map(|answer: Answer| {
            (ruling, refusal) = (answer.ruling, answer.refusal);
            answer.changes
        });
        self.pass_on(&mut state, changes);
        match (refusal, call.and_then(|call| state.refusals.0.get_mut(&call))) {
            (Some(note), Some(notes)) if notes.len() < MOST_REFUSALS && !notes.contains(&note) => {
                notes.push(note)
            }
            (note, None) => self.notes.add(note),
            _ => {}
        }
        let (Question::Journal(errand), Some(errands)) = (question, &state.errands) else {
            return self.link.sender().send(&Frame::Ruling { id, ruling, judged_until });
        };
        // The guard has just looked, so the journal knows what is private and finds drafts landed.
        let (errand, errands) = (errand.clone(), errands.clone());
        let (link, notes) = (self.link.clone(), self.notes.clone());
        tokio::spawn(async move {
            let (ruling, note) = errands.run(errand).await;
            notes.add(note);
            link.sender().send(&Frame::Ruling { id, ruling, judged_until });
        });
    }
}
