fn main() -> std::process::ExitCode {
    callbox_cli::main(std::env::args_os(), callbox::Options::default()).into()
}
