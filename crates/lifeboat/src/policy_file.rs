//! Reads the policy file, and reads it again when it changes.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use lifeboat_cluster::{Controller, store::leases};
use lifeboat_core::{
    policy::{MAX_POLICY_BYTES, Policy},
    util::yaml,
};
use lifeboat_provider::files;
use serde::de::IgnoredAny;

use crate::values_file;

const READ_EVERY: Duration = Duration::from_secs(1);
const BLANK: &str = "it has become empty, or has only comments or null; to go back to the defaults, write {}";

/// The bytes of the file, or why they cannot be read.
type FileContents = Result<Vec<u8>, String>;

/// The file as a controller finds it when it starts.
pub struct FileAtStart {
    path: PathBuf,
    reading: FileContents,
}

/// The policy that a controller starts with.
#[derive(Default)]
pub struct StartingPolicy {
    pub policy: Policy,
    pub file: Vec<u8>,
    /// What is wrong with the file, if the policy is the last good one.
    pub problem: Option<String>,
}

/// The policy of a policy file, or of a file of the chart's values. A blank file, such as /dev/null, gives the defaults
/// if it `may_be_blank`.
pub fn load(path: &Path, may_be_blank: bool) -> anyhow::Result<Policy> {
    let load = || {
        let file = read(path)?;
        ensure!(may_be_blank || !is_blank(&file), "it states nothing; for the defaults, write {{}}");
        values_file::policy(&file)?.map_or_else(|| Ok(Policy::read(&file[..])?), anyhow::Ok)
    };
    load().with_context(|| format!("policy {}", path.display()))
}

impl FileAtStart {
    /// `None` for /dev/null, which nobody names by mistake and which asks for the defaults.
    pub fn at(path: PathBuf) -> Option<Self> {
        (path != Path::new("/dev/null")).then(|| Self { reading: reading(&path), path })
    }

    /// What is wrong with it, if a controller cannot start with it without knowing the last good policy.
    pub fn problem(&self) -> Option<String> {
        parse(&self.path, &self.reading, false).err()
    }

    /// `published` is the last good policy, if there is one.
    pub fn start(&self, published: Option<Vec<u8>>) -> anyhow::Result<StartingPolicy> {
        let problem = match parse(&self.path, &self.reading, published.as_deref().is_none_or(is_blank)) {
            Ok((policy, file)) => return Ok(StartingPolicy { policy, file: file.to_vec(), problem: None }),
            Err(problem) => problem,
        };
        let Some(file) = published else { bail!(problem) };
        match Policy::read(&file[..]) {
            Ok(policy) => Ok(StartingPolicy { policy, file, problem: Some(problem) }),
            Err(error) => bail!("{problem}; and this version cannot read the last good policy: {error}"),
        }
    }

    /// Gives the controller each change of the file.
    pub fn follow(self, start: &StartingPolicy, controller: Arc<Controller>) {
        // A pipe, such as a shell's <(…), can be read only once. A file that is missing may yet come.
        if self.path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            return;
        }
        let mut may_be_blank = start.problem.is_none() && is_blank(&start.file);
        let path = self.path.clone();
        let apply = move |changed: &FileContents| match parse(&path, changed, may_be_blank) {
            Ok((policy, file)) => {
                may_be_blank = is_blank(file);
                controller.set_policy(policy, file);
            }
            Err(problem) => controller.refuse_policy(problem),
        };
        files::follow(READ_EVERY, Some(self.reading), move || reading(&self.path), apply);
    }
}

fn reading(path: &Path) -> FileContents {
    read(path).map_err(|error| error.to_string())
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut file = Vec::new();
    std::fs::File::open(path)?.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut file)?;
    // A policy that the leader could not publish would not be there for a replica that needs the last good one.
    leases::can_publish(&file).map_err(anyhow::Error::msg)?;
    Ok(file)
}

/// A failed export leaves a blank file, which would lift every exemption and window at once. So a file `may_be_blank`
/// only if no stated policy came before it.
fn parse<'a>(path: &Path, reading: &'a FileContents, may_be_blank: bool) -> Result<(Policy, &'a [u8]), String> {
    let parse = || {
        let file = reading.as_deref().map_err(String::clone)?;
        let policy = Policy::read(file).map_err(|error| error.to_string())?;
        if !may_be_blank && is_blank(file) { Err(BLANK.to_owned()) } else { Ok((policy, file)) }
    };
    parse().map_err(|problem| format!("policy {}: {problem}", path.display()))
}

/// Whether it has no value at all: it is null, or has only keys such as `rules:` with nothing after them.
fn is_blank(file: &[u8]) -> bool {
    match yaml::read::<BTreeMap<String, Option<IgnoredAny>>>(file, MAX_POLICY_BYTES) {
        Ok(None) => true,
        Ok(Some(keys)) => !keys.is_empty() && keys.values().all(Option::is_none),
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXEMPT: &str = "rules: [{action: ignore}]";
    const BLANKS: [&str; 13] = [
        "",
        "\n",
        " \r\n\t\n",
        "null",
        "null\n",
        "~",
        "NULL # none",
        "# rules: []\n",
        "---\n",
        "---\n...\n",
        "\u{feff}",
        "rules:\n",
        "rules:\n#  - action: ignore\nworkloads: null\n",
    ];

    fn start(file: &str, published: Option<&str>) -> anyhow::Result<StartingPolicy> {
        FileAtStart { path: "policy.yaml".into(), reading: Ok(file.into()) }.start(published.map(Vec::from))
    }

    #[test]
    fn a_blank_or_bad_file_gives_way_to_the_last_good_policy() {
        for file in BLANKS.into_iter().chain(["rule: []", "[]", "''", "\0\0\0"]) {
            let start = start(file, Some(EXEMPT)).unwrap();
            assert!(start.file == EXEMPT.as_bytes() && start.policy.rules.len() == 1, "{file:?}");
            assert!(start.problem.is_some_and(|it| it.starts_with("policy policy.yaml: ")), "{file:?}");
        }
    }

    #[test]
    fn a_file_that_asks_for_the_defaults_gets_them() {
        for file in ["{}", "# None.\n{}\n", "rules: []"] {
            let start = start(file, Some(EXEMPT)).unwrap();
            assert!(start.policy == Policy::default() && start.problem.is_none(), "{file:?}");
        }
    }

    #[test]
    fn a_blank_file_gives_the_defaults_where_no_policy_was_ever_stated() {
        for published in [None, Some(""), Some("null\n")] {
            let start = start("# Nothing yet.\n", published).unwrap();
            assert!(start.policy == Policy::default() && start.problem.is_none(), "{published:?}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_without_a_last_good_policy_that_can_be_read() {
        for published in [None, Some("fromANewerVersion: 1")] {
            let error = start("rule: []", published).err().expect("a refusal").to_string();
            assert!(error.contains("`rule`"), "{error}");
        }
    }
}
