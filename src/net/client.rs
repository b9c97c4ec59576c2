//! The HTTP client for every request that this program makes of another.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Builds a client for `host`, which heeds the environment's proxy unless that is on loopback.
pub fn agent(host: &str, roots: RootCerts, timeout: Option<Duration>) -> Agent {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder()
        .tls_config(tls.root_certs(roots).build())
        .proxy(if is_loopback(host) { None } else { Proxy::try_from_env() })
        .user_agent(concat!("cliffless/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(timeout)
        .http_status_as_error(false)
        // A redirected POST arrives as a GET, whose 200 would pass for success.
        .max_redirects(0);
    config.build().new_agent()
}

/// Builds a client for a service that the server calls. It trusts what the system does.
pub fn agent_for(url: &Url, timeout: Duration) -> Agent {
    agent(url.host_str().unwrap_or_default(), RootCerts::PlatformVerifier, Some(timeout))
}

pub fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Parses the URL of an HTTP service. The error does not repeat it, as it may hold a secret.
pub fn web_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("expected a URL that starts with https:// or http://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_in_every_spelling() {
        for host in ["127.0.0.1", "127.8.9.1", "LocalHost", "[::1]"] {
            assert!(is_loopback(host), "{host}");
        }
        assert!(!is_loopback("localhost.example.com"));
    }
}
