//! Kubeconfigs that kubectl takes.

use lifeboat_testbed::{process, proxy::Proxy};

use crate::prelude::*;

/// Runs a command with the administrator's kubeconfig, as `change` leaves it. It must reach the API server.
async fn status_with(bed: &Testbed, change: impl FnOnce(&mut Value)) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&std::fs::read(&bed.plane.kubeconfig)?)?;
    change(&mut config);
    let path = bed.plane.write("changed-kubeconfig", config.to_string())?;
    bed.cli(&["report", "--kubeconfig", &path]).await?.success().map(drop)
}

#[tokio::test]
async fn a_socks5_proxy_is_used() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let proxy = Proxy::socks(bed.plane.port).await?;
    status_with(&bed, |config| {
        config["clusters"][0]["cluster"]["server"] = json!("https://only-the-proxy-knows.invalid");
        config["clusters"][0]["cluster"]["proxy-url"] = json!(format!("socks5://127.0.0.1:{}", proxy.port));
    })
    .await
}

#[tokio::test]
async fn a_plugin_that_gives_a_token_runs_once() -> Result<()> {
    let bed = Testbed::start(Options { controllers: false, ..Options::default() }).await?;
    let (runs, version) = (bed.plane.path("runs"), "client.authentication.k8s.io/v1");
    status_with(&bed, |config| {
        let status = json!({"token": config["users"][0]["user"]["token"], "expirationTimestamp": from_now(3600)});
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string();
        let args = json!(["-c", r#"echo ran >>"$0"; echo "$1""#, runs, credential]);
        config["users"][0]["user"] =
            json!({"exec": {"apiVersion": version, "command": "sh", "args": args, "interactiveMode": "Never"}});
    })
    .await?;
    assert_eq!(std::fs::read_to_string(runs)?, "ran\n");
    Ok(())
}

#[tokio::test]
async fn a_client_certificate_of_version_1_is_presented() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [certificate, key] = process::version_1_certificate(folder.path(), "/CN=someone/O=system:masters").await?;
    let api_server_flags = vec![&*format!("--client-ca-file={certificate}").leak()].leak();
    let bed = Testbed::start(Options { controllers: false, api_server_flags, ..Options::default() }).await?;

    status_with(&bed, |config| {
        config["users"][0]["user"] = json!({"client-certificate": certificate, "client-key": key})
    })
    .await
}
