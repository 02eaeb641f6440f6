fn main() -> std::process::ExitCode {
    loyalty::app().main()
}
