//! The leader's slow chores: old records, stray pods, warm connections and a test of each power provider.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use kube::api::{DeleteParams, ListParams, Preconditions};
use lifeboat_api::NodeDrain;
use lifeboat_core::time::{SignedDuration, Timestamp};

use crate::{gate::Class, power, release, term::Term};

const KEEP_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_KEPT: usize = 2000;
const WARM_CONNECTIONS: usize = 32;

pub fn start(term: &Arc<Term>) {
    fn every<F: Future<Output = ()> + Send + 'static>(term: &Arc<Term>, seconds: u64, chore: fn(Arc<Term>) -> F) {
        let owned = term.clone();
        term.spawn(async move {
            loop {
                chore(owned.clone()).await;
                tokio::time::sleep(Duration::from_secs(seconds)).await;
            }
        });
    }
    every(term, 30, remove_old_records);
    every(term, 120, find_stray_pods);
    // The client closes a connection after 90 idle seconds.
    every(term, 60, warm_connections);
    every(term, 60, test_power_providers);
}

async fn remove_old_records(term: Arc<Term>) {
    let mut own: Vec<_> = (term.cache.lock().finished.iter())
        .filter(|(_, record)| record.managed && record.digest.dry_run == term.config.dry_run)
        .map(|(name, record)| (record.digest.finished_at, name.clone(), record.uid.clone()))
        .collect();
    own.sort();
    let expired = own.partition_point(|(finished_at, ..)| Timestamp::now().duration_since(*finished_at) > KEEP_FOR);
    own.truncate(expired.max(own.len().saturating_sub(MOST_KEPT)));
    let api = term.kube.all::<NodeDrain>();
    for (_, name, uid) in own {
        let params = DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: None });
        match term.gate.run(Class::Background, term.kube.write(api.delete(&name, &params))).await {
            Err(failure) if !failure.is_gone() => return term.reports.complain("retention", failure),
            _ => {}
        }
    }
}

/// A detached pod is normally found through its Node's marks. This finds one whose marks were removed by hand.
async fn find_stray_pods(term: Arc<Term>) {
    if term.config.dry_run {
        return;
    }
    let strays = release::detached_pods(&term.kube, ListParams::default().match_any());
    for (node, _) in term.gate.run(Class::Background, strays).await.unwrap_or_default() {
        term.workers.tidy(&term, &node);
    }
}

/// Saves a notice the TLS handshakes.
async fn warm_connections(term: Arc<Term>) {
    let client = term.kube.client();
    join_all((0..WARM_CONNECTIONS).map(|_| term.kube.read(client.apiserver_version()))).await;
}

/// Shows a missing permission before a machine dies.
async fn test_power_providers(term: Arc<Term>) {
    for provider in &term.providers.power {
        let subject = (term.cache.lock().nodes())
            .filter_map(|known| known.live())
            .map(|node| power::subject(&node.name, &node.machine))
            .find(|subject| term.power_for(subject).is_some_and(|(chosen, _)| Arc::ptr_eq(chosen, provider)));
        let Some(subject) = subject else { continue };
        let report = provider.read(std::slice::from_ref(&subject)).await.map_err(|error| error.to_string());
        let known = report.and_then(|reports| match reports.first().map(|report| report.state) {
            Some(lifeboat_core::proof::PowerState::Unknown) | None => Err(format!(
                "it does not know the machine of node {}: check its region, account or inventory",
                subject.node
            )),
            Some(_) => Ok(()),
        });
        term.reports.provider(provider.name(), known);
    }
}
