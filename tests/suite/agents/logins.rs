//! A subscription login is lent, renewed at the broker, and stays valid on the host. A shell plays
//! the agent.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use hotcell_tests::{HttpMock, Lab, Outcome, Process, children, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

const FILE: &str = "~/.bot/.credentials.json";
/// In the year 2286.
const FAR: u64 = 9_999_999_999_999;

/// The API and the token endpoint. The tokens of each generation end those before them.
struct Service {
    lab: Lab,
    api: HttpMock,
    endpoint: HttpMock,
    generation: Arc<Mutex<u32>>,
    /// The endpoint answers only while nobody holds this.
    gate: Arc<Mutex<()>>,
}

fn login(generation: u32, expires: u64) -> Value {
    json!({
        "claudeAiOauth": {
            "accessToken": format!("real-access-{generation}"),
            "refreshToken": format!("real-refresh-{generation}"),
            "expiresAt": expires,
            "scopes": ["user:inference"],
        },
        "mcpOAuth": { "other": "kept" },
    })
}

fn reply(status: u16, body: &str) -> Vec<u8> {
    let length = body.len();
    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
        .into()
}

impl Service {
    fn with_login(expires: u64) -> Self {
        let (generation, gate) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(())));
        let now = generation.clone();
        let api = HttpMock::serving(move |request, mut stream| {
            let now = *now.lock().unwrap();
            let given = request.header("authorization").unwrap_or_default();
            let status = if given == format!("Bearer real-access-{now}") { 200 } else { 401 };
            stream.write_all(&reply(status, &format!("{given} real-refresh-{now} real-access-0")))
        });
        let (now, open) = (generation.clone(), gate.clone());
        let endpoint = HttpMock::serving(move |request, mut stream| {
            drop(open.lock());
            let mut now = now.lock().unwrap();
            let asked: Value = serde_json::from_slice(&request.body)?;
            if asked["refresh_token"] != format!("real-refresh-{now}") {
                return stream.write_all(&reply(400, &asked.to_string()));
            }
            *now += 1;
            let (access, refresh) = (format!("real-access-{now}"), format!("real-refresh-{now}"));
            let tokens =
                json!({ "access_token": access, "refresh_token": refresh, "expires_in": 3600 });
            stream.write_all(&reply(200, &tokens.to_string()))
        });
        let service = Self { lab: Lab::new(), api, endpoint, generation, gate };
        service.lab.write(FILE, login(0, expires).to_string());
        service.policy("");
        service
    }

    fn policy(&self, more: &str) {
        self.lab.policy(&format!(
            "{more}\n[agents.bot]\ncommand = ['bash', '-c']\nfolder = '~/.bot'\n\
             folder_env = 'BOT_HOME'\nbase_url_env = 'BOT_URL'\n\
             secrets.BOT_KEY = {{ from_env = 'BOT_KEY', hosts = ['localhost:{0}'] }}\n\
             [agents.bot.login]\nkind = 'claude'\nhosts = ['localhost:{0}']\n\
             rules = ['GET /model']\ntoken_url = '{1}token'",
            self.api.port,
            self.endpoint.url("localhost"),
        ));
    }

    /// A line that prints the reply and its status.
    fn ask(&self, path: &str) -> String {
        let url = self.api.url("localhost");
        format!(
            "curl -sS -w ' %{{http_code}}\\n' -H \"Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN\" \
             {url}{path}"
        )
    }

    fn run(&self, line: &str) -> Outcome {
        self.lab.hotcell(&["agent", "bot", "--", line])
    }

    fn stored(&self) -> Value {
        serde_json::from_str(&self.lab.read(FILE)).unwrap()
    }

    #[track_caller]
    fn assert_renewed(&self, times: usize) {
        assert_eq!(self.endpoint.requests().len(), times);
        let live = format!("real-refresh-{}", self.generation.lock().unwrap());
        assert_eq!(self.stored()["claudeAiOauth"]["refreshToken"], live);
    }

    /// Starts a request in a cell, and waits until its renewal has begun.
    fn start_renewal(&self) -> Process {
        let cell = self.lab.start(&["agent", "bot", "--", &self.ask("model")]);
        eventually("the endpoint is asked", || !self.endpoint.requests().is_empty());
        cell
    }
}

