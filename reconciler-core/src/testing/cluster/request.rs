//! Reads an HTTP request: what its path names, and its options.

use std::{borrow::Cow, str::FromStr};

use http::{Method, header, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    refusal::{Refusal, Result},
    wire,
};

pub(super) const MAX_BODY_BYTES: usize = 3 * 1024 * 1024;

pub(super) struct Call<'a> {
    pub(super) method: &'a Method,
    pub(super) body: &'a [u8],
    pub(super) content_type: &'a str,
    pub(super) metadata_only: bool,
    pub(super) path: &'a str,
    user_agent: &'a str,
    segments: Vec<Cow<'a, str>>,
    query: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

pub(super) enum Route<'a> {
    Discovery { group: &'a str, version: &'a str },
    Resource(Path<'a>),
}

/// A collection or an object. What the path leaves out is empty.
pub(super) struct Path<'a> {
    pub(super) group: &'a str,
    pub(super) version: &'a str,
    pub(super) namespace: &'a str,
    pub(super) plural: &'a str,
    pub(super) name: &'a str,
    pub(super) subresource: &'a str,
}

impl<'a> Call<'a> {
    pub(super) fn parse(head: &'a Parts, body: &'a [u8]) -> Result<Self> {
        if body.len() > MAX_BODY_BYTES {
            return Err(Refusal::too_large(format_args!("limit is {MAX_BODY_BYTES}")));
        }
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let path = head.uri.path();
        let segments: Vec<_> = path
            .trim_matches('/')
            .split('/')
            .map(|part| percent_decode_str(part).decode_utf8_lossy())
            .collect();
        if segments.iter().any(|segment| segment.contains('/')) {
            return Err(Refusal::no_such_path());
        }
        Ok(Self {
            method: &head.method,
            body,
            content_type: header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim(),
            metadata_only: wants_metadata_only(header(header::ACCEPT))?,
            path,
            user_agent: header(header::USER_AGENT),
            segments,
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect(),
        })
    }

    pub(super) fn route(&self) -> Result<Route<'_>> {
        let unimplemented = || Refusal::unimplemented(format_args!("the path {}", self.path));
        let segments: Vec<&str> = self.segments.iter().map(Cow::as_ref).collect();
        if segments.contains(&"") {
            return Err(Refusal::no_such_path());
        }
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return Err(unimplemented()),
        };
        let (namespace, rest) = match *rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, _, ..] => (namespace, &rest[2..]),
            _ => ("", rest),
        };
        let (plural, name, subresource) = match *rest {
            [] => return Ok(Route::Discovery { group, version }),
            ["watch", ..] => return Err(unimplemented()),
            [plural] => (plural, "", ""),
            [plural, name] => (plural, name, ""),
            [plural, name, subresource] => (plural, name, subresource),
            _ => return Err(unimplemented()),
        };
        Ok(Route::Resource(Path { group, version, namespace, plural, name, subresource }))
    }

    /// A query parameter; empty if absent.
    pub(super) fn option(&self, name: &str) -> &str {
        self.query.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        !matches!(self.option(name), "" | "0" | "false" | "False")
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        match self.option(name) {
            "" => Ok(None),
            text => text
                .parse()
                .map(Some)
                .map_err(|_| Refusal::bad_request(format_args!("invalid {name}: {text:?}"))),
        }
    }

    /// Refuses the options of a create, a replace or a patch before anything else is looked at.
    pub(super) fn check_write_options(&self) -> Result<()> {
        is_dry_run(self.option("dryRun"))?;
        match self.option("fieldValidation") {
            "" | "Ignore" | "Warn" | "Strict" => Ok(()),
            other => {
                Err(Refusal::unprocessable(format_args!("fieldValidation: Unsupported value: {other:?}")))
            }
        }
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.option("dryRun") == "All"
    }

    /// Who owns the fields that this request writes.
    pub(super) fn manager(&self) -> &str {
        let program = self.user_agent.split('/').next().unwrap_or_default();
        [self.option("fieldManager"), program].into_iter().find(|name| !name.is_empty()).unwrap_or("unknown")
    }

    /// The body of a create, a replace or a delete.
    pub(super) fn document(&self) -> Result<Value> {
        match self.content_type {
            "" | "application/json" => self.json(),
            "application/yaml" => self.yaml(),
            "application/vnd.kubernetes.protobuf" => Err(Refusal::unimplemented("protobuf")),
            _ => Err(Refusal::unsupported_media_type("application/json, application/yaml")),
        }
    }

    pub(super) fn json(&self) -> Result<Value> {
        wire::decode(self.body).map_err(|error| Refusal::bad_request(format_args!("invalid JSON: {error}")))
    }

    pub(super) fn yaml(&self) -> Result<Value> {
        wire::decode(self.body).or_else(|_| {
            let mut value = serde_saphyr::from_slice(self.body)
                .map_err(|error| Refusal::bad_request(format_args!("error decoding YAML: {error}")))?;
            wire::settle_numbers(&mut value);
            Ok(value)
        })
    }
}

pub(super) fn is_dry_run(option: &str) -> Result<bool> {
    match option {
        "" => Ok(false),
        "All" => Ok(true),
        other => Err(Refusal::unprocessable(format_args!(
            "dryRun: Unsupported value: {other:?}: supported values: \"All\""
        ))),
    }
}

/// Picks the first form in an `Accept` header that can be served.
fn wants_metadata_only(accept: &str) -> Result<bool> {
    let servable = |form: &str| {
        let json = form.is_empty()
            || ["application/json", "application/*", "*/*"].iter().any(|it| form.starts_with(it));
        let metadata_only = form.contains("as=PartialObjectMetadata");
        (json && (metadata_only || !form.contains("as="))).then_some(metadata_only)
    };
    let form = accept.split(',').map(str::trim).find_map(servable);
    form.ok_or_else(|| Refusal::unimplemented(format_args!("replies in the form {accept}")))
}
