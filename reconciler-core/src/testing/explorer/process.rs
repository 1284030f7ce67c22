//! The operator's ways out of its process, on which the faults strike.

use std::{fmt, io, sync::Arc};

use http::{Request, Response, StatusCode};
use kube::{Client, client::Body, core::Status};
use tower::BoxError;

use super::{
    schedule::Fault,
    stage::{Call, Stage},
};
use crate::testing::{ApiRequest, Verb};

/// One life of the operator under an [`Explorer`](super::Explorer), from a start to a crash.
///
/// Each request of its [client](Self::client) and each call that is marked with [`read`](Self::read) or
/// [`write`](Self::write) is a point at which faults strike. After the crash none of them returns.
#[derive(Clone)]
pub struct Process {
    life: Life,
    client: Client,
}

#[derive(Clone)]
struct Life {
    stage: Arc<Stage>,
    number: u64,
}

impl Process {
    pub(super) fn new(stage: &Arc<Stage>, server: &Client, watches: &Client) -> Self {
        let life = Life { stage: stage.clone(), number: stage.state().life };
        let parts = (life.clone(), server.clone(), watches.clone());
        let service = tower::service_fn(move |request| {
            let (life, server, watches) = parts.clone();
            async move { life.send(&server, &watches, request).await }
        });
        Self { life, client: Client::new(service, "default") }
    }

    /// The client to give to the controller.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Marks a call that only reads the outside world. `label` and the result show in the timeline.
    ///
    /// # Errors
    /// `ConnectionRefused` if a fault strikes. `call` has not been polled then.
    pub async fn read<T: fmt::Debug>(
        &self,
        label: impl Into<String>,
        call: impl Future<Output = T>,
    ) -> io::Result<T> {
        self.mark(label.into(), false, call).await
    }

    /// Marks a call that may change the outside world. The system is not at rest while it makes these.
    ///
    /// # Errors
    /// As [`read`](Self::read), or `ConnectionReset` if `call` has run and its reply is lost.
    pub async fn write<T: fmt::Debug>(
        &self,
        label: impl Into<String>,
        call: impl Future<Output = T>,
    ) -> io::Result<T> {
        self.mark(label.into(), true, call).await
    }

    async fn mark<T: fmt::Debug>(
        &self,
        label: String,
        is_write: bool,
        work: impl Future<Output = T>,
    ) -> io::Result<T> {
        let work = async { (work.await, is_write) };
        self.life.call(Call { label, is_write, request: None }, work, |answer| format!("{answer:?}")).await
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("life", &self.life.number).finish_non_exhaustive()
    }
}

impl Life {
    /// `work` also tells whether it has changed anything.
    async fn call<T>(
        &self,
        call: Call<'_>,
        work: impl Future<Output = (T, bool)>,
        show: impl Fn(&T) -> String,
    ) -> io::Result<T> {
        let Self { stage, number } = self;
        // A hook that loops over calls which are always ready must let the director see that.
        tokio::task::coop::consume_budget().await;
        let Some(ticket) = stage.enter(*number, &call) else { return std::future::pending().await };
        let (alive, result) = if matches!(ticket.fate, Some(Fault::CrashBefore | Fault::Error)) {
            (stage.leave(*number, ticket, false, None), Err(io::ErrorKind::ConnectionRefused))
        } else {
            let _in_flight = stage.in_flight.clone();
            let (answer, changed) = work.await;
            let alive = stage.leave(*number, ticket, changed, Some(&|| show(&answer)));
            let lost = ticket.fate == Some(Fault::LostReply);
            (alive, if lost { Err(io::ErrorKind::ConnectionReset) } else { Ok(answer) })
        };
        if !alive {
            std::future::pending::<()>().await;
        }
        result.map_err(|kind| io::Error::new(kind, "injected fault"))
    }

    async fn send(
        &self,
        server: &Client,
        watches: &Client,
        request: Request<Body>,
    ) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = ApiRequest::parse(&head, body.clone());
        let server = if request.verb == Verb::Watch { watches } else { server };
        // An operator at rest still counts repeated events, and renews its leases.
        let matters = request.is_write() && !matches!(&*request.plural, "events" | "leases");
        let work = async {
            let before = self.stage.cluster.revision();
            let response = server.send(Request::from_parts(head, body.into())).await;
            (response, matters && self.stage.cluster.revision() != before)
        };
        let show = |response: &kube::Result<Response<Body>>| match response {
            Ok(response) => response.status().as_str().to_owned(),
            Err(error) => error.to_string(),
        };
        let call = Call { label: request.to_string(), is_write: request.is_write(), request: Some(&request) };
        match self.call(call, work, show).await {
            Ok(response) => Ok(response?),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                let status = Status::failure("injected fault", "InternalError").with_code(500);
                let response = Response::builder().status(StatusCode::INTERNAL_SERVER_ERROR);
                Ok(response.body(serde_json::to_vec(&status)?.into())?)
            }
            Err(error) => Err(error.into()),
        }
    }
}
