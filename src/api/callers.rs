//! Tells who has sent a request: by a token, a trusted proxy's header, or a session's cookie.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;

use super::forwarded::Proxies;
use crate::auth::{Oidc, Person, Role, Roster, Token, Tokens};
use crate::ingest::excerpt;
use crate::net::Denial;

pub const SESSION_COOKIE: &str = "cliffless_session";

pub struct Callers {
    /// The flag's token of each role, indexed by `Role`.
    pub flag_tokens: [Option<Token>; 3],
    pub named_tokens: Arc<Tokens>,
    pub proxies: Proxies,
    /// The header in which a trusted proxy names the person whom it has let in.
    pub user_header: Option<HeaderName>,
    pub oidc: Option<Oidc>,
    pub roster: Roster,
}

#[derive(Clone)]
pub struct Caller {
    /// A person's or a token's name, or a token's flag.
    pub name: String,
    pub role: Role,
}

impl Callers {
    /// Whether a role's routes are only for those who prove that they have it.
    pub fn closes(&self, role: Role) -> bool {
        let has_token = self.flag_tokens[role as usize].is_some() || self.named_tokens.closes(role);
        has_token
            || match role {
                Role::Ingest => false,
                Role::Read => self.user_header.is_some() || self.oidc.is_some(),
                // Administration is open only where all else is.
                Role::Admin => self.closes(Role::Ingest) || self.closes(Role::Read),
            }
    }

    /// Finds a caller who has `role`. People do not send telemetry, so ingest takes only tokens.
    pub fn find(&self, role: Role, request: &Parts, heeds_proxy: bool) -> Result<Caller, Denial> {
        let (name, authorization) = (role.name(), request.headers.get(header::AUTHORIZATION));
        let holder = authorization.and_then(|given| self.holder(&presented(given.as_bytes())?));
        if let Some(holder) = holder.as_ref().filter(|holder| holder.role.includes(role)) {
            return Ok(holder.clone());
        }
        let person = (role != Role::Ingest).then(|| self.person(request, heeds_proxy)).flatten();
        match (person, holder, authorization) {
            (Some((name, Some(own))), ..) if own.includes(role) => Ok(Caller { name, role: own }),
            (Some((person, _)), ..) => Err(not_listed(&person, role)),
            (_, Some(holder), _) => Err(Denial::Forbidden(format!(
                "that is a token for {}; this needs the server's --{name}-token, or a token with that role",
                holder.role.name()
            ))),
            (.., Some(_)) => Err(Denial::Unknown(format!(
                "the token is wrong or revoked; send the server's --{name}-token, or a token with \
                 that role, as a bearer token or as the password of basic authentication"
            ))),
            (.., None) => Err(Denial::Unknown(format!(
                "this needs the {name} token; send the header `Authorization: Bearer <token>`"
            ))),
        }
    }

    fn holder(&self, given: &Token) -> Option<Caller> {
        // The highest role first, as one secret may be the flag of two.
        let is_held = |role: &Role| {
            self.flag_tokens[*role as usize].as_ref().is_some_and(|own| own.equals(given))
        };
        let of_flag = Role::ALL
            .into_iter()
            .rfind(is_held)
            .map(|role| (format!("--{}-token", role.name()), role));
        of_flag
            .or_else(|| self.named_tokens.present(given))
            .map(|(name, role)| Caller { name, role })
    }

    /// The name of the person who has signed in, and their role if they have one.
    fn person(&self, request: &Parts, heeds_proxy: bool) -> Option<(String, Option<Role>)> {
        if let Some(person) = self.vouched_for(request).filter(|_| heeds_proxy) {
            // Without a list of readers, the proxy decides who may enter.
            let role = self.roster.role_of(&person).or(self
                .roster
                .readers
                .is_empty()
                .then_some(Role::Read));
            return Some((person.name, role));
        }
        let person: Person = self.cookie(&request.headers, SESSION_COOKIE)?;
        Some((person.name.clone(), self.roster.role_of(&person)))
    }

    pub fn vouched_for(&self, request: &Parts) -> Option<Person> {
        let header = self.user_header.as_ref().filter(|_| self.proxies.have_sent(request))?;
        // A second value would be the client's own, which the proxy has failed to remove.
        let [value] = Vec::from_iter(request.headers.get_all(header))[..] else { return None };
        let name = str::from_utf8(value.as_bytes())
            .ok()
            .filter(|name| !name.is_empty() && !name.contains(','))?;
        Some(Person { name: name.into(), groups: Vec::new() })
    }

    /// The value that the server has sealed in the cookie `name`, if that is still valid.
    pub fn cookie<T: DeserializeOwned>(&self, headers: &HeaderMap, name: &str) -> Option<T> {
        let sealer = &self.oidc.as_ref()?.sealer;
        let lines = headers.get_all(header::COOKIE).into_iter();
        let mut pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        pairs.find_map(|pair| {
            let value = str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('=')?;
            sealer.open(name, value)
        })
    }
}

/// The refusal of a person who lacks `role`.
pub fn not_listed(person: &str, role: Role) -> Denial {
    let flag = if role == Role::Admin { "--admin-user" } else { "--allowed-user" };
    Denial::Forbidden(format!("{} is not listed in {flag}", excerpt(person.as_bytes())))
}

/// Reads a bearer token or a basic password. Without a password, the user's name is the token.
fn presented(authorization: &[u8]) -> Option<Token> {
    let (scheme, rest) = authorization.split_at(memchr::memchr(b' ', authorization)?);
    if scheme.eq_ignore_ascii_case(b"bearer") {
        return Some(Token::new(rest.trim_ascii()));
    }
    let basic = scheme.eq_ignore_ascii_case(b"basic").then_some(rest.trim_ascii())?;
    let pair = BASE64_STANDARD.decode(basic).ok()?;
    let (user, password) = pair.split_at(memchr::memchr(b':', &pair)?);
    Some(Token::new(if password == b":" { user } else { &password[1..] }))
}
