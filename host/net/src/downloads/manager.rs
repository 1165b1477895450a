//! The package managers, and how a command line names them.

/// The programs that share one kind of index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Python,
    Npm,
    Cargo,
    Go,
    Maven,
}

/// Words that come before the program that a command is about.
const PRELUDES: [&str; 13] = [
    "bash", "sh", "env", "exec", "sudo", "time", "timeout", "nice", "if", "then", "do", "python",
    "node",
];

impl Manager {
    pub const ALL: [Self; 5] = [Self::Python, Self::Npm, Self::Cargo, Self::Go, Self::Maven];

    pub fn kind(self) -> &'static str {
        ["Python", "npm", "Cargo", "Go", "Maven"][self as usize]
    }

    /// Where an index is on its host, unless a setting says otherwise.
    pub fn usual_path(self) -> &'static str {
        match self {
            Self::Python => "simple/",
            Self::Maven => "maven2/",
            Self::Npm | Self::Cargo | Self::Go => "",
        }
    }

    /// Those that `line` runs, in order.
    pub fn named_in(line: &str) -> Vec<Self> {
        commands(line).map(|(manager, _)| manager).collect()
    }

    /// The arguments that `line` gives to this one, for each command.
    pub fn arguments(self, line: &str) -> impl Iterator<Item = Vec<&str>> {
        commands(line).filter(move |(manager, _)| *manager == self).map(|(_, words)| words)
    }

    fn of(program: &str) -> Option<Self> {
        Some(match program {
            "pip" | "pipx" | "pipenv" | "uv" | "uvx" | "poetry" | "pdm" | "tox" => Self::Python,
            "npm" | "npx" | "pnpm" | "yarn" | "bun" => Self::Npm,
            "cargo" => Self::Cargo,
            "go" => Self::Go,
            "mvn" | "mvnw" => Self::Maven,
            _ => return None,
        })
    }
}

/// The words of a shell's line, without their quotes.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split_whitespace().map(|word| word.trim_matches(['"', '\'', ';']))
}

fn commands(line: &str) -> impl Iterator<Item = (Manager, Vec<&str>)> {
    line.split([';', '&', '|', '(', ')', '\n']).filter_map(|command| {
        let is_prelude = |word: &&str| {
            word.contains('=')
                || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                || PRELUDES.contains(&program(word))
        };
        let words = words(command).map(|word| if word == "-mpip" { "pip" } else { word });
        let mut rest = words.skip_while(is_prelude);
        Some((Manager::of(program(rest.next()?))?, rest.collect()))
    })
}

/// `pip` for `.venv/bin/pip3.12`.
fn program(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    let name = name.strip_suffix(".cjs").or(name.strip_suffix(".js")).unwrap_or(name);
    name.trim_end_matches(|last: char| last == '.' || last.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manager_counts_only_as_the_program() {
        for line in [
            "cd a && A=1 .venv/bin/pip3.12 install b",
            "bash -c 'timeout 9 python3 -m pip install b'",
        ] {
            assert_eq!(Vec::from_iter(Manager::Python.arguments(line)), [["install", "b"]]);
        }
        assert_eq!(Manager::named_in("curl https://a.test/pip; grep go notes"), []);
    }
}
