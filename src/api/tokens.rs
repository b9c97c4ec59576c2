//! The admin's routes for named tokens.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::callers::Caller;
use super::error::{ApiError, Result};
use super::extract::{Payload, Query, Segment};
use super::params::NoParams;
use super::state::{Api, ApiState};
use crate::auth::Role;
use crate::auth::tokens::{self, NamedToken};

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default().routes(routes!(list_tokens, add_token)).routes(routes!(revoke_token))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<NamedToken>,
    /// The roles whose routes need no token.
    pub open_roles: Vec<Role>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    pub role: Role,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// The secret, which is never shown again.
    pub token: String,
}

/// The named tokens, without their secrets
#[utoipa::path(get, path = "/admin/v1/tokens", responses((status = OK, body = TokenList)))]
async fn list_tokens(api: ApiState, _: Query<NoParams>) -> Result<Json<TokenList>> {
    api.blocking(|api| {
        let callers = &api.access.callers;
        // On a full disk the list is still of use, with older times.
        let _ = callers.named_tokens.save_uses();
        let open_roles = Role::ALL.into_iter().filter(|role| !callers.closes(*role)).collect();
        Ok(Json(TokenList { tokens: tokens::list(&*callers.named_tokens.settings)?, open_roles }))
    })
    .await
}

/// Makes a token
#[utoipa::path(post, path = "/admin/v1/tokens", request_body = TokenRequest,
    responses((status = OK, body = NewToken)))]
async fn add_token(
    api: ApiState,
    Extension(caller): Extension<Option<Caller>>,
    Payload(TokenRequest { name, role }): Payload<TokenRequest>,
) -> Result<Json<NewToken>> {
    if caller.is_none() && role != Role::Admin {
        let problem = "any token closes the administration, so add one with the role admin first";
        return Err(ApiError::BadSetting(problem.into()));
    }
    api.blocking(move |api| {
        let named = &api.access.callers.named_tokens;
        let token = tokens::add(&*named.settings, &name, role)?;
        // The secret must reach the caller in any case. After a failure, the next reload will do.
        let _ = named.reload();
        Ok(Json(NewToken { token }))
    })
    .await
}

/// Revokes a token
#[utoipa::path(delete, path = "/admin/v1/tokens/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn revoke_token(api: ApiState, Segment(name): Segment) -> Result<StatusCode> {
    api.blocking(move |api| {
        let named = &api.access.callers.named_tokens;
        tokens::revoke(&*named.settings, &name)?;
        Ok(named.reload().map(|()| StatusCode::NO_CONTENT)?)
    })
    .await
}
