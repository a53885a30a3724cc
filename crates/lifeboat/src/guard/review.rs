//! An AdmissionReview and its answer. Only the fields that are used are decoded.
//!
//! `kube::core::admission` would decode a request's `options` as a tree of JSON values. For a body of 253 KiB that is
//! made of small objects, such a tree takes 24 MiB.

use anyhow::ensure;
use k8s_openapi::ByteString;
use lifeboat_api::names;
use lifeboat_cluster::GuardAnswer;
use lifeboat_core::{guard::Eviction, util::text};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

/// Of each text that is kept while the review is judged. A UID has 36 bytes.
const LONGEST_TEXT: usize = 256;

pub struct DecodedReview {
    uid: String,
    has_delete_options: bool,
    /// `None` if the review is about something else.
    pub eviction: Option<Eviction>,
}

#[derive(Deserialize)]
struct AdmissionReview {
    request: AdmissionRequest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AdmissionRequest {
    uid: String,
    namespace: String,
    name: String,
    sub_resource: String,
    dry_run: Option<bool>,
    user_info: Option<UserInfo>,
    object: Option<EvictionObject>,
    options: Option<CreateOptions>,
}

#[derive(Deserialize)]
struct UserInfo {
    username: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EvictionObject {
    delete_options: Option<DeleteOptions>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    grace_period_seconds: Option<i64>,
    preconditions: Option<Preconditions>,
    dry_run: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Preconditions {
    uid: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CreateOptions {
    field_manager: Option<String>,
}

impl DecodedReview {
    pub fn decode(body: &[u8]) -> anyhow::Result<Self> {
        let AdmissionReview { request } = serde_json::from_slice(body)?;
        ensure!(request.uid.len() <= LONGEST_TEXT, "its uid has more than {LONGEST_TEXT} bytes");
        let has_delete_options = request.object.as_ref().is_some_and(|it| it.delete_options.is_some());
        Ok(Self { uid: request.uid.clone(), has_delete_options, eviction: request.into_eviction() })
    }

    pub fn answer(&self, answer: GuardAnswer) -> Value {
        let mut response =
            json!({"uid": self.uid, "allowed": matches!(answer, GuardAnswer::Allow | GuardAnswer::DryRun)});
        match answer {
            GuardAnswer::Allow => {}
            // Every drainer tries again after a 429, as it does for a budget.
            GuardAnswer::Refuse(message) => {
                response["status"] = json!({"code": 429, "reason": "TooManyRequests", "message": message});
            }
            // Every drainer takes this to mean that the pod has left.
            GuardAnswer::NotFound(message) => {
                response["status"] = json!({"code": 404, "reason": "NotFound", "message": message});
            }
            GuardAnswer::DryRun => {
                let change = match self.has_delete_options {
                    true => json!({"op": "add", "path": "/deleteOptions/dryRun", "value": ["All"]}),
                    false => json!({"op": "add", "path": "/deleteOptions", "value": {"dryRun": ["All"]}}),
                };
                response["patchType"] = json!("JSONPatch");
                response["patch"] = json!(ByteString(json!([change]).to_string().into_bytes()));
                let later =
                    "Lifeboat evicts this pod later: once any finishFirst is over, and its replacement is Ready";
                response["warnings"] = json!([later]);
            }
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

impl AdmissionRequest {
    fn into_eviction(self) -> Option<Eviction> {
        // Both names go into the path and the query of a request.
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.len() <= 253
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        if self.sub_resource != "eviction" || !is_name(&self.namespace) || !is_name(&self.name) {
            return None;
        }
        let deletion = self.object.and_then(|it| it.delete_options).unwrap_or_default();
        let user = self.user_info.and_then(|it| it.username);
        Some(Eviction {
            namespace: self.namespace,
            name: self.name,
            uid: deletion.preconditions.and_then(|it| it.uid).map(|uid| text::line(&uid, LONGEST_TEXT)),
            user: text::line(user.as_deref().unwrap_or("an unknown user"), LONGEST_TEXT),
            grace: deletion.grace_period_seconds,
            // `kubectl drain --dry-run=server` says so only inside the Eviction.
            is_dry_run: self.dry_run == Some(true) || deletion.dry_run.is_some_and(|stages| !stages.is_empty()),
            // Any caller can claim this. Their eviction then meets its budget, as it would without the guard.
            is_lifeboats: self.options.and_then(|it| it.field_manager).is_some_and(|name| name == names::MANAGER),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_edit_of_a_review_names_a_pod_that_could_alter_a_request() {
        let object = json!({"deleteOptions": {"gracePeriodSeconds": 30, "preconditions": {"uid": "1"}, "dryRun": []}});
        let request = json!({
            "uid": "2", "namespace": "shop", "name": "web-6489b76fd8-x2k9p", "subResource": "eviction",
            "userInfo": {"username": "admin"}, "object": object,
        });
        crate::fuzz::edits_of(&[&json!({"request": request}).to_string()], |body| {
            let Ok(DecodedReview { eviction: Some(Eviction { namespace, name, .. }), .. }) =
                DecodedReview::decode(body.as_bytes())
            else {
                return false;
            };
            let path = format!("/namespaces/{namespace}/pods/{name}");
            assert_eq!(reqwest::Url::parse(&format!("https://kubernetes{path}")).unwrap().path(), path);
            assert!(path.split('/').count() == 5 && !path.contains(['%', ',', '=']));
            true
        });
    }

    #[test]
    fn no_long_text_of_a_review_is_kept() {
        let long = "x".repeat(80_000);
        let object = json!({"deleteOptions": {"preconditions": {"uid": long}}});
        let mut request = json!({
            "uid": "2", "namespace": "shop", "name": "web", "subResource": "eviction",
            "userInfo": {"username": long}, "object": object,
        });
        let decode = |request: &Value| DecodedReview::decode(json!({"request": request}).to_string().as_bytes());

        let eviction = decode(&request).unwrap().eviction.unwrap();
        assert_eq!([eviction.user.len(), eviction.uid.unwrap().len()], [LONGEST_TEXT; 2]);
        request["uid"] = json!(long);
        assert!(decode(&request).is_err());
    }

    #[test]
    fn a_part_that_is_null_counts_as_left_out() {
        let request = json!({
            "uid": "2", "namespace": "shop", "name": "web", "subResource": "eviction", "dryRun": null,
            "userInfo": null, "options": null, "object": {"deleteOptions": {"preconditions": null, "dryRun": null}},
        });
        let review = DecodedReview::decode(json!({"request": request}).to_string().as_bytes()).unwrap();
        assert!(review.eviction.is_some_and(|it| !it.is_dry_run && it.uid.is_none()));
    }
}
