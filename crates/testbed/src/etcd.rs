//! The control plane's etcd, which can be restarted and wound back.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    api::items,
    process::{Process, free_port},
};

/// So many large objects stay under etcd's limit of 1.5 MiB for a request.
const BATCH: usize = 64;

/// Where the API server keeps its objects.
const ROOT: &str = "/registry/";

pub struct Etcd {
    pub(crate) url: String,
    pub(crate) flags: Vec<String>,
    pub(crate) process: Mutex<Option<Process>>,
    client: reqwest::Client,
}

/// Stored objects, as the operations that write them again.
pub struct Snapshot(Vec<Value>);

impl Etcd {
    pub(crate) fn new(folder: PathBuf) -> Result<Self> {
        let url = format!("http://127.0.0.1:{}", free_port());
        let flags = vec![
            format!("--data-dir={}", folder.display()),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()),
            "--quota-backend-bytes=8000000000".into(),
        ];
        Ok(Self { url, flags, process: Mutex::new(None), client: client()? })
    }

    pub(crate) fn reconnect(&mut self) -> Result<()> {
        self.client = client()?;
        Ok(())
    }

    /// The revision at which each object was last written, by a key such as `pods/default/web`.
    pub(crate) async fn revisions(&self) -> Result<BTreeMap<String, String>> {
        let [key, end] = [ROOT, "/registry0"].map(|key| ByteString(key.into()));
        let all = self.call("range", json!({"key": key, "range_end": end, "keys_only": true})).await?;
        let entry = |stored: &Value| {
            let key = String::from_utf8(serde_json::from_value::<ByteString>(stored["key"].clone())?.0)?;
            Ok((key[ROOT.len()..].to_owned(), stored["mod_revision"].as_str().context("no revision")?.to_owned()))
        };
        items(&all["kvs"]).iter().map(entry).collect()
    }

    /// Takes keys as `revisions` gives them.
    pub(crate) async fn delete(&self, keys: &[String]) -> Result<()> {
        let delete = |key| json!({"requestDeleteRange": {"key": ByteString(format!("{ROOT}{key}").into_bytes())}});
        for batch in keys.chunks(BATCH) {
            self.call("txn", json!({"success": batch.iter().map(delete).collect::<Vec<_>>()})).await?;
        }
        Ok(())
    }

    /// `resources` are as etcd names them, where Nodes are `minions`.
    pub async fn snapshot(&self, resources: &[&str]) -> Result<Snapshot> {
        let mut puts = Vec::new();
        for resource in resources {
            let [mut key, end] = ["/", "0"].map(|last| ByteString(format!("/registry/{resource}{last}").into_bytes()));
            loop {
                let page = self.call("range", json!({"key": key, "range_end": end, "limit": BATCH})).await?;
                let Some(last) = items(&page["kvs"]).last() else { break };
                key = serde_json::from_value(last["key"].clone())?;
                key.0.push(0);
                let put = |stored: &Value| json!({"requestPut": {"key": stored["key"], "value": stored["value"]}});
                puts.extend(items(&page["kvs"]).iter().map(put));
            }
        }
        Ok(Snapshot(puts))
    }

    /// Undoes even a deletion. Watches see each object change.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        for batch in snapshot.0.chunks(BATCH) {
            self.call("txn", json!({"success": batch})).await?;
        }
        Ok(())
    }

    /// Stores an object as it is. The API server reads JSON for every kind.
    pub async fn put(&self, key: &str, value: &str) -> Result<()> {
        self.call("put", json!({"key": ByteString(key.into()), "value": ByteString(value.into())})).await.map(drop)
    }

    async fn call(&self, action: &str, body: Value) -> Result<Value> {
        let answer = self.client.post(format!("{}/v3/kv/{action}", self.url)).json(&body).send().await?;
        Ok(answer.error_for_status()?.json().await?)
    }
}

fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}
