//! Watches EndpointSlices for Services that are left without a ready endpoint.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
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
    /// Whether each slice, by Service and name, has a ready endpoint.
    slices: BTreeMap<(String, String), bool>,
    was_up: BTreeSet<String>,
    went_down: BTreeSet<String>,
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
        until("the Services are up", async || seen.lock().was_up.len() >= services).await?;
        Ok(Self { seen, _task: task })
    }

    /// The Services that had no ready endpoint at some moment, however short.
    pub fn went_down(&self) -> Vec<String> {
        self.seen.lock().went_down.iter().cloned().collect()
    }
}

impl Seen {
    fn see(&mut self, slice: &DynamicObject) {
        let service = slice.labels().get("kubernetes.io/service-name").cloned().unwrap_or_default();
        let ready = items(&slice.data["endpoints"]).iter().any(|endpoint| endpoint["conditions"]["ready"] == true);
        self.slices.insert((service.clone(), slice.name_any()), ready);
        if self.slices.iter().any(|((owner, _), ready)| *owner == service && *ready) {
            self.was_up.insert(service);
        } else if self.was_up.contains(&service) {
            self.went_down.insert(service);
        }
    }
}
