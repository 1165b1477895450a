//! The recorder and the archive together, for what no command reaches.

use std::fs;

use serde_json::{Value, json};

use super::*;

fn places() -> (tempfile::TempDir, Places) {
    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    let places = Places {
        home: at("home"),
        reached_by: Vec::new(),
        home_as_named: at("home"),
        config: at("config"),
        state: at("state"),
        runtime: at("runtime"),
        own_as_named: ["config", "state", "runtime"].map(at),
        workspace: at("project"),
    };
    (scratch, places)
}

fn read(places: &Places, recorder: &Recorder) -> Chain {
    let mut archive = Archive::open(places).unwrap();
    let run = archive.find(Some(&recorder.run_id()[..6]), &places.workspace).unwrap();
    archive.whole_chain(&run.id).unwrap()
}

fn fields(chain: &Chain, kind: &str) -> Vec<Value> {
    chain.events().filter(|event| event.kind == kind).map(|event| event.fields).collect()
}

#[tokio::test]
async fn a_durable_event_is_there_at_once_and_whole_but_for_secrets() {
    let (_scratch, places) = places();
    let recorder = Recorder::default();
    assert!(recorder.durable("step", json!({})).await.is_err());
    recorder.open_resumable(&places, "loop", Some("0123456789ab"));
    recorder.hide(b"hunter2");
    let long = "password=x ".repeat(20_000);
    recorder.durable("step", json!({"prompt": long, "reply": "hunter2"})).await.unwrap();
    let chain = read(&places, &recorder);
    assert!(fields(&chain, "step") == [json!({"prompt": long, "reply": "[redacted]"})]);
    assert_eq!((chain.run.resumes.as_deref(), chain.run.resumable), (Some("0123456789ab"), true));

    let huge = recorder.durable("step", "x".repeat(recorder::MOST_QUEUED).into()).await;
    assert!(huge.unwrap_err().to_string().contains("over 4 MiB"));
    recorder.durable("finished", json!({})).await.unwrap();
    assert_eq!(recorder.close(json!({})).await, [""; 0]);
    let run = read(&places, &recorder).run;
    assert_eq!((run.state, run.resumable), (State::Ended, false));
}

#[tokio::test]
async fn events_wait_for_a_disk_that_fails_and_those_that_cannot_are_counted() {
    let (_scratch, places) = places();
    fs::write(&places.state, "in the way").unwrap();
    let recorder = Recorder::default();
    recorder.open(&places, "mcp");
    let (sent, text) = (1000, "x".repeat(10_000));
    (0..sent).for_each(|_| recorder.event("call", json!({"text": text})));
    assert!(recorder.durable("step", json!({})).await.is_err());
    assert!(recorder.durable("step", json!({})).await.is_err());
    assert_eq!(recorder.take_notes().len(), 1);

    fs::remove_file(&places.state).unwrap();
    recorder.durable("mended", json!({})).await.unwrap();
    assert_eq!(recorder.close(json!({})).await, [""; 0]);
    let chain = read(&places, &recorder);
    let kept = fields(&chain, "call").len();
    assert!((400..=recorder::MOST_QUEUED / text.len()).contains(&kept), "{kept}");
    assert_eq!(fields(&chain, "dropped"), [json!({"count": sent - kept})]);
    assert_eq!(fields(&chain, "step").len(), 0);
}

#[tokio::test]
async fn a_secret_across_the_cut_of_a_long_text_leaves_nothing() {
    let (_scratch, places) = places();
    let recorder = Recorder::default();
    recorder.open(&places, "mcp");
    recorder.hide(b"QQQQQQQQQQQQQQQQ");
    recorder.event("call", json!({"text": "QQQQQQQQQQQQQQQQ ".repeat(3000)}));
    recorder.close(json!({})).await;
    let call = fields(&read(&places, &recorder), "call")[0].to_string();
    assert!(!call.contains('Q') && call.contains("bytes left out"));
}

#[tokio::test]
async fn every_flipped_byte_of_a_spool_is_found_and_no_cut_of_an_open_one_is_damage() {
    let (_scratch, places) = places();
    let recorder = Recorder::default();
    recorder.open(&places, "run");
    recorder.event("command", json!({"line": "true"}));
    recorder.close(json!({})).await;
    let (id, archive) = (recorder.run_id(), Archive::unopened(Layout::of(&places)).unwrap());
    let path = archive.layout.spool(id);
    let whole = fs::read(&path).unwrap();
    let is_sound = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        archive.spooled(id).is_ok_and(|spooled| {
            spooled.is_none_or(|(chain, _)| {
                chain.run.state != State::Running && check::problems(&chain).is_empty()
            })
        })
    };
    assert!(is_sound(&whole));
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(!is_sound(&flipped), "byte {at}");
    }
    let open = String::from_utf8(whole.clone()).unwrap().replacen("done", "open", 1);
    for length in 0..whole.len() {
        assert!(is_sound(&open.as_bytes()[..length]), "cut at {length}");
        assert_eq!(is_sound(&whole[..length]), length < spool::DONE.len(), "cut at {length}");
    }
}
