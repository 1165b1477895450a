//! What a person changes in a running cell: grants, revocations and reloads.
//!
//! Each holds the slot from start to end, so changes take turns and calls wait for them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hotcell_cell::Cell;
use hotcell_cell::grants::{
    Asker, Claim, Difference, EndedJob, Grant, GrantStatus, State, Terms, Want,
};
use hotcell_cell::jobs::JobId;
use hotcell_policy::Access;
use hotcell_text::escaped;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Slot, Supervisor};

/// The hands give up on a process that outlasts KILL a little sooner.
const ENDING: Duration = Duration::from_secs(25);
/// How many ended jobs a note names.
const NAMED_JOBS: usize = 10;

/// What came of a change. This is also what its command prints with `--json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Change {
    /// The number of the policy in force afterwards. Each change raises it.
    pub revision: u64,
    /// The grants that were given, or taken back.
    pub grants: Vec<GrantStatus>,
    /// The policy keys that the cell followed as it ran.
    pub live: Vec<String>,
    /// The policy keys that the cell was relaunched for.
    pub relaunched_for: Vec<String>,
    /// The jobs that the relaunch ended.
    pub ended_jobs: Vec<EndedJob>,
    /// How many connections to the network were cut.
    pub connections_cut: usize,
    /// Whether no process is left that could hold what was taken back.
    pub gone: bool,
    /// The processes that may be left.
    pub residual: Vec<Residual>,
    /// Why the cell did not start again, if it did not.
    pub error: Option<String>,
    /// Sentences for the person who asked for the change.
    pub notes: Vec<String>,
}

/// A process that outlasted KILL.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Residual {
    /// The job that started the process.
    pub job: JobId,
    /// The process's id, as the cell saw it.
    pub pid: i32,
    /// The name that the process gave itself.
    pub name: String,
}

impl Supervisor {
    /// `by` names the way that the answer came, for the record.
    pub async fn approve(&self, id: &str, save: bool, by: &str) -> Result<Change> {
        let mut slot = self.slot.lock().await;
        let grants = &self.continuity.grants;
        let claim = grants.pending(id)?;
        let cell = self.running(&mut slot).await?;
        let stale = |why: String| {
            grants.close(id, State::Stale);
            cell.recorder().event("request", json!({ "id": id, "state": "stale", "why": why }));
            anyhow::anyhow!("the request {id} is stale: {why}")
        };
        let swapped =
            || stale("its path was swapped since it was made\nThe agent can ask again.".into());
        if !claim.is_fresh() {
            return Err(swapped());
        }
        Claim::check(&cell, (&claim.access).into(), Asker::Person)
            .and_then(|_| self.check_against_files(&claim))
            .map_err(|cause| stale(format!("{cause:#}")))?;
        // These come first, since whoever waits for the request goes on once its own is given.
        let (mut more, mut notes) = (Vec::new(), Vec::new());
        for place in grants.covered_too(&cell, id, &mut notes).await {
            let other = Claim::bare(Access::Network(place.clone()));
            let giving = async {
                self.check_against_files(&other)?;
                self.give(&mut slot, &cell, &other, Some(id), save, by).await
            };
            match giving.await {
                Ok(change) => more.extend(change.grants),
                Err(cause) => notes.push(format!("{place} was not granted: {cause:#}")),
            }
        }
        let given = self.give(&mut slot, &cell, &claim, Some(id), save, by).await;
        let mut change = given.map_err(|cause| if claim.is_fresh() { cause } else { swapped() })?;
        change.grants.extend(more);
        change.notes.extend(notes);
        Ok(change)
    }

    pub async fn deny(&self, id: &str, by: &str) -> Result<()> {
        let mut slot = self.slot.lock().await;
        let grants = &self.continuity.grants;
        grants.pending(id)?;
        grants.close(id, State::Denied);
        self.continuity
            .recorder
            .event("denial", json!({ "request": grants.request(id)?, "by": by }));
        slot.notes.push(format!("A person denied the request {id}."));
        Ok(())
    }

    pub async fn grant(&self, want: Want, save: bool) -> Result<Change> {
        let mut slot = self.slot.lock().await;
        let cell = self.running(&mut slot).await?;
        let claim = Claim::check(&cell, want, Asker::Person)?;
        self.check_against_files(&claim)?;
        self.give(&mut slot, &cell, &claim, None, save, "command").await
    }

    /// The ceiling may have come down since the cell read it.
    fn check_against_files(&self, claim: &Claim) -> Result<()> {
        let Ok((places, policy)) = (self.load)() else { return Ok(()) };
        policy.with_access(&places, std::slice::from_ref(&claim.access)).map(drop)
    }

