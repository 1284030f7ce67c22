//! SIGTERM and Ctrl-C.

use std::io;

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::error::Error;

/// Runs `work`, whose argument resolves at the first signal. The second one cancels it.
pub(super) async fn until_signalled<Work: Future<Output = Result<(), Error>>>(
    work: impl FnOnce(WaitForCancellationFutureOwned) -> Work,
) -> Result<(), Error> {
    let mut signals = Signals::listen().map_err(Error::Signals)?;
    let signalled = CancellationToken::new();
    tokio::select! {
        biased;
        result = work(signalled.clone().cancelled_owned()) => result,
        () = async {
            signals.next().await;
            signalled.cancel();
            signals.next().await;
            tracing::warn!("signalled again; cancelling all passes");
        } => Ok(()),
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
