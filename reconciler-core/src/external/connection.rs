//! One connection for all the calls of a pass.

use std::{fmt, ops::Deref};

use crate::{Context, Failure};

/// Opens the way to where the resources of `K` are. See [`External::connect`](super::External::connect).
///
/// ```
/// # use k8s_openapi::api::core::v1::{Secret, Service as Database};
/// # use reconciler_core::{external::Connect, prelude::*};
/// # struct Session;
/// # impl Session { async fn open(_: &Secret) -> std::io::Result<Self> { Ok(Self) } }
/// struct Login;
///
/// impl Connect<Database> for Login {
///     type Connection = Session;
///
///     async fn connect(&self, _: &Database, ctx: &Context<Database>) -> Result<Session, Failure> {
///         let secret = ctx.get::<Secret>("server").await?.ok_or("the Secret is missing")?;
///         Ok(Session::open(&secret).await?)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot connect for a `{K}`",
    note = "write `impl Connect<{K}> for {Self}`"
)]
pub trait Connect<K>: Send + Sync + 'static {
    /// A client, a session, or a lease from a pool. It is dropped when the hook ends.
    type Connection: Send + Sync + 'static;

    /// Reads the credentials and connects, at most once in a pass. It also runs on deletion, so
    /// `Controller::protects` should keep what it reads.
    ///
    /// A deletion that leaves the resource in place does not connect.
    fn connect(
        &self,
        object: &K,
        ctx: &Context<K>,
    ) -> impl Future<Output = Result<Self::Connection, Failure>> + Send;
}

/// The [`Context`] of a pass, with that pass's connection.
pub struct Connected<'a, K, T> {
    pub(super) ctx: &'a Context<K>,
    pub(super) connection: T,
}

impl<K, T> Connected<'_, K, T> {
    /// What [`Connect::connect`] gave.
    pub fn connection(&self) -> &T {
        &self.connection
    }
}

impl<K, T> Deref for Connected<'_, K, T> {
    type Target = Context<K>;

    fn deref(&self) -> &Context<K> {
        self.ctx
    }
}

impl<K, T> fmt::Debug for Connected<'_, K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connected").field("ctx", self.ctx).finish_non_exhaustive()
    }
}
