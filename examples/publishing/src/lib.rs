//! A small publishing service. Renaming an author updates every page that shows the name, and no other.
//!
//! Each read names what it was built from, and the database says which rows have changed. No write
//! invalidates anything. They meet in these tags:
//!
//! | Tag | Stands for |
//! |---|---|
//! | `author:{id}` | an author's row, or that there is none |
//! | `article:{id}` | an article's row, or that there is none |
//! | `articles` | any article |
//! | `articles-by:{author_id}` | any article of one author |
//! | `featured` | the editor's choice for the front page |
//!
//! Start with `reads.rs` and `schema.sql`. Then `routes.rs` puts the pages behind the layer.

pub mod database;
mod editing;
mod error;
mod model;
mod pages;
mod reads;
mod routes;
mod writes;

pub use crate::routes::router;
