//! Stand-ins for the clouds: moto, Google's pstest and sushy-tools where they serve, and small emulators where they do not.

pub mod aws;
pub mod azure;
pub mod bmc;
pub mod fence;
pub mod gcp;
pub mod metadata;
pub mod moto;
mod sqs;
pub mod sushy;

/// Keeps the SDK's credential chain away from any metadata address.
pub const AWS_ENVIRONMENT: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", "testbed"),
    ("AWS_SECRET_ACCESS_KEY", "testbed"),
    ("AWS_REGION", "us-east-1"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];
