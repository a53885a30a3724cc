//! The real binary on a real control plane, with the chart's service account. Each test has a testbed to itself.

mod agent;
mod aws;
mod azure;
mod balancers;
mod cancelling;
mod chaos;
mod chart;
mod checking;
mod clocks;
mod commands;
mod conditions;
mod connections;
mod costs;
mod credentials;
mod dead_nodes;
mod docs;
mod drain;
mod finish_first;
mod gating;
mod gcp;
mod grace;
mod guard;
mod guard_access;
mod guard_obstacles;
mod guard_setup;
mod health;
mod hooks;
mod install;
mod install_pages;
mod intake;
mod isolation;
mod leadership;
mod limits;
mod live_policy;
mod lost_notices;
mod manual;
mod monitoring;
mod moving;
mod news;
mod notifications;
mod outcomes;
mod overview;
mod pages;
mod pausing;
mod placeholders;
mod platforms;
mod reads;
mod redfish;
mod released;
mod replace_first;
mod replace_obstacles;
mod rollouts;
mod rolls;
mod tenants;
mod testbed;
mod true_records;
mod turns;
mod upgrade;
mod waiting;
mod withdrawal;
mod witnesses;

mod prelude {
    pub use anyhow::Result;
    pub use lifeboat_testbed::{
        NAMESPACE, Options, Replica, Testbed,
        admission::HungWebhooks,
        api::{BUDGETS, DEPLOYMENTS, HOLDERS, NODES, OWN_PODS, PODS, RECORDS, items, text},
        chart::render as render_chart,
        cloud::gcp::Gcp,
        eventually,
        fleet::{Machine, Platform, Power},
        manifests::*,
        notices::{self, from_now},
        pause,
        process::Output,
        server::{Fault, Sink},
        until,
    };
    pub use serde_json::{Value, json};

    pub const NO_BRAKE: &str = "brake: {percent: 100}\n";

    /// A testbed with these Compute Engine nodes.
    pub async fn on_gcp(nodes: &[&str]) -> Result<(Testbed, Gcp)> {
        let bed = Testbed::start(Options::default()).await?;
        bed.fleet.add_all(nodes, Platform::Gce).await?;
        let gcp = Gcp::start(&bed).await?;
        Ok((bed, gcp))
    }

    pub fn log_entry(bed: &Testbed, sample: &str, node: &str) -> Value {
        notices::gcp(sample, node, &bed.fleet.instance_id(node), from_now(0), 0)
    }

    /// An EC2 machine that differs from the usual one.
    pub fn ec2_machine(change: impl FnOnce(&mut Machine)) -> Machine {
        let mut machine = Machine::new(Platform::Ec2);
        change(&mut machine);
        machine
    }

    /// Waits until the hook with this key is completed, and returns when that was.
    pub async fn completed(bed: &Testbed, hook: &str) -> Result<std::time::Instant> {
        let (at, result) = eventually("the hook is completed", 120, async || bed.aws.hook(hook).completed).await?;
        assert_eq!(result, "CONTINUE");
        Ok(at)
    }

    pub async fn is_tainted(bed: &Testbed, node: &str) -> Result<bool> {
        Ok(bed.node(node).await?["spec"]["taints"].to_string().contains("out-of-service"))
    }

    /// Lifeboat has had every chance to force the node's pods, and asks for a fence instead.
    pub async fn is_not_forced(bed: &Testbed, node: &str) -> Result<Value> {
        let has_settled = |record: &Value| ["NeedsFence", "Completed"].contains(&text(&record["status"]["phase"]));
        let settled = async || bed.records(node).await.ok()?.into_iter().find(has_settled);
        let record = eventually(&format!("{node} has settled"), 120, settled).await?;

        assert!(record["status"]["phase"] == "NeedsFence" && !is_tainted(bed, node).await?, "{record:#}");
        Ok(record)
    }

