//! `/openapi.json` says what the routes really take and give.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

struct Document(Value);

impl Document {
    fn of(server: &Server) -> Self {
        Self(serde_json::from_str(&server.fetch("/openapi.json").1).unwrap())
    }

    /// Each as a query that it accepts.
    fn routes(&self) -> Vec<(Query, &Value)> {
        let paths = self.0["paths"].as_object().unwrap().iter();
        let routes = Vec::from_iter(paths.filter_map(|(path, item)| {
            let route = item
                .get("get")
                .and(path.strip_prefix("/api/v1/"))?
                .replace("{id}", &format!("{:032x}", 1));
            let query =
                Query::new(&route.replace("{key}", "service.name").replace("{signal}", "logs"));
            let query = query.with_each(
                "rule",
                (route == "alerts/preview").then_some(r#"{"expr": "vector(1)"}"#),
            );
            Some((
                query.with_each("name", (route == "metrics/query").then_some("load")),
                &item["get"],
            ))
        }));
        assert!(routes.len() > RANGED_ROUTES.len());
        routes
    }

    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        schema["$ref"].as_str().map_or(schema, |path| self.0.pointer(&path[1..]).expect(path))
    }

    /// As much of JSON Schema as the document uses. A field that it does not list is a fault too.
    fn allows(&self, schema: &Value, value: &Value) -> bool {
        let schema = self.resolve(schema);
        let list = |key: &str| schema[key].as_array().cloned().unwrap_or_default();
        if schema["oneOf"].is_array() {
            return list("oneOf").iter().any(|one| self.allows(one, value));
        }
        let is_type = |name: &Value| match name.as_str().unwrap() {
            "null" => value.is_null(),
            "boolean" => value.is_boolean(),
            "integer" => value.is_i64(),
            "number" => value.is_number(),
            "string" => value.is_string(),
            "array" => value.is_array(),
            _ => value.is_object(),
        };
        let fits = match &schema["type"] {
            Value::Null if !schema["allOf"].is_array() => return true,
            Value::Null => value.is_object(),
            Value::Array(names) => names.iter().any(is_type),
            name => is_type(name),
        };
        fits && match value {
            Value::Array(items) => items.iter().enumerate().all(|(index, item)| {
                self.allows(schema["prefixItems"].get(index).unwrap_or(&schema["items"]), item)
            }),
            Value::Object(fields) => {
                let (known, required) = self.fields(schema);
                required.iter().all(|name| value.get(name.as_str().unwrap()).is_some())
                    && fields.iter().all(|(name, field)| {
                        let own = known.get(name).or(schema.get("additionalProperties"));
                        own.is_some_and(|own| self.allows(own, field))
                    })
            }
            _ => !schema["enum"].is_array() || list("enum").contains(value),
        }
    }

    /// Their schemas, and the names of those that are required.
    fn fields(&self, schema: &Value) -> (Map<String, Value>, Vec<Value>) {
        let schema = self.resolve(schema);
        let mut known = schema["properties"].as_object().cloned().unwrap_or_default();
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        for (more, needed) in
            schema["allOf"].as_array().into_iter().flatten().map(|it| self.fields(it))
        {
            known.extend(more);
            required.extend(needed);
        }
        (known, required)
    }
}

#[test]
fn each_route_takes_the_parameters_that_are_listed() {
    let server = Server::start(Engine("sqlite"));
    for (query, operation) in Document::of(&server).routes() {
        let (_, refusal) = server.try_get(query.clone().with("unheard-of", 1));
        let (_, taken) =
            refusal["error"]["message"].as_str().unwrap().split_once("takes ").unwrap();
        let taken = BTreeSet::from_iter(taken.split(", ").filter(|name| *name != "none"));
        let listed = operation["parameters"].as_array().into_iter().flatten();
        let listed = listed.filter(|one| one["in"] == "query").flat_map(|one| one["name"].as_str());
        assert_eq!(BTreeSet::from_iter(listed), taken, "{query}");
    }
}

#[test]
fn each_answer_fits_its_schema() {
    let server = Server::start(Engine("sqlite"));
    let document = Document::of(&server);
    let thrown = LogRecord { attributes: vec![attr("exception.type", "Oops")], ..log(1.5) };
    server.store(&records_from(&origin(vec![]), [thrown]));
    server.store(&records([gauge("load", number(9, f64::NAN))]));
    Signal::ALL.into_iter().for_each(|signal| server.store(&sample(signal, 0)));
    server.post("/v1/logs", &[("content-type", "application/json")], "{").unwrap();

    for (query, operation) in document.routes() {
        let schema =
            |status: &str| operation["responses"][status]["content"].get("application/json");
        let refusal = server.try_get(query.clone().with("unheard-of", 1)).1;
        assert!(document.allows(&schema("default").unwrap()["schema"], &refusal), "{query}");
        let Some(content) = schema("200") else { continue };
        let is_ranged = operation["parameters"].to_string().contains(r#""name":"from""#);
        // With and without rows, as an empty range is where figures are null.
        for from in [None, is_ranged.then_some("2024-03-09")] {
            let answer = server.get(query.clone().with_each("from", from));
            assert!(document.allows(&content["schema"], &answer), "{query}: {answer}");
            assert!(!document.allows(&content["schema"], &refusal), "{query} allows anything");
        }
    }
}
