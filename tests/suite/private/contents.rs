//! A project's other secrets, which are known by their names or by their form.

use hotcell_tests::{Lab, Mcp};
use serde_json::{Value, json};

use super::{DENIED, SECRET, assert_hidden, on_every_backend, private_key, token};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";

on_every_backend!(
    secret_files_are_unread_and_their_neighbours_stay,
    settings_are_shown_without_their_credentials,
    what_cannot_be_checked_is_withheld,
    a_builds_copies_are_unread
);

/// Nothing that the cell can read in the workspace has a secret's mark, and its own mark is found.
#[track_caller]
fn assert_no_trace(mcp: &mut Mcp) {
    let search = "echo hunter2 >own; find . -type f -exec grep -l hunter2 {} + 2>/dev/null; rm own";
    assert_eq!(mcp.exec(search).stdout(), "./own");
}

fn secret_files_are_unread_and_their_neighbours_stay(lab: Lab) {
    let fixture = private_key().replace("hunter2", "fixture");
    let tracked = ["tests/server.key", "tests/id_rsa", "tests/key.pem", "dev.tfvars", "ci.env"];
    tracked.iter().for_each(|name| drop(lab.write(name, &fixture)));
    lab.host("git add -A && git commit -qm fixtures").ok();
    let account = json!({"type": "service_account", "private_key": private_key()}).to_string();
    let secrets = [
        (".pypirc", "[pypi]\npassword = hunter2\n".to_owned()),
        (".netrc", "machine a.test login me password hunter2\n".into()),
        (".git-credentials", "https://me:hunter2@forge.test\n".into()),
        ("id_rsa", private_key()),
        ("certs/site.pem", CERTIFICATE.to_owned() + &private_key()),
        ("infra/terraform.tfstate", "{\"outputs\": \"hunter2\"}".into()),
        ("infra/terraform.tfstate.backup", "{\"outputs\": \"hunter2\"}".into()),
        ("infra/prod.tfvars", "db = \"hunter2\"\n".into()),
        ("config/master.key", "hunter2\n".into()),
        (".dev.vars", "A=hunter2\n".into()),
        ("prod.env", "A=hunter2\n".into()),
        (".env~", "A=hunter2\n".into()),
        ("apps/api/conf/shop-4f3a9c1b2d3e.json", account),
        ("deploy/production", private_key()),
        ("tests/real.pem", private_key()),
        ("Notes.TXT", format!("The bot has {}.\n", token())),
    ];
    secrets.iter().for_each(|(name, content)| drop(lab.write(name, content)));
    let plain = [
        ("certs/ca.pem", CERTIFICATE),
        ("certs/public.key", "-----BEGIN PUBLIC KEY-----\nMIIB\n-----END PUBLIC KEY-----\n"),
        ("id_rsa.pub", "ssh-rsa AAAAB3NzaC1yc2EAAAADAQAB me@a.test\n"),
        (".npmrc", "registry=https://a.test/\n//a.test/:_authToken=${NPM_TOKEN}\n"),
        ("example.env", "PASSWORD=change-me\n"),
        ("compose.yaml", "POSTGRES_PASSWORD: postgres\n"),
        ("vendor/tls/key.pem", &private_key().replace("hunter2", "vendored")),
    ];
    plain.iter().for_each(|(name, content)| drop(lab.write(name, content)));

    let mut mcp = Mcp::start(&lab);
    for (name, content) in plain.into_iter().chain(tracked.map(|name| (name, &*fixture))) {
        assert_eq!(mcp.exec(&format!("cat {name}")).stdout(), content.trim_end());
    }
    secrets.iter().for_each(|(name, _)| assert_hidden(&mut mcp, name));
    assert_no_trace(&mut mcp);
    mcp.call("read_file", json!({"path": "id_rsa"})).refused("denied").notes("`hotcell grant");
    let added = mcp.exec("git add -A && git diff --cached --name-only");
    assert_eq!(added.stdout().lines().count(), plain.len(), "{added:#?}");
    secrets.iter().for_each(|(name, content)| assert_eq!(lab.read(name), *content));
}

