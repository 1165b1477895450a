//! The kernel's tables, and files in `/etc`. The first byte of an input
//! chooses the parser. The rest is read as it is, and then as a name that somebody chose.
#![no_main]

use std::os::unix::ffi::OsStrExt;

use hotcell_backend::parsers::{java_store_with, ssh_includes, with_dns};
use hotcell_fs::bound_name;
use hotcell_hands::parsers::{parse_mount_table, parse_stat};
use rustix::process::Pid;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((parser, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match parser {
        b'm' => mount(bytes),
        b'p' => process(&text),
        b'u' => socket(bytes),
        b'n' => name_switch(&text),
        b's' => ssh_config(&text),
        b'j' => java_store(bytes),
        _ => {}
    }
});

/// No name of a folder can pass for another mount, or for an option of its own.
fn mount(bytes: &[u8]) {
    parse_mount_table(bytes);
    let name = [b"/", bytes].concat();
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let field: Vec<_> = name.iter().flat_map(escape).collect();
    let row = [&b"1 0 8:1"[..], &field, &field, b"rw shared:1 - ext4", &field, b"rw,a\n"];
    let [mount] = &parse_mount_table(&row.join(&b' '))[..] else { panic!("not one mount") };
    assert!([&mount.top, &mount.point].iter().all(|path| path.as_os_str().as_bytes() == name));
    assert_eq!((mount.writable, &*mount.kind, &*mount.options), (true, "ext4", "rw,a"));
}

/// No name lets a process pass for dead, or for another's child.
fn process(name: &str) {
    parse_stat(Pid::INIT, name);
    let row = |name| format!("7 ({name}) S 5 6 6 0 -1 0 0 0 0 0 1 2 3 4 20 0 2 0 99 4096 12 0\n");
    let mut expected = parse_stat(Pid::INIT, &row("plain")).unwrap();
    expected.name = name.to_owned();
    assert_eq!(parse_stat(Pid::INIT, &row(name)), Some(expected));
}

fn socket(bytes: &[u8]) {
    bound_name(bytes);
    let row = [b"00000000: 00000002 00000000 00010000 0001 01   812 /", bytes].concat();
    assert_eq!(&bound_name(&row).unwrap().as_os_str().as_bytes()[1..], bytes);
}

/// What was made of a store is a store, and has the authority.
fn java_store(store: &[u8]) {
    let Some(made) = java_store_with(store, &[b"authority".into()]) else { return };
    assert!(memchr::memmem::find(&made, b"authority").is_some());
    assert_eq!(java_store_with(&made, &[]), Some(made));
}

/// What was mended needs no more mending, and has lost no line.
fn name_switch(text: &str) {
    if let Some(mended) = with_dns(text) {
        assert_eq!(with_dns(&mended), None);
        assert_eq!(mended.lines().count(), text.lines().count());
    }
}

/// What stands before an `Include` line does not hide it.
fn ssh_config(text: &str) {
    let patterns = ssh_includes(&format!("{text}\nInclude last"));
    assert_eq!(patterns.last().unwrap(), "last");
    assert!(patterns.iter().all(|pattern| !pattern.is_empty()));
}
