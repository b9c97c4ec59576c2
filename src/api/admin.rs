//! The routes that `cliffless backup` reads: one for each method of [`BackupSource`].
//!
//! The client does all the writing, so the server opens no path that a request names.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::access::Access;
use super::callers::Caller;
use super::error::{ApiError, Result};
use super::extract::{Plain, Query, parameters, required};
use super::params::NoParams;
use super::state::{Api, ApiState};
use crate::model::Signal;
use crate::storage::{BackupSource, ReadError, StorageError};

pub fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::default()
        .routes(routes!(store_contents))
        .routes(routes!(store_settings))
        .routes(routes!(store_partition))
        .routes(routes!(store_file))
        .routes(routes!(store_commits))
        .routes(routes!(store_holds))
}

/// The store's identity and partitions
#[utoipa::path(get, path = "/admin/v1/contents", responses((status = OK, body = Object)))]
async fn store_contents(api: ApiState, _: Query<NoParams>) -> Result<Response> {
    read(&api, |source| Ok(Some(Json(source.contents()?)))).await
}

/// The settings that a backup carries
#[utoipa::path(get, path = "/admin/v1/settings", responses((status = OK, body = Vec<Object>)))]
async fn store_settings(
    api: ApiState,
    Extension(caller): Extension<Option<Caller>>,
    request: Parts,
) -> Result<Response> {
    let allowed = Access::check_owner(caller.as_ref(), &request);
    read(&api, |source| {
        let settings = source.settings()?;
        // A server that has none can be backed up by all who may read it.
        let allowed = if settings.is_empty() { Ok(()) } else { allowed };
        Ok(Some(allowed.map(|()| Json(settings)).map_err(ApiError::from)))
    })
    .await
}

parameters! {
    struct PartitionParams {
        signal: Signal = required(Plain),
        /// The id of the partition's first row
        start: u64 = required(Plain),
        /// The id after the partition's last row
        end: u64 = required(Plain),
    }
}

/// A sealed partition's manifest, once its files have been verified
#[utoipa::path(get, path = "/admin/v1/partition", params(PartitionParams),
    responses((status = OK), (status = NO_CONTENT, description = "The partition is gone")))]
async fn store_partition(api: ApiState, Query(params): Query<PartitionParams>) -> Result<Response> {
    read(&api, move |source| source.manifest(params.signal, &(params.start..params.end))).await
}

parameters! {
    struct FileParams {
        partition: PartitionParams,
        name: String = required(Plain),
        offset: u64 = required(Plain),
        length: u64 = required(Plain),
    }
}

/// Up to 8 MiB of a file that the manifest lists
#[utoipa::path(get, path = "/admin/v1/file", params(FileParams),
    responses((status = OK), (status = NO_CONTENT, description = "The partition is gone")))]
async fn store_file(api: ApiState, Query(params): Query<FileParams>) -> Result<Response> {
    let PartitionParams { signal, start, end } = params.partition;
    let bytes = params.offset..params.offset.saturating_add(params.length);
    read(&api, move |source| source.file(signal, &(start..end), &params.name, bytes)).await
}

parameters! {
    struct CommitsParams {
        signal: Signal = required(Plain),
        start: u64 = required(Plain),
    }
}

/// A frame of the commits from the row `start` on
#[utoipa::path(get, path = "/admin/v1/commits", params(CommitsParams),
    responses((status = OK), (status = NO_CONTENT, description = "No head has such commits")))]
async fn store_commits(api: ApiState, Query(params): Query<CommitsParams>) -> Result<Response> {
    read(&api, move |source| {
        Ok(source.frame(params.signal, params.start)?.map(|frame| {
            let mut bytes = Vec::new();
            frame.write(&mut bytes);
            bytes
        }))
    })
    .await
}

parameters! {
    struct HoldsParams {
        signal: Signal = required(Plain),
        end: u64 = required(Plain),
        arrival: i64 = required(Plain),
    }
}

/// Whether the partition of the row before `end` has a commit that arrived at `arrival`
#[utoipa::path(get, path = "/admin/v1/holds", params(HoldsParams), responses(
    (status = OK, body = bool), (status = NO_CONTENT, description = "The partition is gone")))]
async fn store_holds(api: ApiState, Query(params): Query<HoldsParams>) -> Result<Response> {
    let HoldsParams { signal, end, arrival } = params;
    read(&api, move |source| Ok(source.holds(signal, end, arrival)?.map(Json))).await
}

/// Makes one call of the backup source on a blocking thread. `None` becomes "204 No Content".
async fn read<T: IntoResponse>(
    api: &Api,
    call: impl FnOnce(&dyn BackupSource) -> Result<Option<T>, StorageError> + Send + 'static,
) -> Result<Response> {
    let own_tools = || ApiError::NotFound("this engine is backed up with its own tools".into());
    let source = api.engine.backup_source().ok_or_else(own_tools)?;
    let turn = api.runner.backup_turn().await?;
    let answer = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let body = call(&*source).map_err(ReadError::Storage)?;
        Ok(body.ok_or(StatusCode::NO_CONTENT).into_response())
    });
    answer.await.map_err(|_| ApiError::Bug)?
}
