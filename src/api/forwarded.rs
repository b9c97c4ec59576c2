//! Tells whether a request came through a reverse proxy, and for whom a trusted one has sent it.
//!
//! A client can add any of a proxy's signs, which only gets it refused. It cannot remove those that a
//! proxy adds. A proxy that adds none, such as a TCP tunnel, cannot be detected.

use std::net::{IpAddr, SocketAddr};

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Version, header};
use ipnet::IpNet;

use crate::ingest::excerpt;
use crate::net::Peer;

/// Prefixes of the headers that proxies, load balancers, tunnels and CDNs add.
const PROXY_HEADERS: [&str; 21] = [
    "forwarded",
    "via",
    "x-forwarded",
    "x-real-ip",
    "x-original-",
    "x-client-ip",
    "x-cluster-client-ip",
    "client-ip",
    "true-client-ip",
    "cdn-loop",
    "cf-connecting-ip",
    "cf-ray",
    "cloudfront-",
    "fastly-client-ip",
    "fly-client-ip",
    "tailscale-",
    "x-arr-",
    "x-azure-",
    "x-envoy-",
    "x-scheme",
    "x-varnish",
];

/// The networks of `--trusted-proxy`.
pub struct Proxies(pub Vec<IpNet>);

impl Proxies {
    fn include(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    pub fn have_sent(&self, request: &Parts) -> bool {
        request.extensions.get().is_some_and(|Peer(peer)| self.include(*peer))
    }

    /// Replaces a request's [`Peer`] by the nearest address on its way that is no trusted proxy.
    /// Those before it are only what that client claims.
    pub fn reveal_sender(&self, request: &mut Parts) {
        if !self.have_sent(request) {
            return;
        }
        let headers = &request.headers;
        let hops =
            match ["x-forwarded-for", "x-real-ip"].into_iter().find(|it| headers.contains_key(*it))
            {
                Some(name) => Vec::from_iter(values(headers, name)),
                None => Vec::from_iter(standard(headers, "for")),
            };
        let address = |hop: &str| {
            let bare = hop.trim_matches(['[', ']']).parse::<IpAddr>().ok();
            Some(bare.or(hop.parse().ok().map(|it: SocketAddr| it.ip()))?.to_canonical())
        };
        let hops = Vec::from_iter(hops.into_iter().rev().map_while(address));
        if let Some(sender) = hops.iter().find(|hop| !self.include(**hop)).or(hops.last()) {
            request.extensions.insert(Peer(*sender));
        }
    }
}

/// What shows that a request to a loopback port was forwarded, in words that follow "this request".
pub fn sign(request: &Parts, host: Option<&str>) -> Option<String> {
    let headers = &request.headers;
    let is_added = |name: &&str| {
        PROXY_HEADERS.iter().any(|start| name.starts_with(start))
            && (*name != "x-forwarded-for" || !is_local_grafana(headers))
    };
    let address = host.and_then(|name| name.parse::<IpAddr>().ok());
    if let Some(name) = headers.keys().map(|name| name.as_str()).find(is_added) {
        Some(format!("has the header {}", excerpt(name.as_bytes())))
    } else if request.version < Version::HTTP_11 {
        // Before 1.29.7, nginx's bare `proxy_pass` adds no header, but speaks this version.
        Some("is in HTTP/1.0, as nginx sends it".into())
    } else if is_dashboard_without_keep_alive(request) {
        Some("has lost its browser's `connection` header".into())
    } else {
        let is_remote = |ip: &IpAddr| !ip.to_canonical().is_loopback() && !ip.is_unspecified();
        address.filter(is_remote).map(|ip| format!("was sent to {ip}"))
    }
}

/// The names that proxies say the client asked for.
pub fn public_names(headers: &HeaderMap) -> Vec<String> {
    let hosts = values(headers, "x-forwarded-host").chain(standard(headers, "host"));
    hosts.filter_map(|host| name_of(host.as_bytes())).collect()
}

/// One parameter of each hop in the header `Forwarded`.
fn standard<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    values(headers, "forwarded").flat_map(|hop| hop.split(';')).filter_map(move |pair| {
        let (key, value) = pair.split_once('=')?;
        key.trim().eq_ignore_ascii_case(name).then(|| value.trim().trim_matches('"'))
    })
}

/// The name or address in a `Host`, in lower case, with no port or brackets.
pub fn name_of(host: &[u8]) -> Option<String> {
    let authority = Authority::try_from(host).ok()?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

/// Whether Grafana forwards for a user on this machine, who could as well ask directly.
fn is_local_grafana(headers: &HeaderMap) -> bool {
    let is_loopback = |client: &str| {
        let address = client.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|ip| ip.to_canonical().is_loopback())
    };
    headers.keys().any(|name| name.as_str().starts_with("x-grafana-"))
        && values(headers, "x-forwarded-for").all(is_loopback)
}

/// Whether a browser's request has lost its `Connection` header, which nginx drops. Since 1.29.7
/// that is the only trace of a bare `proxy_pass`. The check stops no program, but whoever sets the
/// proxy up sees a refusal.
fn is_dashboard_without_keep_alive(request: &Parts) -> bool {
    let headers = &request.headers;
    request.version == Version::HTTP_11
        && headers.contains_key("x-requested-with")
        && headers.get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"))
        && !headers.contains_key(header::CONNECTION)
}

/// The items of a header that is a list. A line that is not text counts as one empty item.
fn values<'a>(headers: &'a HeaderMap, name: &'static str) -> impl Iterator<Item = &'a str> {
    let lines = headers.get_all(name).into_iter().map(|line| line.to_str().unwrap_or_default());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}
