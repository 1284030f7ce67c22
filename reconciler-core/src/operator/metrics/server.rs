//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::{
    Metrics,
    instruments::Instruments,
    probes::{Probes, plain},
};
use crate::{error::Error, operator::listen::listen};

/// A new connection beyond these closes the oldest, so that idle ones can neither shut out a probe nor
/// use up the process's file descriptors.
const MAX_CONNECTIONS: usize = 128;
/// For one request and its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);

/// Binds the addresses of `metrics`, and returns the future that serves them. Its probes answer while that lives.
pub(in crate::operator) fn serve(
    metrics: Metrics,
    instruments: Instruments,
) -> Result<impl Future<Output = Infallible>, Error> {
    let (Metrics { address, probe_address, probes, .. }, instruments) = (metrics, Arc::new(instruments));
    probes.connect(&instruments);
    let mut servers = Vec::new();
    for address in address.into_iter().chain(probe_address.filter(|other| Some(*other) != address)) {
        let listener =
            listen(address, "metrics and probes").map_err(|source| Error::Metrics { address, source })?;
        servers.push(Server { listener, endpoints: Endpoints(probes.clone()) }.run());
    }
    Ok(async move {
        let _kept = instruments;
        join_all(servers).await;
        pending().await
    })
}

struct Server {
    listener: TcpListener,
    endpoints: Endpoints,
}

#[derive(Clone)]
struct Endpoints(Probes);

impl Server {
    async fn run(self) -> Infallible {
        let mut connections = VecDeque::<AbortOnDropHandle<()>>::new();
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    connections.retain(|connection| !connection.is_finished());
                    if connections.len() == MAX_CONNECTIONS {
                        connections.pop_front();
                    }
                    let connection = tokio::spawn(self.endpoints.clone().serve(stream));
                    connections.push_back(AbortOnDropHandle::new(connection));
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection for metrics or a probe");
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }
}

impl Endpoints {
    async fn serve(self, stream: TcpStream) {
        let service = service_fn(|request| ready(Ok::<_, Infallible>(self.answer(&request))));
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        match timeout(CONNECTION_TIMEOUT, connection).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => debug!(%error, "a connection for metrics or a probe failed"),
            Err(_) => debug!("closed a slow connection for metrics or a probe"),
        }
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match request.uri().path() {
            "/healthz" => self.0.health(),
            "/readyz" => self.0.readiness(),
            "/metrics" => self.0.metrics(),
            _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
        }
    }
}
