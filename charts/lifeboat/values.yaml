# For a parent chart, which names lifeboat.enabled as its dependency's condition. This chart reads neither of these.
enabled: true
global: {}

# Takes the place of "lifeboat" in names, and in the label app.kubernetes.io/name. Kubernetes refuses a change later.
nameOverride: ""
# The name of the Deployment, and the start of every other name. The cloud's role must trust the account of that name.
fullnameOverride: ""
# Added to every object and pod, and to no selector.
commonLabels: {}
# What notifications call this cluster.
clusterName: ""

image:
  # No image is published yet. Build one with `make image`, push it, and name it here.
  repository: localhost/lifeboat
  # Defaults to the chart's appVersion.
  tag: ""
  # Takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads; the other keeps warm caches and takes over.
replicas: 2
# Report what would be done, and change nothing. A dry run needs a queue of its own, and refuses a live one's.
dryRun: false

agent:
  # Runs a small pod on each node, which relays what the cloud tells that machine. It needs no queue and no cloud role.
  enabled: false
  # aws, gcp or azure. By default, each agent goes by its Node's providerID.
  cloud: ""
  # On Google Cloud, how long a preempted machine has left. Set 120s only if every spot machine was created with that notice.
  preemptionNotice: 30s
  # The metadata service's base URL, if it is not at the usual address.
  metadataEndpoint: ""
  # EC2 and GKE answer only a pod on the host's network, and so does AKS with its IMDS restriction.
  hostNetwork: true
  # The nodes that get an agent. It tolerates every taint.
  nodeSelector:
    kubernetes.io/os: linux
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  extraEnv: []

aws:
  # The SQS queue to read. It also enables EC2 power readings.
  queueUrl: ""
  # Needed only where the queue's URL names no region.
  region: ""
  # The IAM role, for IRSA. EKS Pod Identity needs no value.
  roleArn: ""

gcp:
  # projects/PROJECT/subscriptions/NAME. It also enables Compute power readings.
  subscription: ""
  # The Google service account, for Workload Identity.
  serviceAccount: ""

azure:
  # The client id of a managed identity, for workload identity. It enables Azure power readings. AKS's notices need none.
  clientId: ""
  # Resource Manager's address, in another Azure cloud than the public one.
  endpoint: ""

redfish:
  # A Secret with the key `inventory.yaml` and the files that it names. It is mounted at /etc/lifeboat/bmc.
  # See docs/redfish.md.
  secretName: ""

fenceWebhook:
  # Reads and cuts the power of machines that no cloud knows. See docs/reference/fence-webhook.md.
  url: ""
  # A Secret with the key `token`.
  secretName: ""
  # Trust only the authorities under that Secret's key `ca.crt`.
  privateCA: false

webhook:
  # A Secret with the key `url`, and optionally `headers` (a JSON object) and `proxy`.
  secretName: ""
  # A Jinja template for the body. The default is a Slack message.
  template: ""
  # The events to post. The default is all but started and finished or, with a template, only those. See docs/notifications.md.
  events: []
  # Post only about drains with these causes, such as Interruption.
  causes: []

evictionGuard:
  # Holds anyone's eviction of a workload's last Ready pod, and replaces the pod first. See docs/eviction-guard.md.
  enabled: false
  # The API server must be able to reach the pods on this port. A private GKE cluster's firewall admits 10250. With
  # hostNetwork that is the kubelet's port, and 10270 takes its place.
  port: 10250
  # The namespaces whose evictions the guard is asked about.
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
  # Who may reach the port, if networkPolicy is enabled. Empty means anyone.
  from: []
  certManager:
    # Has cert-manager make the certificate. Otherwise a hook of this chart does. The hook always makes the token.
    enabled: false
    # Defaults to a self-signed Issuer. Another must put ca.crt into the Secret.
    issuerRef: {}

placeholders:
  # For the empty pods that the policy's reserveCapacity makes. It must run as any user, and do nothing.
  image: registry.k8s.io/pause:3.10

# The policy file's content. See docs/policy.md. The pods take a change without a restart. {} means the defaults,
# and null leaves the last good policy in force.
policy: {}

log:
  # text or json
  format: json
  # error, warn, info or debug
  level: info

crd:
  # The CRDs are upgraded with the chart, and all but the agents' are kept on uninstall.
  # Turn this off for a second release, such as a dry run.
  install: true
flowSchema:
  # Gives the leader's Lease renewals the API server's leader-election priority, apart from evictions. With the guard, it
  # also gives Lifeboat's reads a priority level of their own.
  create: true
rbac:
  # The controller's roles, and the view, drain and fence roles for people.
  create: true
  # The right to create pods, and an admission policy that limits it to dry runs. With it, Lifeboat learns whether a new
  # pod would be admitted before it evicts one that it could not replace first. See docs/reference/security.md.
  dryRunPods: true
  # The right to replace the pods of other owners with a scale subresource first, such as
  # {apiGroup: apps.kruise.io, resource: clonesets}.
  otherOwners: []
serviceAccount:
  create: true
  # Defaults to the release's full name.
  name: ""
  annotations: {}
cleanup:
  # After an uninstall, run `lifeboat release --all`, so that no cordon, taint or detached pod is left.
  enabled: true

# See docs/internals/performance.md. There is no CPU limit, since throttling would come just when a storm does.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
# Do not tolerate everything: a replica would then be placed on nodes that are being drained.
tolerations: []
# Replaces the default, which keeps replicas apart and prefers machines that are not spot.
affinity: {}
# Replaces the default, which spreads replicas over zones.
topologySpreadConstraints: []
# These two go on the pods of the chart's Jobs too.
podLabels: {}
podAnnotations: {}
# For the pod. On OpenShift the chart leaves these two ids out, so that the namespace's own apply.
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# Puts the controller on the host's network. The guard needs that where the API server cannot reach pods, as on EKS with
# Calico or Cilium as an overlay.
hostNetwork: false
# The port of /metrics and the probes. 0 stands for 8080 or, with hostNetwork, for 10271.
metricsPort: 0
# `Default` uses the node's resolver, so that Lifeboat can reach the cloud while the cluster's DNS pods are down.
dnsPolicy: ""
dnsConfig: {}
# Further flags of `lifeboat run`, variables, volumes and mounts for the controller.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podDisruptionBudget:
  enabled: true

monitoring:
  # Added to the ServiceMonitor and the PrometheusRule, for Prometheus's selectors.
  labels: {}
  serviceMonitor: false
  # A PrometheusRule with the alerts in docs/runbook.md.
  alerts: false
  # Where your people can read docs/runbook.md. Each alert's runbook_url is this, with the alert's section.
  runbookUrl: docs/runbook.md
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false

networkPolicy:
  # Admits traffic to the metrics port and the guard's only.
  enabled: false
  # Who may reach the metrics port. Empty means anyone.
  from: []
  # Egress rules. Empty leaves egress open, since the API server's and the cloud's addresses vary.
  egress: []