    async fn give(
        &self,
        slot: &mut Slot,
        cell: &Cell,
        claim: &Claim,
        request: Option<&str>,
        save: bool,
        by: &str,
    ) -> Result<Change> {
        let grants = &self.continuity.grants;
        self.check_confirmed()?;
        let before = self.terms()?;
        let mut change = Change { gone: true, ..Change::default() };
        let mut grant = None;
        if cell.has(&claim.access) {
            change.notes.push("The cell has that access already.".into());
            grant = before.grants.iter().find(|it| it.claim.access == claim.access).cloned();
        } else {
            let mut terms = before.clone();
            grant.replace(terms.add(claim.clone(), request)?);
            self.follow(slot, cell, terms, Some(claim), &mut change).await?;
            let has_it = slot.cell.as_ref().is_some_and(|cell| cell.has(&claim.access));
            if change.error.is_some() || !has_it {
                self.go_back(slot, before).await;
                let why = change.error.unwrap_or_else(|| "the new cell does not have it".into());
                bail!("the cell was relaunched without the grant: {why}");
            }
        }
        let mut saving = Ok(());
        if save && !self.terms()?.is_ordinary(&claim.access) {
            let mut terms = self.terms()?;
            saving = terms.save(&claim.access, request).map(|it| grant = Some(it));
            grants.set_terms(terms);
        }
        change.grants.extend(grant.map(|grant| grants.status_of(&grant)));
        let told = change.grants.iter().map(|grant| format!("A person granted {}.", grant.subject));
        slot.notes.extend(told);
        self.conclude(slot, "grant", by, &mut change);
        saving.context("it is granted for this cell's life, but it could not be saved")?;
        Ok(change)
    }

    /// Takes back the grants that answer to `word`, or all.
    pub async fn revoke(&self, word: Option<&str>) -> Result<Change> {
        let mut slot = self.slot.lock().await;
        let grants = &self.continuity.grants;
        let mut terms = self.terms()?;
        let is_meant = |grant: &Grant| word.is_none_or(|word| grant.status().answers_to(word));
        let revoked: Vec<_> = terms.grants.extract_if(.., |grant| is_meant(grant)).collect();
        if let Some(word) = word.filter(|_| revoked.is_empty()) {
            bail!("the cell has no grant {}\n`hotcell status` lists its grants.", escaped(word));
        }
        let mut change = Change { gone: true, ..Change::default() };
        change.grants = revoked.iter().map(Grant::status).collect();
        let places = &terms.places.clone();
        let mut followed = Ok(());
        if revoked.iter().any(|grant| grant.saved) {
            for grant in revoked.iter().filter(|grant| grant.saved) {
                hotcell_policy::forget_grant(places, &grant.claim.access)?;
            }
            followed = self.reread(Some(&terms), &mut change.notes).map(|fresh| terms = fresh);
        }
        // Whatever fails from here on, no later cell gets them.
        grants.set_terms(terms.clone());
        if followed.is_ok()
            && let Some(cell) = slot.cell.clone().filter(|cell| cell.lost().is_none())
        {
            followed = self.follow(&mut slot, &cell, terms, None, &mut change).await;
        } else if !revoked.is_empty() {
            grants.raise_revision();
            self.end_work(&mut slot, &mut change).await;
        }
        if let Err(cause) = followed {
            self.end_work(&mut slot, &mut change).await;
            let cause = format!("{cause:#}");
            self.phase.send_replace(super::Phase::Failed(cause.clone()));
            change.error = Some(cause);
        }
        for grant in &revoked {
            let subject = grant.status().subject;
            slot.notes.push(format!("A person revoked {subject}."));
            if slot.cell.as_ref().is_some_and(|cell| cell.has(&grant.claim.access)) {
                change.notes.push(format!("The policy or another grant still gives {subject}."));
            }
        }
        self.conclude(&mut slot, "revocation", "command", &mut change);
        Ok(change)
    }

    /// Reads the policy files again. If they do not load, nothing changes.
    pub async fn reload(&self) -> Result<Change> {
        let mut slot = self.slot.lock().await;
        let mut change = Change { gone: true, ..Change::default() };
        let earlier = self.continuity.grants.terms();
        let terms = self.reread(earlier.as_ref(), &mut change.notes);
        let terms = terms.context("the cell keeps the policy that it has")?;
        match slot.cell.clone().filter(|cell| cell.lost().is_none()) {
            Some(cell) => {
                terms
                    .base
                    .env
                    .for_cell(&terms.places)
                    .context("the cell keeps the policy that it has")?;
                let before = self.terms()?;
                if terms.base.digest() != before.base.digest() {
                    self.check_confirmed()?;
                }
                self.follow(&mut slot, &cell, terms, None, &mut change).await?;
                if let Some(why) = change.error.clone()
                    && self.go_back(&mut slot, before).await
                {
                    slot.notes.push("That policy did not start, so the one before holds.".into());
                    self.conclude(&mut slot, "reload", "command", &mut change);
                    bail!(
                        "the new policy does not start: {why}\n\
                         The cell was relaunched under the one before, with all that this \
                         allows. {}.",
                        ended(&change)
                    );
                }
            }
            None => drop(self.running(&mut slot).await?),
        }
        if !change.live.is_empty() || !change.relaunched_for.is_empty() {
            slot.notes.push("A person changed the policy.".into());
        }
        slot.notes.extend(change.notes.clone());
        self.conclude(&mut slot, "reload", "command", &mut change);
        Ok(change)
    }

