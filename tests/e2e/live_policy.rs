//! A policy that changes while the controller runs, and the commands that read one.

use std::os::unix::fs::symlink;

use crate::prelude::*;

/// Replaces the policy as a kubelet replaces a mounted ConfigMap: by renaming a link to a new folder.
fn mount(bed: &Testbed, version: &str, policy: &str) -> Result<String> {
    let path = |name: &str| bed.plane.path(name);
    std::fs::create_dir(path(version))?;
    std::fs::write(path(version).join("policy.yaml"), policy)?;
    symlink(version, path("..new"))?;
    std::fs::rename(path("..new"), path("..data"))?;
    if !path("policy.yaml").exists() {
        symlink("..data/policy.yaml", path("policy.yaml"))?;
    }
    Ok(format!("--policy={}", path("policy.yaml").display()))
}

/// A window that has just closed, and opens again in about a day.
fn closed_window() -> String {
    format!("[{{schedule: '{}', duration: 1m}}]", from_now(-300).strftime("%M %H * * *"))
}

#[tokio::test]
async fn a_new_policy_applies_to_a_waiting_drain_by_a_label_that_the_old_one_did_not_read() -> Result<()> {
    let bed = Testbed::with_nodes(&["chosen", "other"]).await?;
    let closed = format!("{{windows: {}}}", closed_window());
    let _lifeboat = bed.lifeboat().flags(&[mount(&bed, "1", &format!("rules: [{closed}]"))?]).leading().await?;
    bed.apply_all(["chosen", "other"].map(|node| node_drain(node, node))).await?;
    assert_has(&bed.event("other", "DrainScheduled").await?, "waits for the window that opens at");

    // A node whose label was not cached yet would match this too.
    let selector = "{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [other]}]}";
    mount(&bed, "2", &format!("rules: [{closed}, {{nodeSelector: {selector}, windows: []}}]"))?;

    bed.record_in("chosen", "Drained").await?;
    bed.event("lifeboat", "PolicyReloaded").await?;
    assert!(!bed.fleet.lock().cordoned_at.contains_key("other"));
    Ok(())
}

#[tokio::test]
async fn a_bad_policy_leaves_the_last_good_one_and_is_reported_until_it_is_mended() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    run_pods(&bed, [pod("slow", "a")]).await?;
    let lifeboat = bed.lifeboat().flags(&[mount(&bed, "1", "rules: [{maxGrace: 7}]")?]).leading().await?;

    mount(&bed, "2", "rules:\n  - maxUnavailable: 120%\n")?;

    assert_has(&bed.event("lifeboat", "PolicyRefused").await?, "`120%` is not a limit");
    assert_has(&doctor_says(&bed, "FAIL  policy").await?.stdout, "line 2");
    assert_eq!(lifeboat.metric("policy_refused").await, 1.0);
    bed.warn("a", 120);
    assert_eq!(grace_given(&bed, "slow").await?, 7);
    mount(&bed, "3", "rules: [{maxGrace: 7}]")?;
    lifeboat.metric_reaches("policy_refused", 0.0).await
}

async fn idle() -> Result<Testbed> {
    Testbed::start(Options { controllers: false, ..Options::default() }).await
}

/// Waits until the policy's Lease has exactly this file.
async fn published(bed: &Testbed, file: &str) -> Result<()> {
    let is_there = async || {
        let lease = bed.get("/apis/coordination.k8s.io/v1/namespaces/lifeboat/leases/lifeboat-policy").await.ok()?;
        let found = lifeboat_cluster::store::leases::published_policy(&serde_json::from_value(lease).ok()?)?;
        (found == file.as_bytes()).then_some(())
    };
    eventually("the policy is published", 60, is_there).await
}

/// Runs a controller with this policy, and ends it.
async fn has_run_with(bed: &Testbed, policy: &str) -> Result<()> {
    let lifeboat = bed.lifeboat().policy(policy)?.leading().await?;
    published(bed, policy).await?;
    lifeboat.signal("TERM")?;
    lifeboat.logs("handed over").await.map(drop)
}

