//! What a followed database says that it watches.

/// The tables whose writes a [`Feed`](crate::feed::Feed) logs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Catalog {
    /// It must change whenever a template is added, since the entries from before then do not depend on that template.
    pub epoch: String,
    /// Each watched table.
    pub tables: Vec<WatchedTable>,
    /// The names that tables have had in this epoch, and that none has now. The store may still have their entries.
    pub former_names: Vec<String>,
}

/// One table of a [`Catalog`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchedTable {
    /// What messages call it.
    pub label: String,
    /// What [`depends_on_tables`](crate::depends_on_tables) may call it. It has none if it has been dropped. Nothing
    /// with a tag of its templates is cached then, unless another table has such a template.
    pub names: Vec<String>,
    /// Those of its names that an unwatched table has too.
    pub shared_names: Vec<String>,
    /// The templates of its rows' tags, such as `article:{slug}`.
    pub templates: Vec<String>,
    /// Why its writes are not being logged. Nothing that depends on it is cached meanwhile.
    pub problem: Option<String>,
    /// The feed's own tags for the table, each with what an [`Explanation`](crate::Explanation) calls it.
    #[doc(hidden)]
    pub meanings: Vec<(String, String)>,
}
