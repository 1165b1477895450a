//! The shapes of well-known tokens.

/// How well-known tokens begin. `eyJ` begins a JWT.
#[rustfmt::skip]
const PREFIXES: [&str; 33] = [
    "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "glrt-", "sk-", "sk_live_",
    "sk_test_", "rk_live_", "whsec_", "xoxa-", "xoxb-", "xoxp-", "xoxs-", "xapp-", "AKIA", "ASIA",
    "AIza", "ya29.", "npm_", "pypi-", "hf_", "dop_v1_", "dckr_pat_", "shpat_", "SG.", "hvs.",
    "gsk_", "AGE-SECRET-KEY-", "eyJ",
];
/// How many characters must follow such a prefix.
const SHORTEST_TOKEN: usize = 16;

/// The offset in `word` at which a well-known token, such as one of GitHub, begins.
pub fn token_start(word: &str) -> Option<usize> {
    let starts = word.match_indices(['_', '-', '.']).map(|(at, _)| at + 1);
    [0].into_iter().chain(starts).take_while(|at| word.len() - at > SHORTEST_TOKEN).find(|&at| {
        let mut rests = PREFIXES.iter().filter_map(|prefix| word[at..].strip_prefix(prefix));
        // A name such as `npm_config_ignore_scripts` has neither a digit nor a capital.
        let is_random = |rest: &str| {
            rest.bytes().take(64).any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
                || !rest.bytes().take(SHORTEST_TOKEN).any(|byte| b"_-.".contains(&byte))
        };
        rests.any(|rest| rest.len() >= SHORTEST_TOKEN && is_random(rest))
    })
}

/// Whether `word` is a token as a whole, and neither a name that starts like one nor an example.
pub fn is_surely_a_token(word: &str) -> bool {
    let Some(rest) = PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix)) else {
        return false;
    };
    // Any JSON starts so in base64, and any word in capitals could start as an AWS key does.
    let has_shape = match &word[..3] {
        "eyJ" => word.split('.').filter(|part| part.len() >= SHORTEST_TOKEN).count() == 3,
        "AKI" | "ASI" => rest.len() == SHORTEST_TOKEN,
        // Names of packages, functions and branches start so too.
        "sk-" | "hf_" | "npm" | "pyp" | "SG." => looks_random(rest),
        _ => true,
    };
    let is_filler = |part: &str| part.trim_matches(['x', 'X', '0']).is_empty();
    let is_long = |part: &str| part.len() >= SHORTEST_TOKEN && !is_filler(part);
    has_shape && !word.contains("EXAMPLE") && rest.split(['_', '-', '.']).any(is_long)
}

/// Whether `value` has a long run of letters and digits, as generated credentials do.
pub fn looks_random(value: &str) -> bool {
    let is_mixed = |run: &str| {
        run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric() && c != '+');
    runs.any(|run| run.len() >= SHORTEST_TOKEN && is_mixed(run))
}
