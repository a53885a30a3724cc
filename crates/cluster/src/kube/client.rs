//! Kubernetes calls with a timeout.

use std::{fmt::Debug, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, api::ListParams};
use lifeboat_core::util::time::Timestamp;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Failure, Leadership, clock, connections::Connections, failure::is_rbac};

/// Short against a 30 s notice, but past the 10 s that the API server gives a hung admission webhook by default.
const TIMEOUT: Duration = Duration::from_secs(12);
const MOST_CONFLICTS: usize = 10;
pub(crate) const PAGE: u32 = 250;
pub const MISSING_CRD: &str =
    "the NodeDrain CRD is not installed: install the Helm chart, or run `lifeboat crd | kubectl apply -f -`";

#[derive(Clone)]
pub struct Kube {
    client: Client,
    connections: Connections,
    /// `None` for a client that may write whether or not this replica leads.
    leader_only: Option<Arc<LeaderOnly>>,
}

struct LeaderOnly {
    leadership: Leadership,
    on_failure: Box<dyn Fn(&Failure) + Send + Sync>,
}

impl Kube {
    pub fn connect(config: kube::Config) -> anyhow::Result<Self> {
        Connections::new(config).map(Self::over)
    }

    /// A client with the same credentials, and connections of its own.
    pub fn apart(&self) -> anyhow::Result<Self> {
        self.connections.apart(1).map(Self::over)
    }

    fn over(connections: Connections) -> Self {
        Self { client: connections.client(), connections, leader_only: None }
    }

    /// The client for the engine's requests. It writes only while this replica leads, and tells `on_failure` of each
    /// call that fails. It keeps two connections open, which have enough streams for the most requests that the engine
    /// sends at once.
    pub(crate) fn for_leader(
        &self,
        leadership: Leadership,
        on_failure: impl Fn(&Failure) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let connections = self.connections.apart(2)?;
        let leader_only = LeaderOnly { leadership, on_failure: Box::new(on_failure) };
        Ok(Self { client: connections.client(), connections, leader_only: Some(Arc::new(leader_only)) })
    }

    /// The time on the API server's clock. Until this process has had a reply from it, that is the system's time.
    pub fn now() -> Timestamp {
        clock::now()
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub(crate) fn reconnect_if_older_than(&self, sent_at: Instant) {
        self.connections.replace_if_older_than(sent_at);
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client())
    }

    pub fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client(), namespace)
    }

    pub async fn read<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        self.call(TIMEOUT, call).await
    }

    /// For a call that needs an optional permission. Without the permission it returns `None`, and no error is counted.
    pub(crate) async fn read_if_allowed<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>, Failure> {
        self.read(async {
            match call.await {
                Err(kube::Error::Api(status)) if is_rbac(&status) => Ok(None),
                result => result.map(Some),
            }
        })
        .await
    }

    pub async fn write<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        self.write_within(TIMEOUT, call).await
    }

    pub(crate) async fn write_within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        if self.leader_only.as_deref().is_some_and(|it| !it.leadership.holds()) {
            return Err(Failure::NotLeader);
        }
        self.call(limit, call).await
    }

    async fn call<T>(&self, limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let sent_at = Instant::now();
        let result = bounded(limit, call).await;
        if matches!(result, Err(Failure::TimedOut)) {
            self.connections.replace_if_older_than(sent_at);
        }
        if let (Err(failure), Some(leader_only)) = (&result, &self.leader_only) {
            (leader_only.on_failure)(failure);
        }
        result
    }

    pub async fn get<K: Resource + Clone + DeserializeOwned + Debug>(
        &self,
        api: &Api<K>,
        name: &str,
    ) -> Result<Option<K>, Failure> {
        match self.read(api.get(name)).await {
            Err(failure) if failure.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Lists from the API server's cache, which is quicker but may be a moment behind. The cache gives a list in one
    /// piece, so if a slow link cannot carry that in time, the list is read again in pages.
    pub async fn list_quickly<K: Resource + Clone + DeserializeOwned + Debug, T>(
        &self,
        api: &Api<K>,
        params: ListParams,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        match self.list(api, params.clone().match_any(), &mut keep).await {
            Err(Failure::TimedOut) => self.list(api, params, keep).await,
            result => result,
        }
    }

    /// Pages through a list, and keeps what `keep` makes of each object.
    pub async fn list<K: Resource + Clone + DeserializeOwned + Debug, T>(
        &self,
        api: &Api<K>,
        params: ListParams,
        mut keep: impl FnMut(K) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        // A list from the server's cache cannot be paged.
        let mut params = if params.resource_version.is_some() { params } else { params.limit(PAGE) };
        let mut kept = Vec::new();
        loop {
            let page = self.read(api.list(&params)).await?;
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }
}

/// For a `change` that reads an object, and then writes it under the version that it has read.
pub(crate) async fn again_on_conflict<T, F: Future<Output = Result<T, Failure>>>(
    change: impl FnMut() -> F,
) -> Result<T, Failure> {
    let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(MOST_CONFLICTS);
    change.retry(at_once).when(Failure::is_conflict).await
}

pub(crate) async fn bounded<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, call).await.map_err(|_| Failure::TimedOut)?.map_err(Failure::from)
}
