//! Redfish BMCs as a power provider. It finds a node's system by its UUID, and `lifeboat_core::binding` says whether
//! that may be believed.

mod bmc;
mod connection;
#[cfg(test)]
#[path = "../../../tests/fuzz.rs"]
mod fuzz;
mod inventory;
mod trust;

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::try_join_all;
use lifeboat_core::{
    model::status::Witness,
    proof::{PowerReport, binding::FoundBy},
    util::{text, uuid::SystemUuid},
};
use lifeboat_provider::{Abilities, Error, Power, Subject, device::Inventory, files};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

use crate::bmc::{Bmc, Reset, System};

const READ_FILE_EVERY: Duration = Duration::from_secs(2);
const START_SURVEYS_EVERY: Duration = Duration::from_millis(500);
const SURVEYS_AT_ONCE: usize = 64;

pub struct Redfish {
    bmcs: Mutex<Vec<Arc<Bmc>>>,
    /// Why the file as it is now was refused.
    problem: Mutex<Option<String>>,
}

#[async_trait]
impl Power for Redfish {
    fn name(&self) -> &'static str {
        "redfish"
    }

    fn witness(&self) -> Witness {
        Witness::Bmc
    }

    fn abilities(&self) -> Abilities {
        Abilities { can_power_on: true, ..Abilities::default() }
    }

    // One dead BMC must not hide the others' answers.
    fn batch(&self, subject: &Subject) -> Option<String> {
        let (node, uuid) = (&subject.node, uuid_of(subject));
        let is_its = |bmc: &Arc<Bmc>| {
            bmc.entry().node.as_ref() == Some(node) || uuid.is_some_and(|it| !bmc.systems_with(it).is_empty())
        };
        self.bmcs.lock().iter().any(is_its).then(|| node.clone())
    }

    async fn read(&self, batch: &[Subject]) -> Result<Vec<PowerReport>, Error> {
        let observe = async |subject| {
            let (bmc, system) = self.find(subject).await?;
            let state = bmc.read(&system).await.map_err(about(&bmc))?.state();
            let found_by = if bmc.entry().node.is_some() { FoundBy::NameAndUuid } else { FoundBy::Uuid };
            Ok(PowerReport { state, found_by, ..PowerReport::default() })
        };
        try_join_all(batch.iter().map(observe)).await
    }

    async fn cut_power(&self, subject: &Subject) -> Result<(), Error> {
        let (bmc, system) = self.find(subject).await?;
        bmc.reset(&system, Reset::ForceOff).await.map_err(about(&bmc))
    }

    async fn restore_power(&self, subject: &Subject) -> Result<(), Error> {
        let (bmc, system) = self.find(subject).await?;
        bmc.reset(&system, Reset::On).await.map_err(about(&bmc))
    }

    /// Asks each BMC for its systems whenever that is due.
    async fn run(&self) {
        let (room, mut surveys, mut busy) = (Arc::new(Semaphore::new(SURVEYS_AT_ONCE)), JoinSet::new(), Vec::new());
        loop {
            while let Some(Ok(done)) = surveys.try_join_next() {
                busy.retain(|bmc| !Arc::ptr_eq(bmc, &done));
            }
            for bmc in self.all().into_iter().filter(|bmc| bmc.is_due_for_a_survey()) {
                if !busy.iter().any(|other| Arc::ptr_eq(other, &bmc)) {
                    busy.push(bmc.clone());
                    let room = room.clone();
                    surveys.spawn(async move {
                        let _permit = room.acquire().await;
                        bmc.survey().await;
                        bmc
                    });
                }
            }
            sleep(START_SURVEYS_EVERY).await;
        }
    }

    fn inventory(&self) -> Option<Inventory> {
        let devices = self.all().iter().map(|bmc| bmc.device()).collect();
        Some(Inventory { devices, left_out: 0, problem: self.problem() })
    }
}

