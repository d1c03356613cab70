//! The exchange that opens a connection.

use std::collections::BTreeMap;
use std::time::Duration;

use barrow_sql::{Error, FIXED_SETTINGS, Report, code};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, ParameterStatus, SecretKey, Startup,
};
use pgwire::messages::{PgWireFrontendMessage, ProtocolVersion, SslNegotiationMetaMessage};

use super::connection::Connection;
use super::{Failure, Result, protocol_violation};

const STARTUP_WAIT: Duration = Duration::from_secs(60);
const PROTOCOL: ProtocolVersion = ProtocolVersion::PROTOCOL3_0;
const PROTOCOL_OPTION_PREFIX: &str = "_pq_.";

impl Connection {
    pub(super) async fn start(&mut self) -> Result<()> {
        let startup = tokio::time::timeout(STARTUP_WAIT, self.read_startup())
            .await
            .map_err(|_| Failure::Disconnected)??;
        let transport = &mut self.transport;
        (transport.context.awaiting_frontend_startup, transport.context.protocol_version) =
            (false, PROTOCOL);
        let options: Vec<_> = startup
            .parameters
            .keys()
            .filter(|name| name.starts_with(PROTOCOL_OPTION_PREFIX))
            .cloned()
            .collect();
        if startup.protocol_number_minor > 0 || !options.is_empty() {
            transport.send(NegotiateProtocolVersion::new(PROTOCOL.into(), options))?;
        }
        transport.send(Authentication::Ok)?;
        for (name, spellings) in FIXED_SETTINGS {
            transport.send(ParameterStatus::new(name.into(), spellings[0].into()))?;
        }
        transport.send(BackendKeyData::new(std::process::id().cast_signed(), SecretKey::I32(0)))?;
        self.apply_settings(&startup.parameters)?;
        self.send_ready()
    }

    async fn read_startup(&mut self) -> Result<Startup> {
        let transport = &mut self.transport;
        loop {
            let mut frame = transport.read_frame().await?;
            transport.context.awaiting_frontend_ssl = true;
            let mut message = transport.decode(&mut frame)?;
            if let PgWireFrontendMessage::SslNegotiation(SslNegotiationMetaMessage::None) = message
            {
                transport.context.awaiting_frontend_ssl = false;
                message = transport.decode(&mut frame)?;
            }
            match message {
                PgWireFrontendMessage::Startup(startup) => return Ok(startup),
                PgWireFrontendMessage::SslNegotiation(_) => {
                    transport.output.push(b'N');
                    transport.write_output().await?;
                }
                PgWireFrontendMessage::CancelRequest(_) => return Err(Failure::Disconnected),
                _ => return Err(Failure::Fatal(protocol_violation("expected a startup message"))),
            }
        }
    }

    fn apply_settings(&mut self, parameters: &BTreeMap<String, String>) -> Result<()> {
        for (name, value) in
            parameters.iter().filter(|(name, _)| !name.starts_with(PROTOCOL_OPTION_PREFIX))
        {
            match name.as_str() {
                "user" | "database" => {}
                // As PGOPTIONS has them: `-c name=value` or `--name=value`.
                "options" => {
                    for option in value.split_whitespace().filter(|word| *word != "-c") {
                        let assignment = option
                            .strip_prefix("--")
                            .or(option.strip_prefix("-c"))
                            .unwrap_or(option)
                            .split_once('=');
                        let (name, value) = assignment.ok_or_else(|| {
                            Error::new(code::SYNTAX, format!("invalid option \"{option}\""))
                        })?;
                        self.session.set(&name.replace('-', "_"), value)?;
                    }
                }
                // Drivers send their machine's time zone unasked, and are told which one holds.
                _ => match self.session.set(name, value) {
                    Err(error) if name.eq_ignore_ascii_case("timezone") => {
                        self.transport.send_report(
                            &Report { code: code::NOTICE, ..Report::clone(&error) },
                            "",
                        )?;
                    }
                    result => result?,
                },
            }
        }
        Ok(())
    }
}
