//! The same random operations in the Lua and in the protocol on records must get the same answers.

use super::*;
use crate::remote::{Change, Citation, Dependency, Effect, Release, Stored};

/// Whole hours, so that the time a run takes changes no answer.
fn hours(length: Millis) -> Millis {
    (length + HOUR / 2).div_euclid(HOUR)
}

struct Run {
    pods: [Pod; 2],
    random: fastrand::Rng,
    loads: Vec<Load>,
    cited: Vec<Vec<Citation>>,
    lock_tokens: [Token; 3],
    /// Without names and the namespace, which cost a Cluster a command per slot.
    is_narrow: bool,
}

impl Run {
    fn entry(&mut self) -> Entry {
        let random = &mut self.random;
        Entry { field: ["1:a", "1:b"][random.usize(..2)], ..Entry::new(["x", "y"][random.usize(..2)], random.u8(..2)) }
    }

    /// Describes one operation and its answer.
    async fn step(&mut self) -> String {
        let (entry, random) = (self.entry(), &mut self.random.fork());
        let pod = &self.pods[random.usize(..2)];
        let recent = self.loads.iter().rev().nth(random.usize(..3)).cloned();
        let number = |token| self.loads.iter().position(|load| load.token == token);
        match (random.u8(..13), recent) {
            (0..3, Some(load)) => {
                let [refresh, fresh] = [[1, 2], [0, 2], [0, 0]][random.usize(..3)].map(|length| length * HOUR);
                let lifetime = Lifetime { refresh, fresh, stale: random.i64(0..2) * 4 * HOUR, ..FRESH };
                // A commit is repeated only after a lost reply, so with nothing in between.
                let is_repeat = !pod.remote.renew(&load.entry.key, load.token, HOUR, &[]).await.unwrap();
                let format = [Format::Plain, Format::WithHeader][random.usize(..2)];
                let committed = pod.commit_as(format, &load, lifetime, &random.u64(..).to_le_bytes()).await;
                // As the engine does, since a refusal need not end the lease.
                pod.remote.release(&load.entry.key, load.token, &Release::Done).await.unwrap();
                format!(
                    "commit {:?}: {:?}.",
                    number(load.token),
                    if is_repeat { Committed::Refused } else { committed }
                )
            }
            (3, Some(Load { entry, token, .. })) => {
                pod.remote.release(&entry.key, token, &Release::Done).await.unwrap();
                format!("release {:?}", number(token))
            }
            (4, _) => {
                let effect = [Effect::Remove, Effect::MarkStale][random.usize(..2)];
                let notice = match random.u8(..if self.is_narrow { 6 } else { 8 }) {
                    0..3 => Notice::Key(entry.key, effect),
                    3..6 => Notice::Tag(entry.tags[random.usize(..2)], effect),
                    6 => Notice::Name(entry.key.name, effect),
                    _ => Notice::Namespace(effect),
                };
                pod.remote.invalidate(&notice).await.unwrap();
                format!("{notice:?}")
            }
            (5, _) => {
                let key = Dependency::Key(Arc::new(entry.key.clone()));
                let mut dependencies = vec![Dependency::Tag(entry.tags[1]), key, Dependency::Name(entry.key.name)];
                dependencies.remove(random.usize(..3));
                let versions = pod.remote.versions(&dependencies, HOUR).await.unwrap();
                let cite = |(dependency, version)| Citation { dependency, version };
                self.cited.push(dependencies.into_iter().zip(versions).map(cite).collect());
                "cite".to_owned()
            }
            (6, _) => {
                let citations = self.cited.iter().rev().nth(random.usize(..4)).cloned().unwrap_or_default();
                let cites_name = citations.iter().any(|citation| matches!(citation.dependency, Dependency::Name(_)));
                match pod.remote.changes(&citations).await.unwrap() {
                    // Redis keeps no history of a name's marks, so after a second one it ends the stale window.
                    Change::Marked { .. } if cites_name => "change: Marked".to_owned(),
                    Change::Marked { ago } => format!("change: Marked {}", hours(ago)),
                    change => format!("change: {change:?}"),
                }
            }
            (7, _) => {
                let key = KeyId { name: "lock".into(), digest: Digest::of(&[b"lock"]) };
                let token = self.lock_tokens[random.usize(..3)];
                if random.bool() {
                    // A pod with patience would keep its turn for a time, which no two runs pass alike.
                    format!("lock: {:?}", pod.remote.lock(&key, token, HOUR, 0).await.unwrap().map_err(hours))
                } else {
                    format!("unlock: {}", pod.remote.release(&key, token, &Release::Done).await.unwrap())
                }
            }
            _ => {
                let wants = [Window::Fresh, Window::Due, Window::Stale].map(Want::Value);
                let want = *random
                    .choice(wants.iter().chain(&wants).chain(&[Want::Refresh, Want::Replace]).collect::<Vec<_>>())
                    .unwrap();
                let (token, asks_for_lease) = (Token::new(), want == Want::Replace || random.u8(..4) > 0);
                let read = entry.read(token);
                let request = read.request.map(|request| LeaseRequest { has_stale_window: random.bool(), ..request });
                let request = request.filter(|_| asks_for_lease);
                let Reply { stored, next } = pod
                    .ask(Read {
                        want,
                        request,
                        takes_marked: random.bool(),
                        fallback_field: random.bool().then_some("1:a"),
                        ..read
                    })
                    .await;
                let stored = stored.map(|Stored { id, remaining, is_marked, format, bytes }| {
                    (number(id), remaining.map(hours), is_marked, format, bytes)
                });
                let asked = format!("read {entry:?} for {want:?}: {stored:?}");
                match next {
                    Next::Wait { holder, remaining, .. } => {
                        format!("{asked} wait {:?} {}", number(holder), hours(remaining))
                    }
                    Next::Load(snapshot) => {
                        self.loads.push(Load { entry, token, snapshot });
                        format!("{asked} load")
                    }
                    next => format!("{asked} {next:?}"),
                }
            }
        }
    }

