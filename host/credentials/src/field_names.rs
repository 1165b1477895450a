//! Tells the names of credentials in a command line and in a toolchain's settings.
//!
//! Both go by the `[fields]` of secrets.toml, as the judging of a project's files does. Both are
//! quicker to say yes, because a value that they take out by mistake costs less than a hidden file.

use super::lists::{LISTS, has};

/// Whether `name`, such as `--api-key` or `DB_PASSWORD`, ends as a credential's name does. The
/// record takes out the value that follows such a name.
pub fn ends_like_a_credential(name: &str) -> bool {
    let lists = &LISTS.fields;
    let is_last_word = |word: &String| {
        strip_ending(name, word).is_some_and(|before| matches!(before, [.., b'_' | b'-']))
    };
    let mut endings = lists.endings.iter().chain(&lists.phrases).chain(&lists.record_endings);
    endings.any(|ending| strip_ending(name, ending).is_some())
        || lists.words.iter().any(is_last_word)
}

/// Whether any word of `key` is one of a credential's name. A capital may start a word. The copy of
/// a toolchain's settings leaves such a key out.
pub fn mentions_a_credential(key: &str) -> bool {
    let lists = &LISTS.fields;
    let mut spaced = String::new();
    let mut after_lowercase = false;
    for character in key.chars() {
        if after_lowercase && character.is_uppercase() {
            spaced.push(' ');
        }
        after_lowercase = character.is_lowercase();
        spaced.push(character);
    }
    spaced.split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
        let mut endings = lists.endings.iter().chain(&lists.toolchain_endings);
        has(&lists.words, word.as_bytes())
            || has(&lists.toolchain_words, word.as_bytes())
            || endings.any(|ending| strip_ending(word, ending).is_some())
    })
}

/// What comes before `ending` in `name`, in any case. A space in `ending` stands for `_` or `-`.
fn strip_ending<'a>(name: &'a str, ending: &str) -> Option<&'a [u8]> {
    let (before, end) = name.as_bytes().split_at(name.len().checked_sub(ending.len())?);
    let plain =
        |byte: &u8| if matches!(byte, b'_' | b'-') { b' ' } else { byte.to_ascii_lowercase() };
    end.iter().map(plain).eq(ending.bytes()).then_some(before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_knows_a_credential_by_the_end_of_its_name() {
        let endings = "password passwd passphrase secret token apikey api_key access_key private_key \
                       secret_key secret_key_base credential credentials _auth _pass _pwd signature";
        for ending in endings.split(' ') {
            assert!(ends_like_a_credential(ending), "{ending}");
            assert!(ends_like_a_credential(&format!("X{}", ending.to_uppercase())), "{ending}");
            assert!(
                ends_like_a_credential(&format!("--x{}", ending.replace('_', "-"))),
                "{ending}"
            );
        }
        for name in ["PWD", "bypass", "token_file", "--key", "ñ"] {
            assert!(!ends_like_a_credential(name), "{name}");
        }
    }

    #[test]
    fn a_toolchains_key_is_known_by_any_of_its_words() {
        for ending in
            "token tokens password passwd passphrase secret key pwd credentials".split(' ')
        {
            assert!(mentions_a_credential(&format!("my{ending}File")), "{ending}");
        }
        for word in "auth authorization credential otp pass pat username goauth".split(' ') {
            assert!(mentions_a_credential(&format!("a.{word}-b")), "{word}");
        }
        for key in ["init-author-name", "path", "registry"] {
            assert!(!mentions_a_credential(key), "{key}");
        }
    }
}