impl Redfish {
    /// Reads the inventory at `path`, and follows it from then on. It calls no BMC yet. If the file is bad, there are
    /// no BMCs until it is mended.
    pub fn new(path: PathBuf) -> Arc<Self> {
        let read = move || inventory::load(&path).map_err(|error| format!("{error:#}"));
        let redfish = Arc::new(Self { bmcs: Mutex::default(), problem: Mutex::default() });
        let first = read();
        redfish.reload(&first);
        let followed = redfish.clone();
        files::follow(READ_FILE_EVERY, Some(first), read, move |changed| followed.reload(changed));
        redfish
    }

    /// Why the file as it is now was refused.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    fn reload(&self, loaded: &Result<Vec<inventory::InventoryEntry>, String>) {
        let taken = loaded.clone().and_then(|entries| self.take(entries).map_err(|error| format!("{error:#}")));
        *self.problem.lock() = taken.err().map(|problem| text::line(&problem, 600));
    }

    fn all(&self) -> Vec<Arc<Bmc>> {
        self.bmcs.lock().clone()
    }

    /// An entry that has not changed keeps what is known of its BMC, and its pause after a wrong password.
    fn take(&self, entries: Vec<inventory::InventoryEntry>) -> anyhow::Result<()> {
        let known: std::collections::HashMap<_, _> =
            self.all().into_iter().map(|bmc| (bmc.entry().url.clone(), bmc)).collect();
        let bmc = |entry: inventory::InventoryEntry| match known.get(&entry.url).filter(|bmc| *bmc.entry() == entry) {
            Some(same) => Ok(same.clone()),
            None => Bmc::new(entry).map(Arc::new),
        };
        let bmcs = entries.into_iter().map(bmc).collect::<anyhow::Result<_>>()?;
        *self.bmcs.lock() = bmcs;
        Ok(())
    }

    /// The one system that has the node's UUID, where the inventory does not say otherwise.
    async fn find(&self, subject: &Subject) -> Result<(Arc<Bmc>, System), Error> {
        // A BMC that has not been tried yet could have the same UUID.
        let surveyed = async {
            while !self.all().iter().all(|bmc| bmc.has_been_surveyed()) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        let waited = tokio::time::timeout(Duration::from_secs(20), surveyed).await;
        waited.map_err(|_| Error::failed("some BMCs have not been asked for their systems yet"))?;
        let (node, all) = (&subject.node, self.all());
        let uuid = uuid_of(subject).ok_or_else(|| Error::failed("the node reports no usable system UUID"))?;
        let systems =
            |bmc: &Arc<Bmc>| bmc.systems_with(uuid).into_iter().map(|system| (bmc.clone(), system)).collect::<Vec<_>>();
        let mut found: Vec<_> = all.iter().flat_map(systems).collect();
        let named = all.iter().find(|bmc| bmc.entry().node.as_ref() == Some(node));
        if let Some(named) = named.filter(|named| named.systems_with(uuid).is_empty()) {
            let problem = named.device().problem.unwrap_or_else(|| "it has no system with the node's UUID".to_owned());
            return Err(about(named)(Error::failed(problem)));
        }
        match (found.pop(), found.pop()) {
            (Some(_), Some(_)) => Err(Error::failed("two systems have the node's UUID")),
            (Some((bmc, _)), _) if bmc.entry().node.as_ref().is_some_and(|other| other != node) => {
                Err(about(&bmc)(Error::failed("it has the node's UUID, but the inventory gives it to another node")))
            }
            (found, _) => found.ok_or_else(|| Error::failed("no system has the node's UUID")),
        }
    }
}

fn uuid_of(subject: &Subject) -> Option<SystemUuid> {
    SystemUuid::parse(subject.system_uuid.as_ref()?)
}

fn about(bmc: &Bmc) -> impl Fn(Error) -> Error {
    let address = bmc.entry().url.origin().ascii_serialization();
    move |error| Error::failed(format!("the BMC at {address}: {error}"))
}
