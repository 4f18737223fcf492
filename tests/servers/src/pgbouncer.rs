use crate::postgres::Home;
use crate::{Postgres, Process, free_port};

/// Transaction pooling, with few connections to the server, so that clients keep getting each other's.
pub struct PgBouncer {
    _process: Process,
    pub port: u16,
    _home: Home,
}

impl PgBouncer {
    pub fn to(server: &Postgres) -> Self {
        crate::others::assert_allowed("PgBouncer");
        let home = Home::new();
        let port = free_port();
        let settings = format!(
            "[databases]
postgres = host=127.0.0.1 port={} user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
ignore_startup_parameters = extra_float_digits
server_round_robin = 1
server_login_retry = 1
",
            server.port
        );
        home.write("pgbouncer.ini", &settings);
        let process = home.spawn_until_logged(home.command("pgbouncer").arg("pgbouncer.ini"), "process up");
        Self { _process: process, port, _home: home }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}
