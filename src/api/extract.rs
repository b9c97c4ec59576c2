//! Extractors for query strings, forms, JSON bodies and paths.
//!
//! A route declares its parameters in a struct, with [`parameters!`]. That one declaration parses
//! the request and describes it in the OpenAPI document. axum's own `Query` would not do: it cannot
//! collect repeated parameters, nor refuse unknown ones in a struct that is made of shared groups.

use std::convert::Infallible;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::{Method, header, request::Parts};
use bytes::Bytes;
use foldhash::HashSet;
use serde::de::{self, DeserializeOwned};
use utoipa::PartialSchema;
use utoipa::openapi::path::{Parameter, ParameterIn};
use utoipa::openapi::{Array, KnownFormat, Object, RefOr, Required, Schema, SchemaFormat, Type};

use super::error::ApiError;
use super::state::{Api, JSON};

/// A dashboard's variables can make a query list thousands of values.
const BODY_BYTES_MAX: usize = 256 << 10;

/// Declares a struct of parameters. A field with a [`Rule`] after `=` is one parameter, which its
/// comment describes. A field without one takes in the parameters of another such struct.
///
/// ```text
/// parameters! {
///     struct SearchParams {
///         filters: Filters,
///         /// Default: 5
///         top: usize = optional(1..=100).or(5),
///         selectors as "match[]": Vec<String> = repeated(Plain),
///     }
/// }
/// ```
macro_rules! parameters {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[doc = $doc:literal])* $field:ident $(as $key:literal)?: $type:ty $(= $rule:expr)?),*
        $(,)?
    }) => {
        $(#[$meta])*
        $visibility struct $name { $($(#[doc = $doc])* $visibility $field: $type),* }

        impl $crate::api::extract::Parameters for $name {
            fn take(_pairs: &mut $crate::api::extract::Pairs) -> $crate::api::error::Result<Self> {
                Ok(Self { $($field: parameters!(@rule $type $(, $rule)?)
                    .take([$($key,)? stringify!($field)][0], _pairs)?),* })
            }
        }

        impl utoipa::IntoParams for $name {
            fn into_params(
                _: impl Fn() -> Option<utoipa::openapi::path::ParameterIn>,
            ) -> Vec<utoipa::openapi::path::Parameter> {
                [Vec::new(), $(parameters!(@rule $type $(, $rule)?)
                    .describe([$($key,)? stringify!($field)][0], concat!($($doc),*))),*].concat()
            }
        }
    };
    (@rule $type:ty) => { $crate::api::extract::Group::<$type>(std::marker::PhantomData) };
    (@rule $type:ty, $rule:expr) => {{
        let rule: $crate::api::extract::Rule<$type> = $rule;
        rule
    }};
}
pub(super) use parameters;

/// A struct that [`parameters!`] has declared.
pub trait Parameters: utoipa::IntoParams + Sized {
    fn take(pairs: &mut Pairs) -> Result<Self, ApiError>;
}

/// The names and values of a request that no field has taken yet.
pub struct Pairs {
    left: Vec<(String, String)>,
    /// The names that fields have asked for, to suggest in place of an unknown one.
    known: Vec<&'static str>,
}

impl Pairs {
    fn parse(encoded: &[u8]) -> Self {
        Self { left: form_urlencoded::parse(encoded).into_owned().collect(), known: Vec::new() }
    }
}

/// Extracts the query string, and refuses a parameter that `T` lacks.
pub struct Query<T>(pub T);

impl<T: Parameters, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        parse_query(head.uri.query().unwrap_or_default()).map(Self)
    }
}

/// Parses a query string, and refuses a parameter that `T` lacks.
pub fn parse_query<T: Parameters>(query: &str) -> Result<T, ApiError> {
    let mut pairs = Pairs::parse(query.as_bytes());
    let parameters = T::take(&mut pairs)?;
    let Some((name, _)) = pairs.left.first() else { return Ok(parameters) };
    let known = if pairs.known.is_empty() { "none".into() } else { pairs.known.join(", ") };
    Err(ApiError::bad(name, format!("is unknown; this route takes {known}")))
}

async fn body_of(request: Request, api: &Api) -> Result<Bytes, ApiError> {
    let body = axum::body::to_bytes(request.into_body(), BODY_BYTES_MAX);
    let body = tokio::time::timeout(api.runner.limits.client_timeout, body).await;
    let problem = || ApiError::BadQuery("the body is over 256 KiB, or did not arrive whole".into());
    body.ok().and_then(Result::ok).ok_or_else(problem)
}

/// Extracts a JSON body. It must be labelled so, which no form on another site can do.
pub struct Payload<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Payload<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, ApiError> {
        let kind = request.headers().get(header::CONTENT_TYPE);
        if !kind
            .is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(JSON.as_bytes()))
        {
            return Err(ApiError::BadSetting(format!("send the header `Content-Type: {JSON}`")));
        }
        let json = serde_json::from_slice(&body_of(request, api).await?);
        json.map(Self)
            .map_err(|cause| ApiError::BadSetting(format!("the body {}", malformed(cause))))
    }
}

