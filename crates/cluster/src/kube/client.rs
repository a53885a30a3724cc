//! Kubernetes calls with a timeout.

use std::{fmt::Debug, sync::Arc, time::Duration};

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, api::ListParams};
use lifeboat_core::time::Timestamp;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Failure, clock};
use crate::{
    kube::{Leadership, failure::is_rbac, pool::Pool},
    telemetry::{health::Reports, metrics::Metrics},
};

/// Short against a 30 s notice, but past the 10 s that the API server gives a hung admission webhook by default.
const TIMEOUT: Duration = Duration::from_secs(12);
pub(crate) const PAGE: u32 = 250;
pub const MISSING_CRD: &str =
    "the NodeDrain CRD is not installed: install the Helm chart, or run `lifeboat crd | kubectl apply -f -`";

#[derive(Clone)]
pub struct Kube {
    client: Client,
    pool: Pool,
    leader: Option<Arc<Leader>>,
}

struct Leader {
    leadership: Leadership,
    metrics: Arc<Metrics>,
    reports: Arc<Reports>,
}

impl Kube {
    pub fn connect(config: kube::Config) -> anyhow::Result<Self> {
        Self::open(config, 1)
    }

    /// For many requests at once. It keeps enough connections open for the outbox's widest window.
    pub(crate) fn multiplexed(config: kube::Config) -> anyhow::Result<Self> {
        Self::open(config, 2)
    }

    fn open(config: kube::Config, request_connections: usize) -> anyhow::Result<Self> {
        let pool = Pool::open(config, request_connections)?;
        Ok(Self { client: pool.client(), pool, leader: None })
    }

    /// Writes only while leading, and counts failures.
    pub(crate) fn for_leader(self, leadership: &Leadership, metrics: &Arc<Metrics>, reports: &Arc<Reports>) -> Self {
        let leader = Leader { leadership: leadership.clone(), metrics: metrics.clone(), reports: reports.clone() };
        Self { leader: Some(Arc::new(leader)), ..self }
    }

    /// The time on the API server's clock. Until this process has had a reply from it, that is the system's time.
    pub fn now() -> Timestamp {
        clock::now()
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub(crate) fn reconnect_if_older_than(&self, sent_at: Instant) {
        self.pool.reopen_if_older_than(sent_at);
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

    /// For a right that an installation may well lack. `None` then, and it counts as no error.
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
        if self.leader.as_deref().is_some_and(|leader| !leader.leadership.holds()) {
            return Err(Failure::NotLeader);
        }
        self.call(limit, call).await
    }

    async fn call<T>(&self, limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let sent_at = Instant::now();
        let result = bounded(limit, call).await;
        if matches!(result, Err(Failure::TimedOut)) {
            self.pool.reopen_if_older_than(sent_at);
        }
        if let (Err(failure), Some(Leader { metrics, reports, .. })) = (&result, self.leader.as_deref()) {
            metrics.api_error(failure);
            if failure.is_forbidden_by_rbac() {
                reports.complain("rbac", failure);
            }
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

    /// For a reader to whom a moment's lag is nothing. The server's cache is quicker, but it gives a list in one piece,
    /// which a slow link may not carry in time.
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

pub(crate) async fn bounded<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, call).await.map_err(|_| Failure::TimedOut)?.map_err(Failure::from)
}
