//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::{
    collections::VecDeque, convert::Infallible, future::ready, io, net::SocketAddr, sync::Arc, time::Duration,
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, error, info, warn};

use super::Instruments;

/// A new connection beyond these closes the oldest, so that idle ones can neither shut out a probe nor
/// use up the process's file descriptors.
const MAX_CONNECTIONS: usize = 128;
/// For one request and its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);

pub(super) struct Server {
    listener: TcpListener,
    endpoints: Endpoints,
}

#[derive(Clone)]
struct Endpoints {
    instruments: Arc<Instruments>,
}

impl Server {
    pub(super) fn bind(address: SocketAddr, instruments: Arc<Instruments>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let address = listener.local_addr()?;
        info!(%address, "serving metrics and probes");
        Ok(Self { listener, endpoints: Endpoints { instruments } })
    }

    pub(super) async fn run(self) -> Infallible {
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
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match request.uri().path() {
            "/healthz" => plain(StatusCode::OK, "ok\n"),
            "/readyz" => match self.instruments.unsynced().join(", ") {
                kinds if kinds.is_empty() => plain(StatusCode::OK, "ok\n"),
                kinds => plain(
                    StatusCode::SERVICE_UNAVAILABLE,
                    &format!("not synced: {kinds}; the log says why\n"),
                ),
            },
            "/metrics" => match self.instruments.encode() {
                Ok(text) => respond(StatusCode::OK, CONTENT_TYPE, text),
                Err(error) => {
                    error!(%error, "a metric failed to encode");
                    plain(StatusCode::INTERNAL_SERVER_ERROR, "a metric failed to encode\n")
                }
            },
            _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        }
    }
}

fn plain(status: StatusCode, text: &str) -> Response<String> {
    respond(status, "text/plain; charset=utf-8", text.into())
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
