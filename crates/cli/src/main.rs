//! The `sidelight` command.

fn main() -> std::process::ExitCode {
    sidelight_cli::main(&std::env::args_os().collect::<Vec<_>>()).into()
}
