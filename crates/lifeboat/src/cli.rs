//! The command line.

use std::{ffi::OsString, fmt::Display, net::SocketAddr, path::PathBuf};

use anyhow::Context;
use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser};
use kube::config::{KubeConfigOptions, Kubeconfig};
use lifeboat_api::names;
use lifeboat_cluster::{Occasion, kube::Kube};
use lifeboat_core::{
    model::{labels::Labels, notice::Cause, pause::Author, provider_id::Cloud},
    policy::MaxUnavailable,
    predict::RiskKind,
    util::time::{Shift, SignedDuration, Timestamp, parse_any_duration, parse_duration},
};

/// Gets pods off Kubernetes nodes that are about to die, or already have.
#[derive(Parser)]
#[command(name = "lifeboat", version, after_help = "Exit codes: 0 fine, 1 error, 2 bad usage, 3 problems found.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Kubeconfig file [default: KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, global = true, env = "LIFEBOAT_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long, global = true, env = "LIFEBOAT_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the controller
    Run(Box<RunArgs>),
    /// Show the leader, what it can reach, and every drain
    Status(StatusArgs),
    /// Say which workloads past drains harmed, for how long and why
    Report(ReportArgs),
    /// Drain nodes, together or a few at a time
    Drain(DrainArgs),
    /// Have the controller end some drains and uncordon the nodes
    Cancel(CancelArgs),
    /// Hold planned drains until `lifeboat resume`
    Pause(PauseArgs),
    /// End a pause
    Resume(ResumeArgs),
    /// State that a machine is off, so that its pods are force-deleted
    Fence(FenceArgs),
    /// Tell what happened to a node or a pod, even after it is gone
    Explain(ExplainArgs),
    /// Do what `cancel` does, but by itself, when no controller runs
    Release(ReleaseArgs),
    /// Predict what an interruption would break
    Check(CheckArgs),
    /// Validate a policy, and show what it comes to for a node
    Policy(ShowPolicyArgs),
    /// Test the installation, and give a fix for each fault
    Doctor(DoctorArgs),
    /// Relay the notices that the cloud gives inside this machine. The chart runs this on each node
    #[command(hide = true)]
    Agent(AgentArgs),
    /// Give the eviction guard a certificate and a token, and have the API server use them. The chart runs this
    #[command(hide = true)]
    GuardCertificate(GuardCertificateArgs),
    /// Print the CRDs: NodeDrain, PodHolder and AgentReport
    Crd,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub sources: SourcesArgs,
    /// Compute Engine endpoint. A plain-HTTP one gets no credentials
    #[arg(long, env = "LIFEBOAT_GCE_ENDPOINT", value_name = "URL")]
    pub gce_endpoint: Option<String>,
    /// Read and cut the power of Azure machines, with workload identity. AKS's notices need no flag
    #[arg(long, env = "LIFEBOAT_AZURE", value_parser = BoolishValueParser::new())]
    pub azure: bool,
    /// Resource Manager endpoint, for another Azure cloud
    #[arg(long, env = "LIFEBOAT_AZURE_ENDPOINT", value_name = "URL")]
    pub azure_endpoint: Option<String>,
    /// YAML file that lists the Redfish BMCs. It is read again when it changes
    #[arg(long, env = "LIFEBOAT_REDFISH_INVENTORY", value_name = "FILE")]
    pub redfish_inventory: Option<PathBuf>,
    /// Namespace of the Lease [default: the pod's or the kubeconfig's]
    #[arg(long, short, env = "LIFEBOAT_NAMESPACE")]
    pub namespace: Option<String>,
    /// This replica's own node
    #[arg(long, env = "LIFEBOAT_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// This replica's own pod, which it drains last
    #[arg(long, env = "LIFEBOAT_POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,
    /// Where to serve /metrics, /healthz (the work loops turn) and /readyz (the caches are synced). The default serves
    /// IPv4 too, or IPv4 alone where the kernel has no IPv6
    #[arg(long, env = "LIFEBOAT_LISTEN", value_name = "ADDR", default_value = "[::]:8080")]
    pub listen: SocketAddr,
    /// Where to serve the eviction guard, at /evictions/TOKEN
    #[arg(long, env = "LIFEBOAT_GUARD_LISTEN", value_name = "ADDR", requires = "guard_tls_dir")]
    pub guard_listen: Option<SocketAddr>,
    /// Folder with the guard's tls.crt, tls.key and token, which are read again when they change
    #[arg(long, env = "LIFEBOAT_GUARD_TLS_DIR", value_name = "DIR", requires = "guard_listen")]
    pub guard_tls_dir: Option<PathBuf>,
    /// Report each cloud machine that has no agent, or only those with these labels. Agents are heard without this too
    #[arg(long, env = "LIFEBOAT_EXPECT_AGENTS", value_name = "KEY=VALUE,...", num_args = 0..=1, default_missing_value = "", value_parser = labels)]
    pub expect_agents: Option<Labels>,
    /// Image of the placeholder pods that the rule key reserveCapacity makes
    #[arg(
        long,
        env = "LIFEBOAT_PLACEHOLDER_IMAGE",
        value_name = "IMAGE",
        default_value = "registry.k8s.io/pause:3.10"
    )]
    pub placeholder_image: String,
    /// Their PriorityClass
    #[arg(
        long,
        env = "LIFEBOAT_PLACEHOLDER_PRIORITY_CLASS",
        value_name = "NAME",
        default_value = "lifeboat-placeholder"
    )]
    pub placeholder_priority_class: String,
    #[command(flatten)]
    pub policy: PolicyFileArgs,
    /// Report what would be done, and change no node, pod, hook or machine. Takes the Lease lifeboat-dry-run, and needs a
    /// queue of its own
    #[arg(long, env = "LIFEBOAT_DRY_RUN", value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// Base URL of a fence webhook, for machines that no cloud knows
    #[arg(
        long,
        env = "LIFEBOAT_FENCE_WEBHOOK_URL",
        value_name = "URL",
        requires = "fence_webhook_token_file",
        hide_env_values = true
    )]
    pub fence_webhook_url: Option<String>,
    /// File with the fence webhook's bearer token
    #[arg(long, env = "LIFEBOAT_FENCE_WEBHOOK_TOKEN_FILE", value_name = "FILE")]
    pub fence_webhook_token_file: Option<PathBuf>,
    /// PEM file with the only authorities trusted for the fence webhook
    #[arg(long, env = "LIFEBOAT_FENCE_WEBHOOK_CA_FILE", value_name = "FILE")]
    pub fence_webhook_ca_file: Option<PathBuf>,
    #[command(flatten)]
    pub webhook: WebhookArgs,
    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Args)]
