//! The exchange that opens a connection: TLS, the password, and the settings.

use std::collections::BTreeMap;
use std::net::IpAddr;

use barrow_sql::{Client, Error, Login, Origin, code};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, ParameterStatus,
    PasswordMessageFamily, SecretKey, Startup,
};
use pgwire::messages::{
    PgWireFrontendMessage as Frontend, ProtocolVersion, SslNegotiationMetaMessage as Negotiation,
};

use super::connection::Connection;
use super::socket::Socket;
use super::transport::Transport;
use super::{Failure, Result, Server, protocol_violation};

const PROTOCOL: ProtocolVersion = ProtocolVersion::PROTOCOL3_0;
/// In place of the major version, in a request for TLS or a cancel.
const REQUEST_MARK: u16 = 1234;
const PROTOCOL_OPTION_PREFIX: &str = "_pq_.";
const REPORTED_SETTINGS: [&str; 9] = [
    "server_version",
    "server_encoding",
    "client_encoding",
    "DateStyle",
    "IntervalStyle",
    "TimeZone",
    "integer_datetimes",
    "standard_conforming_strings",
    "in_hot_standby",
];

pub(super) type Parameters = BTreeMap<String, String>;

/// Whether a client must prove a password, if it may connect at all.
fn needs_password(peer: IpAddr, has_tls: bool, has_passwords: bool) -> Result<bool, Error> {
    match peer.to_canonical().is_loopback() {
        true => Ok(has_passwords),
        false if has_tls => Ok(true),
        false => Err(Error::new(code::NOT_AUTHORIZED, "a client on another machine must use TLS")
            .with_hint("Connect with sslmode=verify-full.")),
    }
}

impl Server {
    pub(super) async fn admit(
        &self,
        transport: &mut Transport,
        peer: IpAddr,
    ) -> Result<(Client, Parameters)> {
        let Startup { protocol_number_minor, parameters, .. } =
            self.read_startup(transport).await?;
        (transport.context.awaiting_frontend_startup, transport.context.protocol_version) =
            (false, PROTOCOL);
        let (options, mut parameters): (Parameters, Parameters) =
            parameters.into_iter().partition(|(name, _)| name.starts_with(PROTOCOL_OPTION_PREFIX));
        if protocol_number_minor > 0 || !options.is_empty() {
            transport.send(NegotiateProtocolVersion::new(
                PROTOCOL.into(),
                options.into_keys().collect(),
            ))?;
        }
        let no_user = || Error::new(code::NOT_AUTHORIZED, "the startup message names no user");
        let user = parameters.remove("user").ok_or_else(no_user)?;
        let has_tls = matches!(transport.socket, Socket::Tls(_));
        let role = match needs_password(peer, has_tls, self.database.has_passwords())? {
            true => Some(self.check_password(transport, &user).await?),
            false => None,
        };
        transport.send(Authentication::Ok)?;
        transport.allow_long_messages();
        let database = parameters.remove("database").unwrap_or_else(|| user.clone());
        let origin = Origin::Network { role, files: self.files.clone() };
        Ok((Client { user, database, origin, ..Client::default() }, parameters))
    }

    async fn read_startup(&self, transport: &mut Transport) -> Result<Startup> {
        loop {
            let mut frame = transport.read_frame().await?;
            if let major @ (..=2 | 4..REQUEST_MARK) = u16::from_be_bytes([frame[4], frame[5]]) {
                return Err(Error::new(
                    code::NOT_SUPPORTED,
                    format!("protocol version {major} is not supported, only 3"),
                )
                .into());
            }
            transport.context.awaiting_frontend_ssl = true;
            let mut message = transport.decode(&mut frame)?;
            if let Frontend::SslNegotiation(Negotiation::None) = message {
                transport.context.awaiting_frontend_ssl = false;
                message = transport.decode(&mut frame)?;
            }
            match message {
                Frontend::Startup(startup) => return Ok(startup),
                Frontend::SslNegotiation(request) => {
                    let tls = self
                        .tls
                        .as_ref()
                        .filter(|_| matches!(request, Negotiation::PostgresSsl(_)));
                    // It would pass for something that the client sent under TLS.
                    if tls.is_some() && transport.next_type().is_some() {
                        return Err(protocol_violation(
                            "unencrypted data follows the request for TLS",
                        )
                        .into());
                    }
                    transport.output.push(if tls.is_some() { b'S' } else { b'N' });
                    transport.write_output().await?;
                    if let Some(tls) = tls {
                        transport.socket.start_tls(tls).await?;
                    }
                }
                Frontend::CancelRequest(request) => {
                    self.cancel(request.pid, request.secret_key.as_i32());
                    return Err(Failure::Disconnected);
                }
                _ => return Err(protocol_violation("expected a startup message").into()),
            }
        }
    }

