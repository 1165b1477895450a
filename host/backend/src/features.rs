//! What a backend's cells can do, for callers that must not ask which backend it is.

use hotcell_policy::Policy;

/// The abilities in which backends differ. They are known before any cell is launched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Features {
    /// Whether a running cell can follow every change of masks. If not, some relaunch the cell.
    pub live_masks: bool,
    /// Whether a running cell can get a host folder or a masked file that a person grants.
    pub live_mounts: bool,
    /// Whose programs and toolchains the cell runs.
    pub programs: Programs,
}

/// Where a cell's programs and toolchains come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Programs {
    /// From this machine, at the same paths, so the host's `PATH` means the same in the cell.
    Host,
    /// From an image, which `hotcell image build` can add to.
    Image,
    /// From the system folders of another machine.
    OtherMachine,
}

impl Features {
    /// The features of the backend that `policy` chooses.
    pub fn of(policy: &Policy) -> Self {
        crate::of(policy).features()
    }

    /// Whether a program that is found on this machine is the one that the cell would run.
    pub fn has_host_programs(self) -> bool {
        self.programs == Programs::Host
    }
}
