//! The guard's part of the chart, its certificate, and what `doctor` says of it and of other drainers.

use lifeboat_testbed::guard::{CONFIGURATION, ENABLED, Guard, leader_guards, write_certificate};

use crate::prelude::*;

const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const SECRET: &str = "/api/v1/namespaces/lifeboat/secrets/lifeboat-guard";

async fn without_controllers(values: &'static [&'static str]) -> Result<Testbed> {
    Testbed::start(Options { controllers: false, values, ..Options::default() }).await
}

/// The whole chart with the guard, hooks included.
async fn rendering(bed: &Testbed, values: &[&str]) -> Result<String> {
    let template = ["template", "lifeboat", "charts/lifeboat", "--namespace", NAMESPACE, ENABLED[0]];
    bed.plane.run("helm", &[&template, values].concat()).await?.success()
}

/// Creates the webhook and the hook's account, and returns the command of the hook's Job.
async fn install(bed: &Testbed, values: &[&str]) -> Result<Vec<String>> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendering(bed, values).await?)?;
    let is_of_the_hook = |object: &Value| object["metadata"]["name"] == "lifeboat-cert";
    let job = objects.iter().find(|it| it["kind"] == "Job" && is_of_the_hook(it)).cloned().expect("a Job");
    let is_needed = |it: &Value| (is_of_the_hook(it) && *it != job) || it["kind"] == "MutatingWebhookConfiguration";
    bed.apply_all(objects.into_iter().filter(is_needed)).await?;
    let account = bed.plane.kubeconfig_for(NAMESPACE, "lifeboat-cert", bed.plane.port).await?;
    let arguments =
        items(&job["spec"]["template"]["spec"]["containers"][0]["args"]).iter().map(|it| text(it).to_owned());
    Ok(arguments.chain([format!("--kubeconfig={}", account.display())]).collect())
}

/// The Job tries again too, while its role is not in force yet.
async fn run_hook(bed: &Testbed, command: &[String]) -> Result<()> {
    let command: Vec<_> = command.iter().map(String::as_str).collect();
    until("the hook succeeds", async || bed.cli(&command).await.is_ok_and(|output| output.code == Some(0))).await
}

async fn path(bed: &Testbed) -> Result<String> {
    Ok(text(&bed.get(CONFIGURATION).await?["webhooks"][0]["clientConfig"]["service"]["path"]).to_owned())
}

async fn token(bed: &Testbed, secret: &str) -> Result<String> {
    let file: k8s_openapi::ByteString = serde_json::from_value(bed.get(secret).await?["data"]["token"].take())?;
    Ok(String::from_utf8(file.0)?)
}

/// The guard's Secret, as an earlier version or cert-manager has left it.
async fn secret_without_a_token(bed: &Testbed) -> Result<Value> {
    let (metadata, files) =
        (json!({"name": "lifeboat-guard", "namespace": NAMESPACE}), json!({"tls.crt": "a", "tls.key": "b"}));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "stringData": files});
    bed.apply(secret).await?;
    bed.get(SECRET).await
}

fn karpenter(name: &str, variable: &str, value: &str) -> Value {
    let container =
        json!({"name": "app", "image": "karpenter/controller", "env": [{"name": variable, "value": value}]});
    deployment(name, 1).with_spec(json!({"containers": [container]}))
}

/// Registers the guard as the last release did, and returns the webhook.
async fn validating_webhook(bed: &Testbed) -> Result<Value> {
    let chart = render_chart(ENABLED).await?;
    let webhook = chart.into_iter().find(|it| it["kind"] == "MutatingWebhookConfiguration").expect("a webhook");
    bed.post(VALIDATING, &webhook.with(json!({"kind": "ValidatingWebhookConfiguration"}))).await
}

#[tokio::test]
async fn the_chart_renders_the_same_twice() -> Result<()> {
    let bed = without_controllers(&[]).await?;
    assert_eq!(rendering(&bed, &[]).await?, rendering(&bed, &[]).await?);
    Ok(())
}

#[tokio::test]
async fn an_installation_that_does_not_opt_in_has_no_guard_and_no_placeholders() -> Result<()> {
    let rendered = json!(render_chart(&[]).await?).to_string();

    for absent in ["--guard-listen", "WebhookConfiguration", r#""kind":"PriorityClass""#] {
        assert!(!rendered.contains(absent), "{absent}");
    }
    Ok(())
}

#[tokio::test]
async fn the_hook_makes_one_certificate_and_has_the_webhook_trust_it() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    let command = install(&bed, &[]).await?;

    run_hook(&bed, &command).await?;
    let first = bed.get(SECRET).await?;
    run_hook(&bed, &command).await?;

    assert_eq!(bed.get(SECRET).await?["data"], first["data"]);
    assert_eq!(bed.get(CONFIGURATION).await?["webhooks"][0]["clientConfig"]["caBundle"], first["data"]["tls.crt"]);
    Ok(())
}

