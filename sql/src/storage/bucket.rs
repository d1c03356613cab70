//! The objects under one prefix, for callers that block.

use std::future::Future;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, iter};

use barrow_engine as engine;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::HttpError;
use object_store::path::Path as ObjectPath;
use object_store::{ClientConfigKey, RetryConfig};
use url::{Host, Url};

use super::Prefix;
use crate::error::{Error, Result, code};
use crate::query::Threads;

const RETRIES: usize = 5;
const RETRY_TIMEOUT: Duration = Duration::from_secs(40);
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Bucket {
    pub store: Arc<AmazonS3>,
    pub prefix: Prefix,
    pub threads: Threads,
}

/// Without any of these, the library would ask the network for a cloud instance's credentials.
fn names_credentials(builder: &AmazonS3Builder) -> bool {
    let sources: [&[Key]; 5] = [
        &[Key::AccessKeyId, Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
        &[Key::MetadataEndpoint],
    ];
    sources.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()))
        || builder.get_config_value(&Key::SkipSignature).is_some_and(|skip| skip == "true")
}

/// The library panics on a value that cannot go into a request.
fn fits_requests(builder: &AmazonS3Builder) -> bool {
    let value = |key| builder.get_config_value(&key);
    let mut headers = [Key::AccessKeyId, Key::Token, Key::Region].into_iter().filter_map(value);
    let mut endpoints = [Key::Endpoint, Key::S3Endpoint].into_iter().filter_map(value);
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    headers.all(|text| is_plain(&text))
        && endpoints
            .all(|text| is_plain(&text) && Url::parse(&text).is_ok_and(|url| url.has_host()))
}

/// A backup holds all data and the password verifiers, so unasked it leaves this machine only by TLS.
fn with_transport(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let allow_http = Key::Client(ClientConfigKey::AllowHttp);
    let endpoint =
        [Key::S3Endpoint, Key::Endpoint].iter().find_map(|it| builder.get_config_value(it));
    let Some(url) = endpoint.and_then(|it| Url::parse(&it).ok()).filter(|it| it.scheme() == "http")
    else {
        return Ok(builder);
    };
    let is_loopback = url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    });
    if is_loopback || builder.get_config_value(&allow_http).is_some_and(|it| it == "true") {
        return Ok(builder.with_config(allow_http, "true"));
    }
    Err(Error::new(code::IO, "AWS_ENDPOINT_URL would send data to another machine unencrypted")
        .with_hint("Use https://, or set AWS_ALLOW_HTTP=true if you trust the network."))
}

impl Bucket {
    /// Sends no request yet. `timeout` is for each whole request.
    pub fn new(prefix: &Prefix, timeout: &str) -> Result<Self> {
        let timeout = std::env::var("AWS_TIMEOUT").unwrap_or_else(|_| timeout.into());
        let builder =
            AmazonS3Builder::from_env().with_config(Key::Client(ClientConfigKey::Timeout), timeout);
        if !names_credentials(&builder) {
            let message = format!("there are no credentials for {prefix}");
            return Err(Error::new(code::IO, message).with_hint(
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_METADATA_ENDPOINT for an instance's role.",
            ));
        }
        let invalid = || {
            Error::new(code::IO, "an AWS_ variable in the environment has an invalid value")
                .with_hint(
                    "AWS_ENDPOINT_URL starts with https:// or http://, and no value has a space.",
                )
        };
        if !fits_requests(&builder) {
            return Err(invalid());
        }
        let retry = RetryConfig {
            max_retries: RETRIES,
            retry_timeout: RETRY_TIMEOUT,
            ..Default::default()
        };
        let store = with_transport(builder)?
            .with_bucket_name(&prefix.bucket)
            .with_retry(retry)
            .build()
            .map_err(|_| invalid())?;
        let threads = Threads::start("barrow-s3", |threads| threads.enable_all())?;
        Ok(Self { store: Arc::new(store), prefix: prefix.clone(), threads })
    }

    pub fn path(&self, name: &str) -> ObjectPath {
        self.prefix.path.clone().join(name)
    }

    pub fn failure(&self, source: io::Error) -> engine::Error {
        engine::Error::Io { path: self.prefix.to_string().into(), source }
    }

    /// Waits for a request for as long as `go_on` allows, and then drops it.
    pub fn run<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        request: impl FnOnce(Arc<AmazonS3>) -> F,
        go_on: &dyn Fn() -> engine::Result<()>,
    ) -> engine::Result<T> {
        let ((sender, answer), request) = (mpsc::channel(), request(self.store.clone()));
        let task = self.threads.handle.spawn(async move { drop(sender.send(request.await)) });
        loop {
            go_on().inspect_err(|_| task.abort())?;
            let failure = match answer.recv_timeout(INTERRUPT_CHECK_INTERVAL) {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => without_secrets(&error),
                Err(RecvTimeoutError::Disconnected) => io::Error::other("the request was lost"),
                Err(RecvTimeoutError::Timeout) => continue,
            };
            return Err(self.failure(failure));
        }
    }
}

/// S3's errors can quote the request, with its access key and session token. So this keeps only
/// their status and code, or what the operating system said.
pub(super) fn without_secrets(error: &object_store::Error) -> io::Error {
    let text = error.to_string();
    let word_after = |marker: &str| {
        let word = text.split_once(marker)?.1.split(|next: char| !next.is_ascii_alphanumeric());
        word.into_iter().next()
    };
    let causes = || iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let problem = (word_after("<Code>").map(|code| format!("S3 answered {code}")))
        .or_else(|| word_after("status code: ").map(|status| format!("S3 answered {status}")))
        .or_else(|| causes().find_map(|it| it.downcast_ref::<io::Error>().map(ToString::to_string)))
        .or_else(|| {
            let kind = causes().find_map(|it| it.downcast_ref::<HttpError>())?.kind();
            Some(format!("the request failed ({kind:?})"))
        })
        .unwrap_or_else(|| {
            "S3's answer made no sense; check AWS_ENDPOINT_URL and AWS_REGION".into()
        });
    let kind = match error {
        object_store::Error::NotFound { .. } if !text.contains("NoSuchBucket") => {
            io::ErrorKind::NotFound
        }
        object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. } => {
            io::ErrorKind::AlreadyExists
        }
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_must_be_named_whole() {
        let half = AmazonS3Builder::new().with_access_key_id("id");
        assert!(!names_credentials(&AmazonS3Builder::new()) && !names_credentials(&half));
        assert!(names_credentials(&half.with_secret_access_key("secret")));
    }

    #[test]
    fn plain_http_leaves_this_machine_only_if_allowed() {
        let at = |endpoint| AmazonS3Builder::new().with_endpoint(endpoint);
        for endpoint in
            ["https://s3.example", "http://localhost:1", "http://[::1]", "http://127.0.0.2"]
        {
            assert!(with_transport(at(endpoint)).is_ok(), "{endpoint}");
        }
        for endpoint in ["http://s3.example", "http://192.0.2.1", "http://localhost.example"] {
            assert!(with_transport(at(endpoint)).is_err(), "{endpoint}");
            assert!(with_transport(at(endpoint).with_allow_http(true)).is_ok(), "{endpoint}");
        }
    }

    #[test]
    fn an_error_keeps_only_its_code() {
        let body = "<Code>SignatureDoesNotMatch</Code><CanonicalRequest>x-amz-security-token:t0ken";
        let error = object_store::Error::Generic { store: "S3", source: body.into() };
        assert_eq!(without_secrets(&error).to_string(), "S3 answered SignatureDoesNotMatch");
    }
}
