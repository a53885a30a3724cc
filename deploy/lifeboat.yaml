# Rendered from charts/lifeboat by `make generate`. Set the image before you apply it.
# After deleting it, run `lifeboat release --all`.
apiVersion: v1
kind: Namespace
metadata:
  name: lifeboat
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: lifeboat/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical"]}

---
# Source: lifeboat/templates/pdb.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: "lifeboat"
      app.kubernetes.io/instance: "lifeboat"

---
# Source: lifeboat/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0

---
# Source: lifeboat/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
data:
  policy.yaml: |
    {}

---
# Source: lifeboat/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: nodedrains.lifeboat.sh
spec:
  group: lifeboat.sh
  names:
    kind: NodeDrain
    plural: nodedrains
    singular: nodedrain
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.podsLeft
      name: Pods left
      type: integer
    - jsonPath: .status.deadline
      name: Deadline
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Gets the pods off one boot of one machine, and records what happened
          to each.
        properties:
          spec:
            description: Gets the pods off one boot of one machine, and records what
              happened to each.
            properties:
              deadline:
                description: When the machine goes. Without a deadline, budgets are
                  never overridden.
                format: date-time
                nullable: true
                type: string
              dryRun:
                description: The record belongs to a dry run, and is never executed.
                type: boolean
              machine:
                description: The boot that this record concerns. If left out, the
                  one that the node is in when Lifeboat first sees the record.
                nullable: true
                properties:
                  bootID:
                    nullable: true
                    type: string
                  instanceID:
                    description: The cloud's id for the machine, where its name can
                      be reused.
                    nullable: true
                    type: string
                  nodeUID:
                    nullable: true
                    type: string
                  providerID:
                    nullable: true
                    type: string
                  replacedAt:
                    description: 'Set when the notice came late: a later machine or
                      boot took the name at this time.'
                    format: date-time
                    nullable: true
                    type: string
                type: object
              nodeName:
                description: The node to drain.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              notices:
                description: Why the node is drained. A record with no notices is
                  a manual drain.
                items:
                  properties:
                    cause:
                      enum:
                      - Interruption
                      - Shutdown
                      - ScaleIn
                      - Maintenance
                      - Manual
                      - Unhealthy
                      - Unreachable
                      - Rebalance
                      type: string
                    clockAheadSeconds:
                      description: How far the source's clock was ahead of the cluster's.
                        The three times above have been corrected for that.
                      format: int64
                      nullable: true
                      type: integer
                    deadline:
                      description: When the machine goes.
                      format: date-time
                      nullable: true
                      type: string
                    drill:
                      description: A test notice, which is recorded and never acted
                        on.
                      type: boolean
                    hook:
                      description: A lifecycle action that holds the machine until
                        it is completed.
                      nullable: true
                      properties:
                        group:
                          maxLength: 255
                          type: string
                        instance:
                          maxLength: 255
                          type: string
                        name:
                          maxLength: 255
                          type: string
                        token:
                          maxLength: 255
                          nullable: true
                          type: string
                      required:
                      - group
                      - instance
                      - name
                      type: object
                    id:
                      description: Stays the same when the notice is redelivered,
                        rescheduled or withdrawn.
                      maxLength: 256
                      minLength: 1
                      type: string
                    inferred:
                      description: The deadline is a guess. It cuts no grace, and
                        overrides no budget until a second signal confirms it.
                      type: boolean
                    informational:
                      description: It is reported and never acted on, whatever the
                        policy says of its cause.
                      type: boolean
                    instanceID:
                      description: The cloud's id for the machine, where its name
                        can be reused.
                      maxLength: 64
                      nullable: true
                      type: string
                    resumable:
                      description: The machine is frozen rather than stopped, so its
                        processes may come back.
                      type: boolean
                    source:
                      description: 'Where it came from: sqs, pubsub, agent, ec2-status,
                        node, reading or operator.'
                      maxLength: 32
                      type: string
                    summary:
                      maxLength: 256
                      type: string
                    time:
                      description: When it was issued. Of two notices with one id,
                        the later counts.
                      format: date-time
                      type: string
                    until:
                      description: The end of a maintenance window, or the latest
                        that a shutdown is expected to end. It is no deadline.
                      format: date-time
                      nullable: true
                      type: string
                    withdrawn:
                      type: boolean
                  required:
                  - cause
                  - id
                  - source
                  - time
                  type: object
                maxItems: 32
                type: array
            required:
            - nodeName
            type: object
            x-kubernetes-validations:
            - message: nodeName cannot be changed
              rule: self.nodeName == oldSelf.nodeName
            - message: dryRun cannot be changed
              rule: (has(self.dryRun) && self.dryRun) == (has(oldSelf.dryRun) && oldSelf.dryRun)
            - message: 'deadline is too far away: leave it out for a drain without
                one'
              rule: '!has(self.deadline) || self.deadline < timestamp(''9000-01-01T00:00:00Z'')'
          status:
            nullable: true
            properties:
              cause:
                description: The effective cause, derived from the notices.
                enum:
                - Interruption
                - Shutdown
                - ScaleIn
                - Maintenance
                - Manual
                - Unhealthy
                - Unreachable
                - Rebalance
                - null
                nullable: true
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      default: ""
                      type: string
                    reason:
                      description: A stable word for why.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Drained, Blocked or NeedsFence.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deadline:
                description: The earliest deadline that the cloud, a person or the
                  policy stated. A guess is never shown here.
                format: date-time
                nullable: true
                type: string
              drainedAt:
                description: When the last pod left.
                format: date-time
                nullable: true
                type: string
              ending:
                description: Why the record was closed.
                enum:
                - MachineOff
                - Restarted
                - MachineReplaced
                - NodeDeleted
                - Returned
                - Outlived
                - Withdrawn
                - Deleted
                - Cancelled
                - Released
                - GivenUp
                - NoSuchNode
                - ReportOnly
                - DryRun
                - Guarded
                - null
                nullable: true
                type: string
              evictedBy:
                description: The user whose evictions the guard held, in a record
                  of someone else's drain.
                nullable: true
                type: string
              excludedAt:
                description: When the node was first seen excluded from load balancers.
                format: date-time
                nullable: true
                type: string
              fence:
                description: An operator's word that the machine is off. It lives
                  in the status so that it needs a permission of its own.
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  bootID:
                    nullable: true
                    type: string
                  by:
                    type: string
                  heartbeat:
                    description: The node's last heartbeat. Any later one voids the
                      attestation.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - at
                - by
                type: object
              finishedAt:
                format: date-time
                nullable: true
                type: string
              givesUpAt:
                description: When Lifeboat releases the node if it is not drained
                  by then, under the policy's giveUpAfter.
                format: date-time
                nullable: true
                type: string
              goingDown:
                description: A notice says that the machine is going down, whichever
                  notice gives the cause.
                type: boolean
              hooks:
                items:
                  properties:
                    done:
                      description: 'Nothing more is owed: it was completed, it lapsed,
                        or it is not Lifeboat''s to complete.'
                      type: boolean
                    heldUntil:
                      description: How long the hook can hold the machine, or when
                        it let go.
                      format: date-time
                      type: string
                    lapsed:
                      description: The hook ended without Lifeboat.
                      type: boolean
                    notice:
                      description: The id of the notice that carries the hook.
                      type: string
                    renewedAt:
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - heldUntil
                  - notice
                  type: object
                type: array
              machine:
                description: The boot that a record without spec.machine was bound
                  to.
                nullable: true
                properties:
                  bootID:
                    nullable: true
                    type: string
                  instanceID:
                    description: The cloud's id for the machine, where its name can
                      be reused.
                    nullable: true
                    type: string
                  nodeUID:
                    nullable: true
                    type: string
                  providerID:
                    nullable: true
                    type: string
                  replacedAt:
                    description: 'Set when the notice came late: a later machine or
                      boot took the name at this time.'
                    format: date-time
                    nullable: true
                    type: string
                type: object
              message:
                type: string
              pendingPods:
                description: 'During a pause: the pods, as namespace/name, that replace
                  ones which left this node, and that no node can run.'
                items:
                  type: string
                nullable: true
                type: array
              phase:
                description: Completed, Cancelled and Reported are final; in any other
                  phase the record is open.
                enum:
                - Pending
                - Cordoned
                - Draining
                - Drained
                - NeedsFence
                - Stuck
                - Completed
                - Cancelled
                - Reported
                - null
                nullable: true
                type: string
              pods:
                items:
                  properties:
                    action:
                      description: The last thing done to it.
                      enum:
                      - Detached
                      - Evicted
                      - Overridden
                      - Deleted
                      - ForceDeleted
                      - AlreadyTerminating
                      - null
                      nullable: true
                      type: string
                    askedAt:
                      description: When it was first asked to stop.
                      format: date-time
                      nullable: true
                      type: string
                    blockedBy:
                      description: What held it, now or last.
                      nullable: true
                      type: string
                    claims:
                      description: Its PersistentVolumeClaims, whose volumes a lifecycle
                        hook waits for.
                      items:
                        type: string
                      type: array
                    detachedAt:
                      format: date-time
                      nullable: true
                      type: string
                    finalState:
                      description: How its containers ended. It is missing if Lifeboat
                        saw no final state.
                      nullable: true
                      properties:
                        at:
                          description: When the last container ended, on the node's
                            clock.
                          format: date-time
                          nullable: true
                          type: string
                        byShutdown:
                          description: The kubelet stopped it because the node was
                            shutting down.
                          type: boolean
                        containers:
                          description: Up to three containers whose exit code was
                            not 0, those that were killed first.
                          items:
                            properties:
                              at:
                                format: date-time
                                nullable: true
                                type: string
                              exitCode:
                                default: 0
                                format: int32
                                type: integer
                              name:
                                default: ""
                                type: string
                              reason:
                                description: The container runtime's word for it,
                                  such as Error or OOMKilled.
                                type: string
                            type: object
                          type: array
                        neverStarted:
                          description: None of its containers had started.
                          type: boolean
                      type: object
                    goneAt:
                      format: date-time
                      nullable: true
                      type: string
                    graceGiven:
                      description: |-
                        For a pod that was asked to stop only after its machine had gone, it is 0, or missing if the system may have
                        been shut down in order. It is also missing if the pod had ended before Lifeboat saw the request.
                      format: int64
                      nullable: true
                      type: integer
                    graceWanted:
                      description: Its own grace period, in seconds.
                      format: int64
                      type: integer
                    late:
                      description: It was created after the drain began.
                      type: boolean
                    name:
                      type: string
                    namespace:
                      type: string
                    notReplacedBecause:
                      description: Why it was not replaced first. It is missing if
                        it was, or if another pod of its workload stayed Ready.
                      nullable: true
                      type: string
                    notReplacedCode:
                      description: A stable word for that, for programs to read.
                      type: string
                    outcome:
                      enum:
                      - Stuck
                      - Lost
                      - Overran
                      - Unknown
                      - Stopped
                      - null
                      nullable: true
                      type: string
                    ready:
                      description: It was Ready until it was asked to stop, or it
                        still is. For a pod that runs once, it is enough that it ran.
                      type: boolean
                    reason:
                      description: Why it ended as it did or, until then, what it
                        waits for.
                      type: string
                    reasonCode:
                      description: A stable word for the reason, for programs to read.
                      type: string
                    runsOnce:
                      description: It is not restarted when it ends, as with a Job's
                        pod.
                      type: boolean
                    uid:
                      type: string
                    undetachable:
                      description: The cluster refused to let it be detached from
                        its ReplicaSet.
                      type: boolean
                    unreadySince:
                      description: When it had ceased to be Ready, if the drain found
                        it so.
                      format: date-time
                      nullable: true
                      type: string
                    unreplaced:
                      description: It was detached, and no Ready replacement has been
                        seen on another node.
                      type: boolean
                    withdrawnAt:
                      description: When it was marked as not Ready ahead of its eviction,
                        unless that was undone.
                      format: date-time
                      nullable: true
                      type: string
                    workload:
                      description: The owning workload, as Kind/name.
                      nullable: true
                      type: string
                  required:
                  - graceWanted
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
              podsLeft:
                format: int32
                nullable: true
                type: integer
              pool:
                description: The node's pool, from its labels.
                nullable: true
                type: string
              postponed:
                description: The drain waits for a turn, a window or the end of a
                  pause.
                type: boolean
              poweredOnAt:
                description: When Lifeboat decided to start it again. From then on,
                  this record never powers it off.
                format: date-time
                nullable: true
                type: string
              proof:
                description: 'The proof that force was used on. It is history: every
                  use of force needs a fresh one.'
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  finding:
                    enum:
                    - Stopped
                    - Destroyed
                    - Replaced
                    type: string
                  heartbeat:
                    description: The node's last heartbeat before the proof.
                    format: date-time
                    nullable: true
                    type: string
                  witness:
                    enum:
                    - Cloud
                    - Bmc
                    - Webhook
                    - Operator
                    type: string
                required:
                - at
                - finding
                - witness
                type: object
              refusedFence:
                description: The time of the last fence that was refused, because
                  a cloud or a fence device read the machine as on.
                format: date-time
                nullable: true
                type: string
              repairedAt:
                description: When Lifeboat decided to power the machine off.
                format: date-time
                nullable: true
                type: string
              resumedAt:
                description: When the last such wait ended. The policy's deadline
                  counts from then.
                format: date-time
                nullable: true
                type: string
              startedAt:
                format: date-time
                nullable: true
                type: string
              turn:
                description: The node's turn, where a limit on unavailable nodes applies
                  to its drain.
                nullable: true
                properties:
                  endedAt:
                    description: When all that it waited for had come, or the drain
                      was cancelled.
                    format: date-time
                    nullable: true
                    type: string
                  settleSeconds:
                    description: How long it goes on after that, under the policy's
                      settle.
                    format: int64
                    nullable: true
                    type: integer
                  startedAnyway:
                    description: Why the drain began although a limit, a window or
                      a pause would have held it.
                    nullable: true
                    type: string
                  taintsBefore:
                    description: The taints that kept pods off the node before its
                      turn. It counts as back although it still has them.
                    items:
                      type: string
                    type: array
                  takenAt:
                    format: date-time
                    type: string
                  until:
                    description: What ends it. Without this field, it ends when the
                      workloads are whole, and so do the later turns of its roll.
                    enum:
                    - WorkloadsAreWhole
                    - NodeIsBack
                    - null
                    nullable: true
                    type: string
                  workloads:
                    description: The workloads that have to be Ready again before
                      the turn ends.
                    items:
                      properties:
                        namespace:
                          type: string
                        readyBefore:
                          description: How many of its pods were Ready when the turn
                            began, if that was read. The turn waits for no more than
                            these.
                          format: int32
                          nullable: true
                          type: integer
                        workload:
                          description: As Kind/name.
                          type: string
                      required:
                      - namespace
                      - workload
                      type: object
                    type: array
                required:
                - takenAt
                type: object
              workloads:
                description: What the drain cost each workload. This is written for
                  up to 10 minutes after the record is closed.
                items:
                  properties:
                    done:
                      description: Lifeboat has stopped following it, so the entry
                        will not change.
                      type: boolean
                    downSeconds:
                      default: 0
                      description: The length of its outages.
                      format: int64
                      type: integer
                    fewestReady:
                      description: The fewest pods that were seen Ready and not stopping.
                      format: int32
                      nullable: true
                      type: integer
                    namespace:
                      default: ""
                      type: string
                    outages:
                      description: When it had no pod that was Ready and not stopping.
                        Several records can name the same outage.
                      items:
                        properties:
                          from:
                            format: date-time
                            type: string
                          to:
                            format: date-time
                            type: string
                        required:
                        - from
                        - to
                        type: object
                      type: array
                    outcome:
                      default: Unknown
                      description: What has become of it so far.
                      enum:
                      - JobFailed
                      - Down
                      - StartedOver
                      - Unknown
                      - OutageAvoided
                      - Unharmed
                      type: string
                    readyBefore:
                      description: How many of its pods were Ready before. It is whole
                        again when it has as many, or all that it wants.
                      format: int32
                      nullable: true
                      type: integer
                    seenUntil:
                      default: "1970-01-01T00:00:00Z"
                      description: The figures are certain up to this time.
                      format: date-time
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      description: When the first of its pods was detached, asked
                        to stop or lost with the node.
                      format: date-time
                      type: string
                    unseen:
                      description: When Lifeboat could not tell whether it had such
                        a pod.
                      items:
                        properties:
                          from:
                            format: date-time
                            type: string
                          to:
                            format: date-time
                            type: string
                        required:
                        - from
                        - to
                        type: object
                      type: array
                    waitedFor:
                      description: What kept a new pod from being made or scheduled
                        while it was down.
                      nullable: true
                      type: string
                    wholeAt:
                      format: date-time
                      nullable: true
                      type: string
                    workload:
                      default: ""
                      description: As Kind/name.
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodeDrain
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: lifeboat/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: podholders.lifeboat.sh
spec:
  group: lifeboat.sh
  names:
    kind: PodHolder
    plural: podholders
    singular: podholder
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.ownerReferences[0].name
      name: Pod
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Owns one pod while its replacement starts. Deleting it gives
          the pod back.
        properties:
          spec:
            properties:
              replicas:
                maximum: 0
                minimum: 0
                type: integer
            type: object
          status:
            properties:
              replicas:
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas

