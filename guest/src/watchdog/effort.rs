//! Measures the work of the watchdog itself, which rests in proportion to that work.

use std::time::Duration;

/// This is processor time, so that a busy machine does not make the watchdog seem costly.
pub(super) fn thread_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
