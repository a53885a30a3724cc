//! The chart, the CloudFormation template and `lifeboat doctor`.

use lifeboat_testbed::{
    api::Api,
    chart::revoke,
    cloud::{gcp::TOPIC, moto::Moto},
    control_plane::connect,
    process,
};

use crate::prelude::*;

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/lifeboat/deployments/lifeboat";
const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodedrains.lifeboat.sh";

async fn helm(bed: &Testbed, arguments: &[&str]) -> Result<String> {
    bed.plane.run("helm", &[arguments, &["--namespace", NAMESPACE]].concat()).await?.success()
}

/// What doctor looks for and a testbed lacks: the Deployment, with no pods, and the admission policy.
async fn apply_the_rest(bed: &Testbed, values: &[&str]) -> Result<()> {
    let is_lacking = |it: &Value| it["kind"] == "Deployment" || text(&it["kind"]).starts_with("ValidatingAdmission");
    bed.apply_all(render_chart(&[&["--set=replicas=0"], values].concat()).await?.into_iter().filter(is_lacking)).await
}

/// Installs the chart, and returns a client with the account of this name.
async fn installed_as(account: &str, values: &[&str]) -> Result<(Testbed, Api)> {
    let bed = Testbed::start(Options { chart: false, controllers: false, ..Options::default() }).await?;
    helm(&bed, &[&["install", "lifeboat", "charts/lifeboat"], values].concat()).await?;
    let api = connect(&bed.plane.kubeconfig_for(NAMESPACE, account, bed.plane.port).await?).await?;
    Ok((bed, api))
}

/// Creates a pod that meets the restricted level. The error has the API server's refusal.
async fn create_pod(api: &Api, namespace: &str, query: &str) -> Result<Value> {
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let spec = json!({"containers": [{"name": "app", "image": "app", "securityContext": security}]});
    let pod = json!({"metadata": {"generateName": "new-"}, "spec": spec});
    api.post(&format!("/api/v1/namespaces/{namespace}/pods{query}"), &pod).await
}

/// The API server takes a moment to enforce a new policy.
async fn is_denied_a_pod(api: &Api, namespace: &str) -> Result<()> {
    let is_by_policy = |error: anyhow::Error| format!("{error:#}").contains("may create a pod only as a dry run");
    let denied = async || create_pod(api, namespace, "").await.is_err_and(is_by_policy).then_some(());
    eventually("the policy denies a real pod", 30, denied).await
}

/// The chart, with a CRD that an upgrade has to change.
async fn earlier_chart(bed: &Testbed) -> Result<String> {
    let (copy, mut command) = (bed.plane.path("earlier"), bed.plane.command("cp"));
    command.args(["-r", "charts/lifeboat"]).arg(&copy);
    process::run(command).await?.success()?;
    let crd = std::fs::read_to_string(copy.join("files/crd.yaml"))?;
    bed.plane.write("earlier/files/crd.yaml", crd.replace("Pods left", "Earlier"))?;
    Ok(copy.display().to_string())
}

