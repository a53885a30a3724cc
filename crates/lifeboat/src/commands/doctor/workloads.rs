//! Recognises other people's programs by their workloads, and reads how they are set.

use k8s_openapi::api::core::v1::{Container, EnvVar, PodTemplateSpec};
use kube::ResourceExt;

/// Whether any of `parts` is in the workload's name, its `app.kubernetes.io/name` or an image.
pub fn is_called(workload: &impl ResourceExt, template: &PodTemplateSpec, parts: &[&str]) -> bool {
    let label = workload.labels().get("app.kubernetes.io/name").cloned();
    let images = containers(template).filter_map(|container| container.image.clone());
    images.chain(label).chain([workload.name_any()]).any(|name| parts.iter().any(|part| name.contains(part)))
}

/// What a program is given for a flag, or else for the variable of the same name.
pub fn setting(template: &PodTemplateSpec, flag: &str) -> Option<EnvVar> {
    let name = flag.to_uppercase().replace('-', "_");
    let arguments = containers(template).flat_map(|it| it.command.iter().chain(&it.args).flatten());
    let mut words = arguments.flat_map(|argument| argument.splitn(2, '='));
    match words.find(|word| word.starts_with('-') && word.trim_start_matches('-') == flag) {
        Some(_) => Some(EnvVar { name, value: words.next().map(str::to_owned), value_from: None }),
        None => containers(template).flat_map(|it| it.env.iter().flatten()).find(|it| it.name == name).cloned(),
    }
}

fn containers(template: &PodTemplateSpec) -> impl Iterator<Item = &Container> {
    template.spec.iter().flat_map(|spec| &spec.containers)
}
