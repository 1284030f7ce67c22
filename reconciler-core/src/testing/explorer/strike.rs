//! Where each fault can strike, and what it does.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    address::Address,
    fault::Fault,
    outages::impair,
    replica::{Condition, Release},
    stage::{Call, Stage, Ticket},
    state::State,
    subject::{Subject, annotate_target, is_deleting},
};
use crate::testing::Requests;

impl Stage {
    pub(super) fn is_possible(&self, state: &State, fault: Fault, call: &Call<'_>, ticket: &Ticket) -> bool {
        let cluster = &self.cluster;
        let mut subjects = state.subjects.iter();
        match fault {
            // For a read it is the same as an error.
            Fault::LostReply => call.is_write,
            Fault::CrashBefore | Fault::Error | Fault::CrashAfter | Fault::Hang => true,
            // The race is over in an instant, which leaves no time for the others.
            _ if ticket.raced.is_some() => false,
            Fault::Edit => (state.next_edit.as_ref())
                .is_some_and(|edit| edit.address.read(cluster, is_deleting) == Some(false)),
            Fault::Conflict => subjects.any(|subject| subject.exists(cluster)),
            Fault::Deletion => subjects.any(|subject| subject.is_live(cluster)),
            Fault::Lag => !state.lagging,
            Fault::ExpiredWatch => true,
            Fault::NamespaceDeletion => subjects.any(|subject| self.deletable_home(state, subject).is_some()),
            Fault::WebhooksDown => state.webhooks_answer,
            Fault::RacingDeletion => self.gets_first_finalizer(state, call).is_some(),
            Fault::LostLease | Fault::Freeze => state.leads(ticket.life),
            // A backup leaves out what is being deleted, and no operator could finalize that.
            Fault::Restore => {
                let mut existing = subjects.filter(|subject| subject.exists(cluster)).peekable();
                existing.peek().is_some() && existing.all(|subject| subject.is_live(cluster))
            }
            Fault::Upgrade => self.setting.has_next_release && state.release == Release::First,
            Fault::Rollback => self.setting.has_next_release,
        }
    }

    /// Does what a fault does just before its call.
    pub(super) fn strike(
        self: &Arc<Self>,
        state: &mut State,
        fault: Fault,
        call: &Call<'_>,
        ticket: &mut Ticket,
    ) -> Result<(), String> {
        match fault {
            Fault::Edit => {
                if let Some(edit) = state.next_edit.take() {
                    let done = edit.carry_out(&self.cluster)?;
                    state.say("FAULT", || format!("the next step comes early: {done}"));
                }
            }
            Fault::Conflict => self.meddle(state, call, ticket.number)?,
            Fault::Deletion => self.delete_subjects(state, call)?,
            Fault::Lag => {
                let lag = self.setting.quiet / 2;
                state.lagging = true;
                state.replicas.iter().for_each(|it| drop(it.watches.watches(Requests::all()).delay(lag)));
                state.say("FAULT", || format!("from now on, watch events come {lag:?} late"));
            }
            Fault::ExpiredWatch => {
                state.replicas.iter().for_each(|it| _ = it.watches.watches(Requests::all()).expire());
                self.cluster.compact();
                state.say("FAULT", || "every watch expires".into());
            }
            Fault::NamespaceDeletion => self.delete_namespaces(state, call)?,
            Fault::WebhooksDown => self.take_webhooks_down(state),
            Fault::RacingDeletion => ticket.raced = self.gets_first_finalizer(state, call),
            Fault::LostLease => impair(state, ticket.life, Condition::CutOff, "cannot reach its Leases"),
            Fault::Freeze => impair(state, ticket.life, Condition::Frozen, "freezes"),
            Fault::CrashBefore | Fault::Error | Fault::LostReply | Fault::CrashAfter | Fault::Hang => {}
            Fault::Restore | Fault::Upgrade | Fault::Rollback => {}
        }
        Ok(())
    }

    /// Does what the faults of a call do when it ends.
    pub(super) fn strike_after(&self, state: &mut State, ticket: Ticket) {
        let Ticket { number, life, .. } = ticket;
        if let Some(subject) = ticket.raced.map(|index| &mut state.subjects[index]) {
            subject.deleted_early = true;
            let address = subject.address.clone();
            address.remove(&self.cluster);
            state.say("FAULT", || format!("a DELETE that has raced #{number} removes {address}"));
        }
        let what = match ticket.fate {
            Some(Fault::CrashBefore) => "the operator crashes before",
            Some(Fault::CrashAfter) => "the operator crashes before it has the reply to",
            Some(Fault::Error) => "an error answers",
            Some(Fault::LostReply) => "the connection breaks before the reply to",
            Some(Fault::Hang) => "no reply ever comes to",
            Some(Fault::Restore) => "the cluster is restored from a backup, with new UIDs, before",
            Some(Fault::Upgrade | Fault::Rollback) => "the operator is stopped before",
            _ => return,
        };
        state.say("FAULT", || format!("{what} #{number}"));
        match ticket.fate {
            _ if state.replicas[life.replica].life != life => {}
            Some(Fault::CrashBefore | Fault::CrashAfter) => self.kill(state, life.replica),
            Some(Fault::Hang) => drop(state.hanging.insert(number, life)),
            Some(Fault::Restore) => self.restore(state),
            Some(Fault::Upgrade) => self.roll_out(state, life.replica, &[Release::Next]),
            Some(Fault::Rollback) if state.release == Release::Next => {
                self.roll_out(state, life.replica, &[Release::First]);
            }
            Some(Fault::Rollback) => self.roll_out(state, life.replica, &[Release::Next, Release::First]),
            _ => {}
        }
    }

