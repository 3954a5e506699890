//! The ceiling on the requests of a process, and which requests go first when it is reached.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::time::{Moment, millis, secs};

/// 333 requests a second to the API server. With the burst, no second has more than 500.
const REQUEST_INTERVAL: Duration = millis(3);
/// 20 calls a second to Auto Scaling, after a burst of 100.
const AUTO_SCALING_INTERVAL: Duration = millis(50);
const AUTO_SCALING_BURST: u32 = 100;
/// An eviction that is unanswered for this long no longer holds up the next.
const SLOW_EVICTION: Duration = secs(1);
/// The latency is the median of this many replies, so that one slow reply moves no deadline.
const LATENCY_SAMPLES: usize = 9;

/// The purpose of a request. Those to the API server are in order of priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestClass {
    /// The eviction or deletion of a pod whose last safe moment has come.
    Due,
    /// A read or write of the Node or the slots, which other requests wait for.
    Control,
    FirstEviction,
    Retry,
    Report,
    AutoScaling,
}

impl RequestClass {
    /// How much of the burst the class may use. The rest is kept for the classes before it.
    fn burst(self) -> u32 {
        match self {
            RequestClass::Due => 150,
            RequestClass::Control => 135,
            RequestClass::FirstEviction => 120,
            RequestClass::Retry => 100,
            RequestClass::Report => 50,
            RequestClass::AutoScaling => AUTO_SCALING_BURST,
        }
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Debug)]
struct Bucket {
    interval: Duration,
    full_at: Moment,
}

impl Bucket {
    fn new(interval: Duration) -> Bucket {
        Bucket {
            interval,
            full_at: Moment::BOOT,
        }
    }

    fn allows_at(&self, requests: u32, burst: u32) -> Moment {
        self.full_at - self.interval * burst.saturating_sub(requests)
    }

    fn take(&mut self, now: Moment, requests: u32) {
        self.full_at = self.full_at.max(now) + self.interval * requests;
    }
}

#[derive(Debug)]
struct Usage {
    api_server: Bucket,
    retries: Bucket,
    retry_burst: u32,
    auto_scaling: Bucket,
    most_evictions: usize,
    /// When each eviction that is unanswered, and not yet slow, was sent.
    evictions: VecDeque<Moment>,
    latencies: VecDeque<Duration>,
    /// For each engine, how many pods it may have to delete, and from when.
    deletions: BTreeMap<u64, (usize, Moment)>,
}

/// The requests that the engines of one process may send. Its clones share one budget.
#[derive(Clone, Debug)]
pub struct RequestBudget {
    usage: Arc<Mutex<Usage>>,
    is_shared: bool,
}

impl Default for RequestBudget {
    fn default() -> RequestBudget {
        RequestBudget::for_one_node()
    }
}

impl RequestBudget {
    /// 14 retries a second, and 16 evictions at a time.
    pub fn for_one_node() -> RequestBudget {
        RequestBudget::new(millis(70), 5, 16, false)
    }

    /// 50 retries a second, and 64 evictions at a time.
    pub fn for_many_nodes() -> RequestBudget {
        RequestBudget::new(millis(20), 50, 64, true)
    }

    fn new(
        retry_interval: Duration,
        retry_burst: u32,
        most_evictions: usize,
        is_shared: bool,
    ) -> RequestBudget {
        let usage = Usage {
            api_server: Bucket::new(REQUEST_INTERVAL),
            retries: Bucket::new(retry_interval),
            retry_burst,
            auto_scaling: Bucket::new(AUTO_SCALING_INTERVAL),
            most_evictions,
            evictions: VecDeque::new(),
            latencies: VecDeque::new(),
            deletions: BTreeMap::new(),
        };
        RequestBudget {
            usage: Arc::new(Mutex::new(usage)),
            is_shared,
        }
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts `requests` as sent, or says when they could be.
    pub fn take(&self, now: Moment, class: RequestClass, requests: u32) -> Result<(), Moment> {
        let usage = &mut *self.usage();
        let bucket = match class {
            RequestClass::AutoScaling => &mut usage.auto_scaling,
            _ => &mut usage.api_server,
        };
        let is_retry = class == RequestClass::Retry;
        let mut allowed_at = bucket.allows_at(requests, class.burst());
        if is_retry {
            allowed_at = allowed_at.max(usage.retries.allows_at(requests, usage.retry_burst));
        }
        if allowed_at > now {
            return Err(allowed_at);
        }
        bucket.take(now, requests);
        if is_retry {
            usage.retries.take(now, requests);
        }
        Ok(())
    }

    /// Like `take`, and also limits the evictions in flight: those of one PodDisruptionBudget
    /// conflict in the API server. A pod that is due waits for no other.
    pub(super) fn take_eviction(&self, now: Moment, class: RequestClass) -> Result<(), Moment> {
        let mut usage = self.usage();
        usage.evictions.retain(|sent| now < *sent + SLOW_EVICTION);
        let is_full = usage.evictions.len() >= usage.most_evictions && class != RequestClass::Due;
        if let Some(&oldest) = usage.evictions.front().filter(|_| is_full) {
            // An engine is not told of the replies to another's requests.
            return Err(if self.is_shared {
                now
            } else {
                oldest + SLOW_EVICTION
            });
        }
        drop(usage);
        self.take(now, class, 1)?;
        self.usage().evictions.push_back(now);
        Ok(())
    }

    /// The least wait after a refusal, so that hundreds of engines do not all wake for one request.
    pub(super) fn least_wait(&self, class: RequestClass) -> Duration {
        match class {
            _ if !self.is_shared => Duration::ZERO,
            RequestClass::Retry | RequestClass::AutoScaling => millis(500),
            _ => millis(100),
        }
    }

    pub fn eviction_ended(&self, sent: Moment) {
        let evictions = &mut self.usage().evictions;
        if let Some(position) = evictions.iter().position(|at| *at == sent) {
            evictions.remove(position);
        }
    }

    /// Notes how long the API server took to answer a request.
    pub fn measure(&self, latency: Duration) {
        let latencies = &mut self.usage().latencies;
        latencies.truncate(LATENCY_SAMPLES - 1);
        latencies.push_front(latency);
    }

    /// How long the API server has been taking to answer.
    pub fn latency(&self) -> Duration {
        let mut latencies = Vec::from(self.usage().latencies.clone());
        latencies.sort();
        let median = latencies.len().saturating_sub(1) / 2;
        latencies.get(median).copied().unwrap_or_default()
    }

    /// Notes that `engine` may have to delete `pods` from `first` on. Returns how many pods other
    /// engines may have to delete `within` that time of it.
    pub fn expect_deletions(
        &self,
        engine: u64,
        pods: usize,
        first: Moment,
        within: Duration,
    ) -> usize {
        let deletions = &mut self.usage().deletions;
        deletions.remove(&engine);
        let is_near = |from: Moment| from.since(first).max(first.since(from)) < within;
        let others = deletions
            .values()
            .filter(|(_, from)| is_near(*from))
            .map(|(pods, _)| pods)
            .sum();
        deletions.insert(engine, (pods, first));
        others
    }

    pub fn expect_no_deletions(&self, engine: u64) {
        self.usage().deletions.remove(&engine);
    }
}