#[test]
fn an_expired_login_is_renewed_and_written_back_and_no_token_is_seen() {
    let service = Service::with_login(1);
    let lab = &service.lab;
    // As a manager of dotfiles and an editor on Windows leave it.
    let real = lab.write("~/dotfiles/login.json", format!("\u{feff}{}\r\n", login(0, 1)));
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::remove_file(lab.path(FILE)).unwrap();
    symlink(&real, lab.path(FILE)).unwrap();

    let ran = service.run(&format!("{0}; {0}; env; cat {FILE} {real:?}", service.ask("model")));
    assert_eq!(ran.stdout.matches("Bearer ************* ").count(), 2, "{}", ran.stdout);
    assert_eq!(ran.stdout.matches(" 200\n").count(), 2);
    assert!(!ran.stdout.contains("real-") && !ran.stderr.contains("real-"), "{}", ran.stdout);
    service.assert_renewed(1);
    let stored = service.stored();
    assert_eq!(stored["mcpOAuth"]["other"], "kept");
    assert_eq!(stored["claudeAiOauth"]["scopes"], json!(["user:inference"]));
    assert!(lab.path(FILE).is_symlink());
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(lab.holders("~", "real-access"), [real.to_str().unwrap()]);
    assert_eq!(lab.host("find ~/.bot* ~/dotfiles -name '*.lock' -o -name '.hotcell*'").ok(), "");
}

#[test]
fn the_token_goes_only_where_the_rules_say_and_no_request_asks_for_more() {
    let service = Service::with_login(FAR);
    let (api, endpoint) = (service.api.url("localhost"), service.endpoint.url("localhost"));
    let line = format!(
        "{}; {}; curl -sS -H \"X-Echo: $CLAUDE_CODE_OAUTH_TOKEN\" {api}model; curl -sS {endpoint}token",
        service.ask("model"),
        service.ask("create_api_key"),
    );
    let ran = service.run(&line);
    assert!(ran.stdout.contains(" 200\n") && ran.stdout.contains(" 403\n"), "{}", ran.stdout);
    let refusal = ran.stdout.lines().find(|line| line.contains("create_api_key")).unwrap();
    assert!(!refusal.contains("hotcell approve"), "{refusal}");
    let heard = service.api.requests();
    assert_eq!(heard.iter().map(|it| &*it.path).collect::<Vec<_>>(), ["/model", "/model"]);
    assert_eq!(heard[1].header("x-echo"), Some("hotcell-placeholder-claude-login"));
    service.assert_renewed(0);
    service.lab.cell(&service.ask("model")).denied("curl");
}

#[test]
fn a_revoked_token_is_replaced_once_and_the_client_is_told_to_try_again() {
    let service = Service::with_login(FAR);
    let mut revoked = login(0, FAR);
    revoked["claudeAiOauth"]["accessToken"] = json!("real-revoked");
    service.lab.write(FILE, revoked.to_string());
    let printed = service.run(&format!("{0}; {0}", service.ask("model"))).ok();
    assert!(printed.contains(" 503\n") && printed.ends_with(" 200"), "{printed}");
    service.assert_renewed(1);
}

#[test]
fn cells_that_need_a_renewal_at_once_spend_the_refresh_token_once() {
    let service = Service::with_login(1);
    let closed = service.gate.lock().unwrap();
    let first = service.start_renewal();
    let line = format!("{0} & {0} & touch asked; wait", service.ask("model"));
    let second = service.lab.start(&["agent", "bot", "--", &line]);
    eventually("the second cell asks", || service.lab.exists("asked"));
    assert!(service.lab.exists("~/.bot/.oauth_refresh.lock") && service.lab.exists("~/.bot.lock"));
    drop(closed);
    assert!(first.finish().ok().ends_with(" 200"));
    assert_eq!(second.finish().ok().matches(" 200").count(), 2);
    service.assert_renewed(1);
}

