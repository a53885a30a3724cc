//! Holds the source text to the layout that each crate's `lib.rs` describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// The names that lead from a crate's root to a module or an item.
type ItemPath = Vec<String>;

/// A crate's modules, without those that exist only for tests.
struct Source {
    /// The modules in the table of `lib.rs`, from the top.
    table: Vec<String>,
    modules: BTreeMap<ItemPath, Module>,
}

#[derive(Default)]
struct Module {
    /// Every path into the crate that its code names, in a `use` or inline.
    paths: Vec<ItemPath>,
    /// What each name that it imports stands for.
    imported: BTreeMap<String, ItemPath>,
    types: Vec<String>,
}

impl Source {
    fn of_crate(name: &str) -> Self {
        Self::read(&|file| fs::read_to_string(crates().join(name).join("src").join(file)).ok())
    }

    /// `text_of` gives a file by its path from `src`.
    fn read(text_of: &dyn Fn(&str) -> Option<String>) -> Self {
        let lib = text_of("lib.rs").expect("the crate has a lib.rs");
        let rows = lib.lines().filter_map(|line| line.strip_prefix("//! |")?.split('|').next()?.split('`').nth(1));
        let mut source = Self { table: rows.map(str::to_owned).collect(), modules: BTreeMap::new() };
        source.add(Vec::new(), &tokens(&lib), text_of);
        source
    }

    /// Adds the module `here`, and those that it declares.
    fn add(&mut self, here: ItemPath, code: &[&str], text_of: &dyn Fn(&str) -> Option<String>) {
        let children: Vec<_> = code.windows(2).filter(|pair| pair[0] == "mod").map(|pair| pair[1]).collect();
        let (mut module, mut rest, mut depth, mut is_in_use) = (Module::default(), code, 0, false);
        while let [first, after @ ..] = rest {
            rest = match rest {
                ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] => &item[item_length(item)..],
                ["mod", name, body @ ..] => {
                    let (child, length) = ([&here[..], &[(*name).to_owned()]].concat(), item_length(body));
                    if body[0] == "{" {
                        self.add(child, &body[1..length - 1], text_of);
                    } else {
                        let stem = child.join("/");
                        let text = text_of(&format!("{stem}.rs")).or_else(|| text_of(&format!("{stem}/mod.rs")));
                        self.add(child, &tokens(&text.expect(&stem)), text_of);
                    }
                    &body[length..]
                }
                [start, "::", ..] if start.starts_with(char::is_alphabetic) => {
                    let mut named = Vec::new();
                    let after_tree = expand(rest, Vec::new(), &mut named);
                    if ["crate", "super", "self"].contains(start) || children.contains(start) {
                        for (path, name) in named {
                            let path = from_the_root(&here, &path);
                            module.imported.extend(is_in_use.then(|| (name.to_owned(), path.clone())));
                            module.paths.push(path);
                        }
                    }
                    after_tree
                }
                // Inside braces, `type` names an associated type, which every implementation of a trait repeats.
                [keyword @ ("struct" | "enum" | "trait" | "type"), name, ..] => {
                    if name.starts_with(char::is_uppercase) && (*keyword != "type" || depth == 0) {
                        module.types.push((*name).to_owned());
                    }
                    after
                }
                _ => {
                    depth += i32::from(*first == "{") - i32::from(*first == "}");
                    is_in_use = *first == "use";
                    after
                }
            };
        }
        self.modules.insert(here, module);
    }

    /// The module that defines what this path names. A re-export is followed, so that it cannot hide an import.
    fn home_of(&self, path: &[String]) -> ItemPath {
        let length = (0..=path.len()).rfind(|length| self.modules.contains_key(&path[..*length])).unwrap_or(0);
        let (module, item) = path.split_at(length);
        match item.first().and_then(|name| self.modules[module].imported.get(name)) {
            Some(origin) if !path.starts_with(origin) => self.home_of(&[origin, &item[1..]].concat()),
            _ => module.to_vec(),
        }
    }

    /// Each pair of siblings of which the first imports the second. A folder stands for all that is in it.
    fn imports(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let between_siblings = |from: &ItemPath, to: ItemPath| {
            let fork = from.iter().zip(&to).position(|(one, other)| one != other)?;
            Some((from[..=fork].to_vec(), to[..=fork].to_vec()))
        };
        let named = self.modules.iter().flat_map(|(from, module)| module.paths.iter().map(move |path| (from, path)));
        named.filter_map(|(from, path)| between_siblings(from, self.home_of(path))).collect()
    }

    fn breaches_of_order(&self) -> Vec<String> {
        let row = |module: &ItemPath| self.table.iter().position(|name| *name == module[0]);
        let unlisted = self.modules.keys().filter(|module| module.len() == 1 && row(module).is_none());
        let downward = self.imports().into_iter().filter(|(from, to)| from.len() == 1 && row(to) > row(from));
        let unlisted = unlisted.map(|module| format!("{} is not in the table", module[0]));
        unlisted.chain(downward.map(|(from, to)| format!("{} imports {}", from[0], to[0]))).collect()
    }

    /// The imports that are part of a circle.
    fn circles(&self) -> Vec<String> {
        let imports = self.imports();
        let leads_to = |start: &ItemPath, goal: &ItemPath| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
            while let Some(module) = next.pop() {
                if seen.insert(module) {
                    next.extend(imports.iter().filter(|(from, _)| from == module).map(|(_, to)| to));
                }
            }
            seen.contains(goal)
        };
        let in_circles = imports.iter().filter(|(from, to)| leads_to(to, from));
        in_circles.map(|(from, to)| format!("{} imports {}", from.join("::"), to.join("::"))).collect()
    }
}

