//! The credentials that a URL can carry.

/// What stands in a URL's path where a token was.
pub const WITHHELD: &str = "withheld";
const SHORTEST_TOKEN: usize = 16;

/// Splits `url` into its login, with the `@`, and the rest. `url` is what follows `scheme` and
/// `://`.
pub fn split_login<'a>(scheme: &str, url: &'a str) -> (&'a str, &'a str) {
    let authority = &url[..url.find('/').unwrap_or(url.len())];
    // A password may hold a slash, which leaves a colon with no port after it.
    let cut_short = authority
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err() && !port.contains(['@', ']']));
    let login = if cut_short { url.rfind('@') } else { authority.rfind('@') };
    // The `git` of `ssh://git@host` is no secret, and caches are filed under it.
    let login = login.filter(|&at| !scheme.ends_with("ssh") || url[..at].contains(':'));
    url.split_at(login.map_or(0, |at| at + 1))
}

/// Returns `address`, which is a host and a path, with [`WITHHELD`] for each token in the path.
/// Gemfury, Cloudsmith, MyGet and Anaconda take a token there.
pub fn without_tokens(address: &str) -> String {
    let (host, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    // Azure names projects and feeds by UUIDs, which open nothing.
    let has_ids = path.contains("/_packaging/");
    let is_delimiter = |c: char| !c.is_ascii_alphanumeric() && !"-_.~%+=".contains(c);
    let mut kept = host.to_owned();
    for piece in path.split_inclusive(is_delimiter) {
        let word = piece.trim_end_matches(is_delimiter);
        let is_token = if has_uuid(word) { !has_ids } else { is_token(word) };
        kept.extend([if is_token { WITHHELD } else { word }, &piece[word.len()..]]);
    }
    kept
}

pub fn has_uuid(word: &str) -> bool {
    let is_hex = |part: &str| part.chars().all(|c| c.is_ascii_hexdigit());
    let lengths: Vec<_> = word.split('-').map(|it| if is_hex(it) { it.len() } else { 0 }).collect();
    lengths.windows(5).any(|lengths| lengths == [8, 4, 4, 4, 12])
}

fn is_token(word: &str) -> bool {
    // Base64 has dashes of its own. Names with many dashes and digits are in lower case.
    let is_mixed = word.contains(char::is_uppercase) && word.contains(char::is_lowercase);
    (is_mixed && is_random(word)) || word.split(|c: char| !c.is_alphanumeric()).any(is_random)
}

/// Whether `text` is long, and has too many traits that are rare in words and names.
pub fn is_random(text: &str) -> bool {
    let (mut traits, mut consonants, mut last) = (0, 0, ' ');
    for this in text.chars() {
        let letter = this.to_ascii_lowercase();
        let is_consonant = letter.is_alphabetic() && !"aeiouy".contains(letter);
        consonants = if is_consonant { consonants + 1 } else { 0 };
        let turns = (last.is_lowercase() && this.is_uppercase())
            || (last.is_alphabetic() && this.is_numeric())
            || (last.is_numeric() && this.is_alphabetic());
        traits +=
            [turns, consonants > 3, "jqxz".contains(letter)].map(usize::from).iter().sum::<usize>();
        last = this;
    }
    text.len() >= SHORTEST_TOKEN
        && (traits * 4 >= text.len().min(40) || text.chars().all(|c| c.is_ascii_hexdigit()))
}
