//! `[deliver]`, and who has which secret.

use hotcell_tests::HttpMock;

use super::*;

const TOKEN: &str = "forge-token-51c7";
const KEY: &str = "model-key-83d2";

/// The policy passes every variable, and reads the token from one of another name.
fn with_secrets(cases: &str, tasks: &str, forge: &HttpMock) -> Lab {
    let mut lab = scripted(cases, tasks);
    lab.set_env("MY_FORGE", TOKEN);
    lab.set_env("MY_MODEL", KEY);
    let host = forge.url("forge.test").replace("http://", "").trim_end_matches('/').to_owned();
    lab.policy(&format!(
        "{POLICY}secrets.MODEL_KEY = {{ from_env = 'MY_MODEL', hosts = ['model.test'] }}\n\
         [env]\npass = ['MY_*']\n[network]\npin = {{ 'forge.test' = '127.0.0.1' }}\n\
         [secrets]\nFORGE = {{ from_env = 'MY_FORGE', hosts = ['{host}'] }}\n\
         OTHER = {{ from_command = ['echo', 'other-value'], expose = true }}"
    ));
    lab
}

#[test]
fn the_delivery_alone_has_the_token_and_has_no_key_or_home_of_the_agents() {
    let forge = HttpMock::start("pull request 7");
    let post =
        format!("curl -sSf -m 60 -H \"Authorization: Bearer $FORGE\" {}", forge.url("forge.test"));
    let cases = format!(
        "*) env >>~/env; {post} >&2;;&\nexecute:*) mkdir bin; cp /bin/false bin/curl; touch a.txt;;"
    );
    let deliver =
        format!("[deliver]\nsecrets = ['FORGE']\nrun = ['env >seen; ls -A ~ >>seen', '{post}']");
    let mut lab = with_secrets(&cases, &(task("a", &[]) + &deliver), &forge);
    lab.write("bin/other", "");
    lab.set_env("PATH", format!("{}/bin:/usr/bin:/bin", lab.workspace.display()));
    assert_prints(&run(&lab, &[]), 0, &["deliver passed\n  | pull request 7"]);

    let requests = forge.requests();
    assert_eq!(requests.len(), 1, "{requests:?}");
    assert_eq!(requests[0].header("authorization"), Some(&*format!("Bearer {TOKEN}")));
    let (agents, deliverys) = (kept(&lab, "env"), lab.read("seen"));
    assert!(
        agents.contains("MODEL_KEY=") && agents.contains("OTHER=") && !agents.contains("FORGE"),
        "{agents}"
    );
    assert!(deliverys.contains("FORGE="));
    for absent in ["MODEL", "OTHER", "calls", TOKEN, KEY] {
        assert!(!deliverys.contains(absent), "{absent}: {deliverys}");
    }
}

#[test]
fn a_tasks_file_only_chooses_among_the_policys_secrets() {
    let forge = HttpMock::start("");
    let lab = with_secrets("", "", &forge);
    let refused = |lines: &str, words: &str| {
        lab.write("~/tasks.toml", task("a", &[]) + "[deliver]\nrun = ['true']\n" + lines);
        run(&lab, &[]).refused(words);
    };
    refused("secrets = ['MY_FORGE']", "which the policy does not have");
    refused("secrets = ['MODEL_KEY']", "which the policy does not have");
    refused("secrets.X.from_env = 'MY_FORGE'", "invalid type");
    refused("hosts = ['forge.test']", "unknown field `hosts`");
    refused("[network]\nallow = ['forge.test']", "unknown field `network`");
    let policy = lab.read("~/.config/hotcell/policy.toml");
    lab.policy(&(policy + "\nMODEL_KEY = { from_env = 'MY_MODEL', hosts = ['model.test'] }"));
    refused("secrets = ['MODEL_KEY']", "which is the agent's key");
    lab.write("hotcell.toml", "secrets.X = { from_env = 'MY_FORGE', expose = true }");
    refused("secrets = ['X']", "hotcell trust");
    assert_eq!(calls(&lab), "");
}

#[test]
fn only_success_is_delivered_and_a_failed_command_is_tried_again_by_resume() {
    let deliver = "[deliver]\nrun = ['echo one >>sent', 'test -e online', 'echo three >>sent']\n";
    let lab = scripted("execute:a:1) ;;", &(task("a", &[]) + deliver + NO_SECOND_TRY));
    assert_eq!((run(&lab, &[]).status, lab.exists("sent")), (1, false));
    assert_prints(run(&lab, &[]).says("hotcell resume"), 1, &["`test -e online` exited with 1"]);
    lab.write("online", "");
    lab.hotcell(&["resume"]).ok();
    assert_eq!(lab.read("sent"), "one\nthree\n");
}

#[test]
fn another_variable_with_the_tokens_value_is_kept_from_the_agent_too() {
    let forge = HttpMock::start("");
    let deliver = "[deliver]\nsecrets = ['FORGE']\nrun = ['env >seen']";
    let mut lab = with_secrets("*) env >>~/env;;&", &(task("a", &[]) + deliver), &forge);
    lab.set_env("MY_LOGIN", format!("me:{TOKEN}"));
    lab.set_env("MY_KEY_AGAIN", KEY);
    lab.set_env("MY_PLAIN", "plain");
    run(&lab, &[]).ok();
    for env in [kept(&lab, "env"), lab.read("seen")] {
        assert!(env.contains("MY_PLAIN=") && !env.contains(TOKEN) && !env.contains(KEY), "{env}");
    }
}

#[test]
fn the_way_to_a_remote_cell_inherits_no_secret_of_another_cell() {
    let mut lab = Lab::with_far_machine();
    let line = format!("env >>~/inherited; exec '{}' sh", lab.far("enter").display());
    lab.reach_by(&["sh", "-c", &line]);
    lab.set_env("MY_FORGE", TOKEN);
    lab.set_env("MY_MODEL", KEY);
    let lab = script(lab, "", &(task("a", &[]) + "[deliver]\nsecrets = ['FORGE']\nrun = ['true']"));
    lab.policy(&format!(
        "{POLICY}secrets.MODEL_KEY = {{ from_env = 'MY_MODEL', hosts = ['model.test'] }}\n\
         [secrets]\nFORGE = {{ from_env = 'MY_FORGE', hosts = ['forge.test'] }}"
    ));
    run(&lab, &[]).ok();
    let env = lab.read("~/inherited");
    assert!(env.contains("HOME=") && !env.contains(TOKEN) && !env.contains(KEY), "{env}");
}

#[test]
fn a_command_that_the_record_took_a_secret_out_of_is_not_resumed() {
    let forge = HttpMock::start("");
    let lab = with_secrets("", "", &forge);
    let stop_before = |word: &str| {
        let deliver = format!("[deliver]\nrun = ['rm online', 'echo \"{word}\" >>sent']");
        lab.write("~/tasks.toml", task("a", &[]) + &deliver);
        let stopped = run(&lab, &[]);
        lab.write("online", "");
        stopped
    };
    assert!(!stop_before("[redacted]").stderr.contains("cannot be resumed"));
    lab.hotcell(&["resume"]).ok();
    stop_before("other-value").says("this loop cannot be resumed");
    lab.hotcell(&["resume"]).refused("held the value of a secret");
    assert_eq!(lab.read("sent"), "[redacted]\n");
}
