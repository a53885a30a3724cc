//! Power readings, gathered into batches.

use std::{collections::HashMap, sync::Arc, time::Duration};

use lifeboat_core::{
    node::Machine,
    proof::{PowerReport, Reading},
    time::Timestamp,
};
use lifeboat_provider::{Error, Power, Subject};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::term::Term;

/// How long a question waits for others to share its call.
const GATHER_FOR: Duration = Duration::from_millis(25);

type Question = (Subject, oneshot::Sender<Result<PowerReport, Error>>);

#[derive(Default)]
pub struct Batches(Mutex<HashMap<(&'static str, String), Vec<Question>>>);

pub fn subject(node: &str, machine: &Machine) -> Subject {
    Subject { node: node.to_owned(), provider_id: machine.provider_id.clone(), boot_id: machine.boot_id.clone() }
}

impl Term {
    /// The provider that answers for a machine, and the machine's batch.
    pub fn power_for(&self, subject: &Subject) -> Option<(&Arc<dyn Power>, String)> {
        self.providers.power.iter().find_map(|provider| Some((provider, provider.batch(subject)?)))
    }

    pub async fn read_power(self: &Arc<Self>, subject: Subject) -> Result<Reading, Error> {
        let (provider, batch) = self.power_for(&subject).ok_or_else(|| Error::failed("no power provider knows it"))?;
        let (asked_at, heartbeat) = (Timestamp::now(), self.cache.lock().pulse(&subject.node).heartbeat);
        let (answer, answered) = oneshot::channel();
        let key = (provider.name(), batch);
        let first = {
            let mut batches = self.batches.0.lock();
            let questions = batches.entry(key.clone()).or_default();
            questions.push((subject, answer));
            questions.len() == 1
        };
        if first {
            self.spawn(self.clone().ask(provider.clone(), key));
        }
        let report = answered.await.map_err(Error::failed)??;
        Ok(Reading { report, witness: provider.witness(), asked_at, heartbeat })
    }

    async fn ask(self: Arc<Self>, provider: Arc<dyn Power>, key: (&'static str, String)) {
        tokio::time::sleep(GATHER_FOR).await;
        let questions = self.batches.0.lock().remove(&key).unwrap_or_default();
        let (subjects, answers): (Vec<_>, Vec<_>) = questions.into_iter().unzip();
        let reports = provider.read(&subjects).await;
        if let Err(error) = &reports {
            self.provider_failed(provider.name(), error);
        }
        for (index, answer) in answers.into_iter().enumerate() {
            let report = reports.as_ref().map(|reports| reports.get(index).cloned().unwrap_or_default());
            let _ = answer.send(report.map_err(Clone::clone));
        }
    }

    pub fn provider_failed(&self, provider: &'static str, error: &Error) {
        self.metrics.provider_error(provider);
        self.reports.complain(provider, error);
    }
}
