//! The peak memory of a process of its own that caches large objects: at the start, and after lists that replace them.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use reconciler_core::{
    Watch,
    testing::{Requests, Verb},
};
use reconciler_tests::{PrivatePlane, World, client_from, eventually, scripted::run as start};
use serde_json::json;
use tokio::process::Command;

use crate::{
    create_all,
    item::{Item, items, reporting},
};

pub const SERVE: &str = "serve";
const COUNT: usize = 40;
const BYTES: usize = 1_000_000;
const RELISTS: usize = 3;

/// Prints its peak in KiB after the first list, and after the last.
pub async fn serve(arguments: &[String]) -> Result<()> {
    let [kubeconfig, namespace, omitted @ ..] = arguments else {
        bail!("{SERVE} is for the benchmark itself")
    };
    let faults = reconciler_core::testing::Faults::new();
    let client = faults.wrap(client_from(Path::new(kubeconfig)).await);
    let _running = start(reporting(client, namespace, |_| ()).reads(Watch::<ConfigMap>::new().omit(omitted)));
    let maps = Requests::of::<ConfigMap>().verb(Verb::Watch);
    for lists in 1..=1 + RELISTS {
        let watches = faults.watches(maps.clone());
        eventually("a list to end", async || faults.log(&maps).len() == lists && watches.open() == 1).await;
        if lists == 1 || lists == 1 + RELISTS {
            let status = fs::read_to_string("/proc/self/status")?;
            let peak =
                status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
            println!("{}", peak.context("no VmHWM")?);
        }
        watches.expire();
    }
    Ok(())
}

/// In MiB.
async fn peaks(plane: &PrivatePlane, world: &World, omitted: &[&str]) -> Result<Vec<f64>> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command
        .arg(SERVE)
        .arg(plane.kubeconfig())
        .arg(&world.namespace)
        .args(omitted)
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(Duration::from_secs(600), output).await??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)?.lines().map(|line| Ok(line.parse::<f64>()? / 1024.0)).collect()
}

pub async fn run(plane: &PrivatePlane) -> Result<()> {
    let world = World::real(&plane.kubeconfig()).await;
    world.install::<Item>().await;
    create_all(&world, items(0..1)).await?;
    let idle = peaks(plane, &world, &[]).await?[0];
    let large = |n| json!({"metadata": {"name": format!("large-{n}")}, "data": {"text": "x".repeat(BYTES)}});
    let maps = (0..COUNT).map(large).map(serde_json::from_value::<ConfigMap>);
    create_all(&world, maps.collect::<Result<Vec<_>, _>>()?).await?;

    let size = (COUNT * BYTES) as f64 / f64::from(1 << 20);
    println!(
        "\n| {COUNT} ConfigMaps, {size:.1} MiB: peak above idle | At the start | After {RELISTS} more lists |"
    );
    println!("|---|---|---|");
    for (what, omitted) in [("Whole", &[][..]), ("With `data` omitted", &["data"])] {
        let cell = |peak: &f64| format!("{:.1} MiB, {:.2} of their size", peak - idle, (peak - idle) / size);
        println!(
            "| {what} | {} |",
            Vec::from_iter(peaks(plane, &world, omitted).await?.iter().map(cell)).join(" | ")
        );
    }
    Ok(())
}