    async fn notices(&self) -> [Vec<Heard>; 2] {
        let mut heard = [self.pods[0].heard().await, self.pods[1].heard().await];
        heard.iter_mut().for_each(|heard| heard.retain(|heard| matches!(heard, Heard::Notice(_))));
        heard
    }
}

async fn agrees_with_memory(server: Server) {
    let is_narrow = matches!(server, Server::Cluster(_) | Server::Hosted(_));
    let start = async |server: &Server| Run {
        pods: [server.pod().await, server.pod().await],
        random: fastrand::Rng::with_seed(1),
        loads: Vec::new(),
        cited: Vec::new(),
        lock_tokens: std::array::from_fn(|_| Token::new()),
        is_narrow,
    };
    let (mut real, mut model) = (start(&server).await, start(&Server::memory()).await);
    let mut answers = String::new();
    for step in 0..5_000 {
        let answer = real.step().await;
        assert_eq!(answer, model.step().await, "step {step}");
        answers += &answer;
        // The pods poll meanwhile, or they would fall too far behind the log.
        tokio::task::yield_now().await;
    }
    assert_eq!(real.notices().await, model.notices().await);
    let commits = ["Stored.", "StoredAsStale.", "Refused."];
    let changes = ["change: None", "change: Marked", "change: Invalidated"];
    for kind in
        [" wait ", " load", "Serve", "Unleased", "lock: Ok", "lock: Err"].into_iter().chain(commits).chain(changes)
    {
        assert!(answers.matches(kind).count() > 10, "too few answers with {kind:?}");
    }
}

#[tokio::test]
async fn a_polled_store_answers_as_memory_does() {
    agrees_with_memory(Server::polled()).await;
}

#[tokio::test]
async fn redis_answers_as_memory_does() {
    agrees_with_memory(Server::redis()).await;
}

#[tokio::test]
async fn a_cluster_answers_as_memory_does() {
    agrees_with_memory(Server::cluster()).await;
}

#[tokio::test]
#[ignore = "needs Redis 6.2: tests/full servers"]
async fn the_oldest_redis_answers_as_memory_does() {
    agrees_with_memory(Server::oldest_redis()).await;
}

#[tokio::test]
async fn a_serverless_redis_answers_as_memory_does() {
    agrees_with_memory(Server::serverless()).await;
}
