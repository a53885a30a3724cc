//! Auto Scaling's lifecycle hooks.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_autoscaling::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
};
use lifeboat_core::{
    hook::Instance,
    model::notice::Hook,
    util::time::{SignedDuration, secs},
};
use lifeboat_provider::{Error, HookAction, Hooks};

use crate::{Ec2, describe, ec2::describe_for_hooks};

pub struct AutoScaling {
    client: Client,
    ec2: Ec2,
}

impl AutoScaling {
    pub(crate) fn new(config: &SdkConfig, ec2: Ec2) -> Self {
        Self { client: Client::new(config), ec2 }
    }
}

#[async_trait]
impl Hooks for AutoScaling {
    async fn timeout(&self, hook: &Hook) -> Result<SignedDuration, Error> {
        let request = self.client.describe_lifecycle_hooks().auto_scaling_group_name(&hook.group);
        let found = request.lifecycle_hook_names(&hook.name).send().await;
        let found = found.map_err(|error| describe("autoscaling:DescribeLifecycleHooks", &error))?;
        let timeout = found.lifecycle_hooks().first().and_then(|hook| hook.heartbeat_timeout());
        timeout.map(|seconds| secs(seconds.into())).ok_or_else(|| Error::failed("the lifecycle hook does not exist"))
    }

    fn ceiling(&self, timeout: SignedDuration) -> SignedDuration {
        (timeout * 100).min(secs(48 * 3600))
    }

    async fn heartbeat(&self, hook: &Hook) -> Result<HookAction, Error> {
        let request = self.client.record_lifecycle_action_heartbeat().auto_scaling_group_name(&hook.group);
        let request = request.lifecycle_hook_name(&hook.name).instance_id(&hook.instance);
        let result = request.set_lifecycle_action_token(hook.token.clone()).send().await;
        action("autoscaling:RecordLifecycleActionHeartbeat", result)
    }

    // ABANDON would skip the group's other hooks.
    async fn complete(&self, hook: &Hook) -> Result<HookAction, Error> {
        let request = self.client.complete_lifecycle_action().auto_scaling_group_name(&hook.group);
        let request = request.lifecycle_hook_name(&hook.name).instance_id(&hook.instance);
        let request = request.set_lifecycle_action_token(hook.token.clone()).lifecycle_action_result("CONTINUE");
        action("autoscaling:CompleteLifecycleAction", request.send().await)
    }

    async fn instances(&self, ids: &[String], managed_tag: &str) -> Result<Vec<Instance>, Error> {
        self.ec2.for_each_id(ids.iter().map(String::as_str), |found| describe_for_hooks(found, managed_tag)).await
    }
}

fn action<T, E>(permission: &str, result: Result<T, SdkError<E>>) -> Result<HookAction, Error>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match result {
        Ok(_) => Ok(HookAction::Waiting),
        Err(error) if error.message().is_some_and(|text| text.starts_with("No active Lifecycle Action found")) => {
            Ok(HookAction::Over)
        }
        Err(error) => Err(describe(permission, &error)),
    }
}
