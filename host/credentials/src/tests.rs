use std::path::Path;

use proptest::prelude::*;

use super::lists::LISTS;
use super::*;

fn suspicion(path: &str) -> Option<Suspicion> {
    Suspicion::at(Path::new(path))
}

fn verdict(path: &str, content: &str) -> Verdict {
    suspicion(path).map_or(Verdict::Open, |it| it.examine(&Ok(content.into()), &[]))
}

#[test]
fn every_shipped_pattern_can_match() {
    for pattern in LISTS.settings.iter().chain(&LISTS.private).chain(&LISTS.keys) {
        let name = pattern.replace('*', "zz");
        assert!(suspicion(&name).is_some_and(|it| it.is_suggestive()), "{pattern}");
        assert_eq!(suspicion(&name.to_uppercase()), suspicion(&name), "{pattern}");
    }
}

#[test]
fn sources_templates_and_public_halves_suggest_nothing() {
    for name in [
        "main.rs",
        "secrets.py",
        "keyboard.c",
        "id_generator.go",
        "tokenizer.json",
        "package.json",
        "example.env",
        "terraform.tfvars.example",
        "secrets.sample.yml",
        "debug.keystore",
        "Makefile",
    ] {
        assert!(suspicion(name).is_none_or(|it| !it.is_suggestive()), "{name}");
    }
}

/// The credential stands between `«` and `»`.
#[test]
fn settings_lose_their_credentials_and_nothing_else() {
    for (name, text) in [
        (".npmrc", "//a.test/:_authToken=«a=b c»\r\nalways-auth=true\r\n; _auth = «old»\r\n"),
        (".npmrc", "\u{feff}# é\nregistry=https://«me:p/w@»a.test/\n_password=\"«a\\\"b»\"\n"),
        (".yarnrc", "\"//a.test/:_authToken\" \"«abc»\"\n"),
        (".yarnrc.yml", "npmAuthIdent: «>\n  me:pw\n  more»\nnodeLinker: pnp"),
        (".envrc", "export A_KEY='«a b»' B=1\nPASS=«one\\\ntwo»\nexport PWD=/a T=$(pass show t)\n"),
        (
            ".envrc",
            "export INNOCENT=«a1B2a1B2a1B2a1B2a1B2»\ncurl -u «me:pw» -H 'X: Bearer «abcdefghi»'",
        ),
        (".bundle/config", "BUNDLE_PATH: \"vendor\"\nBUNDLE_GEMS__A__TEST: \"«me:pw»\"\n"),
        (".cargo/config.toml", "[registries.a]\ntoken = \"\"\"«a\nb»\"\"\"\nindex = 'x'\n"),
        (
            ".envrc",
            "TOKEN_FORGE=«a»\nSSHPASS=«b»\nDB_PW=\"«{x9!»\"\nMAX_TOKEN=4096\nSSL_KEY=certs/a.key\n",
        ),
        (".envrc", "curl --user '«me:pw»' https://«me:it's@»a.test/ 'https://b.test/'\n"),
        (
            ".mcp.json",
            r#"{"args": ["-t", "«Zq9xK2pW7vB4nM8cJ3~a/b»"], "rev": "0123456789abcdef0123456789abcdef01234567"}"#,
        ),
        ("wp-config.php", "define(\"DB_PASSWORD\", \"«pw»\");"),
        (".mvn/settings.xml", "<password>«<![CDATA[pw]]>»</password>"),
        ("config.yaml", "token: «123e4567-e89b-12d3-a456-426614174000»\nport: 1\n"),
        ("nuget.config", "<add key=\"ClearTextPassword\" value=\"«pw»\" /><a b=\"c\"/>"),
        (".mvn/settings.xml", "<username>me</username><password>«p w»</password>"),
        ("wp-config.php", "define( 'DB_PASSWORD', '«pw»' );\ndefine('DB_NAME', 'a');"),
        ("local_settings.py", "SECRET_KEY = '«a»'\nTOKEN = os.environ.get('T')\n"),
        (
            ".mcp.json",
            r#"{"args": ["--token=«a»", "--api-key",  "«b»", "--secret «c» -v"], "token": 7}"#,
        ),
        (
            ".mcp.json",
            r#"{"H": "{\"Authorization\": \"«Bearer a»\"}", "u": "https://a.test/?apiKey=«b»&c=d"}"#,
        ),
        (".mcp.json", "{\"clientSecret\":\n \"«a\\\\»\", \"password\": \"«b»\", // token: «c»\n}"),
    ] {
        let kept: String = text.split(['«', '»']).step_by(2).collect();
        let Verdict::Cleaned(shown) = verdict(name, &text.replace(['«', '»'], "")) else {
            panic!("nothing is found in {text}");
        };
        assert_eq!(String::from_utf8_lossy(&shown), kept);
    }
}