    /// After a relaunch that failed. True if a cell runs again.
    async fn go_back(&self, slot: &mut Slot, before: Terms) -> bool {
        self.continuity.grants.set_terms(before.clone());
        slot.stop().await;
        self.launch(slot, Some(before)).await.is_ok()
    }

    /// Puts the cell under `terms`, as it runs if that can be done. After an error it is as it was.
    async fn follow(
        &self,
        slot: &mut Slot,
        cell: &Cell,
        terms: Terms,
        granted: Option<&Claim>,
        change: &mut Change,
    ) -> Result<()> {
        let grants = &self.continuity.grants;
        let next = terms.policy()?;
        let mut difference = Difference::between(cell, &next, granted.map(|claim| &claim.access));
        if difference.relaunch.is_empty() {
            match cell.adopt(&next, &difference, granted).await {
                Ok(cut) => {
                    if granted.is_some() || !difference.is_empty() {
                        grants.raise_revision();
                    }
                    grants.set_terms(terms);
                    (change.live, change.connections_cut) = (difference.live, cut);
                    return Ok(());
                }
                Err(cause) if granted.is_some() => return Err(cause),
                Err(cause) => {
                    change.notes.push(format!("The running cell could not follow: {cause:#}"))
                }
            }
            difference.relaunch = std::mem::take(&mut difference.live);
        }
        (change.live, change.relaunched_for) = (difference.live, difference.relaunch);
        grants.raise_revision();
        grants.set_terms(terms.clone());
        self.end_work(slot, change).await;
        if granted.is_some() {
            // What is left of the old cell has less than the new one.
            change.gone = true;
        }
        slot.notes.push(relaunch_note(change));
        change.error = self.launch(slot, Some(terms)).await.err().map(|cause| format!("{cause:#}"));
        Ok(())
    }

    /// Any process of the cell may have a descriptor, a mapping or a working folder from any
    /// other, and one can wait unread in a socket. Only the cell's end is proof that none is left.
    async fn end_work(&self, slot: &mut Slot, change: &mut Change) {
        let listed = self.jobs.list().into_iter().filter(|job| job.ending.is_none());
        let live: Vec<_> = listed.filter_map(|job| self.jobs.get(job.id).ok()).collect();
        live.iter().for_each(|job| job.kill());
        let _ = tokio::time::timeout(ENDING, self.jobs.ended()).await;
        slot.stop().await;
        change.gone = !slot.unconfirmed;
        for job in live.iter().map(|job| job.summary()) {
            let survivors = job.ending.into_iter().flatten().flat_map(|ending| ending.residual);
            let residual = survivors.map(|it| Residual { job: job.id, pid: it.pid, name: it.name });
            change.residual.extend(residual.filter(|_| slot.unconfirmed).take(100));
            change.ended_jobs.push(EndedJob { job: job.id, command: job.line });
        }
    }

    fn conclude(&self, slot: &mut Slot, event: &'static str, by: &str, change: &mut Change) {
        let grants = &self.continuity.grants;
        if !change.gone {
            grants.set_unconfirmed();
        }
        change.gone = !grants.is_unconfirmed();
        change.revision = grants.revision();
        slot.cell.iter().for_each(|cell| grants.reconcile(cell, &change.ended_jobs));
        slot.trim_notes();
        let mut fields = json!(change);
        fields["by"] = by.into();
        fields["digest"] = json!(slot.cell.as_ref().map(|cell| cell.policy().digest()));
        self.continuity.recorder.event(event, fields);
    }

    fn check_confirmed(&self) -> Result<()> {
        ensure!(
            !self.continuity.grants.is_unconfirmed(),
            "it is not confirmed that all processes ended when access was last taken back, so \
             this cell gets no more\nMake sure that they are gone, then `hotcell down` it and \
             start another."
        );
        Ok(())
    }

    fn terms(&self) -> Result<Terms> {
        self.continuity.grants.terms().context("the cell has not started")
    }
}

fn ended(change: &Change) -> String {
    let named: Vec<_> =
        change.ended_jobs.iter().take(NAMED_JOBS).map(ToString::to_string).collect();
    match change.ended_jobs.len().saturating_sub(NAMED_JOBS) {
        _ if named.is_empty() => "No job was running".to_owned(),
        0 => format!("That ended {}", named.join(", ")),
        more => format!("That ended {} and {more} more", named.join(", ")),
    }
}

fn relaunch_note(change: &Change) -> String {
    let ended = ended(change);
    format!(
        "The cell was relaunched for a change of its policy ({}). {ended}. /tmp is empty, while \
         the workspace, the home folder and the workflow state are kept.",
        change.relaunched_for.join(", ")
    )
}
