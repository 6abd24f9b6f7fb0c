//! The `slicewire` command.

fn main() -> std::process::ExitCode {
    slicewire::run_command_line()
}
