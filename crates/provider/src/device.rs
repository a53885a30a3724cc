//! What a provider knows of the BMCs in its inventory. The leader publishes it as JSON, for `lifeboat doctor`.

use lifeboat_core::util::uuid::SystemUuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// How many more devices there are than could be published.
    pub left_out: usize,
    /// Why the file as it is now was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub url: String,
    /// The node that the inventory names for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Each with its power state, as that was last read.
    pub systems: Vec<(SystemUuid, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}