#[tokio::test]
async fn a_file_that_becomes_blank_does_not_bring_back_the_defaults() -> Result<()> {
    let bed = idle().await?;
    let lifeboat = bed.lifeboat().flags(&[mount(&bed, "first", "rules: [{action: ignore}]")?]).leading().await?;

    for (version, blank) in ["", "\n", "null\n", "# rules: []\n"].into_iter().enumerate() {
        mount(&bed, &format!("blank-{version}"), blank)?;
        lifeboat.metric_reaches("policy_refused", 1.0).await?;
        assert_eq!(lifeboat.metric("policy_reloads_total").await, 0.0, "{blank:?}");
        mount(&bed, &format!("mended-{version}"), "rules: [{action: ignore}]")?;
        lifeboat.metric_reaches("policy_refused", 0.0).await?;
    }

    assert_has(&bed.event("lifeboat", "PolicyRefused").await?, "it has become empty");
    Ok(())
}

#[tokio::test]
async fn a_replica_that_restarts_with_a_bad_file_goes_by_the_last_good_policy_and_says_so() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    run_pods(&bed, [pod("slow", "a")]).await?;
    has_run_with(&bed, "rules: [{maxGrace: 7}]").await?;

    let lifeboat = bed.lifeboat().policy("rules: [{maxGrase: 8}]")?.leading().await?;

    assert_has(&lifeboat.logs("the last good policy still applies").await?, "maxGrase");
    assert_has(&bed.event("lifeboat", "PolicyRefused").await?, "maxGrase");
    assert_eq!(lifeboat.metric("policy_refused").await, 1.0);
    doctor_says(&bed, "FAIL  policy").await?;
    assert_has(&bed.cli(&["status"]).await?.stdout, "maxGrase");
    bed.warn("a", 120);
    assert_eq!(grace_given(&bed, "slow").await?, 7);
    published(&bed, "rules: [{maxGrace: 7}]").await
}

#[tokio::test]
async fn a_standby_whose_file_is_missing_follows_the_leaders_policy_until_the_file_comes() -> Result<()> {
    let (bed, [first, second, own]) = (idle().await?, ["guardTimeout: 1m", "guardTimeout: 2m", "guardTimeout: 3m"]);
    let leader = bed.lifeboat().flags(&[mount(&bed, "1", first)?]).leading().await?;
    published(&bed, first).await?;
    let standby = bed.lifeboat().flags(&["--policy=late.yaml"]).ready().await?;

    mount(&bed, "2", second)?;
    standby.logs("the new policy applies").await?;
    leader.signal("TERM")?;

    bed.event("lifeboat", "PolicyRefused").await?;
    published(&bed, second).await?;
    bed.plane.write("late.yaml", own)?;
    published(&bed, own).await
}

#[tokio::test]
async fn a_bad_file_stops_the_first_start_in_a_namespace() -> Result<()> {
    let bed = idle().await?;
    let mut lifeboat = bed.lifeboat().policy("rule: []")?.spawn().await?;

    let code = eventually("it exits", 120, async || lifeboat.process.exit_code()).await?;

    assert_eq!(code, 1);
    assert_has(&lifeboat.log(), "unknown field `rule`");
    Ok(())
}

#[tokio::test]
async fn the_largest_policy_that_is_accepted_is_published() -> Result<()> {
    let bed = idle().await?;
    let padded = |bytes: usize| format!("guardTimeout: 1m\n#{}", "x".repeat(bytes - 18));
    let lifeboat = bed.lifeboat().flags(&[mount(&bed, "1", &padded(100))?]).leading().await?;

    for bytes in [255 * 1024, 255 * 768] {
        mount(&bed, &bytes.to_string(), &padded(bytes))?;
        published(&bed, &padded(bytes)).await?;
    }

    mount(&bed, "too-large", &padded(255 * 1024 + 1))?;
    lifeboat.logs("it is larger than 255 KiB").await.map(drop)
}

