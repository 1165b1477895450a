//! Every key of a policy file: how it is read, and what the schema says of it.
//!
//! To add a key, put it in [`KEYS`] and give it a field in [`Layer`]. The compiler then asks how it
//! merges (`layer`), when it widens (`widening`), how the ceiling bounds it (`ceiling`) and how it
//! is shown (`report`). Leave it out of the digest while it has its default (`report::is_unused`).

mod unknown;
mod values;

use anyhow::{Result, bail};

pub use self::unknown::{unknown, unknown_among};
use self::values::{file, idle, pattern, pids, reserve, size, version, within};
pub use self::values::{hook, persist, word};
use super::backend::{BACKENDS, Backend, HANDS, read_command, read_image, read_user};
use super::document::Item;
use super::git::{read_refs, read_remote};
use super::layer::Layer;
use super::network::{read_destination, read_pins, read_port};
use super::oversight::read_include;
use super::wording::quoted;
use super::{agents, devices, env, http, mount, roles, secrets};

pub const VERSION: u32 = 1;

pub struct Key {
    /// Dotted, from the top of the file.
    pub name: &'static str,
    pub about: &'static str,
    pub shape: Shape,
    read: fn(&mut Layer, &Item) -> Result<()>,
}

pub enum Shape {
    Version,
    Words(&'static [&'static str]),
    Text,
    Strings,
    StringTable,
    ListTable,
    Size,
    Duration,
    Count,
    Number,
    Mounts,
    Roles,
    Tools,
    Truth,
    Ports,
    Secrets,
    Agents,
    Login,
    Setup,
}

