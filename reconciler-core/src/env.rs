//! What all passes of one controller share.

use std::{collections::BTreeSet, fmt::Display};

use parking_lot::Mutex;

use crate::{
    api::{EventType, Kind, RawObject, Recorder},
    claim::Claim,
    clock::Clock,
    definition::StatusWrites,
    protection::Protections,
    source::Source,
};

/// How many different faults of the set-up are remembered as logged.
const MAX_REPORTED: usize = 256;

pub(crate) struct Env {
    /// The reconciled kind.
    pub(crate) primary: Source,
    pub(crate) claim: Claim,
    pub(crate) status: StatusWrites,
    pub(crate) clock: Clock,
    /// `None` with events off.
    pub(crate) recorder: Option<Recorder>,
    /// Indexed by `SourceId`.
    pub(crate) declared: Vec<Declared>,
    pub(crate) protections: Protections,
    pub(crate) reported: Mutex<BTreeSet<String>>,
}

/// The position of a declaration among those of its controller.
pub(crate) type SourceId = usize;

/// A kind that the controller uses besides its own.
pub(crate) struct Declared {
    pub(crate) source: Source,
    pub(crate) owned: bool,
    pub(crate) adopts: bool,
}

impl Env {
    pub(crate) fn kind(&self) -> &Kind {
        self.primary.kind()
    }

    /// The reconciled kind, then the declared ones.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        std::iter::once(&self.primary).chain(self.declared.iter().map(|declared| &declared.source))
    }

    pub(crate) fn record(&self, object: &RawObject, type_: EventType, reason: &str, note: impl Display) {
        if let Some(recorder) = &self.recorder {
            recorder.record(object, type_, reason, &note.to_string());
        }
    }

    /// `fields` were pruned from an object of `kind` that the pass of `subject` wrote.
    pub(crate) fn report_pruned(&self, subject: &RawObject, reason: &str, kind: &Kind, fields: &[String]) {
        for field in fields {
            let message =
                format!("the server pruned {field:?}, which the schema of {kind} lacks: update the CRD");
            self.log_once(&message);
            self.record(subject, EventType::Warning, reason, &message);
        }
    }

    /// Logs a fault of the set-up, which every object runs into, the first time that it is met.
    pub(crate) fn log_once(&self, message: &str) {
        let mut reported = self.reported.lock();
        if reported.len() < MAX_REPORTED && reported.insert(message.to_owned()) {
            tracing::error!("{message}");
        } else {
            tracing::debug!(again = true, "a known fault of the set-up recurred");
        }
    }
}
