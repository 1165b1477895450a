use hotcell_credentials::Verdict;
use proptest::prelude::*;

use super::*;
use crate::allowed::in_a_repository;
use crate::testing::Repository;
use crate::without_credentials;

const CORE: &str = "# mine\n[core]\n\trepositoryformatversion = 0 ; why\n";
const ORIGIN: &str = "[remote \"origin\"]\n\turl = https://me:s3cr3tpass@a.test/r\n\
                      \tfetch = +refs/heads/*:refs/remotes/origin/*\n";

/// Merges as the guard does.
fn judged(onto: &str, before: &str, after: &str) -> (String, Vec<String>) {
    let persons = config::parse(onto.as_bytes()).unwrap();
    let allows =
        |it: &Setting| in_a_repository(it) && !(holds_credential(it) && persons.contains(it));
    let merged = merge(onto.as_bytes(), before.as_bytes(), after.as_bytes(), &allows).unwrap();
    (String::from_utf8(merged.text).unwrap(), merged.refused)
}

fn shown(text: &str) -> String {
    match without_credentials(text.as_bytes()).verdict {
        Verdict::Cleaned(clean) => String::from_utf8(clean).unwrap(),
        _ => text.to_owned(),
    }
}

/// What real git makes of a repository's configuration.
fn after_git(text: &str, words: &str) -> String {
    let repository = Repository::new("sha1");
    repository.write(".git/config", text);
    repository.git(words);
    std::fs::read_to_string(repository.common().join("config")).unwrap()
}

fn in_a_cell(onto: &str, words: &str) -> (String, Vec<String>) {
    judged(onto, &shown(onto), &after_git(&shown(onto), words))
}

#[test]
fn allowed_commands_give_what_git_makes_outside() {
    let extras = [
        "",
        "[alias]\n\tl = \"!f() { echo \\\"a\\\\b\\\"; }; f\"\n",
        "[alias]\n\tl = log \\\n\t\t--oneline\n",
        "[Alias.X] l = log\n",
        ORIGIN,
    ];
    for extra in extras {
        let onto = format!("{CORE}[remote \"b\"]\n\turl = ../b\n[user]\n\tname = x\n{extra}");
        for words in [
            "remote add up https://b.test/r",
            "remote set-url b ../c",
            "remote set-url --add b ../c",
            "remote remove b",
            "config user.email a@b.test",
            "config user.name x",
        ] {
            assert_eq!(in_a_cell(&onto, words), (after_git(&onto, words), vec![]), "{words}");
        }
    }
}

#[test]
fn a_refused_key_is_left_out_and_the_rest_lands() {
    let onto = format!("{CORE}\tpager = less\n");
    let after = format!("{CORE}\teditor = x\n\teditor = y\n[user]\nname = \" a#\"\n");
    let (text, refused) = judged(&onto, &onto, &after);
    assert_eq!(text, format!("{onto}[user]\n\tname = \" a#\"\n"));
    assert_eq!(refused, ["core.editor", "core.pager"]);
    assert!(merge(b"", b"", b"[core", &|_| true).is_none());
}

#[test]
fn the_order_of_the_persons_settings_stays() {
    let (pager, include) = ("[core]\n\tpager = a\n", "[include]\n\tpath = b\n");
    let (onto, user) = (format!("{pager}{include}"), "[user]\n\tname = a\n");
    assert_eq!(judged(&onto, &onto, &format!("{include}{pager}")), (onto.clone(), vec![]));
    assert_eq!(judged(&onto, &onto, &format!("{include}{pager}{user}")).0, onto + user);

    let onto = "[core]\nfsmonitor = x\nfsmonitor = false\n";
    let swapped = judged(onto, onto, "[core]\nfsmonitor = false\nfsmonitor = x\n");
    assert_eq!(swapped, (onto.to_owned(), vec!["core.fsmonitor".to_owned()]));
}

#[test]
fn text_with_two_readings_is_written_anew() {
    for after in [
        "\u{feff}[user]\nname = a\n",
        "[user] name = a\n",
        "[user]\r\nname = a\r\n",
        "[user]\nname = \\\na\n",
        "[user]\nname = a\n#\0\n",
        "[user]\nname = a\n[a.b]\n",
    ] {
        assert_eq!(judged("", "", after), ("[user]\n\tname = a\n".to_owned(), vec![]), "{after:?}");
    }
    for after in ["[user]\nname = a\0b\n", "[user]\nname = a\rb\n", "[a.b \"c\"]\nd\n", "d\n"] {
        let merged = merge(b"", b"", after.as_bytes(), &|_| true).unwrap();
        assert_eq!((merged.text.len(), merged.refused.len()), (0, 1), "{after:?}");
    }
}

