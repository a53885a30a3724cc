//! etcd, the API server, the controller manager and the scheduler, as processes.

use std::{
    path::{Path, PathBuf},
    process::{Child, Command},
};

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Options,
    api::Api,
    audit,
    etcd::Etcd,
    eventually,
    nodes::{self, network::HOST},
    process::{self, Output, Process, free_port},
    repository, tool,
};

const ADMIN_TOKEN: &str = "testbed-admin";
const CONTROLLERS: &str = "deployment,replicaset,replicationcontroller,statefulset,daemonset,job,disruption,nodelifecycle,\
taint-eviction-controller,podgc,garbagecollector,endpointslice,resourcequota,attachdetach,persistentvolume-binder";

pub struct ControlPlane {
    pub api: Api,
    pub port: u16,
    pub kubeconfig: PathBuf,
    api_server_flags: Vec<String>,
    heap_growth_percent: u16,
    pub api_server: Mutex<Option<Process>>,
    pub etcd: Etcd,
    others: Vec<Process>,
    folder: TempDir,
    sweeper: Child,
}

impl ControlPlane {
    /// Starts etcd and the API server.
    pub(crate) async fn start(options: &Options) -> Result<Self> {
        let parent = Some(PathBuf::from("/dev/shm")).filter(|path| path.is_dir()).unwrap_or_else(std::env::temp_dir);
        let folder = tempfile::Builder::new().prefix("lifeboat-testbed-").tempdir_in(parent)?;
        let sweeper = process::on_exit("sleep 1; rm -rf \"$0\"", folder.path())?;
        let path = |name: &str| folder.path().join(name).display().to_string();
        let (port, etcd) = (free_port(), Etcd::new(folder.path().join("etcd"))?);
        let users =
            nodes::users(options.real_nodes).map(|(user, group)| format!("token-of-{user},{user},{user},{group}\n"));
        std::fs::write(
            path("tokens.csv"),
            format!("{ADMIN_TOKEN},admin,admin,system:masters\n{}", String::from_iter(users)),
        )?;
        let mut key = Command::new(tool("openssl")?);
        key.args(["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", &path("account.key")]);
        process::run(key).await?.success()?;
        let mut api_server_flags = vec![
            format!("--etcd-servers={}", etcd.url),
            format!("--secure-port={port}"),
            format!("--cert-dir={}", path("certs")),
            format!("--token-auth-file={}", path("tokens.csv")),
            format!("--service-account-key-file={}", path("account.key")),
            format!("--service-account-signing-key-file={}", path("account.key")),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            "--service-cluster-ip-range=10.96.0.0/16".into(),
            "--delete-collection-workers=16".into(),
        ];
        if options.is_pooled() {
            // The API server would make itself two RSA keys, which is slow. No test's client checks the certificate.
            let mut certificate = Command::new(tool("openssl")?);
            certificate.args(["req", "-x509", "-subj", "/CN=testbed", "-key", &path("account.key")]);
            certificate.args(["-out", &path("serving.crt")]);
            process::run(certificate).await?.success()?;
            api_server_flags.push(format!("--tls-cert-file={}", path("serving.crt")));
            api_server_flags.push(format!("--tls-private-key-file={}", path("account.key")));
        }
        api_server_flags.extend(flags_for_nodes(options));
        api_server_flags.extend(options.api_server_flags.iter().map(|flag| (*flag).to_owned()));
        if options.audit {
            api_server_flags.extend(audit::flags(folder.path())?);
        }
        let kubeconfig = write_kubeconfig(folder.path(), "admin", port, ADMIN_TOKEN)?;
        let plane = Self {
            api: connect(&kubeconfig).await?,
            api_server_flags,
            heap_growth_percent: options.heap_growth_percent,
            api_server: Mutex::new(None),
            etcd,
            others: Vec::new(),
            port,
            kubeconfig,
            folder,
            sweeper,
        };
        plane.start_etcd()?;
        plane.start_api_server().await?;
        Ok(plane)
    }

    /// Makes new clients. A client's connections are tasks of the runtime that made them, and each test has its own.
    pub(crate) async fn reconnect(&mut self) -> Result<()> {
        self.api = connect(&self.kubeconfig).await?;
        self.etcd.reconnect()
    }

    /// The process ids of etcd and the API server, where they run.
    pub(crate) fn server_ids(&self) -> [Option<u32>; 2] {
        [&self.etcd.process, &self.api_server].map(|process| process.lock().as_ref().map(Process::id))
    }

    /// The CPU time that the API server has used, and that of the other programs together.
    pub fn cpu_seconds(&self) -> Result<[f64; 2]> {
        let api_server = self.api_server.lock().iter().map(Process::cpu_seconds).sum::<Result<_>>()?;
        Ok([
            api_server,
            self.etcd.process.lock().iter().chain(&self.others).map(Process::cpu_seconds).sum::<Result<_>>()?,
        ])
    }

