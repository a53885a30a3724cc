//! Machines for the Nodes that an autoscaler's kwok provider registers. The simulated kubelets stand in for kwok itself.

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde_json::json;
use tokio::task::JoinSet;

use crate::fleet::{Fleet, Power};

/// The annotation of a Node that a kwok provider made, or may delete.
pub const ANNOTATION: &str = "kwok.x-k8s.io/node";

/// Until this is dropped, each such Node gets a machine, and a machine is terminated when its Node is deleted.
pub fn supply_machines(fleet: &Fleet) -> JoinSet<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Node"));
    let nodes = Api::<DynamicObject>::all_with(fleet.api.0.clone(), &resource);
    let mut events = watcher::watcher(nodes, watcher::Config::default()).default_backoff().boxed();
    let (fleet, mut task) = (fleet.clone(), JoinSet::new());
    task.spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(node) | Event::InitApply(node)) => {
                    let is_new = !fleet.lock().machines.contains_key(&node.name_any());
                    if is_new
                        && node.annotations().contains_key(ANNOTATION)
                        && let Err(error) = fleet.adopt(&json!(node)).await
                    {
                        println!("--- {} got no machine: {error:#}", node.name_any());
                    }
                }
                Ok(Event::Delete(node)) => fleet.set_power(&node.name_any(), Power::Terminated),
                _ => {}
            }
        }
    });
    task
}
