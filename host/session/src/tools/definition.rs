//! What makes a tool.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::call::Call;
use super::{Outcome, arguments, schema};

/// A tool is the type of its arguments. Their doc comments are what the model reads.
pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const EFFECT: Effect;

    /// For a tool that takes more than its schema shows.
    fn parse(given: Map<String, Value>) -> Result<Self> {
        conformed(given)
    }

    /// Dropping the future cancels the call.
    fn run(self, call: &Call) -> impl Future<Output = Result<Outcome>> + Send;
}

/// What a call may do, for clients that decide whether to ask a person first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It changes nothing.
    Reads,
    /// It changes files or state, and a second call like it changes nothing more.
    Replaces,
    /// It changes files or state, and a second call like it may change them again.
    Edits,
    /// It does whatever a command can.
    Runs,
}

type Running<'a> = Pin<Box<dyn Future<Output = Result<Outcome>> + Send + 'a>>;
type Schema = Arc<Map<String, Value>>;

/// A tool without its type, as front ends list it.
pub struct Definition {
    /// The name that a call gives.
    pub name: &'static str,
    /// What the model is told of the tool.
    pub description: &'static str,
    /// What a call may do.
    pub effect: Effect,
    /// Gives the JSON schema of the arguments.
    pub schema: fn() -> Schema,
    pub(crate) run: for<'a> fn(Map<String, Value>, &'a Call) -> Running<'a>,
}

impl Definition {
    pub(super) const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            description: T::DESCRIPTION,
            effect: T::EFFECT,
            schema: cached_schema::<T>,
            run: run::<T>,
        }
    }
}

fn run<T: Tool>(given: Map<String, Value>, call: &Call) -> Running<'_> {
    Box::pin(async move {
        T::parse(given).with_context(|| format!("bad arguments for {}", T::NAME))?.run(call).await
    })
}

pub fn conformed<T: Tool>(given: Map<String, Value>) -> Result<T> {
    Ok(serde_json::from_value(arguments::conform(given.into(), &cached_schema::<T>())?)?)
}

fn cached_schema<T: Tool>() -> Schema {
    static SCHEMAS: Mutex<BTreeMap<TypeId, Schema>> = Mutex::new(BTreeMap::new());
    let mut schemas = SCHEMAS.lock().unwrap_or_else(PoisonError::into_inner);
    Arc::clone(schemas.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(schema::of::<T>())))
}