---
# Source: lifeboat/templates/rbac-people.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lifeboat-view
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
rules:
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
---
# Source: lifeboat/templates/rbac-people.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lifeboat-drain
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
rules:
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [create, patch, update, delete]}
  - {apiGroups: [""], resources: [persistentvolumes, pods, resourcequotas, services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
---
# Source: lifeboat/templates/rbac-people.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lifeboat-fence
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
rules:
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [create]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
---
# Source: lifeboat/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, replicationcontrollers], verbs: [get]}
  - {apiGroups: [""], resources: [resourcequotas, services], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [lifeboat.sh], resources: [nodedrains/status], verbs: [patch]}
  - {apiGroups: [lifeboat.sh], resources: [podholders], verbs: [get, list]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [lifeboat.sh], resources: [podholders], verbs: [create, delete]}
  - {apiGroups: [""], resources: [nodes, nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
# Source: lifeboat/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lifeboat}
subjects:
  - {kind: ServiceAccount, name: lifeboat, namespace: lifeboat}
---
# Source: lifeboat/templates/rbac-people.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lifeboat-pause
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [lifeboat-pause], verbs: [patch, delete]}

---
# Source: lifeboat/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lifeboat, lifeboat-standby, lifeboat-notes, lifeboat-policy]
    verbs: [get, patch]
---
# Source: lifeboat/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lifeboat}
subjects:
  - {kind: ServiceAccount, name: lifeboat, namespace: lifeboat}

---
# Source: lifeboat/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
spec:
  clusterIP: None
  ports:
    - {name: http, port: 8080, targetPort: http}
  selector:
    app.kubernetes.io/name: "lifeboat"
    app.kubernetes.io/instance: "lifeboat"

---
# Source: lifeboat/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lifeboat
  namespace: lifeboat
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
    lifeboat.sh/controller: "true"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: "lifeboat"
      app.kubernetes.io/instance: "lifeboat"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: lifeboat
        app.kubernetes.io/name: lifeboat
        app.kubernetes.io/version: 0.2.0
        lifeboat.sh/controller: "true"
      annotations:
        checksum/config: 055539df4a0b804c58caf46c0cd2941af10d64c1395ddd8e50b5f55d945841e6
        checksum/identity: 0e2fe2ae321b93a21d3de20df2366c5585baade8f781a730ab8911b5fe4b9511
    spec:
      serviceAccountName: lifeboat
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions:
                  - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                  - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                  - {key: node.kubernetes.io/lifecycle, operator: NotIn, values: [spot]}
                  - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
                  - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
                  - {key: cloud.google.com/gke-preemptible, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: "lifeboat"
                    app.kubernetes.io/instance: "lifeboat"
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "lifeboat"
              app.kubernetes.io/instance: "lifeboat"
      containers:
        - name: lifeboat
          image: "localhost/lifeboat:0.2.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          args:
            - run
            - --policy=/etc/lifeboat/policy.yaml
            - --log-format=json
            - --log-level=info
          env:
            - name: LIFEBOAT_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: LIFEBOAT_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: LIFEBOAT_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/lifeboat, readOnly: true}
      # Service links would set variables that begin with LIFEBOAT_.
      enableServiceLinks: false
      volumes:
        - name: config
          configMap: {name: lifeboat}

---
# Source: lifeboat/templates/flowschema.yaml
# Without this, Lease renewals queue in the API server behind evictions that an admission webhook holds up.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: lifeboat-lease
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: lifeboat, namespace: lifeboat}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, patch]
          namespaces: [lifeboat]

---
# Source: lifeboat/templates/dry-run-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lifeboat-dry-run-pods
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: lifeboats-own
      expression: request.userInfo.username == 'system:serviceaccount:lifeboat:lifeboat'
  validations:
    - expression: request.dryRun
      message: Lifeboat may create a pod only as a dry run
      reason: Forbidden
---
# Source: lifeboat/templates/dry-run-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lifeboat-dry-run-pods
  labels:
    app.kubernetes.io/instance: lifeboat
    app.kubernetes.io/name: lifeboat
    app.kubernetes.io/version: 0.2.0
spec:
  policyName: lifeboat-dry-run-pods
  validationActions: [Deny]
