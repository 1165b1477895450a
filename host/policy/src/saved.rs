//! Grants that last: edits to the user's own policy file for one repository.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hotcell_places::{Places, make_private_folder, resolved, write_private_file};
use hotcell_text::escaped_path;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, Value, value};

use super::access::Access;
use super::destination::{Destination, parse_port};
use super::document::Document;
use super::git::GitRight;
use super::pattern::file_pattern;
use super::source::{self, LARGEST_FILE};
use super::stack::{grants_files, own_grants_file};
use super::{keys, repository};

/// Keeps `access`, which [`super::Policy::with_access`] has accepted, for later cells.
pub fn save_grant(places: &Places, access: &Access) -> Result<()> {
    let main = repository(places);
    // In the main work tree's own cells, a mount of a part of it would take something away.
    let is_of_main = matches!(access, Access::Path { path, .. }
        if path.starts_with(&main.workspace) && !path.starts_with(&places.workspace));
    let (owner, own) = (if is_of_main { places } else { &main }, own_grants_file(places));
    if own_grants_file(owner) != own {
        // It is laid later, so what it says of the mode would win.
        forget_in(&own, places, access)?;
    }
    edit(&own_grants_file(owner), &owner.workspace, places, |top| {
        forget(top, access, places);
        match access {
            Access::Network(place) => push(top, ["network", "allow"], place.to_string().into()),
            Access::Publish(port) => push(top, ["network", "publish"], i64::from(*port).into()),
            Access::Http(it) => push(top, ["network", "exceptions"], it.to_string().into()),
            Access::Device(device) => {
                let list = top.entry("devices").or_insert(value(Array::new()));
                as_list(list).map(|list| append(list, device.to_string().into()))
            }
            Access::Git(right) => match right.key() {
                (key, Some(entry)) => push(top, ["git", key], entry.into()),
                (key, None) => section(top, "git").map(|git| drop(git.insert(key, value(true)))),
            },
            Access::Path { path, writable } => {
                // By its name alone: work may have made that a symlink since it was granted.
                let text = path.to_str().with_context(|| {
                    format!("{} is not UTF-8, so no policy file can name it", escaped_path(path))
                })?;
                let Ok(beneath) = path.strip_prefix(&places.workspace) else {
                    return push_mount(top, text, *writable);
                };
                let pattern = file_pattern(beneath);
                push(top, ["paths", "private"], format!("!{pattern}").into())?;
                if *writable { Ok(()) } else { push(top, ["paths", "protected"], pattern.into()) }
            }
        }
    })
}

/// Takes `access` out of the files, in whichever mode it was saved, and says whether it was there.
pub fn forget_grant(places: &Places, access: &Access) -> Result<bool> {
    let files = grants_files(places);
    files.iter().try_fold(false, |found, file| Ok(forget_in(file, places, access)? || found))
}

fn forget_in(file: &Path, places: &Places, access: &Access) -> Result<bool> {
    if !source::is_present(file)? {
        return Ok(false);
    }
    edit(file, &places.workspace, places, |top| Ok(forget(top, access, places)))
}

/// The heading of a new file names its `owner`.
fn edit<T>(
    named: &Path,
    owner: &Path,
    places: &Places,
    change: impl FnOnce(&mut Table) -> Result<T>,
) -> Result<T> {
    let folder = named.parent().context("a file needs a folder")?;
    make_private_folder(folder)?;
    // Two brains may save at once. The lock is on the folder, because the file is replaced.
    let _turn = File::open(folder)
        .and_then(|opened| opened.lock().map(|()| opened))
        .with_context(|| format!("cannot lock {}", escaped_path(folder)))?;
    let file = resolved(named);
    let name = escaped_path(&file);
    let check = |text: &str| Document::new(&name, Some(folder), text, places).read(keys::read);
    let before = match source::is_present(&file)? {
        true => source::read_text(&file, &places.workspace)?,
        false => {
            format!("# Your own policy for {}\nversion = 1\n", escaped_path(owner))
        }
    };
    check(&before)?;
    let mut document: DocumentMut = before.parse()?;
    let outcome = change(&mut document)?;
    let after = document.to_string();
    if after != before {
        // A file that does not load would keep every cell of the workspace from starting.
        check(&after).context("the grant cannot be saved")?;
        ensure!(after.len() as u64 <= LARGEST_FILE, "{name} is full\nRemove some of its entries.");
        write_private_file(&file, after.as_bytes())?;
    }
    Ok(outcome)
}

