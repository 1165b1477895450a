//! Making and removing many small files, as a package manager does.

use std::env;
use std::path::Path;
use std::time::Duration;

use hotcell_tests::{Dice, Lab};

use super::{Figure, Row};
use crate::fixture::{bare_line, lab, warm_server};
use crate::timing::{interleave, time};

pub const DISK: Row = Row {
    name: "unpack-disk",
    measures: "A warm `exec` that unpacks and removes 5,000 small files on a disk, against the same outside",
    at_most: Some(1.5),
    goal: None,
    measure: || {
        if is_tmpfs(&env::temp_dir()) {
            return Figure::Absent("`TMPDIR` is not on a disk");
        }
        unpack_and_remove(&lab())
    },
};

pub const TMPFS: Row = Row {
    name: "unpack-tmpfs",
    measures: "The same in a workspace on tmpfs",
    at_most: Some(2.5),
    goal: None,
    measure: || {
        let shared_memory = Path::new("/dev/shm");
        if !is_tmpfs(shared_memory) {
            return Figure::Absent("`/dev/shm` is not tmpfs");
        }
        let scratch = tempfile::tempdir_in(shared_memory).expect("make a folder in /dev/shm");
        let mut lab = lab();
        lab.host(&format!("cp -a . '{}'", scratch.path().display())).ok();
        lab.workspace = scratch.path().canonicalize().expect("resolve the workspace");
        unpack_and_remove(&lab)
    },
};

/// The options make root's tar do what an ordinary user's does.
const UNPACK: &str = "tar --no-same-owner --no-same-permissions -xzf package.tar.gz";

fn unpack_and_remove(lab: &Lab) -> Figure {
    let entries = pack(lab).to_string();
    let mut server = warm_server(lab);

    // Once and untimed, the host compares what the cell unpacked with what was packed.
    server.exec(UNPACK).stdout();
    lab.host("diff -r ~/package package && rm -r ~/package").ok();
    server.exec("rm -r package").stdout();

    let line = format!("{UNPACK} && rm -rv package | wc -l");
    let sample = |work: &mut dyn FnMut() -> String| -> Duration {
        let took = time(|| assert_eq!(work(), entries));
        assert!(!lab.exists("package"), "the package was not removed");
        took
    };
    interleave(
        11,
        || sample(&mut || server.exec(&line).stdout().to_owned()),
        || sample(&mut || bare_line(lab, &line)),
    )
}

fn is_tmpfs(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC)
}

const PARTS: [&str; 10] =
    ["lib", "src", "dist", "esm", "cjs", "types", "test", "internal", "plugins", "examples"];
const WORDS: [&str; 25] = [
    "array", "buffer", "cache", "client", "context", "error", "event", "format", "handler", "http",
    "input", "locale", "node", "options", "parser", "path", "query", "request", "result", "schema",
    "server", "stream", "string", "util", "value",
];
const USUAL_FILES: [&str; 4] = ["index.js", "index.d.ts", "package.json", "README.md"];
const FILES_PER_FOLDER: usize = 20;

/// Writes `~/package`, with 250 folders of 20 files, and its archive in the workspace. Returns the
/// number of files and folders in the archive.
fn pack(lab: &Lab) -> usize {
    let mut dice = Dice(1);
    for part in PARTS {
        for folder in WORDS {
            let others = WORDS.map(|word| {
                format!("{word}-{}.{}", dice.pick(&WORDS), dice.pick(&["js", "js", "ts", "mjs"]))
            });
            let names = USUAL_FILES.into_iter().chain(others.iter().map(String::as_str));
            for name in names.take(FILES_PER_FOLDER) {
                lab.write(format!("~/package/{part}/{folder}/{name}"), source_text(&mut dice));
            }
        }
    }
    lab.host("tar --sort=name -czf package.tar.gz -C ~ package").ok();
    1 + PARTS.len() * (1 + WORDS.len() * (1 + FILES_PER_FOLDER))
}

/// From 1 to 8 KiB of lines that look like a program's, and compress about as well.
fn source_text(dice: &mut Dice) -> String {
    let size = 1024 + dice.below(7 * 1024 + 1);
    let mut text = String::new();
    while text.len() < size {
        let [a, b, c, d] = std::array::from_fn(|_| dice.pick(&WORDS));
        let number = dice.below(1000);
        text += &match dice.below(5) {
            0 => format!("}}\n\nexport function {a}_{b}({c}, {d}) {{\n"),
            1 => format!("  const {a}{number} = {b}.{c}({d});\n"),
            2 => format!("  if ({a}.{b} > {number}) return {c}[{d}];\n"),
            3 => format!("  // Gives the {a} of each {b} to the {c} {d}.\n"),
            _ => format!("  {a}.{b} = await {c}(\"{d}\", {number});\n"),
        };
    }
    text.truncate(size);
    text
}
