//! Checks the runs: their files, their chains and their rows.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::Result;
use hotcell_places::Places;
use hotcell_store::{Finding, Store};

use super::database::{self, Newer, is_corruption};
use super::run::{Chain, Run, State};
use super::{Archive, Layout, spool};

/// What `verify` has checked, and what it found.
#[derive(Default)]
pub struct Checked {
    /// All that is wrong, or was until it was repaired.
    pub findings: Vec<Finding>,
    /// How many runs were checked.
    pub runs: u64,
    /// How many events those runs have.
    pub events: u64,
    /// How many checkpoints can be read, in all the stores that were added.
    pub checkpoints: usize,
}

impl Checked {
    /// Adds what `verify` finds in the store at `folder`. A store that cannot be checked is a
    /// finding, so that the others still are.
    pub fn add_store(
        &mut self,
        folder: &Path,
        store: Result<Store>,
        verify: impl FnOnce(&Store) -> Result<Vec<Finding>>,
    ) {
        match store.and_then(|store| Ok((verify(&store)?, store.checkpoints()?.len()))) {
            Ok((findings, count)) => {
                self.findings.extend(findings);
                self.checkpoints += count;
            }
            Err(error) => {
                self.findings.push(Finding::error(folder.to_string_lossy(), format!("{error:#}")));
            }
        }
    }
}

/// Says what is wrong with a run. Only the first fault of its chain is told, as the rest follows
/// from it.
pub fn problems(chain: &Chain) -> Vec<String> {
    broken_link(chain).into_iter().chain(wrong_row(chain)).collect()
}

fn broken_link(Chain { run, links }: &Chain) -> Option<String> {
    let mut previous = run.id.as_bytes();
    for (seq, link) in (1..).zip(links) {
        match link.event() {
            Some(event) if event.seq > seq && !link.follows(previous) => {
                return Some(format!("event {seq} is missing or out of place"));
            }
            Some(event) if event.seq == seq && link.follows(previous) => {}
            _ => return Some(format!("event {seq} does not match its hash")),
        }
        previous = &link.hash;
    }
    let count = links.len() as u64;
    (count < run.events).then(|| format!("it has {count} of its {} events", run.events))
}

fn wrong_row(Chain { run, links }: &Chain) -> Option<String> {
    let fields = |run: &Run| serde_json::to_value(run).unwrap_or_default();
    let (stated, derived) = (fields(run), fields(&Run::of(&run.id, links)));
    let names = [&stated, &derived].into_iter().filter_map(|it| it.as_object());
    let names = names.flat_map(|fields| fields.keys().map(String::as_str));
    let wrong: BTreeSet<_> = names.filter(|name| stated[name] != derived[name]).collect();
    let wrong: Vec<_> = wrong.into_iter().collect();
    (!wrong.is_empty()).then(|| format!("its row and its events disagree on {}", wrong.join(", ")))
}

/// Checks every run of this user, and with `repair` mends what it can. A newer schema is an error,
/// and not a finding.
pub fn verify(places: &Places, repair: bool) -> Result<Checked> {
    let mut archive = Archive::unopened(Layout::of(places))?;
    let mut checked = Checked::default();
    check_database(&mut archive, repair, &mut checked.findings)?;
    check_files(&archive.layout.root, repair, &mut checked.findings);
    // Spools first: the database has any that is gone by then.
    let mut ids: BTreeSet<_> = spool::list(&archive.layout)?.into_iter().collect();
    ids.extend(archive.db.iter().flat_map(|db| database::ids(db).unwrap_or_default()));
    for id in ids {
        if let Err(error) = check_run(&archive, &id, repair, &mut checked) {
            checked.findings.push(Finding::error(format!("run {id}"), format!("{error:#}")));
        }
    }
    Ok(checked)
}

fn check_database(archive: &mut Archive, repair: bool, findings: &mut Vec<Finding>) -> Result<()> {
    let subject = archive.layout.database().to_string_lossy().into_owned();
    let damage = archive.connect().and_then(|()| match &archive.db {
        Some(db) => database::ids(db).and(database::runs(db)).and(database::damage(db)),
        None => Ok(None),
    });
    let damage = match damage {
        Ok(damage) => damage,
        Err(error) if error.is::<Newer>() => return Err(error),
        Err(error) if is_corruption(&error) => Some(error.to_string()),
        Err(error) => {
            findings.push(Finding::error(subject, format!("it cannot be read: {error:#}")));
            return Ok(());
        }
    };
    if let Some(why) = damage {
        let finding = Finding::error(&subject, format!("it is corrupt: {why}"));
        if !repair {
            findings.push(finding);
            return Ok(());
        }
        archive.replace_database(&why)?;
        findings.push(finding.mended(true));
        findings.extend(archive.notes.drain(..).map(|note| Finding::warning(&subject, note)));
    }
    if let Err(error) = archive.fold() {
        findings.push(Finding::warning(subject, format!("it cannot be written: {error:#}")));
    }
    Ok(())
}