pub const KEYS: &[Key] = &[
    Key {
        name: "version",
        about: "The version of the policy format.",
        shape: Shape::Version,
        read: |_, item| version(item),
    },
    Key {
        name: "extends",
        about: "Shipped policies or files to apply before this one.",
        shape: Shape::Strings,
        read: |layer, item| item.list(word).map(|all| layer.extends = all),
    },
    Key {
        name: "backend",
        about: "What builds the cell.",
        shape: Shape::Words(BACKENDS),
        read: |layer, item| Backend::read(item).map(|set| layer.choices.backend = Some(set)),
    },
    Key {
        name: "backends",
        about: "In the ceiling only: the backends that a policy may choose.",
        shape: Shape::Strings,
        read: |layer, item| {
            item.list(Backend::read).map(|all| layer.choices.allowed_backends = Some(all))
        },
    },
    Key {
        name: "container.image",
        about: "The local image of a docker or podman cell.",
        shape: Shape::Text,
        read: |layer, item| read_image(item).map(|set| layer.choices.image = Some(set)),
    },
    Key {
        name: "container.images",
        about: "In the ceiling only: the images and bases that a policy may name. A * matches any characters.",
        shape: Shape::Strings,
        read: |layer, item| item.list(word).map(|all| layer.choices.allowed_images = Some(all)),
    },
    Key {
        name: "container.hands",
        about: "Whether the hands are the image's own or mounted from the host. Default: the image's if it has them.",
        shape: Shape::Words(&["auto", "image", "host"]),
        read: |layer, item| item.choice(&HANDS).map(|set| layer.choices.hands = Some(set)),
    },
    Key {
        name: "container.user",
        about: "The uid, or uid:gid, that work runs as. Default: yours.",
        shape: Shape::Size,
        read: |layer, item| read_user(item).map(|set| layer.choices.user = Some(set)),
    },
    Key {
        name: "container.base",
        about: "The local image that `hotcell image build` starts from, or scratch.",
        shape: Shape::Text,
        read: |layer, item| read_image(item).map(|set| layer.choices.base = Some(set)),
    },
    Key {
        name: "container.setup",
        about: "Dockerfile fragments that `hotcell image build` applies to the base, in order.",
        shape: Shape::Strings,
        read: |layer, item| item.list(word).map(|all| layer.choices.setup = Some(all)),
    },
    Key {
        name: "container.agents",
        about: "Agents whose image fragments `hotcell image build` applies after container.setup.",
        shape: Shape::Strings,
        read: |layer, item| item.list(word).map(|all| layer.choices.agents = Some(all)),
    },
    Key {
        name: "remote.command",
        about: "A program and its arguments that give a shell on the machine of a remote cell.",
        shape: Shape::Strings,
        read: |layer, item| read_command(item).map(|set| layer.choices.remote_command = Some(set)),
    },
    Key {
        name: "landlock",
        about: "Whether a cell may start where Landlock does not work.",
        shape: Shape::Words(&["required", "optional"]),
        read: |layer, item| {
            let choice = item.choice(&[("required", false), ("optional", true)]);
            choice.map(|set| layer.landlock_optional = Some(set))
        },
    },
    Key {
        name: "workspace.mode",
        about: "Whether the cell may change the workspace.",
        shape: Shape::Words(&["rw", "ro"]),
        read: |layer, item| {
            let choice = item.choice(&[("rw", true), ("ro", false)]);
            choice.map(|set| layer.workspace_writable = Some(set))
        },
    },
    Key {
        name: "mount",
        about: "Host folders and files that the cell sees.",
        shape: Shape::Mounts,
        read: |layer, item| mount::read_all(item).map(|all| layer.mounts = Some(all)),
    },
    Key {
        name: "devices",
        about: "The host's devices that the cell may use: gpu, or files beneath /dev.",
        shape: Shape::Strings,
        read: |layer, item| item.list(devices::read).map(|all| layer.devices = Some(all)),
    },
    Key {
        name: "paths.private",
        about: "Gitignore patterns of what can be neither read nor changed. A ! lifts a rule.",
        shape: Shape::Strings,
        read: |layer, item| item.list(pattern).map(|all| layer.private = all),
    },
    Key {
        name: "paths.protected",
        about: "Gitignore patterns of what can be read but not changed. A ! lifts a rule.",
        shape: Shape::Strings,
        read: |layer, item| item.list(pattern).map(|all| layer.protected = all),
    },
    Key {
        name: "paths.persist",
        about: "Paths beneath ~/ in the cell's home that last from one cell to the next.",
        shape: Shape::Strings,
        read: |layer, item| item.list(persist).map(|all| layer.persist = Some(all)),
    },
    Key {
        name: "env.pass",
        about: "The host's variables that the cell gets. A * matches any characters.",
        shape: Shape::Strings,
        read: |layer, item| item.list(env::read_pass).map(|all| layer.env_pass = Some(all)),
    },
    Key {
        name: "env.files",
        about: "Files of NAME=value lines, whose values the cell gets.",
        shape: Shape::Strings,
        read: |layer, item| item.list(file).map(|all| layer.env_files = Some(all)),
    },
    Key {
        name: "env.set",
        about: "Variables with fixed values.",
        shape: Shape::StringTable,
        read: |layer, item| env::read_set(item).map(|all| layer.env_set = all),
    },
    Key {
        name: "limits.memory",
        about: "Memory for all the work together, such as 2GiB. Default: half of the machine's.",
        shape: Shape::Size,
        read: |layer, item| size(item, 1 << 20).map(|set| layer.memory = Some(set)),
    },
    Key {
        name: "limits.pids",
        about: "Processes and threads at one time.",
        shape: Shape::Count,
        read: |layer, item| pids(item).map(|set| layer.pids = Some(set)),
    },
    Key {
        name: "limits.cpus",
        about: "Processors' worth of time, such as 1.5. Default: all.",
        shape: Shape::Number,
        read: |layer, item| {
            let cpus = within(item, 0.01..=65_536.0);
            cpus.map(|cpus| layer.millicpus = Some(item.sourced((cpus * 1000.0).round() as u32)))
        },
    },
    Key {
        name: "limits.tmp",
        about: "Room in /tmp, /var/tmp and /dev/shm together. Default: half of limits.memory.",
        shape: Shape::Size,
        read: |layer, item| size(item, 64 << 10).map(|set| layer.tmp = Some(set)),
    },
    Key {
        name: "limits.disk",
        about: "Room that jobs must leave free on each disk, or 0. Default: a tenth, at most 1GiB.",
        shape: Shape::Size,
        read: |layer, item| reserve(item).map(|set| layer.disk = Some(set)),
    },
    Key {
        name: "limits.enforce",
        about: "With kernel, a cell does not start where only the watchdog can enforce limits.",
        shape: Shape::Words(&["any", "kernel"]),
        read: |layer, item| {
            let choice = item.choice(&[("any", false), ("kernel", true)]);
            choice.map(|set| layer.kernel_only = Some(set))
        },
    },
    Key {
        name: "limits.idle",
        about: "A lasting cell stops after this long with no client and no live job, such as 30m.",
        shape: Shape::Duration,
        read: |layer, item| idle(item).map(|set| layer.idle = Some(set)),
    },
    Key {
        name: "hooks.start",
        about: "Shell commands that run in the cell, in order, before any other work.",
        shape: Shape::Strings,
        read: |layer, item| item.list(hook).map(|all| layer.start_hooks = Some(all)),
    },
    Key {
        name: "hooks.stop",
        about: "Shell commands that run in the cell, in order, before it is stopped.",
        shape: Shape::Strings,
        read: |layer, item| item.list(hook).map(|all| layer.stop_hooks = Some(all)),
    },
    Key {
        name: "roles",
        about: "What a connection that is started with --role NAME may do.",
        shape: Shape::Roles,
        read: |layer, item| roles::read(item).map(|all| layer.roles = all),
    },
    Key {
        name: "tools.hide",
        about: "Tools that an agent is not offered, such as those that its editor already has.",
        shape: Shape::Tools,
        read: |layer, item| {
            let hidden = item.list(|item| item.choice(&TOOLS.map(|name| (name, name))));
            hidden.map(|all| layer.hidden_tools = Some(all))
        },
    },
    Key {
        name: "network.allow",
        about: "Hosts that the cell may reach, such as example.org or *.example.net:8443. No port: 80 and 443.",
        shape: Shape::Strings,
        read: |layer, item| item.list(read_destination).map(|all| layer.network.allow = Some(all)),
    },
    Key {
        name: "network.deny",
        about: "Hosts that nothing can allow. No port: every port.",
        shape: Shape::Strings,
        read: |layer, item| item.list(read_destination).map(|all| layer.network.deny = Some(all)),
    },
    Key {
        name: "network.publish",
        about: "The cell's ports that appear on the host's loopback.",
        shape: Shape::Ports,
        read: |layer, item| item.list(read_port).map(|all| layer.network.publish = Some(all)),
    },
    Key {
        name: "network.pin",
        about: "Names with a fixed address, which is dialled without a lookup.",
        shape: Shape::StringTable,
        read: |layer, item| read_pins(item).map(|all| layer.network.pin = all),
    },
    Key {
        name: "network.ca_files",
        about: "PEM files of further authorities that a server's certificate may come from.",
        shape: Shape::Strings,
        read: |layer, item| item.list(file).map(|all| layer.network.ca_files = Some(all)),
    },
    Key {
        name: "network.rules",
        about: "By host, the only requests that it may get, such as \"GET /repos/me/*\". It allows no host.",
        shape: Shape::ListTable,
        read: |layer, item| http::read_table(item).map(|all| layer.network.rules.hosts = all),
    },
    Key {
        name: "network.exceptions",
        about: "More rules for a host or a secret that has some: \"POST /path at HOST\" or \"POST /path with SECRET\".",
        shape: Shape::Strings,
        read: |layer, item| {
            item.list(http::read_exception).map(|all| layer.network.rules.exceptions = Some(all))
        },
    },
    Key {
        name: "secrets",
        about: "Secrets, by the name of their variable in the cell.",
        shape: Shape::Secrets,
        read: |layer, item| secrets::read(item).map(|all| layer.secrets = all),
    },
    Key {
        name: "git.sign",
        about: "Whether the host signs the cell's commits and tags with your key. With false, they are made unsigned.",
        shape: Shape::Truth,
        read: |layer, item| item.truth().map(|set| layer.git.sign = Some(set)),
    },
    Key {
        name: "git.fetch",
        about: "Whether the cell may fetch from the repository's remotes with your credentials.",
        shape: Shape::Truth,
        read: |layer, item| item.truth().map(|set| layer.git.fetch = Some(set)),
    },
    Key {
        name: "git.push",
        about: "Branches that the cell may push with your credentials, such as agent/*. It may then fetch too.",
        shape: Shape::Strings,
        read: |layer, item| item.list(read_refs).map(|all| layer.git.push = Some(all)),
    },
    Key {
        name: "git.force",
        about: "Branches that the cell may also push by force, and delete.",
        shape: Shape::Strings,
        read: |layer, item| item.list(read_refs).map(|all| layer.git.force = Some(all)),
    },
    Key {
        name: "git.remotes",
        about: "Addresses of remotes that get your credentials though a cell added them to the repository.",
        shape: Shape::Strings,
        read: |layer, item| item.list(read_remote).map(|all| layer.git.remotes = Some(all)),
    },
    Key {
        name: "grants.notify",
        about: "Whether an agent's request raises a desktop notification.",
        shape: Shape::Truth,
        read: |layer, item| item.truth().map(|set| layer.oversight.notify = Some(set)),
    },
    Key {
        name: "grants.elicit",
        about: "Whether a request may be answered in the editor, through MCP elicitation.",
        shape: Shape::Truth,
        read: |layer, item| item.truth().map(|set| layer.oversight.elicit = Some(set)),
    },
    Key {
        name: "checkpoint.auto",
        about: "Whether each call that changes files can be undone, in mcp and lasting cells.",
        shape: Shape::Truth,
        read: |layer, item| item.truth().map(|set| layer.oversight.auto = Some(set)),
    },
    Key {
        name: "checkpoint.include",
        about: "Gitignore patterns of ignored files that checkpoints hold too.",
        shape: Shape::Strings,
        read: |layer, item| item.list(read_include).map(|all| layer.oversight.include = Some(all)),
    },
    Key {
        name: "checkpoint.max_file",
        about: "Checkpoints leave out files that are larger than this.",
        shape: Shape::Size,
        read: |layer, item| size(item, 1 << 10).map(|set| layer.oversight.max_file = Some(set)),
    },
    Key {
        name: "agents",
        about: "Command-line agents for `hotcell agent NAME`, laid over the shipped ones.",
        shape: Shape::Agents,
        read: |layer, item| agents::read(item).map(|all| layer.agents = all),
    },
];

