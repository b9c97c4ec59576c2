//! The HTTP client of the commands that talk to a server.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use prost::Message;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{HeaderValue, Response, StatusCode, Uri};
use ureq::tls::{PemItem, RootCerts};
use ureq::typestate::{WithBody, WithoutBody};
use ureq::{Agent, Body, RequestBuilder};

use super::{Failure, one_line};
use crate::net::client;

pub const PROTOBUF: &str = "application/x-protobuf";

/// The most bytes read of an answer that is not data.
const ANSWER_BYTES_MAX: u64 = 4 << 20;

#[derive(clap::Args)]
#[group(id = "client")]
pub struct Args {
    /// The server's HTTP address
    #[arg(long, env = "CLIFFLESS_URL", default_value = "http://127.0.0.1:4318", value_parser = url)]
    url: Uri,
    /// A bearer token, if the server asks for one
    #[arg(long, env = "CLIFFLESS_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A PEM file of the certificates to trust, in place of the public authorities'
    #[arg(long, env = "CLIFFLESS_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

pub struct Client {
    agent: Agent,
    /// The server's URL, without a slash at its end.
    url: String,
    authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(Args { url, token, tls_ca }: Args) -> Result<Self, Failure> {
        let roots = tls_ca.as_deref().map_or(Ok(RootCerts::WebPki), roots)?;
        let agent = client::agent(url.host().unwrap_or_default(), roots, None);
        let authorization = token
            .filter(|token| !token.is_empty())
            .map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())))
            .transpose()
            .map_err(|_| Failure::new("--token holds a control character"))?;
        let url = url.to_string().trim_end_matches('/').into();
        Ok(Self { agent, url, authorization })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn get(&self, path: &str) -> RequestBuilder<WithoutBody> {
        self.authorize(self.agent.get(format!("{}{path}", self.url)))
    }

    pub fn post(&self, path: &str) -> RequestBuilder<WithBody> {
        self.authorize(self.agent.post(format!("{}{path}", self.url)))
    }

    pub fn delete(&self, path: &str) -> RequestBuilder<WithoutBody> {
        self.authorize(self.agent.delete(format!("{}{path}", self.url)))
    }

    fn authorize<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.authorization {
            Some(value) => request.header(AUTHORIZATION, value),
            None => request,
        }
    }

    /// The body of an answer from an admin's route. A mistake in the request is the failure itself.
    pub fn body_of(
        &self,
        response: Result<Response<Body>, ureq::Error>,
    ) -> Result<Vec<u8>, Failure> {
        let response = response.map_err(|error| self.unanswered(&error))?;
        match response.status() {
            status if status.is_success() => {
                read_answer(response).map_err(|error| self.unanswered(&error.into()))
            }
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::CONFLICT => {
                Err(reason(response).map_or_else(|| self.unexpected(), Failure::new))
            }
            _ => Err(self.refused(response)),
        }
    }

    /// Explains why a request got no answer.
    pub fn unanswered(&self, error: &ureq::Error) -> Failure {
        let url = &self.url;
        Failure::new(match error {
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                format!("cannot connect to {url}; start `cliffless serve` or set --url")
            }
            cause if cause.to_string().contains("certificate") => {
                format!("{url} is not trusted ({cause}); give its authority as --tls-ca")
            }
            ureq::Error::Io(cause) => format!("no answer from {url} ({cause}); check --url"),
            ureq::Error::Protocol(_) => {
                format!("{url} does not answer in HTTP/1.1; set --url to the HTTP port, not gRPC's")
            }
            cause => format!("no answer from {url} ({cause}); check --url"),
        })
    }

    /// Explains an answer that cannot be parsed.
    pub fn unexpected(&self) -> Failure {
        Failure::new(format!("{} does not answer as this version of Cliffless does", self.url))
    }

    /// Explains an answer that is not a success.
    pub fn refused(&self, response: Response<Body>) -> Failure {
        let status = response.status();
        let remedy = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "; check --token",
            StatusCode::NOT_FOUND => "; --url takes the server's address without a route",
            _ if status.is_redirection() => "; set --url to where it redirects",
            _ => "",
        };
        let reason = reason(response).map(|reason| format!(": {reason}")).unwrap_or_default();
        Failure::new(format!("{} answered {status}{reason}{remedy}", self.url))
    }
}

/// The message of a `google.rpc.Status` or of an error of the query API.
pub fn reason(response: Response<Body>) -> Option<String> {
    let is_protobuf = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == PROTOBUF);
    let body = read_answer(response).ok()?;
    let message = if is_protobuf {
        tonic_types::Status::decode(&*body).ok()?.message
    } else {
        let json: serde_json::Value = serde_json::from_slice(&body).ok()?;
        json.get("error").unwrap_or(&json)["message"].as_str()?.into()
    };
    (!message.is_empty()).then(|| one_line(&message))
}

pub fn read_answer(response: Response<Body>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    response.into_body().into_reader().take(ANSWER_BYTES_MAX).read_to_end(&mut body)?;
    Ok(body)
}

fn roots(file: &Path) -> Result<RootCerts, Failure> {
    let fault = |cause: &dyn std::fmt::Display| {
        Failure::new(format!("cannot read {} ({cause}); check --tls-ca", file.display()))
    };
    let pem = std::fs::read(file).map_err(|cause| fault(&cause))?;
    let certificates = Vec::from_iter(ureq::tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    }));
    match certificates.is_empty() {
        true => Err(fault(&"it holds no certificate in PEM")),
        false => Ok(RootCerts::new_with_certs(&certificates)),
    }
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    url.ok()
        .filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))
        .filter(|url| url.query().is_none())
        .ok_or("expected an address such as http://127.0.0.1:4318")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_no_scheme() {
        assert_eq!(url("localhost:4318").unwrap(), "http://localhost:4318/");
        assert_eq!(url("https://example.com/otel").unwrap(), "https://example.com/otel");
        for text in ["", "grpc://localhost:4317", "localhost/?a=b", "two words"] {
            assert!(url(text).is_err(), "{text}");
        }
    }
}
