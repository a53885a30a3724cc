# For promtool: each alert stays quiet at first, then fires.
rule_files: [../../charts/lifeboat/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'lifeboat_leader{pod="a"}', values: 1x5 stale}
      - {series: 'lifeboat_leader{pod="b"}', values: 0x7 stale}
    alert_rule_test:
      - {alertname: LifeboatNoLeader, eval_time: 7m, exp_alerts: []}
      - alertname: LifeboatNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No Lifeboat replica is leading."
              runbook_url: docs/runbook.md#lifeboatnoleader
  - interval: 1m
    input_series:
      - {series: 'lifeboat_source_up{source="sqs"}', values: 1x5 0x9}
      - {series: 'lifeboat_source_up{source="pubsub"}', values: 1x15}
    alert_rule_test:
      - {alertname: LifeboatSourceDown, eval_time: 7m, exp_alerts: []}
      - alertname: LifeboatSourceDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, source: sqs}
            exp_annotations:
              summary: "Lifeboat cannot read sqs."
              runbook_url: docs/runbook.md#lifeboatsourcedown
  - interval: 1m
    input_series:
      - {series: 'lifeboat_node_problems{node="node-1",problem="NeedsFence"}', values: 0x5 1x9}
    alert_rule_test:
      - {alertname: LifeboatNodeNeedsFence, eval_time: 7m, exp_alerts: []}
      - alertname: LifeboatNodeNeedsFence
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, node: node-1}
            exp_annotations:
              summary: "Pods on node-1 wait for proof that its machine is off. Run: lifeboat explain node-1"
              runbook_url: docs/runbook.md#lifeboatnodeneedsfence
  - interval: 1m
    input_series:
      - {series: 'lifeboat_brake_engaged', values: 0x5 1x9}
    alert_rule_test:
      - {alertname: LifeboatBrakeEngaged, eval_time: 7m, exp_alerts: []}
      - alertname: LifeboatBrakeEngaged
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Too many nodes are silent or unhealthy at once."
              runbook_url: docs/runbook.md#lifeboatbrakeengaged
  - interval: 1m
    input_series:
      - {series: 'lifeboat_node_problems{node="node-1",problem="Stuck"}', values: 0x20 1x30}
      - {series: 'lifeboat_node_problems{node="node-2",problem="HookHeld"}', values: 1x50}
    alert_rule_test:
      - {alertname: LifeboatDrainStuck, eval_time: 30m, exp_alerts: []}
      - alertname: LifeboatDrainStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-1}
            exp_annotations:
              summary: "The drain of node-1 has pods that cannot be removed."
              runbook_url: docs/runbook.md#lifeboatdrainstuck
  - interval: 1m
    input_series:
      - {series: 'lifeboat_pod_outcomes_total{outcome="Lost"}', values: 0x5 1x9}
      - {series: 'lifeboat_pod_outcomes_total{outcome="Stopped"}', values: 0+5x15}
    alert_rule_test:
      - {alertname: LifeboatPodsCutShort, eval_time: 5m, exp_alerts: []}
      - alertname: LifeboatPodsCutShort
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: info, outcome: Lost}
            exp_annotations:
              summary: "Pods ended as Lost."
              runbook_url: docs/runbook.md#lifeboatpodscutshort
  - interval: 1m
    input_series:
      - {series: 'lifeboat_api_errors_total{kind="other"}', values: 0x30}
      - {series: 'lifeboat_provider_errors_total{provider="ec2"}', values: 0+2x30}
    alert_rule_test:
      - {alertname: LifeboatCallsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: LifeboatCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Lifeboat's calls to Kubernetes or the cloud keep failing."
              runbook_url: docs/runbook.md#lifeboatcallsfailing
  - interval: 1m
    input_series:
      - {series: 'lifeboat_node_problems{node="node-1",problem="HookHeld"}', values: 0x15 1x5}
    alert_rule_test:
      - {alertname: LifeboatHookHeld, eval_time: 15m, exp_alerts: []}
      - alertname: LifeboatHookHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-1}
            exp_annotations:
              summary: "A lifecycle hook has held the machine of node-1 for over 15 minutes."
              runbook_url: docs/runbook.md#lifeboathookheld
  - interval: 1m
    input_series:
      - {series: 'lifeboat_node_problems{node="node-1",problem="WitnessDistrusted"}', values: 0x5 1x9}
    alert_rule_test:
      - {alertname: LifeboatWitnessDistrusted, eval_time: 10m, exp_alerts: []}
      - alertname: LifeboatWitnessDistrusted
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-1}
            exp_annotations:
              summary: "node-1 runs, and a cloud or fence device reports its machine as off or absent."
              runbook_url: docs/runbook.md#lifeboatwitnessdistrusted
  - interval: 1m
    input_series:
      - {series: 'lifeboat_node_problems{node="node-1",problem="AgentMissing"}', values: 1x14}
    alert_rule_test:
      - {alertname: LifeboatAgentDown, eval_time: 9m, exp_alerts: []}
      - alertname: LifeboatAgentDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-1, problem: AgentMissing}
            exp_annotations:
              summary: "No agent relays the notices of node-1 (AgentMissing). Run: lifeboat doctor"
              runbook_url: docs/runbook.md#lifeboatagentdown
  - interval: 1m
    input_series:
      - {series: 'lifeboat_blocked_turns{namespace="shop",workload="StatefulSet/db"}', values: 0x5 1x20}
    alert_rule_test:
      - {alertname: LifeboatTurnBlocked, eval_time: 15m, exp_alerts: []}
      - alertname: LifeboatTurnBlocked
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: StatefulSet/db}
            exp_annotations:
              summary: "Planned drains wait for shop/StatefulSet/db."
              runbook_url: docs/runbook.md#lifeboatturnblocked
  - interval: 1m
    input_series:
      - {series: 'lifeboat_blocked_turns{workload="Node/metal-01"}', values: 1x20}
    alert_rule_test:
      - alertname: LifeboatTurnBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, workload: Node/metal-01}
            exp_annotations:
              summary: "Planned drains wait for Node/metal-01."
              runbook_url: docs/runbook.md#lifeboatturnblocked
  - interval: 1m
    input_series:
      - {series: 'lifeboat_node_problems{node="node-1",problem="GivenUp"}', values: 0x5 1x20}
    alert_rule_test:
      - {alertname: LifeboatDrainGivenUp, eval_time: 5m, exp_alerts: []}
      - alertname: LifeboatDrainGivenUp
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, node: node-1}
            exp_annotations:
              summary: "node-1 would not drain, so it was left out of planned work."
              runbook_url: docs/runbook.md#lifeboatdraingivenup
  - interval: 1m
    input_series:
      - {series: 'lifeboat_paused{work="planned"}', values: 0x5 1x20}
    alert_rule_test:
      - {alertname: LifeboatPaused, eval_time: 5m, exp_alerts: []}
      - alertname: LifeboatPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "Planned work is paused."
              runbook_url: docs/runbook.md#lifeboatpaused
  - interval: 1m
    input_series:
      - {series: 'lifeboat_paused{work="all"}', values: 0x5 1x20}
    alert_rule_test:
      - {alertname: LifeboatAllWorkPaused, eval_time: 10m, exp_alerts: []}
      - alertname: LifeboatAllWorkPaused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "All work is paused, so no pod is moved off a machine that is going or dead."
              runbook_url: docs/runbook.md#lifeboatallworkpaused
  - interval: 1m
    input_series:
      - {series: 'lifeboat_policy_refused', values: 0x5 1x20}
    alert_rule_test:
      - {alertname: LifeboatPolicyRefused, eval_time: 7m, exp_alerts: []}
      - alertname: LifeboatPolicyRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The policy file is invalid, and the last good policy still applies."
              runbook_url: docs/runbook.md#lifeboatpolicyrefused
  - interval: 1m
    input_series:
      - {series: 'lifeboat_notice_lag_seconds_bucket{source="sqs", le="30.0"}', values: 0+1x5 5x30}
      - {series: 'lifeboat_notice_lag_seconds_bucket{source="sqs", le="60.0"}', values: 0+1x35}
      - {series: 'lifeboat_notice_lag_seconds_bucket{source="sqs", le="+Inf"}', values: 0+1x35}
    alert_rule_test:
      - {alertname: LifeboatNoticesSlow, eval_time: 9m, exp_alerts: []}
      - alertname: LifeboatNoticesSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, source: sqs}
            exp_annotations:
              summary: "Most notices from sqs take over 30 s to arrive."
              runbook_url: docs/runbook.md#lifeboatnoticesslow
  - interval: 1m
    input_series:
      - {series: 'lifeboat_webhook_failures_total', values: 0x5 1x9}
    alert_rule_test:
      - {alertname: LifeboatNotificationsFailing, eval_time: 5m, exp_alerts: []}
      - alertname: LifeboatNotificationsFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Lifeboat has given up on notifications to its webhook."
              runbook_url: docs/runbook.md#lifeboatnotificationsfailing
  - interval: 1m
    input_series:
      - {series: 'lifeboat_harm_total{kind="Outage"}', values: 0x5 1x9}
    alert_rule_test:
      - {alertname: LifeboatWorkloadHarmed, eval_time: 5m, exp_alerts: []}
      - alertname: LifeboatWorkloadHarmed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: info, kind: Outage}
            exp_annotations:
              summary: "A drain harmed a workload (Outage). Run: lifeboat report --since 1h"
              runbook_url: docs/runbook.md#lifeboatworkloadharmed
