//! Finds hosts with their ports in a command line or its output. A lookup carries no port, and
//! the kernel tells nobody of a connection that it refused, so notes rest on this.

/// Finds each word of `text` that could be a host and has a port beside it, in order.
pub fn mentions(text: &str) -> Vec<(String, u16)> {
    let text = text.to_ascii_lowercase().replace("[::1]", " localhost");
    let text = text.replace(" ::1", " localhost").replace("'::1", " localhost");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let words: Vec<_> =
        words.map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty()).collect();
    let port = |word: &str| word.parse::<u16>().ok().filter(|&port| port > 0);
    let mention = |(at, &host): (usize, &&str)| {
        let after = &words[at + 1..words.len().min(at + 5)];
        let labelled = after.windows(2).find(|pair| matches!(pair[0], "port" | "-p" | "--port"));
        let found = port(after.first()?).or_else(|| port(labelled?[1]))?;
        Some((host.to_owned(), found))
    };
    words.iter().enumerate().filter_map(mention).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_name_a_port_in_many_ways() {
        for text in [
            "curl http://LocalHost:5432/x",
            "Failed to connect to localhost port 5432 after 0 ms",
            "server at \"localhost\" (127.0.0.1), port 5432 failed",
            "connect ECONNREFUSED ::1:5432",
            "dial tcp [::1]:5432: connect",
            "Pool(host='localhost', port=5432)",
            "psql -h localhost -p 5432",
            "/dev/tcp/localhost/5432: Connection refused",
        ] {
            assert!(mentions(text).contains(&("localhost".into(), 5432)), "{text}");
        }
        assert_eq!(mentions("curl localhost:0 localhost:65536 http://localhost/"), []);
    }
}
