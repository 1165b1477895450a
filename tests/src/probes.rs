//! The static programs that try the gate from inside a cell. Their sources are in `tests/probes`.

use crate::Lab;

const PROBES: [(&str, &[u8]); 3] = [
    ("calls", include_bytes!(concat!(env!("OUT_DIR"), "/calls"))),
    ("spy", include_bytes!(concat!(env!("OUT_DIR"), "/spy"))),
    ("strain", include_bytes!(concat!(env!("OUT_DIR"), "/strain"))),
];

impl Lab {
    /// Puts a probe at the top of the workspace.
    #[track_caller]
    pub fn install_probe(&self, name: &str) {
        let (_, program) = PROBES.iter().find(|probe| probe.0 == name).expect("a probe's name");
        self.write(format!("~/probes/{name}"), program);
        // Another test's fork could inherit a file that we write, and then it could not be executed.
        self.host(&format!("install ~/probes/{name} .")).ok();
    }
}