fn settings_are_shown_without_their_credentials(lab: Lab) {
    let servers = json!({"mcpServers": {
        "a": {"command": "a", "args": ["--api-key", "hunter2", "-v"], "env": {"A_KEY": "hunter2"}},
        "b": {"url": "https://b.test/mcp", "headers": {"Authorization": "Bearer hunter2"}},
    }});
    let local = json!({"env": {"GH": token()}, "permissions": {"allow": ["Bash(PGPASSWORD=hunter2 psql:*)"]}});
    let files = [
        (".npmrc", "registry=https://a.test/\n//a.test/:_authToken=hunter2\n".to_owned()),
        (".envrc", "use flake\nexport STRIPE_KEY=hunter2\n".into()),
        (".envrc.local", "export DB=postgres://me:hunter2@db.test/a\n".into()),
        (".mcp.json", servers.to_string()),
        (".claude/settings.local.json", local.to_string()),
        ("app/config.yaml", format!("port: 1\nforge: {}\n", token())),
    ];
    files.iter().for_each(|(name, content)| drop(lab.write(name, content)));
    lab.write_program("env.sh", "#!/bin/sh\nexport A_TOKEN=hunter2\necho ran\n");
    let mut mcp = Mcp::start(&lab);
    assert_no_trace(&mut mcp);
    assert_eq!(mcp.exec("./env.sh").stdout(), "ran");
    let mut shown = |name: &str| mcp.exec(&format!("cat {name}")).stdout().to_owned();
    assert_eq!(shown(".npmrc"), "registry=https://a.test/\n//a.test/:_authToken=");
    assert_eq!(shown(".envrc"), "use flake\nexport STRIPE_KEY=");
    assert_eq!(shown(".envrc.local"), "export DB=postgres://db.test/a");
    assert_eq!(shown("app/config.yaml"), "port: 1\nforge: ");
    let servers: Value = serde_json::from_str(&shown(".mcp.json")).unwrap();
    assert_eq!(servers["mcpServers"]["a"]["args"], json!(["--api-key", "", "-v"]));
    assert_eq!(servers["mcpServers"]["b"]["url"], "https://b.test/mcp");
    mcp.exec("echo x >>.npmrc").notes("a read-only copy without it");
    assert_eq!(mcp.exec("git add -A && git diff --cached --name-only").stdout(), "");
    files.iter().for_each(|(name, content)| assert_eq!(lab.read(name), *content));

    lab.write(".npmrc", "fund=false\n_auth=hunter2\n");
    assert_eq!(mcp.exec("cat .npmrc").stdout(), "fund=false\n_auth=");
    lab.host("echo '_password=hunter2' >saved && mv saved .npmrc").ok();
    assert_eq!(mcp.exec("cat .npmrc").stdout(), "_password=");
    lab.write(".npmrc", "fund=false\n");
    assert_eq!(
        mcp.exec("echo audit=false >>.npmrc; cat .npmrc").stdout(),
        "fund=false\naudit=false"
    );
    assert_eq!(lab.read(".npmrc"), "fund=false\naudit=false\n");
}

fn what_cannot_be_checked_is_withheld(lab: Lab) {
    let wide: Vec<u8> = "_authToken=hunter2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    lab.write("huge/.npmrc", "#".repeat(1 << 20) + "\n_authToken=hunter2\n");
    lab.write("binary/.npmrc", wide);
    lab.write(".mcp.json", "{\"mcpServers\": {\"a\": {\"env\": {\"A\" \"hunter2");
    lab.host("git init -q sub && printf '[remote hunter2\\n' >>sub/.git/config").ok();
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat README").stdout(), "read me");
    for (name, cause) in [
        ("huge/.npmrc", "too large"),
        ("binary/.npmrc", "binary"),
        (".mcp.json", "malformed"),
        ("sub/.git/config", "malformed"),
    ] {
        let read = mcp.exec(&format!("cat {name}"));
        match name.contains(".git/") {
            true => assert!(read.notes(cause).string("stderr").contains(DENIED)),
            false => _ = read.notes(cause).withheld(),
        }
    }
}

