//! A TCP proxy. It cuts a replica off from the API server, adds latency, or stands in for a Service.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use crate::server::Clock;

pub struct Proxy {
    pub port: u16,
    route: watch::Sender<Vec<u16>>,
    cut: watch::Sender<bool>,
    _task: JoinSet<()>,
}

#[derive(Clone)]
enum Manner {
    Plain,
    Late(Duration),
    Tunnel,
    Socks,
    Redating(Clock),
}

impl Proxy {
    pub async fn start(target: u16) -> Result<Self> {
        Self::listen(target, Manner::Plain).await
    }

    /// Each round trip takes that much longer, and so does opening a connection.
    pub async fn with_latency(target: u16, latency: Duration) -> Result<Self> {
        Self::listen(target, if latency.is_zero() { Manner::Plain } else { Manner::Late(latency) }).await
    }

    /// An HTTP proxy, as `proxy-url` names one. Whatever a `CONNECT` asks for, it leads to the target.
    pub async fn tunnel(target: u16) -> Result<Self> {
        Self::listen(target, Manner::Tunnel).await
    }

    /// The same as a SOCKS5 proxy, for a client that asks for a host by its name.
    pub async fn socks(target: u16) -> Result<Self> {
        Self::listen(target, Manner::Socks).await
    }

    /// For a target that speaks plain HTTP/1.1. Its replies are dated by this clock instead.
    pub async fn with_clock(target: u16, clock: Clock) -> Result<Self> {
        Self::listen(target, Manner::Redating(clock)).await
    }

    async fn listen(target: u16, manner: Manner) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (port, cut, mut task) = (listener.local_addr()?.port(), watch::Sender::new(false), JoinSet::new());
        let (route, targets) = watch::channel(vec![target]);
        let state = cut.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, targets.borrow().clone(), manner.clone(), state.subscribe()));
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

async fn carry(mut client: TcpStream, targets: Vec<u16>, manner: Manner, mut cut: watch::Receiver<bool>) -> Result<()> {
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
        tokio::select! {
            _ = both_ways(&mut client, &mut server, manner) => return Ok(()),
            _ = cut.changed() => {}
        }
    }
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    Ok(())
}

async fn both_ways(client: &mut TcpStream, server: &mut TcpStream, manner: Manner) -> std::io::Result<()> {
    match manner {
        Manner::Plain => tokio::io::copy_bidirectional(client, server).await.map(drop),
        Manner::Late(latency) => {
            sleep(latency).await;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            tokio::try_join!(delay(from_client, to_server, latency / 2), delay(from_server, to_client, latency / 2))
                .map(drop)
        }
        Manner::Tunnel => {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(client.read_u8().await?);
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy_bidirectional(client, server).await.map(drop)
        }
        Manner::Socks => {
            let mut bytes = [0; 264];
            client.read_exact(&mut bytes[..2]).await?;
            let methods = usize::from(bytes[1]);
            client.read_exact(&mut bytes[..methods]).await?;
            client.write_all(&[5, 0]).await?;
            client.read_exact(&mut bytes[..5]).await?;
            let name_and_port = usize::from(bytes[4]) + 2;
            client.read_exact(&mut bytes[..name_and_port]).await?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            tokio::io::copy_bidirectional(client, server).await.map(drop)
        }
        Manner::Redating(clock) => {
            let ((mut from_client, to_client), (from_server, mut to_server)) = (client.split(), server.split());
            tokio::select! {
                sent = tokio::io::copy(&mut from_client, &mut to_server) => sent.map(drop),
                received = redate(from_server, to_client, clock) => received,
            }
        }
    }
}

async fn redate(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, clock: Clock) -> std::io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    // The API server ends each body with a line break, so nothing is kept waiting here.
    while from.read_until(b'\n', &mut line).await? > 0 {
        if line.starts_with(b"Date: ") {
            line = format!("Date: {}\r\n", clock.date()).into_bytes();
        }
        to.write_all(&line).await?;
        line.clear();
    }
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
