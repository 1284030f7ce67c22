//! Stands in for a Service: one address that leads to each replica in turn.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub struct Front {
    pub url: String,
    state: Arc<Mutex<State>>,
    _accepting: JoinSet<()>,
}

#[derive(Default)]
struct State {
    replicas: Vec<SocketAddr>,
    connections: JoinSet<()>,
}

impl Front {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, state) =
            (format!("https://{}", listener.local_addr().unwrap()), Arc::<Mutex<State>>::default());
        let (shared, mut accepting) = (state.clone(), JoinSet::new());
        accepting.spawn(async move {
            for turn in 0.. {
                let (mut caller, _) = listener.accept().await.unwrap();
                let mut state = shared.lock().unwrap();
                let Some(&replica) = state.replicas.iter().cycle().nth(turn % 6) else { continue };
                state.connections.spawn(async move {
                    let Ok(mut replica) = TcpStream::connect(replica).await else { return };
                    [&caller, &replica].into_iter().for_each(|stream| drop(stream.set_nodelay(true)));
                    let _ = copy_bidirectional(&mut caller, &mut replica).await;
                });
            }
        });
        Self { url, state, _accepting: accepting }
    }

    pub fn add(&self, replica: SocketAddr) {
        self.state.lock().unwrap().replicas.push(replica);
    }

    /// Closes all connections, and each new one.
    pub fn clear(&self) {
        *self.state.lock().unwrap() = State::default();
    }
}

/// The address in the line that a replica logs when it starts to serve.
pub fn address_in(line: &str) -> SocketAddr {
    line.rsplit_once("address=").unwrap().1.trim().parse().unwrap()
}
