terraform {
  required_version = ">= 1.5"
  required_providers {
    aws = { source = "hashicorp/aws", version = ">= 5.0" }
  }
}

locals {
  name      = "lifeboat-${var.cluster_name}"
  rule_arns = [for rule in aws_cloudwatch_event_rule.this : rule.arn]
}

resource "aws_sqs_queue" "dead_letters" {
  name                      = "${local.name}-dead"
  message_retention_seconds = 1209600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}

resource "aws_sqs_queue" "this" {
  name                      = local.name
  message_retention_seconds = 345600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
  # Lifeboat receives nothing while it is down or cut off, so only a message that keeps failing gets this far.
  redrive_policy = jsonencode({ deadLetterTargetArn = aws_sqs_queue.dead_letters.arn, maxReceiveCount = 1000 })
}

resource "aws_sqs_queue_policy" "this" {
  queue_url = aws_sqs_queue.this.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect    = "Allow"
        Principal = { Service = "events.amazonaws.com" }
        Action    = "sqs:SendMessage"
        Resource  = aws_sqs_queue.this.arn
        Condition = { ArnEquals = { "aws:SourceArn" = local.rule_arns } }
      },
      # Whoever can write to the queue can drain nodes, so the account's own IAM grants are shut out too.
      {
        Effect    = "Deny"
        Principal = "*"
        Action    = "sqs:SendMessage"
        Resource  = aws_sqs_queue.this.arn
        Condition = {
          ArnNotEquals = {
            for key, arns in { "aws:SourceArn" = local.rule_arns, "aws:PrincipalArn" = var.drill_principal_arns } :
            key => arns if length(arns) > 0
          }
        }
      },
    ]
  })
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each      = jsondecode(file("${path.module}/rules.json"))
  name          = "${local.name}-${each.key}"
  event_pattern = jsonencode(each.value)
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "this" {
  for_each = aws_cloudwatch_event_rule.this
  rule     = each.value.name
  arn      = aws_sqs_queue.this.arn
}

resource "aws_autoscaling_lifecycle_hook" "terminate" {
  for_each               = toset(var.auto_scaling_groups)
  name                   = "lifeboat"
  autoscaling_group_name = each.value
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = 300
  default_result         = "CONTINUE"
}
