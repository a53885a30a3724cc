//! The guard's certificate, which is read again when its files change.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::{Context, anyhow, ensure};
use lifeboat_provider::files;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use super::READ_EVERY;

#[derive(Debug, Default)]
struct Current(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// A certificate that is missing or bad must not keep the controller from draining. Until there is a good one, every
/// handshake fails and the API server lets evictions through.
pub fn acceptor(folder: PathBuf) -> anyhow::Result<TlsAcceptor> {
    let (provider, current) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), Arc::new(Current::default()));
    let config = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_cert_resolver(current.clone());
    let shown = folder.display().to_string();
    let apply = move |read: &Result<(Vec<u8>, Vec<u8>), String>| {
        let read = read.as_ref().map_err(|problem| anyhow!("{problem}"));
        match read.and_then(|(chain, key)| parse(chain, key, &provider)) {
            Ok(certified) => {
                *current.0.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(certified));
                tracing::info!(folder = %shown, "the guard has loaded its certificate");
            }
            Err(problem) => tracing::error!(
                folder = %shown,
                "the guard cannot load its certificate, and keeps the last good one if it has any: {problem:#}"
            ),
        }
    };
    files::follow(READ_EVERY, None, move || read_chain_and_key(&folder), apply);
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn read_chain_and_key(folder: &Path) -> Result<(Vec<u8>, Vec<u8>), String> {
    let read = |name| std::fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"));
    Ok((read("tls.crt")?, read("tls.key")?))
}

fn parse(chain: &[u8], key: &[u8], provider: &CryptoProvider) -> anyhow::Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().context("tls.crt")?;
    ensure!(!chain.is_empty(), "tls.crt holds no PEM certificate");
    // The parser's own error can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("tls.key holds no PEM private key")?;
    CertifiedKey::from_der(chain, key, provider).context("tls.key does not go with tls.crt")
}
