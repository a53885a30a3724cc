//! Resource Manager and Entra ID, as far as Lifeboat calls them, and the conditions that AKS sets on a Node.

use anyhow::Result;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    Testbed,
    fleet::{Fleet, Machine, Power},
    server::{Calls, Clock, Fault, Request, Server},
};

/// A machine's path is this and its name.
pub const MACHINES: &str = "/subscriptions/demo/resourceGroups/MC_demo/providers/Microsoft.Compute/virtualMachines/";
pub const ACCESS_TOKEN: &str = "azure-token-for-the-testbed";
/// It is short, so that a test can wait for a renewal.
pub const TOKEN_SECONDS: u64 = 70;
const ACCOUNT_TOKEN: &str = "service-account-token-for-the-testbed";

pub struct Azure {
    /// The actions are `token`, `read`, `powerOff` and `start`.
    pub calls: Calls,
    pub clock: Clock,
    server: Server,
    token_file: String,
}

impl Azure {
    pub async fn start(bed: &Testbed) -> Result<Self> {
        let calls = Calls::default();
        let shared = (bed.fleet.clone(), calls.clone());
        let clock = Clock::default();
        let server = Server::with_clock(clock.clone(), move |request| answer(shared.clone(), request)).await?;
        Ok(Self { calls, clock, server, token_file: bed.plane.write("azure-token", ACCOUNT_TOKEN)? })
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        let variables = [
            ("LIFEBOAT_AZURE", "true"),
            ("LIFEBOAT_AZURE_ENDPOINT", &self.server.url),
            ("AZURE_AUTHORITY_HOST", &self.server.url),
            ("AZURE_TENANT_ID", "tenant"),
            ("AZURE_CLIENT_ID", "client"),
            ("AZURE_FEDERATED_TOKEN_FILE", &self.token_file),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }
}

/// Sets the condition in which AKS announces an event, such as `Preempt Scheduled`.
pub async fn announce(bed: &Testbed, node: &str, event: &str, date: Option<Timestamp>) -> Result<()> {
    let date = date.map(|date| date.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()).unwrap_or_default();
    let message = format!("{event}: {date}. For more information, see https://aka.ms/aks/scheduledevents. EventId: 1");
    bed.fleet.set_condition(node, "VMEventScheduled", "True", &message).await
}

async fn answer((fleet, calls): (Fleet, Calls), request: Request) -> (StatusCode, String) {
    let error = |status, code: &str| (status, json!({"error": {"code": code, "message": code}}).to_string());
    let path = request.uri.path();
    if path == "/tenant/oauth2/v2.0/token" && request.body.contains(&format!("client_assertion={ACCOUNT_TOKEN}")) {
        if calls.enter("token").await.is_some() {
            return error(StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable");
        }
        return (StatusCode::OK, json!({"access_token": ACCESS_TOKEN, "expires_in": TOKEN_SECONDS}).to_string());
    }
    if request.header("authorization") != format!("Bearer {ACCESS_TOKEN}") {
        return error(StatusCode::UNAUTHORIZED, "InvalidAuthenticationToken");
    }
    let Some(name) = path.strip_prefix(MACHINES) else { return error(StatusCode::NOT_FOUND, "SubscriptionNotFound") };
    let (name, action) = name.split_once('/').unwrap_or((name, "read"));
    match calls.enter(action).await {
        Some(Fault::Locked) => return error(StatusCode::FORBIDDEN, "DenyAssignmentAuthorizationFailed"),
        Some(_) => return error(StatusCode::FORBIDDEN, "AuthorizationFailed"),
        None => {}
    }
    if action != "read" {
        fleet.set_power(name, if action == "start" { Power::On } else { Power::Stopped });
        return (StatusCode::ACCEPTED, String::new());
    }
    match fleet.lock().read(name).filter(|machine| machine.power != Power::Terminated) {
        Some(machine) => (StatusCode::OK, describe(&machine)),
        None => error(StatusCode::NOT_FOUND, "ResourceNotFound"),
    }
}

fn describe(machine: &Machine) -> String {
    let codes: &[&str] = match machine.power {
        Power::On => &["PowerState/running"],
        Power::Hibernated => &["PowerState/deallocated", "HibernationState/Hibernated"],
        _ => &["PowerState/deallocated"],
    };
    let statuses: Vec<_> =
        ["ProvisioningState/succeeded"].iter().chain(codes).map(|code| json!({"code": code})).collect();
    json!({"properties": {"vmId": machine.system_uuid, "instanceView": {"statuses": statuses}}}).to_string()
}
