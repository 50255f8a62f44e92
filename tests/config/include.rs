//! `include_dir`.

use std::fs;

use tempfile::TempDir;

use crate::{faults, load, refused};

/// A folder of those files, and the line that includes it.
fn folder(files: &[(&str, &str)]) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let line = format!("include_dir {} ", folder.path().display());
    (folder, line)
}

#[test]
fn conf_files_are_read_in_place_and_in_mosquittos_order() {
    let (_folder, include) = folder(&[
        ("_x.conf", "listener 8"),
        ("Z.conf", "listener 7"),
        ("bb.conf", "listener 6"),
        ("Bc.conf", "listener 5"),
        ("a.conf", "listener 4"),
        ("9.conf", "listener 3"),
        ("10.conf", "listener 2"),
        (".hidden.conf", "listener 1"),
        ("a.conf.dpkg-old", "listener 50"),
        ("README", "Not a configuration."),
    ]);
    let listeners = load(format!("listener 100\n{include}\nlistener 101")).listeners;
    let ports: Vec<_> = listeners.iter().map(|listener| listener.port).collect();
    assert_eq!(ports, [100, 1, 2, 3, 4, 5, 6, 7, 8, 101]);
}

#[test]
fn a_block_ends_with_its_file_and_resumes_after_an_include() {
    let (_folder, include) = folder(&[("a.conf", "listener 2")]);
    assert_eq!(
        load(format!("listener 1\n{include}\nmax_qos 0")),
        load("listener 1\nmax_qos 0\nlistener 2")
    );

    let (_folder, include) = folder(&[("a.conf", "listener_allow_anonymous true")]);
    let faults = faults(format!("listener 1\n{include}"));
    assert!(faults[0].contains("a.conf:1: ") && faults[0].ends_with("in the same file"));
}

#[test]
fn faults_name_their_file_in_reading_order() {
    let (folder, include) = folder(&[("a.conf", "\ninclude_dir /"), ("b.conf", "max_qos 9")]);
    let faults = faults(format!("first\n{include}\nlast"));
    let prefix = format!("{}/", folder.path().display());
    let places = faults.iter().map(|fault| fault.split_once(": ").unwrap().0.replace(&prefix, ""));
    assert_eq!(places.collect::<Vec<_>>(), ["1", "a.conf:2", "b.conf:1", "3"]);

    refused(&format!("include_dir {prefix}absent"), 1, "cannot read the folder");
}
