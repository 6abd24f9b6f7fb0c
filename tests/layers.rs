//! Holds the modules to the order that `src/lib.rs` and `src/source/mod.rs` declare, so that no import circle returns.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::path::Path;

const WAY_IN: [&str; 3] = ["blocks", "source", "data_dir"];
const WAY_OUT: [&str; 3] = ["slice", "transform", "wire"];

/// Each module that `file` declares, with the number of its paragraph.
fn layers(file: &Path) -> Result<BTreeMap<String, usize>, Box<dyn Error>> {
    let text = fs::read_to_string(file)?;
    let paragraphs = text.split("\n\n").enumerate();
    let lines = paragraphs.flat_map(|(layer, paragraph)| paragraph.lines().map(move |line| (layer, line)));
    let module = |line: &str| Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.to_owned());
    Ok(lines.filter_map(|(layer, line)| Some((module(line)?, layer))).collect())
}

/// The names that follow `prefix` in the code of `module`.
fn imports(folder: &Path, module: &str, prefixes: &[&str]) -> Result<BTreeSet<String>, Box<dyn Error>> {
    let mut names = BTreeSet::new();
    let roots = [folder.join(module), folder.join(format!("{module}.rs"))];
    let files = roots.iter().flat_map(walkdir::WalkDir::new).flatten();
    for file in files.filter(|file| file.path().extension().is_some_and(|extension| extension == "rs")) {
        let text = fs::read_to_string(file.path())?;
        let is_top = file.depth() == 0 || (file.depth() == 1 && file.file_name() == "mod.rs");
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for (line, prefix) in code.flat_map(|line| prefixes.iter().map(move |prefix| (line, prefix))) {
            let rests = line.split(prefix).skip(1).filter(|_| *prefix != "super::" || is_top);
            names.extend(rests.map(|rest| rest.chars().take_while(|&c| c == '_' || c.is_alphanumeric()).collect()));
        }
    }
    Ok(names)
}

#[test]
fn modules_import_only_from_those_above_them() -> Result<(), Box<dyn Error>> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = 0;
    for (folder, root, prefixes) in [
        (source.clone(), "lib.rs", &["crate::"][..]),
        (source.join("source"), "mod.rs", &["crate::source::", "super::"]),
    ] {
        let layers = layers(&folder.join(root))?;
        for (module, layer) in &layers {
            for imported in
                imports(&folder, module, prefixes)?.iter().filter(|name| *name != module && *name != "testing")
            {
                let Some(its_layer) = layers.get(imported) else { continue };
                assert!(its_layer < layer, "{module} imports {imported}");
                let crosses =
                    |from: &[&str], to: &[&str]| from.contains(&module.as_str()) && to.contains(&imported.as_str());
                assert!(!crosses(&WAY_IN, &WAY_OUT) && !crosses(&WAY_OUT, &WAY_IN), "{module} imports {imported}");
                found += 1;
            }
        }
    }
    assert!(found > 100, "only {found} imports were seen");
    Ok(())
}