fn forget(top: &mut Table, access: &Access, places: &Places) -> bool {
    match access {
        Access::Network(place) => pull(top, ["network", "allow"], |entry| {
            entry.as_str().and_then(|text| text.parse::<Destination>().ok()).as_ref() == Some(place)
        }),
        Access::Publish(port) => pull(top, ["network", "publish"], |entry| match entry.as_str() {
            Some(text) => parse_port(text.trim()).ok() == Some(*port),
            None => entry.as_integer() == Some(i64::from(*port)),
        }),
        Access::Http(exception) => pull(top, ["network", "exceptions"], |entry| {
            entry.as_str().and_then(|text| text.parse().ok()).as_ref() == Some(exception)
        }),
        Access::Device(device) => {
            let is_it = |entry: &Value| {
                entry.as_str().and_then(|text| text.trim().parse().ok()).as_ref() == Some(device)
            };
            let list = top.get_mut("devices").and_then(|list| as_list(list).ok());
            list.is_some_and(|list| remove_from(list, is_it))
        }
        Access::Git(right) => forget_git(top, right),
        Access::Path { path, .. } => {
            // The path may have become a symlink since it was saved.
            let mut found = forget_path(top, path, places);
            found |= !found && forget_path(top, &resolved(path), places);
            found
        }
    }
}

fn forget_git(top: &mut Table, right: &GitRight) -> bool {
    let key = right.key().0;
    match right {
        GitRight::Sign | GitRight::Fetch => {
            let git = top.get_mut("git").and_then(Item::as_table_like_mut);
            git.and_then(|git| git.remove(key)).is_some()
        }
        GitRight::Push(refs) | GitRight::Force(refs) => pull(top, ["git", key], |entry| {
            entry.as_str().and_then(|text| text.trim().parse().ok()).as_ref() == Some(refs)
        }),
        GitRight::Remote(url) => {
            pull(top, ["git", key], |entry| entry.as_str().map(str::trim) == Some(url))
        }
    }
}

fn forget_path(top: &mut Table, path: &Path, places: &Places) -> bool {
    if let Ok(beneath) = path.strip_prefix(&places.workspace) {
        let pattern = file_pattern(beneath);
        let lift = format!("!{pattern}");
        let lifted = pull(top, ["paths", "private"], |entry| entry.as_str() == Some(&lift));
        if lifted {
            pull(top, ["paths", "protected"], |entry| entry.as_str() == Some(&pattern));
        }
        return lifted;
    }
    let grants = own_grants_file(places);
    let names_it = |entry: Option<&Item>| {
        let expand = |text: &str| source::expand(text.trim(), grants.parent()?, places).ok();
        entry.and_then(Item::as_str).and_then(expand).is_some_and(|named| named == path)
    };
    let is_it = |mount: &dyn TableLike| {
        names_it(mount.get("host"))
            && (!mount.contains_key("guest") || names_it(mount.get("guest")))
    };
    match top.get_mut("mount") {
        Some(Item::ArrayOfTables(mounts)) => {
            let before = mounts.len();
            mounts.retain(|mount| !is_it(mount));
            mounts.len() < before
        }
        Some(Item::Value(Value::Array(mounts))) => {
            remove_from(mounts, |mount| mount.as_inline_table().is_some_and(|it| is_it(it)))
        }
        Some(one) => one.as_table_like().is_some_and(is_it) && top.remove("mount").is_some(),
        None => false,
    }
}

