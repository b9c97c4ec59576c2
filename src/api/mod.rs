//! The HTTP API. This file puts the routes together, and says which role may use each.

mod access;
mod admin;
mod alert_settings;
mod alerts;
mod base_path;
mod callers;
mod control;
mod dashboard;
mod error;
mod export;
mod exposition;
mod extract;
mod forwarded;
mod grafana;
mod groups;
mod openapi;
mod pages;
mod params;
mod receive;
mod runner;
mod sign_in;
mod state;
mod status;
mod syntax;
mod tail;
mod tokens;
mod usage;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa_axum::{router::OpenApiRouter, routes};

pub use self::access::Access;
pub use self::base_path::BasePath;
use self::callers::Caller;
pub use self::callers::Callers;
pub use self::control::{Deletion, Redaction, parse_filter};
use self::error::ApiError;
pub use self::forwarded::Proxies;
pub use self::groups::parse_grouping;
pub use self::runner::QueryLimits;
pub use self::sign_in::CALLBACK;
pub use self::state::{Api, Served};
pub use self::tokens::{NewToken, TokenList, TokenRequest};
use crate::auth::Role;

impl Api {
    /// Routes the HTTP port: OTLP/HTTP, the queries, the dashboard and the health checks.
    pub fn http_router(self: &Arc<Self>, base: &BasePath) -> Router {
        let only = |role| middleware::from_fn_with_state((self.clone(), role), guard);
        let queries = pages::routes()
            .merge(groups::routes())
            .merge(alerts::routes())
            .routes(routes!(tail::log_tail))
            .routes(routes!(export::export))
            .routes(routes!(status::status))
            .routes(routes!(status::ingest_rates))
            .routes(routes!(usage::usage));
        let reads = with_json_refusals("/api", queries)
            .merge(grafana::routes().into())
            .routes(routes!(exposition::server_metrics));
        let settings = alert_settings::routes().merge(tokens::routes()).merge(control::routes());
        let admin =
            admin::routes().merge(settings.route_layer(middleware::from_fn(guard_settings)));
        let (routes, described) = openapi::router()
            .merge(sign_in::routes())
            .routes(routes!(status::healthy))
            .routes(routes!(status::ready))
            .merge(reads.route_layer(only(Role::Read)))
            .merge(with_json_refusals("/admin", admin).route_layer(only(Role::Admin)))
            .split_for_parts();
        let (described, server) = (Arc::new(described), base.clone());
        let nosniff = HeaderValue::from_static("nosniff");
        let routes = receive::with_foreign_routes(routes)
            .route("/", get(dashboard::file).fallback(receive::http))
            .route("/assets/{name}", get(dashboard::file))
            .route("/openapi.json", get(async move || openapi::document(&described, &server)))
            .fallback(receive::http)
            .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, nosniff))
            .layer(CatchPanicLayer::custom(|_| ApiError::Bug.into_response()))
            .with_state(self.clone());
        base.mount(routes)
    }

    pub fn grpc_router(self: &Arc<Self>) -> Router {
        Router::new().fallback(receive::grpc).with_state(self.clone())
    }
}

/// Answers an unknown path or a wrong method under `prefix` with an [`ApiError`].
fn with_json_refusals(prefix: &str, routes: OpenApiRouter<Arc<Api>>) -> OpenApiRouter<Arc<Api>> {
    let unknown = async |uri: Uri| ApiError::no_route(&uri);
    let (router, described) = routes.split_for_parts();
    let router = router
        .route(&format!("{prefix}/v1/"), get(unknown))
        .route(&format!("{prefix}/v1/{{*unknown}}"), get(unknown))
        .route(&format!("{prefix}/{{*unknown}}"), any(unknown))
        .method_not_allowed_fallback(async || ApiError::WrongMethod);
    OpenApiRouter::with_openapi(described).merge(router.into())
}

/// Lets a request through if its sender has `role`.
async fn guard(
    State((api, role)): State<(Arc<Api>, Role)>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let denial = match api.access.check(role, &head) {
        Err(denial) => denial,
        Ok(caller) => {
            head.extensions.insert(caller);
            return next.run(Request::from_parts(head, body)).await;
        }
    };
    let mut response = ApiError::from(denial).into_response();
    // The dashboard has a form of its own, which the browser's password dialog would cover.
    if head.headers.contains_key("x-requested-with")
        && let Some(challenge) = response.headers_mut().get_mut(header::WWW_AUTHENTICATE)
    {
        *challenge = HeaderValue::from_static("Bearer");
    }
    response
}

/// Lets through those admins who may see and change settings, and logs each change.
async fn guard_settings(
    Extension(caller): Extension<Option<Caller>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    Access::check_owner(caller.as_ref(), &head)?;
    let (method, uri) = (head.method.clone(), head.uri.clone());
    let response = next.run(Request::from_parts(head, body)).await;
    if !method.is_safe() && response.status().is_success() {
        let name = caller.as_ref().map_or("a local user", |caller| &caller.name);
        tracing::info!("{method} {}, by {name:?}", uri.path());
    }
    Ok(response)
}
