//! Stores of each version.

use std::fs;
use std::time::Instant;

use hotcell_tests::{Lab, Mcp, hotcell_binary, repository};
use serde_json::{Value, json};

use super::super::{assert_is, checkpoints, copy, copy_of, files_in, paths, store_of, why};
use super::hex;

/// A lab whose checkpoints are a stored sample.
fn with_sample(name: &str) -> Lab {
    let lab = Lab::new();
    lab.hotcell(&["checkpoint"]).ok();
    let (store, sample) = (store_of(&lab), repository().join("tests/samples").join(name));
    lab.host(&format!(
        "rm -r {store:?} && cp -r {sample:?} {store:?} && chmod -R u+w,go= {store:?}"
    ))
    .ok();
    lab
}

#[test]
fn the_stored_sample_of_version_1_opens() {
    let lab = with_sample("checkpoints-v1");
    lab.hotcell(&["verify"]).ok();
    let listed = checkpoints(&lab);
    let causes: Value = listed.iter().map(|it| it["cause"].clone()).collect();
    assert_eq!(causes, json!(["manual", "auto", "undo"]));
    assert_eq!(
        [&listed[1]["work"][0]["what"], &listed[1]["git"]["branch"]],
        ["echo two >>text", "refs/heads/main"]
    );
    assert!(lab.hotcell(&["diff", "2"]).ok().ends_with(" one\n+two"));

    let result = lab.hotcell(&["restore", "--yes", "--json", "sample"]).json();
    assert_eq!(
        [".git", "out.log", ".env"].map(|it| why(&result, it)),
        ["git", "ignored", "private"].map(Some)
    );
    assert!(paths(&result["changed"]).contains(&"empty"));
    assert_eq!(checkpoints(&lab)[3]["work"][0]["what"], "sleep 600");
    let facts = lab
        .host(r"cat text $'caf\xe9 100%'; stat -c %a bin/run; readlink many/513; ls many | wc -l");
    assert_eq!(facts.ok(), "one\nodd\n755\nx\n513");

    // The same files give the same manifests as they did then.
    lab.host("git init -q && echo x | tee out.log .env").ok();
    lab.hotcell(&["checkpoint"]).ok();
    let log = files_in(&store_of(&lab).join("log"));
    let trees = [&log[0], &log[log.len() - 1]].map(|file| {
        let (text, name) = (fs::read_to_string(file).unwrap(), file.to_string_lossy());
        let manifest: std::collections::BTreeMap<String, Value> =
            serde_json::from_str(&text).unwrap();
        assert!(
            serde_json::to_string(&manifest).unwrap() == text
                && name.contains(&hex(text.as_bytes()))
        );
        manifest["tree"].clone()
    });
    assert_eq!(trees[0], trees[1]);
}

#[test]
fn a_newer_store_is_refused_untouched() {
    let lab = with_sample("checkpoints-v1");
    let store = store_of(&lab);
    fs::write(store.join("format.json"), r#"{"version":3}"#).unwrap();
    let before = copy_of(&store);
    for command in [&["checkpoint"][..], &["diff"], &["undo", "--yes"], &["gc"]] {
        lab.hotcell(command).refused("a newer hotcell");
    }
    assert_eq!(lab.hotcell(&["verify", "--repair"]).status, 1);
    let mut mcp = Mcp::start(&lab);
    mcp.exec("touch f").notes("could not be checkpointed").notes("a newer hotcell").stdout();
    mcp.finish();
    assert!(copy_of(&store) == before);
}

#[test]
fn version_1_becomes_version_2_by_steps_that_may_be_killed() {
    const KILLS: u32 = 12;
    let lab = with_sample("checkpoints-v1");
    let store = store_of(&lab);
    let format = || fs::read_to_string(store.join("format.json")).unwrap();
    let versions = || -> String {
        let packs = files_in(&store.join("packs"));
        packs.iter().map(|pack| char::from(fs::read(pack).unwrap()[14])).collect()
    };
    lab.host(&format!("cp -a {store:?} ~/old")).ok();
    lab.hotcell(&["verify"]).ok();
    assert_eq!([format(), versions()], [r#"{"version":1}"#, "11"]);
    let gc = ["gc", "--max-age", "3650d"];
    let begun = Instant::now();
    lab.hotcell(&gc).ok();
    let took = begun.elapsed();
    assert_eq!([format(), versions()], [r#"{"version":2}"#, "2"]);
    lab.hotcell(&["restore", "--yes", "sample"]).ok();
    assert_eq!(lab.read("text"), "one\n");
    let whole = copy(&lab);

    for kill in 0..KILLS {
        lab.host(&format!("rm -r {store:?} text && cp -a ~/old {store:?}")).ok();
        let mut killed = lab.command(hotcell_binary()).args(gc).spawn().unwrap();
        std::thread::sleep(took * kill / KILLS);
        killed.kill().unwrap();
        killed.wait().unwrap();
        lab.hotcell(&["verify"]).ok();
        lab.hotcell(&["restore", "--yes", "sample"]).ok();
        assert_is(&lab, &whole, "after a kill");
    }
}

#[test]
fn the_stored_sample_of_version_2_opens() {
    let lab = with_sample("checkpoints-v2");
    lab.hotcell(&["verify"]).ok();
    lab.hotcell(&["restore", "--yes", "5"]).ok();
    lab.host("yes chunk | head -c 600000 | cmp - large && seq 100 | cmp - compressed").ok();
    assert_eq!(lab.read("raw"), "short\n");
    assert!(lab.hotcell(&["restore", "--yes", "2"]).stdout.contains("to make room"));
}

#[test]
fn the_stored_sample_of_a_journal_opens() {
    let lab = with_sample("checkpoints-v2-journal");
    lab.hotcell(&["verify"]).ok();
    // A call has edited and renamed, and a job whose brain was killed has deleted a file.
    lab.host("mkdir to && echo one >to/text && echo new >edited").ok();
    let by_job = checkpoints(&lab).pop().unwrap();
    assert_eq!([&by_job["work"][0]["tool"], &by_job["changed"]], [&json!("job"), &json!(1)]);
    lab.hotcell(&["undo", "--yes", by_job["id"].as_str().unwrap()]).ok();
    lab.hotcell(&["undo", "--yes"]).ok();
    assert_eq!(
        lab.host("cat from/text edited deleted; ls").ok(),
        "one\nold\nwords\ndeleted\nedited\nfrom"
    );
}