/// Splits code into words, `::` and single marks. Comments and literals are left out, but for a path in a string, which
/// is how serde's attributes name a function.
fn tokens(text: &str) -> Vec<&str> {
    let (mut found, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let past = |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let hashes = rest[word..].len() - rest[word..].trim_start_matches('#').len();
        let length = if rest.starts_with("//") {
            past(0, "\n")
        } else if rest.starts_with("/*") {
            past(2, "*/")
        } else if matches!(&rest[..word], "r" | "br") && rest[word + hashes..].starts_with('"') {
            past(word + hashes + 1, &format!("\"{}", "#".repeat(hashes)))
        } else if first == '"' || rest.starts_with("'\\") || (first == '\'' && rest.chars().nth(2) == Some('\'')) {
            let length = quoted_length(rest, first);
            if rest.starts_with("\"crate::") || rest.starts_with("\"super::") {
                found.extend(tokens(&rest[1..length - 1]));
            }
            length
        } else {
            let length = if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
            found.push(&rest[..length]);
            length
        };
        rest = rest[length..].trim_start();
    }
    found
}

/// The length of the string or character that `text` begins with.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if c == quote && !is_escaped {
            return at + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}

/// How many tokens the item, field or statement has that `code` begins with.
fn item_length(code: &[&str]) -> usize {
    let mut depth = 0;
    for (at, token) in code.iter().enumerate() {
        match (*token, depth) {
            (";" | ",", 0) | ("}", 1) => return at + 1,
            ("}", 0) => return at,
            ("{" | "(" | "[", _) => depth += 1,
            ("}" | ")" | "]", _) => depth -= 1,
            _ => {}
        }
    }
    code.len()
}

/// Adds the paths of a tree such as `a::{b, c::D as E}` to `named`, each with its name. Returns what follows.
fn expand<'a>(code: &'a [&'a str], mut path: Vec<&'a str>, named: &mut Vec<(Vec<&'a str>, &'a str)>) -> &'a [&'a str] {
    let (last, name, rest) = match code {
        ["{", branches @ ..] => {
            let mut rest = branches;
            while rest[0] != "}" {
                rest = expand(rest, path.clone(), named);
                rest = rest.strip_prefix(&[","]).unwrap_or(rest);
            }
            return &rest[1..];
        }
        [segment, "::", rest @ ..] => {
            path.push(segment);
            return expand(rest, path, named);
        }
        [last, "as", name, rest @ ..] => (*last, *name, rest),
        ["self", rest @ ..] => ("self", path[path.len() - 1], rest),
        [last, rest @ ..] => (*last, *last, rest),
        [] => return code,
    };
    path.push(last);
    named.push((path, name));
    rest
}

fn from_the_root(here: &[String], path: &[&str]) -> ItemPath {
    let mut whole = here.to_vec();
    for segment in path {
        match *segment {
            "crate" => whole.clear(),
            "super" => _ = whole.pop(),
            "self" => {}
            name => whole.push(name.to_owned()),
        }
    }
    whole
}

/// Each name that several types have, with the modules that define them.
fn doubled_types(sources: &[(&str, Source)]) -> Vec<String> {
    let mut homes = BTreeMap::<_, Vec<_>>::new();
    for (name, source) in sources {
        for (path, module) in &source.modules {
            for defined in &module.types {
                homes.entry(defined).or_default().push(format!("{name}::{}", path.join("::")));
            }
        }
    }
    homes.retain(|_, homes| homes.len() > 1);
    homes.into_iter().map(|(name, homes)| format!("{name} is in {}", homes.join(" and "))).collect()
}

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is beside the others")
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| rust_files(entry.unwrap().path())).collect(),
        Err(_) => path.extension().is_some_and(|it| it == "rs").then_some(path).into_iter().collect(),
    }
}

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_module_of_core_imports_only_those_above_it() {
    assert_none(Source::of_crate("core").breaches_of_order());
}