pub struct AgentArgs {
    /// The node that it runs on
    #[arg(long, env = "LIFEBOAT_NODE_NAME", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node_name: String,
    /// aws, gcp or azure [default: what the Node's providerID says]
    #[arg(long, env = "LIFEBOAT_CLOUD", value_parser = one_of::<Cloud>)]
    pub cloud: Option<Cloud>,
    /// Base URL of the machine's metadata service
    #[arg(long, env = "LIFEBOAT_METADATA_ENDPOINT", value_name = "URL", default_value = lifeboat_metadata::DEFAULT_ENDPOINT)]
    pub metadata_endpoint: String,
    /// On Google Cloud, the time from a preemption's notice to its end: 120s for a machine that was created with that notice
    #[arg(long, env = "LIFEBOAT_PREEMPTION_NOTICE", value_name = "DURATION", default_value = "30s", value_parser = notice_seconds)]
    pub preemption_notice: u16,
    #[command(flatten)]
    pub log: LogArgs,
}

#[derive(Args)]
pub struct LogArgs {
    #[arg(long, env = "LIFEBOAT_LOG_FORMAT", default_value = "text")]
    pub log_format: Format,
    /// error, warn, info or debug
    #[arg(long, env = "LIFEBOAT_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
}

#[derive(Args)]
pub struct SourcesArgs {
    /// SQS queue to read. Also enables EC2 power readings
    #[arg(long, env = "LIFEBOAT_SQS_QUEUE_URL", value_name = "URL")]
    pub sqs_queue_url: Option<String>,
    /// Pub/Sub subscription to read, as projects/P/subscriptions/S. Also enables Compute power readings
    #[arg(long, env = "LIFEBOAT_PUBSUB_SUBSCRIPTION", value_name = "NAME")]
    pub pubsub_subscription: Option<String>,
}

