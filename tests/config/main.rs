//! Configuration files, read through the public API.

mod access;
mod include;
mod listeners;
mod syntax;
mod values;

use culex::Config;

/// The configuration in `contents`, or its faults as `LINE: cause`.
fn try_load(contents: impl AsRef<[u8]>) -> Result<Config, Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let prefix = format!("{}:", file.path().display());
    Config::load(&file)
        .map_err(|error| error.to_string().lines().map(|line| line.replace(&prefix, "")).collect())
}

fn load(contents: impl AsRef<[u8]>) -> Config {
    try_load(contents).unwrap()
}

fn faults(contents: impl AsRef<[u8]>) -> Vec<String> {
    try_load(contents).unwrap_err()
}

/// Asserts that `contents` has just one fault, on that line and with those words.
#[track_caller]
fn refused(contents: &str, line: usize, words: &str) {
    let faults = faults(contents);
    let [fault] = &faults[..] else { panic!("{faults:#?}") };
    assert!(fault.starts_with(&format!("{line}: ")) && fault.contains(words), "{fault}");
}

fn anonymous(contents: &str) -> Vec<bool> {
    load(contents).listeners.iter().map(|listener| listener.policy.allow_anonymous).collect()
}
