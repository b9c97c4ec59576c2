//! The attributes that the semantic conventions have renamed.

/// Each new name with an old one.
const RENAMED: [(&str, &str); 26] = [
    ("http.request.method", "http.method"),
    ("http.response.status_code", "http.status_code"),
    ("http.request.body.size", "http.request_content_length"),
    ("http.response.body.size", "http.response_content_length"),
    ("http.request.resend_count", "http.resend_count"),
    ("url.full", "http.url"),
    ("url.path", "http.target"),
    ("url.scheme", "http.scheme"),
    ("user_agent.original", "http.user_agent"),
    ("client.address", "http.client_ip"),
    ("server.address", "net.peer.name"),
    ("server.address", "net.host.name"),
    ("server.port", "net.peer.port"),
    ("server.port", "net.host.port"),
    ("network.protocol.name", "net.protocol.name"),
    ("network.protocol.version", "net.protocol.version"),
    ("network.protocol.version", "http.flavor"),
    ("network.peer.address", "net.sock.peer.addr"),
    ("network.peer.port", "net.sock.peer.port"),
    ("db.system.name", "db.system"),
    ("db.namespace", "db.name"),
    ("db.query.text", "db.statement"),
    ("db.operation.name", "db.operation"),
    ("db.collection.name", "db.sql.table"),
    ("db.collection.name", "db.mongodb.collection"),
    ("db.collection.name", "db.cassandra.table"),
];

/// The keys under which a filter finds the name of the instrumentation scope.
pub const SCOPE_KEYS: [&str; 2] = ["otel.scope.name", "scope.name"];

/// The other names of `key`, in the order in which they are tried.
pub fn of(key: &str) -> impl Iterator<Item = &'static str> {
    by(move |name| name == key)
}

/// The other names of the key that `is_key` recognises.
pub fn by(is_key: impl Fn(&str) -> bool) -> impl Iterator<Item = &'static str> {
    RENAMED.into_iter().filter_map(
        move |(new, old)| {
            if is_key(new) { Some(old) } else { is_key(old).then_some(new) }
        },
    )
}
