//! The command that finishes, on the host, what a cell could not write to git's configuration.

use hotcell_text::escaped;

const LONGEST_COMMAND: usize = 300;

/// The git commands that can write the repository's configuration.
const WRITES_CONFIG: [&str; 11] = [
    "config",
    "remote",
    "branch",
    "push",
    "checkout",
    "switch",
    "submodule",
    "sparse-checkout",
    "worktree",
    "lfs",
    "maintenance",
];

/// The one git command in `line` that can have written the configuration.
pub fn config_command(line: &str) -> Option<String> {
    let commands = line.split(['&', '|', ';', '\n']).filter_map(|part| {
        let (before, arguments) = part.split_once("git ")?;
        let mut command = format!("git {}", arguments.trim());
        // The whole line may be the quoted argument of a shell.
        if command.matches('\'').count() % 2 == 1 {
            command = command.strip_suffix('\'')?.to_owned();
        }
        let writes = arguments.split_whitespace().any(|word| WRITES_CONFIG.contains(&word));
        // A person may paste it, so it must do nothing but run git.
        let plain =
            !command.contains(['$', '`', '<', '>', '(', '\\']) && command.len() < LONGEST_COMMAND;
        (writes && plain && !before.ends_with(char::is_alphanumeric)).then(|| escaped(&command))
    });
    let commands: Vec<_> = commands.collect();
    let surely = |command: &&String| command.contains(" config ") || command.contains(" remote ");
    commands.iter().find(surely).or(commands.last()).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_command_is_the_git_command_alone() {
        let found = |line| config_command(line).unwrap_or_default();
        assert_eq!(found("make && git remote add o ../o; git push"), "git remote add o ../o");
        assert_eq!(found("bash -c 'git config a.b c'"), "git config a.b c");
        assert_eq!(found("git config a.b $(id)"), "");
        assert_eq!(found("npm run prepare"), "");
    }
}
