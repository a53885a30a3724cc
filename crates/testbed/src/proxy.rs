//! A TCP proxy in front of the API server, to cut one replica off or to stall its connections.

use anyhow::Result;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

pub struct Proxy {
    pub port: u16,
    cut: watch::Sender<bool>,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn start(target: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (port, cut, mut task) = (listener.local_addr()?.port(), watch::Sender::new(false), JoinSet::new());
        let state = cut.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target, state.subscribe()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { port, cut, _task: task })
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

async fn carry(mut client: TcpStream, target: u16, mut cut: watch::Receiver<bool>) -> Result<()> {
    if !*cut.borrow_and_update() {
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return Ok(()),
            _ = cut.changed() => {}
        }
    }
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    Ok(())
}