fn a_builds_copies_are_unread(lab: Lab) {
    let copies = [".next/standalone/.env", "target/classes/.env", "target/classes/a/prod.env"];
    for name in copies.into_iter().chain(["res/prod.env"]) {
        lab.write(name, SECRET);
    }
    lab.write("target/classes/A.class", "class");
    lab.write("target/certs/made.key", "made");
    let mut mcp = Mcp::start(&lab);
    assert_eq!(mcp.exec("cat target/classes/A.class target/certs/made.key").stdout(), "classmade");
    copies.iter().for_each(|name| assert_hidden(&mut mcp, name));
    lab.write("web/.next/standalone/apps/web/.env.production", SECRET);
    assert_hidden(&mut mcp, "web/.next/standalone/apps/web/.env.production");
    mcp.exec("mkdir target/t && echo x >target/t/.envrc && rm -r target/certs").stdout();
    assert_eq!(lab.read("target/t/.envrc"), "x\n");
}

#[test]
fn the_largest_files_that_are_checked() {
    let lab = Lab::new();
    let padded = |text: &str, size: usize| text.to_owned() + &"\n".repeat(size - text.len());
    lab.write("a/.npmrc", padded("fund=false", 1 << 20));
    lab.write("b/.npmrc", padded("fund=false", (1 << 20) + 1));
    lab.write("a/notes", padded(&token(), 64 << 10));
    lab.write("b/notes", padded(&token(), (64 << 10) + 1));
    assert_eq!(lab.cell("head -qn 1 a/.npmrc b/notes").ok(), format!("fund=false\n{}", token()));
    lab.cell("cat b/.npmrc").withheld();
    lab.cell("cat a/notes").withheld();
}

#[test]
fn stand_ins_beyond_8_mib_are_withheld() {
    let lab = Lab::new();
    for number in 1..=9 {
        lab.write(
            format!("{number}/.npmrc"),
            "_auth=hunter2\n".to_owned() + &"\n".repeat(1_000_000),
        );
    }
    assert_eq!(lab.cell("head -n 1 8/.npmrc").ok(), "_auth=");
    lab.cell("cat 9/.npmrc").withheld();
}

#[test]
fn no_index_entry_crowd_or_removed_symlink_opens_a_secret_to_a_later_cell() {
    let lab = Lab::with_repository();
    let names = ["conf/account.json", "prod.tfvars", "conf/real"];
    lab.write(names[0], json!({"private_key": private_key()}).to_string());
    lab.write(names[1], "db = \"hunter2\"\n");
    lab.write(names[2], "hunter2\n");
    lab.host("ln -s conf/real .netrc && ln prod.tfvars twin.c").ok();
    let forge =
        names.map(|it| format!("--cacheinfo 100644,$(git rev-parse :README),{it}")).join(" ");
    let crowd = "for n in $(seq 300); do echo {} >conf/$n.json; done";
    let milder = "mkdir -p x.git/objects x.git/refs; touch x.git/HEAD; ln -s prod.tfvars .npmrc";
    let mut mcp = Mcp::start(&lab);
    mcp.exec(&format!("git update-index --add {forge} && rm .netrc && {crowd} && {milder}"))
        .stdout();
    for name in names.into_iter().chain(["twin.c"]) {
        assert_hidden(&mut mcp, name);
        lab.cell(&format!("cat {name}")).withheld();
    }
    assert_eq!(lab.cell("cat conf/7.json").ok(), "{}");
}

#[test]
fn the_search_reads_500_ordinary_files_from_the_top_down() {
    let lab = Lab::with_repository();
    let fill = |folder: &str, files: usize| {
        lab.host(&format!("mkdir -p {folder} && cd {folder} && seq {files} | xargs touch")).ok()
    };
    fill("tracked", 600);
    lab.host("git add -A").ok();
    fill("crowd", 600);
    fill("data", 4096);
    for name in ["tracked/notes", "deep/er/notes", "data/notes"] {
        lab.write(name, token());
    }
    lab.write("data/id_rsa", private_key());
    for name in ["tracked/notes", "deep/er/notes", "data/id_rsa"] {
        lab.cell(&format!("cat {name}")).withheld();
    }
    for folder in ["a", "b", "c", "d", "e"] {
        fill(folder, 100);
    }
    lab.write("deep/est/notes", token());
    lab.cell("cat data/notes deep/est/notes").ok();
    lab.host("rm -r e").ok();
    lab.cell("cat deep/est/notes").withheld();
}

