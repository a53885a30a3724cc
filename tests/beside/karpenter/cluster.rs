//! A testbed whose nodes Karpenter launches.

use std::ops::Deref;

use lifeboat_testbed::{eventually, fleet::Platform, kwok};
use tokio::task::JoinSet;

use crate::{comparison::deploy, prelude::*};

const POOL: &str = "/apis/karpenter.sh/v1/nodepools/default";
const CLASS: &str = "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses/default";
const CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";

/// What a scenario chooses of the one NodePool. All else is Karpenter's default.
pub struct Pool {
    /// The sizes of its machines, in CPUs.
    pub sizes: &'static [u32],
    pub capacity_type: &'static str,
    pub expire_after: &'static str,
}

impl Default for Pool {
    fn default() -> Self {
        Self { sizes: &[64], capacity_type: "on-demand", expire_after: "Never" }
    }
}

pub struct Karpenter {
    _program: Program,
    _machines: JoinSet<()>,
    bed: Testbed,
}

impl Deref for Karpenter {
    type Target = Testbed;

    fn deref(&self) -> &Testbed {
        &self.bed
    }
}

impl Karpenter {
    /// Until [`Self::end_setup`], nodes register at once, and Karpenter neither consolidates nor replaces them.
    pub async fn start(bed: Testbed, pool: Pool) -> Result<Self> {
        let mut command = bed.plane.command(given("KARPENTER")?);
        install_crds(&bed, &given("KARPENTER_CRDS")?).await?;
        bed.apply(cluster_object("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "default", json!({}))).await?;
        bed.apply(pool.manifest()).await?;
        command.args([
            "--disable-leader-election=true",
            &format!("--metrics-port={}", free_port()),
            &format!("--health-probe-port={}", free_port()),
        ]);
        let program = Program::start(&bed, "karpenter", &mut command)?;
        Ok(Self { _program: program, _machines: kwok::supply_machines(&bed.fleet), bed })
    }

    /// Deploys workloads that fit one machine, and has an EC2 instance of this name register for their NodeClaim.
    ///
    /// A spot warning names an instance, which the kwok provider's own Nodes do not have.
    pub async fn deploy_on_ec2(&self, node: &str, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        self.set_launch_time("24h").await?;
        let register = async {
            let is_launched = |claim: &Value| claim["status"]["providerID"].is_string();
            let launched = async || self.list(CLAIMS).await.ok()?.into_iter().find(is_launched);
            let claim = eventually("a NodeClaim is launched", 120, launched).await?;
            self.fleet.add_all(&[node], Platform::Ec2).await?;
            let status = json!({"status": {"providerID": self.node(node).await?["spec"]["providerID"]}});
            self.patch(&format!("{CLAIMS}/{}/status", text(&claim["metadata"]["name"])), status).await
        };
        tokio::try_join!(deploy(self, objects), register).map(drop)
    }

    /// Checks that there are this many nodes, and returns the name of one. From now on a node takes 10 s to register, and
    /// the pool has the default budget.
    pub async fn end_setup(&self, nodes: usize) -> Result<String> {
        let is_initialized = |node: &Value| node["metadata"]["labels"]["karpenter.sh/initialized"] == "true";
        let initialized = async || self.list(NODES).await.ok().filter(|all| all.iter().all(is_initialized));
        let all = eventually("Karpenter has initialized its nodes", 120, initialized).await?;
        let claims = self.list(CLAIMS).await?.len();
        ensure!((all.len(), claims) == (nodes, nodes), "{} nodes and {claims} NodeClaims, not {nodes}", all.len());
        self.set_launch_time("10s").await?;
        self.change_pool(json!({"disruption": {"budgets": [{"nodes": "10%"}]}})).await?;
        Ok(text(&all[0]["metadata"]["name"]).to_owned())
    }

    pub async fn set_launch_time(&self, time: &str) -> Result<()> {
        self.patch(CLASS, json!({"spec": {"nodeRegistrationDelay": time}})).await
    }

    pub async fn change_pool(&self, spec: Value) -> Result<()> {
        self.patch(POOL, json!({"spec": spec})).await
    }

    pub async fn delete_claim_of(&self, node: &str) -> Result<()> {
        let provider_id = self.node(node).await?["spec"]["providerID"].take();
        let claim = self.list(CLAIMS).await?.into_iter().find(|claim| claim["status"]["providerID"] == provider_id);
        self.delete(&format!("{CLAIMS}/{}", text(&claim.context("it has no NodeClaim")?["metadata"]["name"]))).await
    }

    /// The NodeClaims whose machines have been bought, and have not registered yet.
    pub async fn launches_under_way(&self) -> Result<usize> {
        Ok(self.list(CLAIMS).await?.iter().filter(|claim| claim["status"]["nodeName"].is_null()).count())
    }
}

impl Pool {
    fn manifest(&self) -> Value {
        let types = Vec::from_iter(self.sizes.iter().map(|cpus| format!("c-{cpus}x-amd64-linux")));
        let one_of = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
        let template = json!({
            "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
            "expireAfter": self.expire_after,
            "requirements": [
                one_of("node.kubernetes.io/instance-type", json!(types)),
                one_of("karpenter.sh/capacity-type", json!([self.capacity_type])),
                one_of("topology.kubernetes.io/zone", json!(["test-zone-a"])),
            ],
        });
        let disruption = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]});
        let spec = json!({"template": {"spec": template}, "disruption": disruption});
        cluster_object("karpenter.sh/v1", "NodePool", "default", spec)
    }
}