#[tokio::test]
async fn the_chart_installs_upgrades_and_uninstalls_without_a_trace() -> Result<()> {
    let bed = Testbed::start(Options { chart: false, ..Options::default() }).await?;
    bed.fleet.add_all(&["a", "b"], Platform::Ec2).await?;
    assert_has(&bed.cli(&["doctor"]).await?.stdout, "FAIL  CRD: the NodeDrain CRD is not installed");
    assert_has(&helm(&bed, &["install", "lifeboat", &earlier_chart(&bed).await?]).await?, "handles only dead nodes");
    bed.fleet.serving(2, |pod| pod.namespace == NAMESPACE).await?;
    let bare = bed.lifeboat().cloud(Vec::new()).flags(&rendered_arguments(&bed).await?).leading().await?;
    bare.signal("TERM")?;
    assert!(helm(&bed, &["upgrade", "lifeboat", "charts/lifeboat", "--set=policy.rule=1"]).await.is_err());

    let before = bed.get(DEPLOYMENT).await?;
    let values = json!({
        "aws": {"queueUrl": bed.aws.queue_url(), "roleArn": "arn:aws:iam::123456789012:role/lifeboat"},
        "policy": {"rules": [{"causes": ["Rebalance"], "action": "drain", "replaceTimeout": 600}]},
        "networkPolicy": {"enabled": true},
        "monitoring": {"dashboard": true},
    });
    helm(
        &bed,
        &["upgrade", "lifeboat", "charts/lifeboat", "--values", &bed.plane.write("values.json", values.to_string())?],
    )
    .await?;
    assert_ne!(bed.get(DEPLOYMENT).await?["spec"]["template"], before["spec"]["template"]);
    assert_has(&bed.text(CRD).await?, "Pods left");
    bed.fleet.add_all(&["victim"], Platform::Ec2).await?;
    bed.patch(&format!("{NODES}/victim"), json!({"metadata": {"labels": {"pool": "small"}}})).await?;
    bed.apply(deployment("pinned", 1).with_spec(json!({"nodeSelector": {"pool": "small"}}))).await?;
    bed.fleet.serving(1, |pod| pod.app == "pinned").await?;
    let launch = bed.lifeboat().cloud(vec![("AWS_ENDPOINT_URL".into(), bed.aws.server.url.clone())]);
    let lifeboat = launch.flags(&rendered_arguments(&bed).await?).leading().await?;
    bed.aws.send(&notices::aws("rebalance", &bed.fleet.instance_id("victim"), from_now(0)));
    waits_for(&bed, "victim", "pinned", "serving until").await?;

    bed.cli(&["pause", "--all"]).await?.success()?;
    drop(lifeboat);
    let clean_up = async {
        // A kubelet would run the hook's container; this runs its arguments with its account.
        let pods = "/api/v1/namespaces/lifeboat/pods";
        bed.fleet.serving(1, |pod| pod.name.starts_with("lifeboat-cleanup")).await?;
        let pod = bed.list(&format!("{pods}?labelSelector=job-name=lifeboat-cleanup")).await?.remove(0);
        let mut command =
            bed.command(&items(&pod["spec"]["containers"][0]["args"]).iter().map(text).collect::<Vec<_>>());
        command.env(
            "KUBECONFIG",
            bed.plane.kubeconfig_for(NAMESPACE, text(&pod["spec"]["serviceAccountName"]), bed.plane.port).await?,
        );
        process::run(command).await?.success()?;
        bed.patch(
            &format!("{pods}/{}/status", text(&pod["metadata"]["name"])),
            json!({"status": {"phase": "Succeeded"}}),
        )
        .await
    };
    tokio::try_join!(helm(&bed, &["uninstall", "lifeboat"]), clean_up)?;

    assert!(!bed.is_marked("victim").await);
    assert_eq!(bed.list("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases").await?, Vec::<Value>::new());
    assert!(bed.list(&format!("{PODS}?labelSelector=lifeboat.sh/detached")).await?.is_empty());
    assert_eq!(bed.records("victim").await?[0]["status"]["ending"], "Released", "the CRD and its records survive");
    assert!(
        !json!(bed.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").await?).to_string().contains("lifeboat")
    );
    Ok(())
}

#[tokio::test]
async fn an_event_on_eventbridge_drains_a_node_through_the_cloudformation_stack() -> Result<()> {
    let bed = Testbed::start(Options::default()).await?;
    let mut moto = Moto::start(&bed).await?;
    moto.add_node(&bed, "victim").await?;
    run_pods(&bed, pods("victim", 2)).await?;
    let event = bed.plane.write("event.json", notices::spot_warning(&bed.fleet.instance_id("victim"), 120))?;
    let stack = async |arguments: &[&str]| {
        bed.plane.run("python", &[&["tests/deploy/moto_stack.py", &moto.url], arguments].concat()).await?.success()
    };
    let queue_url = stack(&["deploy", "deploy/aws/cloudformation.yaml"]).await?.trim().to_owned();
    stack(&["put", &event]).await?;

    moto.queue_url = queue_url;
    let _lifeboat = bed.lifeboat().cloud(moto.environment()).leading().await?;
    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 2);
    Ok(())
}

