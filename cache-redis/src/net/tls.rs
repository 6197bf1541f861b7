//! TLS, with rustls.

use std::sync::Arc;

use cache_core::Error;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::fault::{Fault, Kind};

#[derive(Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    verifier: Verifier,
    /// The URL's host. Some services announce IP addresses under a certificate that names only it.
    url_host: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(
        ca: Option<&[u8]>,
        identity: Option<&(Vec<u8>, Vec<u8>)>,
        url_host: Option<&str>,
    ) -> Result<Self, Error> {
        let provider = crypto_provider();
        let given = ca.map(certificates).transpose()?;
        let mut roots = RootCertStore::empty();
        let trusted = given
            .clone()
            .unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(trusted);
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build();
        let standard = standard.map_err(|_| {
            Error::invalid("there is no TLS certificate to trust: give one to `tls_ca`")
        })?;

        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::invalid)?
            .with_webpki_verifier(Arc::clone(&standard));
        let config = match identity {
            None => config.with_no_client_auth(),
            Some((chain, key)) => {
                let unreadable =
                    || Error::invalid("a TLS certificate or private key can't be read");
                let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| unreadable())?;
                config
                    .with_client_auth_cert(certificates(chain)?, key)
                    .map_err(|_| unreadable())?
            }
        };
        Ok(Self {
            config: config.into(),
            verifier: Verifier {
                standard,
                given: given.unwrap_or_default().into(),
                dialled: None,
            },
            url_host: url_host.and_then(|host| host.to_owned().try_into().ok()),
        })
    }

    pub async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Fault> {
        let Ok(dialled) = ServerName::try_from(host.to_owned()) else {
            return Err(Fault::new(
                Kind::Down,
                "the host of Redis is no valid name for TLS",
            ));
        };
        let name = match (&dialled, &self.url_host) {
            (ServerName::IpAddress(_), Some(url_host)) => url_host.clone(),
            _ => dialled.clone(),
        };
        let verifier = Verifier {
            dialled: Some(dialled),
            ..self.verifier.clone()
        };
        let mut config = ClientConfig::clone(&self.config);
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        let connector = TlsConnector::from(Arc::new(config));
        let connected = connector.connect(name, stream).await;
        connected.map_err(|error| Fault::of_io(&error))
    }
}

/// The process's default, or else *ring*. Setting the default is up to the application.
fn crypto_provider() -> Arc<CryptoProvider> {
    if let Some(installed) = CryptoProvider::get_default() {
        return Arc::clone(installed);
    }
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is a light build"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(Error::invalid("a TLS certificate is not in PEM form")),
    }
}

/// The standard checks, except that the certificate may name the dialled address instead of the
/// URL's host, and may itself be one of those in `tls_ca`.
#[derive(Clone, Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    given: Arc<[CertificateDer<'static>]>,
    dialled: Option<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use rustls::Error::InvalidCertificate;

        let is_given = self.given.iter().any(|given| given == certificate);
        let verify = |name| {
            let mut verified = self
                .standard
                .verify_server_cert(certificate, chain, name, ocsp, now)
                .map(drop);
            // `openssl req -x509` marks a self-signed certificate as an authority, which the
            // standard checks refuse in a server. An expired one has an error of its own.
            if is_given
                && matches!(
                    verified,
                    Err(InvalidCertificate(CertificateError::Other(_)))
                )
            {
                verified = verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
            }
            match verified {
                // By default it also has no name but its subject's.
                Err(InvalidCertificate(CertificateError::NotValidForNameContext {
                    presented,
                    ..
                })) if is_given && presented.is_empty() => Ok(()),
                verified => verified,
            }
        };
        let Err(error) = verify(name) else {
            return Ok(ServerCertVerified::assertion());
        };
        match &self.dialled {
            Some(dialled) if verify(dialled).is_ok() => Ok(ServerCertVerified::assertion()),
            _ => Err(error),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