#[tokio::test]
async fn no_other_bad_file_keeps_a_replica_from_restarting() -> Result<()> {
    let bed = with_metal_nodes(&["a"]).await?;
    has_run_with(&bed, "{}").await?;
    let flags = [
        format!("--redfish-inventory={}", bed.plane.write("bmcs.yaml", "bmc: []")?),
        format!("--webhook-template={}", bed.plane.write("body.j2", "{{ nod }}")?),
        format!("--fence-webhook-token-file={}", bed.plane.write("token", "a token")?),
        format!("--fence-webhook-ca-file={}", bed.plane.write("ca.crt", "")?),
        format!("--fence-webhook-url={}", bed.aws.server.url),
        format!("--webhook-url={}", bed.aws.server.url),
    ];

    let _lifeboat = bed.lifeboat().cloud(Vec::new()).flags(&flags).leading().await?;

    doctor_says(&bed, "FAIL  inventory: no BMC is read").await?;
    doctor_says(&bed, "FAIL  notifications: webhook template").await?;
    doctor_says(&bed, "FAIL  fence-webhook: cannot read the fence webhook's authorities").await.map(drop)
}

#[tokio::test]
async fn check_takes_the_running_policy_unless_it_is_given_one() -> Result<()> {
    let bed = Testbed::with_nodes(&["a", "spare"]).await?;
    bed.fleet.place(&["a"], 1, [deployment("web", 1)]).await?;
    let _lifeboat =
        bed.lifeboat().policy("workloads: [{namespaces: [default], replaceFirst: false}]")?.leading().await?;

    assert_has(&bed.cli(&["check"]).await?.stdout, "the policy turns replaceFirst off");
    assert_has(&bed.cli(&["check", "--policy", "/dev/null"]).await?.success()?, "0 workloads");
    Ok(())
}

#[tokio::test]
async fn a_pods_own_annotations_beat_the_rules_for_workloads() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let own = pod("own", "a").annotated("lifeboat.sh/max-grace", "9s").annotated("lifeboat.sh/order", -1);
    run_pods(&bed, [own.stops_in(2), pod("ruled", "a")]).await?;
    let _lifeboat = bed.lifeboat().policy("workloads: [{maxGrace: 5, order: 3}]")?.leading().await?;

    bed.warn("a", 120);

    assert_eq!((grace_given(&bed, "own").await?, grace_given(&bed, "ruled").await?), (9, 5));
    assert!(bed.fleet.first("own").gone_at.is_some_and(|gone| Some(gone) < bed.fleet.first("ruled").asked_at));
    Ok(())
}

#[tokio::test]
async fn the_policy_command_shows_what_applies_to_a_node() -> Result<()> {
    let bed = Testbed::with_nodes(&["a"]).await?;
    let rule = "{causes: [Manual], nodeSelector: {matchLabels: {kubernetes.io/os: linux}}, maxUnavailable: 10%}";
    let file = bed.plane.write("policy.yaml", format!("rules: [{rule}]"))?;

    let shown = bed.cli(&["policy", &file, "a"]).await?.success()?;

    assert_has(&shown, "Manual\n  action: drain\n  maxUnavailable: 10% of the nodes with kubernetes.io/os=linux\n");
    assert_has(&shown, "Maintenance\n  action: drain\n  maxUnavailable: 1 of all nodes\n");
    Ok(())
}

#[tokio::test]
async fn a_change_of_the_charts_policy_restarts_no_pod() -> Result<()> {
    let pods = async |flags| {
        let objects = render_chart(flags).await?;
        anyhow::Ok(objects.into_iter().find(|it| it["kind"] == "Deployment").map(|it| it["spec"]["template"].clone()))
    };

    let changed = pods(&["--set=policy.rules[0].maxUnavailable=10%"]).await?;

    assert!(changed.is_some() && changed == pods(&[]).await?);
    Ok(())
}

#[test]
fn a_policy_file_that_cannot_be_read_is_refused_with_its_path_and_the_cause() -> Result<()> {
    let fixtures = lifeboat_testbed::repository().join("tests/fixtures");
    for (name, cause) in [
        ("nowhere.yaml", "No such file"),
        ("aws", "Is a directory"),
        ("latin-1-policy.yaml", "UTF-8"),
        ("/dev/null", "it states nothing"),
    ] {
        let path = fixtures.join(name);
        let output =
            std::process::Command::new(lifeboat_testbed::replica::binary()).arg("policy").arg(&path).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(
            said.contains(&*path.to_string_lossy()) && said.contains(cause) && !said.contains("IO error"),
            "{said}"
        );
    }
    Ok(())
}