fn push_mount(top: &mut Table, host: &str, writable: bool) -> Result<()> {
    let mut mount = Table::new();
    // Space around a value is dropped when it is read.
    mount["host"] = value(if host.trim_end() == host { host.into() } else { format!("{host}/.") });
    mount["mode"] = value(if writable { "rw" } else { "ro" });
    let mounts = top.entry("mount").or_insert(ArrayOfTables::new().into());
    if let Item::Table(one) = mounts {
        one.set_dotted(false);
        *mounts = Item::ArrayOfTables([one.clone()].into_iter().collect());
    }
    match mounts {
        Item::ArrayOfTables(mounts) => mounts.push(mount),
        other => append(as_list(other)?, mount.into_inline_table().into()),
    }
    Ok(())
}

fn section<'a>(top: &'a mut Table, name: &str) -> Result<&'a mut dyn TableLike> {
    let section = top.entry(name).or_insert(Table::new().into()).as_table_like_mut();
    section.context("a section is not a table")
}

fn push(top: &mut Table, [name, key]: [&str; 2], entry: Value) -> Result<()> {
    let list = section(top, name)?.entry(key).or_insert(value(Array::new()));
    append(as_list(list)?, entry);
    Ok(())
}

fn pull(top: &mut Table, [section, key]: [&str; 2], is_it: impl Fn(&Value) -> bool) -> bool {
    let Some(list) = top.get_mut(section).and_then(Item::as_table_like_mut) else { return false };
    list.get_mut(key).and_then(|it| as_list(it).ok()).is_some_and(|it| remove_from(it, is_it))
}

/// One value alone stands for a list of one.
fn as_list(item: &mut Item) -> Result<&mut Array> {
    if let Some(one) = item.as_value_mut().filter(|value| !value.is_array()) {
        let mut list = Array::from_iter([one.clone().decorated("", "")]);
        *list.decor_mut() = one.decor().clone();
        *one = list.into();
    }
    item.as_array_mut().ok_or_else(|| anyhow!("a key is not a list"))
}

/// On a line of its own, if the list ends on one.
fn append(list: &mut Array, entry: Value) {
    let last = list.len().checked_sub(1).and_then(|last| list.get_mut(last));
    let mut gap = String::new();
    if let Some(last) = last {
        gap += last.decor().suffix().and_then(|raw| raw.as_str()).unwrap_or_default();
        last.decor_mut().set_suffix("");
    }
    gap += list.trailing().as_str().unwrap_or_default();
    if gap.contains('\n') {
        list.push_formatted(entry.decorated(format!("{}  ", gap.trim_end_matches(' ')), ""));
        list.set_trailing("\n");
        list.set_trailing_comma(true);
    } else {
        list.push(entry);
    }
}

/// The parser keeps a comment with the entry after it, so that is where it moves.
fn remove_from(list: &mut Array, is_it: impl Fn(&Value) -> bool) -> bool {
    let before = list.len();
    while let Some(index) = list.iter().collect::<Vec<_>>().into_iter().position(&is_it) {
        let gone = list.remove(index);
        let text = |raw: Option<&toml_edit::RawString>| {
            raw.and_then(|raw| raw.as_str()).unwrap_or_default().to_owned()
        };
        let comments = text(gone.decor().prefix()) + &text(gone.decor().suffix());
        if !comments.contains('#') {
            continue;
        }
        let joined = |rest: String| {
            format!("{}\n{}", comments.trim_end(), rest.strip_prefix('\n').unwrap_or(&rest))
        };
        match list.get_mut(index) {
            Some(next) => {
                let prefix = joined(text(next.decor().prefix()));
                next.decor_mut().set_prefix(prefix);
            }
            None => list.set_trailing(joined(text(Some(list.trailing())))),
        }
    }
    list.len() < before
}
