//! Parses what `/proc/PID/stat` says of one process.

use rustix::process::Pid;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// Every thread has exited.
    pub zombie: bool,
    /// Its first thread computes, or waits for a disk.
    pub running: bool,
    /// By a signal or a debugger.
    pub stopped: bool,
    pub threads: u32,
    /// With that of the children that it reaped.
    pub cpu_ticks: u64,
    /// The part of them that was spent in the kernel.
    pub system_ticks: u64,
    /// Without those of the children that it has reaped.
    pub own_ticks: u64,
    pub resident_pages: u64,
    /// A thread whose files in `/proc` show the memory. The first has none once it exits.
    pub living_thread: Pid,
    /// With the number, this names a process for good.
    pub(super) started: u64,
}

/// Parses the text of the `stat` file of `pid`. Returns `None` if a field is missing.
pub fn parse_stat(pid: Pid, stat: &str) -> Option<Process> {
    // A process picks its own name, brackets and spaces included.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').collect();
    // As proc_pid_stat(5) numbers them.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let pid_in = |number| Pid::from_raw(field(number)?.try_into().ok()?);
    let threads = field(20)? as u32;
    Some(Process {
        pid,
        name: name.to_owned(),
        parent: pid_in(4),
        group: pid_in(5),
        zombie: matches!(fields[0], "Z" | "X") && threads <= 1,
        running: matches!(fields[0], "R" | "D"),
        stopped: matches!(fields[0], "T" | "t"),
        threads,
        cpu_ticks: (14..=17).filter_map(field).fold(0, u64::saturating_add),
        own_ticks: field(14)?.saturating_add(field(15)?),
        system_ticks: field(15)?.saturating_add(field(17)?),
        resident_pages: field(24)?,
        living_thread: pid,
        started: field(22)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat = "7 (a) Z 1 1) S 5 6 6 0 -1 0 0 0 0 0 1 2 3 4 20 0 2 0 99 4096 12 0";
        let process = parse_stat(Pid::INIT, stat).unwrap();
        assert_eq!(process.name, "a) Z 1 1");
        assert_eq!((process.parent, process.group), (Pid::from_raw(5), Pid::from_raw(6)));
        assert_eq!((process.zombie, process.threads, process.cpu_ticks), (false, 2, 10));
        assert_eq!((process.started, process.resident_pages), (99, 12));
    }
}
