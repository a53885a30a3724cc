# Each alert has a section in docs/runbook.md. Only the critical ones are meant to page.
groups:
  - name: lifeboat
    rules:
      - alert: LifeboatNoLeader
        expr: (sum(lifeboat_leader) or vector(0)) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Lifeboat replica is leading.
          runbook_url: "docs/runbook.md#lifeboatnoleader"
      - alert: LifeboatSourceDown
        expr: max by (source) (lifeboat_source_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Lifeboat cannot read {{ $labels.source }}."
          runbook_url: "docs/runbook.md#lifeboatsourcedown"
      - alert: LifeboatNodeNeedsFence
        expr: max by (node) (lifeboat_node_problems{problem="NeedsFence"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pods on {{ $labels.node }} wait for proof that its machine is off. Run: lifeboat explain {{ $labels.node }}"
          runbook_url: "docs/runbook.md#lifeboatnodeneedsfence"
      - alert: LifeboatBrakeEngaged
        expr: max(lifeboat_brake_engaged) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Too many nodes are silent or unhealthy at once.
          runbook_url: "docs/runbook.md#lifeboatbrakeengaged"
      - alert: LifeboatDrainStuck
        expr: max by (node) (lifeboat_node_problems{problem="Stuck"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The drain of {{ $labels.node }} has pods that cannot be removed."
          runbook_url: "docs/runbook.md#lifeboatdrainstuck"
      - alert: LifeboatHookHeld
        expr: max by (node) (lifeboat_node_problems{problem="HookHeld"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A lifecycle hook has held the machine of {{ $labels.node }} for over 15 minutes."
          runbook_url: "docs/runbook.md#lifeboathookheld"
      - alert: LifeboatTurnBlocked
        expr: max by (namespace, workload) (lifeboat_blocked_turns) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Planned drains wait for {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.workload }}."
          runbook_url: "docs/runbook.md#lifeboatturnblocked"
      - alert: LifeboatDrainGivenUp
        expr: max by (node) (lifeboat_node_problems{problem="GivenUp"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} would not drain, so it was left out of planned work."
          runbook_url: "docs/runbook.md#lifeboatdraingivenup"
      - alert: LifeboatPaused
        expr: max(lifeboat_paused{work="planned"}) > 0
        labels: {severity: info}
        annotations:
          summary: Planned work is paused.
          runbook_url: "docs/runbook.md#lifeboatpaused"
      - alert: LifeboatAllWorkPaused
        expr: max(lifeboat_paused{work="all"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "All work is paused, so no pod is moved off a machine that is going or dead."
          runbook_url: "docs/runbook.md#lifeboatallworkpaused"
      - alert: LifeboatPolicyRefused
        expr: max(lifeboat_policy_refused) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The policy file is invalid, and the last good policy still applies."
          runbook_url: "docs/runbook.md#lifeboatpolicyrefused"
      - alert: LifeboatWitnessDistrusted
        expr: max by (node) (lifeboat_node_problems{problem="WitnessDistrusted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} runs, and a cloud or fence device reports its machine as off or absent."
          runbook_url: "docs/runbook.md#lifeboatwitnessdistrusted"
      - alert: LifeboatAgentDown
        expr: max by (node, problem) (lifeboat_node_problems{problem=~"AgentMissing|AgentCannotRead"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No agent relays the notices of {{ $labels.node }} ({{ $labels.problem }}). Run: lifeboat doctor"
          runbook_url: "docs/runbook.md#lifeboatagentdown"
      - alert: LifeboatWorkloadHarmed
        expr: sum by (kind) (increase(lifeboat_harm_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "A drain harmed a workload ({{ $labels.kind }}). Run: lifeboat report --since 1h"
          runbook_url: "docs/runbook.md#lifeboatworkloadharmed"
      - alert: LifeboatPodsCutShort
        expr: sum by (outcome) (increase(lifeboat_pod_outcomes_total{outcome=~"Overran|Lost"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Pods ended as {{ $labels.outcome }}."
          runbook_url: "docs/runbook.md#lifeboatpodscutshort"
      - alert: LifeboatCallsFailing
        expr: sum(rate(lifeboat_api_errors_total[5m])) > 0.1 or sum(rate(lifeboat_provider_errors_total[5m])) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Lifeboat's calls to Kubernetes or the cloud keep failing.
          runbook_url: "docs/runbook.md#lifeboatcallsfailing"
      - alert: LifeboatNoticesSlow
        # The median, since one notice can be late for a harmless reason, such as having come before its Node.
        expr: histogram_quantile(0.5, sum by (le, source) (increase(lifeboat_notice_lag_seconds_bucket{source=~"sqs|pubsub"}[1h]))) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most notices from {{ $labels.source }} take over 30 s to arrive."
          runbook_url: "docs/runbook.md#lifeboatnoticesslow"
      - alert: LifeboatNotificationsFailing
        expr: sum(increase(lifeboat_webhook_failures_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Lifeboat has given up on notifications to its webhook.
          runbook_url: "docs/runbook.md#lifeboatnotificationsfailing"