fn check_run(archive: &Archive, id: &str, repair: bool, checked: &mut Checked) -> Result<()> {
    // For a repair, the lock keeps anybody from folding or removing the run meanwhile.
    let change = archive.db.as_ref().filter(|_| repair).map(database::begin).transpose()?;
    let spooled = archive.spooled(id)?;
    let (row, links) = match &archive.db {
        Some(db) => {
            let _snapshot = (!repair).then(|| db.unchecked_transaction()).transpose()?;
            (database::run(db, id)?, database::links(db, id)?)
        }
        None => (None, Vec::new()),
    };
    let is_stored = row.is_some() || !links.is_empty();
    let has_row = row.is_some();
    let stored = Chain { run: row.unwrap_or_else(|| Run::of(id, &links)), links };
    let mut of_stored = problems(&stored);
    of_stored.extend((is_stored && !has_row).then(|| "its row is missing or damaged".to_owned()));
    let derived = Chain { run: Run::of(id, &stored.links), links: stored.links.clone() };
    let is_whole =
        |chain: &Chain| chain.run.state != State::Running && broken_link(chain).is_none();

    let mut of_spool = Vec::new();
    let sound = match spooled {
        Some((chain, is_live)) => {
            of_spool = problems(&chain);
            if !is_live && chain.run.state == State::Running && of_spool.is_empty() {
                of_spool.push("its last events are missing".to_owned());
            }
            let agree = chain.links.iter().zip(&stored.links).all(|(ours, its)| ours == its);
            if !agree && of_spool.is_empty() && of_stored.is_empty() {
                checked.findings.push(Finding::error(format!("run {id}"), "its two copies differ"));
            }
            checked.events += chain.run.events;
            if of_spool.is_empty() { Some(chain) } else { Some(derived).filter(is_whole) }
        }
        // It has no event yet, or was just removed.
        None if !is_stored && !has_junk_row(archive, id)? => return Ok(()),
        None => {
            if derived.run.state == State::Running && of_stored.is_empty() {
                of_stored.push("its last events are missing".to_owned());
            }
            of_stored.extend((!is_stored).then(|| "its row is damaged".to_owned()));
            checked.events += derived.run.events;
            Some(derived).filter(is_whole)
        }
    };
    checked.runs += 1;
    of_stored.truncate(1);
    let mut repaired = false;
    if let (Some(change), Some(sound)) = (change, sound)
        && !(of_stored.is_empty() && of_spool.is_empty())
    {
        database::remove(&change, id)?;
        database::put(&change, &sound.run, &sound.links, 0)?;
        change.commit()?;
        if !of_spool.is_empty() {
            fs::remove_file(archive.layout.spool(id))?;
        }
        repaired = true;
    }
    let of_spool = of_spool.into_iter().map(|problem| format!("in its spool, {problem}"));
    let finding = |problem| Finding::error(format!("run {id}"), problem).mended(repaired);
    checked.findings.extend(of_stored.into_iter().chain(of_spool).map(finding));
    Ok(())
}

/// Whether the database still names a run of which neither the row nor an event can be read.
fn has_junk_row(archive: &Archive, id: &str) -> Result<bool> {
    let Some(db) = &archive.db else { return Ok(false) };
    let _snapshot = db.is_autocommit().then(|| db.unchecked_transaction()).transpose()?;
    Ok(database::run(db, id)?.is_none() && database::ids(db)?.iter().any(|it| it == id))
}

fn check_files(path: &Path, repair: bool, findings: &mut Vec<Finding>) {
    let Ok(about) = fs::symlink_metadata(path) else { return };
    let subject = path.to_string_lossy();
    let (mode, wanted) = (about.mode() & 0o7777, if about.is_dir() { 0o700 } else { 0o600 });
    if !about.is_dir() && !about.is_file() {
        return findings.push(Finding::error(subject, "it is neither a file nor a folder"));
    } else if about.uid() != rustix::process::geteuid().as_raw() {
        findings.push(Finding::error(&*subject, format!("it belongs to user {}", about.uid())));
    } else if mode & 0o077 != 0 {
        let repaired =
            repair && fs::set_permissions(path, PermissionsExt::from_mode(wanted)).is_ok();
        let problem = format!("its mode is {mode:o}, so it is not the owner's alone");
        findings.push(Finding::error(&*subject, problem).mended(repaired));
    }
    if path
        .extension()
        .and_then(|end| end.to_str()?.strip_prefix("corrupt-")?.parse::<u64>().ok())
        .is_some()
    {
        let problem =
            "it is a corrupt database that was set aside; delete it if you do not need it";
        findings.push(Finding::warning(subject, problem));
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        check_files(&entry.path(), repair, findings);
    }
}
