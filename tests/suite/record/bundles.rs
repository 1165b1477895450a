//! Bundles, and the stored samples that every later version must open.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hotcell_tests::{Lab, Mcp, repository};
use serde_json::{Value, json};

use super::{assert_found, assert_sound, folder, latest};

fn lab_with_a_change() -> Lab {
    let lab = Lab::new();
    lab.write("README", "quince\n");
    let mut server = Mcp::start(&lab);
    server.exec("echo medlar >README").ok();
    server.finish().ok();
    lab
}

#[test]
fn a_bundle_verifies_elsewhere_and_a_flipped_byte_in_any_of_its_files_is_found() {
    let (lab, elsewhere) = (lab_with_a_change(), Lab::new());
    let id = latest(&lab);
    let name = lab.hotcell(&["runs", "export", &id[..6]]).ok();
    assert_eq!(name, format!("hotcell-{id}.tar"));
    assert_eq!(fs::metadata(lab.path(&name)).unwrap().permissions().mode() & 0o777, 0o600);
    lab.hotcell(&["runs", "export"]).refused("exists");
    let whole = fs::read(lab.path(&name)).unwrap();
    elsewhere.write("b.tar", &whole);
    let report = elsewhere.hotcell(&["verify", "--json", "b.tar"]).json();
    assert_eq!([&report["runs"], &report["checkpoints"]], [1, 2]);
    assert_eq!(report["findings"], json!([]));

    let (mut header, mut files) = (0, 0);
    while whole[header] != 0 {
        let size = str::from_utf8(&whole[header + 124..][..11]).unwrap();
        let size = usize::from_str_radix(size, 8).unwrap();
        for at in [header, header + 512, header + 512 + size / 2, header + 511 + size] {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x20;
            elsewhere.write("b.tar", flipped);
            assert_found(&elsewhere, &["b.tar"], "error: ");
        }
        elsewhere.write("b.tar", &whole[..header]);
        assert_found(&elsewhere, &["b.tar"], "missing");
        (header, files) = (header + 512 + size.next_multiple_of(512), files + 1);
    }
    assert!(files >= 6, "{files}");

    let has = |options: &str| {
        let hotcell = hotcell_tests::hotcell_binary();
        lab.host(&format!("{} runs export -o - {options} | grep -ac quince", hotcell.display()))
            .status
    };
    assert_eq!((has(""), has("--events-only")), (0, 1));
}

#[test]
fn what_is_private_by_now_is_exported_only_if_asked_for() {
    let lab = lab_with_a_change();
    lab.policy("[paths]\nprivate = ['README']");
    lab.hotcell(&["checkpoint"]).ok();
    lab.hotcell(&["runs", "export", "-o", "all.tar"]).refused("private by now: README");
    assert!(!lab.exists("all.tar"));
    lab.hotcell(&["runs", "export", "--events-only"]).ok();
    lab.hotcell(&["runs", "export", "-o", "all.tar", "--private"]).ok();
    lab.host("grep -qa medlar all.tar").ok();
}

#[test]
fn what_is_no_bundle_is_told_and_unpacks_nowhere() {
    let mut lab = Lab::new();
    let temporary = lab.write("temporary/keep", "").with_file_name("");
    lab.set_env("TMPDIR", &temporary);
    lab.hotcell(&["verify", "absent.tar"]).refused("cannot open absent.tar");
    lab.write("text", "not a bundle\n".repeat(99));
    assert_found(&lab, &["text"], "cannot be unpacked");
    lab.host("tar -cPf up.tar --transform 's,^,../,' text; ln -s text link; tar -cf link.tar link")
        .ok();
    assert_found(&lab, &["up.tar"], "not a plain file");
    assert_found(&lab, &["link.tar"], "not a plain file");
    lab.host("tar -cf deep.tar --transform 's,^,a/b/c/,' text").ok();
    assert_found(&lab, &["deep.tar"], "not a plain file");
    lab.host("echo '{\"version\":2}' >bundle.json; tar -cf newer.tar bundle.json").ok();
    lab.hotcell(&["verify", "newer.tar"]).refused("has version 2");
    assert_eq!(lab.host("ls -A temporary").ok(), "keep");
}

#[test]
fn verify_and_gc_cover_the_checkpoints_of_every_workspace() {
    let lab = lab_with_a_change();
    let packs = lab.host("grep -rla medlar ~/.local/state/hotcell/workspaces").ok();
    let pack = packs.lines().find(|path| path.contains("/packs/")).unwrap();
    let mut bytes = fs::read(pack).unwrap();
    let at = bytes.windows(7).position(|found| found == b"medlar\n").unwrap();
    bytes[at] ^= 1;
    fs::remove_file(pack).unwrap();
    fs::write(pack, bytes).unwrap();
    assert_found(&lab, &["--workspace", "/"], "error: ");
    lab.hotcell(&["runs", "export"]).refused("damaged");
    assert!(lab.hotcell(&["verify", "--repair", "--workspace", "/"]).ok().contains("(repaired)"));
    assert_sound(&lab);

    let mut server = Mcp::start(&lab);
    server.exec("echo third >README").ok();
    server.finish().ok();
    let collected = lab.hotcell(&["gc", "--json", "--max-age", "1ms"]).json();
    assert_eq!([&collected["checkpoints"]["removed"], &collected["checkpoints"]["kept"]], [1, 2]);
    assert_sound(&lab);
}

#[test]
fn the_stored_samples_open() {
    let (lab, samples) = (Lab::new(), repository().join("tests/samples/record/v1"));
    let (record, samples) = (folder(&lab), samples.display());
    let record = record.display();
    lab.host(&format!(
        "mkdir -p {record}; cp -r {samples}/{{runs.db,spool}} {record}; chmod -R go= {record}"
    ))
    .ok();
    let report = lab.hotcell(&["verify", "--json"]).json();
    assert_eq!((&report["runs"], &report["findings"]), (&json!(3), &json!([])));
    let runs = lab.hotcell(&["runs", "--all", "--json"]).json()["runs"].clone();
    let told = |run: &Value| json!([run["kind"], run["state"], run["command"]]);
    assert_eq!(
        Value::from_iter(runs.as_array().unwrap().iter().map(told)),
        json!([
            ["run", "ended", "true spooled"],
            ["run", "killed", "sleep 600"],
            ["lasting", "ended", "echo two >notes"]
        ])
    );
    let file =
        &lab.hotcell(&["artifacts", "--json", runs[2]["id"].as_str().unwrap()]).json()["files"][0];
    assert_eq!(json!([file["path"], file["change"], file["size"]]), json!(["notes", "changed", 4]));

    let bundle = lab.hotcell(&["verify", "--json", &format!("{samples}/bundle.tar")]).json();
    assert_eq!((&bundle["checkpoints"], &bundle["findings"]), (&json!(2), &json!([])));
}
