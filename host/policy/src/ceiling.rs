//! The operator's bound on every layer. Its path rules are applied in `paths`.

use anyhow::{Error, Result, anyhow, bail, ensure};
use hotcell_places::Places;
use hotcell_protocol::message::Reserve;
use hotcell_text::escaped_path;

use super::layer::{Layer, Listing, Setting, Sourced, add, entries, value};
use super::mount::{Mode, Mount};
use super::pattern::glob_matches;
use super::secrets::Source;
use super::shipped;
use super::wording::quoted;

/// Refuses what has no meaning in a ceiling.
pub fn check(ceiling: &Layer) -> Result<()> {
    if let Some(Sourced { origin, .. }) = ceiling.extends.first() {
        bail!("{origin}: the ceiling cannot extend another policy\nWrite its keys in this file.");
    }
    let tables = ceiling.agents.0.values().map(|table| &table.origin);
    if let Some(origin) =
        tables.chain(entries(&ceiling.choices.agents).iter().map(|it| &it.origin)).next()
    {
        bail!(
            "{origin}: the ceiling has no agents\n\
             Its other keys bound what they get. Define one in /etc/hotcell/policy.toml."
        );
    }
    Ok(())
}

/// Lowers the numbers and modes of `merged` to the ceiling's, and refuses access beyond its lists.
pub fn apply(
    merged: &mut Layer,
    ceiling: &Layer,
    default_memory: Option<u64>,
    places: &Places,
) -> Result<()> {
    // Taken apart, so that a new field cannot be forgotten here.
    let Layer {
        extends: _,
        choices,
        landlock_optional,
        workspace_writable,
        mounts,
        devices,
        private: _,
        protected: _,
        persist,
        env_pass,
        env_files,
        env_set,
        memory,
        pids,
        millicpus,
        tmp,
        disk,
        kernel_only,
        idle,
        start_hooks,
        stop_hooks,
        roles,
        hidden_tools,
        network,
        secrets,
        git,
        oversight,
        // Refused by `check`.
        agents: _,
    } = ceiling;
    merged.choices.bound_by(choices)?;
    merged.roles.bound(roles)?;
    merged.network.bound_by(network, &merged.secrets.hosts())?;
    merged.secrets.bound_by(secrets, &merged.network.rules.exceptions)?;
    confine_exposed(merged, ceiling)?;
    merged.git.check_within(git)?;
    merged.oversight.bound_by(oversight);
    add(&mut merged.hidden_tools, hidden_tools.clone(), PartialEq::eq);
    clamp(&mut merged.landlock_optional, landlock_optional, None);
    clamp(&mut merged.workspace_writable, workspace_writable, None);
    if value(kernel_only) == Some(true) {
        merged.kernel_only.clone_from(kernel_only);
    }
    clamp(&mut merged.idle, idle, None);
    clamp(&mut merged.pids, pids, None);
    clamp(&mut merged.millicpus, millicpus, None);
    clamp(&mut merged.memory, memory, default_memory);
    let default_tmp = value(&merged.memory).or(default_memory).map(|memory| memory / 2);
    clamp(&mut merged.tmp, tmp, default_tmp);
    // The less of a disk is kept free, the more work may take, so this bound is a floor.
    let asked = merged.reserve();
    if let Some(Sourced { value: bound, origin }) =
        disk.as_ref().filter(|it| it.value.least > asked.least)
    {
        let value = Reserve { least: bound.least, most: asked.most.max(bound.least) };
        merged.disk = Some(Sourced { value, origin: origin.clone() });
    }
    merged.env_set.extend(env_set.clone());

    confine(&merged.mounts, mounts, allows_mount, |mount| {
        format!("the {} mount of {}", mount.mode.name(), escaped_path(&mount.host))
    })?;
    confine(
        &merged.devices,
        devices,
        |device, allowed| allowed.iter().any(|wide| wide.value.includes(device)),
        |device| format!("the device {}", quoted(&device.to_string())),
    )?;
    if let Some(Sourced { value: false, origin }) = workspace_writable {
        keep_workspace_read_only(merged, origin, places)?;
    }
    confine(
        &merged.env_files,
        env_files,
        |file, allowed| allowed.iter().any(|above| file.path.starts_with(&above.value.path)),
        |file| format!("the env file {}", escaped_path(&file.path)),
    )?;
    confine(
        &merged.persist,
        persist,
        |path, allowed| allowed.iter().any(|above| path.starts_with(&above.value)),
        |path| format!("persisting ~/{}", escaped_path(path)),
    )?;
    for (asked, allowed) in [(&merged.start_hooks, start_hooks), (&merged.stop_hooks, stop_hooks)] {
        confine(
            asked,
            allowed,
            |line, allowed| allowed.iter().any(|known| known.value == *line),
            |line| format!("the hook {}", quoted(line)),
        )?;
    }
    if let Some(allowed) = env_pass {
        trim_shipped_names(merged.env_pass.get_or_insert_default(), allowed);
    }
    confine(
        &merged.env_pass,
        env_pass,
        |name, allowed| covers(allowed, name),
        |name| format!("passing {}", quoted(name)),
    )
}

