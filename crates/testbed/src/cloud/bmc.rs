//! A Redfish BMC in front of a simulated or an emulated machine, with the faults that real ones have.

use std::{ops::Deref, sync::Arc};

use anyhow::Result;
use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Testbed,
    api::text,
    fleet::{Fleet, Power},
    process::replace_file,
    server::{Calls, Request, Server},
};

/// Helm's flags for a testbed that is to have Redfish.
pub const ENABLED: &[&str] = &["--set=redfish.secretName=bmcs"];
pub const PASSWORD: &str = "bmc-password-for-the-testbed";
const SYSTEM: &str = "/redfish/v1/Systems/System.Embedded.1";
const BASEBOARD: &str = "/redfish/v1/Systems/HGX_Baseboard_0";
const RESET: &str = "/redfish/v1/Systems/System.Embedded.1/Actions/ComputerSystem.Reset";

pub struct Bmc {
    pub server: Server,
    state: Arc<State>,
}

pub struct State {
    fleet: Fleet,
    /// The machine that it is wired to.
    pub machine: Mutex<String>,
    pub quirk: Mutex<Quirk>,
    /// Every request counts as `any`. The other actions are `unauthorized`, `ForceOff` and `On`.
    pub calls: Calls,
}

#[derive(Clone, Default)]
pub enum Quirk {
    #[default]
    None,
    /// Each answer takes this many seconds.
    Slow(f64),
    RedirectsTo(String),
    /// Its list of systems gives this other address.
    LinksTo(String),
    /// It carries out a reset, and answers 409.
    RefusesWhatItDoes,
    /// Its first system is a GPU baseboard, which answers 503.
    HasAFailingSystem,
    /// It fails a request that leaves its connection open, as one that resets a connection at its second use comes to.
    WantsEachConnectionClosed,
}

impl Deref for Bmc {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Bmc {
    pub async fn start(bed: &Testbed, machine: &str) -> Result<Self> {
        let ((quirk, calls), machine) = (Default::default(), Mutex::new(machine.to_owned()));
        let state = Arc::new(State { fleet: bed.fleet.clone(), machine, quirk, calls });
        let shared = state.clone();
        Ok(Self { server: Server::start(move |request| shared.clone().answer(request)).await?, state })
    }

    /// Its entry in an inventory.
    pub fn entry(&self) -> Value {
        entry(&self.server.url)
    }
}

pub fn entry(url: &str) -> Value {
    json!({"url": url, "username": "lifeboat", "passwordFile": "bmc-password"})
}

/// Writes the inventory and its password file, and returns the flag that names it.
pub fn write_inventory(bed: &Testbed, entries: impl IntoIterator<Item = Value>) -> Result<String> {
    if !bed.plane.path("bmc-password").exists() {
        bed.plane.write("bmc-password", format!("{PASSWORD}\n"))?;
    }
    replace_file(&bed.plane.path("bmcs.yaml"), &json!({"bmcs": Vec::from_iter(entries)}).to_string())?;
    Ok(format!("--redfish-inventory={}", bed.plane.path("bmcs.yaml").display()))
}

impl State {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        self.calls.enter("any").await;
        let (quirk, path) = (self.quirk.lock().clone(), request.uri.path());
        let login = json!(ByteString(format!("lifeboat:{PASSWORD}").into()));
        if request.header("authorization") != format!("Basic {}", text(&login)) {
            self.calls.enter("unauthorized").await;
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let mut elsewhere = "";
        match &quirk {
            Quirk::Slow(seconds) => crate::pause(*seconds).await,
            Quirk::RedirectsTo(url) => return Redirect::temporary(&format!("{url}{path}")).into_response(),
            Quirk::LinksTo(url) => elsewhere = url,
            Quirk::HasAFailingSystem if path == "/redfish/v1/Systems" => {
                let members = [BASEBOARD, SYSTEM].map(|link| json!({"@odata.id": link}));
                return json!({"Members": members}).to_string().into_response();
            }
            Quirk::HasAFailingSystem if path == BASEBOARD => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Quirk::WantsEachConnectionClosed if request.header("connection") != "close" => {
                return StatusCode::BAD_GATEWAY.into_response();
            }
            _ => {}
        }
        let answer = match path {
            "/redfish/v1/" => json!({"Systems": {"@odata.id": "/redfish/v1/Systems"}}),
            "/redfish/v1/Systems" => json!({"Members": [], "Members@odata.nextLink": "/redfish/v1/Systems/page-2"}),
            "/redfish/v1/Systems/page-2" => json!({"Members": [{"@odata.id": format!("{elsewhere}{SYSTEM}")}]}),
            SYSTEM => self.system(),
            RESET => return self.reset(&request, &quirk).await.into_response(),
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        answer.to_string().into_response()
    }

    fn system(&self) -> Value {
        let machine = self.fleet.lock().read(&self.machine.lock()).expect("it is wired to a machine");
        json!({
            "UUID": as_firmware_writes_it(&machine.system_uuid),
            "PowerState": if machine.power == Power::On { "On" } else { "Off" },
            "Actions": {"#ComputerSystem.Reset": {"target": RESET}},
        })
    }

    async fn reset(&self, request: &Request, quirk: &Quirk) -> StatusCode {
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let power = match text(&body["ResetType"]) {
            "ForceOff" => Power::Stopped,
            "On" => Power::On,
            _ => return StatusCode::BAD_REQUEST,
        };
        self.calls.enter(text(&body["ResetType"])).await;
        self.fleet.set_power(&self.machine.lock(), power);
        if matches!(quirk, Quirk::RefusesWhatItDoes) { StatusCode::CONFLICT } else { StatusCode::NO_CONTENT }
    }
}

/// In capitals, and with the bytes of the first three groups reversed.
fn as_firmware_writes_it(uuid: &str) -> String {
    let reversed = |group: &str| (0..group.len()).step_by(2).rev().map(|at| &group[at..at + 2]).collect();
    let groups =
        uuid.split('-').enumerate().map(|(index, group)| if index < 3 { reversed(group) } else { group.to_owned() });
    groups.collect::<Vec<String>>().join("-").to_uppercase()
}
