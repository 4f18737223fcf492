use std::net::UdpSocket;
use std::time::Duration;

use cache_core::{cached, publish_metrics};
use metrics_exporter_statsd::StatsdBuilder;

#[cached(blocking, ttl = "45s", name = "title")]
fn title(id: u64) -> String {
    format!("product {id}")
}

#[test]
fn statsd_gets_each_hit_once() {
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let client =
        StatsdBuilder::from("127.0.0.1", server.local_addr().unwrap().port()).with_client_udp_host("127.0.0.1");
    metrics::set_global_recorder(client.build(None).unwrap()).unwrap();

    for _ in 0..3 {
        (0..10).for_each(|_| _ = title(1));
        publish_metrics();
    }
    metrics::counter!("end").increment(1);

    let mut received = String::new();
    while !received.contains("end:1|c") {
        let mut packet = [0; 2048];
        let length = server.recv(&mut packet).unwrap();
        received += str::from_utf8(&packet[..length]).unwrap();
    }
    let hits = received
        .lines()
        .filter_map(|line| line.strip_prefix("cache_hits_total:")?.strip_suffix("|c|#name:title,tier:memory"));
    assert_eq!(hits.map(|count| count.parse::<u64>().unwrap()).sum::<u64>(), 29, "{received}");
}
