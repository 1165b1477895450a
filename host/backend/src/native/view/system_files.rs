//! The syntax of two files in `/etc`.

/// `nsswitch.conf` with a line for hosts that reaches DNS, if its own may not. The daemons that
/// other sources ask are not in a cell.
pub fn with_dns(switch: &str) -> Option<String> {
    let line = switch.lines().find(|line| line.trim_start().starts_with("hosts:"))?;
    let sources = line.split('#').next()?.split_whitespace().skip(1);
    (!sources.eq(["files", "dns"])).then(|| {
        let mend = |other| if other == line { "hosts: files dns" } else { other };
        switch.lines().flat_map(|other| [mend(other), "\n"]).collect()
    })
}

/// The patterns in the `Include` lines of an `ssh_config`.
pub fn ssh_includes(config: &str) -> Vec<String> {
    let arguments = config.lines().filter_map(|line| {
        let (keyword, rest) = line.trim_start().split_once([' ', '\t', '='])?;
        keyword.eq_ignore_ascii_case("include").then_some(rest)
    });
    let words = arguments.flat_map(str::split_whitespace).map(|word| word.trim_matches(['"', '=']));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_looked_up_in_dns_whatever_the_machine_uses() {
        let switch = "passwd: files\nhosts: files resolve [!UNAVAIL=return]\n";
        assert_eq!(with_dns(switch).unwrap(), "passwd: files\nhosts: files dns\n");
        assert_eq!(with_dns("hosts:  files dns # usual\n"), None);
    }

    #[test]
    fn includes_are_found_in_each_spelling() {
        let config = "Include a/*.conf b\n# Include no\nHost *\n\tinclude = \"c\"\n";
        assert_eq!(ssh_includes(config), ["a/*.conf", "b", "c"]);
    }
}