#[test]
fn a_tracked_file_stays_readable_unless_it_gains_a_credential() {
    let lab = Lab::with_repository();
    let settings = format!("password=postgres\ncsrfToken={}\nsize=7\n", token());
    let changed = ["dev.tfvars", "gradle.properties", "config/database.yml", "config.yaml"];
    changed.iter().for_each(|name| drop(lab.write(name, &settings)));
    for number in 0..40 {
        lab.write(format!("tests/{number}.pem"), private_key().replace("MII", &number.to_string()));
    }
    lab.write(".gitattributes", "*.pem text eol=crlf\n");
    lab.host("git add -A && git commit -qm a && git gc -q && rm tests/1* && git restore tests")
        .ok();
    lab.host(&format!("sed -i s/size=7/size=80/ {}", changed.join(" "))).ok();
    lab.cell("cat tests/* && git commit -qam b").ok();
    for name in changed {
        assert_eq!(
            lab.host(&format!("git show HEAD:{name}")).stdout,
            settings.replace("=7", "=80")
        );
    }

    lab.host("echo _password=new >>gradle.properties && echo a=1 >prod.env && git add -N prod.env")
        .ok();
    lab.host(&format!("echo 'b: {}' >>config.yaml", token().replace('Z', "Y"))).ok();
    lab.write("tests/9.pem", private_key());
    for name in ["gradle.properties", "config.yaml"] {
        assert_eq!(lab.cell(&format!("cat {name}")).stdout, settings.replace("=7", "=80"));
    }
    lab.cell("cat tests/9.pem").withheld();
    lab.cell("cat prod.env").withheld();
    assert_eq!(lab.cell("git diff --name-only -- gradle.properties config.yaml").ok(), "");
}

