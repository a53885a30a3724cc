//! The Redfish emulator of OpenStack's sushy-tools, over TLS. Its system has a machine's UUID, and a power state of its own.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::bmc::{self, PASSWORD};
use crate::{
    Testbed,
    process::{Process, free_port, version_1_certificate},
    until,
};

/// `PASSWORD`, by bcrypt at its lowest cost.
const HASH: &str = "$2b$04$PVjOBEQoc.xKonlqIGjH9.rSWg2P.JwpqJM2Q4PFiwnmqGSRBUCRW";

pub struct Sushy {
    pub url: String,
    /// Of its certificate, as `openssl` prints it.
    pub fingerprint: String,
    system: String,
    client: reqwest::Client,
    process: Process,
}

impl Sushy {
    pub async fn start(bed: &Testbed, node: &str) -> Result<Self> {
        let (port, folder, uuid) = (free_port(), bed.plane.path("sushy"), bed.fleet.machine(node).system_uuid);
        std::fs::create_dir_all(&folder)?;
        // A BMC's own certificate may be of the oldest kind.
        let [certificate, key] = version_1_certificate(&folder, "/CN=bmc").await?;
        let settings = [
            ("FAKE_DRIVER", json!(1)),
            ("FAKE_SYSTEMS", json!([{"uuid": uuid, "name": node, "power_state": "On", "nics": []}])),
            ("LISTEN_IP", json!("127.0.0.1")),
            ("LISTEN_PORT", json!(port)),
            ("STATE_DIR", json!(folder)),
            ("SSL_CERT", json!(certificate)),
            ("SSL_KEY", json!(key)),
            ("AUTH_FILE", json!(bed.plane.write("sushy/users", format!("lifeboat:{HASH}\n"))?)),
        ];
        let settings = settings.map(|(name, value)| format!("SUSHY_EMULATOR_{name} = {value}\n")).concat();
        let process =
            bed.plane.spawn("sushy-emulator", &["--config".into(), bed.plane.write("sushy/config", settings)?])?;
        let printed =
            bed.plane.run("openssl", &["x509", "-noout", "-fingerprint", "-sha256", "-in", &certificate]).await?;
        let (url, client) = (format!("https://127.0.0.1:{port}"), reqwest::Client::builder().no_proxy());
        let sushy = Self {
            fingerprint: printed.success()?.trim().to_owned(),
            system: format!("{url}/redfish/v1/Systems/{uuid}"),
            url,
            client: client.tls_danger_accept_invalid_certs(true).build()?,
            process,
        };
        sushy.power_is("On").await.with_context(|| sushy.process.log()).map(|()| sushy)
    }

    /// Its entry in an inventory, with the pin.
    pub fn entry(&self) -> Value {
        let mut entry = bmc::entry(&self.url);
        entry["sha256"] = json!(self.fingerprint);
        entry
    }

    /// The power goes 1 to 11 s later.
    pub async fn switch_off(&self) -> Result<()> {
        let request = self.client.post(format!("{}/Actions/ComputerSystem.Reset", self.system));
        let request = request.basic_auth("lifeboat", Some(PASSWORD)).json(&json!({"ResetType": "ForceOff"}));
        Ok(request.send().await?.error_for_status().map(drop)?)
    }

    pub async fn power_is(&self, state: &str) -> Result<()> {
        let read = async || -> reqwest::Result<Value> {
            self.client.get(&self.system).basic_auth("lifeboat", Some(PASSWORD)).send().await?.json().await
        };
        until(&format!("the system is {state}"), async || read().await.is_ok_and(|it| it["PowerState"] == state)).await
    }

    /// How many requests it has had to reset the system.
    pub fn resets(&self) -> usize {
        self.process.log().matches("POST /redfish").count()
    }
}
