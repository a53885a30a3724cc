//! Reads Services, and the load balancers that are in front of them.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1::Service, networking::v1::Ingress};
use kube::{ResourceExt, api::ListParams};
use lifeboat_core::model::pod::{Balancer, Key, ServiceView};

use crate::kube::{Failure, Kube};

/// Selects the Services that take traffic through the nodes' own ports.
const ON_NODE_PORTS: &str = "spec.type!=ClusterIP,spec.type!=ExternalName";

const ALB_TARGET_TYPE: &str = "alb.ingress.kubernetes.io/target-type";
const NLB_TARGET_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";
const NLB_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
/// GKE asks for endpoint groups on every Service, and writes this only on one that has them.
const NEG_STATUS: &str = "cloud.google.com/neg-status";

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
    Ok(kube
        .read_if_allowed(api.list(&params))
        .await?
        .into_iter()
        .flatten()
        .filter(is_local)
        .map(|it| view(it, None))
        .collect())
}

/// The Services that select pods, in one namespace or in all.
pub async fn selecting(kube: &Kube, namespace: Option<&str>) -> Result<Vec<ServiceView>, Failure> {
    let services = namespace.map_or_else(|| kube.all::<Service>(), |it| kube.within(it));
    let ingresses = namespace.map_or_else(|| kube.all::<Ingress>(), |it| kube.within(it));
    let cached = ListParams::default().match_any();
    let (services, ingresses) =
        tokio::try_join!(kube.read_if_allowed(services.list(&cached)), kube.read_if_allowed(ingresses.list(&cached)))?;
    let mut behind_ingress: Vec<_> = ingresses.into_iter().flatten().flat_map(backends).collect();
    // Of several in front of one Service, the map keeps the last, which is the slowest to stop sending.
    behind_ingress.sort();
    let behind_ingress = BTreeMap::from_iter(behind_ingress);
    let with_ingress = |service: Service| {
        let ingress = behind_ingress.get(&(service.namespace().unwrap_or_default(), service.name_any())).copied();
        view(service, ingress)
    };
    Ok(services.into_iter().flatten().map(with_ingress).filter(|it| !it.selector.is_empty()).collect())
}

fn backends(ingress: Ingress) -> impl Iterator<Item = (Key, Balancer)> {
    let is_direct = ingress.annotations().get(ALB_TARGET_TYPE).is_some_and(|it| it == "ip");
    let balancer = if is_direct { Balancer::AwsApplication } else { Balancer::ThroughEndpoints };
    let (namespace, spec) = (ingress.namespace().unwrap_or_default(), ingress.spec.unwrap_or_default());
    let paths = spec.rules.into_iter().flatten().filter_map(|rule| rule.http).flat_map(|http| http.paths);
    let backends = paths.map(|path| path.backend).chain(spec.default_backend);
    backends.filter_map(move |backend| Some(((namespace.clone(), backend.service?.name), balancer)))
}

/// `ingress` is the balancer of an Ingress that sends traffic to the Service.
fn view(service: Service, ingress: Option<Balancer>) -> ServiceView {
    let (annotations, spec) = (service.metadata.annotations.unwrap_or_default(), service.spec.unwrap_or_default());
    let says = |key: &str, value: &str| annotations.get(key).is_some_and(|it| it == value);
    let has_its_own = spec.type_.as_deref() == Some("LoadBalancer");
    let balancers = [
        (has_its_own, Balancer::ThroughEndpoints),
        (ingress.is_some() && says(ALB_TARGET_TYPE, "ip"), Balancer::AwsApplication),
        (annotations.contains_key(NEG_STATUS), Balancer::GoogleEndpointGroup),
        (has_its_own && (says(NLB_TARGET_TYPE, "ip") || says(NLB_TYPE, "nlb-ip")), Balancer::AwsNetwork),
    ];
    ServiceView {
        namespace: service.metadata.namespace.unwrap_or_default(),
        // Kubernetes ignores the selector of an ExternalName Service.
        selector: spec.selector.filter(|_| spec.type_.as_deref() != Some("ExternalName")).unwrap_or_default().into(),
        ignores_readiness: spec.publish_not_ready_addresses == Some(true),
        balancer: balancers.into_iter().filter_map(|(is_so, it)| is_so.then_some(it)).chain(ingress).max(),
    }
}
