//! The errors that the server answers with, worded as a real one words them.

use std::fmt::{self, Display};

use http::StatusCode;
use serde_json::{Value, json};

use super::{catalog::Kind, object::Object, reply::Reply};

pub(super) type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub(super) struct Refusal {
    code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

/// What is wrong with one field.
#[derive(Debug)]
pub(super) struct Cause {
    reason: &'static str,
    field: String,
    message: String,
}

impl Cause {
    pub(super) fn new(reason: &'static str, field: impl Display, message: impl Display) -> Self {
        Self { reason, field: field.to_string(), message: message.to_string() }
    }

    pub(super) fn invalid(field: impl Display, value: impl Display, why: impl Display) -> Self {
        Self::new("FieldValueInvalid", field, format_args!("Invalid value: {value}: {why}"))
    }

    pub(super) fn required(field: impl Display) -> Self {
        Self::new("FieldValueRequired", field, "Required value")
    }

    pub(super) fn forbidden(field: impl Display, why: impl Display) -> Self {
        Self::new("FieldValueForbidden", field, format_args!("Forbidden: {why}"))
    }

    pub(super) fn too_long(field: impl Display, limit: impl Display) -> Self {
        Self::new("FieldValueTooLong", field, format_args!("Too long: may not be more than {limit} bytes"))
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

impl Refusal {
    pub(super) fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: Value::Null }
    }

    pub(super) fn unimplemented(what: impl Display) -> Self {
        let message = format_args!("the embedded cluster does not implement {what}");
        Self::new(StatusCode::NOT_IMPLEMENTED, "NotImplemented", message)
    }

    pub(super) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    /// A real server gives some mistakes of the client no better code than this.
    pub(super) fn unclassified(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "", message)
    }

    pub(super) fn unprocessable(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
    }

    pub(super) fn too_large(message: impl Display) -> Self {
        let message = format_args!("Request entity too large: {message}");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    pub(super) fn unsupported_media_type(accepted: &str) -> Self {
        let message = format_args!(
            "the body of the request was in an unknown format - accepted media types include: {accepted}"
        );
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
    }

    pub(super) fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub(super) fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
    }

    pub(super) fn expired(version: u64, oldest: u64) -> Self {
        Self::new(StatusCode::GONE, "Expired", format_args!("too old resource version: {version} ({oldest})"))
    }

    pub(super) fn not_reached(version: u64, latest: u64) -> Self {
        let message = format_args!("Timeout: Too large resource version: {version}, current: {latest}");
        let cause = Cause::new("ResourceVersionTooLarge", "", "Too large resource version");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message).because(&[cause])
    }

    pub(super) fn retry_soon(mut self) -> Self {
        self.details["retryAfterSeconds"] = 1.into();
        self
    }

    /// All that a real server says of a JSON patch that is malformed, or whose `test` failed.
    pub(super) fn patch_failed() -> Self {
        let message = "the server rejected our request due to an error in our request";
        Self { details: json!({}), ..Self::unprocessable(message) }
    }

    /// The result of a patch is no object of its kind.
    pub(super) fn undecodable_patch(why: impl Display) -> Self {
        let cause = Cause::invalid("patch", r#""""#, why);
        Self::unprocessable(format_args!(r#" "" is invalid: {cause}"#)).because(&[cause])
    }

    pub(super) fn not_found(kind: &Kind, name: &str) -> Self {
        let message = format_args!("{} {name:?} not found", kind.resource);
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(kind, name)
    }

    pub(super) fn already_exists(kind: &Kind, name: &str, deleting: bool) -> Self {
        let prefix = if deleting { "object is being deleted: " } else { "" };
        let message = format_args!("{prefix}{} {name:?} already exists", kind.resource);
        Self::new(StatusCode::CONFLICT, "AlreadyExists", message).about(kind, name)
    }

    pub(super) fn conflict(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format_args!("Operation cannot be fulfilled on {} {name:?}: {why}", kind.resource);
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(kind, name)
    }

    pub(super) fn forbidden(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format_args!("{} {name:?} is forbidden: {why}", kind.resource);
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message).about(kind, name)
    }

    /// Refuses `object` unless `causes` is empty.
    pub(super) fn unless_valid(kind: &Kind, object: &Value, causes: &[Cause]) -> Result<()> {
        let listed = match causes {
            [] => return Ok(()),
            [only] => only.to_string(),
            _ => format!("[{}]", causes.iter().map(Cause::to_string).collect::<Vec<_>>().join(", ")),
        };
        let (kind_name, name) = (object.text("kind"), object.name());
        let dot = if kind.group.is_empty() { "" } else { "." };
        let message = format_args!("{kind_name}{dot}{} {name:?} is invalid: {listed}", kind.group);
        let mut refusal = Self::unprocessable(message).about(kind, name).because(causes);
        refusal.details.set("kind", kind_name);
        Err(refusal)
    }

    fn about(self, kind: &Kind, name: &str) -> Self {
        Self { details: details(kind, name), ..self }
    }

    pub(super) fn because(mut self, causes: &[Cause]) -> Self {
        let describe = |it: &Cause| {
            let mut cause = json!({ "reason": it.reason, "message": it.message });
            if !it.field.is_empty() {
                cause.set("field", it.field.as_str());
            }
            cause
        };
        self.details["causes"] = causes.iter().map(describe).collect();
        self
    }

    pub(super) fn to_status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code.as_u16(),
        });
        if !self.reason.is_empty() {
            status.set("reason", self.reason);
        }
        if !self.details.is_null() {
            status.set("details", self.details.clone());
        }
        status
    }

    pub(super) fn into_reply(self) -> Reply {
        let retry_after = self.details["retryAfterSeconds"].as_u64();
        Reply::Json {
            code: self.code,
            body: self.to_status().to_string().into(),
            warnings: Vec::new(),
            retry_after,
        }
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// How a `Status` names an object.
pub(super) fn details(kind: &Kind, name: &str) -> Value {
    let mut details = json!({ "name": name, "kind": kind.plural });
    if !kind.group.is_empty() {
        details.set("group", kind.group.as_str());
    }
    details
}
