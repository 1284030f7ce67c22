//! Opens a port.

use std::{io, net::SocketAddr};

use tokio::net::TcpListener;

/// Not `async`, so that a port that is taken stops an operator before it has sent anything.
pub(super) fn listen(address: SocketAddr, what: &str) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    tracing::info!(%address, "serving {what}");
    TcpListener::from_std(listener)
}
