//! Gives each request a stream, on as few connections as will do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use kube::client::Body;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

use super::connection::{Connection, ConnectionEnd};
use super::dialer::Dialer;
use crate::engine::secs;
use crate::util::error::causes;
use crate::util::sync::lock;

const MOST_HTTP2_CONNECTIONS: usize = 8;
/// Each carries one request. Half of the usual limit on open files.
const MOST_HTTP1_CONNECTIONS: usize = 512;
/// How long a request waits for a connection to be made. The attempt goes on without it.
const CONNECT_WAIT: Duration = secs(10);
/// How often a request is sent that servers turn away unprocessed, as they do when they close.
const MOST_SENDS: usize = 3;

/// How much of the streams a request may fill, so that those which hang leave room for the rest.
/// It travels in the request's extensions.
#[derive(Clone, Copy, Default)]
pub enum Priority {
    /// Evictions, and whatever else a deletion must never wait behind.
    Low,
    #[default]
    Normal,
    /// Watches, their lists, and the Lease.
    High,
}

impl Priority {
    fn share_of(self, limit: usize) -> usize {
        let reserved = match self {
            Priority::Low => limit / 4,
            Priority::Normal => limit / 20,
            Priority::High => 0,
        };
        limit - reserved
    }
}

/// The connections to one API server. Its clones share them.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    state: Mutex<State>,
    /// Wakes the waiting requests when a stream, a connection or an attempt has ended.
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// The connections that take new requests, oldest first, each with the number of its dial.
    connections: Vec<(u64, Arc<Connection>)>,
    dials_begun: u64,
    dials_running: usize,
    dials_failed: u64,
    last_failure: String,
    /// How many requests are waiting for a stream.
    waiting: usize,
    /// Whether the latest connection was HTTP/1.1, so that each waiting request needs its own.
    is_http1: bool,
}

/// One request's place on a connection, until it is dropped.
struct Stream {
    pool: Pool,
    id: u64,
    connection: Arc<Connection>,
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.streams.send_modify(|count| *count -= 1);
        self.pool.0.changed.notify_waiters();
    }
}

/// Counts a request as waiting, until it is dropped.
struct Waiting<'a>(&'a Mutex<State>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(self.0).waiting -= 1;
    }
}

impl State {
    fn free_connection(&mut self, priority: Priority) -> Option<(u64, Arc<Connection>)> {
        self.connections.retain(|(_, it)| !it.is_retired());
        let in_use = |it: &Connection| *it.streams.borrow();
        if self.is_http1 {
            let busy: usize = self.connections.iter().map(|(_, it)| in_use(it)).sum();
            if busy >= priority.share_of(MOST_HTTP1_CONNECTIONS) {
                return None;
            }
        }
        let mut connections = self.connections.iter();
        let free = connections.find(|(_, it)| in_use(it) < priority.share_of(it.stream_limit()));
        free.cloned()
    }

    fn may_grow(&self, priority: Priority) -> bool {
        if self.is_http1 {
            self.connections.len() + self.dials_running < priority.share_of(MOST_HTTP1_CONNECTIONS)
        } else {
            self.connections.len() < MOST_HTTP2_CONNECTIONS
        }
    }

    fn fail_waiting(&mut self, why: String) {
        self.dials_failed += 1;
        self.last_failure = why;
    }

    fn needs_dial(&self) -> bool {
        self.dials_running < if self.is_http1 { self.waiting } else { 1 }
    }
}

impl Pool {
    pub fn new(config: &kube::Config) -> anyhow::Result<Pool> {
        Ok(Pool(Arc::new(Shared {
            dialer: Dialer::new(config)?,
            state: Mutex::default(),
            changed: Notify::new(),
        })))
    }

    /// Returns with the reply's head. The caller bounds the wait.
    pub async fn send(
        self,
        request: Request<Body>,
    ) -> Result<Response<BoxBody<Bytes, hyper::Error>>, BoxError> {
        let priority = request.extensions().get().copied().unwrap_or_default();
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let mut sends = 0;
        loop {
            let stream = self.stream(priority).await?;
            let request = Request::from_parts(head.clone(), Body::from(body.clone()));
            sends += 1;
            match stream.connection.send(request).await {
                Ok(reply) => return Ok(reply.map(|body| holding(body, stream))),
                Err(failure) if failure.is_unprocessed && sends < MOST_SENDS => {
                    self.forget(stream.id, ConnectionEnd::Closed)
                }
                Err(failure) => return Err(failure.error.into()),
            }
        }
    }

