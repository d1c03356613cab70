//! How replicas, workers and their coordinator know each other.
//!
//! TLS proves who listens, and a shared secret in every request proves who calls. Only between
//! loopback addresses may either be left out.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tonic::metadata::BinaryMetadataValue;
use tonic::transport::{
    Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig, Uri,
};
use tonic::{Request, Status};

const SECRET_KEY: &str = "barrow-secret-bin";
const SECRET_BYTES_MIN: usize = 16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct PeerSecurity {
    /// A digest, so that a comparison does not tell the secret's length.
    secret: Option<[u8; 32]>,
    server_tls: Option<ServerTlsConfig>,
    client_tls: Option<ClientTlsConfig>,
}

#[derive(clap::Args, Default)]
pub struct PeerOptions {
    /// A file with the secret that all peers and workers share, of 16 bytes or more.
    #[arg(long, value_name = "FILE")]
    peer_secret_file: Option<PathBuf>,
    /// The authority that signed the certificates of peers and workers, in PEM form.
    #[arg(long, value_name = "FILE")]
    peer_ca: Option<PathBuf>,
    /// The certificate for the name or address by which peers reach this process, in PEM form.
    #[arg(long, value_name = "FILE", requires_all = ["peer_key", "peer_ca"])]
    peer_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM form.
    #[arg(long, value_name = "FILE", requires = "peer_cert")]
    peer_key: Option<PathBuf>,
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("could not read {}", path.display()))
}

fn read_secret(path: &Path) -> anyhow::Result<[u8; 32]> {
    let secret = read(path)?;
    ensure!(
        secret.trim_ascii().len() >= SECRET_BYTES_MIN,
        "the secret in {} is shorter than {SECRET_BYTES_MIN} bytes; make one with: openssl rand -hex 32",
        path.display()
    );
    Ok(Sha256::digest(secret.trim_ascii()).into())
}

/// Tonic takes a file without certificates, and then fails every connection.
fn read_certificates(path: &Path) -> anyhow::Result<Vec<u8>> {
    let pem = read(path)?;
    CertificateDer::from_pem_slice(&pem)
        .with_context(|| format!("could not read a certificate from {}", path.display()))?;
    Ok(pem)
}

impl PeerOptions {
    pub fn load(&self) -> anyhow::Result<PeerSecurity> {
        let mut security = PeerSecurity {
            secret: self.peer_secret_file.as_deref().map(read_secret).transpose()?,
            ..PeerSecurity::default()
        };
        if let Some(authority) = &self.peer_ca {
            let authority = Certificate::from_pem(read_certificates(authority)?);
            security.client_tls =
                Some(ClientTlsConfig::new().ca_certificate(authority).timeout(HANDSHAKE_TIMEOUT));
        }
        if let (Some(certificate), Some(key)) = (&self.peer_cert, &self.peer_key) {
            let identity = Identity::from_pem(read_certificates(certificate)?, read(key)?);
            security.server_tls =
                Some(ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT));
        }
        Ok(security)
    }
}

/// Goes by the text alone, since what a name resolves to can change.
fn is_loopback(address: &str) -> anyhow::Result<bool> {
    let uri = format!("http://{address}").parse::<Uri>().ok();
    let host = uri.as_ref().and_then(|uri| {
        let (host, port) = (uri.host().filter(|host| !host.is_empty())?, uri.port_u16()?);
        (format!("{host}:{port}") == address).then_some(host)
    });
    let host = host.with_context(|| format!("\"{address}\" is not of the form HOST:PORT"))?;
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    Ok(host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback()))
}

impl PeerSecurity {
    /// The server for `HOST:PORT`. Its services must go through [`Self::check`].
    pub fn server(&self, address: &str) -> anyhow::Result<Server> {
        let tls_options = "--peer-cert FILE, --peer-key FILE and --peer-ca FILE";
        self.require_off_loopback(address, self.server_tls.is_some(), tls_options)?;
        ensure!(
            self.server_tls.is_some() || self.client_tls.is_none(),
            "to listen on {address} with TLS, give {tls_options}"
        );
        let Some(tls) = self.server_tls.clone() else { return Ok(Server::builder()) };
        Server::builder().tls_config(tls).context("could not use --peer-cert with --peer-key")
    }

    /// The way to the peer at `HOST:PORT`. Requests must go through [`Self::sign`].
    pub fn endpoint(&self, address: &str) -> anyhow::Result<Endpoint> {
        self.require_off_loopback(address, self.client_tls.is_some(), "--peer-ca FILE")?;
        Ok(match self.client_tls.clone() {
            Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?,
            None => Endpoint::from_shared(format!("http://{address}"))?,
        })
    }

    pub(crate) fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    fn require_off_loopback(
        &self,
        address: &str,
        has_tls: bool,
        tls_options: &str,
    ) -> anyhow::Result<()> {
        let secret = self.secret.is_none().then_some("--peer-secret-file FILE");
        let missing: Vec<_> = secret.into_iter().chain((!has_tls).then_some(tls_options)).collect();
        ensure!(
            is_loopback(address)? || missing.is_empty(),
            "{address} is not a loopback address, so it needs a shared secret and TLS. Give {}.",
            missing.join(", ")
        );
        Ok(())
    }

    pub fn sign<T>(&self, mut request: Request<T>) -> Result<Request<T>, Status> {
        if let Some(secret) = &self.secret {
            let mut value = BinaryMetadataValue::from_bytes(secret);
            value.set_sensitive(true);
            request.metadata_mut().insert_bin(SECRET_KEY, value);
        }
        Ok(request)
    }

    /// Takes the secret out of a request that has the right one.
    pub fn check<T>(&self, mut request: Request<T>) -> Result<Request<T>, Status> {
        let given = request.metadata_mut().remove_bin(SECRET_KEY);
        let given = given.and_then(|given| given.to_bytes().ok()).unwrap_or_default();
        match self.secret.is_none_or(|secret| secret[..].ct_eq(&given[..]).into()) {
            true => Ok(request),
            false => Err(Status::unauthenticated("the secret in --peer-secret-file differs")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_secret(secret: &str) -> anyhow::Result<PeerSecurity> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, secret)?;
        PeerOptions { peer_secret_file: Some(file.path().into()), ..Default::default() }.load()
    }

    #[test]
    fn only_the_same_secret_passes() -> anyhow::Result<()> {
        let server = with_secret("0123456789abcdef\n")?;
        let passes = |client: PeerSecurity| {
            client.sign(Request::new(())).and_then(|request| server.check(request)).is_ok()
        };
        assert!(passes(with_secret("0123456789abcdef")?));
        assert!(!passes(with_secret("0123456789abcdeg")?));
        assert!(!passes(PeerSecurity::default()));
        assert!(with_secret("short            \n").is_err());
        Ok(())
    }

    /// Neither call opens a socket.
    #[test]
    fn only_loopback_goes_without_tls() -> anyhow::Result<()> {
        for security in [PeerSecurity::default(), with_secret("0123456789abcdef")?] {
            let allows =
                |address| [security.server(address).is_ok(), security.endpoint(address).is_ok()];
            for address in ["127.0.0.1:1", "localhost:1", "[::1]:1"] {
                assert_eq!(allows(address), [true; 2], "{address}");
            }
            for address in
                ["0.0.0.0:1", "peer.invalid:1", "localhost", "localhost:1@peer.invalid:1"]
            {
                assert_eq!(allows(address), [false; 2], "{address}");
            }
        }
        Ok(())
    }
}
