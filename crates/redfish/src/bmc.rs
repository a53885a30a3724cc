//! One BMC: the systems that it has, and their power.

use std::time::{Duration, Instant};

use lifeboat_core::{
    proof::PowerState,
    util::{text, uuid::SystemUuid},
};
use lifeboat_provider::{Error, device::Device};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{connection::BmcClient, inventory::InventoryEntry};

const SURVEY_EVERY: Duration = Duration::from_secs(300);
const RETRY_SURVEY_AFTER: Duration = Duration::from_secs(10);
const MOST_SYSTEMS: usize = 64;

pub struct Bmc {
    pub connection: BmcClient,
    known: Mutex<LastSurvey>,
}

#[derive(Default)]
struct LastSurvey {
    /// They are kept while the BMC does not answer, so that its nodes say why they have no reading.
    systems: Vec<System>,
    problem: Option<String>,
    /// `None` until the first survey has ended.
    next_survey: Option<Instant>,
}

#[derive(Clone)]
pub struct System {
    pub uuid: SystemUuid,
    link: String,
    power: String,
    reset: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Reset {
    // Redfish's other ways to turn a machine off either toggle the power, need a working kernel,
    // or may never show the machine as off.
    ForceOff,
    On,
}

impl System {
    fn of(link: &str, answer: &Value) -> Option<Self> {
        Some(Self {
            uuid: SystemUuid::parse(answer["UUID"].as_str()?)?,
            link: link.to_owned(),
            power: text::line(answer["PowerState"].as_str().unwrap_or("Unknown"), 24),
            reset: answer["Actions"]["#ComputerSystem.Reset"]["target"].as_str().map(str::to_owned),
        })
    }

    pub fn state(&self) -> PowerState {
        match self.power.as_str() {
            "On" | "PoweringOn" => PowerState::On,
            "PoweringOff" => PowerState::Stopping,
            "Paused" => PowerState::Frozen,
            "Off" => PowerState::Stopped,
            _ => PowerState::Unknown,
        }
    }
}

impl Bmc {
    pub fn new(entry: InventoryEntry) -> anyhow::Result<Self> {
        Ok(Self { connection: BmcClient::new(entry)?, known: Mutex::default() })
    }

    pub fn entry(&self) -> &InventoryEntry {
        &self.connection.entry
    }

    pub fn has_been_surveyed(&self) -> bool {
        self.known.lock().next_survey.is_some()
    }

    pub fn is_due_for_a_survey(&self) -> bool {
        self.known.lock().next_survey.is_none_or(|at| Instant::now() >= at)
    }

    pub fn systems_with(&self, uuid: SystemUuid) -> Vec<System> {
        self.known.lock().systems.iter().filter(|system| system.uuid == uuid).cloned().collect()
    }

    pub fn device(&self) -> Device {
        let known = self.known.lock();
        Device {
            url: self.entry().url.origin().ascii_serialization(),
            node: self.entry().node.clone(),
            systems: known.systems.iter().map(|system| (system.uuid, system.power.clone())).collect(),
            problem: known.problem.clone(),
        }
    }

    /// Asks the BMC which systems it has, and sets the time of the next survey.
    pub async fn survey(&self) {
        let result = self.list_systems().await;
        let mut known = self.known.lock();
        let is_whole = result.as_ref().is_ok_and(|(_, failed)| failed.is_empty());
        known.next_survey = Some(Instant::now() + if is_whole { SURVEY_EVERY } else { RETRY_SURVEY_AFTER });
        known.problem = match result {
            Ok((mut systems, failed)) => {
                let why_none =
                    failed.first().map_or("it has no system with a usable UUID".to_owned(), |it| it.1.to_string());
                let problem = systems.is_empty().then_some(why_none);
                systems.extend(known.systems.drain(..).filter(|it| failed.iter().any(|(link, _)| *link == it.link)));
                known.systems = systems;
                problem
            }
            Err(error) => Some(error.to_string()),
        };
    }

    /// The systems that answer, and the link of each that does not. A GPU baseboard fails for as long as its host is off,
    /// which must not hide that host.
    async fn list_systems(&self) -> Result<(Vec<System>, Vec<(String, Error)>), Error> {
        let root = self.connection.call("/redfish/v1/", None).await?;
        let first = root["Systems"]["@odata.id"].as_str().ok_or_else(|| Error::failed("it names no Systems"))?;
        let (mut systems, mut next, mut requests) = (Vec::new(), Some(first.to_owned()), 0..MOST_SYSTEMS);
        let mut failed = Vec::new();
        let mut count = || requests.next().ok_or_else(|| Error::failed("it has too many systems"));
        while let Some(link) = next {
            count()?;
            let page = self.connection.call(&link, None).await?;
            for link in page["Members"].as_array().into_iter().flatten().filter_map(|it| it["@odata.id"].as_str()) {
                count()?;
                match self.connection.call(link, None).await {
                    Ok(answer) => systems.extend(System::of(link, &answer)),
                    Err(error) => failed.push((link.to_owned(), error)),
                }
            }
            next = page["Members@odata.nextLink"].as_str().map(str::to_owned);
        }
        Ok((systems, failed))
    }

    /// Reads a system afresh, and checks that it is still the same machine.
    pub async fn read(&self, system: &System) -> Result<System, Error> {
        let answer = self.connection.call(&system.link, None).await;
        let read = answer.and_then(|answer| {
            let same = System::of(&system.link, &answer).filter(|read| read.uuid == system.uuid);
            same.ok_or_else(|| Error::failed("its system no longer has the node's UUID"))
        });
        let mut known = self.known.lock();
        known.problem = read.as_ref().err().map(ToString::to_string);
        match &read {
            Ok(read) => known.systems.iter_mut().filter(|it| it.link == read.link).for_each(|it| *it = read.clone()),
            Err(_) => known.next_survey = known.next_survey.min(Some(Instant::now() + RETRY_SURVEY_AFTER)),
        }
        read
    }

    /// Any success means only that the BMC has accepted it.
    pub async fn reset(&self, system: &System, reset: Reset) -> Result<(), Error> {
        let (kind, goal) = match reset {
            Reset::ForceOff => ("ForceOff", PowerState::Stopped),
            Reset::On => ("On", PowerState::On),
        };
        let before = self.read(system).await?;
        if before.state() == goal {
            return Ok(());
        }
        let target = before.reset.ok_or_else(|| Error::failed("its system has no reset action"))?;
        match self.connection.call(&target, Some(json!({"ResetType": kind}))).await {
            // Dell's and HPE's refuse to turn off a machine that has just gone off, and do so too when they are busy.
            Err(error) if !self.read(system).await.is_ok_and(|after| after.state() == goal) => Err(error),
            _ => Ok(()),
        }
    }
}