#[tokio::test]
async fn doctor_finds_each_fault_with_its_fix_and_a_drill_harms_nothing() -> Result<()> {
    let bed = Testbed::with_nodes(&["ec2"]).await?;
    bed.fleet.add_all(&["gce"], Platform::Gce).await?;
    run_pods(&bed, [pod("bystander", "ec2")]).await?;
    apply_the_rest(&bed, &[]).await?;
    let unled = bed.cli(&["doctor"]).await?;
    assert_eq!(unled.code, Some(3));
    assert_has(&unled.stdout, "FAIL  leader: no replica holds the Lease\n      fix: ");
    let gcp = Gcp::start(&bed).await?;
    let clouds = [gcp.environment(), bed.aws.environment()].concat();
    let (leader, standby) = (bed.lifeboat().cloud(clouds.clone()).leading().await?, bed.lifeboat().ready().await?);
    let says = async |part| doctor_says(&bed, part).await;
    let healthy = says("ok    subscription").await?.success()?;
    assert!(healthy.lines().all(|line| line.starts_with("ok")) && healthy.lines().count() == 12, "{healthy}");

    let through_sqs = bed.cli(&["doctor", "--drill=ec2", "--sqs-queue-url", &bed.aws.queue_url()]).await?.success()?;
    assert_has(&through_sqs, "ok    drill: recorded ");
    let mut command = bed.command(&["doctor", "--drill=gce", "--pubsub-topic", TOPIC, "-o", "json"]);
    command.env("PUBSUB_EMULATOR_HOST", &gcp.address);
    assert_has(&process::run(command).await?.success()?, "s after it was sent");
    bed.record_in("ec2", "Reported").await?;
    assert!(bed.fleet.asked_on("ec2") == 0 && bed.fleet.lock().cordoned_at.is_empty());

    drop((leader, standby));
    bed.aws.calls.set_fault("ReceiveMessage", Some(Fault::Denied));
    bed.fleet.change("ec2", |machine| machine.hidden = true);
    gcp.calls.set_fault("get", Some(Fault::Denied));
    bed.fleet.add_all(&["metal"], Platform::Metal).await?;
    bed.apply(
        deployment("nth", 0)
            .with(json!({"metadata": {"labels": {"app.kubernetes.io/name": "aws-node-termination-handler"}}})),
    )
    .await?;
    revoke(&bed, "pods/eviction").await?;
    let _lifeboat = bed.lifeboat().cloud(clouds).leading().await?;
    let sick = says("FAIL  Compute power readings: Google refused compute.instances.get").await?;
    for line in [
        "FAIL  permissions: lifeboat/lifeboat may not create pods/eviction\n      fix: ",
        "FAIL  queue: AWS refused sqs:ReceiveMessage",
        "assumed-role/node-role",
        "FAIL  EC2 power readings: it does not know the machine of node ec2",
        "warn  provider ids: no notice can reach 1 node, such as metal",
        "warn  other handlers: default/nth",
    ] {
        assert_has(&sick.stdout, line);
    }
    Ok(())
}

#[tokio::test]
async fn doctor_passes_on_a_dry_run() -> Result<()> {
    let bed = Testbed::start(Options { chart: false, controllers: false, ..Options::default() }).await?;
    bed.apply_all(render_chart(&["--set=dryRun=true"]).await?).await?;
    bed.fleet.add_all(&["a"], Platform::Ec2).await?;
    let _dry = bed.lifeboat().flags(&["--dry-run"]).leading().await?;

    assert_has(&doctor_says(&bed, "ok    queue").await?.success()?, "ok    permissions");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_leaves_the_messages_of_a_live_controllers_queue() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let leases = json!({"rules": [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]});
    bed.patch("/apis/rbac.authorization.k8s.io/v1/namespaces/lifeboat/roles/lifeboat", leases).await?;
    let live = bed.lifeboat().leading().await?;
    let dry = bed.lifeboat().flags(&["--dry-run"]).leading().await?;
    dry.logs("the dry run refuses to read").await?;
    doctor_says(&bed, "warn  dry run: it refuses to read").await?;

    // While the live controller restarts, the dry run would be the only reader.
    live.signal("TERM")?;
    live.logs("handed over").await?;
    bed.warn("a", 120);
    pause(3.0).await;
    let _restarted = bed.lifeboat().leading().await?;

    bed.record_in("a", "Drained").await.map(drop)
}

