//! A ClickHouse database that ends with the test.

use std::sync::Arc;

use super::{Client, succeeds};

pub struct Database {
    /// For `--clickhouse-url`.
    pub url: String,
    pub name: String,
    server: Client,
    cluster: Option<String>,
}

impl Database {
    pub fn server_url() -> String {
        std::env::var("CLIFFLESS_TEST_CLICKHOUSE")
            .expect("CLIFFLESS_TEST_CLICKHOUSE names a server")
    }

    pub fn create() -> Arc<Self> {
        Self::at(&Self::server_url())
    }

    /// A cluster's tables are made here, and one server's are left to Cliffless.
    pub fn at(server_url: &str) -> Arc<Self> {
        let cluster = std::env::var("CLIFFLESS_TEST_CLUSTER").ok();
        let name = format!(
            "test_{}",
            hex::encode(
                tempfile::tempdir().unwrap().path().file_name().unwrap().as_encoded_bytes()
            )
        );
        let server = Client::new(server_url.into(), String::new());
        let database = Self { url: format!("{server_url}/{name}"), name, server, cluster };
        if let Some(cluster) = &database.cluster {
            let schema = succeeds(&format!(
                "clickhouse-schema --cluster {cluster} --database {}",
                database.name
            ));
            schema.split_terminator(";\n").for_each(|statement| drop(database.run(statement)));
        }
        Arc::new(database)
    }

    /// The table that holds the rows of this one, with any `ON CLUSTER`.
    pub fn stored(&self, table: &str) -> String {
        let suffix = self.cluster.as_ref().map(|cluster| format!("_local ON CLUSTER `{cluster}`"));
        format!("{}.{table}{}", self.name, suffix.unwrap_or_default())
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).expect(sql)
    }

    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        let mut response = self.server.agent.post(&self.server.http_url).send(sql).unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        if response.status() == 200 { Ok(body) } else { Err(body) }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let on = self.cluster.as_ref().map(|it| format!(" ON CLUSTER `{it}`")).unwrap_or_default();
        let sql = format!("DROP DATABASE IF EXISTS {}{on}", self.name);
        drop(self.server.agent.post(&self.server.http_url).send(sql));
    }
}
