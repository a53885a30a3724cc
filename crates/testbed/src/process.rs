//! Child processes that never outlive the testbed.

use std::{
    fs::File,
    io::Write,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, ensure};

pub struct Process {
    child: Child,
    /// Kills the child when its pipe closes, which happens however this process ends.
    reaper: Child,
    log: PathBuf,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn cpu_seconds(process_id: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{process_id}/stat"))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    Ok(fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0)
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { reaper: on_exit("kill -9 \"$0\"", child.id().to_string())?, child, log: log.to_owned() })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        let sent =
            Command::new("sh").args(["-c", "kill -s \"$0\" \"$1\"", name, &self.child.id().to_string()]).status()?;
        ensure!(sent.success(), "cannot send {name}");
        Ok(())
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.try_wait().ok()?.map(|status| status.code().unwrap_or(-1))
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// A `/proc/PID/status` figure, such as `VmRSS`, in MiB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no value")?.parse::<f64>()? / 1024.0)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(self.child.id())
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Dismissed first, so that it cannot kill another process that gets the same id.
        if let Some(mut pipe) = self.reaper.stdin.take() {
            let _ = writeln!(pipe);
        }
        let _ = (self.reaper.wait(), self.child.kill(), self.child.wait());
    }
}

/// Runs `script` once this process has gone, unless a line is written to it first. Ctrl-C does not reach it.
pub fn on_exit(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Result<Child> {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("read -r _ || {{ {script}; }}")]).arg(argument).process_group(0);
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

pub async fn run(command: Command) -> Result<Output> {
    let mut command = tokio::process::Command::from(command);
    let finished = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output =
        tokio::time::timeout(std::time::Duration::from_secs(300), finished).await.context("the command hung")??;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

impl Output {
    pub fn success(self) -> Result<String> {
        ensure!(self.code == Some(0), "exit code {:?}\n{}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

/// A port below the ephemeral range, so that no outgoing connection takes it before its server starts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        // Each process begins somewhere else, so that two that start together do not pick the same free port.
        let offset = (std::process::id() % 20_000 * 997 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
        let port = 10_000 + offset as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Writes by a rename, as a kubelet does, so that a reader never sees half of it.
pub(crate) fn replace_file(path: &Path, content: &str) -> Result<()> {
    std::fs::write(path.with_extension("new"), content)?;
    Ok(std::fs::rename(path.with_extension("new"), path)?)
}

/// Makes a self-signed certificate of X.509 version 1, as older `openssl` commands do. Returns its path and its key's.
pub async fn version_1_certificate(folder: &Path, subject: &str) -> Result<[String; 2]> {
    let [certificate, key] = ["v1.crt", "v1.key"].map(|name| folder.join(name).display().to_string());
    let mut openssl = Command::new(crate::tool("openssl")?);
    openssl.args("req -x509v1 -config /dev/null -newkey rsa:2048 -nodes -subj".split(' '));
    openssl.args([subject, "-keyout", &key, "-out", &certificate]);
    run(openssl).await?.success().map(|_| [certificate, key])
}
