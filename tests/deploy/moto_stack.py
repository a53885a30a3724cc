"""Deploys the CloudFormation template to moto, and puts an event on its bus."""

import json
import sys
from pathlib import Path

import boto3  # type: ignore[import-untyped]


def deploy(endpoint: str, template: Path) -> str:
    stacks = boto3.client("cloudformation", "us-east-1", endpoint_url=endpoint)
    stacks.create_stack(
        StackName="lifeboat",
        TemplateBody=template.read_text(),
        Parameters=[{"ParameterKey": "ClusterName", "ParameterValue": "demo"}],
        Capabilities=["CAPABILITY_IAM"],
    )
    # moto gives the stack's outputs an amazonaws.com address.
    queues = boto3.client("sqs", "us-east-1", endpoint_url=endpoint)
    return str(queues.get_queue_url(QueueName="lifeboat-demo")["QueueUrl"])


def put(endpoint: str, path: Path) -> None:
    event = json.loads(path.read_text())
    entry = {
        "Source": event["source"],
        "DetailType": event["detail-type"],
        "Detail": json.dumps(event["detail"]),
    }
    bus = boto3.client("events", "us-east-1", endpoint_url=endpoint)
    if bus.put_events(Entries=[entry])["FailedEntryCount"]:
        sys.exit("the event was refused")


if __name__ == "__main__":
    url, action, file = sys.argv[1:]
    if action == "deploy":
        print(deploy(url, Path(file)))
    else:
        put(url, Path(file))
