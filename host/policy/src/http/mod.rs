//! Rules by method and path, for a host or for a secret.
//!
//! `path` gives a request's path its one spelling, `rule` reads and matches a rule, `keys` holds
//! the rules of the layers, and `judge` says what they make of a request.

mod judge;
mod keys;
mod path;
mod rule;

pub use self::judge::{RequestRules, RuleList};
pub use self::keys::{RuleKeys, RuleSetting, bound_list, read_exception, read_list, read_table};
pub use self::path::normal_path;
pub use self::rule::{Exception, HttpRule, Scope, WEBSOCKET};

/// A list of rules as a policy file has it.
pub fn shown(rules: &[HttpRule]) -> serde_json::Value {
    let mut texts: Vec<_> = rules.iter().map(HttpRule::to_string).collect();
    texts.sort_unstable();
    texts.dedup();
    texts.into()
}
