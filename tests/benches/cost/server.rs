//! What the API server has done, by its own account. All but the requests includes its work for the driver.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::Client;
use reconciler_tests::PrivatePlane;
use serde_json::Value;

use crate::process::cpu_of;

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The operator's, about single objects, so without lists and watches.
    pub requests: u64,
    pub refused: u64,
    pub etcd_requests: f64,
    /// A measure of its work that does not depend on the machine's speed.
    pub allocated_bytes: f64,
    pub cpu: Duration,
}

impl Load {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            refused: self.refused - earlier.refused,
            etcd_requests: self.etcd_requests - earlier.etcd_requests,
            allocated_bytes: self.allocated_bytes - earlier.allocated_bytes,
            cpu: self.cpu - earlier.cpu,
        }
    }
}

pub struct Server {
    admin: Client,
    process: u32,
    audit: BufReader<File>,
    total: Load,
}

impl Server {
    pub fn new(plane: &PrivatePlane, admin: Client) -> Result<Self> {
        let audit = BufReader::new(File::open(plane.audit_log())?);
        Ok(Self { admin, process: plane.api_server_id(), audit, total: Load::default() })
    }

    /// Since it started.
    pub async fn load(&mut self) -> Result<Load> {
        for line in (&mut self.audit).lines() {
            let entry: Value = serde_json::from_str(&line?)?;
            if entry["objectRef"]["name"].is_string() {
                self.total.requests += 1;
                let code = entry["responseStatus"]["code"].as_u64();
                self.total.refused += u64::from(code.is_none_or(|code| code >= 400));
            }
        }
        let metrics = self.admin.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        self.total.etcd_requests = sum(&metrics, "etcd_requests_total", "items")?;
        self.total.allocated_bytes = sum(&metrics, "go_memstats_alloc_bytes_total", "")?;
        self.total.cpu = cpu_of(self.process)?;
        Ok(self.total)
    }
}

/// Of the series of `metric` whose labels mention `subject`.
fn sum(metrics: &str, metric: &str, subject: &str) -> Result<f64> {
    let series = metrics.lines().filter(|line| line.starts_with(metric) && line.contains(subject));
    let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|a, b| a + b).with_context(|| format!("the API server does not report {metric}"))
}
