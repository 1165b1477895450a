//! The `hotcell-hands` program, which the brain embeds and starts.

fn main() -> std::process::ExitCode {
    // This keeps the text in the binary, where a brain looks for it.
    std::hint::black_box(hotcell_protocol::VERSION_MARK);
    hotcell_hands::run()
}
