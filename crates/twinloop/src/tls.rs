//! TLS, by [`rustls`], as a connection's [`Transform`].
//!
//! ```no_run
//! # use std::sync::Arc;
//! use twinloop::tls::{self, Tls, rustls::ServerConfig};
//! use twinloop::{Builder, ConnId, Cx, Handler, Input, Leftover};
//!
//! struct Echo(Arc<ServerConfig>);
//!
//! impl Handler for Echo {
//!     fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
//!         cx.set_transform(conn, Tls::server(self.0.clone()), Leftover::Feed);
//!     }
//!
//!     fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
//!         cx.write(conn, input.consume_all());
//!     }
//! }
//!
//! let config = Arc::new(tls::server_config("cert.pem", "key.pem")?);
//! Builder::new().listen("127.0.0.1:7443").run(|_| Echo(config.clone()))?;
//! # Ok::<(), twinloop::Error>(())
//! ```
//!
//! ALPN, certificates by SNI and client certificates are settings of rustls's configs. A close sends
//! close_notify; a peer that closes without it ends as [`Truncated`](crate::CloseReason::Truncated).

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::path::Path;
use std::sync::Arc;

pub use rustls;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{
    ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection,
};

use crate::{Encoder, Phase, Transform};

/// One side of a TLS session. Once it is [set](crate::Cx::set_transform), look at it through
/// [`ConnView::transform`](crate::ConnView::transform).
///
/// Making one cannot fail: a bad name or config closes the connection with that reason, so a
/// forgotten error cannot leave it plain.
#[derive(Debug)]
pub struct Tls {
    /// Or why it could not be made.
    session: Result<Connection, String>,
    ended: bool,
}

impl Tls {
    /// The server's side.
    pub fn server(config: Arc<ServerConfig>) -> Self {
        Self::new(
            ServerConnection::new(config)
                .map(Connection::Server)
                .map_err(|error| error.to_string()),
        )
    }

    /// The client's side. The server must prove that it is `name`, a host name or an IP address.
    pub fn client(config: Arc<ClientConfig>, name: &str) -> Self {
        let bare = name.trim().trim_matches(['[', ']']).to_owned();
        let bad_name =
            |_| format!("{name:?} is not a server's name: give the host, without a port");
        let start = |name| ClientConnection::new(config, name).map_err(|error| error.to_string());
        Self::new(
            ServerName::try_from(bare).map_err(bad_name).and_then(start).map(Connection::Client),
        )
    }

    fn new(mut session: Result<Connection, String>) -> Self {
        // The connection's own limits bound what it is given.
        session.iter_mut().for_each(|session| session.set_buffer_limit(None));
        Self { session, ended: false }
    }

    /// The protocol that ALPN agreed on.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.session()?.alpn_protocol()
    }

    /// On a server, the name that the client asked for by SNI.
    pub fn server_name(&self) -> Option<&str> {
        match self.session()? {
            Connection::Server(session) => session.server_name(),
            Connection::Client(_) => None,
        }
    }

    /// The peer's verified certificate, followed by the rest of its chain.
    pub fn peer_certificates(&self) -> Option<&[CertificateDer<'static>]> {
        self.session()?.peer_certificates()
    }

    /// Everything else that rustls knows, unless the session could not be made.
    pub fn session(&self) -> Option<&Connection> {
        self.session.as_ref().ok()
    }

    fn session_mut(&mut self) -> io::Result<&mut Connection> {
        self.session.as_mut().map_err(|why| io::Error::new(ErrorKind::InvalidInput, why.clone()))
    }
}

fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

impl Transform for Tls {
    fn decode(&mut self, mut wire: &[u8], plain: &mut Encoder<'_>) -> io::Result<()> {
        while !wire.is_empty() && !self.ended {
            let session = self.session_mut()?;
            session.read_tls(&mut wire)?;
            let state = session.process_new_packets();
            let mut reader = session.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let len = chunk.len();
                plain.put(chunk);
                reader.consume(len);
            }
            self.ended = state.map_err(invalid)?.peer_has_closed();
        }
        Ok(())
    }

    fn encode(&mut self, plain: &[IoSlice<'_>], wire: &mut Encoder<'_>) -> io::Result<()> {
        let session = self.session_mut()?;
        let len: usize = plain.iter().map(|slice| slice.len()).sum();
        if len > 0 && session.writer().write_vectored(plain)? < len {
            return Err(io::Error::other("the TLS session takes no more data"));
        }
        while session.wants_write() {
            session.write_tls(wire)?;
        }
        Ok(())
    }

    fn finish(&mut self, wire: &mut Encoder<'_>) -> io::Result<()> {
        self.session_mut()?.send_close_notify();
        self.encode(&[], wire)
    }

    fn phase(&self) -> Phase {
        match self.session() {
            _ if self.ended => Phase::Ended,
            Some(session) if !session.is_handshaking() => Phase::Open,
            _ => Phase::Handshake,
        }
    }

    fn has_output(&self) -> bool {
        self.session().is_some_and(|session| session.wants_write())
    }

    fn expects_more(&self) -> bool {
        !self.ended
    }
}

/// A server's config from PEM files: its certificate chain and its private key.
pub fn server_config(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<ServerConfig> {
    let (chain, key_path) = (certificates(chain.as_ref())?, key.as_ref());
    let unusable = |why: &dyn Display| bad_file("private key", key_path, why);
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|why| unusable(&why))?;
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(invalid)?;
    builder.with_no_client_auth().with_single_cert(chain, key).map_err(|why| unusable(&why))
}

/// A client's config that verifies servers against the system's root certificates.
pub fn client_config() -> io::Result<ClientConfig> {
    trusting(rustls_native_certs::load_native_certs().certs, "the system")
}

/// A client's config that verifies servers against the certificates in a PEM file, and no others.
pub fn client_config_trusting(roots: impl AsRef<Path>) -> io::Result<ClientConfig> {
    trusting(certificates(roots.as_ref())?, roots.as_ref().display())
}

fn trusting(
    certificates: Vec<CertificateDer<'_>>,
    origin: impl Display,
) -> io::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err(io::Error::other(format!("{origin} has no usable root certificate")));
    }
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(invalid)?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(bad_file("certificates", path, &"it has none in PEM")),
        found => found.map_err(|why| bad_file("certificates", path, &why)),
    }
}

fn bad_file(what: &str, path: &Path, why: &dyn Display) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidInput,
        format!("cannot use the {what} in {}: {why}", path.display()),
    )
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