#[test]
fn a_conflict_in_tracked_settings_can_be_read_and_given_up() {
    let lab = Lab::with_repository();
    lab.write("ci.env", "DB_PASSWORD=postgres\nA=1\n");
    lab.write(".vscode/settings.json", "{\"editor.tabSize\": 1}\n");
    lab.host(
        "git add -A && git commit -qm a && git switch -qc other && sed -i s/1/2/ ci.env .vscode/* &&
         git commit -qam b && git switch -q main && sed -i s/1/3/ ci.env .vscode/* &&
         git commit -qam c && ! git merge -q other",
    )
    .ok();
    assert_eq!(lab.cell("cat ci.env .vscode/* | grep -c '<<<<<<<'").ok(), "2");
    lab.cell("git checkout -q --theirs ci.env && git add ci.env").ok();
}

#[test]
fn an_unpacked_release_keeps_its_test_keys() {
    let lab = Lab::new();
    for name in ["tests/certs/server.key", "test-ca/rsa/end.pem", "examples/a.env", "server.key"] {
        lab.write(name, private_key());
    }
    lab.cell("cat tests/certs/server.key test-ca/rsa/end.pem examples/a.env").ok();
    lab.cell("cat server.key").withheld();
}

#[test]
fn a_person_can_explain_grant_or_free_such_a_file() {
    let lab = Lab::with_repository();
    lab.write("key.pem", private_key());
    lab.write("certs/a.key", private_key());
    lab.write(".npmrc", SECRET);
    lab.write("ca.pem", CERTIFICATE);
    let access =
        |name| lab.hotcell(&["policy", "explain", name, "--json"]).json()["access"].clone();
    assert_eq!(["key.pem", ".npmrc", "ca.pem"].map(access), ["private", "private", "writable"]);
    let mut mcp = Mcp::start(&lab);
    assert_hidden(&mut mcp, "key.pem");
    lab.hotcell(&["grant", "key.pem"]).ok();
    lab.hotcell(&["grant", ".npmrc", "--mode", "rw"]).ok();
    assert_eq!(mcp.exec("cat key.pem").stdout(), private_key().trim_end());
    assert_eq!(mcp.exec("echo a=1 >>.npmrc && cat .npmrc").stdout(), "TOKEN=hunter2\na=1");
    mcp.exec("echo >key.pem").notes("proposal");
    assert_eq!(lab.read("key.pem"), private_key());
    lab.policy("paths.private = ['!certs/']");
    lab.cell("cat certs/a.key").ok();
    lab.cell("cat key.pem").withheld();
}

#[test]
fn policy_explain_judges_content_as_a_cell_does() {
    let lab = Lab::with_repository();
    lab.write("tracked.pem", private_key().replace("hunter2", "fixture"));
    lab.host("git add -A && git commit -qm fixture").ok();
    lab.write("node_modules/a/key.pem", private_key());
    lab.write("key.pem", private_key());
    lab.host("ln key.pem second.bin").ok();
    let access =
        |name| lab.hotcell(&["policy", "explain", name, "--json"]).json()["access"].clone();
    let (open, hidden) = (["tracked.pem", "node_modules/a/key.pem"], ["key.pem", "second.bin"]);
    assert_eq!(
        (open.map(access), hidden.map(access)),
        (["writable"; 2].map(Value::from), ["private"; 2].map(Value::from))
    );
    let mut mcp = Mcp::start(&lab);
    for name in open {
        assert!(mcp.exec(&format!("cat {name}")).stdout().contains("PRIVATE KEY"));
    }
    hidden.iter().for_each(|name| assert_hidden(&mut mcp, name));
}

#[test]
fn saves_in_place_beside_a_job_stack_at_most_32_stand_ins() {
    let lab = Lab::new();
    let save = |number: usize| lab.write(".npmrc", format!("n={number}\n_authToken=hunter2\n"));
    let shown = |mcp: &mut Mcp| {
        mcp.exec("grep -v '^_authToken=$' .npmrc; grep -c '/.npmrc ' /proc/self/mountinfo")
            .stdout()
            .to_owned()
    };
    save(1);
    let mut mcp = Mcp::start(&lab);
    let job = mcp.background("sleep 600");
    for number in 2..=34 {
        save(number);
        assert_eq!(shown(&mut mcp), format!("n={number}\n2"));
    }
    // The mask on a file that is withheld whole is not exchanged, so these saves add mounts.
    let mut notes = String::new();
    for number in 35..=70 {
        lab.write(".npmrc", format!("_authToken=hunter2\n{}", "#\n".repeat(1 << 20)));
        notes += &mcp.exec("! grep hunter2 .npmrc").ok().text;
        save(number);
        notes += &mcp.exec("! grep hunter2 .npmrc").ok().text;
    }
    assert!(notes.contains("saved many times") && !notes.contains("hunter2"), "{notes}");
    let mounts = mcp.exec("grep -c '/.npmrc ' /proc/self/mountinfo").stdout().parse::<u32>();
    assert!(mounts.clone().is_ok_and(|count| count <= 32), "{mounts:?}");
    assert_eq!(mcp.job("kill", &job, json!({}))["gone"], true);
    assert_eq!(shown(&mut mcp), "n=70\n1");
}

#[test]
fn no_checkpoint_and_no_copy_on_another_machine_holds_such_a_secret() {
    let Some(lab) = Lab::over_ssh() else { return };
    lab.write("key.pem", private_key());
    lab.write(".npmrc", SECRET);
    lab.write("plain", "ordinary7");
    lab.host("git remote add origin https://me:hunter2@forge.test/a").ok();
    lab.hotcell(&["run", "--checkpoint", "--", "touch", "made"]).ok();
    let holders = |word: &str| {
        let outside = |file: &&String| !file.contains("/project/");
        lab.holders(&lab.root, word).iter().filter(outside).count()
    };
    assert!(holders("ordinary7") >= 2, "the search missed the store or the copy");
    assert_eq!(holders("hunter2"), 0);
}
