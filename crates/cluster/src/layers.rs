//! Holds the modules to the order of the table in `lib.rs`.

use std::path::Path;

const ORDER: [&str; 8] = ["config", "kube", "objects", "store", "telemetry", "execute", "runtime", "tools"];

/// The text of a file, or of all the files in a folder.
fn source(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn a_module_imports_only_those_above_it() {
    for (place, module) in ORDER.into_iter().enumerate() {
        let source = source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
        for after_crate in source.split("use crate::").skip(1) {
            let import = after_crate.split(';').next().unwrap();
            let mut words = import.split(|c: char| !c.is_alphanumeric() && c != '_');
            let below = words.find(|word| ORDER[place + 1..].contains(word));
            assert_eq!(below, None, "{module} imports {import}");
        }
    }
}
