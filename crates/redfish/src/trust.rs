//! Which certificate a BMC may present. Most have signed their own, in a way that no list of authorities can accept.

use std::{fmt, path::Path, sync::Arc};

use anyhow::ensure;
use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, pem::PemObject},
};
use sha2::{Digest, Sha256};
use webpki::RawPublicKeyEntity;

#[derive(Clone, Debug, PartialEq)]
pub enum CertificateTrust {
    Pin(Fingerprint),
    Authorities(Vec<CertificateDer<'static>>),
    /// No request is sent, and `doctor` shows the fingerprint to pin.
    Nothing,
}

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint([u8; 32]);

#[derive(Debug)]
pub struct Verifier {
    pin: Option<Fingerprint>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    /// The fingerprint of the last certificate, if that was refused.
    pub refused: Mutex<Option<Fingerprint>>,
}

impl CertificateTrust {
    pub fn authorities(path: &Path) -> anyhow::Result<Self> {
        let certificates: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        Ok(Self::Authorities(certificates))
    }

    pub fn client_config(&self) -> anyhow::Result<(ClientConfig, Arc<Verifier>)> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let (pin, authorities) = match self {
            Self::Pin(pin) => (Some(*pin), None),
            Self::Authorities(certificates) => {
                let mut roots = RootCertStore::empty();
                certificates.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
                (None, Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?))
            }
            Self::Nothing => (None, None),
        };
        let verifier = Verifier { pin, authorities, algorithms, refused: Mutex::default() };
        let (verifier, config) = (Arc::new(verifier), ClientConfig::builder_with_provider(provider));
        let config = config
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        Ok((config.with_no_client_auth(), verifier))
    }
}

impl Fingerprint {
    /// With or without separators, and with or without what `openssl x509 -fingerprint` puts in front.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.rsplit('=').next()?.chars().filter(|c| !": ".contains(*c)).map(|c| c.to_digit(16));
        let digits: Vec<_> = digits.collect::<Option<_>>().filter(|digits: &Vec<_>| digits.len() == 64)?;
        Some(Self(std::array::from_fn(|byte| (digits[2 * byte] * 16 + digits[2 * byte + 1]) as u8)))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let presented = Fingerprint(Sha256::digest(certificate).into());
        let verdict = match &self.authorities {
            Some(authorities) => authorities.verify_server_cert(certificate, intermediates, name, ocsp, now),
            None if self.pin == Some(presented) => Ok(ServerCertVerified::assertion()),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        *self.refused.lock() = verdict.is_err().then_some(presented);
        verdict
    }

    // A certificate is public. Only these two show that the server has its key.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2, a scheme does not name its curve.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        let is_signed = algorithms.any(|it| key.verify_signature(*it, message, signature.signature()).is_ok());
        is_signed.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// webpki reads a certificate of X.509 version 1 only as an authority's, and some BMCs have such a one. It gives the key
/// without its outer sequence.
fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let parts = webpki::anchor_from_trusted_cert(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(yasna::construct_der(|der| der.write_sequence(|it| it.next().write_der(&parts.subject_public_key_info))).into())
}
