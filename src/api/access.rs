//! Who may do what, and the checks that keep other web sites and proxies' clients out.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};

use super::callers::{Caller, Callers};
use super::forwarded::{self, name_of};
use crate::auth::Role;
use crate::ingest::excerpt;
use crate::net::client::is_loopback;
use crate::net::{Denial, Peer};

pub struct Access {
    pub callers: Callers,
    /// The host names under which the server answers without a token, also through a proxy.
    pub hosts: Vec<String>,
    /// Whether any proxy's requests are answered without a token.
    pub allows_unauthenticated: bool,
    /// The origins whose pages may send telemetry.
    pub origins: Vec<String>,
    /// The host name in `--public-url`.
    pub public_name: Option<String>,
}

impl Access {
    /// Gives who has sent a request, if they have `role`. On a route that is open, that is no one.
    pub fn check(&self, role: Role, request: &Parts) -> Result<Option<Caller>, Denial> {
        let (host, headers) = (host_of(request), &request.headers);
        match role {
            // A browser names the origin of every POST, so the host need not be looked at.
            Role::Ingest => self.check_listed(headers)?,
            // This holds even with a token, as a browser sends a remembered password by itself.
            Role::Read | Role::Admin => check_same_origin(role, host, headers)?,
        }
        if self.callers.closes(role) {
            return self.identify(role, host, request).map(Some);
        }
        self.check_direct(role, host, request)?;
        if role == Role::Ingest { Ok(None) } else { self.check_host(host).map(|()| None) }
    }

    /// Finds the caller of a closed route. A proxy's header counts only under a known host name, as a
    /// page that has pointed its own name at this machine could forge it.
    fn identify(&self, role: Role, host: Option<&[u8]>, request: &Parts) -> Result<Caller, Denial> {
        let is_public = host.and_then(name_of).is_some_and(|name| Some(name) == self.public_name);
        let is_known = is_public || self.check_host(host).is_ok();
        self.callers.find(role, request, is_known).map_err(|denial| {
            if is_known || role == Role::Ingest || self.callers.vouched_for(request).is_none() {
                return denial;
            }
            Denial::Forbidden(format!(
                "--user-header does not count under the name {}; give that name in --public-url \
                 or --allowed-host",
                excerpt(host.unwrap_or_default())
            ))
        })
    }

    /// Whether the request may change settings.
    pub fn is_owner(&self, request: &Parts) -> bool {
        let caller = self.check(Role::Admin, request);
        caller.is_ok_and(|caller| Self::check_owner(caller.as_ref(), request).is_ok())
    }

    /// Refuses a caller of an open `/admin` who is not on this machine. Settings hold secrets, and a
    /// channel makes the server send requests, which no flag grants to all who can reach it.
    pub fn check_owner(caller: Option<&Caller>, request: &Parts) -> Result<(), Denial> {
        let is_local = request.extensions.get().is_some_and(|Peer(peer)| peer.is_loopback());
        let host = host_of(request).and_then(name_of);
        let is_named_locally =
            host.as_deref().is_none_or(|name| is_loopback(name) || name.ends_with(".localhost"));
        match caller.is_some()
            || is_local && is_named_locally && forwarded::sign(request, None).is_none()
        {
            true => Ok(()),
            false => Err(Denial::Forbidden(
                "without an admin, settings are only for direct requests from the server's own \
                 machine; set --admin-token"
                    .into(),
            )),
        }
    }

    pub fn check_listed(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let Some(origin) = headers.get(header::ORIGIN).map(|it| it.as_bytes()) else {
            return Ok(());
        };
        match self.origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin)) {
            true => Ok(()),
            false => Err(Denial::Forbidden(format!(
                "pages of {} may not send telemetry; list that origin in --cors-origin",
                excerpt(origin)
            ))),
        }
    }

    /// Refuses what a proxy has forwarded, unless its name is listed. Without a token the server
    /// relies on listening on loopback, and a proxy lets other machines in.
    fn check_direct(&self, role: Role, host: Option<&[u8]>, request: &Parts) -> Result<(), Denial> {
        let host = host.and_then(name_of);
        if self.allows_unauthenticated || host.as_ref().is_some_and(|name| self.lists(name)) {
            return Ok(());
        }
        let Some(sign) = forwarded::sign(request, host.as_deref()) else { return Ok(()) };
        let public = forwarded::public_names(&request.headers);
        let unlisted = public.iter().find(|name| !self.lists(name));
        if !public.is_empty() && unlisted.is_none() {
            return Ok(());
        }
        let listing = unlisted.or(host.as_ref()).map_or(String::new(), |name| {
            let name = if name.contains(':') { format!("[{name}]") } else { name.clone() };
            format!("--allowed-host {} or ", excerpt(name.as_bytes()))
        });
        Err(Denial::Forbidden(format!(
            "without a token, the server does not answer through a proxy, and this request {sign}; \
             set --{}-token or, if all who can reach the proxy may do this, pass \
             {listing}--allow-unauthenticated",
            role.name()
        )))
    }

    fn lists(&self, name: &str) -> bool {
        self.hosts.iter().any(|listed| listed.trim_matches(['[', ']']).eq_ignore_ascii_case(name))
    }

    /// Refuses unknown host names, against DNS rebinding. Another site can point its own name at
    /// this machine, but it cannot do that with `localhost` or with an address.
    fn check_host(&self, host: Option<&[u8]>) -> Result<(), Denial> {
        let Some(host) = host else { return Ok(()) };
        let is_ours = name_of(host).is_some_and(|name| {
            name.rsplit('.').next() == Some("localhost")
                || name
                    .parse()
                    .is_ok_and(|ip: IpAddr| !ip.is_unspecified() && ip.to_canonical() == ip)
                || self.lists(&name)
        });
        match is_ours {
            true => Ok(()),
            false => Err(Denial::Forbidden(format!(
                "without a token, the server does not answer under the name {}; set --read-token, \
                 or list the name in --allowed-host",
                excerpt(host)
            ))),
        }
    }
}

fn host_of(Parts { uri, headers, .. }: &Parts) -> Option<&[u8]> {
    let host = headers.get(header::HOST).map(|host| host.as_bytes());
    uri.authority().map(|authority| authority.as_str().as_bytes()).or(host)
}

/// Refuses requests from other sites' pages. A link to a query is fine: only the user sees it.
fn check_same_origin(role: Role, host: Option<&[u8]>, headers: &HeaderMap) -> Result<(), Denial> {
    let value = |name: &str| headers.get(name).map(|value| value.as_bytes());
    let is_foreign = match (value("sec-fetch-site"), value("origin")) {
        // Unlike `Host`, this header is right behind a proxy too.
        (Some(b"same-origin" | b"none"), _) => false,
        (Some(_), None) => role == Role::Admin || value("sec-fetch-dest") != Some(b"document"),
        (_, Some(origin)) => {
            let authority = [&b"http://"[..], b"https://"].map(|it| origin.strip_prefix(it));
            !authority.iter().flatten().zip(host).any(|(a, b)| a.eq_ignore_ascii_case(b))
        }
        (None, None) => false,
    };
    let message = "pages of other sites may not query this server; ask from a program instead";
    if is_foreign { Err(Denial::Forbidden(message.into())) } else { Ok(()) }
}
