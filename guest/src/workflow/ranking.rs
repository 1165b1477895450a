//! Scores relevance by Okapi BM25, over texts that are made of weighted parts.

use std::collections::HashMap;

/// How soon more of the same word stops counting.
const SATURATION: f64 = 1.2;
/// How much a long text is marked down.
const LENGTH_PENALTY: f64 = 0.75;
const MOST_TERMS: usize = 256;

/// Each term, with its number.
pub struct Query(HashMap<String, usize>);

impl Query {
    /// `None` if `text` has no word.
    pub fn new(text: &str) -> Option<Self> {
        let mut numbers = HashMap::new();
        each_term(text, |term| {
            let next = numbers.len();
            if next < MOST_TERMS {
                numbers.entry(term.to_owned()).or_insert(next);
            }
        });
        (!numbers.is_empty()).then_some(Self(numbers))
    }

    /// A score for each text, which is 0 if it has none of the terms.
    pub fn scores<'a>(
        &self,
        texts: impl Iterator<Item = impl Iterator<Item = (&'a str, f64)>>,
    ) -> Vec<f64> {
        let tallies: Vec<_> = texts.map(|parts| self.tally(parts)).collect();
        let total = tallies.len() as f64;
        let usual = (tallies.iter().map(|(_, length)| length).sum::<f64>() / total).max(1.0);
        let rarity = |term: usize| {
            let having = tallies.iter().filter(|(counts, _)| counts[term] > 0.0).count() as f64;
            ((total - having + 0.5) / (having + 0.5)).ln_1p()
        };
        let rarities: Vec<_> = (0..self.0.len()).map(rarity).collect();
        let score = |(counts, length): &(Vec<f64>, f64)| {
            let damping = SATURATION * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * length / usual);
            let each = counts.iter().zip(&rarities);
            each.map(|(count, rarity)| rarity * count / (count + damping)).sum()
        };
        tallies.iter().map(score).collect()
    }

    /// How often a text has each term, and its length.
    fn tally<'a>(&self, parts: impl Iterator<Item = (&'a str, f64)>) -> (Vec<f64>, f64) {
        let (mut counts, mut length) = (vec![0.0; self.0.len()], 0.0);
        for (part, weight) in parts {
            each_term(part, |term| {
                length += weight;
                if let Some(&number) = self.0.get(term) {
                    counts[number] += weight;
                }
            });
        }
        (counts, length)
    }
}

/// Words in lower case without their endings. A word in camel case also gives its parts, and in
/// scripts that have no spaces each character is a word.
fn each_term(text: &str, mut take: impl FnMut(&str)) {
    let mut word = |word: &str| {
        if !word.is_empty() {
            take(stem(&word.to_lowercase()));
        }
    };
    for run in text.split(|c: char| !c.is_alphanumeric()) {
        let (mut start, mut previous) = (0, ' ');
        for (at, next) in run.char_indices() {
            let hump = previous.is_lowercase() && next.is_uppercase();
            if at > 0 && (hump || is_unspaced(previous) || is_unspaced(next)) {
                word(&run[start..at]);
                start = at;
            }
            previous = next;
        }
        word(&run[start..]);
        if start > 0 {
            word(run);
        }
    }
}

/// Thai, kana and Han.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}')
}

/// Enough of English for `tests` to find `testing`, and `cache` to find `cached`.
fn stem(word: &str) -> &str {
    fn without<'a>(word: &'a str, endings: &[&str]) -> &'a str {
        let mut stems = endings.iter().filter_map(|ending| word.strip_suffix(ending));
        stems.find(|stem| stem.len() >= 3).unwrap_or(word)
    }
    let word = without(without(word, &["s"]), &["ing", "ied", "ed", "ie", "e", "y"]);
    match word.as_bytes() {
        [_, _, .., a, b] if a == b && a.is_ascii_alphabetic() => &word[..word.len() - 1],
        _ => word,
    }
}
