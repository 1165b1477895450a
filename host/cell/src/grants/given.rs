//! The grants in force, and the policy that they make.

use std::sync::Arc;

use anyhow::{Result, ensure};
use hotcell_places::Places;
use hotcell_policy::{Access, Policy};
use hotcell_text::hex;
use sha2::{Digest, Sha256};

use super::{Claim, GrantStatus};

/// For one cell, saved ones aside.
const MOST_GRANTS: usize = 64;

/// One access that a person has given.
#[derive(Clone)]
pub struct Grant {
    /// The id by which a person revokes it.
    pub id: String,
    /// The id of the request that it answered, if there was one.
    pub request: Option<String>,
    /// What was granted.
    pub claim: Claim,
    /// Whether it is in the user's file, and so holds for every cell of the repository.
    pub saved: bool,
}

/// A policy in its two parts. A change is made on a copy, which counts once the cell has it.
#[derive(Clone)]
pub struct Terms {
    /// The workspace that the terms are for.
    pub places: Arc<Places>,
    /// What the files say, saved grants included.
    pub base: Arc<Policy>,
    /// The grants in force, saved ones included.
    pub grants: Vec<Grant>,
}

impl Grant {
    /// How the grant is reported, without the address of a published port.
    pub fn status(&self) -> GrantStatus {
        let Self { id, request, claim, saved } = self.clone();
        GrantStatus { id, request, subject: (&claim.access).into(), saved, url: None }
    }

    /// A grant from the user's file. Its id is the same in every cell of the repository.
    pub fn saved(places: &Places, access: Access) -> Self {
        Self {
            id: derived_id(places, "", &access),
            request: None,
            claim: Claim::bare(access),
            saved: true,
        }
    }
}

impl Terms {
    /// `base`, as it was just read, with those of the `earlier` grants that it can still take.
    /// `notes` get the others.
    pub fn new(
        places: Places,
        base: Policy,
        earlier: Option<&Self>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let earlier = earlier.map_or(&[][..], |terms| &terms.grants);
        let mut grants = Vec::new();
        for access in hotcell_policy::saved_grants(&places)? {
            let grant = Grant::saved(&places, access);
            let request =
                earlier.iter().find(|it| it.id == grant.id).and_then(|it| it.request.clone());
            grants.push(Grant { request, ..grant });
        }
        grants.extend(earlier.iter().filter(|grant| !grant.saved).cloned());
        let mut terms = Self { places: Arc::new(places), base: Arc::new(base), grants };
        terms.drop_unfit(false, notes);
        Ok(terms)
    }

    /// Drops the grants that the policy can no longer take, with a note for each. With `mounting`,
    /// it also drops those whose path no longer has what the person granted.
    pub fn drop_unfit(&mut self, mounting: bool, notes: &mut Vec<String>) {
        if mounting && let Ok(Some(base)) = self.base.without_lost_grants(&self.places) {
            self.base = Arc::new(base);
        }
        let (places, base) = (&self.places, &self.base);
        self.grants.retain(|grant| {
            let fit = || {
                ensure!(
                    !mounting || grant.stands(places),
                    "it is gone, or another file or folder has its name now"
                );
                base.with_given(places, std::slice::from_ref(&grant.claim.access)).map(drop)
            };
            let Some(cause) = (!grant.saved).then(fit).and_then(Result::err) else { return true };
            let (subject, cause) = (grant.status().subject, format!("{cause:#}"));
            let cause = cause.lines().next().unwrap_or_default();
            notes.push(format!("The grant of {subject} has lapsed: {cause}."));
            false
        });
    }

    /// The policy that the files and the grants make together.
    pub fn policy(&self) -> Result<Arc<Policy>> {
        let unsaved = self.grants.iter().filter(|grant| !grant.saved);
        let accesses: Vec<_> = unsaved.map(|grant| grant.claim.access.clone()).collect();
        if accesses.is_empty() {
            return Ok(Arc::clone(&self.base));
        }
        self.base.with_given(&self.places, &accesses).map(Arc::new)
    }

    /// Adds a grant that is not saved. A grant of the same path in a lesser mode gives way to it.
    pub fn add(&mut self, claim: Claim, request: Option<&str>) -> Result<Grant> {
        self.grants.retain(|grant| grant.saved || !same_thing(&grant.claim.access, &claim.access));
        ensure!(
            self.grants.iter().filter(|grant| !grant.saved).count() < MOST_GRANTS,
            "the cell has {MOST_GRANTS} grants, which is the most\nRevoke some, or grant a wider one."
        );
        let salt = hotcell_text::random::hex::<8>()?;
        // One request can lead to several grants.
        let free = request.filter(|id| self.grants.iter().all(|grant| grant.id != *id));
        let id = free.map_or_else(|| derived_id(&self.places, &salt, &claim.access), str::to_owned);
        let grant = Grant { id, request: request.map(str::to_owned), claim, saved: false };
        self.grants.push(grant.clone());
        Ok(grant)
    }

    /// Whether `access` is a part of the workspace that needs no grant. Saving it as read-only
    /// would take something away.
    pub fn is_ordinary(&self, access: &Access) -> bool {
        matches!(access, Access::Path { path, .. } if path.starts_with(&self.places.workspace))
            && self.base.gives(&self.places, access)
    }

    /// Writes `access` to the user's file, and counts it among what the files say.
    pub fn save(&mut self, access: &Access, request: Option<&str>) -> Result<Grant> {
        let places = &self.places;
        let base = self.base.with_given(places, std::slice::from_ref(access))?;
        hotcell_policy::save_grant(places, access)?;
        self.base = Arc::new(base);
        self.grants.retain(|grant| match grant.saved {
            true => !same_thing(&grant.claim.access, access),
            false => grant.claim.access != *access,
        });
        let request = request.map(str::to_owned);
        let grant = Grant { request, ..Grant::saved(places, access.clone()) };
        self.grants.push(grant.clone());
        Ok(grant)
    }

    /// Whether every granted path still has what the person granted.
    pub fn stand(&self) -> bool {
        self.grants.iter().all(|grant| grant.stands(&self.places))
    }
}

impl Grant {
    /// A file of the workspace is granted by name, since editors save by replacing it.
    fn stands(&self, places: &Places) -> bool {
        matches!(&self.claim.access, Access::Path { path, .. } if path.starts_with(&places.workspace))
            || self.claim.stands()
    }
}

fn same_thing(one: &Access, other: &Access) -> bool {
    match (one, other) {
        (Access::Path { path, .. }, Access::Path { path: other, .. }) => path == other,
        _ => one == other,
    }
}

fn derived_id(places: &Places, salt: &str, access: &Access) -> String {
    let (main, mut access) = (hotcell_policy::repository(places), access.clone());
    if let Access::Path { path, .. } = &mut access
        && let Ok(beneath) = path.strip_prefix(&places.workspace)
    {
        *path = main.workspace.join(beneath);
    }
    let subject = super::Subject::from(&access);
    let hash = Sha256::digest(format!("{} {salt} {subject}", main.workspace_key()));
    format!("g{}", hex(&hash[..5]))
}
