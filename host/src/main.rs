//! The brain's arguments and output: the commands, and the front ends for MCP, ACP and Codex.
#![forbid(unsafe_code)]

mod acp;
mod cli;
mod exec_server;
mod mcp;
mod rpc;

fn main() -> std::process::ExitCode {
    cli::main()
}
