//! Output of more than a mebibyte, which takes a faster way through the hands.

use hotcell_tests::{Lab, hotcell_binary};

/// Runs a host line in which `cell` stands for `hotcell run --`.
fn pipeline(lab: &Lab, line: &str) -> String {
    let cell = format!("cell() {{ '{}' run -- \"$@\"; }}", hotcell_binary().display());
    lab.host(&format!("set -eo pipefail; {cell}; {line}")).ok()
}

fn lab_with_noise() -> Lab {
    let lab = Lab::new();
    lab.host("head -c 12345678 /dev/urandom >noise").ok();
    lab
}

#[test]
fn a_flood_arrives_unchanged_in_a_pipe_and_in_a_file() {
    let lab = lab_with_noise();
    pipeline(&lab, "cell cat noise | cmp - noise");
    pipeline(&lab, "cell dd if=noise bs=1021 status=none | cmp - noise");
    pipeline(&lab, "{ echo first; cell cat noise; echo last; } >../copy");
    pipeline(&lab, "{ echo first; cat noise; echo last; } | cmp - ../copy");
}

#[test]
fn two_floods_do_not_mix() {
    let lab = lab_with_noise();
    pipeline(&lab, "cell bash -c 'seq 2000000 >&2 & cat noise; wait' 2>../errors | cmp - noise");
    pipeline(&lab, "seq 2000000 | cmp - ../errors");
}

#[test]
fn a_flood_in_packet_mode_arrives_unchanged() {
    let lab = lab_with_noise();
    // Whole blocks, or dd ends with an fsync, which a pipe refuses.
    lab.host("truncate -s 11M noise").ok();
    pipeline(&lab, "cell dd if=noise bs=64K oflag=direct status=none | cmp - noise");
}

#[test]
fn a_command_that_reads_its_own_flood_back_loses_only_those_bytes() {
    let lab = Lab::new();
    lab.write(
        "both.sh",
        "exec 3</proc/self/fd/1
         head -c 2M /dev/zero
         cat <&3 >/dev/null &
         head -c 64M /dev/zero
         kill $!; wait
         echo last",
    );
    assert_eq!(pipeline(&lab, "cell bash both.sh | tr -d '\\0'"), "last");
}

#[test]
fn a_flood_meets_a_broken_pipe_when_its_reader_leaves() {
    let lab = Lab::new();
    let line = "{ cell yes || echo $? >../status; } | head -c 20M | wc -c; cat ../status";
    assert_eq!(pipeline(&lab, line), "20971520\n141");
}

#[test]
fn a_refusal_at_the_end_of_a_flood_is_still_explained() {
    let lab = Lab::new();
    lab.policy("paths.private = ['vault/']");
    lab.write("vault/key", "TOKEN=1\n");
    lab.write("end.sh", "seq 2000000; cat vault/key 2>&1");
    let told = pipeline(&lab, "{ cell bash end.sh 2>../notes || true; } | wc -l; cat ../notes");
    assert!(told.starts_with("2000001\n") && told.contains("vault is private"), "{told}");
}
