//! A whole `hotcell.toml`, as it comes with a clone, in any encoding.
#![no_main]

mod scratch;

use hotcell_places::Places;
use hotcell_policy::Request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    scratch::write("home/project/hotcell.toml", input);
    let home = scratch::FOLDER.join("home");
    let places = Places {
        config: home.join(".config/hotcell"),
        state: home.join(".local/state/hotcell"),
        runtime: scratch::FOLDER.join("run/hotcell"),
        own_as_named: Default::default(),
        workspace: home.join("project"),
        reached_by: Vec::new(),
        home_as_named: home.clone(),
        home,
    };
    match hotcell_policy::review(&places, &Request::default()) {
        Ok(review) => {
            let shown = review.policy.to_toml();
            assert_harmless(&shown);
            shown.parse::<toml::Table>().expect("`policy show` prints TOML");
            assert_eq!(review.policy.digest().len(), 64);
            assert_eq!(review.untrusted.len(), review.widenings.len());
        }
        Err(error) => assert_harmless(&format!("{error:#}")),
    }
});

/// A person reads it on a terminal, to decide whether to trust the file.
fn assert_harmless(shown: &str) {
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
}
