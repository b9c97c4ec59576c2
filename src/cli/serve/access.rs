//! The flags that say who may reach the server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::http::Uri;
use axum::http::uri::Authority;
use url::Url;

use super::people::PeopleArgs;
use crate::api::{Access, Callers, Proxies};
use crate::auth::{Role, Token, Tokens};
use crate::cli::Failure;
use crate::net::Tls;
use crate::storage::SettingsStore;

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// The token for sending telemetry
    #[arg(long, env = "CLIFFLESS_INGEST_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true)]
    ingest_token: Option<String>,

    /// The token for queries and /metrics
    #[arg(long, env = "CLIFFLESS_READ_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true)]
    read_token: Option<String>,

    /// The token for everything, /admin/ included
    #[arg(long, env = "CLIFFLESS_ADMIN_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true)]
    admin_token: Option<String>,

    /// A file that holds the ingest token, which keeps it out of the list of processes
    #[arg(long, env = "CLIFFLESS_INGEST_TOKEN_FILE", value_name = "FILE")]
    #[arg(conflicts_with = "ingest_token")]
    ingest_token_file: Option<PathBuf>,

    /// A file that holds the read token
    #[arg(long, env = "CLIFFLESS_READ_TOKEN_FILE", value_name = "FILE")]
    #[arg(conflicts_with = "read_token")]
    read_token_file: Option<PathBuf>,

    /// A file that holds the admin token
    #[arg(long, env = "CLIFFLESS_ADMIN_TOKEN_FILE", value_name = "FILE")]
    #[arg(conflicts_with = "admin_token")]
    admin_token_file: Option<PathBuf>,

    /// Listen beyond loopback, and answer through a proxy, even without tokens. Whoever reaches the
    /// ports can send and read. It also opens a role whose named tokens have all been revoked
    #[arg(long, env = "CLIFFLESS_ALLOW_UNAUTHENTICATED")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,

    /// Host names under which the server answers without a token, also through a proxy. Direct
    /// requests to localhost need no entry
    #[arg(long, env = "CLIFFLESS_ALLOWED_HOST", value_name = "NAME")]
    #[arg(value_delimiter = ',', value_parser = host)]
    allowed_host: Vec<String>,

    /// Origins whose web pages may send telemetry, such as `https://shop.example`
    #[arg(long, env = "CLIFFLESS_CORS_ORIGIN", value_name = "ORIGIN")]
    #[arg(value_delimiter = ',', value_parser = origin)]
    cors_origin: Vec<String>,

    /// Serve both ports over TLS, with the certificate chain in this PEM file. It is read again
    /// when it changes
    #[arg(long, env = "CLIFFLESS_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert, in a PEM file
    #[arg(long, env = "CLIFFLESS_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    #[command(flatten)]
    people: PeopleArgs,
}

/// The addresses that the server listens on.
#[derive(Clone, Copy)]
pub struct Ports {
    pub http: SocketAddr,
    pub grpc: SocketAddr,
    pub syslog: Option<SocketAddr>,
}

fn host(text: &str) -> Result<String, &'static str> {
    let authority = text.trim().parse::<Authority>().ok().filter(|_| !text.contains('*'));
    authority.map(|it| it.host().to_owned()).ok_or("expected a name such as otel.example.com")
}

/// Parses an origin, as a browser spells it.
fn origin(text: &str) -> Result<String, &'static str> {
    let spell = |uri: Uri| {
        let (scheme, host) = (uri.scheme_str()?, uri.host()?);
        let is_implied = |port: &u16| [("http", 80), ("https", 443)].contains(&(scheme, *port));
        let port = uri.port_u16().filter(|port| !is_implied(port)).map(|port| format!(":{port}"));
        let is_bare = uri.path() == "/" && uri.query().is_none() && !host.contains('*');
        is_bare.then(|| format!("{scheme}://{host}{}", port.unwrap_or_default()))
    };
    let expected = "expected an origin such as https://shop.example, with no path or wildcard";
    text.trim().parse().ok().and_then(spell).ok_or(expected)
}

fn token(role: Role, text: Option<&str>, file: Option<&PathBuf>) -> Result<Option<Token>, Failure> {
    let name = role.name();
    let read = |file: &PathBuf| {
        std::fs::read_to_string(file).map_err(|cause| {
            Failure::new(format!("cannot read --{name}-token-file ({cause}); check its path"))
        })
    };
    let from_file = file.map(read).transpose()?;
    let Some(secret) = text.or(from_file.as_deref()).map(str::trim) else { return Ok(None) };
    // An empty token is most likely a variable that was meant to be set.
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Failure::new(format!(
            "the {name} token is empty, or has spaces or more than ASCII; make one with \
             `openssl rand -hex 32`"
        )));
    }
    Ok(Some(Token::new(secret.as_bytes())))
}

impl AccessArgs {
    fn flag_tokens(&self) -> Result<[Option<Token>; 3], Failure> {
        let tokens = [
            token(Role::Ingest, self.ingest_token.as_deref(), self.ingest_token_file.as_ref())?,
            token(Role::Read, self.read_token.as_deref(), self.read_token_file.as_ref())?,
            token(Role::Admin, self.admin_token.as_deref(), self.admin_token_file.as_ref())?,
        ];
        if let [Some(ingest), others @ ..] = &tokens
            && others.iter().flatten().any(|other| other.equals(ingest))
        {
            return Err(Failure::new(
                "the ingest token is also the read or admin token, so every sender could read; \
                 make another with `openssl rand -hex 32`",
            ));
        }
        Ok(tokens)
    }