#[test]
fn a_renewal_by_the_hosts_client_is_awaited_and_an_abandoned_lock_is_not() {
    let service = Service::with_login(1);
    let (lab, lock) = (&service.lab, service.lab.path("~/.bot.lock"));
    fs::create_dir(&lock).unwrap();
    let cell = lab.start(&["agent", "bot", "--", &service.ask("model")]);
    eventually("the cell waits for the second lock", || lab.exists("~/.bot/.oauth_refresh.lock"));
    *service.generation.lock().unwrap() = 1;
    lab.write(FILE, login(1, FAR).to_string());
    fs::remove_dir(&lock).unwrap();
    assert!(cell.finish().ok().ends_with(" 200"));
    service.assert_renewed(0);

    lab.write(FILE, login(1, 1).to_string());
    fs::create_dir(&lock).unwrap();
    File::open(&lock).unwrap().set_modified(SystemTime::now() - Duration::from_secs(90)).unwrap();
    assert!(service.run(&service.ask("model")).ok().ends_with(" 200"));
    service.assert_renewed(1);
}

#[test]
fn a_client_without_a_lock_that_wins_the_race_keeps_its_tokens() {
    let service = Service::with_login(1);
    let closed = service.gate.lock().unwrap();
    let cell = service.start_renewal();
    *service.generation.lock().unwrap() = 1;
    service.lab.write(FILE, login(1, FAR).to_string());
    drop(closed);
    assert!(cell.finish().ok().ends_with(" 200"));
    assert_eq!(service.stored(), login(1, FAR));
}

#[test]
fn a_cell_that_ends_in_mid_renewal_still_saves_the_tokens() {
    let service = Service::with_login(1);
    let closed = service.gate.lock().unwrap();
    let cell = service.start_renewal();
    cell.signal(Signal::TERM);
    // The monitor stays until the brain has gone.
    eventually("the cell is gone", || {
        children(cell.id()).into_iter().flat_map(children).count() == 0
    });
    drop(closed);
    assert_ne!(cell.finish().status, 0);
    service.assert_renewed(1);
}

#[test]
fn a_logout_in_mid_renewal_stands() {
    let service = Service::with_login(1);
    let closed = service.gate.lock().unwrap();
    let cell = service.start_renewal();
    fs::remove_file(service.lab.path(FILE)).unwrap();
    drop(closed);
    assert!(cell.finish().ok().ends_with(" 401"));
    assert!(!service.lab.exists(FILE));
}

#[test]
fn a_file_that_is_unreadable_in_mid_renewal_gets_the_tokens_later() {
    let service = Service::with_login(1);
    let (lab, closed) = (&service.lab, service.gate.lock().unwrap());
    let line = format!("{0}; touch asked; cat; {0}", service.ask("model"));
    let cell = lab.start(&["agent", "bot", "--", &line]);
    eventually("the endpoint is asked", || !service.endpoint.requests().is_empty());
    lab.write(FILE, "");
    drop(closed);
    eventually("the first request has failed", || lab.exists("asked"));
    lab.write(FILE, login(0, 1).to_string());
    assert!(cell.finish().ok().ends_with(" 200"));
    service.assert_renewed(1);
}

#[test]
fn a_cell_that_ends_waits_for_no_lock_and_spends_no_token() {
    let service = Service::with_login(1);
    fs::create_dir(service.lab.path("~/.bot.lock")).unwrap();
    let line = format!("{0} & {0} & cat", service.ask("model"));
    let cell = service.lab.start(&["agent", "bot", "--", &line]);
    eventually("it waits for the second lock", || service.lab.exists("~/.bot/.oauth_refresh.lock"));
    let start = Instant::now();
    cell.finish().ok();
    assert!(start.elapsed() < Duration::from_secs(30));
    assert!(!service.lab.exists("~/.bot/.oauth_refresh.lock"));
    service.assert_renewed(0);
}