#[derive(Args)]
pub struct WebhookArgs {
    /// Where to post notifications
    #[arg(long, env = "LIFEBOAT_WEBHOOK_URL", value_name = "URL", hide_env_values = true)]
    pub webhook_url: Option<String>,
    /// Its headers, as a JSON object
    #[arg(long, env = "LIFEBOAT_WEBHOOK_HEADERS", value_name = "JSON", hide_env_values = true)]
    pub webhook_headers: Option<String>,
    /// Jinja template for its body [default: a Slack message]
    #[arg(long, env = "LIFEBOAT_WEBHOOK_TEMPLATE", value_name = "FILE")]
    pub webhook_template: Option<PathBuf>,
    /// Proxy for it
    #[arg(long, env = "LIFEBOAT_WEBHOOK_PROXY", value_name = "URL", hide_env_values = true)]
    pub webhook_proxy: Option<String>,
    /// The events to post, such as blocked,needs-fence [default: all but started and finished; with a template, only those]
    #[arg(long, env = "LIFEBOAT_WEBHOOK_EVENTS", value_name = "EVENTS", value_delimiter = ',', value_parser = one_of::<Occasion>)]
    pub webhook_events: Vec<Occasion>,
    /// Post only about drains with these causes, such as Interruption,Unreachable [default: all]
    #[arg(long, env = "LIFEBOAT_WEBHOOK_CAUSES", value_name = "CAUSES", value_delimiter = ',', value_parser = one_of::<Cause>)]
    pub webhook_causes: Vec<Cause>,
    /// What notifications call this cluster
    #[arg(long, env = "LIFEBOAT_CLUSTER_NAME", value_name = "NAME")]
    pub cluster_name: Option<String>,
}