#[test]
fn a_renamed_remote_keeps_its_credential() {
    let (onto, words) = (format!("{CORE}{ORIGIN}"), "remote rename origin up");
    let outside = after_git(&onto, words);
    assert_eq!(in_a_cell(&onto, words), (outside.clone(), vec![]));
    assert_eq!(judged(&onto, &onto, &outside), (outside, vec![]));

    // A copy gets none, and a move to a key that is refused is no move.
    let (text, _) = in_a_cell(&onto, "remote add copy https://a.test/r");
    assert_eq!(text.matches("s3cr3tpass").count(), 1);
    let after = shown(&onto).replace("\"origin\"]", "\"up\"]\nurl = ext::x");
    let (text, refused) = judged(&onto, &shown(&onto), &after);
    assert_eq!(refused, ["remote.up.url", "remote.origin.url"]);
    assert!(text.contains("[remote \"origin\"]\n\turl = https://me:s3cr3tpass@a.test/r\n"));
}

#[test]
fn a_credential_is_dropped_only_if_all_is_allowed() {
    let onto = format!("{CORE}{ORIGIN}");
    for words in ["remote set-url origin https://b.test/r", "remote remove origin"] {
        let (text, refused) = in_a_cell(&onto, words);
        assert!(text.contains("me:s3cr3tpass@a.test") && !text.contains("b.test"), "{text}");
        assert_eq!(refused, ["remote.origin.url"]);
        let (before, after) = (shown(&onto), after_git(&shown(&onto), words));
        let merged = merge(onto.as_bytes(), before.as_bytes(), after.as_bytes(), &|_| true);
        assert_eq!(merged.unwrap().text, after_git(&onto, words).as_bytes());
    }
    let own = "remote add own https://cell:itsownpass@b.test/r";
    assert_eq!(in_a_cell(&onto, own), (after_git(&onto, own), vec![]));
}

#[test]
fn a_credential_that_the_cell_did_not_see_goes_nowhere_else() {
    let header = "\textraheader = Authorization: Bearer abc\n";
    let add = "config remote.up.url https://b.test/r";
    let scoped = format!("{CORE}[http \"https://a.test/\"]\n{header}");
    assert_eq!(in_a_cell(&scoped, add), (after_git(&scoped, add), vec![]));
    for onto in [format!("{CORE}[http]\n{header}"), format!("{CORE}[remote \"up\"]\n\toauth = a\n")]
    {
        assert_eq!(in_a_cell(&onto, add), (onto, vec!["remote.up.url".to_owned()]));
    }

    let onto = "[url \"https://me:s3cr3tpass@a.test/\"]\n\tinsteadOf = a:\n";
    let after = shown(onto) + "\tinsteadOf = b:\n";
    let merged = merge(onto.as_bytes(), shown(onto).as_bytes(), after.as_bytes(), &|_| true);
    let expected = format!("{onto}[url \"https://a.test/\"]\n\tinsteadof = b:\n");
    assert_eq!(merged.unwrap().text, expected.as_bytes());
}

#[test]
fn what_the_person_changed_meanwhile_stays() {
    let before = "[user]\n\tname = a\n[remote \"o\"]\n\tfetch = 1\n";
    let onto = "[user]\n\tname = b # new\n\temail = e\n[remote \"o\"]\n\tfetch = 1\n\tfetch = 2\n";
    let after = "[user]\n\tname = c\n[remote \"o\"]\n\tfetch = 1\n\tfetch = 3\n";
    let expected = "[user]\n\tname = c\n\t# new\n\temail = e\n\
                    [remote \"o\"]\n\tfetch = 1\n\tfetch = 3\n\tfetch = 2\n";
    assert_eq!(judged(onto, before, after), (expected.to_owned(), vec![]));
    assert_eq!(judged(expected, before, after), (expected.to_owned(), vec![]));
}

fn any_file() -> impl Strategy<Value = String> {
    let line = prop::sample::select(vec![
        "[a]\n",
        "[b]\n",
        "[a] ",
        " [a \"s\\\"\"]\n",
        "[a.s]\r\n",
        "ok = 1\n",
        "ok = 2 # c\n",
        "ok\n",
        "ok = \"x\\\\\" y\\\n z\n",
        "no = 1\n",
        "no = 2\n",
        "\n",
        "; c\\\n",
        "ok = \"\" a\\tb \"\"\n",
    ]);
    prop::collection::vec(line, 0..10).prop_map(|lines| format!("[a]\n{}", lines.concat()))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn git_reads_the_admitted_keys_and_no_others(onto in any_file(), after in any_file()) {
        let (old, new) = (onto.as_bytes(), after.as_bytes());
        let text = merge(old, old, new, &|it| it.key == "ok").unwrap().text;
        let with_key = |text: &[u8], key: &str| {
            let mut settings = config::parse(text).unwrap();
            settings.retain(|it| it.key == key);
            if key == "ok" {
                settings.sort_by_key(Setting::name);
            }
            settings
        };
        prop_assert_eq!(with_key(&text, "no"), with_key(old, "no"));
        prop_assert_eq!(with_key(&text, "ok"), with_key(new, "ok"));

        let repository = Repository::new("sha1");
        repository.write("merged", &text);
        let listed = config::parse(&text).unwrap().into_iter().map(|it| match &it.value {
            Some(value) => format!("{}\n{}\0", it.name(), String::from_utf8_lossy(value)),
            None => format!("{}\0", it.name()),
        });
        prop_assert_eq!(repository.git("config -f merged -lz"), listed.collect::<String>());
    }
}