#[test]
fn a_running_cell_follows_what_the_hosts_client_does_to_a_symlinked_login() {
    let other = "cp ~/login ~/other && ln -sf ~/other";
    for (change, status) in [("rm", 401), (other, 401), ("mv ~/renewed", 200)] {
        let service = Service::with_login(FAR);
        let lab = &service.lab;
        lab.host(&format!("mv {FILE} ~/login && ln -s ~/login {FILE}")).ok();
        let line = format!("touch started; cat; {}", service.ask("model"));
        let cell = lab.start(&["agent", "bot", "--", &line]);
        eventually("it has started", || lab.exists("started"));
        lab.write("~/renewed", login(1, 1).to_string());
        lab.host(&format!("{change} {FILE}")).ok();
        let is_renewed = status == 200;
        *service.generation.lock().unwrap() = is_renewed.into();
        assert!(cell.finish().ok().ends_with(&format!(" {status}")), "{change}");
        if is_renewed {
            service.assert_renewed(1);
        }
    }
}

#[test]
fn a_login_that_is_a_mount_is_renewed_only_if_it_can_be_written() {
    if !hotcell_tests::needs_root("it mounts") {
        return;
    }
    let service = Service::with_login(1);
    let run = |mode: &str| {
        let script =
            format!("mount --bind -o {mode} {FILE} {FILE} && $HOTCELL agent bot -- \"$0\"");
        let mut command = service.lab.command("unshare");
        command.env("HOTCELL", hotcell_tests::hotcell_binary());
        Outcome::of(command.args(["--mount", "bash", "-c", &script, &service.ask("model")])).ok()
    };
    assert!(run("ro").contains("cannot be replaced"));
    service.assert_renewed(0);
    assert!(run("rw").ends_with(" 200"));
    service.assert_renewed(1);
}

#[test]
fn a_disk_that_fills_in_mid_renewal_loses_no_token() {
    if !hotcell_tests::needs_root("it mounts") {
        return;
    }
    let mut service = Service::with_login(1);
    // The workspace that the cell has is another.
    service.lab.mount_tmpfs_on_workspace("size=1m");
    let file = service.lab.write("bot/.credentials.json", login(0, 1).to_string());
    service.lab.set_env("BOT_HOME", file.parent().unwrap());
    let (lab, closed) = (&service.lab, service.gate.lock().unwrap());
    let other = lab.write("~/other/file", "").with_file_name("");
    let line = service.ask("model");
    let cell = lab.start(&["agent", "bot", "--workspace", other.to_str().unwrap(), "--", &line]);
    eventually("the endpoint is asked", || !service.endpoint.requests().is_empty());
    lab.host("cat /dev/zero >filler").denied("No space");
    drop(closed);
    assert!(cell.finish().ok().ends_with(" 200"));
    assert!(lab.read(file).contains("real-refresh-1"));
}

#[test]
fn a_login_that_the_cell_could_see_by_another_way_is_not_lent() {
    let mut service = Service::with_login(FAR);
    service.lab.host(&format!("ln {FILE} twin")).ok();
    service.run("cat twin").refused("has another hard link");
    service.lab.host("rm twin").ok();
    service.run("true").ok();
    // The view has a folder of PATH as it has /opt, though no policy names it.
    service.lab.put_on_path(&["~/.bot"]);
    service.run("true").refused("is not lent to a cell that sees");
}

#[test]
fn a_login_that_has_ended_says_so_and_is_left_as_it_is() {
    let service = Service::with_login(1);
    *service.generation.lock().unwrap() = 5;
    let ran = service.run(&format!("{0}; {0}", service.ask("model")));
    assert_eq!(ran.stdout.matches("Log in with `claude` outside the cell").count(), 2);
    assert!(!ran.stdout.contains("real-") && !ran.stderr.contains("real-"));
    assert_eq!((service.endpoint.requests().len(), service.stored()), (1, login(0, 1)));
}

