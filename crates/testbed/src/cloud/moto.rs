//! moto, an independent implementation of SQS, EC2, EventBridge and CloudFormation.

use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sqs::config::{Credentials, SharedCredentialsProvider};

use crate::{
    Testbed, eventually,
    fleet::{Machine, Platform},
    process::{Process, free_port},
};

pub struct Moto {
    pub url: String,
    pub queue_url: String,
    pub sqs: aws_sdk_sqs::Client,
    ec2: aws_sdk_ec2::Client,
    _process: Process,
}

impl Moto {
    pub async fn start(bed: &Testbed) -> Result<Self> {
        let port = free_port();
        let process = bed.plane.spawn("moto_server", &["-H127.0.0.1".into(), format!("-p{port}")])?;
        let url = format!("http://127.0.0.1:{port}");
        let keys = SharedCredentialsProvider::new(Credentials::new("testbed", "testbed", None, None, "testbed"));
        let config = SdkConfig::builder().behavior_version(BehaviorVersion::latest()).region(Region::new("us-east-1"));
        let config = config.credentials_provider(keys).endpoint_url(&url).build();
        let sqs = aws_sdk_sqs::Client::new(&config);
        let create = async || sqs.create_queue().queue_name("notices").send().await.ok()?.queue_url;
        let queue_url = eventually("moto serves", 120, create).await?;
        Ok(Self { url, queue_url, sqs, ec2: aws_sdk_ec2::Client::new(&config), _process: process })
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        vec![("AWS_ENDPOINT_URL".into(), self.url.clone()), ("LIFEBOAT_SQS_QUEUE_URL".into(), self.queue_url.clone())]
    }

    /// Adds a node whose instance exists in moto.
    pub async fn add_node(&self, bed: &Testbed, name: &str) -> Result<()> {
        let launched = self.ec2.run_instances().image_id("ami-12c6146b").min_count(1).max_count(1).send().await?;
        let instance_id = launched.instances().first().and_then(|instance| instance.instance_id.clone());
        let mut machine = Machine::new(Platform::Ec2);
        machine.instance_id = instance_id.context("moto launched nothing")?;
        bed.fleet.add(name, machine).await
    }

    pub async fn terminate(&self, instance: &str) -> Result<()> {
        Ok(self.ec2.terminate_instances().instance_ids(instance).send().await.map(drop)?)
    }

    pub async fn send(&self, body: &str) -> Result<()> {
        Ok(self.sqs.send_message().queue_url(&self.queue_url).message_body(body).send().await.map(drop)?)
    }
}
