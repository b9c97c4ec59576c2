//! Sign-in through OpenID Connect: the authorization code flow, with PKCE.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::Body;
use ureq::http::Response;
use url::Url;

use super::id_token::{self, Expected};
use super::{Person, Sealer};
use crate::model::time::{self, SECOND};
use crate::net::client::{agent_for, is_loopback, web_url};
use crate::storage::random_secret;

const TIMEOUT: Duration = Duration::from_secs(10);
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(600);
const ANSWER_BYTES_MAX: u64 = 1 << 20;

/// This server, as it is registered with the provider.
pub struct OidcClient {
    pub issuer: Url,
    pub id: String,
    pub secret: Option<String>,
    pub redirect_url: String,
    /// The groups that matter. A session keeps no others, so that it fits a cookie.
    pub groups: Vec<String>,
}

pub struct Oidc {
    client: OidcClient,
    pub sealer: Sealer,
    discovered: Mutex<Option<(Instant, Arc<Provider>)>>,
}

/// The provider's discovery document.
#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    scopes_supported: Vec<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

/// What a browser keeps while it is at the provider.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
    /// The dashboard's page to come back to.
    pub page: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the OpenID provider {0}")]
pub struct SignInError(String);

type Result<T> = std::result::Result<T, SignInError>;

impl OidcClient {
    /// Parses one of a provider's URLs. Secrets travel there, so only loopback may lack TLS.
    pub fn secure_url(text: &str) -> std::result::Result<Url, &'static str> {
        let is_secure =
            |url: &Url| url.scheme() == "https" || url.host_str().is_some_and(is_loopback);
        web_url(text).ok().filter(is_secure).ok_or("expected a URL that starts with https://")
    }
}

fn endpoint(text: &str) -> Result<Url> {
    OidcClient::secure_url(text)
        .map_err(|_| SignInError(format!("names {text:.200?}, which lacks TLS")))
}

fn json_of(url: &Url, response: std::result::Result<Response<Body>, ureq::Error>) -> Result<Value> {
    let unanswered = |cause| SignInError(format!("does not answer at {url}: {cause}"));
    let (head, mut body) = response.map_err(unanswered)?.into_parts();
    let body = body.with_config().limit(ANSWER_BYTES_MAX).read_to_vec().map_err(unanswered)?;
    match serde_json::from_slice::<Value>(&body) {
        Ok(json) if head.status.is_success() => Ok(json),
        Ok(json) => Err(SignInError(format!(
            "answers {} at {url}: {:.200}",
            head.status,
            json["error"].to_string()
        ))),
        Err(_) => Err(SignInError(format!("answers {} at {url}, and not in JSON", head.status))),
    }
}

fn get(url: &str, access_token: Option<&str>) -> Result<Value> {
    let url = endpoint(url)?;
    let request = agent_for(&url, TIMEOUT).get(url.as_str());
    let request = access_token
        .into_iter()
        .fold(request, |it, token| it.header("authorization", format!("Bearer {token}")));
    json_of(&url, request.call())
}

impl Oidc {
    /// Asks the provider nothing yet, so that one which is down does not keep the server from starting.
    pub fn new(client: OidcClient, sealer: Sealer) -> Self {
        Self { client, sealer, discovered: Mutex::default() }
    }

    fn provider(&self) -> Result<Arc<Provider>> {
        let cached = self.discovered.lock().clone();
        if let Some((_, provider)) = cached.filter(|(at, _)| at.elapsed() < DISCOVERY_LIFETIME) {
            return Ok(provider);
        }
        let issuer = self.client.issuer.as_str().trim_end_matches('/');
        let provider: Provider = serde_json::from_value(get(
            &format!("{issuer}/.well-known/openid-configuration"),
            None,
        )?)
        .map_err(|cause| SignInError(format!("describes itself wrongly: {cause}")))?;
        if provider.issuer.trim_end_matches('/') != issuer {
            return Err(SignInError(format!(
                "calls itself {:.200?}; give that as --oidc-issuer",
                provider.issuer
            )));
        }
        Ok(self.discovered.lock().insert((Instant::now(), provider.into())).1.clone())
    }

    /// Starts a sign-in, and gives the URL to send the browser to.
    pub fn begin(&self, page: String) -> Result<(Url, Attempt)> {
        let (provider, client) = (self.provider()?, &self.client);
        let random =
            || random_secret().map_err(|cause| SignInError(format!("was not asked, as {cause}")));
        let attempt = Attempt { state: random()?, nonce: random()?, verifier: random()?, page };
        let asks_groups =
            !client.groups.is_empty() && provider.scopes_supported.iter().any(|it| it == "groups");
        let mut url = endpoint(&provider.authorization_endpoint)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &client.redirect_url),
            (
                "scope",
                if asks_groups { "openid email profile groups" } else { "openid email profile" },
            ),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge_method", "S256"),
            (
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, attempt.verifier.as_bytes())),
            ),
        ]);
        Ok((url, attempt))
    }

    /// Redeems the code that the browser has come back with, and gives who has signed in.
    pub fn finish(&self, attempt: &Attempt, code: &str) -> Result<Person> {
        let provider = self.provider()?;
        let tokens = self.redeem(&provider, attempt, code)?;
        let expected = Expected {
            issuer: &provider.issuer,
            client_id: &self.client.id,
            nonce: &attempt.nonce,
            unix_seconds: (time::now() / SECOND) as f64,
        };
        let (id_token, keys) =
            (tokens["id_token"].as_str().unwrap_or_default(), get(&provider.jwks_uri, None)?);
        let claims = id_token::verify(id_token, &keys, &expected)
            .map_err(|fault| SignInError(format!("gave an ID token that {fault}")))?;

        // Some providers leave the address and the groups out of the token, and give them on request.
        let lacks_claims = claims["email"].is_null()
            || !self.client.groups.is_empty() && claims["groups"].is_null();
        let more = provider.userinfo_endpoint.as_ref().filter(|_| lacks_claims);
        let more = more.map(|url| get(url, tokens["access_token"].as_str())).transpose()?;
        let sources = [Some(&claims), more.as_ref().filter(|more| more["sub"] == claims["sub"])];
        let sources = || sources.into_iter().flatten();
        // An address that is not verified could be anyone's.
        let verified =
            sources().find(|it| it["email_verified"] == true || it["email_verified"] == "true");
        let name = verified.and_then(|it| it["email"].as_str()).or(claims["sub"].as_str());
        let is_member = |group: &&String| {
            sources().filter_map(|it| it["groups"].as_array()).flatten().any(|own| own == *group)
        };
        let groups = self.client.groups.iter().filter(is_member).cloned().collect();
        Ok(Person { name: name.unwrap_or_default().into(), groups })
    }

    fn redeem(&self, provider: &Provider, attempt: &Attempt, code: &str) -> Result<Value> {
        let (url, OidcClient { id, secret, redirect_url, .. }) =
            (endpoint(&provider.token_endpoint)?, &self.client);
        let mut request = agent_for(&url, TIMEOUT).post(url.as_str());
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_url),
            ("code_verifier", &attempt.verifier),
        ];
        let methods = provider.token_endpoint_auth_methods_supported.as_ref();
        match secret {
            Some(secret)
                if methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic")) =>
            {
                let pair = [id, secret]
                    .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
                request = request.header(
                    "authorization",
                    format!("Basic {}", BASE64_STANDARD.encode(pair.join(":"))),
                );
            }
            Some(secret) => form.extend([("client_id", &**id), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        json_of(&url, request.send_form(form))
    }
}
