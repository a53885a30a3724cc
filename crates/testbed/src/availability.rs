//! Watches EndpointSlices for how few ready endpoints each Service is left with, and for how long it has none.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{Testbed, api::items, until};

pub struct Availability {
    seen: Arc<Mutex<Seen>>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Seen {
    /// The ready endpoints of each slice, by Service and name.
    slices: BTreeMap<(String, String), usize>,
    /// By Service, the fewest since it first had any.
    fewest: BTreeMap<String, usize>,
    /// The Services that have none now.
    down_since: BTreeMap<String, Instant>,
    /// The sum of the outages that have ended.
    past_downtime: Duration,
}

impl Availability {
    /// Returns once this many Services are up.
    pub async fn watch(bed: &Testbed, services: usize) -> Result<Self> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("discovery.k8s.io", "v1", "EndpointSlice"));
        let api = Api::<DynamicObject>::namespaced_with(bed.0.clone(), "default", &resource);
        let (seen, mut task) = (Arc::<Mutex<Seen>>::default(), JoinSet::new());
        let shared = seen.clone();
        let slices = watcher(api, watcher::Config::default()).default_backoff().applied_objects();
        task.spawn(slices.for_each(move |slice| {
            slice.iter().for_each(|slice| shared.lock().see(slice));
            std::future::ready(())
        }));
        until("the Services are up", async || seen.lock().fewest.len() >= services).await?;
        Ok(Self { seen, _task: task })
    }

    /// Counts from the moment that one Service has all its endpoints, which can be well after its pods are Ready.
    pub async fn watch_full(bed: &Testbed, service: &str, endpoints: usize) -> Result<Self> {
        let availability = Self::watch(bed, 1).await?;
        until("the Service has all its endpoints", async || availability.seen.lock().ready(service) == endpoints)
            .await?;
        availability.seen.lock().fewest.insert(service.to_owned(), endpoints);
        Ok(availability)
    }

    /// The Services that had no ready endpoint at some moment, however short.
    pub fn went_down(&self) -> Vec<String> {
        self.seen.lock().fewest.iter().filter(|(_, ready)| **ready == 0).map(|(service, _)| service.clone()).collect()
    }

    /// For how long Services have had no ready endpoint, added up over all of them.
    pub fn downtime(&self) -> Duration {
        let seen = self.seen.lock();
        seen.past_downtime + seen.down_since.values().map(Instant::elapsed).sum::<Duration>()
    }

    pub fn fewest_ready(&self, service: &str) -> usize {
        self.seen.lock().fewest[service]
    }
}

impl Seen {
    fn ready(&self, service: &str) -> usize {
        self.slices.iter().filter(|((owner, _), _)| owner == service).map(|(_, ready)| ready).sum()
    }

    fn see(&mut self, slice: &DynamicObject) {
        let service = slice.labels().get("kubernetes.io/service-name").cloned().unwrap_or_default();
        let ready = items(&slice.data["endpoints"]).iter().filter(|it| it["conditions"]["ready"] == true).count();
        self.slices.insert((service.clone(), slice.name_any()), ready);
        let ready = self.ready(&service);
        if ready > 0 {
            self.past_downtime += self.down_since.remove(&service).map_or(Duration::ZERO, |since| since.elapsed());
        } else if self.fewest.contains_key(&service) {
            self.down_since.entry(service.clone()).or_insert_with(Instant::now);
        }
        if ready > 0 || self.fewest.contains_key(&service) {
            self.fewest.entry(service).and_modify(|fewest| *fewest = ready.min(*fewest)).or_insert(ready);
        }
    }
}
