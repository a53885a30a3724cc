//! The watch on the agents' reports. An installation without agents has neither their CRD nor the right to read them, so the
//! watch begins only when both are there, and no replica waits for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::{api::ListParams, core::DeserializeGuard};
use lifeboat_api::AgentReport;
use lifeboat_engine::{Change, Input};
use tokio::sync::Notify;

use super::handle::Handle;
use crate::{
    execute::Executor,
    kube::{
        Failure, Kube,
        watch::{Watch, config},
    },
    store::agent_reports,
    telemetry::Telemetry,
};

const LOOK_EVERY: Duration = Duration::from_secs(60);
/// Where agents are expected, or the API server has not answered, a notice may be waiting.
const HURRY: Duration = Duration::from_secs(2);

pub async fn follow(executor: Arc<Executor>, engine: Handle, telemetry: Telemetry) {
    let (kube, is_expected) = (&executor.kube, executor.config.agent_labels.is_some());
    loop {
        let pause = match may_watch(kube).await {
            Ok(true) => {
                watch(kube, &engine, &telemetry).await;
                engine.tell(Input::Agent(Change::Listed(BTreeSet::new()))).await;
                HURRY
            }
            Ok(false) if is_expected => {
                let problem =
                    "cannot read the agents' reports: the AgentReport CRD is missing, or the right to list it";
                telemetry.health.complain("agents", problem);
                HURRY
            }
            Ok(false) => LOOK_EVERY,
            Err(_) => HURRY,
        };
        tokio::time::sleep(pause).await;
    }
}

async fn may_watch(kube: &Kube) -> Result<bool, Failure> {
    let (api, one) = (kube.all::<AgentReport>(), ListParams::default().limit(1));
    Ok(agent_reports::are_served(kube).await? && kube.read_if_allowed(api.list_metadata(&one)).await?.is_some())
}

/// Runs until the CRD or the right is taken away.
async fn watch(kube: &Kube, engine: &Handle, telemetry: &Telemetry) {
    let (ended, on_failure) = (Arc::new(Notify::new()), telemetry.on_watch_failure());
    let end = ended.clone();
    let mut watch = Watch::<DeserializeGuard<AgentReport>>::new(kube.all(), config(), move |name, failure| {
        if failure.is_not_found() || failure.is_forbidden_by_rbac() {
            end.notify_one()
        } else {
            on_failure(name, failure)
        }
    });
    loop {
        let change = tokio::select! {
            change = watch.next() => change,
            () = ended.notified() => return,
        };
        let decode = |report: DeserializeGuard<AgentReport>| {
            if let Err(invalid) = &report.0 {
                let name = invalid.metadata.name.as_deref().unwrap_or_default();
                telemetry.health.complain("agents", format!("AgentReport {name} is passed over: {}", invalid.error));
            }
            agent_reports::view(report)
        };
        if let Some(change) = change.filter_map(decode) {
            engine.tell(Input::Agent(change)).await;
        }
    }
}