    pub fn start_etcd(&self) -> Result<()> {
        *self.etcd.process.lock() = Some(self.spawn("etcd", &self.etcd.flags)?);
        Ok(())
    }

    pub fn stop_etcd(&self) {
        *self.etcd.process.lock() = None;
    }

    pub fn start_controllers(&mut self, options: &Options) -> Result<()> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig.display());
        let rates = ["--kube-api-qps=500", "--kube-api-burst=1000"].into_iter().filter(|_| options.fast_controllers);
        let common = [&kubeconfig, "--leader-elect=false", "--secure-port=0"].into_iter().chain(rates);
        let common: Vec<_> = common.map(str::to_owned).collect();
        let mut own = vec![
            format!("--controllers={CONTROLLERS}"),
            format!("--node-monitor-grace-period={}s", options.node_grace.as_secs()),
            "--node-monitor-period=1s".into(),
        ];
        if options.real_nodes > 0 {
            // Pods that use the API need an account and the server's certificate.
            own.push("--controllers=serviceaccount,root-ca-cert-publisher".into());
            own.push(format!("--root-ca-file={}", self.path("certs/apiserver.crt").display()));
        }
        self.others.push(self.spawn("kube-controller-manager", &[&common[..], &own].concat())?);
        self.others.push(self.spawn("kube-scheduler", &common)?);
        Ok(())
    }

    pub(crate) fn stop_controllers(&mut self) {
        self.others.clear();
    }

    pub async fn start_api_server(&self) -> Result<()> {
        *self.api_server.lock() = Some(self.spawn("kube-apiserver", &self.api_server_flags)?);
        let ready = eventually("the API server is ready", 120, async || self.api.text("/readyz").await.ok()).await;
        ready.map(drop).with_context(|| self.api_server.lock().as_ref().map(Process::log).unwrap_or_default())
    }

    pub fn stop_api_server(&self) {
        *self.api_server.lock() = None;
    }

    pub fn spawn(&self, program: &str, flags: &[String]) -> Result<Process> {
        // Keeping the pages that were freed saves faulting them in again.
        let go = [("GOGC", &*self.heap_growth_percent.to_string()), ("GODEBUG", "madvdontneed=0")];
        Process::start(self.command(tool(program)?).envs(go).args(flags), &self.path(&format!("{program}.log")))
    }

    /// A command whose environment can reach nothing but this testbed.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .current_dir(repository())
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", &self.kubeconfig);
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).envs(crate::cloud::AWS_ENVIRONMENT);
        command
    }

    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<Output> {
        let mut command = self.command(tool(program)?);
        command.args(arguments);
        process::run(command).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        std::fs::write(self.path(name), content)?;
        Ok(self.path(name).display().to_string())
    }

    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.api.post(&path, &json!({"spec": {"expirationSeconds": 86400}})).await?;
        Ok(issued["status"]["token"].as_str().context("no token")?.to_owned())
    }

    /// A kubeconfig for a service account, which reaches the API server on `port`.
    pub async fn kubeconfig_for(&self, namespace: &str, account: &str, port: u16) -> Result<PathBuf> {
        write_kubeconfig(self.folder.path(), &format!("{account}-{port}"), port, &self.token(namespace, account).await?)
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let _ = (self.sweeper.kill(), self.sweeper.wait());
    }
}

fn flags_for_nodes(options: &Options) -> Vec<String> {
    let flags = if options.real_nodes == 0 {
        "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=RBAC \
         --disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
    } else {
        &format!(
            "--advertise-address={HOST} --endpoint-reconciler-type=lease --authorization-mode=Node,RBAC \
             --enable-admission-plugins=NodeRestriction --kubelet-preferred-address-types=InternalIP"
        )
    };
    flags.split(' ').map(str::to_owned).collect()
}

pub(crate) fn kubeconfig(name: &str, server: &str, token: &str) -> serde_json::Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": name}}],
        "current-context": "testbed",
    })
}

fn write_kubeconfig(folder: &Path, name: &str, port: u16, token: &str) -> Result<PathBuf> {
    let config = kubeconfig(name, &format!("https://127.0.0.1:{port}"), token);
    let file = tempfile::Builder::new().prefix(name).tempfile_in(folder)?.into_temp_path().keep()?;
    std::fs::write(&file, config.to_string())?;
    Ok(file)
}

pub async fn connect(kubeconfig: &Path) -> Result<Api> {
    let mut config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default()).await?;
    (config.default_retry, config.proxy_url) = (false, None);
    Ok(Api(kube::Client::try_from(config)?))
}
