//! Signatures and bodies that compile without an attribute, under each way in which one rewrites a function.
//! Each passes by compiling.
#![allow(dead_code, unused_variables, unused_mut, clippy::all)]

macro_rules! corpus {
    ($module:ident, $($attribute:tt)*) => {
        mod $module {
            use std::collections::HashMap;
            use std::fmt::Debug;
            use std::pin::Pin;
            use std::sync::Arc;

            #[allow(unused_imports)]
            use cache_core::{CacheKey, cached, invalidates};

            #[derive(Clone, Debug, CacheKey)]
            struct Point {
                x: u8,
                label: String,
            }

            type Fallible<T> = Result<T, String>;

            $($attribute)*
            async fn by_value((a, mut b): (u8, u8), Point { x, .. }: Point, [first, ..]: [u8; 2], _: u8) -> Fallible<u8> {
                b += 1;
                Ok(a + b + x + first)
            }

            $($attribute)*
            async fn by_reference(Point { x, label }: &Point, &(a, b): &(u8, u8), (name, id): (&str, u8)) -> Fallible<String> {
                Ok(format!("{x}{label}{a}{b}{name}{id}"))
            }

            $($attribute)*
            async fn with_ref(ref name: String, whole @ (_, _): (u8, u8), r#type: &str) -> Fallible<usize> {
                Ok(name.len() + usize::from(whole.0) + r#type.len())
            }

            $($attribute)*
            async fn with_cfg(#[cfg(any())] gone: &Missing, #[cfg(test)] kept: &str, #[allow(unused)] other: u8) -> Fallible<usize> {
                #![allow(unreachable_code)]
                #[cfg(any())]
                return gone.len();
                Ok(kept.len())
            }

            $($attribute)*
            async fn with_lifetimes<'a, 'b: 'a>(a: &'a str, b: Option<&'b [u8]>, c: &'static str) -> Fallible<usize> {
                Ok(a.len() + b.map_or(0, <[u8]>::len) + c.len())
            }

            $($attribute)*
            async fn with_generics<T, const N: usize>(a: T, b: impl CacheKey + Debug + Send + Sync + 'static) -> Fallible<String>
            where
                T: CacheKey + Debug + Send + Sync + 'static,
            {
                Ok(format!("{a:?}{b:?}{N}"))
            }

            $($attribute)*
            async fn with_control_flow(text: &str) -> Fallible<HashMap<u8, u8>> {
                let Some(first) = text.bytes().next() else { return Err("empty".into()) };
                let number: u8 = text.parse().map_err(|_| "no number")?;
                let found = 'search: loop {
                    break 'search number;
                };
                Ok([(first, found)].into())
            }

            $($attribute)*
            fn returns_a_future(text: &str) -> impl Future<Output = Fallible<u8>> + Send {
                let trimmed = text.trim();
                async move { Ok(trimmed.parse::<u8>().map_err(|_| "no number")?) }
            }

            $($attribute)*
            fn returns_a_future_that_borrows_nothing(text: &str) -> impl Future<Output = Fallible<usize>> + use<> {
                std::future::ready(Ok(text.len()))
            }

            $($attribute)*
            fn returns_one_of_two_futures(text: &str) -> Pin<Box<dyn Future<Output = Fallible<usize>> + Send + '_>> {
                if text.is_empty() {
                    return Box::pin(async { Ok(0) });
                }
                Box::pin(async move { Ok(text.len()) })
            }

            type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

            $($attribute)*
            fn returns_a_box_that_borrows_nothing((mut text, _): (&str, u8)) -> Pin<Box<dyn Future<Output = Fallible<u8>> + Send>> {
                text = text.trim();
                Box::pin(std::future::ready(text.parse().map_err(|_| String::new())))
            }

            impl Point {
                $($attribute)*
                fn borrows_only_self(&self, text: &str) -> BoxFuture<'_, Fallible<String>> {
                    let text = text.to_owned();
                    Box::pin(async move { Ok(format!("{self:?} {text}", self = self)) })
                }

                $($attribute)*
                async fn with_macros(&self, id: u8) -> Fallible<String> {
                    macro_rules! label {
                        () => {
                            self.label.clone()
                        };
                    }
                    assert_ne!(self.x, id, "{self:?}");
                    Ok(format!("{self:?} {id} {} {}", label!(), stringify!(id)))
                }

                $($attribute)*
                async fn with_items(&self) -> Fallible<u8> {
                    use std::cmp::{self, Ordering};
                    struct Inner(u8);
                    impl Inner {
                        fn get(&self) -> u8 {
                            self.0
                        }
                    }
                    let this = Inner(self.x);
                    let Self { x, .. } = self;
                    Ok(cmp::max(this.get(), *x) + u8::from(self::Point::ZERO.cmp(x) == Ordering::Less))
                }

                $($attribute)*
                async fn by_arc(self: &Arc<Self>) -> Fallible<u8> {
                    Ok(self.x)
                }

                $($attribute)*
                async fn consuming(mut self) -> Fallible<u8> {
                    self.x += 1;
                    Ok(self.x)
                }

                const ZERO: u8 = 0;
            }

            trait Named {
                fn name(&self, suffix: &str) -> impl Future<Output = Fallible<String>> + Send;
            }

            impl Named for Point {
                $($attribute)*
                fn name(&self, suffix: &str) -> impl Future<Output = Fallible<String>> + Send {
                    async move { Ok(format!("{}{suffix}", self.label)) }
                }
            }
        }
    };
}

