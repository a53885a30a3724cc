//! AWS for Lifeboat: notices from SQS, power from EC2, and Auto Scaling's lifecycle hooks.

mod autoscaling;
mod clock;
pub mod decode;
mod ec2;
mod health;
mod sqs;
mod status;

use std::time::Duration;

use anyhow::Context;
use aws_config::{Region, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use lifeboat_core::util::text;
use lifeboat_provider::Error;
use url::Url;

pub use autoscaling::AutoScaling;
pub use ec2::Ec2;
pub use sqs::Queue;

pub struct Aws {
    pub queue: Queue,
    pub ec2: Ec2,
    pub auto_scaling: AutoScaling,
}

impl Aws {
    /// Makes no call: credentials are fetched on first use.
    pub async fn new(queue_url: &str) -> anyhow::Result<Self> {
        let url = Url::parse(queue_url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).with_context(|| {
            format!("--sqs-queue-url {queue_url:?} is not a URL like https://sqs.us-east-1.amazonaws.com/123456789012/name")
        })?;
        anyhow::ensure!(
            !url.path().trim_end_matches('/').ends_with(".fifo"),
            "--sqs-queue-url names a FIFO queue, in which one message that has to wait holds up the warnings behind \
             it: use a standard queue"
        );
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(2))
            // About as long as a reading counts as proof, so that a slow cloud is still of use.
            .operation_timeout(Duration::from_secs(9))
            .build();
        let mut loader =
            aws_config::from_env().timeout_config(timeouts).retry_config(RetryConfig::standard().with_max_attempts(2));
        if let Some(region) = region_of(&url) {
            loader = loader.region(Region::new(region.to_owned()));
        }
        let config = loader.load().await;
        config.region().context("the queue URL names no region: set AWS_REGION")?;
        let ec2 = Ec2::new(&config);
        Ok(Self {
            queue: Queue::new(&config, queue_url, ec2.clone()),
            auto_scaling: AutoScaling::new(&config, ec2.clone()),
            ec2,
        })
    }
}

/// From `sqs.REGION.amazonaws.com`, or a VPC endpoint's `….sqs.REGION.vpce.amazonaws.com`.
fn region_of(url: &Url) -> Option<&str> {
    let host = url.host_str().filter(|host| host.contains(".amazonaws."))?;
    host.split('.').skip_while(|label| !label.starts_with("sqs")).nth(1)
}

/// Names the IAM `action` when that is what is missing.
fn describe<E, R>(action: &str, error: &SdkError<E, R>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    R: std::fmt::Debug + 'static,
{
    match error.code() {
        Some("AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation") => {
            // The message names the role that called, which is often not the one that was meant.
            let said = error.message().map(|it| format!(" (AWS says: {})", text::line(it, 400))).unwrap_or_default();
            Error::Denied(format!("AWS refused {action}: add it to Lifeboat's IAM role{said}"))
        }
        Some(code) => Error::failed(format!("{action}: {code}: {}", error.message().unwrap_or_default())),
        None => Error::failed(format!("{action}: {}", Error::from_chain(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_comes_from_the_queue_url_where_it_has_one() {
        for (url, region) in [
            ("https://sqs.eu-west-1.amazonaws.com/1/q", Some("eu-west-1")),
            ("https://sqs.cn-north-1.amazonaws.com.cn/1/q", Some("cn-north-1")),
            ("https://vpce-1.sqs.us-east-2.vpce.amazonaws.com/1/q", Some("us-east-2")),
            ("http://127.0.0.1:5000/1/q", None),
        ] {
            assert_eq!(region_of(&Url::parse(url).unwrap()), region);
        }
    }
}
