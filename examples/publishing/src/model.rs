//! What is read and written. A cached value is cloned on a hit, and goes to Redis through serde.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Author {
    pub id: i64,
    pub name: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Article {
    pub title: String,
    pub body: String,
    pub author: Author,
}

/// A row of one author's list.
#[derive(Clone, Serialize, Deserialize)]
pub struct Headline {
    pub id: i64,
    pub title: String,
}

/// A row of a list that has articles by several authors.
#[derive(Clone, Serialize, Deserialize)]
pub struct Teaser {
    pub headline: Headline,
    pub author: Author,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    pub author: Author,
    pub headlines: Vec<Headline>,
}

/// An article that has no id yet.
#[derive(Deserialize)]
pub struct Draft {
    pub author_id: i64,
    pub title: String,
    pub body: String,
}

#[derive(Deserialize)]
pub struct Login {
    pub email: String,
    pub password: String,
}
