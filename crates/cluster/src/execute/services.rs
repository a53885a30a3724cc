//! Reads which Services take traffic from load balancers.

use std::collections::BTreeSet;

use k8s_openapi::api::{core::v1::Service, networking::v1::Ingress};
use kube::{ResourceExt, api::ListParams};
use lifeboat_core::model::pod::ServiceView;

use crate::kube::{Failure, Kube};

/// Selects the Services that take traffic through the nodes' own ports.
const ON_NODE_PORTS: &str = "spec.type!=ClusterIP,spec.type!=ExternalName";

/// Whether any Service takes traffic through the nodes' own ports.
pub async fn has_balancers(kube: &Kube) -> Result<bool, Failure> {
    let params = ListParams::default().fields(ON_NODE_PORTS).limit(1);
    let found = kube.read(kube.all::<Service>().list_metadata(&params)).await?;
    Ok(!found.items.is_empty() || found.metadata.continue_.is_some_and(|token| !token.is_empty()))
}

/// The Services with `externalTrafficPolicy: Local`.
pub async fn local(kube: &Kube) -> Result<Vec<ServiceView>, Failure> {
    let (api, params) = (kube.all::<Service>(), ListParams::default().fields(ON_NODE_PORTS).match_any());
    let is_local = |service: &Service| {
        service.spec.as_ref().is_some_and(|spec| spec.external_traffic_policy.as_deref() == Some("Local"))
    };
    Ok(kube.read_if_allowed(api.list(&params)).await?.into_iter().flatten().filter(is_local).map(view).collect())
}

/// The Services of a namespace that are of type LoadBalancer, or that an Ingress sends traffic to.
pub async fn balanced(kube: &Kube, namespace: &str) -> Result<Vec<ServiceView>, Failure> {
    let (services, ingresses) = (kube.within::<Service>(namespace), kube.within::<Ingress>(namespace));
    let cached = ListParams::default().match_any();
    let (services, ingresses) =
        tokio::try_join!(kube.read_if_allowed(services.list(&cached)), kube.read_if_allowed(ingresses.list(&cached)))?;
    let backends = ingresses.into_iter().flatten().filter_map(|ingress| ingress.spec).flat_map(|spec| {
        let paths = spec.rules.into_iter().flatten().filter_map(|rule| rule.http).flat_map(|http| http.paths);
        paths.map(|path| path.backend).chain(spec.default_backend)
    });
    let behind_ingress: BTreeSet<_> = backends.filter_map(|backend| Some(backend.service?.name)).collect();
    let is_balanced = |service: &Service| {
        behind_ingress.contains(&service.name_any())
            || service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
    };
    Ok(services.into_iter().flatten().filter(is_balanced).map(view).collect())
}

fn view(service: Service) -> ServiceView {
    let namespace = service.namespace().unwrap_or_default();
    ServiceView { namespace, selector: service.spec.and_then(|spec| spec.selector).unwrap_or_default() }
}
