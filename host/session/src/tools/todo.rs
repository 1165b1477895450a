use anyhow::{Result, bail};
use hotcell_cell::Cell;
use hotcell_protocol::message::{StateOp, Stored, Todo, TodoList, TodoOwner, TodoStatus};
use hotcell_text::escaped;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::arguments::quoted;
use super::call::Call;
use super::definition::{Tool, conformed};
use super::{Effect, Outcome, state_call};

#[derive(Deserialize, JsonSchema)]
pub struct TodoTool {
    todos: Option<Vec<Item>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
struct Item {
    title: String,
    status: Option<Status>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Done,
}

impl Tool for TodoTool {
    const NAME: &str = "todo";
    const DESCRIPTION: &str = "Keep your plan for a task of several steps; the user sees it. \
        Send the whole list each time, or no todos to read it.";
    const EFFECT: Effect = Effect::Replaces;

    /// Models bring the habits of other agents' todo tools.
    fn parse(mut given: Map<String, Value>) -> Result<Self> {
        given.retain(|_, value| !value.is_null());
        if !given.contains_key("todos")
            && let Some(items) = given.remove("items")
        {
            given.insert("todos".to_owned(), items);
        }
        if let Some(todos) = given.get_mut("todos") {
            if let Some(inner) = todos.as_str().and_then(|text| serde_json::from_str(text).ok()) {
                *todos = inner;
            }
            for item in todos.as_array_mut().into_iter().flatten() {
                *item = usual_item(item.take())?;
            }
        }
        conformed(given)
    }

    async fn run(self, call: &Call) -> Result<Outcome> {
        let scope = call.cwd.strip_prefix(&call.cell.places().workspace).unwrap_or(&call.cwd);
        let scope = Some(scope.to_string_lossy()).filter(|scope| !scope.is_empty());
        let owner = TodoOwner {
            scope: scope.map_or_else(|| ".".to_owned(), Into::into),
            // So that it cannot replace the list of an agent that writes.
            role: call.rights.read_only_role().map(str::to_owned),
        };
        let op = match self.todos {
            None => StateOp::ReadTodos(owner),
            Some(items) => {
                let todos = items.into_iter().map(Todo::from).collect();
                StateOp::WriteTodos(TodoList { owner, todos })
            }
        };
        state_call::perform(call, op, |found| {
            let Stored::Todos(todos) = found else { return None };
            let todos: Vec<_> = todos.into_iter().map(Item::from).collect();
            let mut outcome = Outcome::new(checklist(&todos).join("\n"));
            outcome.set("todos", json!(todos));
            Some(outcome)
        })
        .await
    }
}

impl From<Item> for Todo {
    fn from(Item { title, status }: Item) -> Self {
        let status = match status {
            None | Some(Status::Pending) => TodoStatus::Pending,
            Some(Status::InProgress) => TodoStatus::InProgress,
            Some(Status::Done) => TodoStatus::Done,
        };
        Self { title: title.trim().to_owned(), status }
    }
}

impl From<Todo> for Item {
    fn from(Todo { title, status }: Todo) -> Self {
        let status = match status {
            TodoStatus::Pending => Status::Pending,
            TodoStatus::InProgress => Status::InProgress,
            TodoStatus::Done => Status::Done,
        };
        Self { title, status: Some(status) }
    }
}

/// Other fields, such as `id` and `priority`, are dropped.
fn usual_item(item: Value) -> Result<Value> {
    if item.is_string() {
        return Ok(json!({ "title": item }));
    }
    if !item.is_object() {
        return Ok(item);
    }
    let titles = ["title", "task", "label", "content", "step", "text"].map(|key| &item[key]);
    let title = titles.into_iter().find(|title| !title.is_null());
    let status = match item["status"].as_str() {
        Some(status) => usual_status(status)?.into(),
        None => item["status"].clone(),
    };
    Ok(json!({ "title": title, "status": status }))
}

fn usual_status(status: &str) -> Result<&'static str> {
    Ok(match &*status.to_lowercase().replace([' ', '-', '_'], "") {
        "pending" | "todo" | "open" | "notstarted" | "" => "pending",
        "inprogress" | "active" | "doing" | "started" => "in_progress",
        "done" | "completed" | "complete" | "finished" => "done",
        _ => bail!("`status` must be one of pending, in_progress, done, not {}", quoted(status)),
    })
}

/// The count, then a line for each item. Safe to show.
fn checklist(todos: &[Item]) -> Vec<String> {
    let done = todos.iter().filter(|todo| todo.status == Some(Status::Done)).count();
    let lines = todos.iter().map(|todo| {
        let mark = match todo.status {
            None | Some(Status::Pending) => ' ',
            Some(Status::InProgress) => '>',
            Some(Status::Done) => 'x',
        };
        format!("[{mark}] {}", escaped(&todo.title))
    });
    [format!("{done}/{} done", todos.len())].into_iter().chain(lines).collect()
}

/// One scope's todo list, as `status` and `top` show it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScopeTodos {
    scope: String,
    role: Option<String>,
    todos: Vec<Item>,
}

impl ScopeTodos {
    /// Every list of the workspace, or none if the cell cannot tell.
    pub(crate) async fn all(cell: &Cell) -> Vec<Self> {
        let found = cell.state(StateOp::ListTodos).await.map(|reply| reply.found);
        let Ok(Stored::TodoLists(lists)) = found else { return Vec::new() };
        let shown = |TodoList { owner: TodoOwner { scope, role }, todos }| Self {
            scope,
            role,
            todos: todos.into_iter().map(Item::from).collect(),
        };
        lists.into_iter().map(shown).collect()
    }

    /// A heading and then the items, escaped for a terminal.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = checklist(&self.todos);
        let role = self.role.as_ref().map(|role| format!(" ({role})")).unwrap_or_default();
        lines[0] = escaped(&format!("todo {}{role}: {}", self.scope, lines[0]));
        lines
    }
}
