//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), without channel binding.

use barrow_engine::Catalog;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result, code};

const VERIFIER_PREFIX: &str = "SCRAM-SHA-256$";
const PASSWORD_BYTES_MAX: usize = 1024;
const USUAL_ITERATIONS: u32 = 4096;
const USUAL_SALT_BYTES: usize = 16;

type Key = [u8; 32];

/// One attempt to prove a password. For a role without one it looks the same, and fails.
pub struct Login {
    user: String,
    role: Option<u64>,
    verifier: Verifier,
    /// What the client must repeat at the start of its second message.
    echo: String,
    client_first: String,
    server_first: String,
}

struct Verifier {
    iterations: u32,
    salt: Vec<u8>,
    stored_key: Key,
    server_key: Key,
}

fn key(text: &str) -> Option<Key> {
    BASE64.decode(text).ok()?.try_into().ok()
}

fn keyed(key: &[u8], message: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("a key may have any length").chain_update(message)
}

fn sign(key: &[u8], message: &[u8]) -> Key {
    keyed(key, message).finalize().into_bytes().into()
}

/// What is stored for a password, which a client may have hashed already.
pub(crate) fn verifier_of(password: &str) -> Result<String> {
    let is_md5 = password
        .strip_prefix("md5")
        .is_some_and(|hash| hash.len() == 32 && hex::decode(hash).is_ok());
    if Verifier::parse(password).is_some() {
        Ok(password.into())
    } else if is_md5 {
        Err(Error::unsupported(
            "an MD5 hash",
            "Give the password itself, or its SCRAM-SHA-256 verifier.",
        ))
    } else if !(1..=PASSWORD_BYTES_MAX).contains(&password.len()) {
        Err(Error::new(
            code::INVALID_PARAMETER,
            format!("a password is from 1 to {PASSWORD_BYTES_MAX} bytes long"),
        ))
    } else {
        Ok(postgres_protocol::password::scram_sha_256(password.as_bytes()))
    }
}

impl Verifier {
    /// `SCRAM-SHA-256$iterations:salt$stored key:server key`
    fn parse(text: &str) -> Option<Self> {
        let (hashing, keys) = text.strip_prefix(VERIFIER_PREFIX)?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) =
            (hashing.split_once(':')?, keys.split_once(':')?);
        Some(Self {
            iterations: iterations.parse().ok().filter(|iterations| *iterations > 0)?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }

    /// Its salt is the same at each attempt, as a real one is, and no outsider can compute it.
    fn decoy(user: &str, catalog: &Catalog) -> Self {
        let secret = catalog.roles.values().find_map(|account| account.verifier.as_deref());
        let salt =
            sign(secret.unwrap_or_default().as_bytes(), user.as_bytes())[..USUAL_SALT_BYTES].into();
        Self {
            iterations: USUAL_ITERATIONS,
            salt,
            stored_key: rand::random(),
            server_key: rand::random(),
        }
    }
}

fn malformed() -> Error {
    Error::new(code::PROTOCOL_VIOLATION, "malformed SCRAM message")
}

impl Login {
    pub const MECHANISM: &str = "SCRAM-SHA-256";

    pub(crate) fn begin(user: &str, client_first: &[u8], catalog: &Catalog) -> Result<Self> {
        let stored =
            catalog.roles.get(user).and_then(|account| Verifier::parse(account.verifier.as_ref()?));
        let verifier = stored.unwrap_or_else(|| Verifier::decoy(user, catalog));
        // The header says that the client cannot bind the channel, or saw that we cannot.
        let parts = str::from_utf8(client_first).ok().and_then(|text| text.split_at_checked(3));
        let Some((header @ ("n,," | "y,,"), bare)) = parts else { return Err(malformed()) };
        // The name in the startup message counts, and not the one here.
        let nonce =
            bare.strip_prefix("n=").and_then(|rest| rest.split(',').nth(1)?.strip_prefix("r="));
        let nonce =
            nonce.ok_or_else(malformed)?.to_owned() + &BASE64.encode(rand::random::<[u8; 18]>());
        Ok(Self {
            user: user.into(),
            role: catalog.roles.get(user).map(|account| account.id),
            echo: format!("c={},r={nonce},", BASE64.encode(header)),
            client_first: bare.into(),
            server_first: format!(
                "r={nonce},s={},i={}",
                BASE64.encode(&verifier.salt),
                verifier.iterations
            ),
            verifier,
        })
    }

    pub fn challenge(&self) -> &str {
        &self.server_first
    }

    /// Checks the client's proof, and returns the role's id and the server's proof.
    pub fn finish(self, client_final: &[u8]) -> Result<(u64, String)> {
        let text = str::from_utf8(client_final).ok().filter(|text| text.starts_with(&self.echo));
        let parts = text
            .and_then(|text| text.rsplit_once(",p="))
            .and_then(|(rest, proof)| Some((rest, key(proof)?)));
        let (without_proof, proof) = parts.ok_or_else(malformed)?;
        let exchange = [&self.client_first, &self.server_first, without_proof].join(",");
        let Verifier { stored_key, server_key, .. } = &self.verifier;
        let signature = sign(stored_key, exchange.as_bytes());
        let client_key: Key = std::array::from_fn(|index| proof[index] ^ signature[index]);
        // Checking a signature by each key compares them in constant time.
        let is_proved = keyed(&Sha256::digest(client_key), exchange.as_bytes())
            .verify_slice(&signature)
            .is_ok();
        let Some(role) = self.role.filter(|_| is_proved) else {
            let problem = format!("password authentication failed for user \"{}\"", self.user);
            return Err(Error::new(code::WRONG_PASSWORD, problem));
        };
        Ok((role, format!("v={}", BASE64.encode(sign(server_key, exchange.as_bytes())))))
    }
}
