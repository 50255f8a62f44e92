//! Any text, as a configuration. It gives a listener, or faults that are safe to print.

#![no_main]

use std::sync::LazyLock;

use culex::Config;

/// The reference, whose keywords the fuzzer would seldom spell by itself.
const REFERENCE: &str = include_str!("../../docs/configuration.md");

libfuzzer_sys::fuzz_target!(|lines: Vec<(u16, Result<u16, &str>)>| {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let mut words: Vec<_> = REFERENCE.split('`').skip(1).step_by(2).collect();
        words.retain(|word| !word.contains('\n'));
        words.sort_unstable();
        words.dedup();
        words
    });
    let word = |index: u16| WORDS[usize::from(index) % WORDS.len()];
    let line = |&(keyword, value): &(u16, Result<u16, &str>)| match value {
        Ok(index) => format!("{} {}\n", word(keyword), word(index)),
        Err(text) => format!("{} {text}\n", word(keyword)),
    };
    let text: String = lines.iter().map(line).collect();
    // It would read whichever folder the input names.
    if text.contains("include_dir") {
        return;
    }
    match text.parse::<Config>() {
        Ok(config) => assert!(!config.listeners.is_empty()),
        Err(faults) => assert!(!faults.to_string().contains(|c: char| c.is_control() && c != '\n')),
    }
});
