//! What a loop was asked to do: its flags and its tasks file. All of it goes on the record.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_policy::parse_duration;
use hotcell_text::{decode, escaped, escaped_path};
use serde::{Deserialize, Deserializer, Serialize};

use super::graph::{self, Task};

const FILE_VERSION: u32 = 1;
const LARGEST_FILE: u64 = 1 << 20;
/// The highest that a budget of tasks, revisions or new plans can be.
const HIGHEST_COUNT: u32 = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub outcome: Option<String>,
    pub agent: String,
    /// Further ones for the agent.
    pub arguments: Vec<String>,
    pub cell: CellChoice,
    pub budgets: Budgets,
    /// Without any, the agent splits the outcome.
    pub tasks: Vec<Task>,
    pub deliver: Option<Delivery>,
}

/// The flags that choose the policy. Its files are read again for each cell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CellChoice {
    pub policy: Option<PathBuf>,
    pub backend: Option<String>,
    pub image: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budgets {
    pub tasks: u32,
    pub revisions: u32,
    pub replans: u32,
    pub step_ms: u64,
    pub run_ms: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    /// Shell lines.
    pub run: Vec<String>,
    /// Names of the policy's secrets. A tasks file can define none.
    #[serde(default)]
    pub secrets: Vec<String>,
}

/// Budgets as flags or a tasks file give them.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetOverrides {
    pub tasks: Option<u32>,
    pub revisions: Option<u32>,
    pub replans: Option<u32>,
    #[serde(default, deserialize_with = "duration")]
    pub step_time: Option<Duration>,
    #[serde(default, deserialize_with = "duration")]
    pub run_time: Option<Duration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TasksFile {
    #[serde(rename = "version")]
    _version: Option<u32>,
    pub outcome: Option<String>,
    pub agent: Option<String>,
    #[serde(default)]
    pub budgets: BudgetOverrides,
    #[serde(default, rename = "task")]
    pub tasks: Vec<Task>,
    pub deliver: Option<Delivery>,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { tasks: 20, revisions: 2, replans: 1, step_ms: 15 * 60_000, run_ms: 2 * 3_600_000 }
    }
}

impl Budgets {
    pub fn with(self, limits: BudgetOverrides) -> Self {
        let millis = |time: Duration| time.as_millis() as u64;
        Self {
            tasks: limits.tasks.unwrap_or(self.tasks),
            revisions: limits.revisions.unwrap_or(self.revisions),
            replans: limits.replans.unwrap_or(self.replans),
            step_ms: limits.step_time.map_or(self.step_ms, millis),
            run_ms: limits.run_time.map_or(self.run_ms, millis),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let Budgets { tasks, revisions, replans, .. } = self.budgets;
        ensure!(tasks > 0, "the budget of tasks is 0");
        for (count, name) in [(tasks, "tasks"), (revisions, "revisions"), (replans, "new plans")] {
            ensure!(count <= HIGHEST_COUNT, "the budget of {name} is over {HIGHEST_COUNT}");
        }
        if let Some(outcome) = &self.outcome {
            graph::check_text(outcome).context("the outcome")?;
        }
        if !self.tasks.is_empty() || self.outcome.is_none() {
            graph::check(&self.tasks, tasks)?;
        }
        if let Some(Delivery { run, .. }) = &self.deliver {
            ensure!(!run.is_empty(), "[deliver] has no command to run");
            graph::check_commands(run).context("the commands of [deliver]")?;
        }
        Ok(())
    }

    /// The secrets that the delivery alone has.
    pub fn reserved(&self) -> &[String] {
        self.deliver.as_ref().map_or(&[], |delivery| &delivery.secrets)
    }
}

impl TasksFile {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (escaped_path(path), Vec::new());
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "{name} is over {} MiB", LARGEST_FILE >> 20);
        let text = decode(&bytes).with_context(|| format!("cannot read {name}"))?;
        // The parser's own report quotes the line, and the file may be a symlink to a private one.
        let blame = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("{name}:{}: {}", before.split('\n').count(), escaped(error.message()))
        };
        let table: toml::Table = text.parse().map_err(blame)?;
        let version = table.get("version").and_then(toml::Value::as_integer).unwrap_or_default();
        ensure!(
            version <= FILE_VERSION.into(),
            "{name} is for a newer hotcell (version {version})"
        );
        toml::from_str(&text).map_err(blame)
    }
}

fn duration<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
    let cause = |error: anyhow::Error| error.to_string().replace('\n', ". ");
    let parsed = parse_duration(&String::deserialize(source)?);
    parsed.map(Some).map_err(|error| serde::de::Error::custom(cause(error)))
}