#[tokio::test]
async fn the_hook_writes_the_path_and_applying_the_chart_again_leaves_it() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    run_hook(&bed, &install(&bed, &[]).await?).await?;
    let chart = render_chart(ENABLED).await?;
    let webhook = chart.iter().find(|it| it["kind"] == "MutatingWebhookConfiguration").expect("a webhook");
    let file = bed.plane.write("webhook.json", webhook.to_string())?;

    for how in ["--server-side=false", "--server-side=true"] {
        bed.plane.run("kubectl", &["apply", how, "--filename", &file]).await?.success()?;
    }

    let token = token(&bed, SECRET).await?;
    assert_eq!((path(&bed).await?, token.len()), (format!("/evictions/{token}"), 48));
    Ok(())
}

#[tokio::test]
async fn the_hook_adds_a_token_to_an_earlier_secret_and_keeps_its_certificate() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    let earlier = secret_without_a_token(&bed).await?;

    run_hook(&bed, &install(&bed, &[]).await?).await?;

    assert_eq!(bed.get(SECRET).await?["data"]["tls.crt"], earlier["data"]["tls.crt"]);
    assert_eq!(path(&bed).await?, format!("/evictions/{}", token(&bed, SECRET).await?));
    Ok(())
}

#[tokio::test]
async fn with_cert_manager_the_token_has_a_secret_of_its_own_which_the_pods_mount() -> Result<()> {
    let (bed, values) =
        (without_controllers(ENABLED).await?, [ENABLED[0], "--set=evictionGuard.certManager.enabled=true"]);
    let cert_managers = secret_without_a_token(&bed).await?;

    run_hook(&bed, &install(&bed, &values).await?).await?;

    assert_eq!(bed.get(SECRET).await?, cert_managers);
    assert_eq!(path(&bed).await?, format!("/evictions/{}", token(&bed, &format!("{SECRET}-token")).await?));
    let deployment = render_chart(&values).await?.into_iter().find(|it| it["kind"] == "Deployment").expect("pods");
    assert_has(&deployment["spec"]["template"]["spec"]["volumes"].to_string(), "lifeboat-guard-token");
    bed.apply(deployment).await
}

#[tokio::test]
async fn doctor_fails_a_webhook_without_a_token_and_never_shows_one() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    run_hook(&bed, &install(&bed, &[]).await?).await?;
    let _lifeboat = Guard::new(&bed).await?.lifeboat(&bed).leading().await?;
    assert!(
        !doctor_says(&bed, "eviction guard: lifeboat-guard is registered")
            .await?
            .stdout
            .contains(&token(&bed, SECRET).await?)
    );

    let reset = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/service/path", "value": "/evictions"}]);
    bed.send("PATCH", CONFIGURATION, "application/json-patch+json", &reset).await?;

    doctor_says(&bed, "FAIL  eviction guard: lifeboat-guard has no token in its path").await.map(drop)
}

#[tokio::test]
async fn a_new_certificate_is_served_without_a_restart_and_a_bad_one_is_not() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    let (guard, lifeboat) = Guard::start(&bed, "{}").await?;

    std::fs::write(guard.folder.join("tls.key"), "half a key")?;
    lifeboat.logs("tls.key holds no PEM private key").await?;
    guard.register(&bed, &lifeboat).await?;

    write_certificate(&bed, &guard.folder).await?;
    guard.register(&bed, &lifeboat).await
}

#[tokio::test]
async fn doctor_fails_a_guard_that_the_api_server_cannot_trust() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    install(&bed, &[]).await?;
    let _lifeboat = Guard::new(&bed).await?.lifeboat(&bed).leading().await?;
    leader_guards(&bed).await?;

    doctor_says(&bed, "FAIL  eviction guard: lifeboat-guard has no caBundle").await.map(drop)
}

#[tokio::test]
async fn doctor_names_a_second_handler_and_a_second_repairer() -> Result<()> {
    let bed = without_controllers(&[]).await?;
    bed.apply_all([
        daemon_set("aws-node-termination-handler"),
        karpenter("quiet", "FEATURE_GATES", "NodeRepair=false"),
        karpenter("reading", "INTERRUPTION_QUEUE", "events"),
        karpenter("repairing", "FEATURE_GATES", "SpotToSpotConsolidation=true,NodeRepair=true"),
        daemon_set("self-node-remediation-ds"),
    ])
    .await?;

    let report = bed.cli(&["doctor"]).await?.stdout;

    assert_has(&report, "warn  other handlers: default/aws-node-termination-handler may drain");
    assert_has(&report, "warn  other repairers: default/repairing, default/self-node-remediation-ds may repair");
    Ok(())
}

