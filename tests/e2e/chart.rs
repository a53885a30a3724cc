//! What the chart renders. `install` has the tests that apply it.

use std::process::Command;

use lifeboat_testbed::{repository, tool};

use crate::prelude::*;

const EVERY_VALUE: &str = "--values=tests/deploy/every-value.yaml";

fn render(flags: &[&str]) -> Result<Vec<Value>> {
    let mut helm = Command::new(tool("helm")?);
    helm.args(["template", "shop", "charts/lifeboat", "--kube-version=1.34.3"]).args(flags);
    let output = helm.env_clear().current_dir(repository()).output()?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_saphyr::from_multiple(&String::from_utf8(output.stdout)?)?)
}

/// The pod template of the first object of this kind.
fn pod_of(kind: &str, flags: &[&str]) -> Result<Value> {
    Ok(render(flags)?.into_iter().find(|it| it["kind"] == kind).expect(kind)["spec"]["template"].take())
}

#[test]
fn it_renders_the_same_twice() -> Result<()> {
    for flags in [[EVERY_VALUE], ["--set=evictionGuard.enabled=true"]] {
        assert_eq!(render(&flags)?, render(&flags)?);
    }
    Ok(())
}

#[test]
fn every_object_has_the_common_labels_and_the_full_name() -> Result<()> {
    for object in render(&[EVERY_VALUE, "--set=fullnameOverride=boat,evictionGuard.certManager.enabled=false"])? {
        let is_named =
            text(&object["metadata"]["name"]).starts_with("boat") || object["kind"] == "CustomResourceDefinition";
        assert!(is_named && object["metadata"]["labels"]["cost-centre"] == "42", "{}", object["metadata"]);
    }
    Ok(())
}

#[test]
fn no_label_of_the_users_changes_what_the_selector_needs() -> Result<()> {
    let flags = [r"--set=commonLabels.app\.kubernetes\.io/name=mine,podLabels.app\.kubernetes\.io/instance=mine"];
    let labels = &pod_of("Deployment", &flags)?["metadata"]["labels"];
    assert_eq!([&labels["app.kubernetes.io/name"], &labels["app.kubernetes.io/instance"]], ["lifeboat", "shop"]);
    Ok(())
}

#[test]
fn the_controllers_pod_takes_the_additions_and_keeps_the_rest_of_its_security_contexts() -> Result<()> {
    let pod = &pod_of("Deployment", &[EVERY_VALUE, "--set=securityContext.runAsGroup=null"])?["spec"];
    let (container, last) = (&pod["containers"][0], |list: &Value| items(list).last().cloned().unwrap_or_default());
    assert_eq!(
        pod["securityContext"],
        json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    assert_eq!(
        [&container["securityContext"]["runAsUser"], &container["securityContext"]["readOnlyRootFilesystem"]],
        [&json!(2000), &json!(true)]
    );
    assert_eq!([&pod["dnsPolicy"], &pod["dnsConfig"]["options"][0]["name"]], ["Default", "ndots"]);
    assert_eq!([&last(&pod["volumes"])["name"], &last(&container["volumeMounts"])["name"]], ["authorities"; 2]);
    let flags =
        "--webhook-events=blocked,needs-fence --webhook-causes=Interruption --cluster-name=shop --gce-endpoint=";
    assert_has(&items(&container["args"]).iter().map(text).collect::<Vec<_>>().join(" "), flags);
    Ok(())
}

#[test]
fn values_kept_from_the_first_release_give_the_same_security_contexts() -> Result<()> {
    let reused = pod_of("Deployment", &["--set=securityContext=null,containerSecurityContext=null,commonLabels=null"])?;
    assert_eq!(reused, pod_of("Deployment", &[])?);
    Ok(())
}

#[test]
fn the_cleanup_job_has_the_pods_labels_and_placement_and_is_no_replica() -> Result<()> {
    let (mut controller, job) = (pod_of("Deployment", &[EVERY_VALUE])?, pod_of("Job", &[EVERY_VALUE])?);
    let labels = controller["metadata"]["labels"].as_object_mut().expect("labels");
    let own = ["app.kubernetes.io/instance", "lifeboat.sh/controller", "azure.workload.identity/use"];
    labels.retain(|key, _| !own.contains(&key.as_str()));
    for part in ["/metadata/labels", "/spec/affinity", "/spec/nodeSelector", "/spec/tolerations/0", "/spec/dnsPolicy"] {
        assert_eq!(job.pointer(part).expect(part), controller.pointer(part).expect(part));
    }
    Ok(())
}

#[test]
fn the_guard_listens_on_both_families() -> Result<()> {
    let pod = pod_of("Deployment", &["--set=evictionGuard.enabled=true"])?;
    assert!(items(&pod["spec"]["containers"][0]["args"]).contains(&json!("--guard-listen=[::]:10250")));
    Ok(())
}

#[test]
fn only_an_empty_policy_asks_for_the_defaults_and_a_null_one_does_not() -> Result<()> {
    for (flags, expected) in [(&[][..], "{}\n"), (&["--set=policy=null"], "null\n")] {
        let files = render(flags)?.into_iter().find(|it| it["kind"] == "ConfigMap").expect("a ConfigMap");
        assert_eq!(files["data"]["policy.yaml"], expected);
    }
    Ok(())
}

#[test]
fn a_changed_role_rolls_the_pods() -> Result<()> {
    for value in ["aws.roleArn=arn:", "gcp.serviceAccount=", "azure.clientId=", "serviceAccount.annotations.role="] {
        let with = |role| pod_of("Deployment", &[&format!("--set={value}{role}")]);
        assert_ne!(with("one")?, with("other")?, "{value}");
    }
    Ok(())
}

/// Whether the controller's role may create pods, and whether the policy that limits it is there.
fn dry_run_pods(flags: &[&str]) -> Result<[bool; 2]> {
    let objects = render(flags)?;
    let rules = objects.iter().filter(|it| it["kind"] == "ClusterRole").flat_map(|role| items(&role["rules"]));
    let creates = |rule: &&Value| rule["resources"] == json!(["pods"]) && rule["verbs"].to_string().contains("create");
    let policies = objects.iter().filter(|it| text(&it["kind"]).starts_with("ValidatingAdmissionPolicy"));
    Ok([rules.filter(creates).count() > 0, policies.count() > 0])
}

#[test]
fn the_right_to_create_pods_comes_and_goes_with_its_policy() -> Result<()> {
    for (value, is_on) in [
        ("rbac.dryRunPods=true", true),
        ("rbac.dryRunPods=null", true),
        ("rbac.dryRunPods=false", false),
        ("rbac.create=false", false),
        ("dryRun=true", false),
    ] {
        assert_eq!(dry_run_pods(&["--set", value])?, [is_on; 2], "{value}");
    }
    Ok(())
}

#[test]
fn the_released_values_for_rollouts_and_ingresses_are_accepted_and_change_nothing() -> Result<()> {
    for values in ["--set=rbac.rollouts=true,rbac.ingresses=true", "--set=rbac.rollouts=false,rbac.ingresses=false"] {
        assert_eq!(render(&[values])?, render(&[])?);
    }
    Ok(())
}
