//! How much of one step reaches the next.

use super::{NO_SECOND_TRY, calls, kept, run, scripted, task};

#[test]
fn a_reply_is_read_in_the_first_and_last_256_kib() {
    for (lines, is_read) in [(250 << 7, true), (260 << 7, false)] {
        let talk = format!("yes 1234567 | head -n {lines}");
        let cases = format!("review:*) {talk}; pass; {talk};;");
        let lab = scripted(&cases, &(task("a", &[]) + NO_SECOND_TRY));
        let outcome = run(&lab, &[]);
        assert_eq!(outcome.status == 0, is_read, "{outcome:#?}");
        assert!(calls(&lab).contains("review:a"));
    }
}

#[test]
fn a_reason_is_cut_to_6_kib() {
    let cases = "review:a:[12]) fail $(head -c $((6143 + ${turn##*:})) /dev/zero | tr '\\0' '~');;";
    let lab = scripted(cases, &(task("a", &[]) + "[budgets]\nrevisions = 2"));
    run(&lab, &[]).ok();
    assert!(kept(&lab, "execute:a:2").contains(&"~".repeat(6144)));
    assert!(kept(&lab, "execute:a:3").contains("~\n[1 bytes left out]\n~"));
}

#[test]
fn a_prompt_has_the_patches_that_fit_in_48_kib_and_names_the_others() {
    let cases = "execute:*) seq 100001 105000 >a.txt; seq 200001 201000 >b.txt; echo end >c.txt;;";
    let lab = scripted(cases, &task("a", &[]));
    run(&lab, &[]).ok();
    let prompt = kept(&lab, "review:a:1");
    assert!(["+105000", "added b.txt", "+end"].iter().all(|it| prompt.contains(it)), "{prompt}");
    assert!(!prompt.contains("+200001"));
}
