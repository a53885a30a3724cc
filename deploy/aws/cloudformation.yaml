AWSTemplateFormatVersion: "2010-09-09"
Description: The queue, EventBridge rules and IAM role for one cluster's Lifeboat.

Parameters:
  ClusterName:
    Type: String
    AllowedPattern: "[A-Za-z0-9_-]{1,40}"
    Description: The cluster's name, which also names the queue. Each cluster needs a stack of its own.
  ExactClusterName:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9._-]{0,100}"
    Description: The cluster's name in EKS and in tags, if ClusterName has to differ from it.
  OidcProvider:
    Type: String
    Default: ""
    Description: For IRSA, the cluster's OIDC issuer without https://. Leave it empty for EKS Pod Identity.
  Namespace:
    Type: String
    Default: lifeboat
  ServiceAccount:
    Type: String
    Default: lifeboat
  AutoScalingGroupName:
    Type: String
    Default: ""
    Description: A self-managed group to add a terminate hook to.
  AllowRepair:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Lets Lifeboat power off instances that are tagged kubernetes.io/cluster/ and the cluster's name.
  DrillPrincipalArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:.+)?"
    ConstraintDescription: must be a role's or user's own ARN, with its path, and not an assumed-role ARN
    Description: A role or user that may also write to the queue, for lifeboat doctor --drill.

Conditions:
  HasExactName: !Not [!Equals [!Ref ExactClusterName, ""]]
  UsesIrsa: !Not [!Equals [!Ref OidcProvider, ""]]
  HasGroup: !Not [!Equals [!Ref AutoScalingGroupName, ""]]
  Repairs: !Equals [!Ref AllowRepair, "true"]
  Drills: !Not [!Equals [!Ref DrillPrincipalArn, ""]]

Resources:
  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub lifeboat-${ClusterName}-dead
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Sub lifeboat-${ClusterName}
      MessageRetentionPeriod: 345600
      SqsManagedSseEnabled: true
      # Lifeboat receives nothing while it is down or cut off, so only a message that keeps failing gets this far.
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 1000

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt Warnings.Arn, !GetAtt States.Arn, !GetAtt Health.Arn, !GetAtt Hooks.Arn]
          # Whoever can write to the queue can drain nodes, so the account's own IAM grants are shut out too.
          - Effect: Deny
            Principal: "*"
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnNotEquals:
                aws:SourceArn: [!GetAtt Warnings.Arn, !GetAtt States.Arn, !GetAtt Health.Arn, !GetAtt Hooks.Arn]
                aws:PrincipalArn: !If [Drills, !Ref DrillPrincipalArn, !Ref AWS::NoValue]

  Warnings:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Interruptible Capacity Reservation Instance Interruption Warning
          - Capacity Block Expiration Warning
          - Capacity Block Reservation Expiration Warning
      Targets: [{Id: lifeboat, Arn: !GetAtt Queue.Arn}]

  States:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopping, stopped, shutting-down, terminated]
      Targets: [{Id: lifeboat, Arn: !GetAtt Queue.Arn}]

  Health:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets: [{Id: lifeboat, Arn: !GetAtt Queue.Arn}]

  Hooks:
    Type: AWS::Events::Rule
    Properties:
      State: ENABLED
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-terminate Lifecycle Action, EC2 Instance-launch Lifecycle Action]
      Targets: [{Id: lifeboat, Arn: !GetAtt Queue.Arn}]

  TerminateHook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: HasGroup
    Properties:
      AutoScalingGroupName: !Ref AutoScalingGroupName
      LifecycleHookName: lifeboat
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      HeartbeatTimeout: 300
      DefaultResult: CONTINUE

  Role:
    Type: AWS::IAM::Role
    Properties:
      # As text, since a key cannot be substituted.
      AssumeRolePolicyDocument: !If
        - UsesIrsa
        - !Sub |
          {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"Federated": "arn:${AWS::Partition}:iam::${AWS::AccountId}:oidc-provider/${OidcProvider}"},
            "Action": "sts:AssumeRoleWithWebIdentity",
            "Condition": {"StringEquals": {
              "${OidcProvider}:sub": "system:serviceaccount:${Namespace}:${ServiceAccount}",
              "${OidcProvider}:aud": "sts.amazonaws.com"}}}]}
        - Version: "2012-10-17"
          Statement:
            - Effect: Allow
              Principal: {Service: pods.eks.amazonaws.com}
              Action: [sts:AssumeRole, sts:TagSession]
              # EKS sets these tags. The cluster's ARN has the account in it.
              Condition:
                StringEquals:
                  aws:RequestTag/eks-cluster-arn: !If
                    - HasExactName
                    - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ExactClusterName}
                    - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
                  aws:RequestTag/kubernetes-namespace: !Ref Namespace
                  aws:RequestTag/kubernetes-service-account: !Ref ServiceAccount
      Policies:
        - PolicyName: lifeboat
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage]
                Resource: !GetAtt Queue.Arn
              - Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus, autoscaling:DescribeLifecycleHooks]
                Resource: "*"

  # The groups that have one of the cluster's tags. A tag's key cannot be substituted except as text, and only
  # AWS::IAM::Policy is known to take its document as text.
  TaggedGroupsPolicy:
    Type: AWS::IAM::Policy
    Properties:
      Roles: [!Ref Role]
      PolicyName: lifeboat-tagged-groups
      PolicyDocument: !Sub
        - |
          {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
            "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
            "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${Cluster}": "false"}}
          }, {
            "Effect": "Allow",
            "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
            "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*",
            "Condition": {"StringEquals": {"aws:ResourceTag/eks:cluster-name": "${Cluster}"}}}]}
        - Cluster: !If [HasExactName, !Ref ExactClusterName, !Ref ClusterName]

  NamedGroupPolicy:
    Type: AWS::IAM::RolePolicy
    Condition: HasGroup
    Properties:
      RoleName: !Ref Role
      PolicyName: lifeboat-named-group
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [autoscaling:CompleteLifecycleAction, autoscaling:RecordLifecycleActionHeartbeat]
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AutoScalingGroupName}

  TaggedInstancesPolicy:
    Type: AWS::IAM::Policy
    Condition: Repairs
    Properties:
      Roles: [!Ref Role]
      PolicyName: lifeboat-tagged-instances
      PolicyDocument: !Sub
        - |
          {"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Action": ["ec2:StopInstances", "ec2:TerminateInstances"],
            "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
            "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${Cluster}": "false"}}}]}
        - Cluster: !If [HasExactName, !Ref ExactClusterName, !Ref ClusterName]

Outputs:
  QueueUrl:
    Description: The chart's aws.queueUrl.
    Value: !Ref Queue
  RoleArn:
    Description: The chart's aws.roleArn for IRSA, or the role of the Pod Identity association.
    Value: !GetAtt Role.Arn
