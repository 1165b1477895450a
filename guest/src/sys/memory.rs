//! Memory that forks share, and what their copies of the rest cost.

use std::io;

/// A mapping that has grown beyond this costs more to copy than its faults would.
const LARGEST_MAPPING: usize = 1 << 20;

/// After a fork, the parent too takes a fault at its first write to each page. This copies its
/// writable memory in a few calls instead. Before Linux 5.14 it does nothing.
pub fn unshare_memory() -> io::Result<()> {
    let writable = |row: &str| {
        let (start, end) = row.split_once(" rw-p ")?.0.split_once('-')?;
        let address = |digits| usize::from_str_radix(digits, 16).ok();
        Some(address(start)?..address(end)?)
    };
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    for range in maps.lines().filter_map(writable).filter(|it| it.len() <= LARGEST_MAPPING) {
        // SAFETY: this advice changes no byte and no mapping, and fails where nothing is mapped.
        unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_POPULATE_WRITE) };
    }
    Ok(())
}

/// Numbers, zero at first, that this process shares with all that it forks from now on.
pub fn shared_numbers<const N: usize>()
-> std::io::Result<&'static [std::sync::atomic::AtomicU64; N]> {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses the address, so no other memory is touched.
    let page = unsafe { libc::mmap(std::ptr::null_mut(), 8 * N, access, kind, -1, 0) };
    if page == libc::MAP_FAILED {
        return Err(std::io::Error::last_os_error());
    }
    // SAFETY: the mapping is aligned, zeroed and never unmapped, and is only used through atomics.
    Ok(unsafe { &*page.cast() })
}

/// Has every thread allocate from the heap that is there. One of its own is slow to map and to drop.
pub fn share_heap() {
    // SAFETY: this only sets a number in the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
