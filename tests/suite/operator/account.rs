//! Applying manifests with kubectl, and acting as their ServiceAccount.

use std::{path::Path, process::Stdio};

use kube::{
    Client, Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};
use reconciler_tests::kubectl;
use tokio::io::AsyncWriteExt;

/// Runs kubectl, which must succeed without a warning, and returns what it prints.
pub async fn run_kubectl(kubeconfig: &Path, args: &[&str], input: &str) -> String {
    let mut command = kubectl(kubeconfig).await;
    let mut child = command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("Warning"), "kubectl {args:?}: {complaints}");
    String::from_utf8(output.stdout).unwrap()
}

pub async fn kubectl_apply(kubeconfig: &Path, yaml: &str) -> String {
    run_kubectl(kubeconfig, &["apply", "-f", "-"], yaml).await
}

/// The client that a Pod with this ServiceAccount would have.
pub async fn client_of(kubeconfig: &Path, namespace: &str, account: &str) -> Client {
    let token = run_kubectl(kubeconfig, &["create", "token", account, "--namespace", namespace], "").await;
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.auth_info = AuthInfo { token: Some(token.trim().into()), ..AuthInfo::default() };
    config.default_namespace = namespace.into();
    config.proxy_url = None;
    Client::try_from(config).unwrap()
}