#[tokio::test]
async fn the_hook_deletes_a_validating_webhook_that_nothing_has_pruned() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    validating_webhook(&bed).await?;

    run_hook(&bed, &install(&bed, &[]).await?).await?;

    assert_eq!(bed.list(VALIDATING).await?, [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn before_an_upgrade_the_hook_gives_the_secret_an_owner_that_outlasts_the_webhook() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    let (earlier, command) = (validating_webhook(&bed).await?, install(&bed, &[]).await?);
    bed.delete(CONFIGURATION).await?;
    let is_service = |it: &Value| it["kind"] == "Service" && it["metadata"]["name"] == "lifeboat-guard";
    bed.apply_all(render_chart(ENABLED).await?.into_iter().filter(is_service)).await?;
    secret_without_a_token(&bed).await?;
    let owner = lifeboat_testbed::rollouts::controlled_by(&earlier);
    bed.patch(SECRET, json!({"metadata": {"ownerReferences": [owner]}})).await?;

    run_hook(&bed, &command).await?;

    let secret = bed.get(SECRET).await?;
    assert_eq!(Vec::from_iter(items(&secret["metadata"]["ownerReferences"]).iter().map(|it| &it["kind"])), ["Service"]);
    Ok(())
}

#[tokio::test]
async fn doctor_warns_of_a_validating_webhook_that_points_at_lifeboat() -> Result<()> {
    let bed = without_controllers(&[]).await?;
    validating_webhook(&bed).await?;

    let report = bed.cli(&["doctor"]).await?.stdout;

    assert_has(&report, "warn  eviction guard: lifeboat-guard registers it as a validating webhook");
    Ok(())
}

#[tokio::test]
async fn doctor_fails_karpenter_only_if_it_reads_lifeboats_queue() -> Result<()> {
    let bed = without_controllers(&[]).await?;
    let (_lifeboat, url) = (bed.lifeboat().leading().await?, bed.aws.queue_url());
    let ours = url.rsplit('/').next().expect("a name");
    let given = |name, container: Value| {
        deployment(name, 1)
            .with_spec(json!({"containers": [container.with(json!({"name": "app", "image": "karpenter"}))]}))
    };
    let from_a_map = json!({"configMapKeyRef": {"name": "settings", "key": "queue"}});
    bed.apply(karpenter("apart", "INTERRUPTION_QUEUE", &format!("not-{ours}"))).await?;
    doctor_says(&bed, "ok    Karpenter's queue").await?;

    bed.post(
        "/api/v1/namespaces/default/configmaps",
        &json!({"metadata": {"name": "settings"}, "data": {"queue": ours}}),
    )
    .await?;
    bed.apply_all([
        karpenter("by-variable", "INTERRUPTION_QUEUE", ours),
        given("by-flag", json!({"args": [format!("--interruption-queue={ours}")]})),
        given("by-map", json!({"env": [{"name": "INTERRUPTION_QUEUE", "valueFrom": from_a_map}]})),
    ])
    .await?;

    let report = bed.cli(&["doctor"]).await?.stdout;
    for name in ["by-variable", "by-flag", "by-map"] {
        assert_has(&report, &format!("FAIL  Karpenter's queue: default/{name} and Lifeboat both read {ours}"));
    }
    Ok(())
}

#[tokio::test]
async fn doctor_advises_the_guard_where_karpenter_runs() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    let unguarded = bed.lifeboat().leading().await?;
    bed.apply(karpenter("karpenter", "LOG_LEVEL", "info")).await?;
    doctor_says(&bed, "warn  Karpenter: the eviction guard is off").await?;

    unguarded.signal("TERM")?;
    let _guarded = Guard::start(&bed, "{}").await?;

    doctor_says(&bed, "ok    Karpenter: the eviction guard is on").await.map(drop)
}

#[tokio::test]
async fn doctor_warns_of_local_traffic_only_where_karpenter_has_nodes() -> Result<()> {
    let bed = without_controllers(&[]).await?;
    bed.fleet.add_all(&["a"], Platform::Ec2).await?;
    let balanced = |name, policy: &str| {
        service(name).with(json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": policy}}))
    };
    bed.apply_all([balanced("anywhere", "Cluster"), balanced("edge", "Local")]).await?;
    assert!(!bed.cli(&["doctor"]).await?.stdout.contains("Karpenter"));

    bed.patch(&format!("{NODES}/a"), json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}})).await?;

    let expected = "warn  Karpenter and balancers: externalTrafficPolicy is Local on 1 Service, such as default/edge";
    doctor_says(&bed, expected).await.map(drop)
}

#[tokio::test]
async fn doctor_tells_a_guard_that_answers_from_one_that_the_api_server_cannot_reach() -> Result<()> {
    let bed = without_controllers(ENABLED).await?;
    let _guard = Guard::start(&bed, "{}").await?;
    doctor_says(&bed, "ok    eviction guard: lifeboat-guard is registered, and answered a dry-run eviction").await?;

    let nowhere = format!("https://127.0.0.1:1{}", lifeboat_testbed::guard::PATH);
    let change = json!([{"op": "replace", "path": "/webhooks/0/clientConfig/url", "value": nowhere}]);
    bed.send("PATCH", CONFIGURATION, "application/json-patch+json", &change).await?;

    doctor_says(&bed, "FAIL  eviction guard: lifeboat-guard is registered, but did not answer").await.map(drop)
}
