//! gRPC requests with maps, whose entries come in any order.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::io::Write;

use bytes::Bytes;
use cache_core::{Cache, Policy};
use cache_tower::GrpcCacheLayer;
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet, MessageOptions,
    MethodDescriptorProto, ServiceDescriptorProto,
};
use tonic::body::Body;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

const FIND: &str = "/shop.Search/Find";

#[derive(Clone, PartialEq, Message)]
struct Query {
    #[prost(map = "string, string", tag = 1)]
    filters: HashMap<String, String>,
    /// On the wire it looks just like `filters`.
    #[prost(message, repeated, tag = 2)]
    order: Vec<Pair>,
    #[prost(map = "int32, message", tag = 3)]
    by_shop: HashMap<i32, Query>,
    #[prost(message, repeated, tag = 4)]
    alternatives: Vec<Query>,
}

#[derive(Clone, PartialEq, Message)]
struct Pair {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

fn descriptors() -> Vec<u8> {
    let message = |name: &str, fields: &[(Type, &str)], nested_type| {
        let field = |(number, (kind, name)): (i32, &(Type, &str))| FieldDescriptorProto {
            number: Some(number),
            r#type: Some((*kind).into()),
            type_name: Some(format!(".shop.{name}")).filter(|_| *kind == Type::Message),
            ..Default::default()
        };
        DescriptorProto {
            name: Some(name.to_owned()),
            field: (1..).zip(fields).map(field).collect(),
            nested_type,
            options: Some(MessageOptions { map_entry: Some(name.ends_with("Entry")), ..Default::default() }),
            ..Default::default()
        }
    };
    let texts = [(Type::String, ""); 2];
    let entries = vec![
        message("FiltersEntry", &texts, vec![]),
        message("ByShopEntry", &[(Type::Int32, ""), (Type::Message, "Query")], vec![]),
    ];
    let fields = ["Query.FiltersEntry", "Pair", "Query.ByShopEntry", "Query"].map(|name| (Type::Message, name));
    let find = MethodDescriptorProto {
        name: Some("Find".into()),
        input_type: Some(".shop.Query".into()),
        ..Default::default()
    };
    let file = FileDescriptorProto {
        package: Some("shop".into()),
        message_type: vec![message("Query", &fields, entries), message("Pair", &texts, vec![])],
        service: vec![ServiceDescriptorProto { name: Some("Search".into()), method: vec![find], options: None }],
        ..Default::default()
    };
    FileDescriptorSet { file: vec![file] }.encode_to_vec()
}

/// A server that answers each request with its own body.
struct Echo {
    layer: GrpcCacheLayer,
    origin: Origin,
}

impl Echo {
    fn new() -> Self {
        let layer = GrpcCacheLayer::public(Cache::default()).method(FIND, Policy::new(HOUR));
        Self { layer, origin: Origin::default() }
    }

    fn described() -> Self {
        let echo = Self::new();
        Self { layer: echo.layer.descriptors(&descriptors()).unwrap(), ..echo }
    }

    /// Returns the message of the request that was answered.
    async fn send(&self, message: &[u8]) -> Bytes {
        self.send_as("application/grpc", false, message).await
    }

