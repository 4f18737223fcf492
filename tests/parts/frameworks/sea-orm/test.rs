use cache_core::{cached, invalidates};
use futures_util::future::join_all;
use sea_orm::entity::prelude::*;
use sea_orm::{Database, TransactionTrait};

#[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize, serde::Deserialize)]
#[sea_orm(table_name = "products")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i32,
    pub title: String,
}

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}

#[cached(sync, ttl = "45s", stale = "15m", skip(db), tags("product:{id}"), clone_errors(DbErr::RecordNotFound(what)))]
async fn product(db: &DatabaseConnection, id: i32) -> Result<Model, DbErr> {
    Entity::find_by_id(id).one(db).await?.ok_or_else(|| DbErr::RecordNotFound(format!("product {id}")))
}

#[invalidates("product:{id}")]
async fn delete(db: &DatabaseConnection, id: i32) -> Result<u64, DbErr> {
    Ok(Entity::delete_by_id(id).exec(db).await?.rows_affected)
}

#[tokio::test]
async fn a_model_is_cached_and_every_caller_gets_its_absence() {
    let db = Database::connect("sqlite::memory:").await.unwrap();
    db.execute_unprepared("CREATE TABLE products (id INTEGER, title TEXT); INSERT INTO products VALUES (42, 'pen')")
        .await
        .unwrap();
    assert_eq!(product(&db, 42).await.unwrap().title, "pen");
    db.execute_unprepared("UPDATE products SET title = 'pencil'").await.unwrap();
    assert_eq!(product(&db, 42).await.unwrap().title, "pen");

    assert_eq!(delete(&db, 42).await, Ok(1));
    for result in join_all((0..50).map(|_| product(&db, 42))).await {
        assert_eq!(result, Err(DbErr::RecordNotFound("product 42".to_owned())));
    }
}

#[cached(ttl = "45s", skip(db))]
async fn title(db: &impl ConnectionTrait) -> String {
    Entity::find().one(db).await.unwrap().unwrap().title
}

#[tokio::test]
async fn a_call_in_a_transaction_runs_uncached() {
    let db = Database::connect("sqlite::memory:").await.unwrap();
    db.execute_unprepared("CREATE TABLE products AS SELECT 42 AS id, 'pen' AS title").await.unwrap();
    for _ in 0..2 {
        let transaction = db.begin().await.unwrap();
        transaction.execute_unprepared("UPDATE products SET title = 'draft'").await.unwrap();
        assert_eq!(title(&transaction).await, "draft");
        transaction.rollback().await.unwrap();
        assert_eq!(title(&db).await, "pen");
        db.execute_unprepared("UPDATE products SET title = 'pencil'").await.unwrap();
    }
}
