fn main() -> std::process::ExitCode {
    let mut options = callbox::Options::default();
    options.sandbox_command.extend(std::env::current_exe().map(Into::into));
    callbox_cli::main(std::env::args_os(), options).into()
}
