//! Finds the files that hold a text, even compressed in a pack of checkpoints.

use std::io::Read;
use std::path::Path;
use std::process::Command;

use crate::Lab;

impl Lab {
    /// The files beneath `folder` that hold `text`.
    pub fn holders(&self, folder: impl AsRef<Path>, text: &str) -> Vec<String> {
        let folder = self.path(folder);
        let list = |command: &mut Command| {
            let listed = command.output().expect("start a search").stdout;
            Vec::from_iter(String::from_utf8_lossy(&listed).lines().map(str::to_owned))
        };
        let mut found =
            list(self.command("grep").args(["-rlsaF", "-D", "skip", "-e", text]).arg(&folder));
        let packs =
            list(self.command("find").arg(&folder).args(["-path", "*/checkpoints/packs/*"]));
        found.extend(packs.into_iter().filter(|pack| {
            let content = decompressed(&std::fs::read(pack).unwrap_or_default());
            content.windows(text.len()).any(|part| part == text.as_bytes())
        }));
        found.sort();
        found.dedup();
        found
    }
}

/// The contents of the zstd frames in `bytes`, end to end, so that a text may span two chunks.
fn decompressed(bytes: &[u8]) -> Vec<u8> {
    let (mut all, magic) = (Vec::new(), 0xfd2f_b528_u32.to_le_bytes());
    for start in (0..bytes.len()).filter(|&start| bytes[start..].starts_with(&magic)) {
        let frame = zstd::Decoder::with_buffer(&bytes[start..]).expect("make a decoder");
        // Other bytes may look like the start of a frame.
        let _ = frame.single_frame().read_to_end(&mut all);
    }
    all
}
