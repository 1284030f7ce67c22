//! Real control planes: the one that the tests share, and private ones.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Output},
};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::process::Command;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/control-plane");

/// The kubeconfig of the control plane that the tests share.
pub fn shared_kubeconfig() -> PathBuf {
    env::var_os("RECONCILER_TEST_KUBECONFIG")
        .expect("this test needs a control plane: use tests/run, or set RECONCILER_TEST_KUBECONFIG")
        .into()
}

/// A client for this kubeconfig, whatever the environment says.
pub async fn client_from(kubeconfig: &Path) -> Client {
    let file = Kubeconfig::read_from(kubeconfig)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", kubeconfig.display()));
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    Client::try_from(config).unwrap()
}

/// A `kubectl` command for this kubeconfig.
pub async fn kubectl(kubeconfig: &Path) -> Command {
    let path = succeeded(Command::new(SCRIPT).args(["which", "kubectl"]).output().await.unwrap());
    let mut command = Command::new(path.trim_end());
    command.arg("--kubeconfig").arg(kubeconfig).kill_on_drop(true);
    command
}

/// A control plane for one test alone. It stops when this is dropped, or when the process dies.
#[derive(Debug)]
pub struct PrivatePlane {
    dir: PathBuf,
}

impl PrivatePlane {
    /// Starts one with these flags of `tests/control-plane up`: `--audit`, `--no-gc`, `--workloads`.
    ///
    /// A test that does not pass `--no-gc` must have `real_with_gc` in its name.
    pub async fn start(flags: &[&str]) -> Self {
        let plane = Self { dir: env::temp_dir().join(format!("genreconciler.{:016x}", fastrand::u64(..))) };
        let mut up = plane.script("up");
        succeeded(up.args(flags).args(["--owner", &process::id().to_string()]).output().await.unwrap());
        plane
    }

    /// The kubeconfig of the user `admin`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// The kubeconfig of the user `operator`, whose requests `--audit` logs.
    pub fn operator_kubeconfig(&self) -> PathBuf {
        self.dir.join("operator.kubeconfig")
    }

    /// The audit log: one JSON object a line.
    pub fn audit_log(&self) -> PathBuf {
        self.dir.join("audit.log")
    }

    /// The process id of the API server.
    pub fn api_server_id(&self) -> u32 {
        fs::read_to_string(self.dir.join("apiserver.pid")).unwrap().trim().parse().unwrap()
    }

    /// Kills the API server, and returns once a new one is ready on the same port with the same data.
    pub async fn restart_api_server(&self) {
        succeeded(self.script("restart").output().await.unwrap());
    }

    /// Copies etcd's data.
    pub async fn snapshot(&self) {
        succeeded(self.script("snapshot").output().await.unwrap());
    }

    /// Stops the API server and etcd, and returns once both are ready again with the data of the snapshot.
    pub async fn restore(&self) {
        succeeded(self.script("restore").output().await.unwrap());
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(verb).arg(&self.dir);
        command
    }
}

impl Drop for PrivatePlane {
    fn drop(&mut self) {
        let stopped = self.script("down").as_std_mut().status().is_ok_and(|status| status.success());
        if !stopped || std::thread::panicking() || fs::remove_dir_all(&self.dir).is_err() {
            eprintln!("the private control plane's files are in {}", self.dir.display());
        }
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
