//! Starting, waking and retiring workers.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Offer, Request, Worker};
use crate::{intake::Handling, term::Term};

#[derive(Default)]
pub struct Workers(Mutex<HashMap<String, Handle>>);

struct Handle {
    wake: Arc<Notify>,
    requests: mpsc::UnboundedSender<Request>,
}

impl Workers {
    pub fn start(&self, term: &Arc<Term>, node: &str) {
        self.send(term, node, None);
    }

    pub fn tidy(&self, term: &Arc<Term>, node: &str) {
        self.send(term, node, Some(Request::Tidy));
    }

    /// Returns once the notice is stored, or cannot be.
    pub async fn offer(&self, term: &Arc<Term>, node: &str, offer: Offer) -> Handling {
        let (reply, replied) = oneshot::channel();
        self.send(term, node, Some(Request::Store(Box::new(offer), reply)));
        replied.await.unwrap_or(Handling::Deferred)
    }

    /// Returns whether the node has a worker.
    pub fn wake(&self, node: &str) -> bool {
        self.0.lock().get(node).inspect(|handle| handle.wake.notify_one()).is_some()
    }

    pub fn wake_all(&self) {
        self.0.lock().values().for_each(|handle| handle.wake.notify_one());
    }

    fn send(&self, term: &Arc<Term>, node: &str, request: Option<Request>) {
        let mut workers = self.0.lock();
        if workers.get(node).is_none_or(|handle| handle.requests.is_closed()) {
            let (wake, (requests, inbox)) = (Arc::new(Notify::new()), mpsc::unbounded_channel());
            term.spawn(Worker::run(term.clone(), node.to_owned(), wake.clone(), inbox));
            workers.insert(node.to_owned(), Handle { wake, requests });
        }
        if let Some((handle, request)) = workers.get(node).zip(request) {
            let _ = handle.requests.send(request);
        }
    }

    /// Lets a worker go, unless a request has just come for it.
    pub(super) fn retire(&self, node: &str, requests: &mpsc::UnboundedReceiver<Request>) -> bool {
        let mut workers = self.0.lock();
        requests.is_empty() && workers.remove(node).is_some()
    }
}