/// Extracts parameters as Prometheus does. A posted form overrides the query string, and unknown or
/// empty parameters are ignored.
pub struct Form<T>(pub T);

impl<T: Parameters> FromRequest<Arc<Api>> for Form<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, ApiError> {
        let mut pairs = Pairs::parse(request.uri().query().unwrap_or_default().as_bytes());
        if request.method() == Method::POST {
            let posted = Pairs::parse(&body_of(request, api).await?).left;
            let names = HashSet::from_iter(posted.iter().map(|(name, _)| name));
            pairs.left.retain(|(name, _)| !names.contains(name));
            pairs.left.extend(posted);
        }
        pairs.left.retain(|(_, value)| !value.is_empty());
        T::take(&mut pairs).map(Self)
    }
}

/// Extracts a path's one `{variable}`. Unlike `Path` it never refuses: the text is empty if the
/// route has no variable, and U+FFFD if it is not UTF-8.
pub struct Segment(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Segment {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Infallible> {
        Ok(Self(match Option::<Path<String>>::from_request_parts(head, state).await {
            Ok(text) => text.map(|Path(text)| text).unwrap_or_default(),
            Err(_) => char::REPLACEMENT_CHARACTER.into(),
        }))
    }
}

/// How one value is written. Any parsing function is a syntax, and so is a range of whole numbers.
pub trait Syntax<T>: Clone + 'static {
    fn parse(&self, text: &str) -> Result<T, String>;

    fn schema(&self) -> RefOr<Schema> {
        String::schema()
    }
}

impl<T, E: Display, F: Fn(&str) -> Result<T, E> + Clone + 'static> Syntax<T> for F {
    fn parse(&self, text: &str) -> Result<T, String> {
        self(text).map_err(|cause| cause.to_string())
    }
}

impl Syntax<usize> for RangeInclusive<usize> {
    fn parse(&self, text: &str) -> Result<usize, String> {
        let number = text.parse().ok().filter(|number| self.contains(number));
        number.ok_or(format!("expected a whole number from {} to {}", self.start(), self.end()))
    }

    fn schema(&self) -> RefOr<Schema> {
        let format = SchemaFormat::KnownFormat(KnownFormat::Int32);
        let integer = Object::builder().schema_type(Type::Integer).format(Some(format));
        integer.minimum(Some(*self.start())).maximum(Some(*self.end())).into()
    }
}

/// The syntax of a type's own `FromStr`.
#[derive(Clone)]
pub struct Plain;

impl<T: FromStr<Err: Display> + PartialSchema> Syntax<T> for Plain {
    fn parse(&self, text: &str) -> Result<T, String> {
        text.parse().map_err(|cause: T::Err| cause.to_string())
    }

    fn schema(&self) -> RefOr<Schema> {
        T::schema()
    }
}

/// The syntax of an enum: the name that serde gives one of its variants.
#[derive(Clone)]
pub struct Choice;

impl<T: DeserializeOwned + PartialSchema> Syntax<T> for Choice {
    fn parse(&self, text: &str) -> Result<T, String> {
        let name = de::value::StrDeserializer::<de::value::Error>::new(text);
        T::deserialize(name).map_err(|cause| cause.to_string())
    }