    async fn send_as(&self, content_type: &str, is_zipped: bool, message: &[u8]) -> Bytes {
        let origin = self.origin.clone();
        let server = service_fn(move |request: http::Request<Body>| {
            let origin = origin.clone();
            async move {
                origin.load().await.unwrap();
                let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
                let body = request.into_body().with_trailers(async { Some(Ok(trailers)) });
                Ok::<_, Infallible>(http::Response::new(Body::new(body)))
            }
        });
        let body = [&[is_zipped.into()][..], &(message.len() as u32).to_be_bytes(), message].concat();
        let request = http::Request::post(format!("http://shop.test{FIND}"))
            .header("content-type", content_type)
            .header("grpc-encoding", "gzip");
        let response = self.layer.layer(server).oneshot(request.body(Full::<Bytes>::from(body)).unwrap()).await;
        response.unwrap().collect().await.unwrap().to_bytes().slice(5..)
    }
}

/// Each call makes new hash tables, with an order of their own.
fn query(depth: u8) -> Query {
    let inner = |count: i32| (0..if depth > 0 { count } else { 0 }).map(move |shop| (shop - 2, query(depth - 1)));
    Query {
        filters: ["", "a", "b", "c", "dd", "é"].into_iter().map(|name| (name.to_owned(), name.repeat(2))).collect(),
        order: Vec::new(),
        by_shop: inner(5).collect(),
        alternatives: inner(2).map(|(_, query)| query).collect(),
    }
}

#[tokio::test]
async fn equal_requests_load_once_wherever_their_maps_are_and_also_compressed() {
    for (depth, is_zipped) in [(0, false), (2, false), (1, true)] {
        let echo = Echo::described();
        for _ in 0..100 {
            let mut message = query(depth).encode_to_vec();
            if is_zipped {
                let mut zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                zipper.write_all(&message).unwrap();
                message = zipper.finish().unwrap();
            }
            echo.send_as("application/grpc", is_zipped, &message).await;
        }
        assert_eq!(echo.origin.loads(), 1, "{depth} {is_zipped}");
    }
}

#[tokio::test]
async fn without_descriptors_nothing_is_merged_and_the_log_says_what_would_help() {
    let (echo, logs) = (Echo::new(), Logs::capture());
    let (first, second) = (b"\x0a\x03\x0a\x01a", b"\x0a\x03\x0a\x01b");
    for message in [&first[..], second, &[*first, *second].concat()].repeat(2) {
        echo.send(message).await;
        echo.layer.purge(FIND).await.unwrap();
    }
    assert_eq!(logs.count("`descriptors`"), 0);
    echo.send(&[*first, *second].concat()).await;
    echo.send(&[*second, *first].concat()).await;
    assert_eq!((echo.origin.loads(), logs.count("`descriptors`")), (8, 1));
}

#[tokio::test]
async fn an_order_that_can_matter_is_kept() {
    let pairs: [(&str, &[u8], &[u8]); 6] = [
        ("a list of pairs", b"\x12\x03\x0a\x01a", b"\x12\x03\x0a\x01b"),
        ("a list of messages with maps", b"\x22\x05\x0a\x03\x0a\x01a", b"\x22\x05\x0a\x03\x0a\x01b"),
        ("an unknown field", b"\x4a\x03\x0a\x01a", b"\x4a\x03\x0a\x01b"),
        ("a key that is there twice", b"\x0a\x06\x0a\x01a\x12\x01x", b"\x0a\x06\x0a\x01a\x12\x01y"),
        ("the empty key, written and left out", b"\x0a\x05\x0a\x00\x12\x01x", b"\x0a\x03\x12\x01y"),
        ("a malformed entry", b"\x0a\x02\x08\x01", b"\x0a\x03\x0a\x01b"),
    ];
    for (what, first, second) in pairs {
        let echo = Echo::described();
        for message in [[first, second].concat(), [second, first].concat()] {
            assert_eq!(echo.send(&message).await, message, "{what}");
        }
    }
    let (echo, first, second) = (Echo::described(), b"\x0a\x03\x0a\x01a", b"\x0a\x03\x0a\x01b");
    for message in [[*first, *second].concat(), [*second, *first].concat()] {
        assert_eq!(echo.send_as("application/grpc+other", false, &message).await, message);
    }
}

/// prost is the judge of what a request means.
#[tokio::test]
async fn every_caller_gets_the_answer_to_a_request_that_decodes_as_its_own() {
    let pieces: [&[u8]; 12] = [
        b"\x0a\x06\x0a\x01a\x12\x01x",
        b"\x0a\x06\x12\x01y\x0a\x01a",
        b"\x0a\x09\x0a\x01b\x0a\x01a\x12\x01z",
        b"\x0a\x06\x0a\x01b\x12\x01x",
        b"\x12\x03\x0a\x01a",
        b"\x12\x03\x0a\x01b",
        // The next three all have the key 1: plainly, padded, and with a bit that an `int32` loses.
        b"\x1a\x02\x08\x01",
        b"\x1a\x07\x08\x81\x00\x12\x02\x22\x00",
        b"\x1a\x0a\x08\x81\x80\x80\x80\x10\x12\x02\x12\x00",
        b"\x1a\x02\x08\x00",
        b"\x1a\x04\x12\x02\x22\x00",
        b"\x1a\x7f",
    ];
    let (echo, mut random, mut distinct) = (Echo::described(), fastrand::Rng::with_seed(1), BTreeMap::new());
    for _ in 0..1_500 {
        let message = [(); 3].map(|()| random.choice(pieces).unwrap())[..random.usize(2..=3)].concat();
        let answered = echo.send(&message).await;
        assert_eq!(Query::decode(&*answered).ok(), Query::decode(&*message).ok(), "{message:?} got {answered:?}");
        distinct.insert(message, answered);
    }
    assert!(distinct.iter().any(|(message, answered)| message != answered), "no two requests were merged");
}

#[tokio::test]
async fn a_message_that_is_nested_without_end_is_answered() {
    let mut message = Vec::new();
    for _ in 0..5_000 {
        let mut outer = vec![0x22];
        prost::encode_length_delimiter(message.len(), &mut outer).unwrap();
        message = [outer, message].concat();
    }
    assert_eq!(Echo::described().send(&message).await, message);
}

#[test]
fn bytes_that_are_no_descriptors_are_refused() {
    let error = Echo::new().layer.descriptors(b"syntax = \"proto3\";").unwrap_err();
    assert!(error.to_string().contains("not an encoded `FileDescriptorSet`"), "{error}");
}
