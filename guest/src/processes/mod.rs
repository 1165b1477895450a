//! Lists the cell's processes from `/proc`, and signals them in a way that cannot reach another
//! process which has taken over a number.

mod stat;

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use rustix::fs::{Dir, Mode, OFlags, openat};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, pidfd_send_signal};

pub use self::stat::{Process, parse_stat};

pub struct Processes {
    /// A writable `/proc` outside the cell's root.
    proc: OwnedFd,
    latest: RefCell<Option<Rc<Census>>>,
}

/// Every process, filed under the child of PID 1 that it is or descends from.
pub struct Census {
    begun: Instant,
    pub families: HashMap<Pid, Vec<Process>>,
    /// False if the kernel was too short of memory or descriptors to show everything.
    pub complete: bool,
}

/// What a process maps, with each shared page divided among its users, and without cached files.
#[derive(Clone, Copy, Default)]
pub struct Mapped {
    /// With what is swapped out.
    pub anonymous: u64,
    pub shared: u64,
}

impl Mapped {
    pub fn total(self) -> u64 {
        self.anonymous + self.shared
    }
}

impl Process {
    pub fn resident_bytes(&self) -> u64 {
        self.resident_pages * rustix::param::page_size() as u64
    }
}

impl Census {
    pub fn descendants(&self, head: Pid) -> impl Iterator<Item = &Process> {
        self.families.get(&head).into_iter().flatten().filter(move |process| process.pid != head)
    }

    /// How many processes and threads descend from `head`.
    pub fn tasks(&self, head: Pid) -> u32 {
        self.descendants(head).map(|process| process.threads).sum()
    }

    /// With the head's own, since that has the time of the processes that it reaped.
    pub fn cpu_ticks(&self, head: Pid) -> u64 {
        self.families.get(&head).into_iter().flatten().map(|process| process.cpu_ticks).sum()
    }

    /// As [`Self::cpu_ticks`], without the head's gate, which looks at open files while work sleeps.
    pub fn work_ticks(&self, head: Pid) -> u64 {
        let own = self.families.get(&head).into_iter().flatten().find(|it| it.pid == head);
        self.cpu_ticks(head).saturating_sub(own.map_or(0, |it| it.own_ticks))
    }

    pub fn system_ticks(&self, head: Pid) -> u64 {
        self.families.get(&head).into_iter().flatten().map(|process| process.system_ticks).sum()
    }
}

impl AsFd for Processes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.proc.as_fd()
    }
}

impl Processes {
    pub fn new(proc: OwnedFd) -> Self {
        Self { proc, latest: RefCell::default() }
    }

    pub fn read(&self, path: &str) -> Option<String> {
        read_at(&self.proc, path)
    }