    /// Returns the role's id.
    async fn check_password(&self, transport: &mut Transport, user: &str) -> Result<u64> {
        let first = ask(transport, Authentication::SASL(vec![Login::MECHANISM.into()])).await?;
        // The mechanism's name, and the length of the message that follows.
        let first = first
            .strip_prefix(Login::MECHANISM.as_bytes())
            .and_then(|rest| rest.strip_prefix(b"\0")?.get(4..));
        let login = self.database.begin_login(
            user,
            first.ok_or_else(|| protocol_violation("expected SCRAM-SHA-256"))?,
        )?;
        let last =
            ask(transport, Authentication::SASLContinue(login.challenge().to_owned().into()))
                .await?;
        let (role, proof) = login.finish(&last)?;
        transport.send(Authentication::SASLFinal(proof.into())).map(|()| role)
    }
}

async fn ask(transport: &mut Transport, request: Authentication) -> Result<bytes::BytesMut> {
    transport.send(request)?;
    transport.write_output().await?;
    let mut frame = transport.read_frame().await?;
    match transport.decode(&mut frame)? {
        Frontend::PasswordMessageFamily(PasswordMessageFamily::Raw(answer)) => Ok(answer),
        Frontend::Terminate(_) => Err(Failure::Disconnected),
        _ => Err(protocol_violation("expected a password message").into()),
    }
}

/// As PGOPTIONS has them: `-c name=value` or `--name=value`, with `\` before a space in a value.
fn assignments(options: &str) -> Result<Vec<(String, String)>, Error> {
    let assignment = |option: &str| {
        let bare = option.strip_prefix("--").or(option.strip_prefix("-c")).unwrap_or(option);
        let invalid = || Error::new(code::SYNTAX, format!("invalid option \"{option}\""));
        let (name, value) = bare.split_once('=').ok_or_else(invalid)?;
        Ok((name.replace('-', "_"), value.replace('\0', " ")))
    };
    options
        .replace("\\ ", "\0")
        .split_whitespace()
        .filter(|word| *word != "-c")
        .map(assignment)
        .collect()
}

impl Connection {
    pub(super) fn greet(
        &mut self,
        client: &Client,
        secret: i32,
        parameters: &Parameters,
    ) -> Result<()> {
        let Self { transport, session, .. } = self;
        for (name, value) in parameters {
            if name == "options" {
                assignments(value)?
                    .iter()
                    .try_for_each(|(name, value)| session.set(name, value))?;
                continue;
            }
            match session.set(name, value) {
                // Drivers send their machine's time zone unasked, and are told which one holds.
                Err(error) if name.eq_ignore_ascii_case("timezone") => {
                    transport.send_report(&error.into_notice(), "")?
                }
                result => result?,
            }
        }
        for name in REPORTED_SETTINGS {
            transport.send(ParameterStatus::new(name.into(), session.show(name)?))?;
        }
        let is_superuser = if session.is_admin() { "on" } else { "off" };
        transport.send(ParameterStatus::new("is_superuser".into(), is_superuser.into()))?;
        transport
            .send(ParameterStatus::new("session_authorization".into(), client.user.clone()))?;
        transport.send(BackendKeyData::new(client.process_id, SecretKey::I32(secret)))?;
        self.send_ready()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_client_may_do_without_tls_or_a_password() {
        let needs = |peer: &str, has_tls, has_passwords| {
            needs_password(peer.parse().unwrap(), has_tls, has_passwords)
                .map_err(|error| error.code)
        };
        for peer in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            assert_eq!(
                (needs(peer, false, false), needs(peer, false, true)),
                (Ok(false), Ok(true))
            );
        }
        for has_passwords in [false, true] {
            assert_eq!(needs("192.0.2.1", false, has_passwords), Err(code::NOT_AUTHORIZED));
            assert_eq!(needs("192.0.2.1", true, has_passwords), Ok(true));
        }
    }
}
