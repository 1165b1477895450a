//! Programs of another architecture than the hands'.
#![cfg(target_arch = "x86_64")]

use hotcell_tests::{Lab, Mcp, on_every_backend, skip};

on_every_backend!(a_32_bit_program_is_killed_with_a_note);

/// An i386 program that makes the folder `made`, and exits with 7.
fn program() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    let words = |words: &[u32]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let header = words(&[0x3_0002, 1, BASE + 89, 52, 0, 0, 0x20_0034, 1, 0]);
    let segment = words(&[1, 0, BASE, BASE, 118, 118, 5, 0x1000]);
    let mkdir = [b"\xb8\x27\0\0\0\xbb", &words(&[BASE + 84])[..], b"\xb9\xff\x01\0\0\xcd\x80"];
    let exit = b"\xb8\x01\0\0\0\xbb\x07\0\0\0\xcd\x80";
    let magic = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0";
    [&magic[..], &header, &segment, b"made\0", &mkdir.concat(), exit].concat()
}

fn a_32_bit_program_is_killed_with_a_note(lab: Lab) {
    lab.write("~/old", program());
    if lab.host("install ~/old . && ./old").status != 7 {
        return skip("this kernel runs no 32-bit program");
    }
    lab.host("rmdir made").ok();
    let note = "32-bit program was killed with signal 31";
    assert_eq!(lab.hotcell(&["run", "--", "./old"]).says(note).status, 128 + 31);
    lab.hotcell(&["run", "--role", "reviewer", "--", "./old"]).says(note);
    let mut mcp = Mcp::start(&lab);
    let hidden = mcp.exec("(./old; echo $?) 2>/dev/null | cat");
    assert_eq!(hidden.notes(note).stdout(), "159");
    assert!(!lab.exists("made"));
    assert!(mcp.exec("kill -SYS $$")["notes"].is_null());
}
