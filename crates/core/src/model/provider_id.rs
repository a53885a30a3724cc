//! What a Node's `providerID` says of its machine.

pub const AZURE_SCHEME: &str = "azure://";
pub const AWS_SCHEME: &str = "aws://";
pub const GCE_SCHEME: &str = "gce://";
const CLOUD_SCHEMES: [&str; 4] = [AWS_SCHEME, "eks-hybrid://", AZURE_SCHEME, GCE_SCHEME];

/// A cloud whose machines have a metadata service that the agent can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Cloud {
    Aws,
    Gcp,
    Azure,
}

impl Cloud {
    /// `None` for a node that is no machine of theirs, such as Fargate's.
    pub fn of(provider_id: &str) -> Option<Self> {
        match provider_id {
            id if provider_key(id) != id => Some(Self::Aws),
            id if id.starts_with(GCE_SCHEME) => Some(Self::Gcp),
            id => id.starts_with(AZURE_SCHEME).then_some(Self::Azure),
        }
    }
}

/// Distributions such as k3s set a `providerID` too, which says nothing of the cloud beneath.
pub fn is_from_a_cloud(provider_id: &str) -> bool {
    CLOUD_SCHEMES.iter().any(|scheme| provider_id.starts_with(scheme))
}

/// The part of a `providerID` that a notice can name: a zone may be missing from EC2's, so it is dropped.
pub fn provider_key(provider_id: &str) -> &str {
    let instance = provider_id.strip_prefix(AWS_SCHEME).and_then(|path| path.rsplit('/').next());
    instance.filter(|id| is_ec2_instance(id)).unwrap_or(provider_id)
}

/// Whether a key from [`provider_key`] is an EC2 instance's id.
pub fn is_ec2_instance(key: &str) -> bool {
    key.starts_with("i-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_ec2_provider_ids_reduce_to_an_instance_id() {
        assert_eq!(provider_key("aws:///us-east-1a/i-0123"), "i-0123");
        assert_eq!(provider_key("aws:////i-0123"), "i-0123");
        for other in ["aws:///us-east-1a/abc/fargate-ip-10-0-0-1", "eks-hybrid:///us-east-1/c/i-0123", "gce://p/z/i-01"]
        {
            assert_eq!(provider_key(other), other);
        }
    }
}