corpus!(without_an_attribute,);
corpus!(inline, #[cached(sync, local, ttl = "1m", idle = "1m", own_errors, tags("all"))]);
corpus!(background, #[cached(sync, local, ttl = "1m", stale = "1m", timeout = "1s", inherit)]);
corpus!(with_closures, #[cached(
    local, ttl = "1m", when = true, error_ttl = "1s", store_if = |_| true, evict_on = |_| true, weigh = |_| 1,
    tags_with = |_| ["all"], map_err = |error| error.to_string(),
)]);
corpus!(invalidating, #[invalidates("all", tags_with = |_| ["all"])]);

mod handles {
    use cache_core::cached;

    #[cached(ttl = "1m", name = "a", handle = a_entry, skip(gone, kept, last))]
    async fn a(
        id: u8,
        #[cfg(any())] gone: &Missing,
        #[cfg(test)] kept: &str,
        #[cfg(any())] key: Missing,
        last: u8,
    ) -> u8 {
        id + last
    }

    #[cached(ttl = "1m", name = "b", handle = b_entry, skip(gone, db))]
    async fn b(#[cfg(any())] key: Missing, #[cfg(test)] id: u8, #[cfg(any())] gone: Missing, db: impl Send) -> u8 {
        id
    }

    #[cached(ttl = "1m", name = "c", handle = c_entry, skip(db))]
    fn c(db: &str, id: u8) -> impl Future<Output = u8> {
        async move { id }
    }

    #[cached(blocking, ttl = "1m", name = "d", handle = d_entry, skip(db))]
    fn d(db: &mut Vec<u8>, id: u8) -> Result<u8, String> {
        Ok(db.pop().ok_or("empty")? + id)
    }

    async fn refresh_takes_the_parameters_that_exist() {
        _ = a_entry(1).refresh("kept", 2).await;
        _ = b_entry(1).refresh(()).await;
        _ = c_entry(1).refresh("db").await;
        _ = d_entry(1).refresh(&mut Vec::new()).await;
    }
}

mod futures_of_what_cannot_be_copied {
    use std::pin::Pin;

    use cache_core::cached;

    type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

    struct Connection;

    impl Connection {
        async fn query(&mut self) -> u8 {
            1
        }

        #[cached(ttl = "1m", skip(self))]
        fn opaque(&mut self) -> impl Future<Output = u8> {
            self.query()
        }

        #[cached(ttl = "1m", skip(self))]
        #[allow(mismatched_lifetime_syntaxes)]
        fn boxed(&mut self) -> BoxFuture<u8> {
            Box::pin(self.query())
        }

        #[cached(ttl = "1m", skip(self))]
        fn unused(&self) -> impl Future<Output = u8> + 'static {
            async { 1 }
        }
    }
}

mod blocking {
    use std::rc::Rc;

    use cache_core::cached;

    #[derive(Clone, Debug)]
    struct Repository;

    #[cached(blocking, sync, ttl = "1m", when = depth > 1, skip(connection), own_errors)]
    fn recursive(connection: &mut Rc<u8>, depth: u8) -> Result<u8, Rc<str>> {
        if depth == 0 {
            return Ok(**connection);
        }
        Ok(recursive(connection, depth - 1)? + 1)
    }

    impl Repository {
        #[cached(blocking, ttl = "1m", stale = "1m", skip(self), tags_with = |_| [name.to_owned()])]
        fn background(&self, name: &str, depth: u8) -> String {
            // It is not `Send`, and need not be.
            let local = Rc::new(depth);
            if depth == 0 { format!("{self:?}") } else { self.background(name, *local - 1) }
        }
    }
}