#[test]
fn copies_and_bare_secrets_are_withheld_and_programs_are_not() {
    for name in [
        "terraform.tfstate.1700000000.backup",
        "credentials (1).json",
        ".prod.env.swp",
        "#.env#",
        ".env copy",
        "debug.env",
        "server.key.1",
        "secrets/database",
        "api_key.txt",
        "jwt_secret",
    ] {
        assert!(matches!(verdict(name, "hunter2\n"), Verdict::Withheld(_)), "{name}");
    }
    for name in ["gen_key", "test_rsa", "secrets/tool"] {
        assert_eq!(verdict(name, "\x7fELF\0"), Verdict::Open, "{name}");
    }
}

#[test]
fn a_token_in_a_registrys_path_goes() {
    let text = "registry=https://a.test/Zq9xK2pW7vB4nM8cJ3/me/\n//a.test/Zq9xK2pW7vB4nM8cJ3/:a=b\n";
    let shown = text.replace("Zq9xK2pW7vB4nM8cJ3", "withheld");
    assert_eq!(verdict(".npmrc", text), Verdict::Cleaned(shown.into()));
}

#[test]
fn what_only_resembles_a_credential_stays() {
    let header = ["-----BEGIN", "PRIVATE KEY-----"].join(" ");
    for (name, text) in [
        (".npmrc", "//a.test/:_authToken=${NPM_TOKEN}\nauth-type=legacy\nalways-auth=true"),
        (".envrc", "export TOKEN=\"$(op read op://a/b)\"\nexport A_KEY=$OTHER\nPATH_add bin"),
        (".mcp.json", r#"{"env": {"A_KEY": "${A_KEY}"}, "u": "https://${T}@a.test", "key": "k"}"#),
        (".codex/config.toml", "env_vars = [\"A_TOKEN\", \"B\"]\nbearer_token_env_var = \"C\""),
        (".claude/settings.local.json", r#"{"allow": ["Bash(gh auth:*)", "Bash(git push:*)"]}"#),
        (".gitconfig", "url = ssh://git@forge.test/a\nsigningkey = ABCDEF0123456789"),
        ("package-lock.json", r#"{"integrity": "sha512-a/AIzaSyD4x9Qk2LmN8pR7tVb3+c=="}"#),
        ("compose.yaml", "password: postgres\nurl: postgres://a:b@db/a"),
        (
            "notes.md",
            &format!("It starts with {header}\n...\nAKIAIOSFODNN7EXAMPLE ghp_xxxxxxxxxxxxxxxxxxxx"),
        ),
        (
            "build.sh",
            "npm_config_ignore_scripts=1 sk-learn-contrib-lightning2 hf_hub_download_file",
        ),
        ("map.json", r#"{"map": "eyJ2ZXJzaW9uIjozLCJzb3VyY2VzIjpbXX0"}"#),
    ] {
        assert_eq!(verdict(name, text), Verdict::Open, "{text}");
    }
}

#[test]
fn endless_nesting_is_malformed() {
    for (name, piece) in [(".mcp.json", "["), (".mcp.json", "{\"a\":"), ("uv.toml", "a=[{")] {
        assert_eq!(verdict(name, &piece.repeat(20_000)), Verdict::Withheld(Cause::Malformed));
    }
}

proptest! {
    #[test]
    fn any_text_gets_a_verdict_and_a_copy_only_loses_bytes(
        parts in prop::collection::vec(prop::sample::select(vec![
            "token", "--token", "A_KEY", "=", ":", " ", "\"", "'", "\\", "ñ", "://", "//", "@", "-u",
            "Bearer", "-----BEGIN", " PRIVATE KEY-----", "-----END", "\n", "\r", "|", "<", ">", ",", "a1",
        ]), 0..24)
    ) {
        let text = parts.concat();
        if let Verdict::Cleaned(shown) = verdict(".envrc", &text) {
            prop_assert!(shown.len() < text.len());
        }
    }
}
