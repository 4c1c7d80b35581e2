//! The only network client. It is used only for URLs that the owner configured, and follows no redirect.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 4 << 20;

/// Keeps its connections open between requests.
pub struct Client(ureq::Agent);

pub struct Response {
    pub status: u16,
    pub retry_after: Option<String>,
    pub body: Vec<u8>,
}

impl Default for Client {
    fn default() -> Self {
        // The provider that rustls recommends is a large C library that needs CMake to build.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls_config = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build();
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0);
        Self(config.timeout_global(Some(TIMEOUT)).tls_config(tls_config).build().into())
    }
}

impl Client {
    /// Every HTTP status is returned as a `Response`; an error means that no complete response arrived.
    pub fn post(&self, url: &str, headers: &[(String, String)], body: &[u8]) -> Result<Response> {
        let convert_error = |error| match error {
            ureq::Error::BodyExceedsLimit(_) => {
                Error::Limit(format!("the response from {url} exceeds 4 MiB; check the URL"))
            }
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
                Error::Invalid(format!("cannot post to {url}: {error}; check the URL and headers"))
            }
            _ => Error::Remote(format!("no answer from {url}: {error}")),
        };
        let request = headers.iter().fold(self.0.post(url), |request, (name, value)| request.header(name, value));
        let mut response = request.send(body).map_err(convert_error)?;
        let retry_after = response.headers().get("retry-after").and_then(|value| Some(value.to_str().ok()?.into()));
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().map_err(convert_error)?;
        Ok(Response { status: response.status().as_u16(), retry_after, body })
    }
}

impl Response {
    pub fn to_text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }
}
