//! What the API server has done, by its own account. All but the requests includes its work for the driver.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::Client;
use reconciler_tests::PrivatePlane;
use serde::Deserialize;

use crate::process::cpu_of;

const ALLOCATED: &str = "go_memstats_alloc_bytes_total ";

#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The operator's, about single objects, so without lists and watches.
    pub requests: u64,
    /// Its questions about what the server serves and allows, which store nothing.
    pub checks: u64,
    /// The pages that it has listed.
    pub lists: u64,
    pub refused: u64,
    /// A measure of its work that does not depend on the machine's speed.
    pub allocated_bytes: f64,
    pub cpu: Duration,
}

impl Load {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            checks: self.checks - earlier.checks,
            lists: self.lists - earlier.lists,
            refused: self.refused - earlier.refused,
            allocated_bytes: self.allocated_bytes - earlier.allocated_bytes,
            cpu: self.cpu - earlier.cpu,
        }
    }
}

pub struct Server {
    admin: Client,
    process: u32,
    audit: BufReader<File>,
    line: String,
    total: Load,
}

/// A line of the audit log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    verb: &'a str,
    object_ref: Option<Subject<'a>>,
    response_status: Option<Answer>,
}

#[derive(Deserialize)]
struct Subject<'a> {
    resource: &'a str,
}

#[derive(Deserialize)]
struct Answer {
    code: u16,
}

impl Server {
    pub fn new(plane: &PrivatePlane, admin: Client) -> Result<Self> {
        let audit = BufReader::new(File::open(plane.audit_log())?);
        Ok(Self { admin, process: plane.api_server_id(), audit, line: String::new(), total: Load::default() })
    }

    /// The operator's requests since the server started.
    pub fn requests(&mut self) -> Result<u64> {
        // The server may be in the middle of a line.
        while self.audit.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let Entry { verb, object_ref, response_status } = serde_json::from_str(&self.line)?;
            match verb {
                "watch" => {}
                "list" => self.total.lists += 1,
                _ if object_ref.is_none_or(|it| it.resource == "selfsubjectaccessreviews") => {
                    self.total.checks += 1;
                }
                _ => {
                    self.total.requests += 1;
                    self.total.refused += u64::from(response_status.is_none_or(|status| status.code >= 400));
                }
            }
            self.line.clear();
        }
        Ok(self.total.requests)
    }

    /// Since it started.
    pub async fn load(&mut self) -> Result<Load> {
        self.requests()?;
        let metrics = self.admin.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let allocated = metrics.lines().find_map(|line| line.strip_prefix(ALLOCATED));
        self.total.allocated_bytes =
            allocated.context("the API server does not report what it allocates")?.parse()?;
        self.total.cpu = cpu_of(self.process)?;
        Ok(self.total)
    }
}
