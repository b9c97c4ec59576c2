//! The services, their instances and their endpoints. These are the same for every seed.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::draw::{ZIPF_RANKS, mix, push_decimal};
use super::is_history;
use crate::profile::Plan;
use crate::time::{DAY, MILLISECOND, Nanos};
use crate::wire::Wire;

/// The services, in the order of their names, as answers list them.
#[rustfmt::skip]
pub const SERVICES: [&str; 20] = [
    "accounts", "ads", "auth", "billing", "cart", "catalog", "checkout", "coupons", "email",
    "fraud", "gateway", "inventory", "media", "orders", "payments", "pricing", "reviews", "search",
    "shipping", "wishlist",
];
pub const REPLICAS: usize = 3;
pub const INSTANCES: usize = SERVICES.len() * REPLICAS;
pub const USERS: u32 = 1_000_000;

pub static SCOPE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    Wire::encode(|records| {
        records.message(1, |scope| {
            scope.bytes(1, "com.shop.telemetry");
            scope.bytes(2, "2.11.0");
        });
    })
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Instance(u8);

impl Instance {
    pub fn new(service: usize, replica: usize) -> Self {
        Self((service * REPLICAS + replica) as u8)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..INSTANCES as u8).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn service(self) -> usize {
        self.index() / REPLICAS
    }

    /// The encoded `resource` field of the instance's nth pod.
    pub fn resource(self, pod: u32) -> Cow<'static, [u8]> {
        static FIRST_PODS: LazyLock<Vec<Vec<u8>>> =
            LazyLock::new(|| Instance::all().map(|instance| instance.encode(0)).collect());
        if pod == 0 { Cow::Borrowed(&FIRST_PODS[self.index()]) } else { self.encode(pod).into() }
    }

    /// The value of one of the first pod's [attributes](Self::attributes).
    pub fn attribute(self, index: usize) -> &'static str {
        static FIRST_PODS: LazyLock<Vec<[(&str, String); 12]>> =
            LazyLock::new(|| Instance::all().map(|instance| instance.attributes(0)).collect());
        &FIRST_PODS[self.index()][index].1
    }

    fn attributes(self, pod: u32) -> [(&'static str, String); 12] {
        let (name, id) = (SERVICES[self.service()], mix(u64::from(pod) << 8 | u64::from(self.0)));
        let attributes: [(&'static str, &str); 12] = [
            ("service.name", name),
            ("service.namespace", "shop"),
            ("service.version", &format!("1.{}.{}", self.service() + 3, self.service() % 4)),
            ("service.instance.id", &format!("{id:016x}")),
            ("deployment.environment.name", "production"),
            ("cloud.region", "eu-central-1"),
            ("cloud.availability_zone", &format!("eu-central-1{}", char::from(b'a' + self.0 % 3))),
            ("host.name", &format!("node-{:02}", id % 12)),
            ("k8s.pod.name", &format!("{name}-{:05x}", id >> 44)),
            ("container.id", &format!("{:016x}{:016x}", mix(id), mix(!id))),
            ("telemetry.sdk.language", "java"),
            ("telemetry.sdk.version", "1.45.0"),
        ];
        attributes.map(|(key, value)| (key, value.into()))
    }

    fn encode(self, pod: u32) -> Vec<u8> {
        let attributes = self.attributes(pod);
        Wire::encode(|records| {
            records.message(1, |resource| {
                attributes.iter().for_each(|(key, value)| resource.text_attribute(1, key, value));
            });
        })
    }
}

/// How far the one wrong clock is behind.
#[derive(Clone, Copy)]
pub struct Skew(Nanos);

impl Skew {
    const INSTANCE: Instance = Instance(INSTANCES as u8 - 1);

    pub fn new(plan: &Plan) -> Self {
        Self(if is_history(plan) { 1_234 * DAY } else { 0 })
    }

    /// What an instance's clock shows at `time`.
    pub fn apply(self, instance: Instance, time: Nanos) -> Nanos {
        if instance == Self::INSTANCE { time - self.0 } else { time }
    }
}

pub struct Endpoint {
    pub service: usize,
    pub method: &'static str,
    pub route: String,
    pub name: String,
    pub median: Nanos,
    pub sigma: f64,
}

/// The endpoints, busiest first.
pub static ENDPOINTS: LazyLock<[Endpoint; ZIPF_RANKS]> = LazyLock::new(|| {
    const ROUTES: [(&str, &str); ZIPF_RANKS / SERVICES.len()] = [
        ("GET", "/{id}"),
        ("GET", ""),
        ("POST", ""),
        ("PUT", "/{id}"),
        ("GET", "/{id}/history"),
        ("POST", "/search"),
        ("DELETE", "/{id}"),
        ("POST", "/{id}/validate"),
        ("GET", "/summary"),
        ("POST", "/export"),
    ];
    std::array::from_fn(|rank| {
        let (service, (method, path)) = (rank % SERVICES.len(), ROUTES[rank / SERVICES.len()]);
        let route = format!("/api/v1/{}{path}", SERVICES[service]);
        let [speed, spread, ..] = mix(rank as u64).to_le_bytes().map(|n| f64::from(n) / 255.0);
        let median = (8.0 * 50_f64.powf(speed) * MILLISECOND as f64) as Nanos;
        let name = format!("{method} {route}");
        Endpoint { service, method, route, name, median, sigma: 0.5 + 0.5 * spread }
    })
});

/// Writes a `user.id`.
pub fn push_user(text: &mut Vec<u8>, user: u32) {
    text.extend_from_slice(b"user-");
    push_decimal(text, user.into());
}

/// The `attr` parameter that finds a user.
pub fn user_condition(user: u32) -> String {
    format!("user.id=user-{user}")
}

/// A `KeyValue` whose string is written in place.
pub fn built_attribute(wire: &mut Wire, field: u32, key: &str, push: impl FnOnce(&mut Vec<u8>)) {
    wire.message(field, |pair| {
        pair.bytes(1, key);
        pair.message(2, |any| any.message(1, |text| push(&mut text.0)));
    });
}
