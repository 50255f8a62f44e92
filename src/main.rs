//! The `culex` program.

fn main() -> std::process::ExitCode {
    culex::cli::main()
}
