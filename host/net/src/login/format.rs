//! The fields of each agent's login file, and what a cell gets in place of that file.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hotcell_policy::LoginKind;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::endpoint::Grant;
use crate::broker::SHORTEST_SECRET;

/// The agents' public OAuth clients, to which their refresh tokens are bound.
const CLAUDE_CLIENT: &str = "9d1c250a-e61b-44d9-88ed-5944d1962f5e";
const CODEX_CLIENT: &str = "app_EMoamEEZ73f0CkXaXp7hrann";
/// The claim of Codex's identity token that describes the account, and what the cell learns of it.
const ACCOUNT: &str = "https://api.openai.com/auth";
const OF_ACCOUNT: [&str; 5] = [
    "chatgpt_plan_type",
    "chatgpt_account_id",
    "chatgpt_user_id",
    "chatgpt_account_is_fedramp",
    "user_id",
];
/// How many seconds an access token is taken to last if the endpoint does not say.
const USUAL_LIFE: i64 = 3600;

/// The content of a login file that has an access token.
pub struct Stored {
    kind: LoginKind,
    content: Value,
}

impl Stored {
    pub fn new(kind: LoginKind, content: Value) -> Self {
        Self { kind, content }
    }

    fn fields(&self) -> &Value {
        &self.content[self.kind.token_fields().0]
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.fields()[name].as_str().filter(|text| !text.is_empty())
    }

    pub fn access(&self) -> &str {
        self.text(self.kind.token_fields().1).unwrap_or_default()
    }

    pub fn refresh(&self) -> Option<&str> {
        self.text(match self.kind {
            LoginKind::Claude => "refreshToken",
            LoginKind::Codex => "refresh_token",
        })
    }

    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        let all = [Some(self.access()), self.refresh(), self.text("id_token")];
        all.into_iter().flatten().filter(|token| token.len() >= SHORTEST_SECRET)
    }

    /// A token that does not say when it expires is used until a server refuses it.
    pub fn expires_within(&self, time: Duration) -> bool {
        let seconds = match self.kind {
            LoginKind::Claude => self.fields()["expiresAt"].as_f64().map(|millis| millis / 1000.0),
            LoginKind::Codex => claims(self.access())["exp"].as_f64(),
        };
        seconds.is_some_and(|at| at <= Timestamp::now().as_second() as f64 + time.as_secs_f64())
    }

    /// The body of the request that spends `refresh`.
    pub fn request(&self, refresh: &str) -> Value {
        let mut body = json!({ "grant_type": "refresh_token", "refresh_token": refresh });
        body["client_id"] = match self.kind {
            LoginKind::Claude => self.text("clientId").unwrap_or(CLAUDE_CLIENT).into(),
            LoginKind::Codex => CODEX_CLIENT.into(),
        };
        let scopes = self.fields()["scopes"].as_array().into_iter().flatten();
        let scopes: Vec<_> = scopes.filter_map(Value::as_str).collect();
        if !scopes.is_empty() {
            body["scope"] = scopes.join(" ").into();
        }
        body
    }

    /// Gives the file's text with the successors in it, and every other field as it was.
    pub fn renewed(mut self, grant: &Grant) -> String {
        let (member, access) = self.kind.token_fields();
        let fields = &mut self.content[member];
        fields[access] = grant.access.clone().into();
        let refresh = grant.refresh.as_ref().unwrap_or(&grant.spent).clone();
        let after =
            |seconds: i64| grant.at.as_millisecond().saturating_add(seconds.saturating_mul(1000));
        match self.kind {
            LoginKind::Claude => {
                fields["refreshToken"] = refresh.into();
                fields["expiresAt"] = after(grant.life.unwrap_or(USUAL_LIFE)).into();
                if let Some((life, at)) =
                    grant.refresh_life.zip(fields.get_mut("refreshTokenExpiresAt"))
                {
                    *at = after(life).into();
                }
                self.content.to_string()
            }
            LoginKind::Codex => {
                fields["refresh_token"] = refresh.into();
                if let Some(identity) = &grant.identity {
                    fields["id_token"] = identity.clone().into();
                }
                self.content["last_refresh"] = grant.at.to_string().into();
                format!("{:#}", self.content)
            }
        }
    }

    /// Gives the cell's variables. They have the plan and the account's id, and no token.
    pub fn variables(&self, placeholder: &str) -> Vec<(&'static str, String)> {
        let mut all = vec![(self.kind.secret(), placeholder.to_owned())];
        match self.kind {
            LoginKind::Claude => {
                let named = [
                    ("CLAUDE_CODE_SUBSCRIPTION_TYPE", "subscriptionType"),
                    ("CLAUDE_CODE_RATE_LIMIT_TIER", "rateLimitTier"),
                ];
                let known = |(name, field)| Some((name, self.text(field)?.replace('\0', "")));
                all.extend(named.into_iter().filter_map(known));
            }
            LoginKind::Codex => all.push(("CODEX_LOGIN_JSON", self.for_codex(placeholder))),
        }
        all
    }

    /// Gives an `auth.json` in the mode for tokens that another program renews.
    fn for_codex(&self, placeholder: &str) -> String {
        let real = claims(self.text("id_token").unwrap_or_default());
        let known = |name: &str| Some((name.to_owned(), real[ACCOUNT].get(name)?.clone()));
        let account: Map<_, _> = OF_ACCOUNT.into_iter().filter_map(known).collect();
        let parts = [json!({ "alg": "none" }), json!({ ACCOUNT: account }), json!("unsigned")];
        let identity = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let tokens = json!({
            "id_token": identity,
            "access_token": placeholder,
            "refresh_token": "",
            "account_id": self.text("account_id"),
        });
        let now = Timestamp::now().to_string();
        json!({ "auth_mode": "chatgptAuthTokens", "tokens": tokens, "last_refresh": now })
            .to_string()
    }
}

/// Gives what a JWT says, or null. Its signature is the server's business.
fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).unwrap_or_default().trim_end_matches('=');
    let bytes = URL_SAFE_NO_PAD.decode(payload).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}
