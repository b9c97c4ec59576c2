//! The routes by which a browser learns who it is, signs in through OpenID Connect, and signs out.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::callers::{SESSION_COOKIE, not_listed};
use super::error::{ApiError, Result};
use super::extract::{Form, Plain, optional, parameters};
use super::state::{Api, ApiState};
use crate::auth::{Attempt, Oidc, Person, Role, SignInError};
use crate::model::Nanos;
use crate::model::time::{HOUR, MINUTE, SECOND};
use crate::net::Denial;

/// The route that the provider sends a browser back to.
pub const CALLBACK: &str = "/api/auth/callback";
const ATTEMPT_COOKIE: &str = "cliffless_sign_in";
const ATTEMPT_LIFETIME: Nanos = 15 * MINUTE;
/// How long a sign-in lasts, and so how long the provider's change of mind may go unseen.
const SESSION_LIFETIME: Nanos = 12 * HOUR;
/// The longest address of a page that is remembered during a sign-in, so that it fits a cookie.
const PAGE_BYTES_MAX: usize = 2000;

/// Anyone may start a sign-in, so few may wait for the provider at once.
static PROVIDER_TURNS: Semaphore = Semaphore::const_new(8);

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    let pages = Router::new()
        .route("/api/auth/login", get(async |api, form| as_page(log_in(api, form).await)))
        .route(
            CALLBACK,
            get(async |api, headers, form| as_page(come_back(api, headers, form).await)),
        );
    OpenApiRouter::default().routes(routes!(session, log_out)).merge(pages.into())
}

#[derive(Serialize, ToSchema)]
struct Session {
    /// The person's or the token's name.
    name: Option<String>,
    /// The most that the caller may do here, also on routes that are open to all.
    role: Option<Role>,
    /// Whether `/api/auth/login` leads to an OpenID provider.
    openid: bool,
    /// Whether the caller has signed in there.
    signed_in: bool,
}

/// Who the caller is
#[utoipa::path(get, path = "/api/auth/session", responses((status = OK, body = Session)))]
async fn session(api: ApiState, request: Parts) -> Json<Session> {
    let granted = |role| Some((role, api.access.check(role, &request).ok()?));
    let (role, caller) = granted(Role::Admin)
        .filter(|_| api.access.is_owner(&request))
        .or_else(|| granted(Role::Read))
        .unzip();
    let callers = &api.access.callers;
    Json(Session {
        name: caller.flatten().map(|caller| caller.name),
        role,
        openid: callers.oidc.is_some(),
        signed_in: callers.cookie::<Person>(&request.headers, SESSION_COOKIE).is_some(),
    })
}

/// Makes the browser forget its sign-in
#[utoipa::path(delete, path = "/api/auth/session", responses((status = NO_CONTENT)))]
async fn log_out(api: ApiState) -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [cookie(&api, SESSION_COOKIE, "", 0)])
}

fn cookie(api: &Api, name: &str, value: &str, lifetime: Nanos) -> (HeaderName, String) {
    let (path, seconds) = (api.public_url.path(), lifetime / SECOND);
    let secure = if api.public_url.scheme() == "https" { "; Secure" } else { "" };
    (
        header::SET_COOKIE,
        format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
    )
}

/// Shows a failure as plain text, as it is a person who reads it.
fn as_page(outcome: Result<Response>) -> Response {
    outcome.unwrap_or_else(|error| {
        (error.status(), format!("You are not signed in: {error}.\n")).into_response()
    })
}

fn oidc(api: &Api) -> Result<&Oidc> {
    let missing = || ApiError::NotFound("this server has no --oidc-issuer".into());
    api.access.callers.oidc.as_ref().ok_or_else(missing)
}

async fn ask_provider<T: Send + 'static>(
    api: &Arc<Api>,
    ask: impl FnOnce(&Oidc) -> Result<T, SignInError> + Send + 'static,
) -> Result<T> {
    let busy = |_| ApiError::Busy("other sign-ins are waiting for the provider".into());
    let turn = PROVIDER_TURNS.try_acquire().map_err(busy)?;
    api.blocking(move |api| {
        let _turn = turn;
        ask(oidc(api)?)
            .inspect_err(|error| tracing::warn!("a sign-in failed: {error}"))
            .map_err(|error| ApiError::Upstream(error.to_string()))
    })
    .await
}

parameters! { struct LoginParams { page: Option<String> = optional(Plain) } }

async fn log_in(api: ApiState, Form(params): Form<LoginParams>) -> Result<Response> {
    let page = params.page.filter(|page| page.len() <= PAGE_BYTES_MAX).unwrap_or_default();
    let (url, attempt) = ask_provider(&api, |oidc| oidc.begin(page)).await?;
    let sealed = oidc(&api)?.sealer.seal(ATTEMPT_COOKIE, &attempt, ATTEMPT_LIFETIME);
    Ok(([cookie(&api, ATTEMPT_COOKIE, &sealed, ATTEMPT_LIFETIME)], Redirect::to(url.as_str()))
        .into_response())
}

parameters! {
    struct CallbackParams {
        state: Option<String> = optional(Plain),
        code: Option<String> = optional(Plain),
        error: Option<String> = optional(Plain),
    }
}

async fn come_back(
    api: ApiState,
    headers: HeaderMap,
    Form(params): Form<CallbackParams>,
) -> Result<Response> {
    let (callers, mut page) = (&api.access.callers, api.public_url.clone());
    // The state ties the code to this browser, so that no one can sign it in as someone else.
    let attempt = callers.cookie::<Attempt>(&headers, ATTEMPT_COOKIE);
    let attempt = attempt
        .filter(|attempt| Some(&attempt.state) == params.state.as_ref())
        .ok_or_else(|| {
            Denial::Forbidden(format!(
                "this sign-in has expired, or began elsewhere; start again at {page}"
            ))
        })?;
    let code = params.code.ok_or_else(|| {
        Denial::Forbidden(format!("the provider says {:.100?}", params.error.unwrap_or_default()))
    })?;
    page.set_fragment(Some(&attempt.page));
    let person = ask_provider(&api, move |oidc| oidc.finish(&attempt, &code)).await?;
    let role =
        callers.roster.role_of(&person).ok_or_else(|| not_listed(&person.name, Role::Read))?;
    tracing::info!("{:?} has signed in, with the role {}", person.name, role.name());
    let sealed = oidc(&api)?.sealer.seal(SESSION_COOKIE, &person, SESSION_LIFETIME);
    let cookies = [
        cookie(&api, SESSION_COOKIE, &sealed, SESSION_LIFETIME),
        cookie(&api, ATTEMPT_COOKIE, "", 0),
    ];
    Ok((AppendHeaders(cookies), Redirect::to(page.as_str())).into_response())
}
