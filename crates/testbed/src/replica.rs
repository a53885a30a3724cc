//! The real `lifeboat` binary, as a controller and as a command.

use std::{ops::Deref, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    NAMESPACE, Testbed,
    process::{self, Output, Process, free_port},
    until,
};

pub struct Replica {
    pub process: Process,
    /// Of its metrics and probes.
    pub port: u16,
}

/// A controller that is yet to be started.
pub struct Launch<'a> {
    bed: &'a Testbed,
    binary: PathBuf,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    api_port: u16,
}

/// The binary that `TESTBED_BINARY` names, or else the one that was built with the running test or tool.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("TESTBED_BINARY") {
        return path.into();
    }
    let own = std::env::current_exe().unwrap_or_default();
    own.ancestors().skip(1).map(|folder| folder.join("lifeboat")).find(|path| path.is_file()).unwrap_or_default()
}

impl Testbed {
    /// A controller that reads the emulated queue.
    pub fn lifeboat(&self) -> Launch<'_> {
        let (arguments, environment) = (vec!["run".to_owned()], self.aws.environment());
        Launch { bed: self, binary: binary(), arguments, environment, api_port: self.plane.port }
    }

    /// A command of the binary's, run as a cluster admin.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.plane.command(binary());
        command.args(arguments).env("AWS_ENDPOINT_URL", &self.aws.server.url);
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Result<Output> {
        process::run(self.command(arguments)).await
    }
}

impl Launch<'_> {
    pub fn flags(mut self, flags: &[impl AsRef<str>]) -> Self {
        self.arguments.extend(flags.iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    pub fn policy(self, policy: &str) -> Result<Self> {
        let path = self.bed.plane.write(&format!("policy-{}.yaml", fastrand::u32(..)), policy)?;
        Ok(self.flags(&["--policy", &path]))
    }

    /// Replaces the queue's variables with these.
    pub fn cloud(self, environment: Vec<(String, String)>) -> Self {
        Self { environment, ..self }
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn binary(self, binary: PathBuf) -> Self {
        Self { binary, ..self }
    }

    pub fn through(self, api_port: u16) -> Self {
        Self { api_port, ..self }
    }

    /// Starts it, with the token of the chart's service account.
    pub async fn spawn(self) -> Result<Replica> {
        let (plane, port) = (&self.bed.plane, free_port());
        let mut command = plane.command(self.binary);
        // As the Dockerfile does.
        command.env("MALLOC_ARENA_MAX", "1");
        command.args(&self.arguments).envs(self.environment).current_dir(plane.path(""));
        command.env("KUBECONFIG", plane.kubeconfig_for(NAMESPACE, "lifeboat", self.api_port).await?);
        command.env("LIFEBOAT_NAMESPACE", NAMESPACE).env("LIFEBOAT_LISTEN", format!("127.0.0.1:{port}"));
        Ok(Replica { process: Process::start(&mut command, &plane.path(&format!("lifeboat-{port}.log")))?, port })
    }

    pub async fn ready(self) -> Result<Replica> {
        let replica = self.spawn().await?;
        until("the replica is ready", async || replica.get("/readyz").await.is_ok())
            .await
            .with_context(|| replica.log())?;
        Ok(replica)
    }

    pub async fn leading(self) -> Result<Replica> {
        let replica = self.ready().await?;
        replica.logs("leading").await?;
        Ok(replica)
    }
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Replica {
    pub async fn get(&self, route: &str) -> Result<String> {
        static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
            let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
            builder.timeout(std::time::Duration::from_secs(5)).build().expect("a plain HTTP client")
        });
        Ok(CLIENT
            .get(format!("http://127.0.0.1:{}{route}", self.port))
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?)
    }

    /// The sum of the series that `selector` picks: a whole name without `lifeboat_`, and perhaps its first labels.
    ///
    /// Panics if the metrics cannot be read or there is no such series, so that neither can pass for a count of 0.
    pub async fn metric(&self, selector: &str) -> f64 {
        self.read_metric(selector).await.unwrap_or_else(|error| panic!("cannot read {selector}: {error:#}"))
    }

    /// Also waits for the replica to answer, and for the series to appear.
    pub async fn metric_reaches(&self, selector: &str, value: f64) -> Result<()> {
        let has_reached = async || self.read_metric(selector).await.is_ok_and(|read| read == value);
        match until(&format!("{selector} is {value}"), has_reached).await {
            Err(error) => Err(error.context(format!("it reads {:?}", self.read_metric(selector).await))),
            reached => reached,
        }
    }

    async fn read_metric(&self, selector: &str) -> Result<f64> {
        sum_of_series(&self.get("/metrics").await?, selector)
    }

    /// Waits for a log line with this text, and returns it.
    pub async fn logs(&self, text: &str) -> Result<String> {
        let find = async || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        crate::eventually(&format!("the log has {text:?}"), 120, find).await
    }
}

fn sum_of_series(metrics: &str, selector: &str) -> Result<f64> {
    let start = format!("lifeboat_{selector}");
    let is_picked = |line: &&str| line.strip_prefix(&start).is_some_and(|rest| rest.starts_with([' ', '{', ',', '}']));
    let values: Vec<_> = metrics.lines().filter(is_picked).filter_map(|line| line.rsplit(' ').next()).collect();
    ensure!(!values.is_empty(), "there is no such series");
    values.into_iter().map(|value| Ok(value.parse::<f64>()?)).sum()
}

impl Drop for Replica {
    // The test harness shows this only for a test that fails.
    fn drop(&mut self) {
        if std::thread::current().name().is_some_and(|name| name.contains("::")) {
            let log = self.log();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("outcome=Stopped")).collect();
            println!("--- replica {}\n{}", self.port, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
