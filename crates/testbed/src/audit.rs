//! The API server's own log of what Lifeboat asked it to write, or to read.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{NAMESPACE, api::text, control_plane::ControlPlane};

const LOG: &str = "audit.log";

#[derive(Debug)]
pub struct Write {
    pub received_at: Timestamp,
    pub verb: String,
    /// Such as `pods` or `pods/eviction`.
    pub resource: String,
    pub name: String,
    pub body: Value,
}

/// How far the log has been read.
#[derive(Default)]
pub struct Audit(u64);

pub(crate) fn flags(folder: &Path) -> Result<[String; 3]> {
    let rule = json!({
        "level": "Request",
        "users": [format!("system:serviceaccount:{NAMESPACE}:lifeboat")],
        "verbs": ["create", "update", "patch", "delete"],
        "resources": [
            {"group": "", "resources": ["pods", "pods/*", "nodes"]},
            {"group": "lifeboat.sh", "resources": ["nodedrains"]},
        ],
    });
    flags_for(folder, rule, &["RequestReceived"])
}

fn flags_for(folder: &Path, rule: Value, omitted_stages: &[&str]) -> Result<[String; 3]> {
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": omitted_stages, "rules": [rule]});
    std::fs::write(folder.join("audit.json"), policy.to_string())?;
    Ok([
        format!("--audit-policy-file={}", folder.join("audit.json").display()),
        format!("--audit-log-path={}", folder.join(LOG).display()),
        "--audit-log-maxsize=4000".to_owned(),
    ])
}

impl Audit {
    /// The writes since the last call, less dry runs and those that were turned away before their body was read.
    pub fn read_on(&mut self, plane: &ControlPlane) -> Result<Vec<Write>> {
        let mut log = BufReader::new(File::open(plane.path(LOG))?);
        log.seek(SeekFrom::Start(self.0))?;
        let (mut writes, mut line) = (Vec::new(), String::new());
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            self.0 += line.len() as u64;
            let mut event: Value = serde_json::from_str(&std::mem::take(&mut line))?;
            let (body, object) = (event["requestObject"].take(), &event["objectRef"]);
            let is_unread = body.is_null() && event["responseStatus"]["code"].as_u64().is_none_or(|code| code >= 300);
            if is_unread || text(&event["requestURI"]).contains("dryRun=All") {
                continue;
            }
            let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
            writes.push(Write {
                received_at: text(&event["requestReceivedTimestamp"]).parse()?,
                verb: text(&event["verb"]).to_owned(),
                resource: resource.trim_end_matches('/').to_owned(),
                name: text(&object["name"]).to_owned(),
                body,
            });
        }
        Ok(writes)
    }
}

/// A log of nothing but the gets, lists and watches of the accounts in Lifeboat's namespace, each as it arrives.
pub struct ReadLog {
    folder: TempDir,
    /// For `Options::api_server_flags`.
    pub flags: &'static [&'static str],
}

/// How many reads there were of each kind, such as `list pods`.
pub struct Reads(BTreeMap<String, usize>);

impl ReadLog {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("lifeboat-reads-").tempdir()?;
        let accounts = format!("system:serviceaccounts:{NAMESPACE}");
        let rule = json!({"level": "Metadata", "userGroups": [accounts], "verbs": ["get", "list", "watch"]});
        let flags = flags_for(folder.path(), rule, &["ResponseStarted", "ResponseComplete"])?;
        Ok(Self { folder, flags: Vec::from(flags.map(|flag| &*flag.leak())).leak() })
    }

    /// The reads of resources that have arrived since `began`. A client's pings of `/version` are none.
    pub fn since(&self, began: Timestamp) -> Result<Reads> {
        let (log, mut reads) = (std::fs::read_to_string(self.folder.path().join(LOG))?, BTreeMap::new());
        for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let event: Value = serde_json::from_str(line)?;
            let received_at: Timestamp = text(&event["requestReceivedTimestamp"]).parse()?;
            if let Some(resource) = event["objectRef"]["resource"].as_str().filter(|_| received_at >= began) {
                *reads.entry(format!("{} {resource}", text(&event["verb"]))).or_default() += 1;
            }
        }
        Ok(Reads(reads))
    }
}

impl Reads {
    pub fn count(&self, kind: &str) -> usize {
        self.0.get(kind).copied().unwrap_or(0)
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl std::fmt::Display for Reads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kinds: Vec<_> = self.0.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        f.pad(&if kinds.is_empty() { "none".to_owned() } else { kinds.join(", ") })
    }
}