/// What `tools.hide` may name.
pub const TOOLS: [&str; 15] = [
    "exec",
    "job",
    "read_file",
    "write_file",
    "edit_file",
    "apply_patch",
    "search",
    "list_dir",
    "view_image",
    "todo",
    "workflow",
    "memory",
    "context",
    "checkpoint",
    "sandbox_request",
];

/// Reads the top table of a policy file.
pub fn read(top: &Item) -> Result<Layer> {
    // A newer file should be told so, not that its keys are unknown.
    if let Some((_, item)) = top.table()?.iter().find(|(name, _)| *name == "version") {
        version(item)?;
    }
    let mut layer = Layer::default();
    read_table(top, &mut layer)?;
    Ok(layer)
}

fn read_table(table: &Item, layer: &mut Layer) -> Result<()> {
    for (name, item) in table.table()? {
        if name.contains('.') {
            bail!("{}: unknown key {}\nWrite it without quotes.", item.origin(), quoted(name));
        } else if let Some(key) = KEYS.iter().find(|key| key.name == item.key) {
            (key.read)(layer, &item)?;
        } else if sections().any(|section| section == item.key) {
            read_table(&item, layer)?;
        } else {
            return Err(unknown(&item));
        }
    }
    Ok(())
}

fn sections() -> impl Iterator<Item = &'static str> {
    KEYS.iter().filter_map(|key| Some(key.name.split_once('.')?.0))
}