    pub fn write(&self, path: &str, content: &str) -> rustix::io::Result<()> {
        let file = openat(&self.proc, path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(file, content.as_bytes()).map(drop)
    }

    /// Gives the calling process this `oom_score_adj` for what it forks, until the result is dropped.
    pub fn lend_oom_score(&self, score: &str) -> Option<impl Drop + use<>> {
        struct Lent(OwnedFd, Vec<u8>);
        impl Drop for Lent {
            fn drop(&mut self) {
                let _ = rustix::io::write(&self.0, &self.1);
            }
        }
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let file = openat(&self.proc, "self/oom_score_adj", flags, Mode::empty()).ok()?;
        let mut own = vec![0; 16];
        let length = rustix::io::read(&file, &mut own[..]).ok()?;
        own.truncate(length);
        rustix::io::write(&file, score.as_bytes()).ok().map(|_| Lent(file, own))
    }

    /// A census begun after this call. Leases that end together share one.
    pub async fn shared_census(&self) -> Rc<Census> {
        let asked = Instant::now();
        tokio::task::yield_now().await;
        let fresh = self.latest.borrow().clone().filter(|census| census.begun > asked);
        fresh.unwrap_or_else(|| self.latest.borrow_mut().insert(Rc::new(self.census())).clone())
    }

    /// PID 1 reaps nothing meanwhile, so each of its children is seen. Deeper
    /// processes may be missed while they fork or lose their parent.
    pub fn census(&self) -> Census {
        let begun = Instant::now();
        let numbers = self.pids_in(".");
        let mut complete = numbers.is_ok();
        let mut offspring: HashMap<Option<Pid>, Vec<Process>> = HashMap::new();
        for pid in numbers.unwrap_or_default() {
            match self.inspect(pid) {
                Ok(process) => offspring.entry(process.parent).or_default().push(process),
                Err(Errno::NOENT | Errno::SRCH) => {}
                Err(_) => complete = false,
            }
        }
        let mut families = HashMap::new();
        for head in offspring.remove(&Some(Pid::INIT)).unwrap_or_default() {
            let (pid, mut family) = (head.pid, vec![head]);
            let mut next = 0;
            while let Some(&Process { pid: parent, started, .. }) = family.get(next) {
                // A "parent" younger than its child took over the number during the census.
                let children = offspring.remove(&Some(parent)).unwrap_or_default();
                family.extend(children.into_iter().filter(|child| child.started >= started));
                next += 1;
            }
            families.insert(pid, family);
        }
        Census { begun, families, complete }
    }

    /// The number that the cell handed out last.
    pub fn newest_pid(&self) -> Option<Pid> {
        Pid::from_raw(self.read("loadavg")?.split_whitespace().last()?.parse().ok()?)
    }

    /// The process of this `thread`. The first thread of each has the process's number.
    pub fn process_of(&self, thread: Pid) -> Option<Process> {
        let status = self.read(&format!("{thread}/status"))?;
        self.look_up(Pid::from_raw(number_in(&status, "Tgid", 10)?.try_into().ok()?)?)
    }

    pub fn look_up(&self, pid: Pid) -> Option<Process> {
        self.inspect(pid).ok()
    }

    fn inspect(&self, pid: Pid) -> Result<Process, Errno> {
        let stat = |pid| {
            let stat = hotcell_fs::read_lossy_at(&self.proc, format!("{pid}/stat"));
            let stat = stat.map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))?;
            parse_stat(pid, &stat).ok_or(Errno::SRCH)
        };
        let mut process = stat(pid)?;
        if process.resident_pages == 0
            && process.threads > 1
            && let Ok(threads) = self.pids_in(&format!("{pid}/task"))
            && let Some(Ok(thread)) = threads.last().map(|&thread| stat(thread))
        {
            (process.living_thread, process.resident_pages) = (thread.pid, thread.resident_pages);
        }
        Ok(process)
    }

    pub fn mapped_memory(&self, process: &Process) -> Mapped {
        let from = |name, [anonymous, swapped, shared]: [&str; 3]| {
            let table = self.read(&format!("{}/{name}", process.living_thread))?;
            let bytes = |key| value_of(&table, key).unwrap_or(0) << 10;
            Some(Mapped { anonymous: bytes(anonymous) + bytes(swapped), shared: bytes(shared) })
        };
        // A process can close the first to us. The second divides nothing, and is empty once it exits.
        from("smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"])
            .or_else(|| from("status", ["RssAnon:", "VmSwap:", "RssShmem:"]))
            .unwrap_or_default()
    }

    /// The links to what `process` has open, as paths beneath `/proc`.
    pub fn descriptor_links(&self, process: &Process) -> Vec<String> {
        let folder = format!("{}/fd", process.living_thread);
        let numbers = numbers_at(&self.proc, &folder).unwrap_or_default();
        numbers.iter().map(|number| format!("{folder}/{number}")).collect()
    }

    fn pids_in(&self, folder: &str) -> Result<Vec<Pid>, Errno> {
        Ok(numbers_at(&self.proc, folder)?.into_iter().filter_map(Pid::from_raw).collect())
    }

    /// The child of PID 1 that `process` is or descends from.
    pub fn head_of(&self, process: &Process) -> Option<Pid> {
        let mut at = process.clone();
        while at.parent != Some(Pid::INIT) {
            at = self.look_up(at.parent?).filter(|parent| parent.started <= at.started)?;
        }
        Some(at.pid)
    }

    /// Signals through a handle, once that is known to be the same process.
    pub fn signal(&self, process: &Process, signals: &[Signal]) {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(handle) = openat(&self.proc, process.pid.to_string(), flags, Mode::empty()) else {
            return;
        };
        let now = read_at(&handle, "stat").and_then(|stat| parse_stat(process.pid, &stat));
        if now.is_some_and(|now| now.started == process.started) {
            for &signal in signals {
                let _ = pidfd_send_signal(&handle, signal);
            }
        }
    }
}

/// The names in `folder` that are numbers.
pub fn numbers_at(proc: impl AsFd, folder: &str) -> Result<Vec<i32>, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut numbers = Vec::new();
    for entry in Dir::new(openat(proc, folder, flags, Mode::empty())?)? {
        numbers.extend(entry?.file_name().to_str().ok().and_then(|it| it.parse::<i32>().ok()));
    }
    Ok(numbers)
}

/// The number on the line `name` of a process's `status`.
pub fn number_in(status: &str, name: &str, radix: u32) -> Option<u64> {
    let digits = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(digits.trim(), radix).ok()
}

/// A small file of the system's. A name in it that is not UTF-8 spoils only itself.
pub fn read_at(folder: impl AsFd, path: &str) -> Option<String> {
    hotcell_fs::read_lossy_at(folder, path).ok()
}

/// The number after `key` in a table such as `memory.stat`.
pub fn value_of(table: &str, key: &str) -> Option<u64> {
    table.lines().find_map(|row| {
        let mut words = row.split_whitespace();
        (words.next() == Some(key)).then(|| words.next()?.parse().ok())?
    })
}