    /// A testbed whose nodes no cloud knows. Each runs one pod of its name.
    pub async fn with_metal_nodes(nodes: &[&str]) -> Result<Testbed> {
        let bed = Testbed::on_metal(nodes).await?;
        run_pods(&bed, nodes.iter().map(|node| pod(node, node))).await.map(|()| bed)
    }

    pub async fn moves_off(bed: &Testbed, app: &str, node: &str) -> Result<()> {
        bed.fleet.serving(1, |pod| pod.app == app && pod.node != node).await
    }

    /// Waits until this app's oldest pod is asked to stop, and returns its grace.
    pub async fn grace_given(bed: &Testbed, app: &str) -> Result<u64> {
        eventually(&format!("{app} is asked to stop"), 120, async || bed.fleet.first(app).grace).await
    }

    /// Runs `doctor` until it prints this text.
    pub async fn doctor_says(bed: &Testbed, part: &str) -> Result<Output> {
        let report = async || Some(bed.cli(&["doctor"]).await.ok()?).filter(|output| output.stdout.contains(part));
        eventually(&format!("doctor says {part:?}"), 60, report).await
    }

    /// Has the API server refuse these operations on a resource with `message`, unless the expression `allowed` holds.
    pub async fn admit_only(
        bed: &Testbed,
        (resource, operations): (&str, &[&str]),
        allowed: &str,
        message: &str,
    ) -> Result<()> {
        const GROUP: &str = "admissionregistration.k8s.io/v1";
        let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "operations": operations, "resources": [resource]});
        let validation = json!({"expression": allowed, "message": message});
        let check = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
        bed.apply(cluster_object(GROUP, "ValidatingAdmissionPolicy", "rule", check)).await?;
        let binding = json!({"policyName": "rule", "validationActions": ["Deny"]});
        bed.apply(cluster_object(GROUP, "ValidatingAdmissionPolicyBinding", "rule", binding)).await
    }

    /// A dry run of the tests' own account is refused too, which shows when the policy is enforced.
    const ONLY_THE_TESTS: &str = "request.userInfo.username == 'admin' && !request.dryRun";

    /// Has the API server refuse every change that Lifeboat makes to a Node.
    pub async fn refuse_node_changes(bed: &Testbed, node: &str) -> Result<()> {
        admit_only(bed, ("nodes", &["UPDATE"]), ONLY_THE_TESTS, "nodes are frozen").await?;
        let (probe, change) = (format!("{NODES}/{node}?dryRun=All"), json!({"spec": {"unschedulable": true}}));
        until("the policy is enforced", async || bed.patch(&probe, change.clone()).await.is_err()).await
    }

    /// Has the API server refuse these operations on pods, of which `web` has one.
    pub async fn freeze_pods(bed: &Testbed, operations: &[&str]) -> Result<()> {
        admit_only(bed, ("pods", operations), ONLY_THE_TESTS, "images must be signed").await?;
        let probe = format!("{PODS}/{}?dryRun=All", bed.fleet.first("web").name);
        let change = json!({"metadata": {"labels": {"probe": "yes"}}});
        until("the policy is enforced", async || bed.patch(&probe, change.clone()).await.is_err()).await
    }

    /// Gives the node a condition that has lasted for an hour.
    pub async fn ails(bed: &Testbed, node: &str, kind: &str, status: &str, reason: &str) -> Result<()> {
        let since = format!("{:.0}", from_now(-3600));
        let condition = json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": since});
        bed.patch_lists(&format!("{NODES}/{node}/status"), json!({"status": {"conditions": [condition]}})).await
    }

    pub async fn open_budget(bed: &Testbed, name: &str) -> Result<()> {
        bed.patch(&format!("{BUDGETS}/{name}"), json!({"spec": {"minAvailable": 0}})).await
    }

    /// The entry of the first pod whose name begins with `name`.
    pub fn entry<'a>(record: &'a Value, name: &str) -> &'a Value {
        let found = items(&record["status"]["pods"]).iter().find(|pod| text(&pod["name"]).starts_with(name));
        found.unwrap_or_else(|| panic!("no entry for {name} in {record:#}"))
    }

    /// Waits until the node's record has this many workloads, none of which is still followed.
    pub async fn costs_are_known(bed: &Testbed, node: &str, workloads: usize) -> Result<Value> {
        let has_all = |record: &Value| {
            let entries = items(&record["status"]["workloads"]);
            entries.len() == workloads && entries.iter().all(|entry| entry["done"] == true)
        };
        let found =
            eventually("the costs are known", 120, async || bed.records(node).await.ok()?.into_iter().find(has_all))
                .await;
        let record = anyhow::Context::context(found, json!(bed.records(node).await?).to_string())?;
        // `report` reads the API server's cache.
        let (cached, version) = (format!("{RECORDS}?resourceVersion=0"), |it: &Value| {
            text(&it["metadata"]["resourceVersion"]).parse::<u64>().ok()
        });
        let is_as_new =
            |it: &Value| it["metadata"]["uid"] == record["metadata"]["uid"] && version(it) >= version(&record);
        until("the cache has it", async || bed.list(&cached).await.is_ok_and(|all| all.iter().any(is_as_new))).await?;
        Ok(record)
    }

    /// A Job that fails for good when it loses a pod. The pod does not exit on SIGTERM.
    pub fn brittle_job(name: &str) -> Value {
        job(name).with(json!({"spec": {"podFailurePolicy": null}})).grace(1).stops_in(600)
    }

    pub fn recreating(deployment: Value) -> Value {
        deployment.with(json!({"spec": {"strategy": {"type": "Recreate"}}}))
    }

    /// Its words, on one line.
    pub fn words(screen: &str) -> String {
        screen.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn outcomes(record: &Value, outcome: &str) -> usize {
        items(&record["status"]["pods"]).iter().filter(|pod| pod["outcome"] == outcome).count()
    }

    pub fn time(value: &Value) -> lifeboat_core::util::time::Timestamp {
        text(value).parse().expect("a time")
    }

    pub fn path_of(record: &Value) -> String {
        format!("{RECORDS}/{}", text(&record["metadata"]["name"]))
    }

    /// Creates pods that name their node, and waits until they are Ready.
    pub async fn run_pods(bed: &Testbed, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let objects: Vec<_> = objects.into_iter().collect();
        let pods = objects.iter().filter(|object| object["kind"] == "Pod");
        let names: Vec<_> = pods.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect();
        bed.apply_all(objects).await?;
        bed.fleet.serving(names.len(), |pod| names.contains(&pod.name)).await?;
        budgets_are_current(bed).await
    }

    pub async fn budgets_are_current(bed: &Testbed) -> Result<()> {
        let is_current = |budget: &Value| budget["status"]["observedGeneration"] == budget["metadata"]["generation"];
        until("the budgets have a status", async || bed.list(BUDGETS).await.is_ok_and(|all| all.iter().all(is_current)))
            .await
    }

    /// Waits until a pod's entry gives this reason, and returns the record.
    pub async fn waits_for(bed: &Testbed, node: &str, pod: &str, reason: &str) -> Result<Value> {
        let says = |entry: &Value| text(&entry["name"]).starts_with(pod) && text(&entry["reason"]).contains(reason);
        let find =
            async || bed.records(node).await.ok()?.into_iter().find(|r| items(&r["status"]["pods"]).iter().any(says));
        eventually(&format!("{pod} waits for {reason:?}"), 120, find).await
    }

    pub async fn unmarked(bed: &Testbed, node: &str) -> Result<()> {
        until(&format!("{node} has no mark"), async || !bed.is_marked(node).await).await
    }

    pub async fn queue_is_empty(bed: &Testbed) -> Result<()> {
        until("the queue is empty", async || bed.aws.depth() == 0).await
    }

    /// The `--kubeconfig` flag of someone who has only the chart's view, drain or fence role.
    pub async fn person(bed: &Testbed, role: &str) -> Result<String> {
        let metadata = json!({"name": role, "namespace": "default"});
        bed.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let flags = [format!("--clusterrole=lifeboat-{role}"), format!("--serviceaccount=default:{role}")];
        bed.plane.run("kubectl", &["create", "clusterrolebinding", role, &flags[0], &flags[1]]).await?.success()?;
        Ok(format!("--kubeconfig={}", bed.plane.kubeconfig_for("default", role, bed.plane.port).await?.display()))
    }

    /// Runs a command on a terminal, where someone types `answer`.
    pub async fn on_a_terminal(bed: &Testbed, arguments: &str, answer: &str) -> Result<Output> {
        let command = format!("{} {arguments}", lifeboat_testbed::replica::binary().display());
        let mut shell = bed.plane.command("sh");
        shell.args(["-c", r#"echo "$0" | script --quiet --return --command "$1" /dev/null"#, answer, &command]);
        lifeboat_testbed::process::run(shell).await
    }

    /// Waits until a record of the node is blocked for this reason, with this text in the message.
    pub async fn blocked(bed: &Testbed, node: &str, reason: &str, part: &str) -> Result<()> {
        let is_so =
            |it: &Value| it["type"] == "Blocked" && it["reason"] == reason && text(&it["message"]).contains(part);
        let has_it = |record: &Value| items(&record["status"]["conditions"]).iter().any(is_so);
        let found = until(reason, async || bed.records(node).await.is_ok_and(|all| all.iter().any(has_it))).await;
        anyhow::Context::context(found, json!(bed.records(node).await?).to_string())
    }

    /// The text of the first notification that has this part.
    pub async fn notified(sink: &Sink, part: &str) -> Result<String> {
        let find = async || sink.received.lock().iter().map(|it| it.body.clone()).find(|body| body.contains(part));
        eventually(&format!("a notification has {part:?}"), 60, find).await
    }

    /// Waits until so many pods are detached.
    pub async fn detached(bed: &Testbed, count: usize) -> Result<()> {
        let is_so = async || bed.fleet.count(|pod| pod.detached && pod.gone_at.is_none()) == count;
        until(&format!("{count} pods are detached"), is_so).await
    }

    pub async fn join_pool(bed: &Testbed, node: &str, pool: &str) -> Result<()> {
        bed.patch(&format!("{NODES}/{node}"), json!({"metadata": {"labels": {"pool": pool}}})).await
    }

    pub async fn no_pod_is_told(bed: &Testbed) -> Result<()> {
        let is_untold = |pod: &Value| pod["metadata"]["annotations"]["lifeboat.sh/cause"].is_null();
        until("no pod is told", async || bed.list(PODS).await.is_ok_and(|all| all.iter().all(is_untold))).await
    }

    /// Waits until no pod is detached and no holder exists.
    pub async fn nothing_is_held(bed: &Testbed) -> Result<()> {
        detached(bed, 0).await?;
        until("no holder is left", async || bed.list(HOLDERS).await.is_ok_and(|all| all.is_empty())).await
    }

    /// The Deployment's own arguments, with its ConfigMap where a kubelet would mount it.
    pub async fn rendered_arguments(bed: &Testbed) -> Result<Vec<String>> {
        let files = bed.get("/api/v1/namespaces/lifeboat/configmaps/lifeboat").await?;
        let policy = bed.plane.write("mounted.yaml", text(&files["data"]["policy.yaml"]))?;
        let deployment = bed.get("/apis/apps/v1/namespaces/lifeboat/deployments/lifeboat").await?;
        let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
        assert_eq!(arguments[0], "run");
        Ok(arguments[1..].iter().map(|argument| text(argument).replace("/etc/lifeboat/policy.yaml", &policy)).collect())
    }

    #[track_caller]
    pub fn assert_has(text: &str, part: &str) {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