    /// Says which port is open to other machines without which tokens, if any is.
    fn exposure(
        &self,
        Ports { http, grpc, .. }: Ports,
        is_closed: impl Fn(Role) -> bool,
    ) -> Option<String> {
        let ports = [(http, &[Role::Ingest, Role::Read][..]), (grpc, &[Role::Ingest])];
        ports.into_iter().find_map(|(addr, roles)| {
            let open = roles.iter().filter(|role| !is_closed(**role));
            let flags = Vec::from_iter(open.map(|role| format!("--{}-token", role.name())));
            (!addr.ip().to_canonical().is_loopback() && !flags.is_empty()).then(|| {
                format!("{addr} is open to other machines without {}", flags.join(" and "))
            })
        })
    }

    fn refuse(&self, exposure: Option<&String>) -> Result<(), Failure> {
        let remedy = "set the tokens, or pass --allow-unauthenticated";
        let refused = exposure.filter(|_| !self.allow_unauthenticated);
        refused.map_or(Ok(()), |exposure| Err(Failure::new(format!("{exposure}; {remedy}"))))
    }

    /// Checks the flags before the store is opened, so that a mistake leaves no directory behind.
    pub fn check_early(&self, ports: Ports, may_have_named_tokens: bool) -> Result<(), Failure> {
        if let Some(addr) = ports.syslog.filter(|addr| !addr.ip().to_canonical().is_loopback()) {
            let exposure =
                format!("{addr} takes syslog from other machines, and syslog has no token");
            if !self.allow_unauthenticated {
                let remedy = "set --syslog-addr to 127.0.0.1, or pass --allow-unauthenticated";
                return Err(Failure::new(format!("{exposure}; {remedy}")));
            }
            tracing::warn!("{exposure}");
        }
        let (tokens, _) = (self.flag_tokens()?, self.people.roster()?);
        let is_closed = |role: Role| {
            may_have_named_tokens
                || tokens[role as usize].is_some()
                || role == Role::Read && self.people.has_sign_in()
        };
        self.refuse(self.exposure(ports, is_closed).as_ref())
    }

    /// Fails if `ports` would leave the server open to other machines by mistake.
    pub fn access(
        &self,
        ports: Ports,
        settings: &Arc<dyn SettingsStore>,
        public_url: &Url,
    ) -> Result<Access, Failure> {
        let named_tokens = Tokens::load(settings.clone(), self.allow_unauthenticated);
        let callers = Callers {
            flag_tokens: self.flag_tokens()?,
            named_tokens: named_tokens
                .map_err(|cause| Failure::new(format!("cannot read the tokens: {cause}")))?
                .into(),
            proxies: Proxies(self.people.trusted_proxy.clone()),
            user_header: self.people.user_header.clone(),
            oidc: self.people.oidc(&**settings, public_url)?,
            roster: self.people.roster()?,
        };
        let exposure = self.exposure(ports, |role| callers.closes(role));
        self.refuse(exposure.as_ref())?;
        exposure.inspect(|exposure| tracing::warn!("{exposure}"));
        Ok(Access {
            callers,
            hosts: self.allowed_host.clone(),
            allows_unauthenticated: self.allow_unauthenticated,
            origins: self.cors_origin.clone(),
            public_name: public_url.host_str().map(String::from),
        })
    }

    pub fn tls(&self) -> Result<Option<Tls>, Failure> {
        let files = self.tls_cert.clone().zip(self.tls_key.clone());
        files.map(|(chain, key)| Tls::new(chain, key)).transpose().map_err(Failure::new)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        args: AccessArgs,
    }

    fn refusal(flags: &str, http: &str, grpc: &str) -> Option<String> {
        let flags = Flags::parse_from(["cliffless"].into_iter().chain(flags.split_whitespace()));
        let [http, grpc] = [http, grpc].map(|addr| addr.parse().unwrap());
        flags
            .args
            .check_early(Ports { http, grpc, syslog: None }, false)
            .err()
            .map(|failure| failure.to_string())
    }

    #[test]
    fn beyond_loopback_each_port_needs_the_tokens_of_what_it_serves() {
        let (near, far) = ("[::1]:1", "0.0.0.0:1");
        assert_eq!(refusal("", near, "127.0.0.9:1"), None);
        assert!(refusal("--admin-token a", near, far).unwrap().contains("--ingest-token"));
        assert_eq!(refusal("--ingest-token i", near, far), None);
        assert!(refusal("--ingest-token i", far, near).unwrap().contains("--read-token"));
        assert_eq!(refusal("--ingest-token i --read-token r", far, far), None);
        assert_eq!(refusal("--allow-unauthenticated", far, far), None);
    }

    #[test]
    fn the_ingest_token_has_no_second_role() {
        let refusal = |flags| refusal(flags, "[::1]:1", "[::1]:2");
        assert!(refusal("--ingest-token a --read-token a").is_some());
        assert!(refusal("--ingest-token a --read-token b --admin-token a").is_some());
        assert_eq!(refusal("--ingest-token a --read-token b --admin-token b"), None);
    }

    #[test]
    fn an_origin_is_spelt_as_a_browser_does() {
        assert_eq!(origin("https://shop.example:443/").unwrap(), "https://shop.example");
        assert_eq!(origin("http://localhost:5173").unwrap(), "http://localhost:5173");
        for text in ["*", "null", "shop.example", "https://*.example", "https://a.example/cart"] {
            assert!(origin(text).is_err(), "{text}");
        }
    }
}
