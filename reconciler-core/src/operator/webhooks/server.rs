//! Connections: accepting them, closing idle ones, and draining.

use std::{collections::VecDeque, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::future::join_all;
use http::{HeaderValue, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    select,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{debug, warn};

use super::{routes::Routes, tls::Shown};

/// A new connection beyond these closes the oldest that is idle, so those cannot shut out the API server.
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The API server closes its own after 90 seconds. If we came first, a request could cross the closing and fail.
const IDLE: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Server {
    pub(super) routes: Arc<Routes>,
    /// Each answer then closes its connection, so that the API server moves to another replica.
    pub(super) draining: CancellationToken,
    pub(super) closing: CancellationToken,
}

struct Connection {
    task: AbortOnDropHandle<()>,
    /// Its task has a second reference, and a request in hand a third.
    users: Arc<()>,
}

impl Server {
    /// Ends after `closing`, with the last request.
    pub(super) async fn run(self, listener: TcpListener, mut shown: Shown) {
        let mut connections = VecDeque::<Connection>::new();
        // Callers wait in the backlog until there is a certificate.
        drop(self.closing.run_until_cancelled(shown.wait_for(Option::is_some)).await);
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            let Ok((stream, _)) =
                accepted.inspect_err(|error| warn!(%error, "cannot accept a connection to the webhooks"))
            else {
                sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            };
            connections.retain(|connection| !connection.task.is_finished());
            if connections.len() >= MAX_CONNECTIONS {
                connections
                    .remove(connections.iter().position(|it| Arc::strong_count(&it.users) < 3).unwrap_or(0));
            }
            let (Some(acceptor), users) = (shown.borrow().clone(), Arc::new(())) else { continue };
            let task =
                AbortOnDropHandle::new(tokio::spawn(self.clone().serve(stream, acceptor, users.clone())));
            connections.push_back(Connection { task, users });
        }
        drop(listener);
        join_all(connections.into_iter().map(|connection| connection.task)).await;
    }

    async fn serve(self, stream: TcpStream, acceptor: TlsAcceptor, users: Arc<()>) {
        // Without it, answers are only later.
        let _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            // A probe of the port.
            Ok(Err(error)) if error.kind() != std::io::ErrorKind::InvalidData => {
                return debug!(%error, "a caller left before TLS");
            }
            Ok(Err(error)) => {
                return warn!(%error, "a TLS handshake with the webhooks failed: is the caBundle current?");
            }
            Err(_) => return debug!("closed a connection that made no TLS handshake"),
        };
        let service = service_fn(|request| async {
            let _in_hand = users.clone();
            let mut response = self.routes.answer(request).await;
            if self.draining.is_cancelled() {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        let mut connection = pin!(
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE)
                .serve_connection(TokioIo::new(stream), service)
        );
        let ended = select! {
            biased;
            ended = &mut connection => ended,
            () = self.closing.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        ended.unwrap_or_else(|error| debug!(%error, "a connection to the webhooks ended"));
    }
}
