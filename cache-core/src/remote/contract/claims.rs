//! What the engine relies on.

use super::*;
use crate::remote::Effect;
use crate::remote::Release;

macro_rules! claims {
    ($(async fn $name:ident($a:ident, $b:ident, $entry:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn run($a: Pod, $b: Pod, $entry: Entry) $body
            claims!(@on memory polled redis valkey cluster oldest_redis haproxy serverless enterprise);
        }
    )*};
    (@on $($server:ident)*) => {$(
        test_servers::test_on!($server, {
            let server = Server::$server();
            run(server.pod().await, server.pod().await, Entry::new("item", 7)).await;
        });
    )*};
}

fn removals(entry: &Entry) -> [Notice; 4] {
    [
        Notice::Key(entry.key.clone(), Effect::Remove),
        Notice::Tag(entry.tags[1], Effect::Remove),
        Notice::Name(entry.key.name.clone(), Effect::Remove),
        Notice::Namespace(Effect::Remove),
    ]
}

claims! {
    async fn one_lease_request_wins_and_its_commit_wakes_the_other(a, b, entry) {
        let load = a.begin(&entry).await;
        assert!(matches!(b.ask(entry.read(Token::new())).await.next, Next::Wait { holder, .. } if holder == load.token));
        assert!(a.commit(&load, FRESH, b"value").await);
        assert_eq!((a.heard().await, b.heard().await), (vec![], vec![Heard::Wake(entry.key.digest)]));
        assert_eq!(b.look(&entry).await.unwrap(), b"value");
    }

    async fn a_lease_request_and_a_commit_can_be_repeated(a, b, entry) {
        let load = a.begin(&entry).await;
        assert!(matches!(a.ask(entry.read(load.token)).await.next, Next::Load(_)));
        assert!(a.commit(&load, FRESH, b"value").await && a.commit(&load, FRESH, b"value").await);
        assert_eq!(b.look(&entry).await.unwrap(), b"value");
    }

    async fn each_removal_hides_the_value_fences_its_refresh_and_is_heard(a, b, entry) {
        for notice in removals(&entry) {
            assert!(a.commit(&a.begin(&entry).await, Lifetime { refresh: 0, fresh: 0, ..FRESH }, b"old").await);
            let overtaken = a.begin(&entry).await;
            b.remote.invalidate(&notice).await.unwrap();
            assert!(!a.commit(&overtaken, FRESH, b"older").await, "{notice:?}");
            assert_eq!(b.look(&entry).await, None, "{notice:?}");
            assert_eq!((a.heard().await, b.heard().await), (vec![Heard::Notice(notice)], vec![]));
        }
    }

    async fn a_lease_runs_out_and_its_token_then_does_nothing(a, b, entry) {
        let stalled = a.begin(&entry).await;
        assert!(a.remote.renew(&entry.key, stalled.token, 1, &[]).await.unwrap());
        let look = || Read { request: None, ..entry.read(Token::new()) };
        while b.ask(look()).await.next != Next::Unleased {
            tokio::task::yield_now().await;
        }
        let successor = b.begin(&entry).await;
        assert!(!a.remote.renew(&entry.key, stalled.token, HOUR, &[]).await.unwrap());
        assert!(!a.remote.release(&entry.key, stalled.token, &Release::Done).await.unwrap());
        assert!(!a.commit(&stalled, FRESH, b"old").await && b.commit(&successor, FRESH, b"new").await);
    }

    async fn a_failed_load_is_named_to_its_waiters_and_pauses_background_loads(a, b, entry) {
        assert!(a.commit(&a.begin(&entry).await, Lifetime { refresh: 0, fresh: 0, ..FRESH }, b"old").await);
        let failed_load = Release::NoValue { field: entry.field.to_owned() };
        // Enough failures that the pause outlasts any stall of the test.
        for _ in 0..7 {
            let load = a.begin(&entry).await;
            b.ask(entry.read(Token::new())).await;
            assert!(a.remote.release(&entry.key, load.token, &failed_load).await.unwrap());
            let next = a.begin(&entry).await;
            let waiting = b.ask(entry.read(Token::new())).await.next;
            assert!(matches!(waiting, Next::Wait { failed_load, .. } if failed_load == Some(load.token)));
            a.remote.release(&entry.key, next.token, &Release::Done).await.unwrap();
        }
        let background = b.ask(Read { want: Want::Refresh, ..entry.read(Token::new()) }).await;
        assert!(matches!(background.next, Next::BackOff(8_001..=16_000)), "{background:?}");
    }

    async fn a_lock_has_one_holder_and_its_release_wakes_the_other(a, b, entry) {
        let (key, first, second) = (&entry.key, Token::new(), Token::new());
        for _ in 0..2 {
            assert_eq!(a.remote.lock(key, first, HOUR, 0).await.unwrap(), Ok(()));
        }
        assert!(matches!(b.remote.lock(key, second, HOUR, 0).await.unwrap(), Err(1..=HOUR)));
        assert!(a.remote.release(key, first, &Release::Done).await.unwrap());
        assert_eq!(b.heard().await, [Heard::Wake(key.digest)]);
        assert_eq!(b.remote.lock(key, second, HOUR, 0).await.unwrap(), Ok(()));
    }
}