#[tokio::test]
async fn the_packaged_chart_drains_a_node_as_a_subchart() -> Result<()> {
    let bed = Testbed::start(Options { chart: false, ..Options::default() }).await?;
    bed.fleet.add_all(&["victim"], Platform::Ec2).await?;
    run_pods(&bed, [pod("app", "victim")]).await?;
    let parent = bed.plane.path("platform").display().to_string();
    helm(&bed, &["package", "charts/lifeboat", "--destination", &format!("{parent}/charts")]).await?;
    let dependency = json!({"name": "lifeboat", "version": "*", "condition": "lifeboat.enabled"});
    bed.plane.write(
        "platform/Chart.yaml",
        json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}).to_string(),
    )?;
    let values = json!({"enabled": true, "fullnameOverride": "lifeboat", "replicas": 0, "aws": {"queueUrl": bed.aws.queue_url()}});
    bed.plane.write("platform/values.yaml", json!({"global": {"team": "platform"}, "lifeboat": values}).to_string())?;
    assert_eq!(helm(&bed, &["template", "platform", &parent, "--set=lifeboat.enabled=false"]).await?.trim(), "");

    helm(&bed, &["install", "platform", &parent]).await?;

    let launch = bed.lifeboat().cloud(vec![("AWS_ENDPOINT_URL".into(), bed.aws.server.url.clone())]);
    let _lifeboat = launch.flags(&rendered_arguments(&bed).await?).leading().await?;
    bed.warn("victim", 120);
    assert_eq!(outcomes(&bed.record_in("victim", "Drained").await?, "Stopped"), 1);
    Ok(())
}

#[tokio::test]
async fn the_controllers_account_creates_pods_only_as_a_dry_run_whatever_it_is_called() -> Result<()> {
    let (bed, lifeboat) = installed_as("drainer", &["--set=serviceAccount.name=drainer"]).await?;

    for namespace in ["default", "kube-system", NAMESPACE] {
        is_denied_a_pod(&lifeboat, namespace).await?;
        create_pod(&lifeboat, namespace, "?dryRun=All").await?;
        create_pod(&bed, namespace, "").await?;
    }
    Ok(())
}

#[tokio::test]
async fn with_placeholders_the_account_creates_real_pods_in_its_own_namespace_alone() -> Result<()> {
    let (_bed, lifeboat) = installed_as("lifeboat", &["--set=policy.rules[0].reserveCapacity=true"]).await?;

    is_denied_a_pod(&lifeboat, "default").await?;
    create_pod(&lifeboat, NAMESPACE, "").await.map(drop)
}

#[tokio::test]
async fn doctor_warns_of_a_right_to_create_pods_that_no_policy_limits() -> Result<()> {
    let (bed, _) = installed_as("lifeboat", &[]).await?;
    doctor_says(&bed, "ok    dry-run pods: allowed").await?;

    bed.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/lifeboat-dry-run-pods").await?;

    doctor_says(&bed, "warn  dry-run pods: system:serviceaccount:lifeboat:lifeboat may create pods").await.map(drop)
}

#[tokio::test]
async fn doctor_does_not_ask_for_the_right_to_create_pods() -> Result<()> {
    let (bed, _) = installed_as("lifeboat", &["--set=rbac.dryRunPods=false"]).await?;

    assert_has(&doctor_says(&bed, "ok    permissions").await?.stdout, "ok    dry-run pods: off");
    Ok(())
}

#[tokio::test]
async fn doctor_fails_without_the_holders_crd_until_its_command_is_run() -> Result<()> {
    let (bed, _) = installed_as("lifeboat", &[]).await?;
    bed.delete(&CRD.replace("nodedrains", "podholders")).await?;
    let report = doctor_says(&bed, "FAIL  CRD: the PodHolder CRD is not installed").await?;
    assert_has(&report.stdout, "lifeboat crd | kubectl apply -f -");

    let printed = bed.plane.write("crds.yaml", bed.cli(&["crd"]).await?.success()?)?;
    bed.plane.run("kubectl", &["apply", "-f", &printed]).await?.success()?;

    doctor_says(&bed, "ok    CRD").await.map(drop)
}

#[tokio::test]
async fn doctor_fails_without_the_rights_to_holders_until_its_command_is_run() -> Result<()> {
    let (bed, _) = installed_as("lifeboat", &[]).await?;
    revoke(&bed, "podholders").await?;
    let report = doctor_says(&bed, "FAIL  permissions: lifeboat/lifeboat may not get podholders").await?.stdout;

    let command = report.split("fix: helm ").nth(1).and_then(|rest| rest.split(", or ").next()).expect("a command");
    // Helm will not undo an edit by hand unless it is told to.
    helm(&bed, &command.split(' ').chain(["--force-conflicts"]).collect::<Vec<_>>()).await?;

    doctor_says(&bed, "ok    permissions").await.map(drop)
}
