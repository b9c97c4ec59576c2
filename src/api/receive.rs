//! The entry to the receivers: the access check, and CORS for browsers' SDKs.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ORIGIN, VARY,
};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;

use super::state::{Api, ApiState};
use crate::auth::Role;
use crate::ingest::{self, foreign};
use crate::net::Denial;

/// Checks whether a request may send telemetry, and notes its true sender for the list of refusals.
fn admit(api: &Api, request: Request) -> (Result<(), Denial>, Request) {
    let (mut head, body) = request.into_parts();
    let allowed = api.access.check(Role::Ingest, &head).map(drop);
    api.access.callers.proxies.reveal_sender(&mut head);
    (allowed, Request::from_parts(head, body))
}

pub async fn grpc(api: ApiState, request: Request) -> Response {
    let (allowed, request) = admit(&api, request);
    if !ingest::grpc::is_grpc(request.headers()) {
        return ingest::http::wrong_port(&api.ingest, request).await;
    }
    ingest::grpc::handle(&api.ingest, allowed, request).await
}

/// Adds the routes of remote write, Loki's push and lines.
pub fn with_foreign_routes(routes: Router<Arc<Api>>) -> Router<Arc<Api>> {
    foreign::ROUTES.into_iter().fold(routes, |routes, (path, _)| routes.route(path, any(http)))
}

pub async fn http(api: ApiState, request: Request) -> Response {
    let (allowed, request) = admit(&api, request);
    let headers = request.headers();
    let is_open_to_it =
        request.uri().path().starts_with("/v1/") && api.access.check_listed(headers).is_ok();
    let origin = headers.get(ORIGIN).filter(|_| is_open_to_it).cloned();
    // A browser's preflight request carries no token.
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        let asked = headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let asked = asked.map(|names| [(ACCESS_CONTROL_ALLOW_HEADERS, names)]);
        let terms = [(ACCESS_CONTROL_ALLOW_METHODS, "POST"), (ACCESS_CONTROL_MAX_AGE, "7200")];
        (StatusCode::NO_CONTENT, terms, asked, ()).into_response()
    } else if ingest::grpc::is_grpc(headers) {
        ingest::grpc::wrong_port(&api.ingest, request).await
    } else if let Some((_, receiver)) =
        foreign::ROUTES.iter().find(|it| it.0 == request.uri().path())
    {
        foreign::handle(&api.ingest, *receiver, allowed, request).await
    } else {
        ingest::http::handle(&api.ingest, allowed, request).await
    };
    if let Some(origin) = origin {
        let fixed = [
            // `sendBeacon` always sends credentials.
            (ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
            (ACCESS_CONTROL_EXPOSE_HEADERS, "retry-after"),
            (VARY, "origin"),
        ];
        let headers = response.headers_mut();
        headers.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    }
    response
}
