//! What the agent is told at each step. The instructions are data, in `policies/loop`.

use super::{State, Step};

/// How many bytes of a task's patch a prompt holds.
pub const LONGEST_PATCH: usize = 48 << 10;

/// `patch` is the task's, for a step that judges it.
pub fn prompt(state: &State, step: Step, patch: Option<&str>) -> String {
    let instructions = match step {
        Step::Split => include_str!("../../../policies/loop/split.md"),
        Step::Plan => include_str!("../../../policies/loop/plan.md"),
        Step::Review => include_str!("../../../policies/loop/review.md"),
        Step::Validate => include_str!("../../../policies/loop/validate.md"),
        _ => include_str!("../../../policies/loop/execute.md"),
    };
    // The context goes in last, so nothing in it is taken for a placeholder.
    instructions
        .replace("{most}", &state.settings.budgets.tasks.to_string())
        .replace("{context}", &context(state, step, patch))
        .replace('\0', "\u{fffd}")
}

fn context(state: &State, step: Step, patch: Option<&str>) -> String {
    let mut sections = Vec::new();
    let mut add = |heading: &str, text: &str| sections.push(format!("## {heading}\n\n{text}\n"));
    if let Some(outcome) = &state.settings.outcome {
        add("The outcome", outcome);
    }
    if let (Some(task), Some(attempt)) = (state.task(), &state.attempt) {
        let ids: Vec<_> = state.tasks.iter().map(|(task, _)| task.id.as_str()).collect();
        if ids.len() > 1 {
            add("All the tasks", &ids.join(", "));
        }
        add(&format!("The task: {}", task.id), &task.prompt);
        add("The commands that must then exit with 0", &task.verify.join("\n"));
        // A judge starts fresh, and hears nothing of how the work came about.
        if patch.is_none() {
            if let Some(plan) = &attempt.plan {
                add(if step == Step::Plan { "The plan that failed" } else { "The plan" }, plan);
            }
            if let Some((failed, text)) = &attempt.setback {
                add(&format!("An earlier try failed at the step `{}`", failed.name()), text);
            }
        }
        if attempt.was_interrupted {
            add(
                "An earlier try was interrupted",
                "Part of the work may be there, and a person may have edited files since. \
                 Look first, and keep their edits.",
            );
        }
    }
    if let Some(patch) = patch {
        add("The changes", if patch.is_empty() { "No file has changed." } else { patch });
    }
    if let Some(why) = state.refusals.last() {
        add("Your last reply could not be used", why);
    }
    sections.join("\n")
}