#[derive(Args)]
pub struct PolicyFileArgs {
    /// Policy file (YAML). `run` follows its changes. `check` also takes a file of the chart's values, and the running
    /// controller's policy without one
    #[arg(long, env = "LIFEBOAT_POLICY", value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
pub struct WhyArgs {
    /// Why you do this. It goes with your user name into the record, the Event and the notification
    #[arg(long, value_name = "TEXT", value_parser = short_reason)]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct NodesArgs {
    #[arg(value_name = "NODE", required_unless_present = "selector")]
    pub names: Vec<String>,
    /// The nodes that match this label selector
    #[arg(long, short = 'l', conflicts_with = "names", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub selector: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct OutputArgs {
    #[arg(long, short, default_value = "text")]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct NamespaceArgs {
    /// Show only this namespace's workloads [default: all that you may see]
    #[arg(long, short, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Moment {
    Ago(SignedDuration),
    At(Timestamp),
}

#[derive(Args)]
pub struct StatusArgs {
    /// Keep showing it as it changes
    #[arg(long, short)]
    pub watch: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct ReportArgs {
    /// How far back to look: 90m, 24h or 7d, or to a time such as 2026-03-01T09:00:00Z
    #[arg(long, default_value = "7d", value_name = "TIME", value_parser = moment)]
    pub since: Moment,
    /// Leave out the drains that began after this: a time ago, such as 2h, or one such as 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub until: Option<Moment>,
    #[command(flatten)]
    pub scope: NamespaceArgs,
    /// Show every pool and workload, and not only the first few
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct DrainArgs {
    #[command(flatten)]
    pub nodes: NodesArgs,
    /// Take turns: at most so many of these nodes, such as 2 or 10%, are unavailable at once. A drained node is
    /// unavailable until it is back from a reboot, or deleted. For a single node, the limit counts the whole cluster
    #[arg(long, value_name = "N")]
    pub max_unavailable: Option<MaxUnavailable>,
    /// The nodes are not coming back, so each turn ends as soon as the workloads are Ready elsewhere
    #[arg(long)]
    pub retire: bool,
    /// Do not wait for a window of the policy. Turns, budgets and a pause still hold
    #[arg(long)]
    pub now: bool,
    /// When the machines go, from now: 90, 90s or 2m. Without it, budgets are never overridden
    #[arg(long, value_parser = parse_duration, conflicts_with = "command")]
    pub deadline: Option<SignedDuration>,
    /// Create the records and return
    #[arg(long, conflicts_with = "command")]
    pub no_wait: bool,
    /// Show the order, and what each step would break. Changes nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub why: WhyArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    /// Run this for each node once it is drained, with LIFEBOAT_NODE set and no shell. If it fails, no further node begins.
    /// Unless a limit says otherwise, the nodes then go one at a time
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct CancelArgs {
    #[command(flatten)]
    pub nodes: NodesArgs,
    /// Do not ask before ending an urgent drain
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub why: WhyArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct PauseArgs {
    /// End the pause by itself after this long: 90, 30m or 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    pub lasting: Option<SignedDuration>,
    /// Hold urgent work too: no pod is moved off a machine that is going or dead
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub why: WhyArgs,
    #[command(flatten)]
    pub place: ResumeArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// The namespace that Lifeboat runs in [default: where its Lease is]
    #[arg(long, short, env = "LIFEBOAT_NAMESPACE")]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct ShowPolicyArgs {
    /// A policy file, or a file of the chart's values
    pub file: PathBuf,
    /// Show what applies to this node of the cluster
    pub node: Option<String>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct FenceArgs {
    pub node: String,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    /// Go on even if the cloud or the fence device reads the machine as on, because it is reading another machine. Do not
    /// wait for a reading either
    #[arg(long)]
    pub overrule_witness: bool,
    #[command(flatten)]
    pub why: WhyArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// A node, a record, an instance's id, or a pod as NAME or NAMESPACE/NAME
    pub name: String,
    #[command(flatten)]
    pub scope: NamespaceArgs,
    /// Show every record of the node, and every pod
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct ReleaseArgs {
    #[arg(required_unless_present_any = ["all", "remove_leases"])]
    pub node: Option<String>,
    /// Release every node
    #[arg(long, conflicts_with = "node")]
    pub all: bool,
    /// After an uninstall, delete the leader's Lease, such as lifeboat/lifeboat, and those beside it. That ends a pause
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with = "node", value_parser = leaders_lease)]
    pub remove_leases: Option<(String, String)>,
    /// Do not ask before ending an urgent drain
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub why: WhyArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct CheckArgs {
    /// [default: each node in turn]
    pub node: Option<String>,
    /// Ask what happens if all the nodes that match this label selector go at once
    #[arg(long, short = 'l', conflicts_with = "node", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub selector: Option<String>,
    /// Ask what happens if any one of the selected nodes goes, while the others stay
    #[arg(long, requires = "selector")]
    pub one_at_a_time: bool,
    #[command(flatten)]
    pub scope: NamespaceArgs,
    /// Show the notes too, and not only the errors
    #[arg(long)]
    pub all: bool,
    /// The kinds of risk that are errors, and make it exit with 3
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = one_of::<RiskKind>, default_value = "Downtime,LostWork,BarePod")]
    pub fail_on: Vec<RiskKind>,
    /// How much notice the interruption gives
    #[arg(long, default_value = "120s", value_parser = parse_duration)]
    pub notice: SignedDuration,
    #[command(flatten)]
    pub policy: PolicyFileArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Send a harmless test notice about this node through the queue, and time it
    #[arg(long, value_name = "NODE")]
    pub drill: Option<String>,
    /// Queue for the drill
    #[arg(long, env = "LIFEBOAT_SQS_QUEUE_URL", value_name = "URL")]
    pub sqs_queue_url: Option<String>,
    /// Topic for the drill, as projects/P/topics/T
    #[arg(long, value_name = "NAME")]
    pub pubsub_topic: Option<String>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct GuardCertificateArgs {
    /// The name of the guard's Service, its Secret and its MutatingWebhookConfiguration
    pub name: String,
    /// The namespace that Lifeboat runs in
    #[arg(long, short, env = "LIFEBOAT_NAMESPACE")]
    pub namespace: String,
    /// Leave the certificate and the caBundle to cert-manager, and keep the token in the Secret NAME-token
    #[arg(long)]
    pub token_only: bool,
}

impl ClusterArgs {
    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await?,
            (None, None) => {
                kube::Config::infer().await.context("no cluster to talk to: set KUBECONFIG or --kubeconfig")?
            }
        };
        Ok(config)
    }

    pub async fn connect(&self) -> anyhow::Result<Kube> {
        Kube::connect(self.config().await?)
    }
}

fn short_reason(text: &str) -> Result<String, String> {
    let limit = Author::LONGEST_REASON;
    (text.trim().len() <= limit).then(|| text.trim().to_owned()).ok_or(format!("keep it to {limit} bytes"))
}

fn labels(text: &str) -> Result<Labels, String> {
    let pair = |pair: &str| pair.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
    let is_plain = |(key, value): &(String, String)| !key.is_empty() && !key.ends_with('!') && !value.contains('=');
    let pairs = text.split(',').filter(|it| !it.trim().is_empty()).map(|it| pair(it).filter(is_plain));
    pairs.collect::<Option<_>>().ok_or_else(|| "write labels such as kubernetes.io/os=linux,pool=spot".to_owned())
}

fn notice_seconds(text: &str) -> Result<u16, String> {
    let seconds = u16::try_from(parse_duration(text)?.as_secs()).ok().filter(|seconds| (30..=3600).contains(seconds));
    seconds.ok_or_else(|| "Google gives 30s, or 120s to a machine that was created with that notice".to_owned())
}

fn one_of<T: strum::VariantArray + Display + Copy>(text: &str) -> Result<T, String> {
    let found = T::VARIANTS.iter().find(|word| word.to_string().eq_ignore_ascii_case(text.trim()));
    let words = || T::VARIANTS.iter().map(T::to_string).collect::<Vec<_>>().join(", ");
    found.copied().ok_or_else(|| format!("it is not one of {}", words()))
}

impl Moment {
    pub fn at(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(length) => now.minus(length),
            Self::At(time) => time,
        }
    }
}

fn moment(text: &str) -> Result<Moment, String> {
    let ago = parse_any_duration(text).filter(SignedDuration::is_positive).map(Moment::Ago);
    let moment = ago.or_else(|| text.trim().parse().ok().map(Moment::At));
    moment.ok_or_else(|| {
        "write a length of time such as 90m, 24h or 7d, or a time such as 2026-03-01T09:00:00Z".to_owned()
    })
}

fn leaders_lease(text: &str) -> Result<(String, String), String> {
    let parts = text
        .split_once('/')
        .filter(|(namespace, name)| !namespace.is_empty() && [names::LEASE, names::DRY_RUN_LEASE].contains(name));
    let (namespace, name) =
        parts.ok_or(format!("write NAMESPACE/{} or NAMESPACE/{}", names::LEASE, names::DRY_RUN_LEASE))?;
    Ok((namespace.to_owned(), name.to_owned()))
}
