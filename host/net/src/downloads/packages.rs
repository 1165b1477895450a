//! Names of packages that a download is likely to want. An index tells where its files are only
//! when it is asked for one that it has.

use super::manager::Manager;
use super::settings::{Surroundings, in_toml};

const MOST_PACKAGES: usize = 4;
const LONGEST_NAME: usize = 200;

/// Those that the command names, and then those of the workspace's manifests.
pub fn wanted(manager: Manager, line: &str, around: &Surroundings) -> Vec<String> {
    let mut specs = Vec::new();
    for words in manager.arguments(line) {
        let is_verb = |word: &&&str| ["install", "i", "add", "get", "download"].contains(word);
        let after = words.iter().skip_while(|word| !is_verb(word)).skip(1);
        specs.extend(after.map(|&word| word.to_owned()));
    }
    let file = |name| (around.workspace_file)(name).unwrap_or_default();
    match manager {
        Manager::Python => {
            specs.extend(in_toml(&file("pyproject.toml"), &["project.dependencies"]));
            specs.extend(file("requirements.txt").lines().map(str::to_owned));
        }
        Manager::Npm => {
            let manifest: serde_json::Value =
                serde_json::from_str(&file("package.json")).unwrap_or_default();
            let lists = ["dependencies", "devDependencies"].map(|key| manifest[key].as_object());
            specs.extend(lists.into_iter().flatten().flat_map(|list| list.keys().cloned()));
        }
        Manager::Go => {
            let manifest = file("go.mod");
            let words: Vec<_> = manifest.split_whitespace().collect();
            let required = words.windows(2).filter(|pair| pair[1].starts_with('v'));
            specs.extend(required.map(|pair| pair[0].to_owned()));
        }
        Manager::Cargo | Manager::Maven => {}
    }
    specs.iter().filter_map(|spec| name_in(spec, manager)).take(MOST_PACKAGES).collect()
}

/// The name without its version, as the index spells it in a path.
fn name_in(spec: &str, manager: Manager) -> Option<String> {
    let (scope, rest) = spec.strip_prefix('@').map_or(("", spec), |rest| ("@", rest));
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"._-/".contains(c));
    let (name, after) = rest.split_at(end.unwrap_or(rest.len()));
    let is_word = |part: &str| part.starts_with(|first: char| first.is_ascii_alphanumeric());
    if !name.split('/').all(is_word) || after.starts_with(':') || name.len() > LONGEST_NAME {
        return None;
    }
    match manager {
        Manager::Python if name.contains('/') => None,
        Manager::Python => Some(name.to_ascii_lowercase().replace(['_', '.'], "-")),
        Manager::Go => Some(name.chars().flat_map(escaped_for_go).collect()),
        _ => Some(format!("{scope}{}", name.replace('/', "%2f"))),
    }
}

fn escaped_for_go(letter: char) -> impl Iterator<Item = char> {
    letter.is_ascii_uppercase().then_some('!').into_iter().chain([letter.to_ascii_lowercase()])
}
