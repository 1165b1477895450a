//! Reads the indexes that a package manager's files, variables and options name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use hotcell_text::read_lossy;
use toml::Value;

use super::Index;
use super::manager::{Manager, words};

/// Where a package manager finds its settings.
pub struct Surroundings<'a> {
    /// The user's home folder on the host.
    pub home: &'a Path,
    /// The variables that the manager has.
    pub variables: &'a BTreeMap<OsString, OsString>,
    /// Reads a file by its path from the top of the workspace.
    pub workspace_file: &'a dyn Fn(&str) -> Option<String>,
}

/// Who named an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The settings of the user or the machine, which no cell can change.
    User,
    /// The defaults of the toolchain on the cell's `PATH`.
    Toolchain,
    /// A variable, which a workspace's policy can set.
    Variable,
    /// This file of the workspace.
    Workspace(&'static str),
    /// The command.
    Command,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("your own settings"),
            Self::Toolchain => f.write_str("the toolchain's defaults"),
            Self::Variable => f.write_str("the cell's variables"),
            Self::Workspace(file) => write!(f, "the workspace's {file}"),
            Self::Command => f.write_str("the command"),
        }
    }
}

/// Gives the values in a file's text that may hold URLs.
type Reader = fn(&str) -> Vec<String>;

/// The user's own come first.
pub fn indexes(manager: Manager, line: &str, around: &Surroundings) -> Vec<Index> {
    let mut values = Vec::new();
    for (file, read) in around.own_files(manager) {
        let found = read_lossy(file).into_iter().flat_map(|text| read(&text));
        values.extend(found.map(|value| (value, Origin::User)));
    }
    let assigned = words(line).filter_map(|word| word.split_once('='));
    let given = around.variables.iter().filter_map(|(name, it)| name.to_str().zip(it.to_str()));
    let mut variables: BTreeMap<_, _> =
        given.map(|(name, value)| (name, (value.to_owned(), Origin::Variable))).collect();
    variables.extend(assigned.map(|(name, value)| (name, (value.to_owned(), Origin::Command))));
    if manager == Manager::Go {
        values.extend(of_go(&variables, around));
    }
    let named = variables.into_iter().filter(|(name, _)| names_an_index(manager, name));
    values.extend(named.map(|(_, value)| value));
    for &(file, read) in workspace_files(manager) {
        let found = (around.workspace_file)(file).into_iter().flat_map(|text| read(&text));
        values.extend(found.map(|value| (value, Origin::Workspace(file))));
    }
    let options = manager.arguments(line).flat_map(|words| in_options(&words.join(" ")));
    values.extend(options.map(|value| (value, Origin::Command)));
    let mut indexes = Vec::new();
    for (value, origin) in &values {
        let urls = value.split([' ', '\t', '\n', ',', '|']);
        indexes.extend(urls.filter_map(|url| Index::new(url, *origin)));
    }
    indexes
}

impl Surroundings<'_> {
    fn own_files(&self, manager: Manager) -> Vec<(PathBuf, Reader)> {
        // The cell's variables could name any file of the host.
        let set = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let each = |files: Vec<PathBuf>, read: Reader| files.into_iter().map(move |it| (it, read));
        let (home, config) = (self.home, self.config());
        match manager {
            Manager::Python => {
                let mut pip = vec![config.join("pip/pip.conf"), home.join(".pip/pip.conf")];
                pip.extend(["/etc/pip.conf", "/etc/xdg/pip/pip.conf"].map(PathBuf::from));
                pip.extend(set("PIP_CONFIG_FILE"));
                let uv = vec![config.join("uv/uv.toml"), "/etc/uv/uv.toml".into()];
                each(pip, in_lines).chain(each(uv, in_pythons)).collect()
            }
            Manager::Npm => {
                let own = set("NPM_CONFIG_USERCONFIG").or_else(|| set("npm_config_userconfig"));
                let own = own.unwrap_or_else(|| home.join(".npmrc"));
                each(vec![own, "/etc/npmrc".into()], in_lines).collect()
            }
            Manager::Cargo => {
                let cargo = set("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
                each(vec![cargo.join("config.toml"), cargo.join("config")], in_cargos).collect()
            }
            Manager::Maven => each(vec![home.join(".m2/settings.xml")], in_mavens).collect(),
            Manager::Go => Vec::new(),
        }
    }

    fn config(&self) -> PathBuf {
        let set = env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty());
        set.map_or_else(|| self.home.join(".config"), PathBuf::from)
    }
}

fn workspace_files(manager: Manager) -> &'static [(&'static str, Reader)] {
    match manager {
        Manager::Python => &[
            ("uv.toml", in_pythons),
            ("pyproject.toml", in_pythons),
            ("requirements.txt", in_options),
        ],
        Manager::Npm => &[(".npmrc", in_lines)],
        Manager::Cargo => &[(".cargo/config.toml", in_cargos)],
        Manager::Maven => &[("pom.xml", in_mavens)],
        Manager::Go => &[],
    }
}

fn names_an_index(manager: Manager, variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    match manager {
        Manager::Python => {
            let key = name.strip_prefix("PIP_").or(name.strip_prefix("UV_"));
            matches!(key, Some("INDEX" | "DEFAULT_INDEX" | "INDEX_URL" | "EXTRA_INDEX_URL"))
        }
        Manager::Npm => name == "NPM_CONFIG_REGISTRY",
        Manager::Cargo => name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"),
        Manager::Go | Manager::Maven => false,
    }
}

