//! `/openapi.json`, put together from what each handler says of itself.

use axum::Json;
use serde_json::{Map, Value, json};
use utoipa::{OpenApi, openapi};
use utoipa_axum::router::OpenApiRouter;

use super::base_path::BasePath;
use super::error::ErrorBody;
use crate::ingest::foreign::{self, Receiver};
use crate::model::Signal;
use crate::otlp;

#[derive(OpenApi)]
#[openapi(info(title = "Cliffless"), components(schemas(ErrorBody)))]
struct Preamble;

/// An empty router, which collects the description of each route that is added to it.
pub fn router<S: Clone + Send + Sync + 'static>() -> OpenApiRouter<S> {
    OpenApiRouter::with_openapi(Preamble::openapi())
}

/// Completes the routes' own descriptions with what they have in common, and with OTLP.
pub fn document(routes: &openapi::OpenApi, base: &BasePath) -> Json<Value> {
    let mut document = json!(routes);
    require_all(&mut document["components"]);
    let mut paths = Map::new();
    for (path, item) in members(&mut document["paths"]) {
        let is_query = path.starts_with("/api/v1/");
        for (_, operation) in members(item) {
            operation["tags"] = json!([if is_query { "query" } else { "server" }]);
            // OpenAPI 3.1 requires a description of each response.
            for (_, answer) in members(&mut operation["responses"]) {
                answer["description"] = answer.get("description").cloned().unwrap_or("OK".into());
            }
            if is_query || path.starts_with("/admin/") {
                let content = json!({"application/json": schema("Error")});
                operation["responses"]["default"] =
                    json!({"description": "Why the request failed", "content": content});
            }
        }
        // OpenAPI has no wildcards.
        paths.insert(path.replace("{*", "{"), item.take());
    }
    document["paths"] = paths.into();
    for signal in Signal::ALL {
        document["paths"][format!("/v1/{}", signal.name())] = receiver(signal);
    }
    for (path, receiver) in foreign::ROUTES {
        document["paths"][path] = foreign_receiver(path, receiver);
    }
    for (name, schema) in otlp::json::json_schemas() {
        document["components"]["schemas"][name] = schema;
    }
    let spans = &schema(&otlp::json::request_schema(Signal::Traces))["schema"];
    let cut = json!({"type": "object", "properties": {"cut": {"type": "boolean"}}});
    document["components"]["schemas"]["TraceSpans"] = json!({"allOf": [spans, cut]});
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"token": []}, {}]);
    let url = base.to_string();
    document["servers"] = json!([{"url": if url.is_empty() { "/" } else { &url }}]);
    Json(document)
}

/// Marks every property as required. No answer leaves a field out: `None` is sent as `null`. The
/// schemas that refuse unknown fields are also those of requests, which may.
fn require_all(schema: &mut Value) {
    if schema.get("additionalProperties") != Some(&Value::Bool(false))
        && let Some(names) = schema.get("properties").and_then(Value::as_object).map(Map::keys)
    {
        schema["required"] = names.cloned().collect();
    }
    match schema {
        Value::Object(members) => members.values_mut().for_each(require_all),
        Value::Array(items) => items.iter_mut().for_each(require_all),
        _ => {}
    }
}

/// Describes a signal's OTLP/HTTP route, which has no handler of its own to carry a description.
fn receiver(signal: Signal) -> Value {
    let request = schema(&otlp::json::request_schema(signal));
    json!({"post": {
        "tags": ["ingest"],
        "operationId": format!("send_{}", signal.name()),
        "summary": format!("Stores {}, as OTLP/HTTP defines", signal.rows_name()),
        "requestBody": {
            "required": true,
            "content": {"application/json": request, "application/x-protobuf": {}},
        },
        "responses": {
            "200": {"description": "Stored, but for any that `partialSuccess` counts"},
            "default": {"description": "A `google.rpc.Status`. Retry after a 503"},
        },
    }})
}

/// Describes a route that takes telemetry in another form than OTLP.
fn foreign_receiver(path: &str, receiver: Receiver) -> Value {
    let (protobuf, parameter) = (
        "application/x-protobuf",
        |name| json!({"name": name, "in": "query", "schema": {"type": "string"}}),
    );
    let (summary, content, parameters) = match receiver {
        Receiver::RemoteWrite => {
            ("Stores Prometheus's remote write", json!({protobuf: {}}), vec![])
        }
        Receiver::Loki => {
            ("Stores Loki's push", json!({protobuf: {}, "application/json": {}}), vec![])
        }
        Receiver::Lines => {
            let parameters = ["service", "host"].map(parameter).into();
            ("Stores lines of text or JSON", json!({"text/plain": {}}), parameters)
        }
    };
    json!({"post": {
        "tags": ["ingest"],
        "operationId": format!("send{}", path.replace('/', "_")),
        "summary": summary,
        "parameters": parameters,
        "requestBody": {"required": true, "content": content},
        "responses": {
            "204": {"description": "Stored"},
            "default": {"description": "The cause, in plain text. Retry after a 503"},
        },
    }})
}

fn schema(name: &str) -> Value {
    json!({"schema": {"$ref": format!("#/components/schemas/{name}")}})
}

fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}
