# Turns on every optional part of the chart.
aws: {queueUrl: "https://sqs.us-east-1.amazonaws.com/123456789012/lifeboat", region: us-east-1, roleArn: "arn:aws:iam::123456789012:role/lifeboat"}
gcp: {subscription: projects/demo/subscriptions/lifeboat, serviceAccount: lifeboat@demo.iam.gserviceaccount.com}
fenceWebhook: {url: "https://fence.example.com", secretName: fence, privateCA: true}
webhook: {secretName: slack, template: '{"text": {{ text }}}', events: [blocked, needs-fence], causes: [Interruption]}
monitoring: {labels: {release: prometheus}, serviceMonitor: true, alerts: true, dashboard: true}
networkPolicy: {enabled: true, from: [{podSelector: {}}], egress: [{ports: [{port: 443}]}]}
imagePullSecrets: [{name: registry}]
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
podLabels: {team: platform}
podAnnotations: {team: platform}
extraEnv: [{name: HTTPS_PROXY, value: "http://proxy.example.com"}]
evictionGuard: {enabled: true, from: [{ipBlock: {cidr: 10.0.0.0/28}}], certManager: {enabled: true}}
rbac: {otherOwners: [{apiGroup: apps.kruise.io, resource: clonesets}]}
policy: {rules: [{reserveCapacity: true}]}
azure: {clientId: 00000000-0000-0000-0000-000000000001, endpoint: "https://management.usgovcloudapi.net"}
redfish: {secretName: bmcs}
clusterName: shop
nameOverride: drainer
commonLabels: {team: everyone, cost-centre: "42"}
securityContext: {runAsUser: 1000}
containerSecurityContext: {runAsUser: 2000}
dnsPolicy: Default
dnsConfig: {options: [{name: ndots, value: "1"}]}
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: system, operator: Exists}]}]}}}
extraArgs: [--gce-endpoint=https://compute.example.com]
extraVolumes: [{name: authorities, configMap: {name: authorities}}]
extraVolumeMounts: [{name: authorities, mountPath: /etc/ssl/certs}]
agent: {enabled: true, cloud: gcp, preemptionNotice: 120s, metadataEndpoint: "http://127.0.0.1:1338", nodeSelector: {pool: spot}}
hostNetwork: true
