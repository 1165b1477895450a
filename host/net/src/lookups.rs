//! Names, resolved by the host. A lookup cannot be cancelled and holds a thread until it ends, so
//! a cell that connects and hangs up in a loop must not be able to start one each time.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::{OnceCell, Semaphore};

const MOST_AT_ONCE: usize = 64;
/// So that a burst of connections to one name costs one lookup.
const REMEMBERED: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 1024;

type Lookup = Arc<OnceCell<Result<Vec<IpAddr>, String>>>;

pub struct Lookups {
    known: Mutex<HashMap<String, (Instant, Lookup)>>,
    threads: Arc<Semaphore>,
}

impl Default for Lookups {
    fn default() -> Self {
        Self { known: Mutex::default(), threads: Arc::new(Semaphore::new(MOST_AT_ONCE)) }
    }
}

impl Lookups {
    pub async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>> {
        self.by(name, |name| Ok((name, 0).to_socket_addrs()?.map(|at| at.ip()).collect())).await
    }

    async fn by(
        &self,
        name: &str,
        ask: impl FnOnce(&str) -> io::Result<Vec<IpAddr>> + Send + 'static,
    ) -> Result<Vec<IpAddr>> {
        let lookup = self.share(name);
        let found = lookup.get_or_init(async || {
            let (turn, name) = (self.threads.clone().acquire_owned().await, name.to_owned());
            let asking = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                ask(&name)
            });
            let found = asking.await.unwrap_or_else(|cause| Err(cause.into()));
            Ok(found.map_err(|cause| cause.to_string())?.iter().map(IpAddr::to_canonical).collect())
        });
        found.await.clone().map_err(|cause| anyhow!("the host cannot resolve {name}: {cause}"))
    }

    /// A failure is not remembered, since a program that tries again means it.
    fn share(&self, name: &str) -> Lookup {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = known.len() < MOST_REMEMBERED;
        known.retain(|_, (begun, lookup)| match lookup.get() {
            Some(found) => found.is_ok() && has_room && begun.elapsed() < REMEMBERED,
            None => Arc::strong_count(lookup) > 1,
        });
        let fresh = || (Instant::now(), Lookup::default());
        known.entry(name.to_owned()).or_insert_with(fresh).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::task::{Context, Waker};

    use super::*;

    fn giving(address: &'static str) -> impl FnOnce(&str) -> io::Result<Vec<IpAddr>> {
        |_| Ok(vec![address.parse().map_err(io::Error::other)?])
    }

    #[tokio::test]
    async fn an_answer_is_remembered_and_a_failure_is_not() {
        let lookups = Lookups::default();
        let error = lookups.by("a.test", giving("none")).await.unwrap_err();
        assert!(error.to_string().contains("cannot resolve a.test"), "{error}");
        for address in ["::ffff:192.0.2.1", "192.0.2.2"] {
            let found = lookups.by("a.test", giving(address)).await.unwrap();
            assert_eq!(found, [IpAddr::from([192, 0, 2, 1])]);
        }
        for number in 0..MOST_REMEMBERED {
            lookups.by(&format!("n{number}.test"), giving("192.0.2.3")).await.unwrap();
        }
        assert!(lookups.known.lock().unwrap().len() <= MOST_REMEMBERED);
    }

    #[tokio::test]
    async fn lookups_that_are_given_up_hold_few_threads_and_no_memory() {
        let (lookups, begun) = (Lookups::default(), Arc::new(AtomicUsize::new(0)));
        let gate = Arc::new(tokio::sync::RwLock::new(()));
        let closed = gate.write().await;
        for number in 0..4 * MOST_AT_ONCE {
            let (name, gate, begun) = (format!("n{number}.test"), gate.clone(), begun.clone());
            let slow = lookups.by(&name, move |_| {
                begun.fetch_add(1, SeqCst);
                drop(gate.blocking_read());
                Ok(Vec::new())
            });
            let slow = std::pin::pin!(tokio::task::unconstrained(slow));
            assert!(slow.poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        assert_eq!(lookups.known.lock().unwrap().len(), 1);
        drop(closed);
        drop(lookups.threads.acquire_many(MOST_AT_ONCE as u32).await);
        assert_eq!(begun.load(SeqCst), MOST_AT_ONCE);
        lookups.by("a.test", giving("192.0.2.1")).await.unwrap();
    }
}
