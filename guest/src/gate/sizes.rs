//! Answers the calls by which a program learns the [size](crate::limits::Sizes) of the machine.
//! No safety rests on these answers, so the kernel gives its own where ours cannot be.

use std::mem::offset_of;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Answer, Call};

impl Call<'_> {
    /// `sysinfo`, for a machine that has as much memory as the limit, and no swap.
    pub(super) fn tell_memory(&self, address: u64) -> Answer {
        let real = rustix::system::sysinfo();
        let most = self.gate.terms.sizes.memory.unwrap_or(u64::MAX);
        let bytes = |units: u64| (units * u64::from(real.mem_unit)).min(most).to_ne_bytes();
        let mut told = [0; size_of::<libc::sysinfo>()];
        let mut put = |at: usize, value: &[u8]| told[at..at + value.len()].copy_from_slice(value);
        put(offset_of!(libc::sysinfo, uptime), &real.uptime.to_ne_bytes());
        put(offset_of!(libc::sysinfo, loads), real.loads.map(u64::to_ne_bytes).as_flattened());
        put(offset_of!(libc::sysinfo, totalram), &bytes(real.totalram));
        put(offset_of!(libc::sysinfo, freeram), &bytes(real.freeram));
        put(offset_of!(libc::sysinfo, procs), &real.procs.to_ne_bytes());
        put(offset_of!(libc::sysinfo, mem_unit), &1_u32.to_ne_bytes());
        self.caller.write(address, &told).map_or(Answer::Proceeds, |()| Answer::Returns(0))
    }

    /// `sched_getaffinity`. Under a quota, work goes on running on any processor.
    pub(super) fn tell_processors(&self, thread: u64, length: u64, address: u64) -> Answer {
        let tell = || {
            let seen = self.gate.terms.sizes.processors?;
            let thread = if thread as i32 == 0 { self.caller.thread } else { thread as u32 };
            let real = sched_getaffinity(Some(Pid::from_raw(thread.try_into().ok()?)?)).ok()?;
            let length = (length as u32 as usize).min(CpuSet::MAX_CPU / 8);
            if real.count() <= seen.count() || !length.is_multiple_of(size_of::<libc::c_long>()) {
                return None;
            }
            let mut mask = vec![0_u8; length];
            for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| seen.is_set(cpu) && real.is_set(cpu)) {
                *mask.get_mut(cpu / 8)? |= 1 << (cpu % 8);
            }
            mask.iter().find(|&&byte| byte != 0)?;
            self.caller.write(address, &mask).ok().map(|()| Answer::Returns(length as i64))
        };
        tell().unwrap_or(Answer::Proceeds)
    }
}