#[test]
fn no_token_is_spent_whose_successor_could_not_be_saved() {
    if hotcell_tests::is_root() {
        return hotcell_tests::not_for_this_user("root writes to any folder");
    }
    let service = Service::with_login(1);
    service.lab.host("chmod 500 ~/.bot").ok();
    assert!(service.run(&service.ask("model")).ok().contains("cannot be replaced"));
    service.assert_renewed(0);
    service.lab.host("chmod 700 ~/.bot").ok();
    assert!(service.run(&service.ask("model")).ok().ends_with(" 200"));
}

#[test]
fn a_key_goes_first_and_a_login_that_cannot_be_lent_says_why() {
    let mut service = Service::with_login(FAR);
    let listed = |lab: &Lab| lab.hotcell(&["agent", "--list", "--json"]).json()["agents"][0].take();
    assert_eq!(listed(&service.lab)["login"], json!(service.lab.path(FILE)));
    assert!(service.lab.hotcell(&["agent", "--list"]).ok().contains("with your login"));

    service.policy("mount = [{ host = '~/.bot' }]");
    service.run("true").refused("is not lent to a cell that sees");
    service.policy(&format!("network.deny = ['localhost:{}']", service.endpoint.port));
    service.run("true").refused("network.deny");
    service.policy("secrets.CLAUDE_CODE_OAUTH_TOKEN = { from_env = 'HOME', hosts = ['a.test'] }");
    service.run("true").refused("has a secret of its name");
    service.policy("");
    service.lab.set_env("BOT_URL", "https://gateway.test");
    service.run("true").refused("$BOT_URL names gateway.test:443");
    service.lab.set_env("BOT_URL", "");

    let moved = service.lab.write("~/moved/other", "").with_file_name(".credentials.json");
    service.lab.set_env("BOT_HOME", moved.parent().unwrap());
    service.run("true").refused("moved/.credentials.json does not exist").says("Set BOT_KEY");
    for (content, words) in [("{\"real-", "not valid JSON"), ("[]", "holds no subscription login")]
    {
        fs::write(&moved, content).unwrap();
        assert!(!service.run("true").refused(words).stderr.contains("real-"));
        assert_eq!(listed(&service.lab)["keys_wanted"], json!(["BOT_KEY"]));
    }
    fs::write(&moved, login(0, FAR).to_string()).unwrap();
    assert!(service.run(&service.ask("model")).ok().ends_with(" 200"));

    service.lab.set_env("BOT_KEY", "sesame-0123456789");
    assert_eq!(service.run("echo ${CLAUDE_CODE_OAUTH_TOKEN-none}").ok(), "none");
}

#[test]
fn codexs_file_in_the_cell_has_no_token_and_makes_way_for_the_cells_own() {
    let mut lab = Lab::new();
    lab.policy("agents.codex.command = ['sh', '-c', 'cat ~/.codex/auth.json']");
    let tokens = json!({ "access_token": "real-a", "refresh_token": "real-r", "account_id": "7" });
    lab.write(
        "~/.codex/auth.json",
        json!({ "tokens": tokens, "OPENAI_API_KEY": "real-k" }).to_string(),
    );
    lab.cell("mkdir ~/.codex && echo own >~/.codex/auth.json").ok();
    for _ in 0..2 {
        let seen = lab.hotcell(&["agent", "codex"]).json();
        assert_eq!(seen["tokens"]["access_token"], "hotcell-placeholder-codex-login");
        assert!(seen["tokens"]["account_id"] == "7" && !seen.to_string().contains("real-"));
    }
    lab.write("~/.codex/auth.json", json!({ "tokens": tokens, "auth_mode": "apikey" }).to_string());
    lab.hotcell(&["agent", "codex"]).refused("holds no subscription login");
    lab.set_env("OPENAI_API_KEY", "sesame-0123456789");
    assert_eq!(lab.hotcell(&["agent", "codex"]).ok(), "own");
}