    fn schema(&self) -> RefOr<Schema> {
        T::schema()
    }
}

/// How a parameter's values become a field: their syntax, and how many there may be.
pub struct Rule<T> {
    is_required: bool,
    schema: Box<dyn FnOnce() -> RefOr<Schema>>,
    /// An error is worded to follow "the parameter `name`".
    parse: Box<dyn FnOnce(Vec<String>) -> Result<T, String>>,
}

pub fn optional<T: 'static>(syntax: impl Syntax<T>) -> Rule<Option<T>> {
    let described = syntax.clone();
    Rule {
        is_required: false,
        schema: Box::new(move || described.schema()),
        parse: Box::new(move |values| match &values[..] {
            [] | [_] => {
                values.first().map(|text| syntax.parse(text).map_err(malformed)).transpose()
            }
            _ => Err("may be given only once".into()),
        }),
    }
}

pub fn required<T: 'static>(syntax: impl Syntax<T>) -> Rule<T> {
    let rule = optional(syntax).and_then(|value| value.ok_or("is required".into()));
    Rule { is_required: true, ..rule }
}

pub fn repeated<T: 'static>(syntax: impl Syntax<T>) -> Rule<Vec<T>> {
    let described = syntax.clone();
    Rule {
        is_required: false,
        schema: Box::new(move || Array::new(described.schema()).into()),
        parse: Box::new(move |values| {
            values.iter().map(|text| syntax.parse(text).map_err(malformed)).collect()
        }),
    }
}

/// A rule for a parameter that is recognised only to be refused with `problem`.
pub fn refused(problem: &'static str) -> Rule<()> {
    repeated::<String>(Plain).and_then(|all| all.is_empty().then_some(()).ok_or(problem.into()))
}

pub fn malformed(cause: impl Display) -> String {
    format!("is malformed: {cause}")
}

impl<T: 'static> Rule<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U + 'static) -> Rule<U> {
        self.and_then(|value| Ok(convert(value)))
    }

    fn and_then<U>(self, check: impl FnOnce(T) -> Result<U, String> + 'static) -> Rule<U> {
        let Self { is_required, schema, parse } = self;
        Rule { is_required, schema, parse: Box::new(|values| parse(values).and_then(check)) }
    }

    pub fn take(self, name: &'static str, pairs: &mut Pairs) -> Result<T, ApiError> {
        pairs.known.push(name);
        let values = pairs.left.extract_if(.., |(other, _)| other == name).map(|(_, value)| value);
        (self.parse)(values.collect()).map_err(|problem| ApiError::bad(name, problem))
    }

    pub fn describe(self, name: &str, comment: &str) -> Vec<Parameter> {
        let parameter = Parameter::builder().name(name).parameter_in(ParameterIn::Query);
        let required = if self.is_required { Required::True } else { Required::False };
        let parameter = parameter.required(required).schema(Some((self.schema)()));
        vec![parameter.description(Some(comment.trim()).filter(|text| !text.is_empty())).build()]
    }
}

impl<T: 'static> Rule<Option<T>> {
    pub fn or(self, default: T) -> Rule<T> {
        self.map(|value| value.unwrap_or(default))
    }
}

impl<T: 'static> Rule<Vec<T>> {
    /// Requires a value, and refuses with `problem` if there is none.
    pub fn at_least_once(self, problem: &'static str) -> Rule<Vec<T>> {
        let rule = self.and_then(|all| if all.is_empty() { Err(problem.into()) } else { Ok(all) });
        Rule { is_required: true, ..rule }
    }
}

/// Stands in for the [`Rule`] of a field that is itself a struct of parameters.
pub struct Group<T>(pub std::marker::PhantomData<T>);

impl<T: Parameters> Group<T> {
    pub fn take(self, _: &str, pairs: &mut Pairs) -> Result<T, ApiError> {
        T::take(pairs)
    }

    pub fn describe(self, _: &str, _: &str) -> Vec<Parameter> {
        T::into_params(|| None)
    }
}