    async fn stream(&self, priority: Priority) -> Result<Stream, String> {
        let failed_before = {
            let mut state = lock(&self.0.state);
            state.waiting += 1;
            state.dials_failed
        };
        let _waiting = Waiting(&self.0.state);
        let give_up_at = Instant::now() + CONNECT_WAIT;
        loop {
            let changed = self.0.changed.notified();
            let is_connecting = {
                let mut state = lock(&self.0.state);
                if let Some((id, connection)) = state.free_connection(priority) {
                    connection.streams.send_modify(|count| *count += 1);
                    return Ok(Stream {
                        pool: self.clone(),
                        id,
                        connection,
                    });
                }
                if state.dials_failed != failed_before {
                    return Err(format!("cannot connect: {}", state.last_failure));
                }
                if state.may_grow(priority) && state.needs_dial() {
                    state.dials_begun += 1;
                    state.dials_running += 1;
                    tokio::spawn(self.clone().dial(state.dials_begun));
                }
                state.connections.is_empty()
            };
            tokio::select! {
                () = changed => {}
                () = sleep_until(give_up_at), if is_connecting => {
                    let seconds = CONNECT_WAIT.as_secs();
                    return Err(format!("cannot connect: no answer within {seconds}s"));
                }
            }
        }
    }

    /// Runs as a task of its own, so that a slow handshake outlives the requests that wait for it.
    async fn dial(self, id: u64) {
        let pool = Arc::downgrade(&self.0);
        let ended = move |end| {
            if let Some(pool) = pool.upgrade() {
                Pool(pool).forget(id, end);
            }
        };
        let connect = async {
            let socket = self.0.dialer.dial().await?;
            anyhow::Ok(Connection::start(socket, ended).await?)
        };
        let result = connect.await;
        let mut state = lock(&self.0.state);
        state.dials_running -= 1;
        match result {
            Ok(connection) => {
                state.is_http1 = !connection.is_http2();
                state.connections.push((id, Arc::new(connection)));
            }
            Err(error) => state.fail_waiting(causes(&*error)),
        }
        self.0.changed.notify_waiters();
    }

    /// Sends no more requests over a connection. What silenced one has probably silenced the
    /// others, so those are given up with it.
    fn forget(&self, id: u64, end: ConnectionEnd) {
        let mut state = lock(&self.0.state);
        let was_in_use = state.connections.iter().any(|(other, _)| *other == id);
        state.connections.retain(|(other, _)| *other != id);
        match end {
            ConnectionEnd::Silent if was_in_use => state.connections.clear(),
            // Otherwise the waiting requests would dial again without a pause.
            ConnectionEnd::Rejected => {
                state.fail_waiting("the server closed the connection".into())
            }
            _ => {}
        }
        self.0.changed.notify_waiters();
    }
}

/// A body that keeps its stream counted until it is dropped.
fn holding(body: hyper::body::Incoming, stream: Stream) -> BoxBody<Bytes, hyper::Error> {
    let keep = move |frame| {
        let _held = &stream;
        frame
    };
    body.map_frame(keep).boxed()
}

#[cfg(test)]
mod tests {
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::net::TcpListener;

    use super::*;

    /// Answers with the number of the connection, the `Host` header and the target. It never
    /// answers `/hang`.
    async fn serve_http1(listener: TcpListener) {
        for number in 1.. {
            let (tcp, _) = listener.accept().await.unwrap();
            let answer = service_fn(move |request: Request<_>| async move {
                if request.uri() == "/hang" {
                    std::future::pending::<()>().await;
                }
                let host = request.headers()["host"].to_str().unwrap();
                Response::builder().body(format!("{number} {host} {}", request.uri()))
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), answer));
        }
    }

    #[tokio::test]
    async fn http1_reuses_an_idle_connection_and_never_waits_behind_a_busy_one() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap();
        tokio::spawn(serve_http1(listener));
        let config = kube::Config::new(format!("http://{host}").parse().unwrap());
        let pool = Pool::new(&config).unwrap();
        let get = async |path: &str| {
            let request = Request::get(format!("http://{host}{path}"));
            let reply = pool.clone().send(request.body(Body::empty()).unwrap());
            reply.await.unwrap().collect().await.unwrap().to_bytes()
        };

        assert_eq!(get("/a?b").await, format!("1 {host} /a?b"));
        assert_eq!(get("/c").await, format!("1 {host} /c"));
        tokio::select! {
            biased;
            _ = get("/hang") => unreachable!(),
            reply = get("/d") => assert_eq!(reply, format!("2 {host} /d")),
        }
    }
}
