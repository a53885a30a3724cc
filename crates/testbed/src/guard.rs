//! The eviction guard, with the chart's webhook pointed at a replica on loopback.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{Replica, Testbed, api::text, chart, process::free_port, replica::Launch, until};

/// Helm's flags for a testbed that is to have the guard.
pub const ENABLED: &[&str] = &["--set=evictionGuard.enabled=true"];
pub const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/lifeboat-guard";
pub const TOKEN: &str = "guard-token-for-the-testbed";
pub const PATH: &str = "/evictions/guard-token-for-the-testbed";
pub(crate) const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat";

/// An address, a certificate and a token, for one replica at a time.
pub struct Guard {
    pub port: u16,
    pub folder: PathBuf,
}

impl Guard {
    pub async fn new(bed: &Testbed) -> Result<Self> {
        let port = free_port();
        let guard = Self { port, folder: bed.plane.path(&format!("guard-{port}")) };
        write_certificate(bed, &guard.folder).await?;
        std::fs::write(guard.folder.join("token"), format!("{TOKEN}\n"))?;
        Ok(guard)
    }

    /// The only replica, once it leads and is asked about evictions.
    pub async fn start(bed: &Testbed, policy: &str) -> Result<(Self, Replica)> {
        let guard = Self::new(bed).await?;
        let replica = guard.lifeboat(bed).policy(policy)?.leading().await?;
        guard.register(bed, &replica).await.map(|()| (guard, replica))
    }

    pub fn lifeboat<'a>(&self, bed: &'a Testbed) -> Launch<'a> {
        bed.lifeboat().flags(&[
            format!("--guard-listen=127.0.0.1:{}", self.port),
            format!("--guard-tls-dir={}", self.folder.display()),
        ])
    }

    /// Has the API server ask `replica` and trust the certificate that is in the folder now, and waits until it does.
    pub async fn register(&self, bed: &Testbed, replica: &Replica) -> Result<()> {
        let is_webhook = |object: &Value| object["kind"] == "MutatingWebhookConfiguration";
        let mut configuration = chart::render(ENABLED).await?.into_iter().find(is_webhook).context("no webhook")?;
        let client = &mut configuration["webhooks"][0]["clientConfig"];
        let url = format!("https://127.0.0.1:{}{PATH}", self.port);
        *client = json!({"url": url, "caBundle": ByteString(std::fs::read(self.folder.join("tls.crt"))?)});
        let _was_there = bed.delete(CONFIGURATION).await;
        bed.apply(configuration).await?;
        leader_guards(bed).await?;
        let asked = replica.metric("guard_reviews_total").await;
        until("the guard is asked", async || {
            let _not_found = bed.evict("default", "probe", json!({"dryRun": ["All"]})).await;
            replica.metric("guard_reviews_total").await > asked
        })
        .await
    }
}

/// Waits until the Lease says so, and has been renewed once more, by when every replica has heard.
pub async fn leader_guards(bed: &Testbed) -> Result<()> {
    let renewal = async || {
        let lease = bed.get(LEASE).await.ok()?;
        text(&lease["metadata"]["annotations"]["lifeboat.sh/report"])
            .contains("guards")
            .then(|| lease["spec"]["renewTime"].clone())
    };
    let first = crate::eventually("the leader guards", 120, renewal).await?;
    until("it has said so twice", async || renewal().await.is_some_and(|at| at != first)).await
}

/// Writes a new `tls.crt` and `tls.key` for loopback.
pub async fn write_certificate(bed: &Testbed, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    let [key, certificate] = ["tls.key", "tls.crt"].map(|name| folder.join(name).display().to_string());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=guard -addext \
                   subjectAltName=IP:127.0.0.1";
    let arguments: Vec<_> = request.split(' ').chain(["-keyout", &key, "-out", &certificate]).collect();
    bed.plane.run("openssl", &arguments).await?.success().map(drop)
}
