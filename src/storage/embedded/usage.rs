//! Works out what each service has in a store, from the manifests alone.

use super::store::Store;
use crate::model::{Signal, TimeRange};
use crate::storage::usage::{Amount, Usage};

impl Store {
    /// Shares each partition's size on disk among its services, by their rows' uncompressed size.
    pub fn usage_in(&self, range: TimeRange) -> Usage {
        let mut usage = Usage::default();
        for signal in Signal::ALL {
            let (mut on_disk, mut plain) = (0, 0);
            for partition in self.signals[signal].catalog.snapshot().iter() {
                let (manifest, own_plain) =
                    (&partition.manifest, partition.manifest.services.bytes());
                let ratio = match partition.is_sealed() {
                    true => {
                        (on_disk, plain) = (on_disk + partition.dir.bytes(), plain + own_plain);
                        partition.dir.bytes() as f64 / own_plain as f64
                    }
                    // A head's log is far larger than its rows will be once they are sealed.
                    false => (on_disk as f64 / plain as f64).min(1.0),
                };
                for (service, share) in manifest.services.iter() {
                    let amount =
                        Amount { rows: share.rows as f64, bytes: ratio * share.bytes as f64 };
                    usage.add((service.clone(), signal), amount, manifest.arrivals(), range);
                }
            }
        }
        usage
    }
}
