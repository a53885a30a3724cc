//! The API server's own log of what Lifeboat asked it to write.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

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
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]});
    std::fs::write(folder.join("audit.json"), policy.to_string())?;
    Ok([
        format!("--audit-policy-file={}", folder.join("audit.json").display()),
        format!("--audit-log-path={}", folder.join(LOG).display()),
        "--audit-log-maxsize=4000".to_owned(),
    ])
}

impl Audit {
    /// The writes since the last call, less those that were turned away before their body was read.
    pub fn read_on(&mut self, plane: &ControlPlane) -> Result<Vec<Write>> {
        let mut log = BufReader::new(File::open(plane.path(LOG))?);
        log.seek(SeekFrom::Start(self.0))?;
        let (mut writes, mut line) = (Vec::new(), String::new());
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            self.0 += line.len() as u64;
            let mut event: Value = serde_json::from_str(&std::mem::take(&mut line))?;
            let (body, object) = (event["requestObject"].take(), &event["objectRef"]);
            if body.is_null() && event["responseStatus"]["code"].as_u64().is_none_or(|code| code >= 300) {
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
