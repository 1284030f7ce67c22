//! A loopback proxy in front of the test's API server, to cut a process off from it.

use std::{
    fs,
    path::{Path, PathBuf},
    pin::pin,
};

use kube::config::Kubeconfig;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

pub struct Proxy {
    /// Leads through the proxy.
    pub kubeconfig: PathBuf,
    is_cut: watch::Sender<bool>,
    _accepting: JoinSet<()>,
}

impl Proxy {
    /// Forwards to the server of `kubeconfig`, and writes its own kubeconfig into `folder`.
    pub async fn start(kubeconfig: &Path, folder: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = Kubeconfig::read_from(kubeconfig).unwrap();
        let server = &mut config.clusters[0].cluster.as_mut().unwrap().server;
        let direct = server.replace(format!("https://{}", listener.local_addr().unwrap())).unwrap();
        let direct = direct.trim_start_matches("https://").to_owned();
        let kubeconfig = folder.join("proxy.kubeconfig");
        fs::write(&kubeconfig, serde_json::to_vec(&config).unwrap()).unwrap();

        let (is_cut, state) = watch::channel(false);
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, TcpStream::connect(&direct).await.unwrap(), state.clone()));
            }
        });
        Self { kubeconfig, is_cut, _accepting: accepting }
    }

    /// Nothing gets through and nothing fails, as when packets are dropped. What was sent arrives later.
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}

async fn forward(mut client: TcpStream, mut server: TcpStream, mut is_cut: watch::Receiver<bool>) {
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    let mut copying = pin!(copy_bidirectional(&mut client, &mut server));
    while is_cut.wait_for(|&is_cut| !is_cut).await.is_ok() {
        tokio::select! {
            biased;
            _ = is_cut.changed() => {}
            _ = &mut copying => return,
        }
    }
}
