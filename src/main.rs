//! The `tablekeeper` command.

fn main() -> std::process::ExitCode {
    tablekeeper::main()
}
