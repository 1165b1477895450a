//! The tools that an agent calls. Each is defined once, in a file of its own,
//! and is served alike by MCP and by `hotcell call`.

mod apply_patch;
pub(crate) mod arguments;
mod call;
mod checkpoint;
mod context;
mod definition;
mod edit_file;
mod exec;
mod file_call;
mod job;
mod job_report;
mod list_dir;
mod logged;
mod memory;
mod outcome;
mod proposal_wait;
mod read_file;
mod sandbox_request;
mod schema;
mod search;
mod state_call;
mod todo;
mod view_image;
mod workflow;
mod write_file;

pub(crate) use arguments::split as split_scope;
pub(crate) use call::Call;
pub use definition::{Definition, Effect};
pub(crate) use logged::Logged;
pub use outcome::{Image, Outcome};
pub use sandbox_request::SANDBOX_REQUEST;
pub use state_call::misfit;
pub use todo::ScopeTodos;

/// Every tool, in the order in which clients list them.
pub static TOOLS: &[Definition] = &[
    Definition::of::<exec::Exec>(),
    Definition::of::<job::JobTool>(),
    Definition::of::<read_file::ReadFile>(),
    Definition::of::<write_file::WriteFile>(),
    Definition::of::<edit_file::EditFile>(),
    Definition::of::<apply_patch::ApplyPatch>(),
    Definition::of::<search::Search>(),
    Definition::of::<list_dir::ListDir>(),
    Definition::of::<view_image::ViewImage>(),
    Definition::of::<todo::TodoTool>(),
    Definition::of::<workflow::Workflow>(),
    Definition::of::<memory::MemoryTool>(),
    Definition::of::<context::Context>(),
    Definition::of::<checkpoint::CheckpointTool>(),
    Definition::of::<sandbox_request::SandboxRequest>(),
];

/// Finds a tool by its name. The error lists the tools.
pub fn find(name: &str) -> anyhow::Result<&'static Definition> {
    TOOLS.iter().find(|tool| tool.name == name).ok_or_else(|| {
        let names: Vec<_> = TOOLS.iter().map(|tool| tool.name).collect();
        let name = arguments::quoted(name);
        anyhow::anyhow!("unknown tool {name}\nThe tools are {}.", names.join(", "))
    })
}
