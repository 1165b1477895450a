//! The real Claude Code and Codex work from a subscription login under the shipped tables. The
//! login has expired at the start, and is revoked in mid-session. No live service is used.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hotcell_tests::{Outcome, hotcell_binary, repository};
use serde_json::{Value, json};

use super::real::{CLAUDE, CODEX, put_on_path, script, stand_in_for};
use crate::init::clients::{Client, MODEL};
use crate::init::settings;

/// Counts the places in the cell that have a token, then those that have a placeholder.
const SEARCH: &str = "for text in 'real-toke[n]' 'hotcell-placeholde[r]'; do \
    grep -lsa \"$text\" /proc/[0-9]*/environ /proc/[0-9]*/cmdline \
        $(find ~ /tmp /var/tmp /run /dev/shm -type f -size -9M) | wc -l; done | xargs echo found";

/// Runs `argv` against a login of this generation, and returns its outcome and the report.
fn run(client: &Client, generation: u32, argv: &[&str], calls: Value) -> (Outcome, Value) {
    let mut command = client.lab.command(&client.python);
    command.arg("-B").arg(repository().join("tests/python/subscription_client.py"));
    command.arg(client.lab.path("~/report.json")).arg(calls.to_string()).args(argv);
    let outcome = Outcome::of(command.env("STAND_IN_GENERATION", generation.to_string()));
    (outcome, settings(&client.lab, "~/report.json"))
}

/// Has the agent make `search` twice, with a renewal before each.
fn works_across_renewals(client: &Client, name: &str, more: &[&str], search: Value, file: &str) {
    let hotcell = hotcell_binary();
    let argv = [&[hotcell.to_str().unwrap(), "agent", name, "--prompt", "go", "--"], more].concat();
    let (ran, report) = run(client, 0, &argv, json!([search, search]));
    assert_eq!(ran.ok(), "done");
    assert!(
        !ran.stderr.contains("real-token") && !ran.stderr.contains("refused"),
        "{}",
        ran.stderr
    );
    assert_eq!(report["generation"], 2, "{}", report["refused"]);
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 2);
    for found in results.iter().map(Value::to_string) {
        assert!(found.contains("found 0 ") && !found.contains("found 0 0"), "{found}");
    }
    let lab = &client.lab;
    assert!(lab.read(file).contains("real-token-refresh-2"));
    let holders = [lab.path(file), lab.path("~/report.json")].map(|it| it.display().to_string());
    assert_eq!(lab.holders("~", "real-token"), holders);
}

#[test]
fn claude_code_works_from_a_login_and_never_has_a_token() {
    let Some(mut claude) = Client::new(CLAUDE) else { return };
    put_on_path(&mut claude, "claude");
    stand_in_for(&mut claude, &["api.anthropic.com", "platform.claude.com"]);
    let file = "~/.claude/.credentials.json";
    let login = json!({ "claudeAiOauth": {
        "accessToken": "real-token-expired",
        "refreshToken": "real-token-refresh-0",
        "expiresAt": 1000,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "team",
    }});
    claude.lab.write(file, login.to_string());
    works_across_renewals(&claude, "claude", &[], json!(["Bash", {"command": SEARCH}]), file);

    claude.lab.set_env("ANTHROPIC_BASE_URL", MODEL);
    claude.lab.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let (on_host, report) = run(&claude, 2, &["claude", "-p", "go"], json!([]));
    assert_eq!((&*on_host.ok(), &report["refused"]), ("done", &json!([])));
}

#[test]
fn codex_works_from_a_login_and_never_has_a_token() {
    let Some(mut codex) = Client::new(CODEX) else { return };
    put_on_path(&mut codex, "codex");
    stand_in_for(&mut codex, &["chatgpt.com", "auth.openai.com"]);
    let token =
        |claims: Value| format!("e30.{}.real-token", URL_SAFE_NO_PAD.encode(claims.to_string()));
    let account = json!({ "chatgpt_plan_type": "plus", "chatgpt_account_id": "account-7" });
    let tokens = json!({
        "id_token": token(json!({ "https://api.openai.com/auth": account })),
        "access_token": token(json!({ "exp": 1 })),
        "refresh_token": "real-token-refresh-0",
        "account_id": "account-7",
    });
    let file = "~/codex-home/auth.json";
    let login = json!({ "auth_mode": "chatgpt", "OPENAI_API_KEY": null, "tokens": tokens });
    let written = codex.lab.write(file, login.to_string());
    codex.lab.set_env("CODEX_HOME", written.parent().unwrap());
    let search = script("exec_command", json!({"cmd": SEARCH, "yield_time_ms": 30_000}));
    // The stand-in cannot unpack a request.
    let plain = ["-c", "features.enable_request_compression=false"];
    works_across_renewals(&codex, "codex", &plain, search, file);

    let (on_host, _) = run(&codex, 2, &["codex", "login", "status"], json!([]));
    on_host.says("Logged in using ChatGPT").ok();
}
