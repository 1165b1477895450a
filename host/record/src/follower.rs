//! Reads a run's events while its brain still writes them, for `logs --follow`.

use anyhow::{Context, Result};

use super::spool::Reader;
use super::{Archive, Link};

/// Reads a run's events as they come.
pub struct Follower {
    id: String,
    spool: Option<Reader>,
    /// What is known and not yet handed out.
    ready: Vec<Link>,
    last: Option<Link>,
}

impl Archive {
    /// Follows a run from its first event. The follower holds neither the database nor a lock.
    pub fn follow(mut self, id: &str) -> Result<Follower> {
        let spool = Reader::open(&self.layout.spool(id), id)?;
        let ready = if spool.is_some() { Vec::new() } else { self.chain(id)?.links };
        Ok(Follower { id: id.to_owned(), spool, ready, last: None })
    }
}

impl Follower {
    /// Returns the links that are new, which may be none, or `None` once the run is over.
    pub fn poll(&mut self) -> Result<Option<Vec<Link>>> {
        let Some(spool) = &mut self.spool else {
            return Ok(Some(std::mem::take(&mut self.ready)).filter(|links| !links.is_empty()));
        };
        let mut links = spool.read().with_context(|| format!("cannot read run {}", self.id))?;
        self.last = links.last().cloned().or(self.last.take());
        if !spool.is_live {
            self.spool = None;
            links.extend(self.last.as_ref().and_then(Link::killed_after));
        }
        Ok(Some(links))
    }
}
