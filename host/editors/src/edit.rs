//! What is wanted of a settings file, and the steps that got it there and lead back.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::NAME;
use super::syntax::Syntax;

pub type Key = Vec<String>;

/// One thing that must hold in a settings file.
#[derive(Clone)]
pub struct Edit {
    /// Empty for the whole text of a file that has no syntax.
    pub key: Key,
    pub goal: Goal,
}

/// What must be at an edit's key.
#[derive(Clone, PartialEq)]
pub enum Goal {
    Set(Value),
    /// Any value that is there will do.
    Default(Value),
    /// An item of a list.
    Add(Value),
    /// The last items of a list.
    EndWith(Vec<Value>),
}

/// One thing that `init` did to a file, as a receipt stores it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "step")]
pub enum Step {
    /// A table or a list that was missing.
    Made {
        key: Key,
    },
    /// `was` is the text of the value that was replaced.
    Set {
        key: Key,
        value: Value,
        was: Option<String>,
    },
    Added {
        key: Key,
        item: Value,
    },
}

pub fn at<'a>(top: &'a Value, key: &[String]) -> Option<&'a Value> {
    key.iter().try_fold(top, |value, name| value.get(name))
}

fn names_hotcell(key: &[String]) -> bool {
    key.iter().any(|name| name.contains(NAME))
}

impl Edit {
    pub fn holds(&self, top: &Value) -> bool {
        at(top, &self.key).is_some_and(|found| match &self.goal {
            Goal::Set(value) => found == value,
            Goal::Default(_) => true,
            Goal::Add(item) => found.as_array().is_some_and(|items| items.contains(item)),
            Goal::EndWith(last) => found.as_array().is_some_and(|items| items.ends_with(last)),
        })
    }

    /// The steps that surely were hotcell's, for when no receipt says.
    pub fn own_steps(&self) -> Vec<Step> {
        let made = |length: usize| Step::Made { key: self.key[..length].to_vec() };
        match (&self.goal, self.key.iter().position(|name| name.contains(NAME))) {
            (_, Some(own)) => (1..=own + 1).map(made).collect(),
            (Goal::Add(item), None) if item.to_string().contains(NAME) => {
                let added = Step::Added { key: self.key.clone(), item: item.clone() };
                (1..=self.key.len()).map(made).chain([added]).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Step {
    pub fn serves(&self, edit: &Edit) -> bool {
        match self {
            Self::Made { key } | Self::Set { key, .. } => edit.key.starts_with(key),
            Self::Added { key, item } => {
                edit.key == *key
                    && match &edit.goal {
                        Goal::Add(wanted) => wanted == item,
                        Goal::EndWith(last) => last.contains(item),
                        Goal::Set(_) | Goal::Default(_) => false,
                    }
            }
        }
    }
}

/// The text of a settings file while it is being changed.
pub struct Draft {
    syntax: &'static dyn Syntax,
    pub text: String,
    pub value: Value,
}

impl Draft {
    pub fn new(syntax: &'static dyn Syntax, text: String) -> Result<Self> {
        Ok(Self { syntax, value: syntax.parse(&text)?, text })
    }

    /// Adds to `steps` what it had to do.
    pub fn apply(&mut self, edit: &Edit, steps: &mut Vec<Step>) -> Result<()> {
        if edit.holds(&self.value) {
            return Ok(());
        }
        let key = &edit.key;
        for above in (1..key.len()).map(|length| &key[..length]) {
            match at(&self.value, above) {
                Some(found) => ensure!(found.is_object(), "`{}` is not a table", above.join(".")),
                None => note(steps, Step::Made { key: above.to_vec() }),
            }
        }
        let found = at(&self.value, key);
        match &edit.goal {
            Goal::Set(value) | Goal::Default(value) => {
                let mut was = found.map(|_| self.syntax.source(&self.text, key)).transpose()?;
                // What an earlier run replaced is still the thing to go back to.
                steps.retain(|step| match step {
                    Step::Set { key: same, value: ours, was: first } if same == key => {
                        if found == Some(ours) || names_hotcell(key) {
                            was.clone_from(first);
                        }
                        false
                    }
                    _ => true,
                });
                steps.push(Step::Set { key: key.clone(), value: value.clone(), was });
                self.accept(self.syntax.set(&self.text, key, value)?)
            }
            Goal::Add(item) => self.push(key, item, steps),
            Goal::EndWith(last) => {
                // What an earlier run added moves behind what a person has added since.
                let is_ours =
                    |step: &mut Step| matches!(step, Step::Added { .. }) && step.serves(edit);
                let earlier: Vec<_> = steps.extract_if(.., is_ours).collect();
                earlier.iter().try_for_each(|step| self.undo(step))?;
                last.iter().try_for_each(|item| self.push(key, item, steps))
            }
        }
    }

    fn push(&mut self, key: &Key, item: &Value, steps: &mut Vec<Step>) -> Result<()> {
        let text = if let Some(found) = at(&self.value, key) {
            ensure!(found.is_array(), "`{}` is not a list", key.join("."));
            self.syntax.push(&self.text, key, item)?
        } else {
            note(steps, Step::Made { key: key.clone() });
            self.syntax.set(&self.text, key, &json!([item]))?
        };
        note(steps, Step::Added { key: key.clone(), item: item.clone() });
        self.accept(text)
    }

    /// Leaves what a person has changed since, unless it is inside an entry of hotcell's.
    pub fn undo(&mut self, step: &Step) -> Result<()> {
        let (Step::Made { key } | Step::Set { key, .. } | Step::Added { key, .. }) = step;
        let Some(found) = at(&self.value, key) else { return Ok(()) };
        let is_empty = *found == json!({}) || *found == json!([]);
        let text = match step {
            Step::Made { .. } if is_empty || names_hotcell(key) => {
                self.syntax.remove(&self.text, key)?
            }
            Step::Set { value, was, .. } if found == value || names_hotcell(key) => match was {
                Some(source) => self.syntax.restore(&self.text, key, source)?,
                None => self.syntax.remove(&self.text, key)?,
            },
            Step::Added { item, .. } => {
                let index = found.as_array().and_then(|all| all.iter().rposition(|it| it == item));
                let Some(index) = index else { return Ok(()) };
                self.syntax.pull(&self.text, key, index)?
            }
            _ => return Ok(()),
        };
        self.accept(text)
    }

    /// Whether it holds neither a setting nor a comment.
    pub fn is_blank(&self) -> bool {
        self.text.chars().all(|character| character.is_whitespace() || "{}".contains(character))
    }

    fn accept(&mut self, text: String) -> Result<()> {
        *self = Self::new(self.syntax, text)?;
        Ok(())
    }
}

fn note(steps: &mut Vec<Step>, step: Step) {
    if !steps.contains(&step) {
        steps.push(step);
    }
}
