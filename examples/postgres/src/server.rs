//! The way to a server, and what its answers mean.

use std::{str, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use postgres_protocol::escape::escape_identifier;
use reconciler_core::{
    Object,
    external::{Connect, Connected, CreateError},
    prelude::*,
};
use tokio_postgres::{
    Client, Config, Error, NoTls,
    error::{DbError, Severity, SqlState},
};

use crate::Common;

/// PostgreSQL silently cuts a longer name, which may then be somebody else's.
const MAX_NAME_BYTES: usize = 63;

/// The context of a pass on a `K`, with its connection.
pub type Ctx<'a, K> = Connected<'a, K, Server>;

/// An open connection.
#[derive(Debug)]
pub struct Server {
    pub(crate) sql: Client,
    /// The same under every address of the server, and on its standbys.
    pub(crate) identity: String,
}

/// Connects to the server that an object's Secret describes.
#[derive(Debug)]
pub struct Servers;

impl<K: Object + AsRef<Common>> Connect<K> for Servers {
    type Connection = Server;

    async fn connect(&self, object: &K, ctx: &Context<K>) -> Result<Server, Failure> {
        let name = &object.as_ref().server;
        let secret = ctx.get::<Secret>(name).await?;
        let secret = secret.ok_or_else(|| bad_secret(format!("there is no Secret {name:?}")))?;
        let port = if has_entry(&secret, "port") { entry(&secret, "port")?.trim() } else { "5432" };
        let (sql, connection) = Config::new()
            .host(entry(&secret, "host")?.trim())
            .port(
                port.parse()
                    .map_err(|_| bad_secret(format!("the port in the Secret {name:?} is no port")))?,
            )
            .user(entry(&secret, "username")?)
            .password(entry(&secret, "password")?)
            .dbname("postgres")
            .connect_timeout(Duration::from_secs(10))
            .connect(NoTls)
            .await?;
        // It ends when the client is dropped.
        tokio::spawn(async {
            connection.await.inspect_err(|error| tracing::warn!(%error, "lost the connection to PostgreSQL"))
        });
        let system = sql.query_one("SELECT system_identifier::text FROM pg_control_system()", &[]).await?;
        Ok(Server { identity: system.try_get(0)?, sql })
    }
}

fn has_entry(secret: &Secret, key: &str) -> bool {
    secret.data.as_ref().is_some_and(|data| data.contains_key(key))
}

pub(crate) fn entry<'a>(secret: &'a Secret, key: &str) -> Result<&'a str, Failure> {
    let text = secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(key)?.0).ok());
    let name = secret.metadata.name.as_deref().unwrap_or_default();
    text.ok_or_else(|| bad_secret(format!("the Secret {name:?} has no text under {key:?}")))
}

/// Permanent, since a change of the Secret starts the next pass.
fn bad_secret(message: String) -> Failure {
    Failure::from(message).reason("BadSecret").permanent()
}

/// A name as it goes into SQL.
pub(crate) fn quoted(name: &str) -> Result<String, Failure> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        let message = format!("{name:?} is no name: it must have 1 to {MAX_NAME_BYTES} bytes, and no NUL");
        return Err(Failure::from(message).reason("InvalidName").permanent());
    }
    Ok(escape_identifier(name))
}

/// A statement that ends with an `ERROR` has made nothing. That covers "already exists".
pub(crate) fn create_error(error: Error) -> CreateError {
    match error.as_db_error().and_then(DbError::parsed_severity) {
        Some(Severity::Error) => CreateError::Refused(error.into()),
        _ => error.into(),
    }
}

/// Gives the driver's errors a reason.
pub(crate) fn classify(failure: Failure) -> Failure {
    let Some(error) = failure.downcast_ref::<Error>() else { return failure };
    let reason = match error.code().cloned() {
        None | Some(SqlState::CANNOT_CONNECT_NOW | SqlState::ADMIN_SHUTDOWN) => "Unreachable",
        Some(SqlState::INVALID_PASSWORD | SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => "LoginRefused",
        Some(SqlState::INSUFFICIENT_PRIVILEGE) => "NotAllowed",
        Some(SqlState::DUPLICATE_DATABASE | SqlState::DUPLICATE_OBJECT) => "AlreadyExists",
        Some(SqlState::OBJECT_IN_USE | SqlState::DEPENDENT_OBJECTS_STILL_EXIST) => "InUse",
        Some(_) => "StatementFailed",
    };
    failure.reason(reason)
}
