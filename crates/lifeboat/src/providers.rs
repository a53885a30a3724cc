//! Builds the providers that the flags ask for. This is the only file that knows which clouds are compiled in.

use std::sync::Arc;

use lifeboat_cluster::Providers;

use crate::cli::RunArgs;

/// Returns the providers, and what is wrong with their files. A provider with a bad file gives no proof until it is
/// mended.
pub async fn build(args: &RunArgs) -> anyhow::Result<(Providers, Vec<String>)> {
    let (mut providers, mut problems) = (Providers::default(), Vec::new());
    if let Some(url) = &args.sources.sqs_queue_url {
        aws::add(&mut providers, url).await?;
    }
    if let Some(subscription) = &args.sources.pubsub_subscription {
        gcp::add(&mut providers, subscription, args.gce_endpoint.as_deref()).await?;
    }
    if args.azure {
        azure::add(&mut providers, args.azure_endpoint.as_deref())?;
    }
    if let Some(inventory) = args.redfish_inventory.clone() {
        let redfish = lifeboat_redfish::Redfish::new(inventory);
        problems.extend(redfish.problem());
        providers.power.push(redfish);
    }
    // This comes last, since it answers for every machine that the others do not know.
    if let Some((url, token_file)) = args.fence_webhook_url.as_ref().zip(args.fence_webhook_token_file.clone()) {
        let webhook = lifeboat_fence::FenceWebhook::new(url, token_file, args.fence_webhook_ca_file.clone())?;
        problems.extend(webhook.credentials().await.err().map(|error| error.to_string()));
        providers.power.push(Arc::new(webhook));
    }
    Ok((providers, problems))
}

#[cfg(feature = "aws")]
pub mod aws {
    use lifeboat_aws::Aws;

    use super::{Arc, Providers};

    pub async fn add(providers: &mut Providers, url: &str) -> anyhow::Result<()> {
        let Aws { queue, ec2, auto_scaling } = Aws::new(url).await?;
        providers.sources.push(Arc::new(queue));
        providers.power.push(Arc::new(ec2));
        providers.hooks = Some(Arc::new(auto_scaling));
        Ok(())
    }

    pub async fn send(url: &str, body: &str) -> anyhow::Result<()> {
        Ok(Aws::new(url).await?.queue.send(body).await?)
    }
}

#[cfg(feature = "gcp")]
pub mod gcp {
    use super::{Arc, Providers};

    fn emulator() -> Option<String> {
        std::env::var("PUBSUB_EMULATOR_HOST").ok().filter(|host| !host.is_empty())
    }

    pub async fn add(providers: &mut Providers, subscription: &str, endpoint: Option<&str>) -> anyhow::Result<()> {
        providers.sources.push(Arc::new(lifeboat_gcp::Subscription::new(subscription, emulator().as_deref()).await?));
        providers.power.push(Arc::new(lifeboat_gcp::Compute::new(endpoint).await?));
        Ok(())
    }

    pub async fn send(topic: &str, body: &str) -> anyhow::Result<()> {
        lifeboat_gcp::publish(topic, emulator().as_deref(), body).await
    }
}

mod azure {
    #[cfg(feature = "azure")]
    pub fn add(providers: &mut super::Providers, endpoint: Option<&str>) -> anyhow::Result<()> {
        providers.power.push(super::Arc::new(lifeboat_azure::ResourceManager::new(endpoint)?));
        Ok(())
    }

    #[cfg(not(feature = "azure"))]
    pub fn add(_: &mut super::Providers, _: Option<&str>) -> anyhow::Result<()> {
        anyhow::bail!("this binary was built without the azure feature")
    }
}

#[cfg(not(feature = "aws"))]
pub mod aws {
    const MISSING: &str = "this binary was built without the aws feature";

    pub async fn add(_: &mut super::Providers, _: &str) -> anyhow::Result<()> {
        anyhow::bail!(MISSING)
    }

    pub async fn send(_: &str, _: &str) -> anyhow::Result<()> {
        anyhow::bail!(MISSING)
    }
}

#[cfg(not(feature = "gcp"))]
pub mod gcp {
    const MISSING: &str = "this binary was built without the gcp feature";

    pub async fn add(_: &mut super::Providers, _: &str, _: Option<&str>) -> anyhow::Result<()> {
        anyhow::bail!(MISSING)
    }

    pub async fn send(_: &str, _: &str) -> anyhow::Result<()> {
        anyhow::bail!(MISSING)
    }
}