/// `default` is what an absent setting means, if that is finite and known.
pub fn clamp<T: Copy + Ord>(setting: &mut Setting<T>, bound: &Setting<T>, default: Option<T>) {
    let Some(bound) = bound else { return };
    if value(setting).is_none_or(|value| value > bound.value) {
        let asked = value(setting).or(default).unwrap_or(bound.value);
        *setting = Some(Sourced { value: asked.min(bound.value), origin: bound.origin.clone() });
    }
}

pub fn confine<T>(
    asked: &Listing<T>,
    allowed: &Listing<T>,
    allows: impl Fn(&T, &[Sourced<T>]) -> bool,
    describe: impl Fn(&T) -> String,
) -> Result<()> {
    let Some(allowed) = allowed else { return Ok(()) };
    for Sourced { value, origin } in entries(asked) {
        if !allows(value, allowed) {
            return Err(beyond(origin, &describe(value)));
        }
    }
    Ok(())
}

pub fn beyond(origin: &str, what: &str) -> Error {
    anyhow!(
        "{origin}: {what} is beyond the operator's ceiling\n\
         Remove it, or ask whoever keeps /etc/hotcell/ceiling.toml."
    )
}

/// An exposed secret is one more way to pass a variable or a file, so their bounds hold for it,
/// unless the ceiling lists its secrets.
fn confine_exposed(merged: &Layer, ceiling: &Layer) -> Result<()> {
    let unlisted = merged.secrets.iter().filter(|(name, _)| ceiling.secrets.get(name).is_none());
    for (name, terms) in unlisted.filter(|(_, terms)| terms.is_exposed()) {
        let within = match (terms.source(), &ceiling.env_pass, &ceiling.env_files) {
            (Some(Source::Env(variable)), Some(allowed), _) => covers(allowed, variable),
            (Some(Source::File(file)), _, Some(allowed)) => {
                allowed.iter().any(|above| file.path.starts_with(&above.value.path))
            }
            (Some(Source::Command(_)), pass, files) => pass.is_none() && files.is_none(),
            _ => true,
        };
        if !within {
            return Err(beyond(&terms.origin, &format!("exposing the secret {name}")));
        }
    }
    Ok(())
}

/// The innermost entry around the mount must allow its mode, and so must each entry within it.
pub fn allows_mount(mount: &Mount, allowed: &[Sourced<Mount>]) -> bool {
    let allowed = || allowed.iter().map(|entry| &entry.value);
    let around = allowed().filter(|entry| mount.host.starts_with(&entry.host));
    let mut within = allowed().filter(|entry| entry.host.starts_with(&mount.host));
    let permits = |entry: &Mount| mount.mode <= entry.mode;
    around.max_by_key(|entry| entry.host.as_os_str().len()).is_some_and(permits)
        && within.all(permits)
}

fn keep_workspace_read_only(merged: &Layer, bound: &str, places: &Places) -> Result<()> {
    let workspace = &places.workspace;
    for Sourced { value: Mount { host, mode, .. }, origin } in entries(&merged.mounts) {
        ensure!(
            *mode != Mode::Rw || !(host.starts_with(workspace) || workspace.starts_with(host)),
            "{origin}: the rw mount of {} would open the workspace, \
             which the ceiling keeps read-only ({bound})",
            escaped_path(host)
        );
    }
    Ok(())
}

/// Nobody asked for the shipped names, so those beyond the ceiling are cut down, not refused.
fn trim_shipped_names(names: &mut Vec<Sourced<String>>, allowed: &[Sourced<String>]) {
    let beyond = |name: &mut Sourced<String>| {
        shipped::find(&name.origin).is_some() && !covers(allowed, &name.value)
    };
    let cut: Vec<_> = names.extract_if(.., beyond).collect();
    names.extend(allowed.iter().filter(|name| covers(&cut, &name.value)).cloned());
}

/// Whether one of `globs` matches every name that `glob` does. The only wildcard is `*`, and only
/// a `*` matches it as text.
fn covers(globs: &[Sourced<String>], glob: &str) -> bool {
    globs.iter().any(|wider| glob_matches(wider.value.as_bytes(), glob.as_bytes()))
}
