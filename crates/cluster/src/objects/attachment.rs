use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = k8s_openapi::api::storage::v1::VolumeAttachment)]
pub struct Attachment {
    #[serde(skip)]
    metadata: ObjectMeta,
    spec: AttachmentSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

impl Attachment {
    pub fn into_node_and_volume(self) -> Option<(String, String)> {
        Some((self.spec.node_name, self.spec.source.persistent_volume_name?))
    }
}
