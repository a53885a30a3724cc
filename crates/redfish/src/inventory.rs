//! The file that lists the BMCs. An address is never taken from a Node, which its kubelet can edit.

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use lifeboat_core::util::yaml;
use lifeboat_provider::http;
use serde::Deserialize;
use serde_saphyr::Spanned;
use url::Url;

use crate::trust::{CertificateTrust, Fingerprint};

/// This is the most that a Secret can hold.
const MOST_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct InventoryEntry {
    pub url: Url,
    pub username: String,
    pub password_file: PathBuf,
    pub trust: CertificateTrust,
    pub node: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    bmcs: Option<Vec<Spanned<EntryInFile>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct EntryInFile {
    url: String,
    username: String,
    password_file: PathBuf,
    sha256: Option<String>,
    ca_file: Option<PathBuf>,
    node: Option<String>,
}

pub fn load(path: &Path) -> anyhow::Result<Vec<InventoryEntry>> {
    let load = || {
        let mut text = Vec::new();
        std::fs::File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut text)?;
        ensure!(text.len() <= MOST_BYTES, "it is larger than 1 MiB");
        parse(&text, path.parent().unwrap_or(path))
    };
    load().with_context(|| format!("Redfish inventory {}", path.display()))
}

/// Relative paths count from `folder`.
fn parse(text: &[u8], folder: &Path) -> anyhow::Result<Vec<InventoryEntry>> {
    let file: Option<File> = yaml::read(text, MOST_BYTES).map_err(anyhow::Error::msg)?;
    let bmcs =
        file.and_then(|file| file.bmcs).context("it has no `bmcs`; for an inventory without any, write `bmcs: []`")?;
    let (mut urls, mut nodes) = (BTreeSet::new(), BTreeSet::new());
    let mut check = |written: EntryInFile| {
        let entry = written.into_entry(folder)?;
        ensure!(urls.insert(entry.url.clone()), "an earlier entry has the same url");
        ensure!(entry.node.clone().is_none_or(|node| nodes.insert(node)), "an earlier entry has the same node");
        Ok(entry)
    };
    bmcs.into_iter()
        .map(|it| check(it.value).with_context(|| format!("the entry at line {}", it.referenced.line())))
        .collect()
}

impl EntryInFile {
    fn into_entry(self, folder: &Path) -> anyhow::Result<InventoryEntry> {
        let mut url =
            Url::parse(&self.url).ok().filter(http::is_private).context("its url must begin with https://")?;
        ensure!(url.username().is_empty() && url.password().is_none(), "its url must hold no user name or password");
        let is_root =
            matches!(url.path().trim_end_matches('/'), "" | "/redfish" | "/redfish/v1") && url.query().is_none();
        ensure!(is_root, "its url must be the BMC's address alone, since Lifeboat finds the system by its UUID");
        url.set_path("");
        url.set_fragment(None);
        ensure!(!self.username.is_empty() && !self.username.contains(':'), "its username is empty, or has a colon");
        let trust = match (self.sha256, self.ca_file) {
            (Some(_), Some(_)) => bail!("it has both sha256 and caFile: keep one"),
            (Some(text), None) => {
                CertificateTrust::Pin(Fingerprint::parse(&text).context("its sha256 is not 32 bytes in hexadecimal")?)
            }
            (None, Some(path)) => CertificateTrust::authorities(&folder.join(&path))
                .with_context(|| format!("its caFile {}", path.display()))?,
            (None, None) => CertificateTrust::Nothing,
        };
        let password_file = folder.join(self.password_file);
        std::fs::File::open(&password_file).with_context(|| format!("its passwordFile {}", password_file.display()))?;
        Ok(InventoryEntry {
            url,
            username: self.username,
            password_file,
            trust,
            node: self.node.filter(|node| !node.is_empty()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str =
        "bmcs:\n  - url: https://10.0.0.5\n    username: lifeboat\n    passwordFile: Cargo.toml\n    node: a\n";

    fn read(text: &str) -> Result<Vec<InventoryEntry>, String> {
        parse(text.as_bytes(), Path::new(env!("CARGO_MANIFEST_DIR"))).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_bad_entry_is_refused_with_its_line_and_without_its_secret() {
        for (keys, problem) in [
            ("url: 'http://10.0.0.6'", "must begin with https://"),
            ("url: 10.0.0.6", "must begin with https://"),
            ("url: 'https://admin:hunter2@10.0.0.6'", "no user name or password"),
            ("url: 'https://10.0.0.6/redfish/v1/Systems/1'", "address alone"),
            ("url: 'https://10.0.0.5:443/redfish/v1/'", "the same url"),
            ("url: 'https://10.0.0.6', node: a", "the same node"),
            ("url: 'https://10.0.0.6', sha256: '9f:86'", "not 32 bytes"),
            ("url: 'https://10.0.0.6', caFile: Cargo.toml", "no PEM certificate"),
            ("url: 'https://10.0.0.6', password: hunter2", "unknown field"),
        ] {
            let error = read(&format!("{FIRST}  - {{{keys}, username: it, passwordFile: Cargo.toml}}\n")).unwrap_err();
            assert!(
                error.contains(problem) && error.contains("line 6") && !error.contains("hunter2"),
                "{keys}: {error}"
            );
        }
    }

    #[test]
    fn a_file_that_was_emptied_or_lost_its_indentation_is_refused() {
        for text in ["", "bmcs:\n", "bmcs:\nurl: https://10.0.0.5\n"] {
            assert!(read(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_fingerprint_reads_the_same_however_a_tool_prints_it() {
        let with = |pin: &str| read(&format!("{FIRST}    sha256: {pin}\n")).unwrap();
        let colons = ["1A"; 32].join(":");
        for pin in [colons.clone(), format!("sha256 Fingerprint={colons}"), ["1a"; 32].join(" ")] {
            assert_eq!(with(&pin), with(&"1a".repeat(32)), "{pin}");
        }
    }

    #[test]
    fn no_edit_of_an_inventory_sends_a_password_in_the_clear_or_to_a_path() {
        crate::fuzz::edits_of(&[FIRST, &format!("{FIRST}    sha256: \"{}\"\n", ["1A"; 32].join(":"))], |text| {
            let Ok(entries) = read(text) else { return false };
            assert!(
                entries
                    .iter()
                    .all(|it| http::is_private(&it.url) && it.url.path() == "/" && it.url.username().is_empty())
            );
            true
        });
    }
}
