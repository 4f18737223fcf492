//! A value belongs to the code that made it. Each cache here stands for another build.

use super::*;

/// Declares a module with a `User` that has these fields besides its id.
macro_rules! build {
    ($module:ident { $($fields:tt)* }) => {
        mod $module {
            use super::*;

            #[derive(Clone, Debug, Default, Serialize, Deserialize)]
            pub struct User {
                pub id: u64,
                pub roles: Vec<Role>,
            }

            #[derive(Clone, Debug, Default, Serialize, Deserialize)]
            pub struct Role {
                pub name: String,
                $($fields)*
            }

            /// serde does not show what is inside such an enum.
            #[derive(Clone, Debug, Serialize, Deserialize)]
            #[serde(tag = "type")]
            pub enum Event {
                Granted { id: u64, roles: Vec<Role> },
            }

            pub fn user(id: u64) -> User {
                User { id, roles: Vec::new() }
            }

            pub fn event(id: u64) -> Event {
                Event::Granted { id, roles: vec![Role::default()] }
            }
        }
    };
}
build!(old {});
build!(new { pub banned_at: Option<u64> });

on_each! {
    [redis, cluster, sqlite]

    async fn a_changed_struct_has_values_of_its_own_and_an_invalidation_removes_both(fleet) {
        let old = async || fleet.cache().await.named::<u64, old::User>("user", sync_for(HOUR));
        let new = async || fleet.cache().await.named::<u64, new::User>("user", sync_for(HOUR));
        let ids = async |id| [get(&old().await, old::user(id)).await.id, get(&new().await, new::user(id + 1)).await.id];
        assert_eq!([ids(10).await, ids(20).await], [[10, 11]; 2]);
        old().await.invalidate(&7).await.unwrap();
        assert_eq!(ids(30).await, [30, 31]);
        new().await.invalidate(&7).await.unwrap();
        assert_eq!(ids(40).await, [40, 41]);
    }

    async fn builds_that_differ_beneath_an_entry_each_load_it_once(fleet) {
        let page = async |version: Option<u8>, loaded| {
            let cache = fleet.cache().await;
            let (outer, inner) = (cache.named::<u64, u64>("page", sync_for(HOUR)), cache.named("row", sync_for(HOUR)));
            let inner = version.into_iter().fold(inner, Named::version);
            let peeked = outer.peek(&7).await.unwrap();
            let answer = outer.get_or_load(&7, async move || io::Result::Ok(get(&inner, loaded).await)).await.unwrap();
            (peeked, answer, cache.stats().of("page").loads_started)
        };
        assert_eq!([page(None, 1).await, page(Some(2), 2).await], [(None, 1, 1), (None, 2, 1)]);
        assert_eq!([page(None, 3).await, page(Some(2), 4).await], [(Some(1), 1, 0), (Some(2), 2, 0)]);
        // A third build finds both places taken.
        assert_eq!([page(Some(3), 5).await, page(Some(2), 6).await], [(None, 5, 1), (None, 2, 1)]);
    }
}

#[tokio::test]
async fn a_change_that_the_shape_does_not_show_is_found_when_the_value_is_read() {
    let fleet = Fleet::redis();
    for id in [1, 3] {
        let old::Event::Granted { id: of_old, .. } =
            get(&fleet.cache().await.named("event", sync_for(HOUR)), old::event(id)).await;
        let new::Event::Granted { id: of_new, .. } =
            get(&fleet.cache().await.named("event", sync_for(HOUR)), new::event(id + 1)).await;
        assert_eq!([of_old, of_new], [id, id + 1]);
    }
    let new::Event::Granted { id, .. } = get(&fleet.cache().await.named("event", sync_for(HOUR)), new::event(9)).await;
    assert_eq!(id, 4);
}

on_each! {
    [alone, redis]

    async fn functions_of_one_name_share_values_only_with_the_same_code_or_version(fleet) {
        #[cached(ttl = "1h", name = "count", skip(n))]
        async fn users(n: u64) -> u64 { n }

        #[cached(ttl = "1h", name = "count", skip(n))]
        async fn users_again(n: u64) -> u64 {
            // The same code.
            n
        }

        #[cached(ttl = "1h", name = "count", skip(n))]
        async fn orders(n: u64) -> u64 { n + 100 }

        #[cached(ttl = "1h", name = "count", version = 1, skip(n))]
        async fn shared(n: u64) -> u64 { n + 200 }

        #[cached(ttl = "1h", name = "count", version = 1, skip(n))]
        async fn shared_too(n: u64) -> u64 { n + 300 }

        assert_eq!(fleet.cache().await.scope(async { [users(1).await, shared(1).await] }).await, [1, 201]);
        let others = async { [users_again(2).await, orders(2).await, shared_too(2).await] };
        assert_eq!(fleet.cache().await.scope(others).await, [1, 102, 201]);
    }
}

#[tokio::test]
async fn a_new_pod_takes_what_was_built_from_code_that_it_has_not_yet_run() {
    #[cached(ttl = "1h", skip(id))]
    async fn plain(id: u64) -> io::Result<Option<std::sync::Arc<new::User>>> {
        Ok(Some(new::user(id).into()))
    }

    #[cached(ttl = "1h")]
    async fn generic<T: cache_core::Value + Default + Serialize + serde::de::DeserializeOwned>() -> T {
        T::default()
    }

    #[cached(ttl = "1h", name = "above plain")]
    async fn above_plain(id: u64) -> u64 {
        plain(id).await.unwrap().unwrap().id
    }

    #[cached(ttl = "1h", name = "above generic")]
    async fn above_generic(id: u64) -> u64 {
        generic::<u64>().await + id
    }

    let fleet = Fleet::redis();
    let loads_of_new_pod = async || {
        let pod = fleet.cache().await;
        for id in 0..5 {
            pod.scope(async { (above_plain(id).await, above_generic(id).await) }).await;
        }
        ["above plain", "above generic"].map(|name| pod.stats().of(name).loads_started)
    };
    assert_eq!([loads_of_new_pod().await, loads_of_new_pod().await], [[5, 5], [0, 0]]);
}

#[tokio::test]
async fn a_release_keeps_all_values_to_itself_and_hears_every_invalidation() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let pod = |release| Items::new(fleet.builder().release(release).build().unwrap(), sync_for(HOUR), &origin);
    let (plain, first) = (fleet.pod(&sync_for(HOUR), &origin).await, pod("a1b2"));
    assert_eq!([plain.get(7).await, origin.write(), first.get(7).await, origin.write()], [1, 2, 2, 3]);
    assert_eq!([pod("a1b2\n").get(7).await, pod("c3d4").get(7).await], [2, 3]);
    plain.named.invalidate(&7).await.unwrap();
    first.hear(&plain).await;
    assert_eq!(first.get(7).await, 3);

    let error = Cache::builder().release(" ").build().unwrap_err().to_string();
    assert!(error.contains("release") && error.contains("empty"), "{error}");
}
