//! Stores one todo list for each owner.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use hotcell_protocol::message::{Todo, TodoList, TodoOwner, TodoStatus};
use serde::{Deserialize, Serialize};

use super::store::{Found, Record, Slot, Store, VERSION, WriteLock, check_length, now};

pub const MOST_LISTS: usize = 1000;
pub const MOST_TODOS: usize = 200;
const LONGEST_TITLE: usize = 1000;
/// How many lists a person is shown.
const MOST_LISTED: usize = 50;

#[derive(Serialize, Deserialize)]
struct List {
    version: u32,
    scope: String,
    role: Option<String>,
    changed_us: u64,
    todos: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
struct Item {
    title: String,
    #[serde(with = "Status")]
    status: TodoStatus,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TodoStatus", rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Done,
}

impl Record for List {
    const FOLDER: &str = "todos";
}

impl From<List> for TodoList {
    fn from(List { scope, role, todos, .. }: List) -> Self {
        let todos = todos.into_iter().map(|Item { title, status }| Todo { title, status });
        Self { owner: TodoOwner { scope, role }, todos: todos.collect() }
    }
}

fn slot<'a>(store: &'a Store, TodoOwner { scope, role }: &TodoOwner) -> Slot<'a, List> {
    // No path has a NUL.
    store.slot(&role.as_ref().map_or_else(|| scope.clone(), |role| format!("{scope}\0{role}")))
}

pub fn read(store: &Store, owner: &TodoOwner) -> Result<Vec<Todo>> {
    match slot(store, owner).load()? {
        Found::Absent => Ok(Vec::new()),
        Found::Sound(list) => Ok(TodoList::from(list).todos),
        Found::Corrupt(why) => {
            bail!("the todo list is corrupt ({why})\nWriting a new one keeps the file aside.")
        }
    }
}

/// Returns the list as it was stored.
pub fn write(store: &Store, TodoList { owner, mut todos }: TodoList) -> Result<Vec<Todo>> {
    let count = todos.len();
    ensure!(count <= MOST_TODOS, "the list has {count} items, and the limit is {MOST_TODOS}");
    for (number, todo) in (1..).zip(&todos) {
        check_length(&format!("the title of item {number}"), &todo.title, LONGEST_TITLE)?;
    }
    if todos.iter().all(|todo| todo.status != TodoStatus::InProgress)
        && let Some(next) = todos.iter_mut().find(|todo| todo.status == TodoStatus::Pending)
    {
        next.status = TodoStatus::InProgress;
    }
    let (slot, lock) = (slot(store, &owner), store.lock_for_writing()?);
    match slot.load()? {
        Found::Corrupt(_) => slot.set_aside(&lock)?,
        Found::Sound(_) if todos.is_empty() => slot.remove(&lock)?,
        Found::Absent if !todos.is_empty() => make_room(store, &lock)?,
        _ => {}
    }
    if !todos.is_empty() {
        let items =
            todos.iter().map(|todo| Item { title: todo.title.clone(), status: todo.status });
        let TodoOwner { scope, role } = owner;
        let list =
            List { version: VERSION, scope, role, changed_us: now(), todos: items.collect() };
        slot.save(&list, &lock)?;
    }
    Ok(todos)
}

/// When the folder is full, forgets the list that was finished longest ago.
fn make_room(store: &Store, lock: &WriteLock) -> Result<()> {
    if store.slots::<List>()?.len() < MOST_LISTS {
        return Ok(());
    }
    let is_finished = |list: &List| list.todos.iter().all(|item| item.status == TodoStatus::Done);
    let finished = store.all::<List>()?.filter(|(_, list)| is_finished(list));
    match finished.min_by_key(|(_, list)| list.changed_us) {
        Some((oldest, _)) => oldest.remove(lock),
        None => bail!(
            "the workspace has {MOST_LISTS} unfinished todo lists, which is the limit\n\
             Finish or empty those of other scopes."
        ),
    }
}

pub fn list(store: &Store) -> Result<Vec<TodoList>> {
    let mut newest = Vec::new();
    for (_, list) in store.all::<List>()? {
        newest.push(list);
        newest.sort_by_key(|list| Reverse(list.changed_us));
        newest.truncate(MOST_LISTED);
    }
    Ok(newest.into_iter().map(TodoList::from).collect())
}
