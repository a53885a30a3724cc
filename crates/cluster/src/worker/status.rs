//! Coalesced status writes for one record.

use std::{sync::Arc, time::Duration};

use lifeboat_api::NodeDrain;
use lifeboat_core::status::Status;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::DropGuard;

use crate::{
    client::Failure,
    gate::Class,
    records,
    term::{Term, spawn_until},
};

const SPACING: Duration = Duration::from_millis(500);

pub struct StatusWriter {
    inner: Arc<Inner>,
    _running: DropGuard,
}

struct Inner {
    term: Arc<Term>,
    /// Only its name and UID are used.
    record: NodeDrain,
    latest: watch::Receiver<Arc<Status>>,
    written: Mutex<Arc<Status>>,
}

impl StatusWriter {
    pub fn new(term: &Arc<Term>, record: &NodeDrain, latest: watch::Receiver<Arc<Status>>) -> Self {
        let written = Mutex::new(Arc::new(record.status.clone().unwrap_or_default()));
        let record = NodeDrain { metadata: record.metadata.clone(), spec: Default::default(), status: None };
        let inner = Arc::new(Inner { term: term.clone(), record, latest, written });
        let running = term.over.child_token();
        spawn_until(&running, inner.clone().run());
        Self { inner, _running: running.drop_guard() }
    }

    /// Writes now, ahead of pod writes.
    pub async fn flush(&self) -> Result<(), Failure> {
        self.inner.term.gate.run(Class::Record, self.inner.write()).await
    }
}

impl Inner {
    async fn run(self: Arc<Self>) {
        let mut latest = self.latest.clone();
        latest.mark_changed();
        while latest.changed().await.is_ok() {
            match self.term.gate.run(Class::Background, Box::pin(self.write())).await {
                Err(failure) if !failure.is_gone() => {
                    self.term.reports.complain("status", format!("cannot write a record's status: {failure}"));
                    latest.mark_changed();
                }
                _ => {}
            }
            let _ = tokio::time::timeout(SPACING, self.term.winding_down.cancelled()).await;
        }
    }

    // The status is taken after the wait for a turn, so that one write carries everything up to then.
    async fn write(&self) -> Result<(), Failure> {
        let mut written = self.written.lock().await;
        let status = self.latest.borrow().clone();
        if !Arc::ptr_eq(&written, &status) {
            records::write_status(&self.term.kube, &self.record, &written, &status).await?;
            *written = status;
        }
        Ok(())
    }
}
