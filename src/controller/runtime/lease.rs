//! Lets one replica work at a time. It saves work and noise; safety rests on conditional writes.
//!
//! No clock is compared with another machine's. A lease has run out when it has stood unchanged
//! for its duration, and its holder stops a third of that earlier.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease as Record, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{client::call, error::KubeError};
use crate::{clock::Clock, status::text};

const STANDBY_POLL: Duration = Duration::from_millis(500);

pub struct Lease {
    api: Api<Record>,
    name: String,
    identity: String,
    duration: Duration,
    clock: Clock,
    /// The version last seen, and since when.
    seen: Option<(Option<String>, Instant)>,
    /// The moment before the last write that renewed the Lease.
    renewed: Instant,
}

#[derive(Debug, thiserror::Error)]
pub enum NotHeld {
    #[error("{} holds the lease", text::one_line(holder))]
    Taken { holder: String },
    #[error(transparent)]
    Failed(#[from] KubeError),
}

impl Lease {
    /// The Lease is kept in the client's own namespace.
    pub fn new(
        client: Client,
        name: String,
        identity: String,
        duration: Duration,
        clock: Clock,
    ) -> Self {
        Self {
            api: Api::default_namespaced(client),
            name,
            identity,
            duration,
            clock,
            seen: None,
            renewed: Instant::now(),
        }
    }

    pub async fn acquire(&mut self) {
        let mut last = None;
        while let Err(why) = self.try_hold().await {
            let why = why.to_string();
            if last.replace(why.clone()).as_ref() != Some(&why) {
                tracing::info!(lease = self.name, "standing by: {why}");
            }
            sleep(STANDBY_POLL).await;
        }
        tracing::info!(lease = self.name, "took the lease");
    }

    /// Returns only when the holder must stop, with the reason.
    pub async fn keep(&mut self) -> NotHeld {
        let mut why = NotHeld::Failed(KubeError::TimedOut { what: "renew the lease".into() });
        loop {
            let deadline = self.renewed + self.duration * 2 / 3;
            let pause = self.duration / 8;
            let renewal = async {
                sleep(pause).await;
                // After a pause of the whole process, another replica may have held the Lease in
                // between.
                if Instant::now() < deadline {
                    self.try_hold().await
                } else {
                    std::future::pending().await
                }
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(())) => {}
                Ok(Err(taken @ NotHeld::Taken { .. })) => return taken,
                Ok(Err(failure)) => why = failure,
                Err(_) => return why,
            }
        }
    }

    /// Lets another replica take over without waiting.
    pub async fn release(self) -> Result<(), KubeError> {
        let mut record = call("read the lease", self.api.get(&self.name)).await?;
        let holder = &mut record.spec.get_or_insert_default().holder_identity;
        if holder.take_if(|holder| *holder == self.identity).is_some() {
            call(
                "release the lease",
                self.api.replace(&self.name, &PostParams::default(), &record),
            )
            .await?;
        }
        Ok(())
    }

    async fn try_hold(&mut self) -> Result<(), NotHeld> {
        let started = Instant::now();
        let now = MicroTime(self.clock.now());
        let found = call("read the lease", self.api.get_opt(&self.name)).await?;
        let named = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let Record { metadata, spec } = found.unwrap_or(Record { metadata: named, spec: None });
        let mut spec = spec.unwrap_or_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            self.require_free(&metadata, &spec)?;
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        let record = Record { metadata, spec: Some(spec) };
        let params = PostParams::default();
        match record.metadata.resource_version {
            Some(_) => {
                call("write the lease", self.api.replace(&self.name, &params, &record)).await?
            }
            None => call("create the lease", self.api.create(&params, &record)).await?,
        };
        self.renewed = started;
        Ok(())
    }

    fn require_free(&mut self, metadata: &ObjectMeta, spec: &LeaseSpec) -> Result<(), NotHeld> {
        let Some(holder) = spec.holder_identity.as_ref().filter(|holder| !holder.is_empty()) else {
            return Ok(());
        };
        self.seen.take_if(|(version, _)| *version != metadata.resource_version);
        let (_, since) =
            self.seen.get_or_insert((metadata.resource_version.clone(), Instant::now()));
        let theirs = spec
            .lease_duration_seconds
            .and_then(|seconds| seconds.try_into().ok())
            .map(Duration::from_secs);
        if since.elapsed() < theirs.unwrap_or(self.duration) {
            return Err(NotHeld::Taken { holder: holder.clone() });
        }
        Ok(())
    }
}
