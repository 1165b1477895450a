//! The brain's arguments and output: the commands, and the MCP server.
#![forbid(unsafe_code)]

mod cli;
mod mcp;

fn main() -> std::process::ExitCode {
    cli::main()
}
