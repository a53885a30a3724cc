//! Google's own Pub/Sub test server, and the two Compute calls that Lifeboat makes.

use anyhow::Result;
use axum::http::StatusCode;
use google_cloud_auth::credentials::anonymous;
use google_cloud_pubsub::{client::Publisher, model::Message};
use serde_json::json;

use crate::{
    Testbed,
    fleet::{Fleet, Power},
    process::{Process, free_port},
    server::{Calls, Clock, Fault, Request, Server},
    until,
};

pub const TOPIC: &str = "projects/demo-project/topics/lifeboat";
pub const SUBSCRIPTION: &str = "projects/demo-project/subscriptions/lifeboat";

pub struct Gcp {
    /// The actions are `get` and `stop`.
    pub calls: Calls,
    /// Compute Engine's. The Pub/Sub test server dates no reply.
    pub clock: Clock,
    pub address: String,
    compute: Server,
    pubsub: Option<Process>,
}

impl Gcp {
    pub async fn start(bed: &Testbed) -> Result<Self> {
        let (fleet, calls) = (bed.fleet.clone(), Calls::default());
        let clock = Clock::default();
        let shared = (fleet, calls.clone(), clock.clone());
        let compute = Server::with_clock(clock.clone(), move |request| compute(shared.clone(), request)).await?;
        let mut gcp = Self { calls, clock, address: format!("127.0.0.1:{}", free_port()), compute, pubsub: None };
        gcp.start_pubsub(bed).await?;
        Ok(gcp)
    }

    pub async fn start_pubsub(&mut self, bed: &Testbed) -> Result<()> {
        let _ = std::fs::remove_file(bed.plane.path("pstest.log"));
        let process = bed.plane.spawn("pstest", &[self.address.clone(), TOPIC.into(), SUBSCRIPTION.into()])?;
        until("pstest serves", async || process.log().contains("serving")).await?;
        self.pubsub = Some(process);
        Ok(())
    }

    pub fn stop_pubsub(&mut self) {
        self.pubsub = None;
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        vec![
            ("PUBSUB_EMULATOR_HOST".into(), self.address.clone()),
            ("LIFEBOAT_PUBSUB_SUBSCRIPTION".into(), SUBSCRIPTION.into()),
            ("LIFEBOAT_GCE_ENDPOINT".into(), self.compute.url.clone()),
        ]
    }

    pub async fn publish(&self, data: impl ToString) -> Result<()> {
        let builder = Publisher::builder(TOPIC).with_endpoint(format!("http://{}", self.address));
        let publisher = builder.with_credentials(anonymous::Builder::new().build()).build().await?;
        Ok(publisher.publish(Message::new().set_data(data.to_string())).await.map(drop)?)
    }
}

async fn compute((fleet, calls, clock): (Fleet, Calls, Clock), request: Request) -> (StatusCode, String) {
    if request.uri.path() == "/" {
        return (StatusCode::NOT_FOUND, String::new());
    }
    let path = request.uri.path().trim_start_matches("/compute/v1/");
    let (resource, action) = path.strip_suffix("/stop").map_or((path, "get"), |resource| (resource, "stop"));
    let node = resource.rsplit('/').next().unwrap_or_default();
    let error = |status: StatusCode, message: String| {
        (status, json!({"error": {"code": status.as_u16(), "message": message}}).to_string())
    };
    match calls.enter(action).await {
        _ if !request.header("authorization").is_empty() => {
            return error(StatusCode::BAD_REQUEST, "credentials in the clear".into());
        }
        Some(Fault::Denied) => {
            return error(StatusCode::FORBIDDEN, format!("Required 'compute.instances.{action}' permission"));
        }
        Some(_) => return error(StatusCode::SERVICE_UNAVAILABLE, "Internal error".into()),
        None => {}
    }
    let Some(machine) = fleet.lock().read(node) else {
        return error(StatusCode::NOT_FOUND, "The resource 'projects/demo-project' was not found".into());
    };
    let status = match machine.power {
        Power::Terminated => return error(StatusCode::NOT_FOUND, format!("The resource '{resource}' was not found")),
        Power::On if machine.stopping_since.is_some() => "PENDING_STOP",
        Power::On => "RUNNING",
        Power::Stopped => "TERMINATED",
        Power::Hibernated => "SUSPENDED",
    };
    if action == "stop" {
        fleet.set_power(node, Power::Stopped);
        return (StatusCode::OK, json!({"name": "operation-1", "status": "RUNNING"}).to_string());
    }
    let shutdown =
        |since| json!({"shutdownDetails": {"requestTimestamp": clock.at(since), "maxDuration": {"seconds": "3600"}}});
    let instance = json!({
        "resourceStatus": machine.stopping_since.map_or(json!({}), shutdown),
        "id": machine.instance_id,
        "name": node,
        "status": status,
        "lastStartTimestamp": format!("{:.3}", clock.at(machine.started_at).display_with_offset(jiff::tz::offset(-8))),
        "scheduling": {"onHostMaintenance": if machine.live_migrates { "MIGRATE" } else { "TERMINATE" }},
    });
    (StatusCode::OK, instance.to_string())
}