/// Go's proxies and its database of checksums. A variable overrides the user's file, and that the
/// defaults which come with the toolchain.
fn of_go(
    variables: &BTreeMap<&str, (String, Origin)>,
    around: &Surroundings,
) -> Vec<(String, Origin)> {
    let path = around.variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let program = env::split_paths(&path).find_map(|it| fs::canonicalize(it.join("go")).ok());
    let defaults = program.and_then(|program| Some(program.parent()?.parent()?.join("go.env")));
    // A cell may have written the toolchain on its PATH, and left a FIFO there.
    let read = |file: PathBuf| hotcell_fs::read(&fs::canonicalize(file).ok()?, 64 << 10).ok();
    let files =
        [(Some(around.config().join("go/env")), Origin::User), (defaults, Origin::Toolchain)];
    let files = files.map(|(file, origin)| (file.and_then(read).unwrap_or_default(), origin));
    let setting = |name: &str| {
        let in_file = |(bytes, origin): &(Vec<u8>, Origin)| {
            let text = String::from_utf8_lossy(bytes);
            let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            Some((value?.to_owned(), *origin))
        };
        variables.get(name).cloned().or_else(|| files.iter().find_map(in_file))
    };
    // It is `NAME`, `NAME+KEY` or `NAME+KEY URL`.
    let sums = setting("GOSUMDB").filter(|(value, _)| value != "off").map(|(value, origin)| {
        let by_name = || format!("https://{}", value.split('+').next().unwrap_or_default());
        (value.split_once(' ').map_or_else(by_name, |(_, url)| url.to_owned()), origin)
    });
    setting("GOPROXY").into_iter().chain(sums).collect()
}

fn in_cargos(text: &str) -> Vec<String> {
    in_toml(text, &["registries.*.index", "source.*.registry"])
}

/// For `uv.toml` and `pyproject.toml`.
fn in_pythons(text: &str) -> Vec<String> {
    let keys =
        ["index.url", "index-url", "extra-index-url", "pip.index-url", "pip.extra-index-url"];
    let keys = ["", "tool.uv."].into_iter().flat_map(|top| keys.map(|key| format!("{top}{key}")));
    in_toml(text, &keys.chain(["tool.poetry.source.url".to_owned()]).collect::<Vec<_>>())
}

/// The strings at these dotted keys, where `*` is any key and a list stands for its items.
pub(super) fn in_toml(text: &str, keys: &[impl AsRef<str>]) -> Vec<String> {
    fn at<'a>(value: &'a Value, path: &[&str]) -> Vec<&'a str> {
        match (value, path) {
            (Value::String(text), []) => vec![text],
            (Value::Array(items), _) => items.iter().flat_map(|item| at(item, path)).collect(),
            (Value::Table(table), [first, rest @ ..]) => {
                let named = table.iter().filter(|(key, _)| *first == "*" || key == first);
                named.flat_map(|(_, value)| at(value, rest)).collect()
            }
            _ => Vec::new(),
        }
    }
    let top = Value::Table(text.parse().unwrap_or_default());
    let found = keys.iter().flat_map(|key| at(&top, &Vec::from_iter(key.as_ref().split('.'))));
    found.map(str::to_owned).collect()
}

/// For `.npmrc` and `pip.conf`. In the second, a value goes on in the indented lines below it.
fn in_lines(text: &str) -> Vec<String> {
    let (mut values, mut wanted) = (Vec::new(), false);
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let mut value = line;
        if !line.starts_with([' ', '\t']) || !wanted {
            let (key, rest) = line.split_once('=').unwrap_or_default();
            let key = key.trim().replace('_', "-");
            wanted = ["registry", "index-url", "extra-index-url"].contains(&&*key)
                || key.starts_with('@') && key.ends_with(":registry");
            value = rest;
        }
        values.extend(wanted.then(|| value.to_owned()));
    }
    values
}

/// For a command's arguments and `requirements.txt`.
fn in_options(text: &str) -> Vec<String> {
    const OPTIONS: [&str; 6] =
        ["-i", "--index", "--default-index", "--index-url", "--extra-index-url", "--registry"];
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<_> = lines.flat_map(words).flat_map(|word| word.splitn(2, '=')).collect();
    let pairs = words.windows(2).filter(|pair| OPTIONS.contains(&pair[0]));
    pairs.map(|pair| pair[1].to_owned()).collect()
}

/// For `settings.xml` and `pom.xml`, without the places to which a project publishes.
fn in_mavens(text: &str) -> Vec<String> {
    let without = |text: &str, open: &str, close: &str| -> String {
        let mut parts = text.split(open);
        let first = parts.next();
        first.into_iter().chain(parts.filter_map(|it| Some(it.split_once(close)?.1))).collect()
    };
    let text = without(text, "<!--", "-->");
    let text = without(&text, "<distributionManagement>", "</distributionManagement>");
    let elements = ["<mirror>", "<repository>", "<pluginRepository>"].into_iter();
    let url = |rest: &str| Some(rest.split_once("<url>")?.1.split_once('<')?.0.trim().to_owned());
    elements.flat_map(|element| text.split(element).skip(1)).filter_map(url).collect()
}