#[test]
fn a_module_of_the_engine_imports_only_those_above_it() {
    assert_none(Source::of_crate("engine").breaches_of_order());
}

#[test]
fn a_module_of_cluster_imports_only_those_above_it() {
    assert_none(Source::of_crate("cluster").breaches_of_order());
}

#[test]
fn no_files_of_core_import_each_other_in_a_circle() {
    assert_none(Source::of_crate("core").circles());
}

#[test]
fn no_files_of_the_engine_import_each_other_in_a_circle() {
    assert_none(Source::of_crate("engine").circles());
}

#[test]
fn no_files_of_cluster_import_each_other_in_a_circle() {
    assert_none(Source::of_crate("cluster").circles());
}

/// The attribute forces a wildcard arm on our other crates, so the compiler would miss a forgotten match.
#[test]
fn no_type_in_any_crate_is_non_exhaustive() {
    let has_it = |file: &PathBuf| tokens(&fs::read_to_string(file).unwrap()).contains(&"non_exhaustive");
    assert_none(rust_files(crates().into()).into_iter().filter(has_it).map(|it| it.display().to_string()).collect());
}

#[test]
fn no_type_name_has_two_meanings_in_core_and_the_engine() {
    assert_none(doubled_types(&["core", "engine"].map(|name| (name, Source::of_crate(name)))));
}

mod the_checker {
    use super::*;

    /// A crate whose table lists the folder `upper`, with the files `a`, `b` and `c`, above the file `lower`.
    fn example(files: &[(&str, &str)]) -> Source {
        let usual = [
            ("lib.rs", "//! | Module |\n//! |---|\n//! | [`upper`] |\n//! | `lower` |\nmod lower; mod upper;"),
            ("upper/mod.rs", "mod a; mod b; mod c; pub use self::c::Exported; pub struct Shared;"),
            ("upper/a.rs", ""),
            ("upper/b.rs", ""),
            ("upper/c.rs", ""),
            ("lower.rs", ""),
        ];
        Source::read(&|file| files.iter().chain(&usual).find(|(name, _)| *name == file).map(|(_, it)| (*it).to_owned()))
    }

    #[test]
    fn catches_a_circle_through_a_use_an_inline_path_and_a_re_export() {
        let source = example(&[
            ("upper/a.rs", "use super::{b::{self, B}, Shared};"),
            ("upper/b.rs", "fn f() -> super::Exported {}"),
            ("upper/c.rs", "use crate::upper::a::A as Other;"),
        ]);
        let expected = ["upper::a imports upper::b", "upper::b imports upper::c", "upper::c imports upper::a"];
        assert_eq!(source.circles(), expected);
    }

    #[test]
    fn lets_a_folder_and_its_own_files_import_each_other() {
        assert_none(example(&[("upper/c.rs", "use super::Shared;")]).circles());
    }

    #[test]
    fn catches_an_import_from_below() {
        for code in [
            "use crate::{lower::L, upper::b};",
            "fn f<'a>() { g('\"', \"\\\"\", crate::lower::h()) }",
            "#[serde(with = \"crate::lower\")] struct S;",
            "#[cfg(test)] mod tests; use super::super::lower;",
        ] {
            assert_eq!(example(&[("upper/a.rs", code)]).breaches_of_order(), ["upper imports lower"], "{code}");
        }
    }

    #[test]
    fn catches_a_module_that_the_table_leaves_out() {
        assert_eq!(example(&[("lib.rs", "mod lower;")]).breaches_of_order(), ["lower is not in the table"]);
    }

    #[test]
    fn passes_over_doc_links_and_test_modules() {
        let code = "/// See [`crate::lower`].\nfn f() {}\n#[cfg(test)]\nmod tests { use crate::lower; }";
        assert_none(example(&[("upper/a.rs", code)]).breaches_of_order());
    }

    #[test]
    fn catches_a_name_that_two_types_have() {
        let source = example(&[
            ("upper/a.rs", "enum Twin {} impl T for U { type Shared = (); }"),
            ("lower.rs", "type Twin = u8;"),
        ]);
        assert_eq!(doubled_types(&[("it", source)]), ["Twin is in it::lower and it::upper::a"]);
    }
}