    fn meddle(&self, state: &mut State, call: &Call<'_>, number: usize) -> Result<(), String> {
        let cluster = &self.cluster;
        let mut said = Vec::new();
        if let Some(request) = call.request
            && !state.subjects.iter().any(|subject| is_about(call, subject))
            && annotate_target(cluster, request, number)
        {
            said.push("another controller annotates the object of the next call".to_owned());
        }
        for subject in state.subjects.iter_mut().filter(|subject| subject.exists(cluster)) {
            let written = subject.meddle(cluster, number)?;
            said.push(format!("another controller writes to {}: {written}", subject.address));
        }
        said.into_iter().for_each(|text| state.say("FAULT", || text));
        Ok(())
    }

    fn delete_subjects(&self, state: &mut State, call: &Call<'_>) -> Result<(), String> {
        for index in victims(state, call, |subject| subject.is_live(&self.cluster)) {
            let subject = &mut state.subjects[index];
            // It may have gone with its owner.
            if subject.is_live(&self.cluster) {
                subject.address.delete(&self.cluster)?;
            }
            subject.deleted_early = true;
            let address = subject.address.clone();
            state.say("FAULT", || format!("{address} is deleted"));
        }
        Ok(())
    }

    fn delete_namespaces(&self, state: &mut State, call: &Call<'_>) -> Result<(), String> {
        let victims = victims(state, call, |subject| self.deletable_home(state, subject).is_some());
        let homes = victims.into_iter().filter_map(|index| state.subjects[index].address.home());
        for name in BTreeSet::from_iter(homes.map(str::to_owned)) {
            Address::namespace(&name).delete(&self.cluster)?;
            state.say("FAULT", || format!("the namespace {name} is deleted"));
            state.deleted_namespaces.insert(name);
        }
        Ok(())
    }

    fn deletable_home<'a>(&self, state: &State, subject: &'a Subject) -> Option<&'a str> {
        subject.address.home().filter(|name| {
            *name != "default" && !state.deleted_namespaces.contains(*name) && subject.exists(&self.cluster)
        })
    }

    /// For a fixed time, since an operator that keeps trying would never come to rest without them.
    fn take_webhooks_down(self: &Arc<Self>, state: &mut State) {
        let (stage, outage) = (self.clone(), self.setting.quiet);
        let end = tokio::time::sleep(outage);
        self.cluster.set_webhooks_up(false);
        state.webhooks_answer = false;
        state.stir_for(outage);
        state.say("FAULT", || format!("the webhooks are down for {outage:?}"));
        tokio::spawn(async move {
            end.await;
            stage.cluster.set_webhooks_up(true);
            let state = &mut *stage.state();
            state.webhooks_answer = true;
            state.say("other", || "the webhooks are up again".into());
        });
    }

    /// The subject that has no finalizer, and gets one by this call.
    fn gets_first_finalizer(&self, state: &State, call: &Call<'_>) -> Option<usize> {
        let request = call.request.filter(|request| call.is_write && request.subresource.is_none())?;
        let mut subjects = state.subjects.iter();
        let index =
            subjects.position(|subject| is_about(call, subject) && subject.is_unheld(&self.cluster))?;
        let body = request.json();
        let is_added = |step: &serde_json::Value| {
            step["op"] != "test"
                && step["path"].as_str().is_some_and(|it| it.starts_with("/metadata/finalizers"))
        };
        let adds = body.as_array().is_some_and(|steps| steps.iter().any(is_added))
            || body["metadata"]["finalizers"][0].is_string();
        adds.then_some(index)
    }
}

fn is_about(call: &Call<'_>, subject: &Subject) -> bool {
    call.request.is_some_and(|request| subject.address.is_target_of(request))
}

/// Of the subjects that qualify, the one that the call is about, or else all.
fn victims(state: &State, call: &Call<'_>, qualifies: impl Fn(&Subject) -> bool) -> Vec<usize> {
    let all = Vec::from_iter((0..state.subjects.len()).filter(|&index| qualifies(&state.subjects[index])));
    all.iter()
        .find(|&&index| is_about(call, &state.subjects[index]))
        .map_or_else(|| all.clone(), |&one| vec![one])
}
