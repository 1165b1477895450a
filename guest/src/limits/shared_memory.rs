//! Counts the memory that work holds without mapping it: in memfds, System V segments and temporary
//! files. A process's own figures show only the mapped pages of these, so the watchdog adds the
//! rest.

use std::collections::HashMap;

use rustix::process::Pid;

use super::open_files::{TEMPORARY, open_files, temporary_device};
use crate::processes::{Census, Process, Processes, value_of};
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object {
    Memfd { device: u64, inode: u64 },
    Segment { id: u64 },
    TemporaryFiles { device: u64 },
}

/// Each object's bytes that no process has claimed, and the reapers of the jobs that keep it.
pub struct SharedMemory<'a> {
    processes: &'a Processes,
    objects: HashMap<Object, (u64, Vec<Pid>)>,
}

/// Bytes, by who holds them.
#[derive(Default)]
pub struct Shares {
    /// By the job's reaper. What several jobs have open is divided among them.
    pub of_jobs: HashMap<Pid, u64>,
    /// In segments whose maker and last user are gone.
    pub abandoned: u64,
    pub temporary: u64,
}

/// A row of `/proc/sysvipc/shm`.
struct Segment {
    id: u64,
    /// Its maker, and who attached or detached it last.
    users: [Option<Pid>; 2],
    is_attached: bool,
    bytes: u64,
}

/// All the shared memory of the machine: an upper bound that costs one call.
pub fn of_machine() -> u64 {
    let machine = rustix::system::sysinfo();
    machine.sharedram * u64::from(machine.mem_unit)
}

impl<'a> SharedMemory<'a> {
    pub fn find(processes: &'a Processes, census: &Census, reapers: &[Pid]) -> Self {
        let members = || {
            reapers
                .iter()
                .flat_map(|&reaper| census.descendants(reaper).map(move |it| (reaper, it)))
        };
        let mut objects: HashMap<Object, (u64, Vec<Pid>)> = HashMap::new();
        for (reaper, process) in members() {
            for file in open_files(processes, process).filter(|file| file.is_memfd(processes)) {
                let memfd = Object::Memfd { device: file.device, inode: file.inode };
                let (_, owners) = objects.entry(memfd).or_insert((file.bytes, Vec::new()));
                owners.extend((owners.last() != Some(&reaper)).then_some(reaper));
            }
        }
        let reaper_of: HashMap<Pid, Pid> = members().map(|(reaper, it)| (it.pid, reaper)).collect();
        for segment in segments(processes) {
            let owner = segment.users.iter().find_map(|user| reaper_of.get(&(*user)?)).copied();
            // Otherwise it belongs to a job that is being killed.
            if owner.is_some() || segment.is_abandoned(processes) {
                let owners = owner.into_iter().collect();
                objects.insert(Object::Segment { id: segment.id }, (segment.bytes, owners));
            }
        }
        for folder in TEMPORARY {
            if let (Some(device), Ok(it)) = (temporary_device(folder), rustix::fs::statvfs(folder))
            {
                let bytes = (it.f_blocks - it.f_bfree) * it.f_frsize;
                objects.insert(Object::TemporaryFiles { device }, (bytes, Vec::new()));
            }
        }
        objects.retain(|_, (bytes, _)| *bytes > 0);
        Self { processes, objects }
    }

    /// Returns the memory that `process` maps, and takes its part of the objects out of them.
    pub fn claim_mapped(&mut self, process: &Process) -> u64 {
        let mapped = self.processes.mapped_memory(process);
        // The full table costs far more, and few processes map any shared memory.
        if mapped.shared == 0 || self.objects.is_empty() {
            return mapped.total();
        }
        let table = self.processes.read(&format!("{}/smaps", process.living_thread));
        let (mut claimed, mut of_objects, mut of_others) = (0, 0, 0);
        // Each mapping has a heading, then its figures, then a line of flags.
        let mappings = table.iter().flat_map(|table| table.split("\nVmFlags:"));
        for mapping in mappings.map(|it| it.strip_prefix(' ').map_or(it, after_line)) {
            // The anonymous pages of a private mapping are copies, and no part of what it maps.
            let bytes = |key| value_of(mapping, key).unwrap_or(0) << 10;
            let share = bytes("Pss:").saturating_sub(bytes("Anonymous:"));
            let mut candidates = objects_mapped_by(mapping).into_iter().flatten();
            let object = candidates.find(|it| self.objects.contains_key(it));
            match object.and_then(|object| self.objects.get_mut(&object)) {
                Some((left, _)) => {
                    // Shares grow while others exit, so together they can exceed the object.
                    let taken = share.min(*left);
                    *left -= taken;
                    claimed += taken;
                    of_objects += share;
                }
                None => of_others += share,
            }
        }
        // What was unmapped between the two readings is in its object again, and must not count here too.
        mapped.anonymous + claimed + mapped.shared.saturating_sub(of_objects).min(of_others)
    }

    pub fn shares(&self) -> Shares {
        let mut shares = Shares::default();
        for (object, (bytes, owners)) in &self.objects {
            match object {
                Object::TemporaryFiles { .. } => shares.temporary += bytes,
                _ if owners.is_empty() => shares.abandoned += bytes,
                _ => owners.iter().for_each(|&owner| {
                    *shares.of_jobs.entry(owner).or_default() += bytes / owners.len() as u64
                }),
            }
        }
        shares
    }
}

/// A segment outlasts its processes, so no kill would free it.
pub fn remove_abandoned_segments(processes: &Processes) {
    for segment in segments(processes).iter().filter(|it| it.is_abandoned(processes)) {
        let _ = sys::remove_segment(segment.id as i32);
    }
}

fn after_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest)
}

/// What the heading of a mapping in `smaps` may name.
fn objects_mapped_by(mapping: &str) -> Option<Vec<Object>> {
    let mut columns = mapping.lines().next()?.split_whitespace().skip(3);
    let (major, minor) = columns.next()?.split_once(':')?;
    let hexadecimal = |number| u32::from_str_radix(number, 16).ok();
    let device = rustix::fs::makedev(hexadecimal(major)?, hexadecimal(minor)?);
    let inode = columns.next()?.parse().ok()?;
    Some(match columns.next()?.starts_with("/SYSV") {
        true => vec![Object::Segment { id: inode }],
        false => vec![Object::Memfd { device, inode }, Object::TemporaryFiles { device }],
    })
}

fn segments(processes: &Processes) -> Vec<Segment> {
    let segment = |row: &str| {
        let columns: Vec<_> = row.split_whitespace().collect();
        let number = |index: usize| columns.get(index)?.parse::<u64>().ok();
        let pid = |index| Pid::from_raw(number(index)?.try_into().ok()?);
        // They are key, shmid, perms, size, cpid, lpid, nattch, four ids, three times, rss and swap.
        Some(Segment {
            id: number(1)?,
            users: [pid(4), pid(5)],
            is_attached: number(6)? > 0,
            bytes: number(14)? + number(15)?,
        })
    };
    processes.read("sysvipc/shm").unwrap_or_default().lines().filter_map(segment).collect()
}

impl Segment {
    fn is_abandoned(&self, processes: &Processes) -> bool {
        !self.is_attached
            && self.users.iter().flatten().all(|&pid| processes.look_up(pid).is_none())
    }
}
