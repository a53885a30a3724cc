//! A TCP proxy. It cuts a replica off from the API server, adds latency, or stands in for a Service.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

pub struct Proxy {
    pub port: u16,
    route: watch::Sender<Vec<u16>>,
    cut: watch::Sender<bool>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn start(target: u16) -> Result<Self> {
        Self::with_latency(target, Duration::ZERO).await
    }

    /// Each round trip takes that much longer, and so does opening a connection.
    pub async fn with_latency(target: u16, latency: Duration) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (port, cut, mut task) = (listener.local_addr()?.port(), watch::Sender::new(false), JoinSet::new());
        let (route, targets) = watch::channel(vec![target]);
        let state = cut.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, targets.borrow().clone(), latency, state.subscribe()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { port, route, cut, _task: task })
    }

    /// Each new connection goes to the first of these that takes it.
    pub fn route_to(&self, targets: Vec<u16>) {
        self.route.send_replace(targets);
    }

    /// Every connection goes silent without closing, as behind a dead link, and so do new ones.
    pub fn cut(&self) {
        self.cut.send_replace(true);
    }

    /// New connections work again. The old ones stay silent.
    pub fn mend(&self) {
        self.cut.send_replace(false);
    }
}

async fn carry(
    mut client: TcpStream,
    targets: Vec<u16>,
    latency: Duration,
    mut cut: watch::Receiver<bool>,
) -> Result<()> {
    if !*cut.borrow_and_update() {
        let mut server = None;
        for target in targets {
            server = TcpStream::connect(("127.0.0.1", target)).await.ok();
            if server.is_some() {
                break;
            }
        }
        let mut server = server.context("nothing listens")?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let both_ways = async {
            if latency.is_zero() {
                return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
            }
            sleep(latency).await;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            tokio::try_join!(delay(from_client, to_server, latency / 2), delay(from_server, to_client, latency / 2))
                .map(drop)
        };
        tokio::select! {
            _ = both_ways => return Ok(()),
            _ = cut.changed() => {}
        }
    }
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    Ok(())
}

/// Reads on while earlier bytes wait, so that it limits no throughput.
async fn delay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, by: Duration) -> std::io::Result<()> {
    let (send, mut waiting) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = from.read(&mut buffer).await? {
            let _ = send.send((Instant::now() + by, buffer[..count].to_vec()));
        }
        Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = waiting.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
