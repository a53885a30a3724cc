//! How a process proves to the API server who it is. All its connections share this.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    client::{ConfigExt, middleware::AuthLayer},
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;

pub struct Access {
    pub config: Config,
    /// Adds a token to each request, and renews that token.
    pub token: Option<AuthLayer>,
}

impl Access {
    pub fn new(mut config: Config) -> anyhow::Result<Self> {
        let token = config.auth_layer()?;
        // kube would run the plugin again for each set of connections, to see whether it gives a certificate. A plugin can
        // take seconds, or ask the user for a code.
        if token.is_some() {
            config.auth_info.exec = None;
        }
        Ok(Self { config, token })
    }

    /// kube has rustls check the client's own certificate, and rustls refuses one of X.509 version 1. Older `openssl`
    /// commands make those, and the API server takes them.
    pub fn tls(&self) -> anyhow::Result<ClientConfig> {
        let mut config = self.config.clone();
        let user = &mut config.auth_info;
        let certificate = load(user.client_certificate_data.take().as_deref(), user.client_certificate.take());
        let key = load(user.client_key_data.take().as_ref().map(ExposeSecret::expose_secret), user.client_key.take());
        let mut tls = config.rustls_client_config()?;
        match (certificate.context("cannot read the client certificate")?, key.context("cannot read the client key")?) {
            _ if tls.client_auth_cert_resolver.has_certs() => {}
            (None, None) => {}
            (Some(certificate), Some(key)) => {
                let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&certificate).collect();
                let chain = chain.ok().filter(|it| !it.is_empty()).context("the client certificate is not in PEM")?;
                let key =
                    PrivateKeyDer::from_pem_slice(&key).ok().context("the client key is no private key in PEM")?;
                let key = tls.crypto_provider().key_provider.load_private_key(key)?;
                tls.client_auth_cert_resolver =
                    std::sync::Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
            }
            _ => anyhow::bail!("the kubeconfig's user needs both a client certificate and a client key, or neither"),
        }
        Ok(tls)
    }
}

/// A kubeconfig gives a file's content in Base64, or else its path.
fn load(data: Option<&str>, path: Option<String>) -> anyhow::Result<Option<Vec<u8>>> {
    match (data, path) {
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data.trim()).ok().context("it is not Base64")?)),
        (None, Some(path)) => Ok(Some(std::fs::read(&path).context(path)?)),
        (None, None) => Ok(None),
    }
}
